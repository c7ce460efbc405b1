"""Builds the FHIR record of an invented patient, for the demo, simulations and tests.

Dates are given in days from a day 0:

    story = Story("p1", date(2026, 5, 1))
    story.result((LOINC, code), day=3, value=3.5, unit="g/dL")
    story.bundle()
"""

import base64
from datetime import date, timedelta
from typing import Any, TypeAlias

from cds.terminology.index import ANSWER_SYSTEM, INPUT_SYSTEM

Json: TypeAlias = dict[str, Any]
Code: TypeAlias = tuple[str, str]
Day: TypeAlias = int | str | None
"""Days from day 0, a FHIR date written out, or no date."""

LOINC = "http://loinc.org"
SNOMED = "http://snomed.info/sct"
RXNORM = "http://www.nlm.nih.gov/research/umls/rxnorm"
MORNING = "T09:00:00"
_HL7 = "http://terminology.hl7.org/CodeSystem"


def coded(code: Code) -> Json:
    return {"coding": [{"system": code[0], "code": code[1]}]}


def quantity(value: float, unit: str) -> Json:
    return {"value": value, "unit": unit, "system": "http://unitsofmeasure.org", "code": unit}


def _value(value: object, unit: str | None) -> Json:
    match value:
        case None:
            return {}
        case bool():
            return {"valueBoolean": value}
        case int() | float() if unit:
            return {"valueQuantity": quantity(value, unit)}
        case int():
            return {"valueInteger": value}
        case float():
            return {"valueQuantity": {"value": value}}
        case date():
            return {"valueDateTime": value.isoformat()}
        case (str(system), str(code)):
            return {"valueCodeableConcept": coded((system, code))}
    return {"valueCodeableConcept": coded((ANSWER_SYSTEM, str(value)))}


class Story:
    """Each method adds a resource and returns it. Its `changes` replace the usual fields."""

    def __init__(
        self, patient_id: str, day_zero: date, age: int = 50, gender: str = "female"
    ) -> None:
        self.id = patient_id
        self.day_zero = day_zero
        born = day_zero - timedelta(days=round(365.25 * age) + 100)
        self.patient: Json = {
            "resourceType": "Patient",
            "id": patient_id,
            "name": [{"family": "Demo", "given": [patient_id]}],
            "gender": gender,
            "birthDate": born.isoformat(),
        }
        self.resources = [self.patient]
        self._count = 0

    def date(self, day: int) -> date:
        return self.day_zero + timedelta(days=day)

    def time(self, day: Day) -> str | None:
        return f"{self.date(day)}{MORNING}Z" if isinstance(day, int) else day

    def add(self, resource_type: str, usual: Json, changes: Json) -> Json:
        """Adds a resource of any type. A field whose value is None is left out."""
        self._count += 1
        start = {
            "resourceType": resource_type,
            "id": f"{self.id}-{self._count}",
            "subject": {"reference": f"Patient/{self.id}"},
        }
        resource = {key: x for key, x in (start | usual | changes).items() if x is not None}
        self.resources.append(resource)
        return resource

    def condition(self, code: Code, day: Day, **changes: Any) -> Json:
        usual = {
            "clinicalStatus": coded((f"{_HL7}/condition-clinical", "active")),
            "code": coded(code),
            "onsetDateTime": self.time(day),
        }
        return self.add("Condition", usual, changes)

    def procedure(self, code: Code, day: Day, **changes: Any) -> Json:
        usual = {"status": "completed", "code": coded(code), "performedDateTime": self.time(day)}
        return self.add("Procedure", usual, changes)

    def order(self, code: Code, day: Day, **changes: Any) -> Json:
        usual = {"status": "active", "intent": "order", "code": coded(code)}
        return self.add("ServiceRequest", usual | {"authoredOn": self.time(day)}, changes)

    def given(self, code: Code, day: Day, **changes: Any) -> Json:
        usual = {"status": "completed", "medicationCodeableConcept": coded(code)}
        when = {"effectiveDateTime": self.time(day)}
        return self.add("MedicationAdministration", usual | when, changes)

    def prescribed(self, code: Code, day: Day, **changes: Any) -> Json:
        usual = {"status": "active", "intent": "order", "medicationCodeableConcept": coded(code)}
        return self.add("MedicationRequest", usual | {"authoredOn": self.time(day)}, changes)

    def stay(self, start: Day, end: Day = None, **changes: Any) -> Json:
        period = {"start": self.time(start)} | ({} if end is None else {"end": self.time(end)})
        usual = {
            "status": "in-progress" if end is None else "finished",
            "class": {"system": f"{_HL7}/v3-ActCode", "code": "IMP"},
            "period": period,
        }
        return self.add("Encounter", usual, changes)

    def result(
        self, code: Code, day: Day, value: object, unit: str | None = None, **changes: Any
    ) -> Json:
        usual = {
            "status": "final",
            "category": [coded((f"{_HL7}/observation-category", "laboratory"))],
            "code": coded(code),
            "effectiveDateTime": self.time(day),
        }
        return self.add("Observation", usual | _value(value, unit), changes)

    def state(
        self, name: str, day: Day, value: object, unit: str | None = None, **changes: Any
    ) -> Json:
        """Adds a result that gives an input outright, by its id and not by a test's code."""
        return self.result((INPUT_SYSTEM, name), day, value, unit, **changes)

    def report(self, code: Code | None, day: Day, conclusion: str | None, **changes: Any) -> Json:
        usual = {"status": "final", "code": code and coded(code), "conclusion": conclusion}
        return self.add("DiagnosticReport", usual | {"effectiveDateTime": self.time(day)}, changes)

    def attachment(self, content: bytes, content_type: str = "text/plain") -> Json:
        """Adds a Binary, and returns an attachment that points to it."""
        binary = {"contentType": content_type, "data": base64.b64encode(content).decode()}
        owner = {"subject": None, "securityContext": {"reference": f"Patient/{self.id}"}}
        url = f"Binary/{self.add('Binary', binary, owner)['id']}"
        return {"contentType": content_type, "url": url}

    def note(self, code: Code | None, day: Day, text: str, **changes: Any) -> Json:
        """Adds a DocumentReference, and the Binary that holds its text."""
        category = "http://hl7.org/fhir/us/core/CodeSystem/us-core-documentreference-category"
        usual = {
            "status": "current",
            "type": code and coded(code),
            "category": [coded((category, "clinical-note"))],
            "date": self.time(day),
            "content": [{"attachment": self.attachment(text.encode())}],
        }
        return self.add("DocumentReference", usual, changes)

    def relative(self, relationship: Code, **changes: Any) -> Json:
        usual = {"subject": None, "patient": {"reference": f"Patient/{self.id}"}}
        return self.add("RelatedPerson", usual | {"relationship": [coded(relationship)]}, changes)

    def bundle(self) -> Json:
        entries = [{"resource": resource} for resource in self.resources]
        return {"resourceType": "Bundle", "type": "collection", "entry": entries}
