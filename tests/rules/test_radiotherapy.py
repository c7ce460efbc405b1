"""Grade 4 lymphopenia in pelvic radiotherapy (Xu 2022)."""

import math

import pytest

from cds.fhir.stories import SNOMED, coded
from tests.support import answer
from tests.support.stories import (
    CERVICAL_CANCER,
    CISPLATIN,
    EXTERNAL_BEAM,
    MANTLE_CELL,
    OPEN,
    OUT,
    RT,
    anchored,
    outcome,
    radiotherapy,
    record,
    says,
    site_with,
    used,
)

TYPICAL = {"lymphocytes": 1.74, "hemoglobin": 118}
BRACHYTHERAPY, COURSE = (SNOMED, "152198000"), (SNOMED, "1217123003")
MEANS = {"body_volume": 20_000, "gtv_n_volume": 20, "ptv_5500_dmax": 58}


def odds(lymphocytes=1.74, hemoglobin=118):
    return 3.01e-4 ** math.log10((1 + lymphocytes) / 2.74) * 6.16e-5 ** math.log10(
        (1 + hemoglobin) / 119
    )


@pytest.fixture(scope="module")
def scaled():
    figures = {
        "body-volume-mean": 20_000, "body-volume-sd": 4000, "gtv-n-volume-mean": 20,
        "gtv-n-volume-sd": 5, "ptv-5500-dmax-mean": 58, "ptv-5500-dmax-sd": 1,
    }  # fmt: skip
    return site_with(site={RT: figures})


@pytest.mark.parametrize(
    ("changes", "score"),
    [
        ({}, 1),
        ({"ecog": 0}, 1),
        ({"ecog": 2}, 0.16),
        ({"concurrent_chemotherapy": False}, 1 / 10.12),
        ({"lymphocytes": 1.73}, odds(lymphocytes=1.73)),
        ({"lymphocytes": 1.75}, odds(lymphocytes=1.75)),
        ({"hemoglobin": 117}, odds(hemoglobin=117)),
        ({"hemoglobin": 150}, odds(hemoglobin=150)),
    ],
)
def test_the_score_is_the_odds_against_the_typical_patient_and_high_above_1(changes, score):
    found = answer(radiotherapy(**TYPICAL | changes), RT, 10)
    assert (found["score"], found["tier"]) == (
        pytest.approx(score, abs=1e-6),
        "high" if score > 1 else "low",
    )


@pytest.mark.parametrize(
    ("changes", "ends"),
    [
        ({"ecog": None}, [0.16, 1]),
        ({"concurrent_chemotherapy": None}, [1 / 10.12, 1]),
        ({"lymphocytes": 0.3, "hemoglobin": None}, [odds(0.3, 170), odds(0.3, 50)]),
        ({"lymphocytes": None, "hemoglobin": 50}, [odds(5, 50), odds(0.2, 50)]),
    ],
)
def test_a_missing_input_takes_its_stated_range(changes, ends):
    assert answer(radiotherapy(**TYPICAL | changes), RT, 10)["score_range"] == pytest.approx(
        ends, abs=1e-6
    )


@pytest.mark.parametrize(
    ("changes", "score"),
    [
        ({}, 1),
        ({"body_volume": 24_000}, 0.56),
        ({"gtv_n_volume": 30}, 1.16**2),
        ({"ptv_5500_dmax": 57}, 1 / 1.58),
    ],
)
def test_dosimetry_is_scored_in_the_sites_standard_deviations(scaled, changes, score):
    found = answer(radiotherapy(**TYPICAL | MEANS | changes), RT, 10, scaled)
    assert (found["score"], says(found, "equal plans")) == (pytest.approx(score, abs=1e-6), False)


def test_missing_dosimetry_ranges_over_two_standard_deviations(scaled):
    found = answer(radiotherapy(**MEANS | {"body_volume": None}), RT, 10, scaled)
    assert found["score_range"] == pytest.approx(
        [odds(1, 100) * 0.56**x for x in (2, -2)], abs=1e-6
    )
    assert "firm" not in found


def test_until_the_site_sets_its_means_dosimetry_is_no_input():
    found = answer(radiotherapy(**TYPICAL, body_volume=9000), RT, 10)
    assert (found["score"], says(found, "equal plans")) == (1, True)


@pytest.mark.parametrize(
    ("fractions", "today", "expected"),
    [([], 10, OUT), (range(38), 40, 0), ([0, 30, 60], 70, 0), ([0, 31], 40, 31), ([0, 31], 30, 0)],
)
def test_fractions_at_most_30_days_apart_are_one_course_and_the_latest_anchors(
    fractions, today, expected
):
    assert anchored(radiotherapy(fractions=fractions), RT, today) == expected


@pytest.mark.parametrize(
    ("fractions", "code", "expected"),
    [([], BRACHYTHERAPY, OUT), ([0], BRACHYTHERAPY, 0), ([], COURSE, 40)],
)
def test_a_course_procedure_anchors_and_brachytherapy_never_does(fractions, code, expected):
    story = radiotherapy(fractions=fractions)
    story.procedure(code, 40)
    assert anchored(story, RT, 50) == expected


@pytest.mark.parametrize(("how", "status"), [("order", "active"), ("procedure", "preparation")])
@pytest.mark.parametrize(
    ("day", "fractions", "expected"), [(-60, [], 0), (-61, [], OUT), (-20, [-3], -3), (-20, [5], 0)]
)
def test_until_delivery_a_plan_up_to_60_days_old_makes_today_day_0(
    how, status, day, fractions, expected
):
    story = radiotherapy(diagnosed=-90, fractions=fractions)
    getattr(story, how)(EXTERNAL_BEAM, day, status=status)
    assert anchored(story, RT, 0) == expected


@pytest.mark.parametrize("status", ["draft", "revoked", "completed"])
def test_an_order_that_is_not_active_is_no_plan(status):
    story = radiotherapy(fractions=[])
    story.order(EXTERNAL_BEAM, -5, status=status)
    assert outcome(story, RT, 0) == OUT


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"ecog": 3}, OUT),
        ({"ecog": 2}, "low"),
        ({"ecog": None, "lymphocytes": 0.5}, "high"),
        ({"diagnosed": -365}, "high"),
        ({"diagnosed": -366}, OUT),
        *(({"rt_setting": setting}, OUT) for setting in ("adjuvant", "recurrent", "palliative")),
    ],
)
def test_it_is_for_fit_patients_with_a_new_cancer_treated_definitively(changes, expected):
    assert outcome(radiotherapy(**changes), RT) == expected


@pytest.mark.parametrize(
    ("how", "code", "day", "expected"),
    [
        ("condition", "62479008", -900, OUT),  # AIDS
        ("condition", "86406008", -900, "high"),  # HIV infection
        ("condition", "74364000", -30, OUT),  # small cell carcinoma
        ("procedure", "236886002", -1, OUT),  # hysterectomy
        ("procedure", "236886002", 1, "high"),
    ],
)
def test_aids_small_cell_histology_and_an_earlier_hysterectomy_exclude(how, code, day, expected):
    story = radiotherapy()
    getattr(story, how)((SNOMED, code), day)
    assert outcome(story, RT) == expected


@pytest.mark.parametrize(
    ("purpose", "expected"),
    [
        ({"reasonCode": [coded(CERVICAL_CANCER)]}, "high"),
        ({"reasonCode": [coded(MANTLE_CELL)]}, OUT),
        ({"bodySite": [coded((SNOMED, "71252005"))]}, "high"),
        ({"bodySite": [{"text": "Left breast"}]}, OPEN),
    ],
)
def test_a_course_for_another_disease_is_outside_and_an_unclear_one_in_doubt(purpose, expected):
    story = radiotherapy(fractions=[])
    story.procedure(EXTERNAL_BEAM, 0, **purpose)
    assert outcome(story, RT) == expected


@pytest.mark.parametrize(
    ("day", "count", "expected"),
    [
        (0, 0.19, OUT),
        (5, 0.2, "high"),
        (5, "<0.2", OUT),
        (-1, 0.19, OUT),
        (-6, 0.19, "high"),
        (11, 0.19, "high"),
    ],
)
def test_lymphocytes_under_0_2_at_baseline_or_since_end_the_prediction(day, count, expected):
    story = radiotherapy()
    record(story, "lymphocytes", day, count)
    record(story, "lymphocytes", 9, 0.6)
    assert outcome(story, RT) == expected


@pytest.mark.parametrize(("setting", "assumed"), [(None, True), ("definitive", False)])
def test_with_no_setting_definitive_treatment_is_assumed_aloud(setting, assumed):
    found = answer(radiotherapy(rt_setting=setting), RT, 10)
    assert (found["status"], says(found, "assumed")) == ("scored", assumed)


@pytest.mark.parametrize("name", ["ecog", "lymphocytes", "hemoglobin"])
@pytest.mark.parametrize(
    ("days", "taken"), [((-29,), None), ((-28,), 0), ((-28, 0), 1), ((-1, 1), 0)]
)
def test_baseline_inputs_are_the_latest_on_days_minus_28_to_0(name, days, taken):
    story, first = radiotherapy(**{name: None}), 100 if name == "hemoglobin" else 1
    for position, day in enumerate(days):
        record(story, name, day, first + position)
    assert used(story, RT, name) == (None if taken is None else first + taken)


@pytest.mark.parametrize("how", ["given", "prescribed"])
@pytest.mark.parametrize("drug", [CISPLATIN, ("http://www.whocc.no/atc", "L01XA02")])
@pytest.mark.parametrize(("day", "expected"), [(-4, None), (-3, True), (42, True), (43, None)])
def test_platinum_on_days_minus_3_to_42_is_concurrent_chemotherapy(how, drug, day, expected):
    story = radiotherapy(concurrent_chemotherapy=None)
    getattr(story, how)(drug, day)
    assert used(story, RT, "concurrent-chemotherapy", 50) == expected


@pytest.mark.parametrize(
    ("reason", "ordered", "expected"),
    [(None, 1, 0), (None, 30, 0), (None, 31, 40), (MANTLE_CELL, 1, 40)],
)
def test_an_order_placed_during_a_course_does_not_start_another(reason, ordered, expected):
    story = radiotherapy(fractions=[])
    story.procedure(EXTERNAL_BEAM, 0, reasonCode=reason and [coded(reason)])
    story.order(EXTERNAL_BEAM, ordered)
    assert anchored(story, RT, 40) == expected


@pytest.mark.parametrize(
    ("ordered", "site", "expected"), [(-2, "Pelvis", "high"), (-2, None, OUT), (-20, "Pelvis", OUT)]
)
def test_a_pelvic_course_can_be_planned_just_after_one_for_another_disease(ordered, site, expected):
    story = radiotherapy(fractions=[])
    story.procedure(EXTERNAL_BEAM, -12, reasonCode=[coded(MANTLE_CELL)])
    story.order(EXTERNAL_BEAM, ordered, bodySite=site and [{"text": site}])
    assert outcome(story, RT, 0) == expected
