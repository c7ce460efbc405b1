"""Servers that have no endpoint for a resource type."""

import pytest

from cds.fhir.stories import Story
from tests.support.ehr import outcome
from tests.support.hooks import assessments, is_unreadable
from tests.support.stories import AML, DAY_ZERO, EBOLA, EBV, HIGH_RISK, MCL, transplant
from tests.vendors.test_capabilities import statement

TYPES = [
    *("Patient", "Condition", "Observation", "Encounter", "Procedure"),
    *("ServiceRequest", "MedicationRequest", "MedicationAdministration"),
    *("DiagnosticReport", "DocumentReference", "Binary"),
]


def lack(ehr, *absent, status=404, metadata=None):
    listed = statement(**{kind: ["read", "search-type"] for kind in TYPES if kind not in absent})
    answers = dict.fromkeys(absent, (status, outcome())) | {"metadata": metadata or (200, listed)}
    ehr.intercept = lambda seen: answers.get(seen.kind)


def cards(connected, ehr, story, name="all-models"):
    ehr.resources = story.resources
    return connected.cards("p", name, fhirServer=ehr.url)


@pytest.mark.parametrize(
    ("model", "absent", "is_firm"),
    [
        (EBOLA, "MedicationAdministration", True),
        (EBOLA, "MedicationRequest", True),
        (MCL, "ServiceRequest", True),
        (EBV, "ServiceRequest", True),
        # Earlier treatment excludes a lymphoma, and cyclophosphamide casts doubt on a transplant.
        (MCL, "Procedure", False),
        (MCL, "MedicationAdministration", False),
        (EBV, "MedicationAdministration", False),
        (AML, "MedicationRequest", False),
    ],
)
def test_the_card_says_so_and_is_firm_unless_the_type_could_undo_it(
    connected, ehr, model, absent, is_firm
):
    lack(ehr, absent)
    (card,) = cards(connected, ehr, HIGH_RISK[model](), model)
    found = assessments([card])[model]
    assert (found["tier"], found.get("firm", False)) == ("high", is_firm)
    assert card["indicator"] == ("warning" if is_firm else "info")
    assert f"does not provide {absent} records" in card["detail"]
    assert found["absent_types"] == [absent]
    assert "gaps" not in found


@pytest.mark.parametrize("status", [400, 403, 404, 501])
@pytest.mark.parametrize("story", [Story("p", DAY_ZERO), transplant(procedure=None)])
def test_an_uncovered_patient_gets_no_card(connected, ehr, status, story):
    lack(ehr, "Procedure", "MedicationAdministration", status=status)
    assert cards(connected, ehr, story) == []


@pytest.mark.parametrize(
    ("absent", "how"),
    [
        ("Condition", {}),
        ("Observation", {}),
        ("Patient", {}),
        ("Procedure", {"status": 500}),
        ("Procedure", {"status": 401}),
        ("Procedure", {"metadata": (500, b"")}),
        ("Procedure", {"metadata": (200, statement())}),
        ("Procedure", {"metadata": (200, statement(Patient=[], Procedure=[]))}),
    ],
)
def test_anything_less_could_not_be_read(connected, ehr, absent, how):
    lack(ehr, absent, **how)
    (card,) = cards(connected, ehr, HIGH_RISK[MCL](), MCL)
    assert is_unreadable(card)


def test_a_type_that_is_unlisted_but_answers_is_read(connected, ehr):
    ehr.intercept = lambda seen: seen.kind == "metadata" and (200, statement(Patient=["read"]))
    assert assessments(cards(connected, ehr, HIGH_RISK[EBV](), EBV))[EBV]["firm"]
