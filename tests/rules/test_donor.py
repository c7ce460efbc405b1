"""Whose results are the donor's, and which statements still hold at transplant."""

import pytest

from cds.fhir.stories import LOINC, RXNORM, SNOMED, coded
from tests.support import answer
from tests.support.stories import (
    AML,
    CYCLOPHOSPHAMIDE,
    EBV,
    EBV_IGG,
    ICD10CM,
    LYMPHOID,
    OPEN,
    OUT,
    outcome,
    relative,
    says,
    transplant,
    used,
)

ABO, RELAPSE, PTLD = (LOINC, "883-9"), (ICD10CM, "C92.02"), (SNOMED, "254290004")
PCS = "http://www.cms.gov/Medicare/Coding/ICD10"


def family(stated=None, **relatives):
    """Each relative has a role code, a blood group and a serology. Later ones are tested later."""
    story = transplant(donor_relation=stated, donor_sex=None, donor_abo=None, donor_ebv=None)
    for day, (name, (role, group, serology)) in enumerate(relatives.items(), start=-50):
        focus = relative(story, name, role)
        story.result(ABO, day, group, focus=focus)
        story.result(EBV_IGG, day, serology, focus=focus)
    return story


def donors(story):
    return used(story, AML, "donor-abo"), used(story, EBV, "donor-ebv")


FATHER, BROTHER, SISTER = ("FTH", "o", True), ("BRO", "b", False), ("SIS", "ab", False)
UNKNOWN = (None, "b", False)


@pytest.mark.parametrize(
    ("stated", "relatives", "expected"),
    [
        ("father", {"f": FATHER, "b": BROTHER}, ("o", True)),
        ("sibling", {"b": BROTHER, "f": FATHER}, ("b", False)),
        ("father", {"f": FATHER, "x": UNKNOWN}, ("o", True)),
        (None, {"b": BROTHER}, ("b", False)),
        ("father", {"x": UNKNOWN}, ("b", False)),
        # The only candidate is not the stated relation.
        ("father", {"b": BROTHER}, (None, None)),
        ("sibling", {"w": ("SPS", "o", True)}, (None, None)),
        ("mother", {"f": FATHER, "b": BROTHER}, (None, None)),
        # What all who may be the donor have in common is known.
        ("sibling", {"b": BROTHER, "s": SISTER, "f": FATHER}, (None, False)),
        (None, {"f": FATHER, "b": BROTHER}, (None, None)),
    ],
)
def test_the_donor_has_the_stated_relation_or_is_the_only_candidate(stated, relatives, expected):
    assert donors(family(stated, **relatives)) == expected


@pytest.mark.parametrize(
    ("name", "value", "unit"),
    [
        ("donor-type", "haploidentical", None),
        ("donor-relation", "father", None),
        ("donor-sex", "male", None),
        ("cd34-dose", 4, "10*6/kg"),
        ("donor-identity", True, None),
    ],
)
def test_the_focus_of_a_donor_fact_names_the_donor(name, value, unit):
    story = family(f=FATHER, b=BROTHER)
    story.state(name, -5, value, unit, focus=[{"reference": "RelatedPerson/f"}])
    assert donors(story) == ("o", True)
    assert answer(story, EBV, 10)["donor"] == "RelatedPerson/f"


def test_a_named_donor_without_results_gets_nobody_elses():
    story = family(b=BROTHER)
    story.state("donor-type", -5, "haploidentical", focus=relative(story, "f", "FTH"))
    assert donors(story) == (None, None)


def test_a_relatives_recorded_sex_names_nobody_and_a_contact_is_no_candidate():
    story = family(f=FATHER, b=BROTHER)
    story.result((LOINC, "76689-9"), -5, "male", focus=[{"reference": "RelatedPerson/b"}])
    relative(story, "contact", "MTH")
    assert donors(story) == (None, None)
    assert answer(story, EBV, 10)["candidates"].keys() == {"RelatedPerson/f", "RelatedPerson/b"}


def test_each_candidates_mismatches_are_their_own():
    story = family("father", f=FATHER, b=BROTHER)
    story.state("hla-mismatches", -9, 2, focus=[{"reference": "RelatedPerson/f"}])
    story.state("hla-mismatches", -8, 1, focus=[{"reference": "RelatedPerson/b"}])
    assert used(story, EBV, "hla-mismatches") == 2


def test_with_no_donor_the_card_asks_who_it_was():
    story = family(f=FATHER, b=BROTHER)
    story.state("hla-mismatches", -9, 1)
    found = answer(story, EBV, 10)
    assert (found["status"], found["deciding"][0]) == (OPEN, "donor-identity")
    assert says(found, "Who was the donor?")
    assert answer(story, AML, 10)["narrowed"]["donor-abo"]["text"] == "B or O"


def test_relatives_contained_in_their_results_are_told_apart():
    story = family("father")
    for day, (role, group) in enumerate([("FTH", "o"), ("BRO", "b")], start=-50):
        person = {"resourceType": "RelatedPerson", "id": "who"}
        person["relationship"] = [coded(("http://hl7.org/fhir/v3/RoleCode", role))]
        story.result(ABO, day, group, focus=[{"reference": "#who"}], contained=[person])
    assert used(story, AML, "donor-abo") == "o"


@pytest.mark.parametrize(
    ("name", "value"), [("remission-status", "cr2"), ("disease-risk-index", "low"), ("hct-ci", 2)]
)
@pytest.mark.parametrize(("day", "counts"), [(-60, True), (-61, False)])
def test_what_is_true_of_a_moment_goes_stale(name, value, day, counts):
    story = transplant(**{name.replace("-", "_"): None})
    story.state(name, day, value)
    assert used(story, EBV, name) == (value if counts else None)
    rejected = [item["reason"] for item in answer(story, EBV, 10).get("rejected", ())]
    assert rejected == ([] if counts else ["it is from before day -60"])


@pytest.mark.parametrize(
    ("model", "leukemia", "relapse"),
    [(AML, {}, RELAPSE), (EBV, {}, RELAPSE), (EBV, {"leukemia": LYMPHOID}, (ICD10CM, "C91.02"))],
)
@pytest.mark.parametrize("stated", ["cr1", None])
def test_a_relapse_before_day_0_rules_out_first_remission(model, leukemia, relapse, stated):
    story = transplant(remission_status=stated, **leukemia)
    story.condition(relapse, -90)
    found = answer(story, model, 10)
    assert "CR1" not in found["narrowed"]["remission-status"]["text"]
    assert len(found.get("rejected", ())) == bool(stated)
    story.state("remission-status", 2, "cr2")
    assert used(story, model, "remission-status") == "cr2"


@pytest.mark.parametrize(("model", "code"), [(AML, RELAPSE), (EBV, PTLD)])
@pytest.mark.parametrize(
    ("coded_before", "admitted", "onset", "expected"),
    [
        (True, -8, None, "high"),
        (False, -8, None, OUT),
        (True, 5, None, OUT),
        (True, None, None, OUT),
        (True, -8, 20, OUT),
    ],
)
def test_a_code_filed_for_the_transplant_admission_repeats_an_earlier_one(
    model, code, coded_before, admitted, onset, expected
):
    story = transplant(remission_status="cr2", donor_relation="collateral")
    if coded_before:
        story.condition(code, -90)
    stay = story.stay(admitted, 22)
    encounter = {"reference": f"Encounter/{stay['id']}"} if admitted else None
    story.condition(code, onset, recordedDate=story.time(25), encounter=encounter)
    assert outcome(story, model, 30) == expected
    assert says(answer(story, model, 30), "coded again") == (expected == "high")


@pytest.mark.parametrize(("asserted", "expected"), [(-90, "high"), (20, OUT)])
def test_a_diagnosis_with_no_onset_is_dated_by_when_it_was_asserted(asserted, expected):
    story = transplant()
    url = "http://hl7.org/fhir/StructureDefinition/condition-assertedDate"
    extension = [{"url": url, "valueDateTime": story.time(asserted)}]
    story.condition(RELAPSE, None, recordedDate=story.time(25), extension=extension)
    assert outcome(story, AML, 30) == expected


@pytest.mark.parametrize(
    ("day", "stated", "given", "expected"),
    [
        (3, None, False, OUT),
        (5, None, False, OUT),
        (6, None, False, OPEN),
        (3, True, False, "high"),
        (3, None, True, "high"),
    ],
)
def test_cyclophosphamide_without_atg_is_outside_the_ebv_model(day, stated, given, expected):
    story = transplant(atg=stated)
    story.given(CYCLOPHOSPHAMIDE, day)
    if given:
        story.given((RXNORM, "107047"), -3)
    assert outcome(story, EBV) == expected
    assert outcome(story, AML) == "high"


@pytest.mark.parametrize("model", [EBV, AML])
@pytest.mark.parametrize("code", ["30243U2", "30243X2"])
def test_an_unstudied_graft_keeps_its_tier_and_leads_with_a_warning(model, code):
    found = answer(transplant(procedure=(PCS, code)), model, 10)
    assert (found["tier"], found["score"]) == ("high", answer(transplant(), model, 10)["score"])
    assert "not studied" in found["lead"]
    assert "EBV" in found["lead"]


@pytest.mark.parametrize("link", ["contained", "listed"])
def test_the_billing_codes_encounter_may_be_contained_or_list_the_code(link):
    story = transplant(remission_status="cr2")
    story.condition(RELAPSE, -90)
    billed, stay = story.condition(RELAPSE, None, recordedDate=story.time(25)), story.stay(-8, 22)
    if link == "listed":
        stay["diagnosis"] = [{"condition": {"reference": f"Condition/{billed['id']}"}}]
    else:
        billed |= {
            "contained": [story.resources.pop()],
            "encounter": {"reference": f"#{stay['id']}"},
        }
    assert outcome(story, AML, 30) == "high"
