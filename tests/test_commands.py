"""The commands, as a user runs them."""

import gzip
import json
import re
import shlex
import subprocess

import pytest
import requests

from cds.demo.patients import PATIENTS
from tests.support import ROOT
from tests.support.hooks import TODAY, assessments, call, demo
from tests.support.processes import CDS, cds, running

CASE = ROOT / "tests" / "cases" / "plain" / "lymphoma-high.json"


def write(path, *resources):
    entries = [{"resource": resource} for resource in resources]
    path.write_text(json.dumps({"resourceType": "Bundle", "entry": entries}))
    return path


def emipi(done):
    assert done.returncode == 0, done.stderr
    return {a["patient"]: a for a in json.loads(done.stdout) if a["model"] == "mcl-emipi"}


def refusal(done):
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    return line


def test_score_prints_the_card_and_why_other_models_do_not_apply():
    printed = cds("score", CASE, "--as-of", TODAY).stdout
    for words in ("High-risk mantle cell lymphoma", "TP53", "ebola-mortality: not applicable"):
        assert words in printed


def test_score_keeps_patients_apart_within_a_file_and_together_across_files(tmp_path):
    high, low = demo("lymphoma-high"), demo("lymphoma-low")
    first = write(tmp_path / "a.json", *high.resources[:4], *low.resources)
    second = write(tmp_path / "b.json", *high.resources[4:])
    found = emipi(cds("score", first, second, "--as-of", TODAY, "--json"))
    assert {name: a["tier"] for name, a in found.items()} == {high.id: "high", low.id: "low"}


def test_score_refuses_two_patients_with_one_id(tmp_path):
    patient = demo("lymphoma-high").patient
    files = (
        write(tmp_path / "a.json", patient),
        write(tmp_path / "b.json", patient | {"gender": "female"}),
    )
    assert re.search(r"b\.json.*different patient.*a\.json", refusal(cds("score", *files)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bom.json", b"\xef\xbb\xbf" + CASE.read_bytes()),
        ("a.json.gz", gzip.compress(CASE.read_bytes())),
    ],
    ids=["bom", "gzip"],
)
def test_score_reads_files_as_they_are_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    (found,) = emipi(cds("score", tmp_path / name, "--as-of", TODAY, "--json")).values()
    assert found["tier"] == "high"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "not valid JSON"),
        (b'{"resourceType": "Bundle", "entry": [', "not valid JSON"),
        (b"[1]", "not a FHIR resource"),
        (b'{"a": 1}', "no resourceType"),
        (b'{"resourceType": "Bundle"}', "no Patient"),
        (b'{"resourceType": "OperationOutcome"}', "server's error"),
        ("{}".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_unreadable_file_is_one_message_with_its_name_and_cause(tmp_path, content, cause):
    path = tmp_path / "chart.json"
    if content is not None:
        path.write_bytes(content)
    assert re.search(f"chart.json.*{cause}", refusal(cds("score", path)))


def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path):
    config = tmp_path / "cds.toml"
    config.write_text("as-of = 2026-06-01\njson = true\n")

    def as_of(*flags, **env):
        return json.loads(cds("score", CASE, "--config", config, *flags, env=env).stdout)[0][
            "as_of"
        ]

    assert as_of() == "2026-06-01"
    assert as_of(CDS_AS_OF="2026-06-02") == "2026-06-02"
    assert as_of("--as-of", "2026-06-03", CDS_AS_OF="2026-06-02") == "2026-06-03"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("prot = 1", "prot: not a known key"),
        ("as_of = '15/06/2026'", "YYYY-MM-DD"),
        ("timezone = 'Mars/Base'", "timezone"),
        ("site.rt-lymphopenia.body-volume-mean = 30000", "also set body-volume-sd"),
        ("port =", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, line, cause):
    (tmp_path / "cds.toml").write_text(line)
    assert cause in refusal(cds("score", CASE, env={"CDS_CONFIG": str(tmp_path / "cds.toml")}))


@pytest.mark.parametrize(
    ("variable", "meant"),
    [("CDS_SILNET", "CDS_SILENT"), ("CDS_DATABASE_URL", "CDS_DATABASE"), ("CDS_ASOF", "CDS_AS_OF")],
)
def test_a_misspelt_variable_is_named(variable, meant):
    assert f"{variable} is unknown: use {meant}" in refusal(cds("score", CASE, env={variable: "x"}))


def test_a_platforms_own_variables_are_left_alone():
    theirs = ("CDS_SERVICE_HOST", "CDS_SERVICE_PORT", "CDS_PORT_8000_TCP", "CDS_HOME")
    assert cds("score", CASE, env=dict.fromkeys(theirs, "x")).returncode == 0


def test_serve_does_not_start_until_authentication_is_chosen():
    assert "--no-auth" in refusal(cds("serve"))


def test_the_model_pages_are_current(tmp_path):
    assert cds("models", "--pages", tmp_path).returncode == 0
    committed = {page.name: page.read_text() for page in (ROOT / "docs" / "models").iterdir()}
    assert {page.name: page.read_text() for page in tmp_path.iterdir()} == committed, (
        "run make docs"
    )


@pytest.fixture(scope="module")
def demo_service():
    with running("demo") as service:
        yield service


def test_the_call_that_the_demo_prints_works(demo_service):
    command = demo_service.output().partition("curl")[2].replace("\\\n", "").splitlines()[0]
    _, url, _, _, _, body = shlex.split(command)
    cards = requests.post(url, data=body).json()["cards"]
    assert assessments(cards)["ebv-reactivation"]["tier"] == "high"


def test_the_demo_has_every_status_for_every_model_today(demo_service):
    url, seen = demo_service.url, set()
    for name in PATIENTS:
        body = call(name, fhirServer=f"{url}/fhir")
        cards = requests.post(f"{url}/cds-services/all-models", json=body).json()["cards"]
        seen |= {(model, found["status"]) for model, found in assessments(cards).items()}
    services = {s["id"] for s in requests.get(f"{url}/cds-services").json()["services"]}
    models = services - {"all-models", "order-review"}
    assert seen == {(m, s) for m in models for s in ("scored", "bounded", "incomplete")}


def test_a_port_in_use_is_refused(demo_service):
    port = demo_service.url.rpartition(":")[2]
    assert "cannot listen" in refusal(cds("serve", "--no-auth", "--port", port))


@pytest.mark.parametrize("fault", [None, "repeated row", "included row", "page missing"])
def test_a_saved_search_is_whole_only_with_as_many_distinct_matches_as_its_total(tmp_path, fault):
    patient, diagnosis, *results = demo("lymphoma-high").resources
    rows = [{"resource": result} for result in results]
    if fault == "repeated row":
        rows[-1] = rows[0]
    elif fault == "included row":
        rows[-1] = {"resource": diagnosis, "search": {"mode": "include"}}
    files = [write(tmp_path / "patient.json", patient, diagnosis)]
    for number, entries in enumerate([rows[:2], rows[2:4], rows[4:]]):
        links = {"self": number} | ({"next": number + 1} if number < 2 else {})
        link = [{"relation": name, "url": f"/Observation?page={to}"} for name, to in links.items()]
        page = {"resourceType": "Bundle", "total": len(rows), "link": link, "entry": entries}
        files.append(tmp_path / f"{number}.json")
        files[-1].write_text(json.dumps(page))
    given = files[:-1] if fault == "page missing" else files
    (found,) = emipi(cds("score", *given, "--json", "--as-of", TODAY)).values()
    assert ("gaps" in found) == bool(fault)


def test_score_reads_a_pipe():
    lines = "".join(json.dumps(resource) + "\n" for resource in demo("lymphoma-high").resources)
    command = [CDS, "score", "/dev/stdin", "--json", "--as-of", str(TODAY)]
    done = subprocess.run(command, input=gzip.compress(lines.encode()), capture_output=True)
    assert [found["tier"] for found in emipi(done).values()] == ["high"]
