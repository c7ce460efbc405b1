"""However an export is laid out, it gives the assessments that `cds score` gives."""

import csv
import gzip
import json
import random
import shutil
import time

import pytest

from cds.assessment.assess import assess
from cds.assessment.episodes import episode_of
from cds.chart.entries import Entry
from cds.exports import sources
from cds.exports.scan.scanned_export import scan_export
from cds.fhir.stories import LOINC
from cds.settings import Settings
from cds.store.audit import Visit
from cds.store.clinician_entries import save_entries
from cds.store.database import Store, store_url
from cds.store.server_keys import ServerKeys
from tests.screening import case_lines, cohort_of, export_of, ndjson, screen
from tests.support import assessment, default_site
from tests.support.hooks import TODAY, demo
from tests.support.processes import cds
from tests.test_cases import CASES, EXPECTED, MODELS, check, patient_of


@pytest.fixture(scope="module")
def scored():
    done = cds("score", *(CASES / case for case in EXPECTED), "--as-of", TODAY, "--json")
    rows = [row for row in json.loads(done.stdout) if row["status"] != "not-applicable"]
    return sorted(rows, key=lambda row: (row["patient"], row["model"]))


def assessed(cohort, model):
    return [assess(default_site().models[model], chart, TODAY) for chart in cohort]


def test_a_folder_of_bundles(tmp_path, scored):
    export = export_of(tmp_path)
    for number, case in enumerate(EXPECTED):
        shutil.copy(CASES / case, export / f"{number}.json")
    found = screen(tmp_path, export)
    assert found.rows == scored
    for case, expected in EXPECTED.items():
        covered = [e["model"] for e in expected if e["status"] != "not-applicable"]
        own = {row["model"]: row for row in found.rows if row["patient"] == patient_of(case)}
        check(case, own, [model for model in MODELS if model in covered])


def test_shuffled_escaped_repeated_and_oddly_named(tmp_path, scored):
    lines = case_lines()
    lines += lines[::7]
    random.Random(1).shuffle(lines)
    escaped = ndjson(lines[0::4]).replace(b"/", b"\\/").replace(b'"Cond', b'"\\u0043ond')
    export = export_of(
        tmp_path,
        Patient_ndjson=b"\xef\xbb\xbf" + escaped.replace(b'"code": "9', b'"code": "\\u0039'),
        b_ndjson_gz=gzip.compress(ndjson(lines[1::4], sort_keys=True)),
        c_json=ndjson(lines[2::4], separators=(" ,\t", " : ")).replace(b"\n", b"\r\n\r\n"),
        d=gzip.compress(ndjson(lines[3::4]).rstrip()),
        manifest_json=[{"transactionTime": "2026-01-01T00:00:00Z", "output": []}],
        log_ndjson=[{"exportId": "1", "eventId": "kickoff"}],
        other_ndjson=[{"resourceType": "Account", "subject": [{"reference": "Patient/1"}]}],
    )
    found = screen(tmp_path, export)
    assert found.rows == scored
    assert "Faults" not in found.stderr


@pytest.mark.parametrize(
    "subject",
    [
        {"reference": "https://ehr.example/fhir/Patient/{id}/_history/3"},
        {"reference": "urn:uuid:{id}"},
        {"reference": "{id}"},
        {"reference": "Patient?identifier=urn:mrn%7C77"},
        {"identifier": {"system": "urn:mrn", "value": "77"}},
    ],
)
def test_reference_styles_and_referenced_medications(tmp_path, subject):
    story = demo("transplant-high")
    story.patient["identifier"] = [{"system": "urn:mrn", "value": "77"}]
    expected = assessment(story, "ebv-reactivation", (TODAY - story.day_zero).days)
    drugs = []
    for resource in story.resources[1:]:
        resource["subject"] = json.loads(json.dumps(subject).replace("{id}", story.id))
        if code := resource.pop("medicationCodeableConcept", None):
            drug = {"resourceType": "Medication", "id": f"m{len(drugs)}", "code": code}
            drugs.append({"fullUrl": f"urn:uuid:{len(drugs)}", "resource": drug})
            resource["medicationReference"] = {"reference": drugs[-1]["fullUrl"]}
    assert drugs
    bundle = {"resourceType": "Bundle", "entry": drugs}
    export = export_of(
        tmp_path, a_ndjson=story.resources[1:], b_json=[bundle], c_ndjson=[story.patient]
    )
    cohort = cohort_of(export)
    assert (assessed(cohort, "ebv-reactivation"), cohort.gaps) == ([expected], [])


@pytest.mark.parametrize("size", [1, 2, 3, 5, 6, 7, 64])
def test_shards_hold_each_line_once(tmp_path, monkeypatch, size):
    monkeypatch.setattr(sources, "SHARD_BYTES", size)
    content = b"ab\nab\n\n\nabcdefghijk\na\nab\nabc"
    shards = sources.split(
        sources.shard_of(export_of(tmp_path, a_ndjson=content) / "a.ndjson", "a.ndjson")
    )
    lines = [line for shard in shards for block in sources.record_blocks(shard) for line in block]
    assert lines == content.splitlines(keepends=True)


def test_lines_are_numbered_across_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "SHARD_BYTES", 500)
    story = demo("lymphoma-high")
    cohort = cohort_of(export_of(tmp_path, a_ndjson=ndjson(story.resources) + b"\n{\n"))
    assert [str(f.place) for f in cohort.gaps] == [f"a.ndjson: line {len(story.resources) + 2}"]


def test_csv_is_safe_and_private(tmp_path):
    story = demo("lymphoma-high")
    content = ndjson([*story.resources, *demo("not-covered").resources])
    export = export_of(tmp_path, a_ndjson=content.replace(story.id.encode(), b"=cmd"))
    found = screen(tmp_path, export, name="out.csv")
    row = next(csv.DictReader(found.text.splitlines()))
    wanted = {"patient": "'=cmd", "model": "mcl-emipi", "status": "scored", "tier": "high"}
    assert row.items() >= (wanted | {"missing": ""}).items()
    assert (found.status, found.report) == (0, None)
    assert ["mcl-emipi", "scored", "high", "1"] in map(str.split, found.stdout.splitlines())
    assert (tmp_path / "out.csv").stat().st_mode & 0o077 == 0


def test_bad_lines_are_located_and_become_gaps(tmp_path):
    story, other = demo("lymphoma-high"), demo("not-covered")
    cut = ndjson(other.resources[1:2])[:-20] + b"\n"
    export = export_of(
        tmp_path,
        a_ndjson=story.resources,
        b_ndjson=ndjson(other.resources) + cut + b"[]\n{}\n" + b'{"a":1}{"b":2}\n',
        c_ndjson_gz=gzip.compress(ndjson(other.resources))[:-9],
    )
    found = screen(tmp_path, export)
    assert found.status == 3
    for text in ("export: 5", "b.ndjson: line 3: not valid", "b.ndjson: line 6", "c.ndjson.gz"):
        assert text in found.stderr
    assert "b.ndjson: line 3, and 4 more" in found.rows[0]["gaps"][0]


def test_those_who_could_not_be_ruled_out_are_reported(tmp_path):
    damaged, absent, twin = (demo(f"lymphoma-{n}") for n in ("high", "low", "incomplete"))
    next(r for r in damaged.resources if r["resourceType"] == "Condition")["code"] = "C83.1"
    resources = [*damaged.resources, *absent.resources[1:], *twin.resources]
    resources.append(twin.patient | {"birthDate": "1901-01-01"})
    found = screen(tmp_path, export_of(tmp_path, a_ndjson=resources))
    assert (found.status, found.text) == (3, "")
    assert f"Patient/{damaged.id}: mcl-emipi: No qualifying" in found.report
    assert f"its Patient is absent (Patient/{absent.id})" in found.report
    assert f"share its subject's id (Patient/{twin.id})" in found.report
    assert "not applicable, but with gaps" in found.stderr
    assert "lymphoma" not in found.stderr


@pytest.mark.parametrize(
    "subject", [None, {"reference": "urn:uuid:x"}, {"reference": "Patient?identifier=urn:mrn|1"}]
)
def test_a_result_with_no_single_owner_is_a_gap(tmp_path, subject):
    story, other = demo("lymphoma-high"), demo("not-covered")
    for patient in (story.patient, other.patient):
        patient["identifier"] = [{"system": "urn:mrn", "value": "1"}]
    story.result((LOINC, "1751-7"), 0, 4.5, "g/dL", subject=subject)
    story.result((LOINC, "0000-0"), 0, 1, "g/dL", subject=subject)
    cohort = cohort_of(export_of(tmp_path, a_ndjson=story.resources, b_ndjson=other.resources))
    assert [fault.place.first for fault in cohort.gaps] == [len(story.resources) - 1]
    assert "whose it is" in assessed(cohort, "mcl-emipi")[0].gaps[0]


@pytest.mark.parametrize("order", [1, -1])
def test_copies_that_disagree_about_a_death_hide_nobody(tmp_path, order):
    story = demo("lymphoma-high")
    resources = [*story.resources, story.patient | {"deceasedBoolean": True}][::order]
    (found,) = assessed(cohort_of(export_of(tmp_path, a_ndjson=resources)), "mcl-emipi")
    assert (found.tier, len(found.gaps)) == ("high", 1)


def test_a_failure_leaves_the_old_output(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    export = export_of(tmp_path, a_ndjson=b"<html>")
    found = screen(tmp_path, export, name="out.csv")
    assert (found.status, found.text) == (1, "old")
    assert "a.ndjson: line 1" in found.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["export", "out.csv"]
    assert "part of the export" in screen(export, export).stderr


def test_saved_entries_apply_and_no_store_is_created(tmp_path):
    story, url = demo("transplant-incomplete"), f"sqlite:///{tmp_path}/store.db"
    export = export_of(tmp_path, a_ndjson=story.resources)

    def status(*more):
        return screen(tmp_path, export, "--database", url, *more).rows[0]["status"]

    assert "no such store" in screen(tmp_path, export, "--database", url).stderr
    assert not (tmp_path / "store.db").exists()
    current = assessment(story, "aml-relapse", (TODAY - story.day_zero).days)
    episode = episode_of(default_site().models["aml-relapse"], current)
    entry = Entry("e", "eln-risk", "adverse", str(story.day_zero), episode, "u", time.time())
    save_entries(
        Store(store_url(Settings(database=url))),
        Visit("north", ServerKeys("north"), story.id, "u"),
        [entry],
    )
    assert (status(), status("--ehr-name", "north")) == ("incomplete", "scored")


def test_the_order_of_differing_copies_does_not_matter(tmp_path):
    story = demo("lymphoma-high")
    results = [r for r in story.resources if "valueQuantity" in r]
    resources = story.resources + [
        r | {"valueQuantity": r["valueQuantity"] | {"value": r["valueQuantity"]["value"] * 1.5}}
        for r in results
    ]
    export = export_of(tmp_path, a_ndjson=resources, b_ndjson=resources[::-1])
    first, second = (assessed(cohort_of(path), "mcl-emipi") for path in export.iterdir())
    assert first == second


def test_a_patient_with_no_qualifying_record_has_a_chart_only_on_request(tmp_path):
    site, other = default_site(), demo("not-covered")
    export = export_of(tmp_path, a_ndjson=other.resources)
    assert cohort_of(export).ids == []
    assert scan_export(export, site.terminology, [], also=[other.id, "elsewhere"]).ids == [other.id]
