"""A record that only hints at a diagnosis or a day 0 gets a question, and never a tier."""

import pytest

import cds
from cds.advice.cards import is_shown
from cds.fhir.stories import SNOMED, Story, coded
from tests.screening import agreed, export_of
from tests.support import answer, assessment, default_site
from tests.support.hooks import Service
from tests.support.stories import (
    AML,
    DAY_ZERO,
    EBOLA,
    EBV,
    MCL,
    MILD,
    OPEN,
    OUT,
    RT,
    ebola,
    lymphoma,
    radiotherapy,
    says,
    transplant,
)

LOCAL = ("urn:oid:1.2.3", "4711")
CPT = "http://www.ama-assn.org/go/cpt"


def in_words(story, text, day=0, **changes):
    story.condition(LOCAL, day, **changes)["code"] = {"text": text}
    return story


def lymphoma_in_words(text="Mantle cell lymphoma", **changes):
    return in_words(lymphoma(diagnosed=False), text, **changes)


def infused(text="HPC, apheresis allogeneic infusion", **options):
    story = transplant(procedure=None, **options)
    story.given(LOCAL, 0, medicationCodeableConcept=coded(LOCAL) | {"text": text})
    return story


@pytest.mark.parametrize(
    "text",
    [
        "Mantle cell lymphoma",
        "MANTLE-CELL LYMPHOMA.",
        "Mantle cell lymphoma, stage IV (HCC)",
        "Mantle cell lymphoma (MCL)",
    ],
)
def test_a_diagnosis_that_is_only_text_asks_whether_the_model_applies(text):
    found = answer(lymphoma_in_words(text), MCL, 10)
    assert (found["status"], found["deciding"]) == (OPEN, ["mcl-confirmed"])
    assert "tier" not in found
    assert says(found, "Does this model apply?")
    assert is_shown(assessment(lymphoma_in_words(text), MCL, 10))


@pytest.mark.parametrize(
    "text",
    [
        "Family history of mantle cell lymphoma",
        "No evidence of mantle cell lymphoma",
        "Mantle cell lymphoma ruled out",
        "Mantle cell lymphoma (father)",
        "r/o mantle cell lymphoma",
        "?Mantle cell lymphoma",
        "Suspected mantle cell lymphoma",
        "Relapsed mantle cell lymphoma",
        "Lymphoma",
        "MCL",
        "MCL tear",
    ],
)
def test_other_wording_is_no_diagnosis(text):
    assert answer(lymphoma_in_words(text), MCL, 10)["status"] == OUT


def test_a_refuted_diagnosis_or_one_with_another_standard_code_is_no_sign():
    refuted = coded(("http://terminology.hl7.org/CodeSystem/condition-ver-status", "refuted"))
    assert answer(lymphoma_in_words(verificationStatus=refuted), MCL, 10)["status"] == OUT
    other = lymphoma(diagnosed=False)
    other.condition((SNOMED, "363354003"), 0)["code"]["text"] = "Mantle cell lymphoma"
    assert answer(other, MCL, 10)["status"] == OUT


def test_confirming_gives_the_tier_of_a_coded_diagnosis_and_denying_ends_the_card():
    confirmed, denied = lymphoma_in_words(), lymphoma_in_words()
    confirmed.state("mcl-confirmed", 5, True)
    denied.state("mcl-confirmed", 5, False)
    found = answer(confirmed, MCL, 10)
    assert (found["status"], found["tier"]) == ("scored", "low")
    assert says(found, "The diagnosis is not coded")
    assert answer(denied, MCL, 10)["status"] == OUT


def test_a_coded_diagnosis_needs_no_confirming():
    found = answer(in_words(lymphoma(), "Mantle cell lymphoma", -400), MCL, 10)
    assert (found["tier"], found["anchor"]["day"]) == ("low", 10)


def test_every_model_asks():
    leukemia = in_words(transplant(leukemia=None), "AML (acute myeloid leukemia) in remission", -90)
    cervix = in_words(radiotherapy(diagnosed=False), "Cervical cancer, FIGO IIIC1", -40)
    fever = in_words(ebola(diagnosed=False, **MILD), "Ebola virus disease")
    asked = [
        answer(story, model, 2)["deciding"][0]
        for story, model in ((leukemia, AML), (leukemia, EBV), (cervix, RT), (fever, EBOLA))
    ]
    assert asked == [
        "leukemia-type",
        "leukemia-type",
        "cervical-cancer-confirmed",
        "ebola-confirmed",
    ]


def test_a_graft_that_is_only_an_infusion_asks_for_the_date_and_then_scores():
    story = infused()
    found = answer(story, EBV, 10)
    assert (found["status"], found["missing"]) == (OPEN, ["transplant-date"])
    assert says(found, "HPC, apheresis allogeneic infusion")
    story.state("transplant-date", 5, DAY_ZERO)
    assert answer(story, EBV, 10)["tier"] == answer(transplant(), EBV, 10)["tier"] == "high"


@pytest.mark.parametrize("text", ["HPC, apheresis autologous infusion", "Red blood cells", "IV"])
def test_another_infusion_is_no_transplant(text):
    assert answer(infused(text), EBV, 10)["status"] == OUT


def test_an_infusion_without_the_diagnosis_is_nothing():
    assert answer(infused(leukemia=None), EBV, 10)["status"] == OUT


def test_a_recent_charge_for_planning_asks_and_an_old_one_does_not():
    story = radiotherapy(fractions=())
    story.procedure((CPT, "77301"), 0)
    found = answer(story, RT, 5)
    assert (found["status"], found["deciding"][0]) == (OPEN, "rt-setting")
    assert found["anchor"]["planned"]
    assert answer(story, RT, 70)["status"] == OUT
    story.state("rt-setting", 2, "definitive")
    assert answer(story, RT, 5)["tier"] == answer(radiotherapy(), RT, 0)["tier"]


def test_screening_lists_a_diagnosis_that_is_only_text(tmp_path):
    story = lymphoma_in_words()
    other = in_words(Story("q", DAY_ZERO), "Family history of mantle cell lymphoma")
    found = agreed(export_of(tmp_path, all=[*story.resources, *other.resources]))
    assert {(each.patient, each.status) for each in found.values()} == {("p", OPEN)}


def test_a_hook_gives_an_info_card():
    story = lymphoma_in_words()
    (card,) = Service(as_of=story.date(10)).cards_for(story, "all-models")
    assert card["indicator"] == "info"
    assert "Mantle cell lymphoma is recorded only as text" in card["summary"]
    assert "does this model apply?" in card["summary"]


def test_a_charge_for_finding_a_donor_asks_but_does_not_propose_its_own_date():
    story = transplant(procedure=(CPT, "38204"), on=-30)
    site = default_site()
    (chart,) = cds.read_charts(site, story.bundle())
    found = cds.assess(site, chart, EBV, as_of=DAY_ZERO)
    assert (found.status, found.missing, found.proposed) == (OPEN, ["transplant-date"], [])
