"""A type that was not exported is never taken for one of which there is none."""

import json

import pytest

from cds.core.errors import UserError
from tests.screening import agreed, cohort_of, export_of, ndjson, screen
from tests.support.ehr import outcome
from tests.support.hooks import demo

DRUGS, MODEL = "MedicationRequest", "ebv-reactivation"
STORY = demo("transplant-high")
EXPORTED = STORY.resources
ORDER = {"resourceType": DRUGS, "id": "o", "subject": {"reference": f"Patient/{STORY.id}"}}
ALL = (
    "Patient,Condition,Observation,Procedure,Encounter,ServiceRequest,MedicationAdministration,"
    + DRUGS
)


def capabilities(*types):
    listed = [{"type": kind} for kind in types]
    return 200, {"fhirVersion": "4.0.1", "rest": [{"mode": "server", "resource": listed}]}


@pytest.fixture
def server(bulk):
    """It exports the story but not a drug order, and searches one patient at a time."""

    def answer(seen):
        if seen.kind in ALL.split(",") and "$export" not in seen.target:
            if seen.kind == DRUGS and bulk.drug_search:
                return bulk.drug_search
            return None if "patient" in seen.query else (400, outcome(code="required"))
        return bulk.answer(seen)

    bulk.answers |= {"1": [(200, ndjson(EXPORTED))], "metadata": [capabilities(*ALL.split(","))]}
    bulk.ehr.resources, bulk.ehr.intercept, bulk.drug_search = [*EXPORTED, ORDER], answer, None
    return bulk


def refuse_types(server):
    server.answers["$export"].insert(0, (400, outcome(code="invalid")))


def row_of(found):
    return next(row for row in found.rows if row["model"] == MODEL)


def assert_left_out(found, why):
    row = row_of(found)
    assert (found.status, row.get("firm", False), row["absent_types"]) == (3, False, [DRUGS])
    assert f"it has no {DRUGS}, {why}" in found.stderr


@pytest.mark.parametrize("refuses", [True, False])
def test_a_server_that_holds_what_it_does_not_export(server, refuses):
    if refuses:
        refuse_types(server)
    assert_left_out(server.run(), "though a search shows")


def test_a_server_that_truly_has_none(server):
    refuse_types(server)
    server.ehr.resources = EXPORTED
    found = server.run()
    assert (found.status, row_of(found).get("absent_types"), found.stderr) == (0, None, "")
    assert row_of(found)["firm"]


def test_a_server_without_the_type(server):
    server.drug_search = 404, outcome(code="not-supported")
    server.answers["metadata"] = [capabilities("Patient", "Observation")]
    assert_left_out(server.run(), "which the server does not offer")


@pytest.mark.parametrize("sign", ["refusal", "warning", "other types"])
def test_a_server_that_cannot_be_searched_and_may_have_left_it_out(server, sign):
    server.drug_search = 403, outcome(code="forbidden")
    if sign == "refusal":
        refuse_types(server)
    elif sign == "warning":
        server.manifest["error"] = [{"url": "/files/2"}]
        server.answers["2"] = [(200, ndjson([outcome("warning", "not-supported")]))]
    else:
        server.manifest["output"].append({"type": "Goal", "url": "/files/2"})
        server.answers["2"] = [(200, ndjson([{"resourceType": "Goal"}]))]
    assert_left_out(server.run(), "and the server may not export")


def test_an_export_without_results_is_refused(server):
    kept = [r for r in STORY.resources if r["resourceType"] != "Observation"]
    server.answers["1"] = [(200, ndjson(kept))]
    found = server.run()
    assert (found.status, found.text) == (1, None)
    assert "it has no Observation" in found.stderr


MANY = [{"resourceType": "Patient", "id": f"other{number}"} for number in range(1000)]


def saved(folder, query, *output, resources=EXPORTED, **files):
    request = f"https://ehr.example/r4/Group/1/$export{query}"
    manifest = {"transactionTime": "2026-06-15T00:00:00Z", "request": request, "output": output}
    return export_of(folder, a_ndjson=resources, b_json=json.dumps(manifest).encode(), **files)


@pytest.mark.parametrize(
    ("query", "output", "files", "is_absent"),
    [
        (f"?_type={ALL}", [], {}, False),
        (f"?_type={ALL.replace(',', '%2C')}", [], {}, False),
        (f"?_type={ALL.removesuffix(DRUGS)}", [], {}, True),
        (f"?_type={ALL}", [{"type": DRUGS, "count": 1}], {}, True),
        ("", [], {}, False),
        ("", [], {"more_ndjson": MANY}, True),
        (f"?_type={ALL}", [{"type": "Practitioner", "count": "1"}], {}, False),
        ("", [{"type": DRUGS, "count": 0}], {}, False),
        ("", [], {f"{DRUGS}_ndjson": b""}, False),
    ],
)
def test_a_saved_export_is_judged_by_its_manifest(tmp_path, query, output, files, is_absent):
    found = agreed(saved(tmp_path, query, *output, **files))[STORY.id, MODEL]
    assert (DRUGS in found.absent_types) == is_absent


def test_a_manifest_that_does_not_tell_is_no_fault(tmp_path):
    others = [{"type": kind, "count": 0} for kind in ALL.split(",")[:-1]]
    found = screen(tmp_path, saved(tmp_path, "", *others, more_ndjson=MANY))
    assert (found.status, row_of(found).get("firm", False)) == (0, False)
    assert f"add an empty {DRUGS}.ndjson" in found.stderr


def test_a_saved_export_without_diagnoses_is_refused(tmp_path):
    kept = [r for r in STORY.resources if r["resourceType"] != "Condition"]
    with pytest.raises(UserError, match="it has no Condition"):
        cohort_of(saved(tmp_path, "?_type=Patient,Observation", resources=kept))


def test_a_specimen_that_was_not_exported_is_unread_not_unstated(tmp_path):
    story = demo("ebola-high")
    for resource in story.resources:
        if resource["resourceType"] == "Observation":
            resource["specimen"] = {"reference": "Specimen/s"}
    cohort = cohort_of(saved(tmp_path, f"?_type={ALL}", resources=story.resources))
    (chart,) = cohort
    assert chart.could_not_read("Specimen/s")
    assert "it has no Specimen" in str(cohort.gaps[0])
