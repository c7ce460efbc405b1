"""Which actions are due: those that fit the tier and day, and are not in hand already."""

import pytest

from cds.assessment.assess import assess
from cds.fhir.stories import LOINC, RXNORM
from tests.support import assessment, chart_of, default_site
from tests.support.stories import (
    AML,
    EBOLA,
    EBV,
    EBV_LOAD,
    HIGH_RISK,
    MCL,
    MILD,
    NEGATIVE,
    RT,
    SEVERE,
    ebola,
    lymphoma,
    outcome,
    radiotherapy,
    record,
    transplant,
)

ANTIBODIES = {"ansuvimab"}
ANSUVIMAB, REGN_EB3 = (RXNORM, "2472157"), (RXNORM, "2461531")
PANEL = (LOINC, "24323-8")


def due(story, model, day):
    return {item.action: item for item in assessment(story, model, day).actions}


@pytest.mark.parametrize(
    ("model", "low", "standard", "added"),
    [
        (EBV, {"hla_mismatches": 1}, {"ebv-pcr"}, {"prophylaxis-review"}),
        (AML, {"eln_risk": "favorable", "mrd_flow": 0}, {"mrd", "chimerism"}, set()),
        (MCL, {"albumin": 4}, {"tp53"}, {"referral"}),
        (RT, {"lymphocytes": 3}, {"blood-count"}, {"anemia-workup", "plan-review"}),
    ],
)
def test_a_low_tier_keeps_standard_care_and_a_high_one_adds_to_it(model, low, standard, added):
    assert outcome(HIGH_RISK[model](**low), model) == "low"
    assert due(HIGH_RISK[model](**low), model, 10).keys() == standard
    assert due(HIGH_RISK[model](), model, 10).keys() == standard | added


@pytest.mark.parametrize(
    ("model", "action", "last"),
    [
        (EBV, "ebv-pcr", 120),
        (EBV, "prophylaxis-review", 120),
        (AML, "mrd", 730),
        (AML, "chimerism", 730),
        (MCL, "tp53", 365),
        (MCL, "referral", 365),
        (RT, "blood-count", 56),
        (RT, "anemia-workup", 56),
        (RT, "plan-review", 42),
    ],
)
def test_an_action_is_not_due_past_its_period(model, action, last):
    assert [action in due(HIGH_RISK[model](), model, day) for day in (last, last + 1)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("day", "changes", "is_due"),
    [
        (5, {}, False),
        (5, {"status": "on-hold"}, False),
        (5, {"status": "draft"}, False),
        (5, {"status": "revoked"}, True),
        (5, {"status": "entered-in-error"}, True),
        (5, {"doNotPerform": True}, True),
        (10, {}, False),
        (11, {}, True),
        (-60, {}, False),
        (-61, {}, True),
        (0, {"occurrencePeriod": {"end": "2026-03-20"}}, False),
        (0, {"occurrencePeriod": {"end": "2026-03-19"}}, True),
    ],
)
def test_an_action_on_order_is_not_due(day, changes, is_due):
    story = transplant()
    story.order(EBV_LOAD, day, **changes)
    assert ("ebv-pcr" in due(story, EBV, 10)) == is_due


@pytest.mark.parametrize(
    ("model", "action", "name", "value", "fresh"),
    [
        (EBV, "ebv-pcr", "ebv-dna", False, 7),
        (AML, "mrd", "mrd-flow", 0, 28),
        (RT, "blood-count", "lymphocytes", 1, 7),
    ],
)
def test_a_test_falls_due_again_once_its_result_is_stale(model, action, name, value, fresh):
    story = HIGH_RISK[model]()
    record(story, name, 5, value)
    assert action not in due(story, model, 5 + fresh - 1)
    assert due(story, model, 5 + fresh)[action].last_done == fresh


def test_a_test_that_is_done_once_never_falls_due_again():
    story = lymphoma()
    story.result((LOINC, "21739-8"), 3, NEGATIVE)
    assert ["tp53" in due(story, MCL, day) for day in (2, 3, 300)] == [True, False, False]


@pytest.mark.parametrize(("hemoglobin", "is_due"), [(119, True), (120, False), (None, False)])
def test_an_anemia_work_up_needs_a_hemoglobin_under_120(hemoglobin, is_due):
    assert (
        "anemia-workup" in due(radiotherapy(lymphocytes=0.3, hemoglobin=hemoglobin), RT, 10)
    ) == is_due


def test_nothing_is_suggested_while_it_is_unsure_that_the_model_applies():
    assert due(transplant(donor_type=None), EBV, 10) == {}


@pytest.mark.parametrize(
    "changes",
    [
        MILD,
        SEVERE,
        {},
        {"stays": []},
        {"diagnosed": None},
        {"stays": [("2026-03", None)], **SEVERE},
    ],
)
def test_every_ebola_card_offers_antibody_therapy(changes):
    assert due(ebola(**changes), EBOLA, 10).keys() >= ANTIBODIES


@pytest.mark.parametrize("drug", [ANSUVIMAB, REGN_EB3])
@pytest.mark.parametrize(
    ("how", "day", "changes", "offered"),
    [
        ("given", 1, {}, False),
        ("given", None, {}, False),
        ("given", 11, {}, True),
        ("given", 1, {"status": "not-done"}, True),
        ("prescribed", 1, {}, False),
        ("prescribed", 1, {"status": "completed"}, False),
        (
            "prescribed",
            1,
            {
                "dosageInstruction": [
                    {"timing": {"repeat": {"boundsPeriod": {"end": "2026-03-12"}}}}
                ]
            },
            False,
        ),
        ("prescribed", 1, {"status": "cancelled"}, True),
        ("prescribed", 1, {"status": "draft"}, True),
        ("prescribed", 1, {"intent": "proposal"}, True),
    ],
)
def test_antibody_therapy_is_offered_until_either_drug_is_given_or_ordered(
    drug, how, day, changes, offered
):
    story = ebola(**MILD)
    getattr(story, how)(drug, day, **changes)
    assert due(story, EBOLA, 10).keys() & ANTIBODIES == (ANTIBODIES if offered else set())


@pytest.mark.parametrize(
    ("results", "today", "period"),
    [({}, 1, (1, 2)), (MILD, 1, (3, 4)), (MILD, 4, (4, 4)), (MILD, 5, (5, 6)), (MILD, 7, None)],
)
def test_chemistry_is_due_in_the_next_window_that_lacks_it(results, today, period):
    story = ebola(**results)
    found = due(story, EBOLA, today).get("chemistry")
    assert (found and found.period) == (period and tuple(str(story.date(day)) for day in period))


@pytest.mark.parametrize(("booked", "is_due"), [(2, True), (3, False)])
def test_chemistry_booked_for_an_earlier_window_does_not_cover_the_next(booked, is_due):
    story = ebola(**MILD)
    story.order(PANEL, 1, occurrenceDateTime=story.time(booked))
    assert ("chemistry" in due(story, EBOLA, 2)) == is_due


def test_orders_that_cannot_be_read_leave_the_tier_and_say_so():
    story = transplant()
    chart = chart_of(story.bundle(), story.id)
    chart.outstanding["orders"] = frozenset({"ebv-pcr-order"})
    chart.failed["orders"] = "refused"
    found = assess(default_site().models[EBV], chart, story.date(10))
    assert (found.tier, found.actions[0].action) == ("high", "ebv-pcr")
    assert any("orders could not be read" in note for note in found.notes)
