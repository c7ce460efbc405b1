"""An Ebola record in the shape that openmrs-module-fhir2 gives it, with no site mappings."""

from datetime import timedelta

import pytest

from cds.fhir.stories import LOINC, Story, coded
from tests.support import answer
from tests.support.hooks import Service, assessments
from tests.support.stories import DAY_ZERO, EBOLA, ebola, status_code
from tests.vendors.test_absent_types import lack

CIEL = "https://openconceptlab.org/orgs/CIEL/sources/CIEL"
AMBULATORY = {"system": "http://terminology.hl7.org/CodeSystem/v3-ActCode", "code": "AMB"}
# By input: CIEL's code, its sole LOINC mapping, and the value in CIEL's unit.
RESULTS = {
    "ebola-ct": ("162826", None, 15, None),
    "bun": ("857", "14937-7", 50, "mmol/L"),
    "alt": ("654", "1742-6", 1800, "IU/L"),
    "ast": ("653", "48136-6", 1900, "IU/L"),
    "creatine-kinase": ("1011", "2157-6", 4800, "IU/L"),
    "albumin": ("848", "1751-7", 1.8, "g/dL"),
    "potassium": ("1133", "2823-3", 6.4, "mmol/L"),
}


def concept(code, loinc=None, system=CIEL):
    codings = [{"code": code.ljust(36, "A")}, {"system": system, "code": code}]
    return {"coding": codings + ([{"system": LOINC, "code": loinc}] if loinc else [])}


def encounter(story, tag, start, end=None, **changes):
    meta = {"tag": [{"system": "http://fhir.openmrs.org/ext/encounter-tag", "code": tag}]}
    return story.stay(start, end, status="unknown", meta=meta, **{"class": AMBULATORY}, **changes)


def observe(story, code, day, **fields):
    usual = {"status": "final", "code": code, "effectiveDateTime": story.time(day)}
    return story.add("Observation", usual, fields)


def admitted(system=CIEL, pcr="703", certainty="provisional", discharged=None):
    story = Story("p", DAY_ZERO, 40)
    visit = encounter(story, "visit", 0, discharged)
    triage = encounter(story, "encounter", 1, partOf={"reference": f"Encounter/{visit['id']}"})
    story.add(
        "Condition",
        {"code": concept("141564", system=system), "recordedDate": story.time(1)},
        {
            "clinicalStatus": status_code("clinical", "unknown"),
            "verificationStatus": status_code("ver", certainty),
            "encounter": {"reference": f"Encounter/{triage['id']}"},
        },
    )
    if pcr:
        rna = concept("162599", system=system)
        observe(story, rna, 1, valueCodeableConcept=concept(pcr, system=system))
    members = [
        observe(
            story, concept(code, loinc, system), 1, valueQuantity={"value": value, "unit": unit}
        )
        for code, loinc, value, unit in RESULTS.values()
    ]
    group = [{"reference": f"Observation/{member['id']}"} for member in members]
    observe(story, {"coding": [{"code": "a-local-set"}]}, 1, hasMember=group)
    return story


def ignore_bare_codes(ehr):
    """OpenMRS takes one for a concept's own id, and not for the code of a mapping."""
    usual = ehr.answer

    def answer_by_system(path, query):
        tokens = [token for token in query.get("code", "").split(",") if "|" in token]
        return usual(path, query | {"code": ",".join(tokens)} if "code" in query else query)

    ehr.answer = answer_by_system


@pytest.mark.parametrize(
    "system", [CIEL, "https://cielterminology.org", "urn:oid:2.16.840.1.113883.3.7201"]
)
def test_a_whole_record_gives_one_firm_card_that_offers_antibodies(ehr, system):
    ehr.resources = admitted(system).resources
    lack(ehr, "Procedure", "MedicationAdministration")
    ignore_bare_codes(ehr)
    service = Service(as_of=DAY_ZERO + timedelta(days=2), fhir_server=[ehr.url], deadline=60)
    (card,) = service.cards("p", fhirServer=ehr.url)
    found = assessments([card])[EBOLA]
    assert (found["status"], found["tier"], found["firm"]) == ("scored", "high", True)
    assert (found["stage"], found["anchor"]["date"]) == ("days-1-2", str(DAY_ZERO))
    values = {name.partition("@")[0]: held["value"] for name, held in found["inputs"].items()}
    # Urea nitrogen is 28.014 g/mol, so 50 mmol/L is 140.07 mg/dL.
    expected = {name: row[2] for name, row in RESULTS.items()} | {"bun": 140.07, "age": 40}
    assert values == pytest.approx(expected, rel=1e-3)
    assert "Antibody therapy" in card["suggestions"][0]["label"]
    assert "check what has been done before ordering" in card["detail"]


@pytest.mark.parametrize(
    ("pcr", "certainty", "status"),
    [
        (None, "confirmed", "scored"),
        (None, "provisional", "not-applicable"),
        ("1138", "provisional", "not-applicable"),
        ("664", "provisional", "not-applicable"),
    ],
)
def test_a_provisional_diagnosis_needs_a_positive_test(pcr, certainty, status):
    assert answer(admitted(pcr=pcr, certainty=certainty), EBOLA, 2)["status"] == status


def test_a_contact_outside_any_visit_neither_starts_nor_prolongs_the_stay():
    story = admitted(discharged=4)
    encounter(story, "encounter", -1)
    assert answer(story, EBOLA, 2)["anchor"]["date"] == str(DAY_ZERO)
    assert "discharged" in answer(story, EBOLA, 6)["reason"]


@pytest.mark.parametrize(
    ("code", "unit", "name"), [((LOINC, "48136-6"), "U/L", "ast"), ((CIEL, "162827"), None, "ct")]
)
def test_macro_ast_and_the_l_gene_are_not_inputs(code, unit, name):
    story = ebola(alt=90)
    observe(story, coded(code), 1, valueQuantity={"value": 20, "unit": unit})
    assert not any(name in slot for slot in answer(story, EBOLA, 2)["inputs"])
