"""Patients and their records, in the words that the mock EHR's pages show."""

from textwrap import shorten
from typing import Any, NamedTuple

from cds.demo.patients import PATIENTS
from cds.demo.resource_store import address, dig, each
from cds.fhir.stories import Json
from cds.terminology.index import Code, Terminology
from cds.text.attachments import AttachedFile, texts_of

UPLOADED = "Uploaded"
_SECTIONS = {
    "ServiceRequest": "Orders",
    "MedicationRequest": "Orders",
    "Condition": "Problems",
    "Procedure": "Procedures and stays",
    "Encounter": "Procedures and stays",
    "MedicationAdministration": "Medication given",
    "Observation": "Results",
    "DiagnosticReport": "Reports and notes",
    "DocumentReference": "Reports and notes",
    "RelatedPerson": "Relatives",
}
_DATES = (
    "effectiveDateTime", "effectiveInstant", "effectivePeriod.start", "performedDateTime",
    "performedPeriod.start", "onsetDateTime", "recordedDate", "authoredOn", "period.start",
    "issued", "date",
)  # fmt: skip
_PLAIN_VALUES = ("valueString", "valueInteger", "valueDateTime", "conclusion", "gender")
_NAMES = ("code", "medicationCodeableConcept", "type", "relationship")
_LONGEST_TEXT = 600


class PatientSummary(NamedTuple):
    id: str
    name: str
    details: str
    about: str
    """What a demo patient is there to show. It is empty for an uploaded one."""


class RecordRow(NamedTuple):
    when: str
    name: str
    value: str


def _words(*parts: Any, joiner: str = " ") -> str:
    return joiner.join(str(part) for part in parts if part not in (None, ""))


def _attached_text(resource: Json, by_address: dict[str, Json]) -> str:
    """The start of a report's or note's first attachment, if it is plain text, or else its type."""
    attachment = dig(resource, "presentedForm") or dig(resource, "content", "attachment")
    content_type = str(dig(attachment, "contentType") or "")
    data = dig(attachment, "data") or dig(by_address.get(str(dig(attachment, "url"))), "data")
    file = AttachedFile.from_base64(content_type, data) if isinstance(data, str) else None
    # With no time allowed, nothing is converted.
    text = texts_of([file], seconds=0)[0] if file else None
    return shorten(text, _LONGEST_TEXT, placeholder=" …") if text else content_type


def unit_text(unit: str) -> str:
    """Writes UCUM's `10*9/L` as a laboratory would, `x10^9/L`."""
    return unit.replace("10*", "x10^")


def summarise(patient: Json) -> PatientSummary:
    name, born = dig(patient, "name"), dig(patient, "birthDate")
    written = dig(name, "text") or _words(dig(name, "given"), dig(name, "family"))
    details = _words(dig(patient, "gender"), born and f"born {born}", joiner=", ")
    about = PATIENTS[patient["id"]].about if patient["id"] in PATIENTS else ""
    return PatientSummary(patient["id"], str(written or patient["id"]), details, about)


def patients_by_topic(patients: list[Json]) -> dict[str, list[PatientSummary]]:
    """Groups patients under headings: uploaded ones first, and then the demo's by topic."""
    groups: dict[str, list[PatientSummary]] = {UPLOADED: []}
    for patient in map(summarise, patients):
        if patient.about:
            topic, _, shows = patient.about.rpartition(": ")
            heading, about = topic or "Other", shows[:1].upper() + shows[1:]
        else:
            heading, about = UPLOADED, patient.details
        groups.setdefault(heading, []).append(patient._replace(about=about))
    return {heading: people for heading, people in groups.items() if people}


class ChartView:
    """Lists a record. A code that comes with no text gets its name from the mappings."""

    def __init__(self, terminology: Terminology) -> None:
        self._systems = terminology.systems
        self._displays: dict[Code, str] = {}
        for concept in terminology.concepts.values():
            self._displays |= concept.codes
            for answer in concept.entry.answers.values():
                self._displays |= self._systems.flatten(answer.codes)

    def sections(self, resources: list[Json]) -> dict[str, list[RecordRow]]:
        """Returns the rows of each section that has any, the newest first."""
        sections: dict[str, list[RecordRow]] = {title: [] for title in _SECTIONS.values()}
        by_address = {address(resource): resource for resource in resources}
        for resource in reversed(resources):
            if title := _SECTIONS.get(resource["resourceType"]):
                sections[title].append(self.row(resource, by_address))
        return {
            title: sorted(rows, key=lambda row: row.when, reverse=True)
            for title, rows in sections.items()
            if rows
        }

    def row(self, resource: Json, by_address: dict[str, Json]) -> RecordRow:
        dates = (dig(resource, *path.split(".")) for path in _DATES)
        concepts = (dig(resource, name) for name in _NAMES)
        name = next(filter(None, map(self._concept, concepts)), None)
        name = name or dig(resource, "medicationReference", "display") or resource["resourceType"]
        statuses = (
            dig(resource, "status"),
            dig(resource, "clinicalStatus", "coding", "code"),
            dig(resource, "verificationStatus", "coding", "code"),
        )
        said = self._value(resource) or _attached_text(resource, by_address)
        value = _words(said, *(s for s in statuses if s not in ("final", "current")), joiner=", ")
        if relative := by_address.get(str(dig(resource, "focus", "reference"))):
            name = f"{name} ({self._concept(dig(relative, 'relationship')) or 'someone else'})"
        return RecordRow(str(next(filter(None, dates), ""))[:10], str(name), value)

    def _value(self, holder: Json) -> str:
        if parts := each(holder, "component"):
            named = (_words(self._concept(p.get("code")), self._value(p)) for p in parts)
            return _words(self._value(holder | {"component": None}), *named, joiner="; ")
        if amount := dig(holder, "valueQuantity"):
            unit = unit_text(str(dig(amount, "unit") or dig(amount, "code") or ""))
            return _words(dig(amount, "comparator"), dig(amount, "value"), unit)
        if isinstance(answer := holder.get("valueBoolean"), bool):
            return "yes" if answer else "no"
        plain = (dig(holder, name) for name in _PLAIN_VALUES)
        return _words(self._concept(holder.get("valueCodeableConcept")), *plain)

    def _concept(self, concept: Any) -> str:
        codings = each(concept, "coding")
        names = [
            dig(concept, "text"),
            *(coding.get("display") for coding in codings),
            *map(self._display, codings),
            *(coding.get("code") for coding in codings),
        ]
        return str(next(filter(None, names), ""))

    def _display(self, coding: Json) -> str | None:
        system = self._systems.uri(str(coding.get("system")))
        return self._displays.get((system, str(coding.get("code"))))
