"""A correction needs evidence in the record. What we or an operator changed is never news."""

import shutil
import time
from datetime import timedelta

import pytest

from cds.chart.story import SNOMED, coded
from cds.demo.fhir_server import search
from tests.support import ROOT
from tests.support.databases import migrated_database
from tests.support.ehr import outcome
from tests.support.stories import (
    DAY_ZERO,
    EBOLA,
    MCL,
    SEVERE,
    ebola,
    lymphoma,
    record_all,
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
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: true_time() + 86_400)
        ward.watch()
    record_all(story, 1, SEVERE)
    assert ward.watch(only_due=True) == [("alert", EBOLA)]
