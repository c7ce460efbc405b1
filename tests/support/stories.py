"""A fully recorded patient for each model, for tests to change one thing about.

A keyword replaces the input of that name, and None leaves it out of the record.
"""

import math
from datetime import date

from cds.fhir.stories import LOINC, RXNORM, SNOMED, Story, coded, quantity
from cds.settings import Settings
from cds.site import Site
from tests.support import answer

EBV, AML, EBOLA = "ebv-reactivation", "aml-relapse", "ebola-mortality"
MCL, RT = "mcl-emipi", "rt-lymphopenia"
OUT, OPEN = "not-applicable", "incomplete"
DAY_ZERO = date(2026, 3, 10)

ICD10CM = "http://hl7.org/fhir/sid/icd-10-cm"
POSITIVE, NEGATIVE = (SNOMED, "10828004"), (SNOMED, "260385009")
MYELOID, LYMPHOID = (SNOMED, "91861009"), (SNOMED, "91857003")
ALLOGENEIC, AUTOLOGOUS = (SNOMED, "425843001"), (SNOMED, "425983008")
UNTYPED, TRANSPLANT_STATUS = (SNOMED, "234336002"), (ICD10CM, "Z94.84")
EBV_IGG, EBV_LOAD = (LOINC, "24114-1"), (LOINC, "47982-4")
EBOLA_DISEASE, EBOLA_RNA = (SNOMED, "37109004"), (LOINC, "86518-8")
MANTLE_CELL, CHEMOTHERAPY = (SNOMED, "443487006"), (SNOMED, "367336001")
CERVICAL_CANCER, EXTERNAL_BEAM = (SNOMED, "363354003"), (SNOMED, "33195004")
CYCLOPHOSPHAMIDE, CISPLATIN = (RXNORM, "3002"), (RXNORM, "309311")
DONOR = [{"reference": "RelatedPerson/donor"}]

MEASURED = {
    "albumin": ("1751-7", "g/dL"),
    "alt": ("1742-6", "U/L"),
    "ast": ("1920-8", "U/L"),
    "bun": ("3094-0", "mg/dL"),
    "cd34-dose": ("78002-3", "10*6/kg"),
    "creatine-kinase": ("2157-6", "U/L"),
    "crp": ("1988-5", "mg/L"),
    "ecog": ("89247-1", None),
    "hemoglobin": ("718-7", "g/L"),
    "ki67": ("29593-1", "%"),
    "ldh": ("14804-9", "U/L"),
    "lymphocytes": ("731-0", "10*9/L"),
    "mnc-dose": ("95837-1", "10*8/kg"),
    "platelets": ("777-3", "10*9/L"),
    "potassium": ("2823-3", "mmol/L"),
}
_STATED_UNITS = {
    "mrd-flow": "%",
    "body-volume": "cm3",
    "gtv-n-volume": "cm3",
    "ptv-5500-dmax": "Gy",
}


def record(story, name, day, value, unit=None, **changes):
    """One input, under its LOINC code if it has one. A text such as "<5" is a bound."""
    code, usual = MEASURED.get(name, (None, _STATED_UNITS.get(name)))
    unit = unit or usual
    if name == "ldh":
        changes = {"referenceRange": [{"high": quantity(250, "U/L")}]} | changes
    if isinstance(value, str) and value[0] in "<>":
        number = value.lstrip("<>=")
        amount = quantity(float(number), unit) if unit else {"value": float(number)}
        changes["valueQuantity"] = amount | {"comparator": value.removesuffix(number)}
        value = None
    if code:
        return story.result((LOINC, code), day, value, unit, **changes)
    return story.state(name, day, value, unit, **changes)


def record_all(story, day, inputs):
    for name, value in inputs.items():
        if value is not None:
            record(story, name.replace("_", "-"), day, value)
    return story


TRANSPLANT = {
    "donor_type": "haploidentical", "atg": True, "remission_status": "cr1",
    "disease_risk_index": "intermediate", "hct_ci": 0, "hla_mismatches": 3,
    "recipient_ebv": True, "donor_ebv": True, "conditioning": "chemotherapy",
    "donor_relation": "sibling", "donor_sex": "male", "mnc_dose": 9, "cd34_dose": 4,
    "eln_risk": "adverse", "induction_courses": 2, "mrd_flow": 0.5,
    "recipient_abo": "a", "donor_abo": "a",
}  # fmt: skip


def transplant(age=50, gender="male", leukemia=MYELOID, procedure=ALLOGENEIC, on=0, **inputs):
    """Firmly high on both transplant models, with every input dated day -10."""
    story = Story("p", DAY_ZERO, age, gender)
    if leukemia:
        story.condition(leukemia, -170)
    if procedure:
        story.procedure(procedure, on)
    return record_all(story, -10, TRANSPLANT | inputs)


MILD = {
    "ebola_ct": 32.0, "bun": 14, "alt": 90, "ast": 160, "creatine_kinase": 420,
    "albumin": 3.4, "potassium": 4.1, "crp": 12,
}  # fmt: skip
SEVERE = {
    "ebola_ct": 15.0, "bun": 150, "alt": 1800, "ast": 1900, "creatine_kinase": 4800,
    "albumin": 1.8, "potassium": 6.4, "crp": 190,
}  # fmt: skip


def ebola(age=40, diagnosed=0, stays=((0, None),), **inputs):
    """Admitted, with only the given results, dated day 1."""
    story = Story("p", DAY_ZERO, age)
    if diagnosed is not False:
        story.condition(EBOLA_DISEASE, diagnosed)
    for start, end in stays:
        story.stay(start, end)
    return record_all(story, 1, inputs)


LYMPHOMA = {
    "albumin": 4.2, "ki67": 10, "ldh": 180, "lymphocytes": 2, "platelets": 220,
    "marrow_involvement": False, "b_symptoms": False,
}  # fmt: skip


def lymphoma(age=60, diagnosed=0, **inputs):
    """Low risk, with every input dated day 0."""
    story = Story("p", DAY_ZERO, age, "male")
    if diagnosed is not False:
        story.condition(MANTLE_CELL, diagnosed)
    return record_all(story, 0, LYMPHOMA | inputs)


RADIOTHERAPY = {"ecog": 1, "lymphocytes": 1.0, "hemoglobin": 100, "concurrent_chemotherapy": True}


def radiotherapy(age=50, diagnosed=-40, fractions=(0,), **inputs):
    """High risk, with every input dated day -5."""
    story = Story("p", DAY_ZERO, age)
    if diagnosed is not False:
        story.condition(CERVICAL_CANCER, diagnosed)
    for day in fractions:
        story.procedure(EXTERNAL_BEAM, day)
    return record_all(story, -5, RADIOTHERAPY | inputs)


HIGH_RISK = {
    EBV: transplant,
    AML: transplant,
    EBOLA: lambda **changes: ebola(**SEVERE | changes),
    MCL: lambda **changes: lymphoma(**{"albumin": 2.8} | changes),
    RT: radiotherapy,
}


def site_with(**settings):
    return Site(Settings(**settings))


def status_code(kind, code):
    """A Condition's `clinical` or `ver` status."""
    system = f"http://terminology.hl7.org/CodeSystem/condition-{kind}"
    return {"coding": [{"system": system + ("-status" if kind == "ver" else ""), "code": code}]}


def outcome(story, model, day=10, site=None):
    """The tier or, with none, the status."""
    found = answer(story, model, day, site)
    return found.get("tier", found["status"])


def used(story, model, name, day=10, site=None):
    """The value taken for an input, or None if the assessment lists it as missing."""
    found = answer(story, model, day, site)
    if name in found.get("missing", ()):
        return None
    return found["inputs"][name]["value"]


def anchored(story, model, day=10, site=None):
    """The story's day that the model takes as day 0 or, with none, the status."""
    found = answer(story, model, day, site)
    start = found.get("anchor", {}).get("date")
    return (date.fromisoformat(start) - story.day_zero).days if start else found["status"]


def says(found, phrase):
    return any(phrase in note for note in found.get("notes", ()))


def logistic(logit):
    return 1 / (1 + math.exp(-logit))


def lymphoma_by_both(ecog=0, **inputs):
    """Low by eMIPI and by MIPI-c: 0.03535 x 60 + 1.367 log(180/250) + 0.9393 log 6000 is 5.47."""
    story = lymphoma(ecog=ecog, **inputs)
    story.result((LOINC, "6690-2"), 0, 6, "10*9/L")
    return story


def relative(story, name, role):
    """Adds a RelatedPerson, and gives the `focus` that names them."""
    person = {"resourceType": "RelatedPerson", "id": name}
    person["patient"] = {"reference": f"Patient/{story.id}"}
    if role:
        person["relationship"] = [
            coded(("http://terminology.hl7.org/CodeSystem/v3-RoleCode", role))
        ]
    story.resources.append(person)
    return [{"reference": f"RelatedPerson/{name}"}]


def merged(story, moved, links, name="old", into=None):
    """Leaves the resources `moved` under a retired Patient. `links` are the link types."""
    in_use, retired = into or story.patient, {"resourceType": "Patient", "id": name}
    for holder, other, kind in ((in_use, retired, "replaces"), (retired, in_use, "replaced-by")):
        if kind in links:
            link = {"other": {"reference": f"Patient/{other['id']}"}, "type": kind}
            holder.setdefault("link", []).append(link)
    for resource in moved:
        resource["subject"] = {"reference": f"Patient/{name}"}
    story.resources.append(retired)
    return retired
