"""The card that two models share, the card for a predicted event, and what orders say."""

import pytest

from cds.fhir.stories import LOINC
from tests.support.hooks import Service, assessments
from tests.support.stories import (
    AML,
    DAY_ZERO,
    EBOLA,
    EBV,
    EBV_LOAD,
    HIGH_RISK,
    MCL,
    ebola,
    lymphoma_by_both,
    relative,
    transplant,
)

MIPI = "mcl-mipi"


@pytest.fixture(scope="module")
def clinic():
    return Service(as_of=DAY_ZERO.replace(day=30))


@pytest.mark.parametrize(
    ("inputs", "said", "indicator", "disagree"),
    [
        ({}, "low by eMIPI, low by MIPI-c", "info", False),
        ({"albumin": 3}, "high by eMIPI, low by MIPI-c", "info", True),
        ({"ki67": 50}, "high by eMIPI, low-intermediate by MIPI-c", "warning", True),
        ({"ki67": 50, "age": 85}, "high by eMIPI, high by MIPI-c", "warning", False),
        (
            {"ki67": 50, "age": 85, "platelets": 90},
            "intermediate by eMIPI, high by",
            "warning",
            True,
        ),
        ({"albumin": 3, "ecog": None}, "No MIPI-c tier yet", "warning", False),
    ],
)
def test_the_lymphoma_models_share_one_card(clinic, inputs, said, indicator, disagree):
    story = lymphoma_by_both(**inputs)
    (card,) = clinic.cards_for(story)
    assert said in card["summary"]
    assert (card["indicator"], "disagree" in card["summary"]) == (indicator, disagree)
    listed = card["extension"]["riskhooks.assessments"]
    assert [found["model"] for found in listed] == [MCL, MIPI]
    assert card["extension"]["riskhooks.assessment"] == listed[0]
    for found in listed:
        (alone,) = clinic.cards_for(story, found["model"])
        assert alone["extension"] == {"riskhooks.assessment": found}
        assert alone["indicator"] == ("warning" if found.get("firm") else "info")


def test_a_silent_model_shares_no_card_and_mutes_nothing():
    service = Service(as_of=DAY_ZERO, silent=[MIPI])
    (card,) = service.cards_for(lymphoma_by_both(albumin=3))
    assert (card["indicator"], list(assessments([card]))) == ("warning", [MCL])


def test_an_override_hides_the_shared_card_until_either_tier_changes():
    service, story = Service(as_of=DAY_ZERO), lymphoma_by_both(albumin=3)
    (card,) = service.cards_for(story)
    dismiss(service, card)
    assert [service.cards_for(story, name) for name in ("all-models", MCL, MIPI)] == [[]] * 3
    (card,) = service.cards_for(lymphoma_by_both(albumin=3, ecog=2))
    assert (card["indicator"], len(assessments([card]))) == ("warning", 2)


@pytest.mark.parametrize(("day", "is_shown"), [(6, True), (5, False)])
def test_the_predicted_event_has_a_warning_for_14_days(clinic, day, is_shown):
    story = transplant()
    story.result(EBV_LOAD, day, 54000, "[IU]/mL")
    cards = clinic.cards_for(story, EBV)
    assert [card["indicator"] for card in cards] == ["warning"] * is_shown
    for card in cards:
        assert card["summary"] == "EBV has already reactivated: 54,000 IU/mL on 16 Mar 2026"
        assert "pre-emptive" in card["detail"]
        assert [s["label"][:21] for s in card["suggestions"]] == ["Repeat plasma EBV PCR"]


@pytest.mark.parametrize("model", HIGH_RISK)
def test_an_orders_reason_is_the_patients_own_condition(clinic, model):
    story = HIGH_RISK[model]()
    condition = next(r for r in story.resources if r["resourceType"] == "Condition")
    (card,) = clinic.cards_for(story, model)
    assert card["suggestions"]
    for suggestion in card["suggestions"]:
        order = suggestion["actions"][0]["resource"]
        assert order["reasonReference"] == [{"reference": f"Condition/{condition['id']}"}]
        assert order["reasonCode"][0]["text"] != card["source"]["topic"]["display"]


def test_one_suggestion_offers_antibody_therapy_and_names_the_other_product(clinic):
    (card,) = clinic.cards_for(HIGH_RISK[EBOLA](), EBOLA)
    (drug,) = [s for s in card["suggestions"] if "Antibody" in s["label"]]
    assert "ansuvimab" in drug["label"]
    assert "REGN-EB3" in drug["label"]


def test_a_bounded_card_says_which_range_it_assumed(clinic):
    (card,) = clinic.cards_for(transplant(cd34_dose=None, donor_sex=None), EBV)
    assert "CD34+ cell dose (0.67 to 29.35 x10^6/kg); donor sex." in card["detail"]


def test_news_never_pushes_the_tier_or_its_meaning_off_the_card(clinic):
    story = transplant(procedure=("http://www.cms.gov/Medicare/Coding/ICD10", "30243U2"))
    story.result((LOINC, "47982-4"), 5, 300, "{copies}/mL")
    (card,) = clinic.cards_for(story, EBV)
    assert len(card["summary"]) < 140
    assert all(words in card["summary"] for words in ("DNA detected", "Graft", "High risk"))
    assert "25% within a year" in card["detail"]


def dismiss(service, card):
    item = {"card": card["uuid"], "outcome": "overridden", "outcomeTimestamp": "2026-03-10"}
    item["overrideReason"] = {"reason": {"code": "acknowledged"}}
    service.post({"feedback": [item]}, "all-models/feedback")


@pytest.mark.parametrize(("first", "then"), [(None, 900), (300, 900), (2000, 500_000)])
def test_an_override_hides_no_result_that_is_newer_than_the_news_it_saw(first, then):
    service = Service(as_of=DAY_ZERO.replace(day=30))
    story = transplant(procedure=("http://www.cms.gov/Medicare/Coding/ICD10", "30243U2"))
    story.result(EBV_LOAD, 10, first, "{copies}/mL")
    dismiss(service, *service.cards_for(story, EBV))
    assert service.cards_for(story, EBV) == []
    story.result(EBV_LOAD, 17, then, "{copies}/mL")
    assert len(service.cards_for(story, EBV)) == 1


def test_an_override_in_the_first_stay_does_not_hide_a_readmission():
    first = Service(as_of=DAY_ZERO.replace(day=12))
    story = ebola(ebola_ct=13.0)
    dismiss(first, *first.cards_for(story, EBOLA))
    story.resources[2] |= {
        "status": "finished",
        "period": {"start": story.time(0), "end": story.time(9)},
    }
    story.stay(19)
    story.state("ebola-ct", 19, 13.0)
    later = Service(as_of=story.date(20), database=first.runtime.settings.database)
    assert [card["indicator"] for card in later.cards_for(story, EBOLA)] == ["warning"]


@pytest.mark.parametrize("source", ["prefetch", "server", "nowhere"])
def test_a_relative_of_another_or_unread_relation_is_never_the_donor(ehr, source):
    story = transplant(donor_abo=None, eln_risk="favorable", induction_courses=1, mrd_flow=0.05)
    story.result((LOINC, "883-9"), -30, "b", focus=relative(story, "f", "FTH"))
    service, ehr.resources = Service(as_of=story.date(10), fhir_server=[ehr.url]), story.resources
    prefetch = service.prefetch(story, AML)
    if source != "prefetch":
        del prefetch["relatedPersons"]
    server = ehr.url if source == "server" else None
    found = assessments(service.cards(story.id, AML, prefetch=prefetch, fhirServer=server))[AML]
    assert (found["status"], found["deciding"][0]) == ("incomplete", "donor-identity")
    assert ("gaps" in found) == (source == "nowhere")


def test_a_specimen_that_cannot_be_read_is_a_gap(clinic):
    story = ebola()
    story.state("ebola-ct", 1, 13.0, specimen={"reference": "Specimen/s"})
    (card,) = clinic.cards_for(story, EBOLA)
    assert card["indicator"] == "warning"
    assert card["detail"].startswith("- A specimen could not be read")
    assert "Specimen/s could not be read" in assessments([card])[EBOLA]["gaps"][0]
