"""The anchor and inputs that the two transplant models share."""

import pytest

from cds.fhir.stories import LOINC, RXNORM, SNOMED
from tests.support import answer
from tests.support.stories import (
    ALLOGENEIC,
    AML,
    AUTOLOGOUS,
    CYCLOPHOSPHAMIDE,
    DONOR,
    EBV,
    EBV_IGG,
    ICD10CM,
    LYMPHOID,
    NEGATIVE,
    OPEN,
    OUT,
    UNTYPED,
    anchored,
    outcome,
    record,
    says,
    status_code,
    transplant,
    used,
)

both = pytest.mark.parametrize("model", [EBV, AML])
ATG, TBI = (RXNORM, "107047"), (SNOMED, "47479005")
ABO, GROUP_B = (LOINC, "883-9"), (SNOMED, "112149005")


@both
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"procedure": None}, OUT),
        ({"procedure": AUTOLOGOUS}, OUT),
        ({"procedure": (SNOMED, "234335003")}, OUT),
        ({"donor_type": "matched-related"}, OUT),
        ({"donor_type": "unrelated"}, OUT),
        ({"donor_type": None}, OPEN),
        ({"remission_status": "not-in-remission"}, OUT),
        ({"remission_status": None}, "high"),
        ({"procedure": UNTYPED, "donor_type": None}, OPEN),
        ({"procedure": UNTYPED}, "high"),
        ({"leukemia": None}, OUT),
        ({"leukemia": None, "leukemia_type": "aml"}, "high"),
    ],
)
def test_it_takes_leukemia_in_remission_and_a_haploidentical_donor(model, changes, expected):
    assert outcome(transplant(**changes), model) == expected


@both
@pytest.mark.parametrize(
    ("code", "day", "anchor", "second"),
    [
        (ALLOGENEIC, 7, 0, False),
        (ALLOGENEIC, 8, 8, True),
        (ALLOGENEIC, -7, -7, False),
        (ALLOGENEIC, -8, 0, True),
        (ALLOGENEIC, 11, 0, False),
        (AUTOLOGOUS, 8, 0, False),
        (AUTOLOGOUS, -300, 0, True),
    ],
)
def test_the_latest_allogeneic_transplant_anchors_and_those_within_7_days_are_one(
    model, code, day, anchor, second
):
    story = transplant()
    story.procedure(code, day)
    assert anchored(story, model) == anchor
    assert says(answer(story, model, 10), "second transplants") == second


@pytest.mark.parametrize(("day", "expected"), [(7, OUT), (8, 8)])
def test_stating_the_date_of_an_autologous_transplant_does_not_make_it_anchor(day, expected):
    story = transplant(procedure=AUTOLOGOUS)
    story.state("transplant-date", 9, story.date(day))
    assert anchored(story, AML) == expected


@pytest.mark.parametrize(
    ("model", "name", "value"),
    [
        (EBV, "hla-mismatches", 2),
        (EBV, "donor-ebv", True),
        (AML, "donor-abo", "b"),
        (AML, "donor-type", "haploidentical"),
    ],
)
@pytest.mark.parametrize(
    ("earlier", "day", "counts"), [(True, -60, True), (True, -61, False), (False, -61, True)]
)
def test_after_an_earlier_transplant_facts_and_donor_results_start_at_day_minus_60(
    model, name, value, earlier, day, counts
):
    story = transplant(**{name.replace("-", "_"): None})
    story.state(name, day, value)
    if earlier:
        story.procedure(ALLOGENEIC, -400)
    assert used(story, model, name) == (value if counts else None)


@pytest.mark.parametrize(("model", "last"), [(EBV, 365), (AML, 1095)])
@pytest.mark.parametrize("code", ["Z94.81", "Z94.84"])
def test_a_status_code_never_anchors_and_asks_for_donor_and_date_within_the_period(
    model, last, code
):
    story = transplant(procedure=None, donor_type=None)
    story.condition((ICD10CM, code), 0)
    assert sorted(answer(story, model, last)["missing"]) == ["donor-type", "transplant-date"]
    assert outcome(story, model, last + 1) == OUT
    story.state("donor-type", 1, "haploidentical")
    assert answer(story, model, 10)["missing"] == ["transplant-date"]
    story.state("transplant-date", 1, story.date(-4))
    assert (outcome(story, model), anchored(story, model)) == ("high", -4)


@both
@pytest.mark.parametrize(("day", "covered"), [(2, True), (3, False), (5, False), (6, True)])
def test_cyclophosphamide_on_days_3_to_5_is_noted_and_not_firm(model, day, covered):
    story = transplant()
    story.given(CYCLOPHOSPHAMIDE, day)
    found = answer(story, model, 10)
    assert (found["tier"], "firm" in found, says(found, "Cyclophosphamide")) == (
        "high",
        covered,
        not covered,
    )


@pytest.mark.parametrize("status", ["active", "remission", "resolved", "inactive"])
def test_leukemia_counts_in_any_clinical_status(status):
    story = transplant(leukemia=None)
    story.condition(LYMPHOID, -100, clinicalStatus=status_code("clinical", status))
    assert used(story, EBV, "leukemia-type") == "all"


@pytest.mark.parametrize(
    ("how", "code", "name", "value"),
    [
        ("given", ATG, "atg", True),
        ("prescribed", ATG, "atg", True),
        ("procedure", TBI, "conditioning", "tbi"),
    ],
)
@pytest.mark.parametrize(("day", "counts"), [(-15, False), (-14, True), (0, True), (1, False)])
def test_conditioning_is_derived_from_days_minus_14_to_0(how, code, name, value, day, counts):
    story = transplant(**{name: None})
    getattr(story, how)(code, day)
    assert used(story, EBV, name) == (value if counts else None)


@pytest.mark.parametrize(
    ("model", "name", "code", "focus", "value", "read", "late_counts"),
    [
        (EBV, "recipient-ebv", EBV_IGG, None, NEGATIVE, False, False),
        (EBV, "donor-ebv", EBV_IGG, DONOR, NEGATIVE, False, False),
        (EBV, "donor-ebv", (LOINC, "93713-6"), None, NEGATIVE, False, False),
        (AML, "recipient-abo", ABO, None, GROUP_B, "b", False),
        (AML, "donor-abo", ABO, DONOR, GROUP_B, "b", True),
        (AML, "donor-abo", (LOINC, "14579-7"), None, GROUP_B, "b", True),
    ],
)
def test_serology_and_groups_are_read_up_to_day_0_but_the_donors_group_is_a_fact(
    model, name, code, focus, value, read, late_counts
):
    latest = transplant()
    latest.result(code, 0, value, focus=focus)
    inputs = answer(latest, model, 10)["inputs"]
    assert [
        n
        for n, found in inputs.items()
        if found["value"] == read and type(found["value"]) is type(read)
    ] == [name]
    late = transplant(**{name.replace("-", "_"): None})
    late.result(code, 1, value, focus=focus)
    assert used(late, model, name) == (read if late_counts else None)


@pytest.mark.parametrize(
    ("relation", "sex"),
    [("mother", "female"), ("father", "male"), ("sibling", None), ("child", None), (None, None)],
)
def test_only_a_parent_implies_the_donors_sex(relation, sex):
    assert used(transplant(donor_relation=relation, donor_sex=None), EBV, "donor-sex") == sex


@pytest.mark.parametrize(
    ("days", "taken"), [((-61,), None), ((-60,), -60), ((-60, 0), 0), ((1,), None)]
)
def test_mrd_is_the_latest_on_days_minus_60_to_0(days, taken):
    story = transplant(mrd_flow=None)
    for day in days:
        record(story, "mrd-flow", day, 70 + day)
    assert used(story, AML, "mrd-flow") == (None if taken is None else 70 + taken)
