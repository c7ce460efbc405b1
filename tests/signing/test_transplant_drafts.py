"""Signing the order for a transplant."""

import pytest

from cds.demo.patients import CODES
from cds.fhir.stories import Story
from tests.signing.drafting import (
    SERVICE,
    TRANSPLANT,
    cards_of,
    draft,
    in_days,
    leukemia,
    review,
    signing,
    suggested,
    suggested_codes,
)
from tests.support.ehr import outcome
from tests.support.hooks import TODAY, assessments, demo, is_unreadable

EBV, AML = "ebv-reactivation", "aml-relapse"
SEROLOGY, BLOOD_GROUP, MRD = "30339-6", "882-1", "708058007"


def transplanted():
    """On day 41, with a firm high tier from both models."""
    story = demo("transplant-high")
    for resource in story.resources[1:]:
        resource["subject"] = {"reference": "Patient/p"}
    story.id = story.patient["id"] = "p"
    return story


def test_both_models_answer_for_a_plan_and_ask_only_for_what_comes_before_it(service):
    cards = review(service, leukemia(), draft(TRANSPLANT, occurrenceDateTime=in_days(14)))
    found = assessments(cards)
    assert found.keys() == {EBV, AML}
    assert all(each["anchor"]["planned"] and "firm" not in each for each in found.values())
    assert sorted(suggested_codes(cards)) == sorted([SEROLOGY, BLOOD_GROUP, MRD])


def test_what_the_record_has_is_not_suggested(service):
    story = leukemia()
    story.result(CODES["ebv-igg"], -100, CODES["positive"])
    story.result(CODES["abo-group"], -100, CODES["group-a"])
    story.state("mrd-flow", -10, 0.0, "%")
    assert suggested(review(service, story, draft(TRANSPLANT))) == []


def test_a_test_that_would_be_stale_by_the_day_is_dated(service):
    cards = review(service, leukemia(), draft(TRANSPLANT, occurrenceDateTime=in_days(90)))
    periods = dict(zip(suggested_codes(cards), suggested(cards), strict=True))
    assert periods[MRD]["occurrencePeriod"] == {"start": in_days(30), "end": in_days(90)}
    assert "occurrencePeriod" not in periods[SEROLOGY]


def test_a_patient_without_leukemia_gets_no_card(service):
    assert review(service, Story("p", TODAY), draft(TRANSPLANT)) == []


def test_a_second_transplant_does_not_borrow_the_tier_of_the_first(service):
    story = transplanted()
    assert assessments(service.cards_for(story))[EBV]["firm"]
    found = assessments(review(service, story, draft(TRANSPLANT)))
    assert found.keys() == {EBV, AML}
    for each in found.values():
        assert each["anchor"]["planned"]
        assert "firm" not in each
    assert "cd34-dose" not in found[EBV].get("inputs", {})


@pytest.mark.parametrize("unreadable", ["draft", "orders"])
def test_nor_when_something_cannot_be_read(service, unreadable):
    order, prefetch = draft(TRANSPLANT), service.prefetch(transplanted(), SERVICE)
    if unreadable == "draft":
        order["occurrencePeriod"] = "soon"
    else:
        prefetch["serviceRequests"] = outcome()
    (card,) = cards_of(service.post(signing(order, prefetch=prefetch), SERVICE))
    assert is_unreadable(card)


def test_drafted_atg_outweighs_an_earlier_no(service):
    story = leukemia()
    story.state("atg", -3, False)
    planned = draft(TRANSPLANT, occurrenceDateTime=in_days(20))
    doses = [{"timing": {"event": [in_days(16)]}}]
    assert EBV not in assessments(review(service, story, planned))
    atg = draft(CODES["antithymocyte-globulin"], dosageInstruction=doses)
    assert assessments(review(service, story, planned, atg))[EBV]["inputs"]["atg"]["value"] is True
