"""`cds doctor` names each fault and its remedy."""

import pytest

from tests.support import ROOT
from tests.support.ehr import outcome
from tests.support.hooks import demo
from tests.support.processes import cds
from tests.support.tokens import PUBLIC_URL, Issuer

METADATA = 200, {"resourceType": "CapabilityStatement", "fhirVersion": "4.0.1"}


def failures(done):
    return [line.split(":")[:2] for line in done.stdout.splitlines() if line.startswith("FAIL")]


def test_a_sound_site_passes(ehr, tmp_path):
    issuer, story = Issuer(), demo("not-covered")
    ehr.resources = story.resources
    ehr.intercept = lambda seen: METADATA if seen.kind == "metadata" else None
    trust = "--trust", f"{issuer.name}={issuer.key_file(tmp_path)}", "--public-url", PUBLIC_URL
    site = "--fhir-server", ehr.url, "--timezone", "Europe/Rome"
    done = cds("doctor", *trust, *site, "--patient", story.id)
    assert (done.returncode, failures(done)) == (0, [])
    assert "days are counted in Europe/Rome" in done.stdout
    assert "FHIR 4.0.1" in done.stdout
    assert "conditions: 0 found" in done.stdout


def test_a_copy_that_shadows_a_built_in_model_gets_a_note_and_an_extension_does_not(tmp_path):
    copy = tmp_path / "our-emipi.toml"
    copy.write_bytes((ROOT / "cds/models/definitions/mcl-emipi.toml").read_bytes())
    (tmp_path / "our-mipi.toml").write_text('extend = "mcl-mipi"\n')
    done = cds("doctor", "--no-auth", "--models", tmp_path)
    (note,) = [line for line in done.stdout.splitlines() if line.startswith("note")]
    assert note.startswith(f"note models: {copy} ")
    assert 'extend = "mcl-emipi"' in note
    assert (done.returncode, failures(done)) == (0, [])


def test_every_fault_is_listed_in_one_run(ehr, tmp_path):
    denied = outcome(
        "warning", "suppressed", diagnostics="Client not authorized for Condition - Problems."
    )
    answers = {
        "metadata": METADATA,
        "Patient": (200, {"resourceType": "Patient", "id": "p"}),
        "Condition": (200, {"resourceType": "Bundle", "entry": [{"resource": denied}]}),
        "Encounter": (403, b""),
        "keys": (404, b""),
    }
    ehr.intercept = lambda seen: answers.get(seen.kind)
    arguments = ["--trust", f"epic={ehr.url}/keys", "--fhir-server", ehr.url, "--patient", "p"]
    done = cds("doctor", *arguments, "--database", f"postgresql://me@/db?host={tmp_path}")
    assert done.returncode == 1
    subjects = [" ".join(parts) for parts in failures(done)]
    for subject, word in zip(
        subjects, ["callers", "store", "timezone", "keys", "conditions", "encounters"], strict=True
    ):
        assert word in subject
    assert "Let this client read every kind of Condition" in done.stdout


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('silent = ["mcl-typo"]', "no model 'mcl-typo'"),
        ('webhook = "http://pager.example"', "HTTPS"),
        ('database = "sqlite:///{file}/store.db"', "not a writable folder"),
        ('audience = ["nobody=riskhooks"]', "not listed under trust"),
        ("trust = true", "ISSUER=VALUE"),
    ],
)
def test_a_setting_that_cannot_work_is_named(tmp_path, line, cause):
    file = tmp_path / "cds.toml"
    file.write_text(line.format(file=file))
    done = cds("doctor", "--no-auth", "--config", file)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert cause in done.stdout + done.stderr
