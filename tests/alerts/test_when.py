"""When an alert, a correction, or nothing is sent."""

import json
from datetime import timedelta

import pytest

from cds.fhir.stories import LOINC, SNOMED, coded
from cds.store import card_overrides
from tests.support.ehr import outcome
from tests.support.hooks import TODAY, demo

EBOLA = [("alert", "ebola-mortality")]
EMIPI = [("alert", "mcl-emipi")]
TAKEN_BACK = [("correction", "mcl-emipi")]


def resource_with(story, text):
    return next(r for r in story.resources if text in json.dumps(r))


@pytest.fixture
def story(ward):
    """High by eMIPI alone, on its Ki-67, and already alerted."""
    story = demo("lymphoma-high")
    ward.settings["disable"] = ["mcl-mipi"]
    ward.admit(story)
    assert ward.watch() == EMIPI
    return story


def test_the_first_pass_alerts_once_on_every_firm_high_tier(ward):
    names = "transplant-settled", "transplant-low", "ebola-high", "radiotherapy-high", "not-covered"
    ward.admit(*map(demo, names))
    assert sorted(ward.watch()) == [("alert", "aml-relapse"), *EBOLA, ("alert", "ebv-reactivation")]
    assert len({message["key"] for message in ward.taken}) == 3
    assert ward.watch() == []
    assert not any("_lastUpdated" in seen.target for seen in ward.ehr.seen)


def test_a_positive_pcr_alone_finds_the_patient(ward):
    story = demo("ebola-high")
    del story.resources[1]
    story.result((LOINC, "86518-8"), 0, (SNOMED, "260373001"))
    ward.admit(story)
    assert ward.watch() == EBOLA


def test_high_low_high_alerts_twice_with_a_correction_between(ward, story):
    ki67 = resource_with(story, "29593-1")
    ki67["valueQuantity"]["value"], ki67["status"] = 10, "corrected"
    assert ward.watch() == TAKEN_BACK
    ki67["valueQuantity"]["value"] = 50
    assert ward.watch() == EMIPI
    first, correction, second = ward.taken
    assert (correction["corrects"], correction["assessment"]["tier"]) == (
        first["key"],
        "intermediate",
    )
    assert len({first["key"], correction["key"], second["key"]}) == 3


@pytest.mark.parametrize("how", ["retracted result", "refuted diagnosis", "deleted diagnosis"])
def test_a_retraction_is_corrected_once(ward, story, how):
    if how == "retracted result":
        resource_with(story, "29593-1")["status"] = "entered-in-error"
    elif how == "refuted diagnosis":
        story.resources[1]["verificationStatus"] = coded(("urn:any", "refuted"))
    else:
        del story.resources[1]
    assert ward.watch() == TAKEN_BACK
    assert ward.watch() == []


def test_a_correction_that_leaves_the_tier_high_is_no_news(ward, story):
    resource_with(story, "29593-1")["valueQuantity"]["value"] = 60
    assert ward.watch() == []


def test_each_new_ebola_stage_alerts_and_a_better_one_is_no_correction(ward):
    story = demo("ebola-high")
    days_3_4, story.resources = story.resources[-4:], story.resources[:-4]
    ward.admit(story)
    assert ward.watch() == EBOLA
    story.resources += days_3_4
    assert ward.watch() == EBOLA
    assert [m["assessment"]["stage"] for m in ward.taken] == ["days-1-2", "days-3-4"]
    days_3_4[1]["valueQuantity"]["value"] = 40
    story.state("ebola-ct", 5, 40.0)
    story.result((LOINC, "3094-0"), 5, 8, "mg/dL")
    story.result((LOINC, "1988-5"), 5, 5, "mg/L")
    assert ward.watch(as_of=TODAY + timedelta(1)) == []
    story.result((LOINC, "3094-0"), 6, 170, "mg/dL")
    assert ward.watch(as_of=TODAY + timedelta(2)) == EBOLA


@pytest.mark.parametrize(
    ("name", "ending", "days_later"),
    [
        ("ebola-high", lambda s: s.patient.update(deceasedBoolean=True), 0),
        ("ebola-high", lambda s: s.resources[2]["period"].update(end=s.time(4)), 1),
        ("ebola-high", lambda s: None, 70),
        ("transplant-high", lambda s: None, 1100),
        ("transplant-high", lambda s: s.condition((SNOMED, "12281000132104"), 40), 0),
        ("transplant-high", lambda s: s.procedure((SNOMED, "234335003"), 40), 0),
    ],
    ids=["death", "discharge", "lapsed stay", "expiry", "relapse", "another transplant"],
)
def test_an_ending_sends_nothing(ward, name, ending, days_later):
    story = demo(name)
    ward.admit(story)
    assert ward.watch()
    ending(story)
    assert ward.watch(as_of=TODAY + timedelta(days_later)) == []


@pytest.mark.parametrize("kind", ["Condition", "Observation", "Patient"])
def test_an_outage_is_not_a_change_of_tier(ward, story, kind):
    ward.ehr.intercept = lambda seen: (503, b"") if seen.kind == kind else None
    assert ward.watch() == []
    assert ward.tally["records unreadable"] == 1
    ward.ehr.intercept = lambda seen: None
    assert ward.watch() == []


def test_a_result_that_became_unreadable_or_withheld_is_not_retracted(ward, story):
    resource_with(story, "29593-1")["valueQuantity"] = ["45 %"]
    assert ward.watch() == []
    withheld = {"resourceType": "Bundle", "entry": [{"resource": outcome("warning", "suppressed")}]}
    ward.ehr.intercept = lambda seen: (200, withheld) if seen.kind == "Condition" else None
    assert ward.watch() == []


def test_one_bad_record_stops_nobody_elses_alert(ward):
    ward.admit(demo("ebola-high"), demo("ebola-settled"))
    ward.ehr.intercept = lambda seen: (200, b"{") if "ebola-high" in seen.target else None
    assert ward.watch() == EBOLA
    ward.ehr.intercept = lambda seen: None
    assert ward.watch() == EBOLA


def test_a_baseline_is_quiet_only_about_those_high_at_the_first_pass(ward):
    ward.admit(demo("ebola-high"))
    assert ward.watch(baseline=True) == ward.watch() == []
    ward.admit(demo("ebola-high"), demo("ebola-settled"))
    assert ward.watch(baseline=True) == EBOLA


def test_a_silent_model_alerts_only_once_it_goes_live(ward):
    ward.admit(demo("ebola-high"))
    assert ward.watch(silent=["ebola-mortality"]) == []
    assert ward.watch() == EBOLA


@pytest.mark.parametrize(("reason", "sent"), [("acknowledged", []), ("snooze", EBOLA)])
def test_only_a_team_override_holds_an_alert_back_and_only_until_undone(ward, reason, sent):
    story, service = demo("ebola-high"), ward.service()
    ward.admit(story)
    (card,) = service.cards_for(story)
    service.dismiss(card, reason)
    assert ward.watch() == sent
    card_overrides.undo(service.runtime.store, service.visit(story.id, "Practitioner/u1"), 1)
    assert ward.watch() + sent == EBOLA


@pytest.mark.parametrize(
    ("setting", "roster"),
    [
        ("group", {"resourceType": "Group", "member": [
            {"entity": {"reference": "Patient/ebola-high"}},
            {"entity": {"reference": "Patient/ebola-settled"}, "inactive": True},
        ]}),
        ("patient_list", {"resourceType": "List", "entry": [
            {"item": {"reference": "Patient/ebola-high"}},
        ]}),
    ],
)  # fmt: skip
def test_a_roster_serves_where_only_patients_can_be_searched(ward, setting, roster):
    def by_patient_only(seen):
        if seen.kind == roster["resourceType"]:
            return 200, roster
        return (400, outcome()) if seen.query and "patient" not in seen.query else None

    ward.admit(demo("ebola-high"), demo("ebola-settled"))
    ward.ehr.intercept = by_patient_only
    assert ward.watch(**{setting: "ward-7"}) == EBOLA
    assert ward.taken[0]["assessment"]["patient"] == "ebola-high"
