"""Which drafts start which models, in the forms that EHRs send them."""

import pytest

from cds.demo.patients import CODES
from cds.fhir.stories import RXNORM, SNOMED, Story, coded
from tests.signing.drafting import (
    BENDAMUSTINE,
    CHEMOTHERAPY,
    CISPLATIN,
    METABOLIC_PANEL,
    RADIOTHERAPY,
    SERVICE,
    by_reference,
    cards_of,
    cervical,
    draft,
    in_days,
    lymphoma,
    medication,
    review,
    signing,
)
from tests.support.ehr import outcome
from tests.support.hooks import TODAY, assessments, is_unreadable

RT = "rt-lymphopenia"
BREAST = (SNOMED, "76752008")
ATG = CODES["antithymocyte-globulin"]


def with_radiotherapy_ordered():
    story = cervical()
    story.order(RADIOTHERAPY, -2)
    return story


def fetched(connected, ehr, story, *drafts):
    ehr.resources += story.resources
    return cards_of(connected.post(signing(*drafts, fhirServer=ehr.url), SERVICE))


def test_radiotherapy_with_its_cisplatin_is_scored_as_planned(service):
    found = assessments(review(service, cervical(), draft(RADIOTHERAPY), draft(CISPLATIN)))
    assert list(found) == [RT]
    assert found[RT]["anchor"]["planned"]
    # Xu 2022's odds ratios, against the typical patient's 1.74 x10^9/L and 118 g/L:
    # 3.01e-4 ** log10(2.2 / 2.74) * 6.16e-5 ** log10(101 / 119).
    assert found[RT]["score"] == pytest.approx(4.32, abs=0.01)
    assert (found[RT]["status"], found[RT]["tier"]) == ("scored", "high")


@pytest.mark.parametrize(
    "drafts",
    [
        [draft(CISPLATIN)],
        [draft(CISPLATIN, id="x" * 200, subject={"reference": "https://e.example/R4/Patient/p"})],
        [draft(CISPLATIN, subject=None, status=None, intent=None)],
        [draft(CISPLATIN, intent="proposal")],
        [draft(CISPLATIN, status="active")],
        [draft(CISPLATIN, authoredOn="2020-01-01")],
        [by_reference("#m1", contained=[medication(CISPLATIN)])],
        [by_reference("Medication/m1"), medication(CISPLATIN)],
        [medication(CISPLATIN), by_reference("https://e.example/R4/Medication/m1")],
        [
            by_reference("urn:uuid:0e0c"),
            {"fullUrl": "urn:uuid:0e0c", "resource": medication(CISPLATIN, None)},
        ],
        [draft(ATG), draft(METABOLIC_PANEL), draft(CISPLATIN)],
    ],
)
def test_cisplatin_counts_in_each_form(service, drafts):
    found = assessments(review(service, with_radiotherapy_ordered(), *drafts))
    assert found[RT]["inputs"]["concurrent-chemotherapy"]["value"] in (True, "yes")


@pytest.mark.parametrize("code", [BENDAMUSTINE, CHEMOTHERAPY])
def test_lymphoma_therapy_gives_the_shared_card(service, code):
    (card,) = review(service, lymphoma(), draft(code))
    assert list(assessments([card])) == ["mcl-emipi", "mcl-mipi"]


def test_only_the_started_models_answer(service):
    story = with_radiotherapy_ordered()
    story.condition(CODES["mantle-cell-lymphoma"], -10)
    assert list(assessments(review(service, story, draft(RADIOTHERAPY)))) == [RT]
    assert RT not in assessments(review(service, story, draft(BENDAMUSTINE)))


STARTING_NOTHING = [
    [],
    [draft(METABOLIC_PANEL)],
    [draft(ATG)],
    [draft(ATG, medicationCodeableConcept={"text": "Paracetamol 1 g"})],
    [draft(METABOLIC_PANEL, code={"text": "Chest film"})],
    [draft(ATG, dosageInstruction="twice")],
    [by_reference("Medication/m1"), medication(ATG)],
    [{"resourceType": "NutritionOrder", "status": "draft"}],
    [draft(RADIOTHERAPY, subject={"reference": "Patient/other"})],
    [draft(RADIOTHERAPY, bodySite=[coded(BREAST)])],
    [draft(RADIOTHERAPY, reasonCode=[coded(CODES["mantle-cell-lymphoma"])])],
    [draft(RADIOTHERAPY, doNotPerform=True), draft(CISPLATIN, doNotPerform=True)],
    *([draft(RADIOTHERAPY, status=s)] for s in ("revoked", "entered-in-error", "completed")),
    *([draft(CISPLATIN, status=s)] for s in ("cancelled", "stopped", "on-hold")),
    [by_reference("Medication/m1", status="stopped")],
    [draft(CISPLATIN, resourceType="MedicationAdministration", status="completed")],
]


@pytest.mark.parametrize("drafts", STARTING_NOTHING)
def test_any_other_order_gets_no_card_and_causes_no_call(connected, ehr, drafts):
    assert fetched(connected, ehr, with_radiotherapy_ordered(), *drafts) == []
    assert ehr.seen == []


def test_a_started_model_that_does_not_cover_the_patient_is_quiet(connected, ehr):
    assert fetched(connected, ehr, Story("p", TODAY), draft(BENDAMUSTINE)) == []
    assert "MedicationRequest" not in {seen.kind for seen in ehr.seen}


def test_a_drug_that_is_only_a_reference_is_read(connected, ehr):
    ehr.resources = [medication(CISPLATIN)]
    cards = fetched(connected, ehr, with_radiotherapy_ordered(), by_reference("Medication/m1"))
    assert assessments(cards)[RT]["status"] == "scored"


def test_nothing_more_is_read_if_it_is_another_drug(connected, ehr):
    ehr.resources = [medication((RXNORM, "1"))]
    assert fetched(connected, ehr, with_radiotherapy_ordered(), by_reference("Medication/m1")) == []
    assert [seen.kind for seen in ehr.seen] == ["Medication"]


UNREADABLE = [
    by_reference("Medication/gone"),
    by_reference("#absent"),
    draft(RADIOTHERAPY, code="radiotherapy"),
    draft(RADIOTHERAPY, occurrencePeriod="soon"),
    draft(CISPLATIN, modifierExtension=[{"url": "https://e.example/x"}]),
    {"resource": 7},
    {"resource": {"status": "draft"}},
    outcome(),
    draft(RADIOTHERAPY, code=None),
    draft(CISPLATIN, medicationCodeableConcept={"text": "CISplatin 70 mg in saline"}),
    by_reference("#m1", contained=[medication(CISPLATIN) | {"code": {"text": "Carboplatin"}}]),
    by_reference(None),
]


@pytest.mark.parametrize("unreadable", UNREADABLE)
def test_a_draft_that_cannot_be_read_gives_no_false_silence(service, connected, ehr, unreadable):
    story = with_radiotherapy_ordered()
    for (card,) in (review(service, story, unreadable), fetched(connected, ehr, story, unreadable)):
        assert is_unreadable(card)
        assert "draft order" in card["detail"]


@pytest.mark.parametrize("unreadable", UNREADABLE)
def test_but_it_does_not_trouble_a_patient_whom_no_model_covers(service, unreadable):
    assert review(service, Story("p", TODAY), unreadable) == []


@pytest.mark.parametrize("status", ["draft", "active", "revoked"])
@pytest.mark.parametrize("meta", [None, {"versionId": "7"}])
def test_a_draft_replaces_the_servers_copy_of_it(service, status, meta):
    story = cervical()
    palliative = [coded((SNOMED, "363676003"))]
    story.order(RADIOTHERAPY, -90, id="o1", status=status, meta=meta, reasonCode=palliative)
    (card,) = review(service, story, draft(RADIOTHERAPY, id="o1"))
    found = assessments([card])[RT]
    assert found["anchor"]["sources"] == ["ServiceRequest/o1"]
    assert "gaps" not in found


def test_an_order_that_is_cancelled_in_the_same_signing_no_longer_counts(service):
    story = cervical()
    story.prescribed(CISPLATIN, -1, id="c1")
    cancelled = draft(CISPLATIN, id="c1", status="cancelled")
    found = assessments(review(service, story, draft(RADIOTHERAPY), cancelled))
    assert "concurrent-chemotherapy" in found[RT]["missing"]


def test_a_new_order_was_never_given_whatever_start_it_names(service):
    story = lymphoma()
    story.result(CODES["albumin"], -1, 3.0, "g/dL")
    dosing = [{"timing": {"repeat": {"boundsPeriod": {"start": in_days(-100)}}}}]
    cards = review(service, story, draft(BENDAMUSTINE, dosageInstruction=dosing))
    assert assessments(cards)["mcl-emipi"]["tier"] == "high"


@pytest.mark.parametrize("status", ["draft", "active"])
def test_changing_a_drugs_order_does_not_move_the_start_of_treatment(service, status):
    story = lymphoma(-30)
    story.prescribed(BENDAMUSTINE, -21, id="b1")
    story.result(CODES["albumin"], -5, 3.0, "g/dL")
    cards = review(service, story, draft(BENDAMUSTINE, id="b1", status=status))
    assert "albumin" in assessments(cards)["mcl-emipi"]["missing"]


def test_results_in_the_bundle_are_not_the_record(service):
    smuggled = Story("p", TODAY).result(CODES["lymphocytes"], 0, 1.0, "10*9/L")
    cards = review(service, cervical(counts=False), draft(RADIOTHERAPY), smuggled)
    assert "lymphocytes" in assessments(cards)[RT]["missing"]


def test_a_merged_patients_drafts_count_with_the_other_record(connected, ehr):
    story = Story("p", TODAY)
    story.patient["link"] = [{"type": "replaces", "other": {"reference": "Patient/old"}}]
    retired = Story("old", TODAY)
    retired.patient["link"] = [{"type": "replaced-by", "other": {"reference": "Patient/p"}}]
    retired.condition(CODES["cervical-cancer"], -30)
    ehr.resources = list(retired.resources)
    found = assessments(fetched(connected, ehr, story, draft(RADIOTHERAPY)))
    assert (found[RT]["merged"], found[RT]["anchor"]["planned"]) == (["old"], True)
