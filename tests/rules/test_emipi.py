"""Survival in mantle cell lymphoma (Zaccaria 2022)."""

from collections import Counter
from itertools import product

import pytest

from cds.fhir.stories import LOINC, RXNORM, coded, quantity
from tests.support import answer
from tests.support.stories import (
    CHEMOTHERAPY,
    ICD10CM,
    MANTLE_CELL,
    MCL,
    OPEN,
    OUT,
    anchored,
    lymphoma,
    outcome,
    record,
    says,
    status_code,
    used,
)

ABNORMAL = {
    "albumin": 3,
    "ki67": 50,
    "ldh": 400,
    "lymphocytes": 9,
    "platelets": 90,
    "marrow_involvement": True,
    "b_symptoms": True,
}
RITUXIMAB = (RXNORM, "121191")
therapy = pytest.mark.parametrize(
    ("how", "code"), [("procedure", CHEMOTHERAPY), ("given", RITUXIMAB), ("prescribed", RITUXIMAB)]
)


def published_tier(albumin, ki67, ldh, lymphocytes, platelets, marrow, symptoms):
    if not (albumin or ki67 or ldh or lymphocytes or platelets or symptoms):
        return "low"
    if ki67:
        high = not platelets or (marrow and (symptoms or not lymphocytes))
    else:
        high = marrow and symptoms and (ldh or not (lymphocytes or platelets))
    return "high" if albumin or high else "intermediate"


def story_of(profile):
    flags = zip(ABNORMAL.items(), profile, strict=True)
    return lymphoma(**{name: flag and value for (name, value), flag in flags if flag is not False})


def test_all_128_profiles_have_their_published_tier():
    tiers = {
        profile: outcome(story_of(profile), MCL) for profile in product([False, True], repeat=7)
    }
    assert tiers == {profile: published_tier(*profile) for profile in tiers}
    assert Counter(tiers.values()) == {"low": 2, "intermediate": 35, "high": 91}


def test_with_gaps_there_is_a_tier_exactly_when_every_profile_agrees():
    for rest in product([False, True, None], repeat=6):
        profile = (False, *rest)
        options = ([False, True] if flag is None else [flag] for flag in profile)
        tiers = {published_tier(*full) for full in product(*options)}
        assert outcome(story_of(profile), MCL) == (tiers.pop() if len(tiers) == 1 else OPEN)


@pytest.mark.parametrize("changes", [{}, {"albumin": 3, "ki67": None}])
def test_there_is_no_score(changes):
    assert answer(lymphoma(**changes), MCL, 10).keys() & {"tier", "score", "score_range"} == {
        "tier"
    }


@pytest.mark.parametrize(
    ("name", "normal", "abnormal", "tier"),
    [
        ("albumin", 3.4, 3.39, "high"),
        ("albumin", 5.4, 5.41, "high"),
        ("ki67", 29.9, 30, "high"),
        ("ldh", 249.9, 250, "intermediate"),
        ("lymphocytes", 1, 0.99, "intermediate"),
        ("lymphocytes", 5, 5.01, "intermediate"),
        ("platelets", 150, 149, "intermediate"),
        ("platelets", 450, 451, "intermediate"),
    ],
)
def test_each_input_turns_abnormal_at_its_limit(name, normal, abnormal, tier):
    assert [outcome(lymphoma(**{name: x}), MCL) for x in (normal, abnormal)] == ["low", tier]


@pytest.mark.parametrize(
    ("limit", "flag", "expected"),
    [
        (401, "H", "low"),
        (400, "N", "intermediate"),
        (None, "H", "intermediate"),
        (None, "N", "low"),
        (None, None, OPEN),
    ],
)
def test_the_closest_ldh_is_judged_by_its_own_range_or_else_its_flag(limit, flag, expected):
    story = lymphoma(ldh=None)
    flags = "http://terminology.hl7.org/CodeSystem/v3-ObservationInterpretation"
    record(
        story,
        "ldh",
        0,
        400,
        referenceRange=limit and [{"high": quantity(limit, "U/L")}],
        interpretation=flag and [coded((flags, flag))],
    )
    record(story, "ldh", 5, 180)
    assert outcome(story, MCL) == expected


@pytest.mark.parametrize(("day", "expected"), [(0, 2.0), (1, None)])
def test_a_lymphocyte_percentage_needs_the_same_samples_white_count(day, expected):
    story = lymphoma(lymphocytes=None)
    story.result((LOINC, "736-9"), 0, 25, "%")
    story.result((LOINC, "6690-2"), day, 8, "10*9/L")
    assert used(story, MCL, "lymphocytes") == expected


@pytest.mark.parametrize(
    ("days", "taken"),
    [
        ((-61, 61), None),
        ((-60,), -60),
        ((60,), 60),
        ((-3, 3), -3),
        ((-4, 3), 3),
        ((-9, -2, 30), -2),
    ],
)
def test_the_closest_result_within_60_days_is_taken_and_the_earlier_on_a_tie(days, taken):
    story = lymphoma(platelets=None)
    for day in days:
        record(story, "platelets", day, 300 + day)
    assert used(story, MCL, "platelets", 90) == (None if taken is None else 300 + taken)


@therapy
@pytest.mark.parametrize(
    ("began", "drawn", "expected"), [(5, 5, 300), (5, 6, None), (0, 1, None), (-1, 6, 300)]
)
def test_no_result_counts_from_after_the_day_therapy_began(how, code, began, drawn, expected):
    story = lymphoma(platelets=None)
    getattr(story, how)(code, began)
    getattr(story, how)(code, 30)
    record(story, "platelets", drawn, 300)
    assert used(story, MCL, "platelets", 40) == expected


@therapy
@pytest.mark.parametrize(
    ("day", "expected"), [(-59, "low"), (-60, OUT), (-425, OUT), (-426, "low")]
)
def test_therapy_in_the_year_ending_60_days_before_leaves_no_baseline(how, code, day, expected):
    story = lymphoma()
    getattr(story, how)(code, day)
    assert outcome(story, MCL) == expected


@pytest.mark.parametrize(
    ("code", "status"),
    [(MANTLE_CELL, "remission"), (MANTLE_CELL, "relapse"), ((ICD10CM, "C83.1A"), "active")],
)
@pytest.mark.parametrize(("day", "expected"), [(-1, OUT), (1, "low")])
def test_a_record_that_starts_in_remission_or_relapse_has_no_baseline(code, status, day, expected):
    story = lymphoma()
    story.condition(code, day, clinicalStatus=status_code("clinical", status))
    assert outcome(story, MCL) == expected


@pytest.mark.parametrize(
    ("dates", "anchor", "assumed"),
    [
        ([(0, 5)], 0, False),
        ([(None, 5)], 5, True),
        ([(4, None), (-2, None)], -2, False),
        ([(0, None), (None, 5)], 0, False),
        ([(5, None), (None, 0)], 0, True),
    ],
)
def test_the_earliest_onset_or_else_recorded_date_anchors_and_the_latter_is_not_firm(
    dates, anchor, assumed
):
    story = lymphoma(diagnosed=False, albumin=3)
    for onset, recorded in dates:
        story.condition(MANTLE_CELL, onset, recordedDate=story.time(recorded))
    found = answer(story, MCL, 10)
    assert (anchored(story, MCL), says(found, "assumed"), "firm" in found) == (
        anchor,
        assumed,
        not assumed,
    )


def test_a_stated_diagnosis_date_overrides_the_anchor_and_is_firm():
    story = lymphoma(diagnosed=False, albumin=3)
    story.condition(MANTLE_CELL, None, recordedDate=story.time(100))
    story.state("diagnosis-date", 101, story.date(0))
    assert (anchored(story, MCL, 110), answer(story, MCL, 110)["firm"]) == (0, True)


@pytest.mark.parametrize(
    ("changes", "noted"), [({"ki67": 50, "platelets": 90}, True), ({"platelets": 90}, False)]
)
def test_an_intermediate_tier_that_one_normal_value_would_make_high_says_so(changes, noted):
    found = answer(lymphoma(**changes), MCL, 10)
    assert (found["tier"], says(found, "not monotonic")) == ("intermediate", noted)
