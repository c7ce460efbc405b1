"""Death from Ebola virus disease (Bearnot 2024)."""

import math

import pytest

from cds.fhir.stories import SNOMED, coded
from tests.support import answer, assessment
from tests.support.stories import (
    EBOLA,
    EBOLA_RNA,
    MILD,
    NEGATIVE,
    OPEN,
    OUT,
    POSITIVE,
    SEVERE,
    anchored,
    ebola,
    logistic,
    outcome,
    record,
    record_all,
    says,
    used,
)

STAGES = ["admission", "days-1-2", "days-3-4", "days-5-6"]


def logits(age, r):
    """Each stage's logit, for a patient whose results are `r` in every window."""
    ct, k = r["ebola_ct"], abs(r["potassium"] - 4.35)
    spline = sum(c * max(age - knot, 0) ** 3 for c, knot in [(3e-5, 5), (-6e-5, 30), (3e-5, 58)])
    first = 0.86215 - 0.05343 * age + spline - 0.8694 * (ct - 21.747231) / 6.643112
    second = (
        -4.73527039
        + 0.44166020 * first
        + 0.00045547858 * r["creatine_kinase"]
        + 0.01314203 * r["bun"]
    )
    second += (
        0.00078906630 * r["alt"]
        + 0.00019774663 * r["ast"]
        + 0.47913203 * (8 - r["albumin"])
        + 0.14165316 * k
    )
    third = -2.37252708 + 0.58835698 * second + 0.08114222 * k + 0.00930830 * r["crp"]
    third += 0.02072484 * r["bun"] - 0.32083437 * (ct - 27.133673) / 6.912188
    fourth = -3.69090908 + 0.91621488 * third + 0.03202150 * r["bun"]
    fourth += 0.02031166 * r["crp"] - 0.18866699 * (ct - 30.568333) / 7.109616
    return [first, second, third, fourth]


def through(stage, age, results):
    story = ebola(age, **(results if stage else {"ebola_ct": results["ebola_ct"]}))
    for day in (3, 5)[: max(stage - 1, 0)]:
        record_all(story, day, results)
    return story


@pytest.mark.parametrize("stage", range(4))
@pytest.mark.parametrize(("age", "results"), [(20, MILD), (45, SEVERE), (70, MILD)])
def test_each_stage_has_the_authors_formula(stage, age, results):
    found = answer(through(stage, age, results), EBOLA, 6)
    assert (found["status"], found["stage"]) == ("scored", STAGES[stage])
    assert found["score"] == pytest.approx(logistic(logits(age, results)[stage]), abs=1e-6)
    assert [step["stage"] for step in found["course"]] == STAGES[: stage + 1]


@pytest.mark.parametrize(
    ("stage", "threshold", "name"),
    [(0, 0.5, "ebola_ct"), (1, 0.5, "bun"), (2, 0.36, "bun"), (3, 0.15, "bun")],
)
@pytest.mark.parametrize(("margin", "tier"), [(-1e-5, "low"), (1e-5, "high")])
def test_each_stage_is_high_above_its_own_threshold(stage, threshold, name, margin, tier):
    results = MILD | {"creatine_kinase": 3000}
    at_zero, at_one = (logits(40, results | {name: x})[stage] for x in (0, 1))
    value = (math.log(threshold / (1 - threshold)) + margin - at_zero) / (at_one - at_zero)
    found = answer(through(stage, 40, results | {name: value}), EBOLA, 6)
    assert (found["stage"], found["tier"]) == (STAGES[stage], tier)


@pytest.mark.parametrize(
    ("day", "stage"), [(-2, None), (-1, 1), (2, 1), (3, 2), (4, 2), (5, 3), (6, 3), (7, None)]
)
def test_a_result_belongs_to_the_window_of_its_day(day, stage):
    story = through(3, 40, MILD)
    record(story, "bun", day, 33)
    inputs = answer(story, EBOLA, 10)["inputs"]
    assert [name for name in inputs if inputs[name]["value"] == 33] == (
        [f"bun@{STAGES[stage]}"] if stage else []
    )


@pytest.mark.parametrize(
    ("name", "values", "worst"),
    [
        ("ebola-ct", (30.0, 20.0, 25.0), 20),
        ("albumin", (3, 2, 2.5), 2),
        ("potassium", (5.6, 3.0, 4), 3.0),
        ("potassium", (3.2, 5.6, 4), 5.6),
        *((name, (50, 90, 70), 90) for name in ("bun", "alt", "ast", "creatine-kinase")),
    ],
)
def test_each_window_takes_its_worst_result(name, values, worst):
    story = ebola(**MILD | {name.replace("-", "_"): None})
    for day, value in enumerate(values):
        record(story, name, day, value)
    assert used(story, EBOLA, f"{name}@{STAGES[name != 'ebola-ct']}") == worst


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("bun", 2, 180),
        ("alt", 5, 2000),
        ("ast", 5, 2000),
        ("creatine_kinase", 5, 5000),
        ("albumin", 1, 6.5),
        ("potassium", 1.5, 8.5),
        ("crp", 5, 200),
    ],
)
def test_a_value_beyond_the_analysers_limits_is_held_there(name, low, high):
    for value, held in [
        (low - 0.1, low),
        (low + 0.1, low + 0.1),
        (high - 0.1, high - 0.1),
        (high + 0.1, high),
    ]:
        found = answer(through(2, 40, MILD | {name: value}), EBOLA, 6)
        assert found["score"] == pytest.approx(
            logistic(logits(40, MILD | {name: held})[2]), abs=1e-6
        )


def test_ct_0_is_rejected_and_never_the_highest_viral_load():
    story = ebola(ebola_ct=0.0)
    assert answer(story, EBOLA, 2)["missing"] == ["ebola-ct@admission"]
    story.state("ebola-ct", 0, 33.0)
    assert outcome(story, EBOLA) == "low"


def test_ct_can_be_a_component_of_the_rna_result():
    story = ebola()
    ct = {"code": coded(("urn:riskhooks:input", "ebola-ct")), "valueQuantity": {"value": 18.5}}
    story.result(EBOLA_RNA, 0, POSITIVE, component=[ct])
    assert used(story, EBOLA, "ebola-ct@admission") == 18.5


@pytest.mark.parametrize(
    ("early", "later", "expected"),
    [
        ({}, {}, (OPEN, None, "admission")),
        (MILD, {"ebola_ct": 12.0}, ("scored", "low", "days-1-2")),
        (MILD, {"potassium": 4.0}, (OPEN, None, "days-3-4")),
        (MILD, {"bun": 10, "crp": 10}, ("bounded", "low", "days-3-4")),
        (SEVERE, {"potassium": 4.0}, ("bounded", "high", "days-3-4")),
        ({"ebola_ct": 15.0, "bun": 20}, {}, ("scored", "high", "admission")),
        ({"ebola_ct": 32.0, "bun": 20}, {}, (OPEN, None, "days-1-2")),
    ],
)
def test_the_latest_settled_stage_with_chemistry_is_reported(early, later, expected):
    found = assessment(record_all(ebola(**early), 3, later), EBOLA, 4)
    assert (found.status, found.tier, found.stage) == expected


def test_a_high_tier_that_stands_says_so():
    assert says(answer(ebola(ebola_ct=15.0, bun=20), EBOLA, 2), "stands")


def test_a_missing_input_is_named_with_its_stage():
    assert answer(ebola(**SEVERE | {"ast": None}), EBOLA, 2)["missing"] == ["ast@days-1-2"]


@pytest.mark.parametrize(
    ("rna", "expected"), [(POSITIVE, "high"), (NEGATIVE, OUT), ((SNOMED, "45901000087102"), "high")]
)
def test_positive_rna_confirms_the_disease(rna, expected):
    story = ebola(diagnosed=False, **SEVERE)
    story.result(EBOLA_RNA, 0, rna)
    assert outcome(story, EBOLA) == expected


@pytest.mark.parametrize("species", [(SNOMED, "788903009"), (SNOMED, "788902004")])
def test_another_species_is_outside_the_model(species):
    diagnosed, typed = ebola(**SEVERE), ebola(**SEVERE)
    diagnosed.condition(species, 1)
    typed.result(EBOLA_RNA, 1, species)
    assert [outcome(story, EBOLA) for story in (diagnosed, typed)] == [OUT, OUT]


@pytest.mark.parametrize(
    ("kind", "expected"), [("IMP", 0), ("ACUTE", 0), ("NONAC", 0), ("AMB", OPEN), ("EMER", OPEN)]
)
def test_only_an_inpatient_encounter_is_a_stay_where_the_ehr_codes_them(kind, expected):
    story = ebola(stays=[(-900, -890)])
    story.stay(0)["class"]["code"] = kind
    assert anchored(story, EBOLA) == expected


@pytest.mark.parametrize(
    ("diagnosed", "stays", "today", "expected"),
    [
        (0, [(0, 3), (4, None)], 10, 0),
        (0, [(0, 3), (5, None)], 10, OUT),
        (0, [(0, None)], 60, 0),
        (0, [(0, None)], 61, OUT),
        (0, [(0, 8)], 8, 0),
        (0, [(0, 8)], 9, OUT),
        (0, [(0, 8)], 7, 0),
        (2, [(0, None)], 10, 0),
        (3, [(0, None)], 10, 3),
        (-30, [(0, None)], 10, 0),
        (-31, [(0, None)], 10, OUT),
        (-10, [(-20, -11), (0, None)], 10, 0),
        (-10, [(-20, -9), (0, None)], 10, OUT),
        (0, [], 30, OPEN),
        (0, [], 31, OUT),
        (0, [(-9, -1)], 10, OPEN),
        (0, [(11, None)], 10, OPEN),
    ],
)
def test_day_0_is_the_start_of_the_current_stay_that_belongs_to_the_diagnosis(
    diagnosed, stays, today, expected
):
    assert anchored(ebola(diagnosed=diagnosed, stays=stays), EBOLA, today) == expected


def test_a_survivor_is_judged_by_the_earliest_diagnosis():
    story = ebola(**SEVERE | {"ebola_ct": None})
    story.result(EBOLA_RNA, -200, POSITIVE)
    assert outcome(story, EBOLA) == OUT


def test_with_no_stay_the_admission_is_asked_for_until_it_is_stated():
    story = ebola(stays=[], **SEVERE)
    assert answer(story, EBOLA, 2)["missing"] == ["admission"]
    story.state("admission", 1, story.date(0))
    assert outcome(story, EBOLA, 2) == "high"
