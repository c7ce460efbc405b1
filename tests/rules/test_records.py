"""Which records count, and how their values are read."""

import pytest

from cds.fhir.stories import quantity
from tests.support import answer
from tests.support.stories import (
    ALLOGENEIC,
    AML,
    CISPLATIN,
    DONOR,
    EBOLA,
    EBV,
    HIGH_RISK,
    MANTLE_CELL,
    MCL,
    NEGATIVE,
    OUT,
    POSITIVE,
    RT,
    anchored,
    lymphoma,
    outcome,
    radiotherapy,
    record,
    status_code,
    transplant,
    used,
)


@pytest.mark.parametrize(
    ("status", "counts"),
    [
        *((s, False) for s in ("entered-in-error", "cancelled", "registered")),
        *((s, True) for s in ("final", "preliminary", "amended", "corrected", "unknown", None)),
    ],
)
def test_only_a_void_status_disqualifies_a_result(status, counts):
    story = radiotherapy(hemoglobin=100)
    record(story, "hemoglobin", -1, 90, status=status)
    assert used(story, RT, "hemoglobin") == (90 if counts else 100)


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ("not-done", OUT),
        ("entered-in-error", OUT),
        ("in-progress", "high"),
        (None, "high"),
    ],
)
def test_only_a_procedure_that_took_place_anchors(status, expected):
    story = transplant(procedure=None)
    story.procedure(ALLOGENEIC, 0, status=status)
    assert outcome(story, EBV) == expected


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        *(
            (s, OUT)
            for s in ("refuted", "provisional", "differential", "unconfirmed", "entered-in-error")
        ),
        ("confirmed", "low"),
        (None, "low"),
    ],
)
def test_an_unconfirmed_condition_is_no_diagnosis(status, expected):
    story = lymphoma(diagnosed=False)
    story.condition(MANTLE_CELL, 0, verificationStatus=status and status_code("ver", status))
    assert outcome(story, MCL) == expected


@pytest.mark.parametrize(
    "changes",
    [{"valueQuantity": None}, {"subject": {"reference": "Patient/other"}}, {"focus": DONOR}],
)
def test_a_result_with_no_value_or_about_someone_else_is_skipped(changes):
    story = radiotherapy(hemoglobin=100)
    record(story, "hemoglobin", -1, 90, **changes)
    found = answer(story, RT, 10)
    assert found["inputs"]["hemoglobin"]["value"] == 100
    assert "rejected" not in found


@pytest.mark.parametrize(
    ("model", "name", "value", "unit", "expected"),
    [
        (RT, "hemoglobin", 9.8, "g/dL", 98),
        (RT, "lymphocytes", 1200, "/uL", 1.2),
        (MCL, "albumin", 34, "g/L", 3.4),
        (MCL, "platelets", 150, "10*3/uL", 150),
    ],
)
def test_a_value_is_converted_from_its_own_unit(model, name, value, unit, expected):
    story = HIGH_RISK[model](**{name: None})
    record(story, name, -1, value, unit)
    assert used(story, model, name) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("amount", "why"),
    [
        (quantity(90, "furlongs"), "not known"),
        ({"value": 90}, "no unit"),
        (quantity(900, "g/L"), "plausible"),
    ],
)
def test_a_rejected_value_is_explained_and_the_next_valid_one_taken(amount, why):
    story = radiotherapy(hemoglobin=100)
    bad = record(story, "hemoglobin", -1, None, valueQuantity=amount)
    found = answer(story, RT, 10)
    [rejected] = found["rejected"]
    assert found["inputs"]["hemoglobin"]["value"] == 100
    assert rejected["source"] == f"Observation/{bad['id']}"
    assert why in rejected["reason"]


@pytest.mark.parametrize(
    ("model", "name", "low", "high"),
    [
        (MCL, "lymphocytes", 0, 1000),
        (MCL, "platelets", 1, 5000),
        (RT, "hemoglobin", 20, 250),
        (MCL, "ldh", 10, 50_000),
        (MCL, "ki67", 0, 100),
        (AML, "mrd-flow", 0, 100),
        (EBV, "mnc-dose", 0.1, 100),
        (EBV, "cd34-dose", 0.1, 100),
        (EBOLA, "ebola-ct", 10, 45),
        (EBOLA, "bun", 1, 400),
        (EBOLA, "alt", 1, 50_000),
        (EBOLA, "ast", 1, 50_000),
        (EBOLA, "creatine-kinase", 1, 500_000),
        (EBOLA, "albumin", 0.5, 7),
        (EBOLA, "potassium", 1, 12),
        (EBOLA, "crp", 0, 1000),
    ],
)
def test_a_value_outside_the_plausible_range_is_rejected(model, name, low, high):
    def is_rejected(value):
        story = HIGH_RISK[model](**{name.replace("-", "_"): None})
        record(story, name, 3 if name == "crp" else 0, float(value))
        return "rejected" in answer(story, model, 10)

    assert list(map(is_rejected, (low - 0.01, low, high, high + 0.01))) == [
        True,
        False,
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("model", "name", "bound", "is_known"),
    [
        (AML, "mrd-flow", "<0.01", True),
        (AML, "mrd-flow", "<=0.01", False),
        (AML, "mrd-flow", "<0.1", False),
        (AML, "mrd-flow", ">=1", True),
        (AML, "mrd-flow", ">0.99", False),
        (MCL, "ki67", "<30", True),
        (MCL, "ki67", "<=30", False),
        (MCL, "ki67", ">=30", True),
        (MCL, "platelets", ">450", True),
        (MCL, "platelets", ">=450", False),
        (EBOLA, "ast", ">2000", True),
        (EBOLA, "ast", ">1999", False),
        (EBV, "hla-mismatches", ">1", True),
        (EBV, "hla-mismatches", ">=1", False),
        (RT, "ecog", "<2", True),
        (RT, "ecog", "<=2", False),
        (RT, "hemoglobin", "<100", False),
    ],
)
def test_a_bound_is_used_when_every_value_it_allows_codes_the_same(model, name, bound, is_known):
    found = answer(HIGH_RISK[model](**{name.replace("-", "_"): bound}), model, 10)
    assert [slot.split("@")[0] for slot in found.get("missing", [])] == ([] if is_known else [name])


def test_any_other_bound_narrows_the_range():
    ends = [answer(transplant(mrd_flow=x), AML, 10)["score"] for x in (0.001, 0.05)]
    assert answer(transplant(mrd_flow="<0.1"), AML, 10)["score_range"] == ends


@pytest.mark.parametrize(
    ("text", "expected"), [("9.8 g/dL", 98), ("98 g/L", 98), ("98", None), ("clotted", None)]
)
def test_a_string_with_a_number_and_a_unit_is_a_quantity(text, expected):
    story = radiotherapy(hemoglobin=None)
    record(story, "hemoglobin", -1, None, valueString=text)
    assert used(story, RT, "hemoglobin") == expected


@pytest.mark.parametrize(
    ("name", "value", "unit", "expected"),
    [
        ("conditioning", "tbi", None, "tbi"),
        ("conditioning", "perhaps", None, None),
        ("donor-ebv", False, None, False),
        ("donor-ebv", POSITIVE, None, True),
        ("donor-ebv", NEGATIVE, None, False),
        ("hct-ci", 3, None, 3),
        ("hct-ci", 3, "{score}", 3),
        ("mnc-dose", 7.5, "10*8/kg", 7.5),
        ("sex", "female", None, "female"),
        ("leukemia-type", "all", None, "all"),
    ],
)
def test_an_input_can_be_stated_outright(name, value, unit, expected):
    story = transplant(**{name.replace("-", "_"): None})
    story.state(name, -1, value, unit)
    assert used(story, EBV, name) == expected


def test_a_stated_age_stands_in_for_a_birth_date():
    story = transplant()
    del story.patient["birthDate"]
    story.state("age", 0, 44)
    assert used(story, AML, "age") == 44


@pytest.mark.parametrize(("day", "expected"), [(-29, None), (-28, 99), (0, 99), (1, None)])
def test_a_stated_input_that_is_no_fact_obeys_its_window(day, expected):
    story = radiotherapy(hemoglobin=None)
    story.state("hemoglobin", day, 99, "g/L")
    assert used(story, RT, "hemoglobin") == expected


@pytest.mark.parametrize(
    ("days", "taken"),
    [
        ((-300, -20), -20),
        ((-20, 0, 1), 0),
        ((-60, 1), -60),
        ((-61, 1), 1),
        ((1, 2), 1),
        ((10, 11), 10),
        ((11,), None),
    ],
)
def test_a_fact_is_the_latest_statement_up_to_the_anchor_or_else_the_earliest_after(days, taken):
    story = transplant(hct_ci=None)
    for points, day in enumerate(days):
        story.state("hct-ci", day, points)
    assert used(story, EBV, "hct-ci") == (None if taken is None else days.index(taken))


def test_even_a_late_statement_beats_a_derived_value():
    story = radiotherapy(concurrent_chemotherapy=None)
    story.given(CISPLATIN, 0)
    story.state("concurrent-chemotherapy", 9, False)
    assert used(story, RT, "concurrent-chemotherapy") is False


@pytest.mark.parametrize(("day", "anchor"), [(4, -3), (5, -7)])
def test_the_latest_statement_of_a_date_wins(day, anchor):
    story = lymphoma()
    story.state("diagnosis-date", 5, story.date(-7))
    story.state("diagnosis-date", -1, story.date(-3))
    assert anchored(story, MCL, day) == anchor
