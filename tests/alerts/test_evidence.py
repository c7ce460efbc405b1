"""A correction needs evidence in the record. What we or an operator changed is never news."""

import shutil
import time
from datetime import timedelta
from unittest.mock import patch

import pytest

from cds.assessment.episodes import episode_of
from cds.chart.entries import Entry
from cds.demo.fhir_server import search
from cds.fhir.stories import SNOMED, coded
from cds.store import tables
from cds.store.clinician_entries import save_entries
from cds.store.database import StoreError
from cds.store.server_keys import of_several
from tests.support import ROOT, assessment
from tests.support.databases import migrated_database
from tests.support.ehr import outcome
from tests.support.hooks import assessments
from tests.support.stories import (
    DAY_ZERO,
    EBOLA,
    EBV,
    EBV_LOAD,
    MCL,
    RT,
    SEVERE,
    ebola,
    lymphoma,
    lymphoma_by_both,
    radiotherapy,
    record_all,
    status_code,
    transplant,
)

ALERT, CORRECTION = [("alert", MCL)], [("correction", MCL)]
EMPTY = {"resourceType": "Bundle", "type": "searchset", "total": 0}
LOCAL = ("https://lab.example/codes", "KI")


@pytest.fixture
def database():
    """These rules are the same on either store; the simulation runs on both."""
    return migrated_database()


@pytest.fixture
def story(ward, tmp_path):
    """Alerted on a Ki-67 under the site's own code, which is the last resource."""
    (tmp_path / "site.csv").write_text(f"concept,system,code\nki67,{LOCAL[0]},{LOCAL[1]}\n")
    ward.settings |= {"as_of": DAY_ZERO.replace(day=20), "mappings": [tmp_path]}
    story = lymphoma(ki67=None)
    story.result(LOCAL, 0, 50, "%")
    ward.admit(story)
    assert ward.watch() == ALERT
    return story


def empty(*kinds):
    return lambda seen: (200, EMPTY) if seen.kind in kinds and seen.query else None


MISHAPS = {
    "no conditions": (empty("Condition"), {}),
    "no results": (empty("Observation"), {}),
    "nothing at all": (lambda seen: (200, EMPTY), {}),
    "no Patient": (lambda seen: (404, outcome()) if seen.kind == "Patient" else None, {}),
    "no results, and no reads": (
        lambda seen: (
            empty("Observation")(seen) or ((405, b"") if seen.kind == "Observation" else None)
        ),
        {},
    ),
    "mappings forgotten": (None, {"mappings": []}),
    "old as-of": (None, {"as_of": DAY_ZERO - timedelta(30)}),
    "future as-of": (None, {"as_of": DAY_ZERO + timedelta(900)}),
    "model disabled": (None, {"disable": [MCL, "mcl-mipi"]}),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_mishap_sends_nothing_and_ends_no_override(ward, story, mishap):
    intercept, settings = MISHAPS[mishap]
    service = ward.service()
    service.dismiss(*service.cards_for(story))
    ward.ehr.intercept = intercept or ward.ehr.intercept
    assert ward.watch(**settings) == []
    ward.service(**settings).cards(story.id, fhirServer=ward.ehr.url)
    ward.ehr.intercept = lambda seen: None
    assert (ward.watch(), service.cards_for(story)) == ([], [])
    story.resources.pop()
    assert ward.watch() == CORRECTION


def test_an_alert_that_our_own_change_leaves_unexplained_is_listed(ward, story):
    ward.watch(mappings=[])
    assert ward.tally == {"records unreadable": 1}


def test_a_search_that_loses_a_known_exclusion_brings_no_alert(ward):
    story = transplant()
    relapse = story.condition((SNOMED, "12281000132104"), 5)
    ward.settings |= {"as_of": story.date(10), "disable": ["ebv-reactivation"]}
    ward.admit(story)
    assert ward.watch() == []
    without_it = search([r for r in story.resources if r is not relapse], "Condition", {})
    ward.ehr.intercept = lambda seen: (
        (200, without_it) if seen.kind == "Condition" and seen.query else None
    )
    assert (ward.watch(), ward.tally) == ([], {"patients rescored": 1})
    story.resources.remove(relapse)
    assert ward.watch() == [("alert", "aml-relapse")]


@pytest.mark.parametrize("change", ["none", "retracted", "deleted", "corrected"])
def test_under_other_rules_only_the_alerts_own_sources_can_take_it_back(
    ward, story, tmp_path_factory, change
):
    models = tmp_path_factory.mktemp("models")
    shutil.copy(ROOT / "tests/released/models/mcl-emipi.toml", models)
    ki67 = story.resources[-1]
    match change:
        case "retracted":
            ki67["status"] = "entered-in-error"
        case "deleted":
            story.resources.pop()
        case "corrected":
            ki67["valueQuantity"]["value"] = 10
    assert ward.watch(models=[models]) == ([] if change == "none" else CORRECTION)


def test_a_tier_that_a_new_mapping_lowers_is_not_corrected(ward, story, tmp_path):
    story.result((LOCAL[0], "KI2"), 1, 10, "%")
    story.resources[-2]["effectiveDateTime"] = story.time(-20)
    assert ward.watch() == []
    with (tmp_path / "site.csv").open("a") as mappings:
        mappings.write(f"ki67,{LOCAL[0]},KI2\n")
    assert ward.service().cards_for(story, MCL)[0]["indicator"] == "info"
    assert ward.watch() == []


@pytest.fixture
def admitted(ward):
    """Alerted at admission, on a Ct that is the last resource."""
    ward.settings["as_of"] = DAY_ZERO + timedelta(1)
    story = ebola(ebola_ct=15.0)
    ward.admit(story)
    assert ward.watch() == [("alert", EBOLA)]
    ward.settings["as_of"] += timedelta(1)
    return story


def test_a_ct_corrected_just_as_the_next_stage_begins_is_corrected(ward, admitted):
    admitted.resources[-1]["valueQuantity"]["value"] = 32
    record_all(admitted, 2, SEVERE | {"ebola_ct": None})
    assert ward.watch() == [("correction", EBOLA), ("alert", EBOLA)]
    assert ward.taken[1]["corrects"] == ward.taken[0]["key"]
    assert "as of admission" in ward.taken[1]["summary"]


def test_a_retracted_diagnosis_corrects_every_stages_alert(ward, admitted):
    record_all(admitted, 2, SEVERE | {"ebola_ct": None})
    assert ward.watch() == [("alert", EBOLA)]
    admitted.resources[1]["verificationStatus"] = coded(("urn:any", "refuted"))
    admitted.resources[3]["status"] = "entered-in-error"
    assert ward.watch() == [("correction", EBOLA)] * 2
    assert {m["corrects"] for m in ward.taken[2:]} == {m["key"] for m in ward.taken[:2]}


def test_an_old_as_of_does_not_alert_on_the_past(ward):
    story = ebola(stays=[(0, 6)], **SEVERE)
    story.result(("http://loinc.org", "1751-7"), 5, 3.0, "g/dL")
    ward.admit(story)
    assert ward.watch(as_of=story.date(20)) + ward.watch(as_of=story.date(2)) == []
    assert ward.tally == {"records unreadable": 1}


def test_a_pass_with_a_fast_clock_does_not_stop_later_ones(ward, monkeypatch):
    story, true_time = ebola(), time.time
    ward.settings["as_of"] = DAY_ZERO + timedelta(1)
    ward.admit(story)
    with monkeypatch.context() as fast:
        fast.setattr("time.time", lambda: true_time() + 86_400)
        ward.watch()
    record_all(story, 1, SEVERE)
    assert ward.watch(only_due=True) == [("alert", EBOLA)]


@pytest.mark.parametrize("status", ["remission", "relapse"])
def test_the_course_of_the_disease_is_no_correction(ward, story, status):
    story.resources[1]["clinicalStatus"] = status_code("clinical", status)
    assert ward.watch() == []


def test_a_patient_who_comes_without_a_birth_date_has_not_been_corrected(ward, admitted):
    born = admitted.patient.pop("birthDate")
    assert ward.watch() == []
    admitted.patient["birthDate"] = born
    assert ward.watch() == []


def test_a_whole_record_that_is_not_found_has_not_been_deleted(ward, story):
    whole, story.resources = story.resources, [story.patient]
    assert (ward.watch(), ward.tally) == ([], {"records unreadable": 1})
    story.resources = whole
    assert ward.watch() == []


def test_a_death_on_the_alerts_own_day_hides_no_correction(ward, admitted):
    admitted.patient["deceasedDateTime"] = admitted.time(1)
    assert ward.watch() == []
    admitted.resources[-1]["valueQuantity"]["value"] = 32
    assert ward.watch() == [("correction", EBOLA)]


@pytest.mark.parametrize(("then", "sent"), [("misfiled", ["correction"]), ("no gap after all", [])])
def test_a_readmissions_alert_is_corrected_only_if_it_was_wrong(ward, admitted, then, sent):
    admitted.resources[2] |= {"status": "finished"}
    admitted.resources[2]["period"]["end"] = admitted.time(1)
    again = [admitted.stay(4), admitted.state("ebola-ct", 4, 13.0)]
    ward.settings["as_of"] = admitted.date(4)
    assert ward.watch() == [("alert", EBOLA)]
    if then == "misfiled":
        for resource in again:
            resource["status"] = "entered-in-error"
    else:
        admitted.stay(1, 4)
    assert [kind for kind, _ in ward.watch()] == sent


def test_an_event_at_baseline_is_corrected_with_its_result(ward):
    story = radiotherapy(lymphocytes=0.15)
    ward.admit(story)
    assert ward.watch(as_of=story.date(1)) == [("outcome", RT)]
    low = next(r for r in story.resources if r.get("valueQuantity", {}).get("value") == 0.15)
    low["valueQuantity"]["value"] = 1.5
    assert ward.watch(as_of=story.date(1)) == [("correction", RT)]


def test_a_higher_threshold_does_not_turn_an_event_into_a_warning(ward):
    story = transplant()
    story.result(EBV_LOAD, 8, 1500, "{copies}/mL")
    ward.settings |= {"as_of": story.date(10), "disable": ["aml-relapse"]}
    ward.admit(story)
    assert ward.watch() == [("outcome", EBV)]
    assert ward.watch(site={EBV: {"reactivation-copies": 2000}}) == []


@pytest.mark.parametrize("setting", ["disable", "silent"])
def test_the_other_model_of_a_question_takes_its_alert_over(ward, setting):
    story = lymphoma_by_both(ki67=50, age=85)
    ward.settings["as_of"] = story.date(10)
    ward.admit(story)
    assert ward.watch() == ALERT
    assert ward.watch(**{setting: [MCL]}) == []
    del story.resources[1]
    assert ward.watch(**{setting: [MCL]}) == [("correction", "mcl-mipi")]


def test_an_alert_goes_back_to_its_own_record_when_a_merge_is_undone(ward, admitted):
    other = admitted.patient | {"id": "other"}
    admitted.resources.append(other)
    admitted.patient["link"] = [{"other": {"reference": "Patient/other"}, "type": "replaced-by"}]
    assert ward.watch() == []
    del admitted.patient["link"]
    assert ward.watch() + ward.watch() == []
    admitted.resources[-2]["status"] = "entered-in-error"
    assert ward.watch() == [("correction", EBOLA)]
    assert ward.taken[-1]["assessment"]["patient"] == admitted.id


def test_a_correction_is_owed_to_a_channel_that_is_off_just_now(ward, story):
    webhook, ward.settings["webhook"] = ward.settings["webhook"], None
    story.resources.pop()
    assert ward.watch(write_alerts=True) == []
    assert ward.watch(webhook=webhook) == CORRECTION


def test_a_hook_that_misses_the_deciding_result_ends_no_override(ward, story):
    older = story.result(LOCAL, -20, 10, "%")
    service = ward.service()
    service.dismiss(*service.cards_for(story, MCL))
    whole, story.resources = story.resources, [*story.resources[:-2], older]
    assert assessments(service.cards_for(story, MCL))[MCL]["tier"] == "low"
    story.resources = whole
    assert service.cards_for(story, MCL) == []


def test_an_entry_that_showed_the_event_is_corrected_only_once_it_is_withdrawn(ward):
    story = radiotherapy(lymphocytes=None)
    ward.settings["as_of"] = story.date(1)
    ward.admit(story)
    service = ward.service()
    store, visit = service.runtime.store, service.visit(story.id)
    episode = episode_of(service.site.models[RT], assessment(story, RT, 1))
    entry = Entry("e", "lymphocytes", 0.15, str(story.date(-1)), episode, "u", 0, unit="10*9/L")
    save_entries(store, visit, [entry])
    assert ward.watch() == [("outcome", RT)]
    with patch("cds.entry_loader.saved_under", side_effect=StoreError("busy")):
        assert ward.watch() == []
    for key in (of_several("default"), visit.server):
        with store.writing() as connection:
            connection.execute(tables.entries.update().values(server=key))
        assert ward.watch() == []
    save_entries(store, visit, [], [entry.id])
    assert ward.watch() == [("correction", RT)]
