"""What is entered for a planned transplant counts for the real one, unless events overtake it."""

import time
from uuid import uuid4

import pytest

from cds.assessment.assess import assess
from cds.assessment.episodes import episode_of, is_old_news, state_of
from cds.chart.entries import Entry, add_entries
from tests.support import chart_of, default_site
from tests.support.stories import (
    ALLOGENEIC,
    AML,
    EBV,
    ICD10CM,
    UNTYPED,
    record,
    relative,
    transplant,
)


class Patient:
    """A patient whose transplant was ordered on day -100, and what clinicians have entered."""

    def __init__(self, **inputs):
        self.story = transplant(procedure=None, cd34_dose=None, mnc_dose=None, **inputs)
        self.order = self.story.order(ALLOGENEIC, -100)
        self.entries = []

    def on(self, day, model=AML):
        chart = chart_of(self.story.bundle(), self.story.id)
        add_entries(chart, self.entries)
        return assess(default_site().models[model], chart, self.story.date(day))

    def enter(self, day, name, value, **fields):
        episode = episode_of(default_site().models[AML], self.on(day))
        refers_to = str(self.story.date(day))
        entry = Entry(str(uuid4()), name, value, refers_to, episode, "u", time.time(), **fields)
        self.entries.append(entry)

    def value(self, day, name, model=AML):
        found = self.on(day, model).inputs.get(name)
        return found and found.value


@pytest.mark.parametrize("entered_on", [-90, -20, 0, 3])
def test_an_entry_carries_over_however_the_date_moves(entered_on):
    patient = Patient(eln_risk=None)
    patient.enter(entered_on, "eln-risk", "adverse")
    assert patient.value(entered_on + 15, "eln-risk") == "adverse"
    patient.order["status"] = "completed"
    patient.story.procedure(ALLOGENEIC, 0)
    found = patient.on(30)
    assert (found.inputs["eln-risk"].value, found.firm) == ("adverse", True)


def test_it_carries_over_to_an_order_that_was_written_again():
    patient = Patient(eln_risk=None)
    patient.enter(-90, "eln-risk", "adverse")
    patient.order["status"] = "revoked"
    patient.story.order(ALLOGENEIC, -30)
    assert patient.value(-5, "eln-risk") == "adverse"


def test_it_does_not_carry_over_to_a_second_transplant_even_soon_after():
    patient = Patient(eln_risk=None)
    patient.enter(-5, "eln-risk", "adverse")
    patient.story.procedure(ALLOGENEIC, 0)
    patient.story.procedure(ALLOGENEIC, 35)
    assert patient.value(20, "eln-risk") == "adverse"
    assert patient.value(40, "eln-risk") is None


def test_what_is_entered_for_a_second_plan_leaves_the_first_transplant_alone():
    patient = Patient()
    patient.story.procedure(ALLOGENEIC, 0)
    patient.story.condition((ICD10CM, "C92.02"), 100)
    patient.story.order(ALLOGENEIC, 150)
    patient.enter(160, "remission-status", "cr2")
    assert patient.value(160, "remission-status") == "cr2"
    assert patient.value(160, "remission-status", EBV) == "cr1"


@pytest.mark.parametrize(("entered_on", "value"), [(-60, "cr1"), (-61, None)])
def test_remission_is_still_true_only_of_its_moment(entered_on, value):
    patient = Patient(remission_status=None)
    patient.enter(entered_on, "remission-status", "cr1")
    patient.story.procedure(ALLOGENEIC, 0)
    assert patient.value(5, "remission-status") == value


@pytest.mark.parametrize(
    ("charted_on", "value"), [(-30, "cr1"), (-20, "cr1"), (-5, "cr2"), (2, "cr2")]
)
def test_the_record_has_the_last_word_if_it_speaks_later(charted_on, value):
    patient = Patient(remission_status=None)
    patient.enter(-20, "remission-status", "cr1")
    record(patient.story, "remission-status", charted_on, "cr2")
    patient.story.procedure(ALLOGENEIC, 0)
    assert patient.value(5, "remission-status") == value


@pytest.mark.parametrize(("relapsed_on", "value"), [(-55, "cr1"), (-40, None)])
def test_a_relapse_since_the_entry_rules_out_a_first_remission(relapsed_on, value):
    patient = Patient(remission_status=None)
    patient.enter(-50, "remission-status", "cr1")
    patient.story.condition((ICD10CM, "C92.02"), relapsed_on)
    patient.story.procedure(ALLOGENEIC, 0)
    assert patient.value(5, "remission-status") == value


def test_an_entered_future_date_is_a_plan_and_never_the_day_itself():
    patient = Patient()
    patient.enter(-9, "transplant-date", str(patient.story.date(0)))
    patient.order["status"] = "revoked"
    assert patient.on(-5).anchor.planned_for == str(patient.story.date(0))
    assert patient.on(20).missing == ["transplant-date"]
    patient.story.procedure(UNTYPED, 14)
    assert patient.on(20).anchor.day == 6


def test_entering_the_day_on_which_it_took_place_settles_the_tier():
    patient = Patient(eln_risk=None)
    patient.enter(-9, "eln-risk", "adverse")
    patient.enter(4, "transplant-date", str(patient.story.date(0)))
    found = patient.on(4)
    assert (found.anchor.day, found.tier, found.firm) == (4, "high", True)


def with_two_candidates():
    patient = Patient(donor_abo=None, donor_relation=None, donor_sex=None)
    people = {
        name: relative(patient.story, name, role)
        for name, role in (("son", "SONC"), ("mother", "MTH"))
    }
    for focus in people.values():
        record(patient.story, "donor-ebv", -40, True, focus=focus)
    return patient, people


def test_what_was_entered_of_one_donor_does_not_pass_to_their_replacement():
    patient, _ = with_two_candidates()
    patient.enter(-9, "donor-identity", "RelatedPerson/son")
    patient.enter(-8, "donor-abo", "b")
    assert patient.value(-8, "donor-abo") == "b"
    patient.enter(-7, "donor-identity", "RelatedPerson/mother")
    assert patient.value(-7, "donor-abo") is None


@pytest.mark.parametrize(("named", "day", "donor"), [
    ("cd34-dose", 0, "mother"), ("donor-identity", -3, "mother"), ("donor-identity", -30, "son"),
    ("donor-type", -5, "son"),
])  # fmt: skip
def test_the_planned_donor_gives_way_to_the_one_whose_graft_was_given(named, day, donor):
    patient, people = with_two_candidates()
    patient.enter(-9, "donor-identity", "RelatedPerson/son")
    value = {"cd34-dose": 4, "donor-identity": True, "donor-type": "haploidentical"}[named]
    record(patient.story, named, day, value, focus=people["mother"])
    patient.story.procedure(ALLOGENEIC, 0)
    assert patient.on(5, EBV).donor == f"RelatedPerson/{donor}"


def test_dismissing_the_provisional_card_does_not_hide_the_real_one():
    patient = Patient(eln_risk="favorable", mrd_flow=0, induction_courses=1)
    seen = state_of(patient.on(-9))
    assert is_old_news(patient.on(-2), seen)
    patient.story.procedure(ALLOGENEIC, 0)
    assert patient.on(1).tier == patient.on(-2).tier
    assert not is_old_news(patient.on(1), seen)
