"""What each status reports, when a tier is firm, and how long a gap is asked about."""

import pytest

from cds.advice.cards import is_shown
from tests.support import answer, assessment
from tests.support.stories import (
    AML,
    EBOLA,
    EBV,
    HIGH_RISK,
    MCL,
    MILD,
    OPEN,
    OUT,
    RT,
    SEVERE,
    TRANSPLANT_STATUS,
    ebola,
    lymphoma,
    outcome,
    says,
    transplant,
)


@pytest.mark.parametrize(
    ("changes", "status", "fields"),
    [
        ({}, "scored", {"tier", "firm", "score"}),
        ({"donor_abo": None}, "bounded", {"tier", "firm", "score_range", "missing"}),
        ({"eln_risk": None, "mrd_flow": None}, OPEN, {"missing"}),
        ({"donor_type": None}, OPEN, {"missing"}),
        ({"donor_type": "unrelated"}, OUT, {"reason"}),
    ],
)
def test_each_status_has_only_its_own_fields(changes, status, fields):
    found = answer(transplant(**changes), AML, 10)
    assert found["status"] == status
    assert found.keys() & {"tier", "firm", "score", "score_range", "missing", "reason"} == fields


@pytest.mark.parametrize("model", HIGH_RISK)
def test_without_a_qualifying_diagnosis_no_model_applies(model):
    story = HIGH_RISK[model]()
    story.resources = [r for r in story.resources if r["resourceType"] != "Condition"]
    assert outcome(story, model) == OUT


@pytest.mark.parametrize(
    ("model", "name", "ends"),
    [
        (EBV, "hct_ci", (0, 29)),
        (EBV, "mnc_dose", (4.15, 27.52)),
        (EBV, "cd34_dose", (0.67, 29.35)),
        (EBV, "remission_status", ("cr1", "cr3-plus")),
        (AML, "remission_status", ("cr1", "cr3-plus")),
        (AML, "induction_courses", (1, 6)),
        (AML, "mrd_flow", (0, 100)),
        (EBV, "recipient_ebv", (True, False)),
        (EBOLA, "ebola_ct", (10.0, 45.0)),
        (EBOLA, "bun", (2, 180)),
        (EBOLA, "alt", (5, 2000)),
        (EBOLA, "ast", (5, 2000)),
        (EBOLA, "creatine_kinase", (5, 5000)),
        (EBOLA, "albumin", (1, 6.5)),
        (EBOLA, "potassium", (4.35, 8.5)),
    ],
)
def test_a_missing_input_ranges_over_all_it_could_be(model, name, ends):
    def story(value):
        if model == EBOLA:
            return ebola(
                **(MILD if name in ("ebola_ct", "creatine_kinase", "albumin") else SEVERE)
                | {name: value}
            )
        return transplant(**{name: value})

    scores = sorted(answer(story(value), model, 10)["score"] for value in ends)
    found = answer(story(None), model, 10)
    assert (found["status"], found["score_range"]) == ("bounded", pytest.approx(scores))


def test_an_incomplete_answer_asks_first_for_what_moves_the_score_most():
    unknown = dict.fromkeys(
        ["induction_courses", "donor_abo", "eln_risk", "mrd_flow", "remission_status"]
    )
    # They can move the logit by 1.22, 1.14, 0.92, 0.35 and 0.32.
    expected = ["mrd-flow", "eln-risk", "remission-status", "induction-courses", "donor-abo"]
    assert answer(transplant(**unknown), AML, 10)["missing"] == expected


def test_what_decides_whether_the_model_applies_is_asked_before_the_rest():
    found = answer(transplant(donor_type=None, hct_ci=None), EBV, 10)
    assert (found["missing"], found["deciding"]) == (["donor-type", "hct-ci"], ["donor-type"])


def test_an_input_that_cannot_change_the_tier_is_asked_last():
    found = answer(lymphoma(ki67=None, ldh=400, b_symptoms=None), MCL, 10)
    assert (found["missing"], found["deciding"]) == (["ki67", "b-symptoms"], ["ki67"])


@pytest.mark.parametrize(
    ("model", "firm"), [(EBV, True), (AML, True), (EBOLA, True), (MCL, True), (RT, False)]
)
def test_a_high_tier_is_firm_unless_the_cut_off_is_our_own(model, firm):
    found = answer(HIGH_RISK[model](), model, 10)
    assert (found["tier"], found.get("firm", False)) == ("high", firm)


@pytest.mark.parametrize(("ldh", "tier"), [(180, "low"), (400, "intermediate")])
def test_no_other_tier_is_firm(ldh, tier):
    found = answer(lymphoma(ldh=ldh), MCL, 10)
    assert (found["tier"], found.get("firm")) == (tier, None)


@pytest.mark.parametrize(("day", "shown"), [(100, True), (101, False)])
def test_an_incomplete_card_is_shown_up_to_day_100(day, shown):
    unanchored = transplant(procedure=None)
    unanchored.condition(TRANSPLANT_STATUS, 0)
    for story in (transplant(donor_type=None), unanchored):
        found = assessment(story, AML, day)
        assert (found.status, is_shown(found)) == (OPEN, shown)


@pytest.mark.parametrize(
    ("model", "name", "inside", "beyond"),
    [
        (EBV, "age", 66, 67),
        (EBV, "age", 1, 0),
        (EBV, "hla_mismatches", 3, 4),
        (EBV, "mnc_dose", 4.15, 4.14),
        (EBV, "mnc_dose", 27.52, 27.53),
        (EBV, "cd34_dose", 0.67, 0.66),
        (EBV, "cd34_dose", 29.35, 29.36),
        (AML, "induction_courses", 6, 7),
        (MCL, "age", 65, 66),
        (RT, "hemoglobin", 50, 49),
        (RT, "hemoglobin", 170, 171),
        (RT, "lymphocytes", 5, 5.01),
    ],
)
def test_a_value_beyond_the_studys_range_is_scored_as_an_extrapolation(model, name, inside, beyond):
    for value in (inside, beyond):
        found = answer(HIGH_RISK[model](**{name: value}), model, 10)
        assert (found["status"], says(found, "extrapolation")) == ("scored", value == beyond)
