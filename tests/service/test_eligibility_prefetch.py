"""With a FHIR server listed, the EHR prefetches only what rules most patients out."""

import json

import pytest

from cds.demo.patients import PATIENTS
from cds.fhir.stories import LOINC, SNOMED, Story
from cds.web.hooks.epic_sheet import epic_sheet
from tests.support import ROOT
from tests.support.ehr import Ehr, outcome
from tests.support.hooks import TODAY, Service, assessments, demo, is_unreadable
from tests.support.stories import merged

FOLDER = ROOT / "tests" / "cases"
CASES = [FOLDER / name for name in json.loads((FOLDER / "expected.json").read_text())]


@pytest.fixture(scope="module")
def server():
    with Ehr() as running:
        yield running


@pytest.fixture
def ehr(server):
    server.seen.clear()
    server.intercept = lambda seen: None
    return server


@pytest.fixture(scope="module")
def lean(server):
    return Service(as_of=TODAY, fhir_server=[server.url], deadline=60, full_prefetch=False)


def cards(lean, ehr, story, name="all-models", **fields):
    ehr.resources = story.resources
    sent = {"fhirServer": ehr.url, "prefetch": lean.prefetch(story, name)} | fields
    return lean.cards(story.id, name, **sent)


def whole(lean, ehr, service, story):
    return cards(lean, ehr, story, prefetch=service.prefetch(story))


def with_another_illness():
    story = Story("other", TODAY)
    story.condition(("https://ehr.example/problems", "sprain"), -400)
    story.stay(-3)
    story.result((LOINC, "777-3"), -2, 200, "10*3/uL")
    return story


def without(story, kind):
    story.resources = [r for r in story.resources if r["resourceType"] != kind]
    return story


def test_no_service_asks_for_more_than_three_queries_or_for_labs_and_doses(lean, service):
    for listed in lean.http.get("/cds-services").json["services"]:
        templates = listed.get("prefetch", {})
        assert len(templates) <= 3
        assert templates.items() <= service.templates(listed["id"]).items()
        assert not any("777-3" in query or "Medication" in query for query in templates.values())
    assert list(lean.templates("mcl-emipi")) == ["patient", "conditions"]


def test_the_whole_record_is_asked_for_by_setting_or_if_an_ehr_cannot_be_called(ehr, service):
    by_setting = Service(fhir_server=[ehr.url], full_prefetch=True).templates()
    assert by_setting.keys() == service.templates().keys() - {"diagnosticReports"}
    two = {"north": {"fhir_server": [ehr.url]}, "south": {}}
    assert Service(ehr=two, full_prefetch=False).templates() == service.templates()
    assert Service(full_prefetch=False).templates() == service.templates()


def test_a_patient_with_no_qualifying_diagnosis_costs_no_request(lean, ehr):
    for story in (with_another_illness(), demo("not-covered")):
        for name in ("all-models", *lean.site.models):
            assert cards(lean, ehr, story, name) == []
    assert ehr.seen == []


def test_leukemia_with_no_transplant_costs_no_search_for_results(lean, ehr):
    story = Story("leukemia", TODAY)
    story.condition((SNOMED, "91861009"), -100)
    assert cards(lean, ehr, story) == []
    assert sorted(seen.kind for seen in ehr.seen) == [
        "MedicationAdministration",
        "MedicationRequest",
        "Procedure",
        "ServiceRequest",
    ]


@pytest.mark.parametrize("name", PATIENTS)
def test_demo_patients_get_the_answers_of_the_whole_record(lean, ehr, service, name):
    """So they do with no Condition, when only a result can qualify them, and with no Procedure."""
    for story in (demo(name), without(demo(name), "Condition"), without(demo(name), "Procedure")):
        found = cards(lean, ehr, story)
        assert not any(map(is_unreadable, found))
        assert assessments(found) == assessments(whole(lean, ehr, service, story))


def test_acceptance_cases_get_the_answers_of_the_whole_record(lean, ehr, service):
    assert CASES
    for case in CASES:
        story = Story("", TODAY)
        story.resources = [entry["resource"] for entry in json.loads(case.read_text())["entry"]]
        story.id = next(r["id"] for r in story.resources if r["resourceType"] == "Patient")
        expected = assessments(whole(lean, ehr, service, story))
        assert assessments(cards(lean, ehr, story)) == expected, case.name


def test_a_diagnosis_under_a_retired_id_is_found(lean, ehr):
    story = demo("lymphoma-high")
    merged(story, [r for r in story.resources if r["resourceType"] == "Condition"], ["replaces"])
    assert assessments(cards(lean, ehr, story))["mcl-emipi"]["tier"] == "high"


def test_a_call_with_the_whole_record_costs_no_request(lean, ehr, service):
    found = whole(lean, ehr, service, demo("transplant-high"))
    assert assessments(found)["ebv-reactivation"]["tier"] == "high"
    assert ehr.seen == []


@pytest.mark.parametrize("fault", ["no token", "unlisted", "unnamed"])
def test_with_nothing_to_fetch_from_only_a_possibly_covered_patient_gets_a_card(lean, ehr, fault):
    ehr.intercept = lambda seen: (401, outcome(code="login"))
    named = {"no token": ehr.url, "unlisted": f"{ehr.url}/other", "unnamed": None}[fault]
    assert cards(lean, ehr, with_another_illness(), fhirServer=named) == []
    for name in ("transplant-high", "transplant-planned", "ebola-low", "radiotherapy-low"):
        (card,) = cards(lean, ehr, demo(name), fhirServer=named)
        assert is_unreadable(card)


def test_the_epic_sheet_has_the_same_queries_as_discovery(lean):
    sheet = epic_sheet(list(lean.site.models.values()), lean.runtime.settings)
    listed = sheet.partition("### all-models")[2].partition("###")[0]
    assert listed.split("```\n")[1::2] == [f"{query}\n" for query in lean.templates().values()]
    assert "each call must carry `fhirServer`" in sheet
