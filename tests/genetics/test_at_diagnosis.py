"""Only genetics from diagnosis give the group. Days count from the transplant."""

import pytest

from tests.genetics.records import DIAGNOSIS, GENES, A, F, I, derived, groups, patient, plain
from tests.support import answer
from tests.support.stories import AML, DONOR, ICD10CM, MYELOID, record

OPEN = {F, I, A}
IN_REMISSION, IN_RELAPSE = (ICD10CM, "C92.01"), (ICD10CM, "C92.02")
MONOSOMY = "45,XX,-7[20]"


@pytest.mark.parametrize(
    ("after", "normal", "abnormal"),
    [(-31, OPEN, OPEN), (-30, {I}, {A}), (14, {I}, {A}), (15, OPEN, {A}), (31, OPEN, OPEN)],
)
def test_the_window_around_the_onset(after, normal, abnormal):
    assert groups(plain(patient(), day=DIAGNOSIS + after)) == normal
    assert groups(plain(patient(), MONOSOMY, DIAGNOSIS + after)) == abnormal


@pytest.mark.parametrize("day", [DIAGNOSIS + 12, -20, 5, None])
def test_later_or_undated_normal_results_change_nothing(day):
    assert groups(plain(plain(patient(), npm1="Positive"), day=day)) == {F}
    assert groups(plain(plain(patient(), MONOSOMY), day=day)) == {A}
    assert groups(plain(plain(patient(), flt3="Positive"), day=day, ratio=0)) == {I, A}


def test_a_result_from_remission_does_not_stand_in_for_an_untested_gene_and_the_card_says_so():
    story = plain(patient(), npm1=None)
    plain(story, day=-20)
    assert groups(story) == {F, I}
    (rejected,) = answer(story, AML, 10)["rejected"]
    assert "this NPM1 result is not from the diagnosis of 21 Sep 2025" in rejected["reason"]


def test_the_donors_results_are_not_the_patients():
    story = plain(patient())
    for resource in story.resources[-7:]:
        resource["focus"] = DONOR
    assert groups(story) == OPEN


def test_genetics_at_relapse_do_not_count():
    story = plain(patient(remission_status="cr2"), npm1="Positive")
    story.condition(IN_RELAPSE, -90)
    assert groups(plain(story, MONOSOMY, -92)) == {F}


def recorded(code, day, **changes):
    story = patient(leukemia=None, **changes)
    story.condition(code, None, recordedDate=story.time(day))
    return story


@pytest.mark.parametrize(
    ("code", "recorded_on", "sample", "normal", "abnormal"),
    [
        (MYELOID, -168, -170, {I}, {F}),
        (MYELOID, -70, -170, OPEN, {F}),
        (MYELOID, -20, -170, OPEN, {F}),
        (MYELOID, None, -170, OPEN, {F}),
        (MYELOID, -170, -100, OPEN, OPEN),
        (MYELOID, -20, -20, OPEN, OPEN),
        (MYELOID, None, -20, OPEN, OPEN),
        (MYELOID, None, 5, OPEN, OPEN),
        (IN_REMISSION, -100, -100, OPEN, OPEN),
        (IN_REMISSION, -100, -170, OPEN, {F}),
        (IN_RELAPSE, -100, -102, OPEN, OPEN),
        (IN_RELAPSE, None, -170, OPEN, OPEN),
    ],
)
def test_a_diagnosis_with_no_onset(code, recorded_on, sample, normal, abnormal):
    assert groups(plain(recorded(code, recorded_on), day=sample)) == normal
    assert groups(plain(recorded(code, recorded_on), day=sample, npm1="Positive")) == abnormal


def test_the_card_says_how_it_dated_such_a_diagnosis():
    story = plain(recorded(MYELOID, None), MONOSOMY)
    assert "dated by the first abnormal sample" in derived(story)["derived"]


def test_a_mutation_that_outlasts_the_disease_does_not_date_it():
    assert groups(plain(recorded(MYELOID, None), day=-100, asxl1="Positive")) == OPEN


def test_an_onset_long_after_the_only_abnormal_sample_is_not_trusted():
    story = plain(patient(), MONOSOMY, DIAGNOSIS - 90, **dict.fromkeys(GENES))
    assert groups(plain(story)) == OPEN


@pytest.mark.parametrize(("onset", "normal"), [("2025-09", {I}), ("2025", OPEN)])
def test_a_vague_onset(onset, normal):
    for results, expected in (({}, normal), ({"npm1": "Positive"}, {F})):
        story = patient(leukemia=None)
        story.condition(MYELOID, onset)
        assert groups(plain(story, **results)) == expected


SIGNS = [("remission-status", "cr1", None), ("mrd-flow", 0, "%"), ("induction-courses", 2, None)]


@pytest.mark.parametrize(("name", "value", "unit"), SIGNS)
@pytest.mark.parametrize(("after", "is_late"), [(-41, True), (0, True), (13, True), (14, False)])
def test_a_sign_of_treatment_shows_that_a_recorded_date_is_late(name, value, unit, after, is_late):
    for results, expected in (({}, {I}), ({"npm1": "Positive"}, {F})):
        story = plain(recorded(MYELOID, -100), day=-100, **results)
        record(story, name, -100 + after, value, unit)
        assert groups(story) == (OPEN if is_late else expected)


@pytest.mark.parametrize(("after", "expected"), [(-20, OPEN), (0, {I})])
def test_an_onset_after_a_sign_of_treatment_is_not_trusted(after, expected):
    story = plain(patient())
    record(story, "mrd-flow", DIAGNOSIS + after, 40, "%")
    assert groups(story) == expected
    story = plain(patient())
    story.condition(IN_REMISSION, None, recordedDate=story.time(DIAGNOSIS + after))
    assert groups(story) == expected


def test_an_abnormal_sample_from_before_treatment_still_dates_the_diagnosis():
    story = plain(recorded(MYELOID, -100), MONOSOMY)
    record(story, "remission-status", -140, "cr1")
    assert groups(plain(story, day=-100)) == {A}
