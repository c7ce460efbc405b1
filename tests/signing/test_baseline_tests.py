"""What is suggested along with a treatment."""

import pytest

from cds.demo.patients import CODES
from tests.signing.drafting import (
    BENDAMUSTINE,
    BLOOD_COUNT,
    METABOLIC_PANEL,
    RADIOTHERAPY,
    cervical,
    draft,
    lymphoma,
    review,
    suggested,
    suggested_codes,
)

COUNT, LDH, ALBUMIN, KI67, TP53 = "57021-8", "14804-9", "1751-7", "29593-1", "21739-8"


def baselines(cards):
    labels = (s["label"] for card in cards for s in card.get("suggestions", ()))
    return [label for label in labels if label.startswith("Baseline")]


def test_a_missing_count_is_suggested_once(service):
    cards = review(service, cervical(counts=False), draft(RADIOTHERAPY))
    assert baselines(cards) == ["Baseline blood count with differential"]
    assert suggested_codes(cards).count(COUNT) == 1
    assert suggested(cards)[0]["subject"] == {"reference": "Patient/p"}


@pytest.mark.parametrize(("day", "is_due"), [(-28, False), (-29, True)])
def test_only_a_result_in_the_window_will_do(service, day, is_due):
    story = cervical(counts=False)
    story.result(CODES["lymphocytes"], day, 1.2, "10*9/L")
    story.result(CODES["hemoglobin"], -1, 100, "g/L")
    assert bool(baselines(review(service, story, draft(RADIOTHERAPY)))) == is_due


@pytest.mark.parametrize(
    ("day", "status", "is_due"),
    [
        (-1, "active", False),
        (-1, "completed", False),
        (-1, "revoked", True),
        (-200, "active", True),
    ],
)
def test_a_test_on_order_is_not_suggested(service, day, status, is_due):
    story = cervical(counts=False)
    story.order(BLOOD_COUNT, day, status=status)
    assert bool(baselines(review(service, story, draft(RADIOTHERAPY)))) == is_due


def test_nor_is_one_among_the_drafts(service):
    story = cervical(counts=False)
    (accepted, *_) = suggested(review(service, story, draft(RADIOTHERAPY)))
    for count in (draft(BLOOD_COUNT), accepted):
        assert COUNT not in suggested_codes(review(service, story, draft(RADIOTHERAPY), count))


def test_a_shared_card_suggests_each_test_once(service):
    cards = review(service, lymphoma(), draft(BENDAMUSTINE))
    assert suggested_codes(cards) == [COUNT, LDH, ALBUMIN, KI67, TP53]


def test_a_panel_that_holds_the_test_stands_in_for_it(service):
    cards = review(service, lymphoma(), draft(BENDAMUSTINE), draft(METABOLIC_PANEL))
    assert suggested_codes(cards) == [COUNT, LDH, KI67, TP53]


def test_a_test_that_would_come_too_late_to_count_is_not_suggested(service):
    treated = lymphoma(-30)
    treated.given(BENDAMUSTINE, -21)
    for story in (treated, lymphoma(-61)):
        assert suggested_codes(review(service, story, draft(BENDAMUSTINE))) == [TP53]


def test_a_stain_that_a_report_already_gives_is_not_suggested(service):
    story = lymphoma()
    story.report(CODES["pathology-report"], -10, "Mantle cell lymphoma. Ki-67 index is 45%.")
    assert KI67 not in suggested_codes(review(service, story, draft(BENDAMUSTINE)))


@pytest.mark.parametrize(("resulted", "is_due"), [(-4, True), (-6, False)])
def test_a_baseline_order_left_active_after_its_result_stops_no_weekly_count(
    service, resulted, is_due
):
    story = cervical(counts=False)
    story.procedure(RADIOTHERAPY, -2)
    story.order(BLOOD_COUNT, -5)
    story.result(CODES["lymphocytes"], resulted, 1.2, "10*9/L")
    assert (COUNT in suggested_codes(service.cards_for(story))) == is_due


def test_opening_the_chart_suggests_no_baseline_tests(service):
    assert suggested_codes(service.cards_for(lymphoma())) == [TP53]
