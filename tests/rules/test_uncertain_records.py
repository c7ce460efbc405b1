"""Partial dates, undated records and conflicting results never yield a guessed tier."""

import pytest

from cds.advice.cards import is_shown
from tests.support import answer, assessment
from tests.support.stories import (
    AML,
    CHEMOTHERAPY,
    CISPLATIN,
    EBOLA,
    EBV,
    EBV_LOAD,
    HIGH_RISK,
    ICD10CM,
    MANTLE_CELL,
    MCL,
    OPEN,
    OUT,
    RT,
    anchored,
    lymphoma,
    outcome,
    radiotherapy,
    record,
    transplant,
    used,
)


@pytest.mark.parametrize(
    ("drawn", "expected"), [("2026-02", 4.0), ("2026-01", None), ("2026", None)]
)
def test_a_partly_dated_result_counts_only_if_all_its_days_are_in_the_window(drawn, expected):
    story = lymphoma(albumin=None)
    record(story, "albumin", drawn, 4.0)
    assert used(story, MCL, "albumin", 40) == expected


def test_a_partly_dated_result_that_could_be_the_latest_leaves_the_input_open():
    story = radiotherapy(lymphocytes=3.0)
    record(story, "lymphocytes", "2026-03", 0.5)
    assert outcome(story, RT) == OPEN


@pytest.mark.parametrize(("second_albumin", "expected"), [(4.0, "low"), (2.5, OPEN)])
def test_a_partial_anchor_is_usable_only_if_every_day_gives_one_tier(second_albumin, expected):
    story = lymphoma(diagnosed="2026-03")
    record(story, "albumin", 25, second_albumin)
    found = answer(story, MCL, 40)
    assert found.get("tier", found["status"]) == expected
    assert found.get("missing") == (["diagnosis-date"] if expected == OPEN else None)
    assert "date" not in found["anchor"]


def test_two_partial_dates_need_not_mean_the_same_day():
    story = lymphoma(diagnosed=False, albumin=None)
    record(story, "albumin", -10, 2.5)
    story.condition(MANTLE_CELL, "2026-03")
    story.procedure(CHEMOTHERAPY, "2026-03")
    assert outcome(story, MCL, 40) == "high"
    # This is the baseline if the diagnosis came late in March, and the treatment before it.
    record(story, "albumin", 22, 4.0)
    assert outcome(story, MCL, 40) == OPEN


def test_a_stated_date_settles_a_partial_anchor():
    story = transplant(on="2026-03")
    story.state("transplant-date", 5, story.date(2))
    assert anchored(story, EBV, 40) == 2


@pytest.mark.parametrize(("day", "expected"), [(356, "high"), (357, OPEN), (386, OPEN), (387, OUT)])
def test_a_partial_anchor_leaves_the_end_of_the_period_in_doubt(day, expected):
    assert outcome(transplant(on="2026-03"), EBV, day) == expected


@pytest.mark.parametrize(
    ("onset", "expected"), [("2026-02", "high"), ("2026-03", OPEN), ("2026-04", OUT), (None, OPEN)]
)
def test_a_relapse_that_may_be_on_either_side_of_day_0_asks_for_its_date(onset, expected):
    story = transplant()
    story.condition((ICD10CM, "C92.02"), onset)
    assert outcome(story, AML, 60) == expected


@pytest.mark.parametrize(
    ("born", "expected"),
    [("2007", "high"), ("2008", OPEN), ("2008-02", "high"), ("2008-03", OPEN), ("2008-04", OUT)],
)
def test_a_partial_birth_date_is_usable_only_on_one_side_of_the_age_limit(born, expected):
    story = radiotherapy()
    story.patient["birthDate"] = born
    assert outcome(story, RT) == expected


def test_an_undated_result_is_rejected():
    story = radiotherapy(hemoglobin=None)
    record(story, "hemoglobin", None, 99)
    found = answer(story, RT, 10)
    assert found["missing"] == ["hemoglobin"]
    assert "date" in found["rejected"][0]["reason"]


@pytest.mark.parametrize(
    ("model", "changes", "asks"),
    [
        (EBV, {"on": None}, "transplant-date"),
        (MCL, {"diagnosed": None}, "diagnosis-date"),
        (RT, {"fractions": [None]}, "rt-start-date"),
        (EBOLA, {"diagnosed": None}, "ebola-diagnosis-date"),
    ],
)
def test_an_undated_anchor_is_asked_for_until_it_is_stated(model, changes, asks):
    story = HIGH_RISK[model](**changes)
    found = assessment(story, model, 10)
    assert (found.status, found.missing, is_shown(found)) == (OPEN, [asks], True)
    story.state(asks, 5, story.date(0))
    assert outcome(story, model) == "high"


def test_an_undated_drug_does_not_show_that_it_was_given_in_the_window():
    story = radiotherapy(concurrent_chemotherapy=None)
    story.given(CISPLATIN, None)
    assert used(story, RT, "concurrent-chemotherapy") is None


def test_an_undated_viral_load_over_the_limit_withholds_the_tier():
    story = transplant()
    story.result(EBV_LOAD, None, 5000, "{copies}/mL")
    assert outcome(story, EBV) == OPEN


@pytest.mark.parametrize("values", [(0.5, 0.8), (0.8, 0.5), (0.2, 0.8), (3.0, 6.0)])
def test_conflicting_results_leave_the_input_missing_and_narrowed_to_both(values):
    story = radiotherapy(lymphocytes=values[0])
    record(story, "lymphocytes", -5, values[1])
    found = answer(story, RT, 10)
    scores = sorted(answer(radiotherapy(lymphocytes=x), RT, 10)["score"] for x in values)
    assert (found["status"], found["missing"], list(found["narrowed"])) == (
        "bounded",
        ["lymphocytes"],
        ["lymphocytes"],
    )
    assert found["score_range"] == scores


@pytest.mark.parametrize("other", [0.5, 0.1])
def test_conflicting_results_in_different_tiers_give_no_tier(other):
    story = radiotherapy(lymphocytes=3.0)
    record(story, "lymphocytes", -5, other)
    assert outcome(story, RT) == OPEN


@pytest.mark.parametrize(("other", "status"), [(10, "scored"), (29, "scored"), (30, OPEN)])
def test_results_at_one_time_that_code_the_same_do_not_conflict(other, status):
    story = lymphoma(ki67=10)
    record(story, "ki67", 0, other)
    assert answer(story, MCL, 10)["status"] == status


@pytest.mark.parametrize(
    ("name", "other"),
    [("donor-type", "unrelated"), ("remission-status", "not-in-remission"), ("atg", False)],
)
def test_a_conflict_over_whether_the_model_applies_is_asked_about(name, other):
    story = transplant()
    story.state(name, -10, other)
    found = answer(story, EBV, 10)
    assert (found["status"], found["missing"]) == (OPEN, [name])
