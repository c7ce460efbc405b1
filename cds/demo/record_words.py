"""What a chart calls a resource, its value and its status: a clinician's words, and no codes."""

import re
from textwrap import shorten
from typing import Any

from cds.chart.dates import Calendar, parse_when, readable
from cds.demo.patients import CHART_NAMES
from cds.demo.resource_store import dig, each
from cds.fhir.stories import Json
from cds.models.phrases import capitalised, written_unit
from cds.terminology.index import ANSWER_SYSTEM, INPUT_SYSTEM, Code, Concept, Terminology
from cds.text.attachments import AttachedFile, texts_of

_NAMING_FIELDS = ("code", "medicationCodeableConcept", "type", "relationship")
_STAYS = {"IMP": "Hospital stay", "ACUTE": "Hospital stay", "EMER": "Emergency visit"}
_USUAL_STATUSES = ("final", "current", "confirmed", "unknown")
# SNOMED CT ends a name with its hierarchy, and LOINC puts a test's property in brackets.
_CATALOGUE_MARKS = re.compile(
    r" \((?:disorder|finding|procedure|person|qualifier value|observable entity|situation|substance"
    r"|morphologic abnormality|regime/therapy|organism|body structure|product|event)\)$"
    r"| \[[^\]]*\](?= (?:in|of|by) )"
)
_LONGEST_TEXT = 600


def joined(*parts: Any, by: str = " ") -> str:
    return by.join(str(part) for part in parts if part not in (None, ""))


def unit_text(unit: str) -> str:
    """Writes UCUM's `10*9/L` as a laboratory would, `x10^9/L`. A ratio's unit, `1`, is left out."""
    return "" if unit == "1" else written_unit(unit)


def day_text(text: Any, calendar: Calendar) -> str:
    """A FHIR date or time as its day, such as `5 May 2026`. Any other text is left as it is."""
    when = parse_when(str(text or ""))
    return readable(calendar.label(when)) if when else str(text or "")


def status_words(resource: Json) -> str:
    statuses = (
        dig(resource, "status"),
        dig(resource, "clinicalStatus", "coding", "code"),
        dig(resource, "verificationStatus", "coding", "code"),
    )
    unusual = (status for status in statuses if status not in _USUAL_STATUSES)
    return joined(*unusual, by=", ").replace("-", " ")


def attached_text(resource: Json, by_address: dict[str, Json]) -> str:
    """The start of a report's or note's first attachment, if it is plain text."""
    attachment = dig(resource, "presentedForm") or dig(resource, "content", "attachment")
    content_type = str(dig(attachment, "contentType") or "")
    data = dig(attachment, "data") or dig(by_address.get(str(dig(attachment, "url"))), "data")
    file = AttachedFile.from_base64(content_type, data) if isinstance(data, str) else None
    # With no time allowed, nothing is converted.
    if text := texts_of([file], seconds=0)[0] if file else None:
        return shorten(text, _LONGEST_TEXT, placeholder=" …")
    return "An attached file, which is not shown here." if attachment else ""


def _amount(quantity: Any) -> str:
    number = dig(quantity, "value")
    if number is None:
        return ""
    digits = f"{number:.12g}" if isinstance(number, float) else number
    unit = unit_text(str(dig(quantity, "unit") or dig(quantity, "code") or ""))
    return joined(joined(dig(quantity, "comparator"), digits, by=""), unit).replace(" %", "%")


class RecordWords:
    """The record's own text comes first. A code with none is named from the mappings."""

    def __init__(self, terminology: Terminology) -> None:
        self._systems, self._concepts = terminology.systems, terminology.concepts
        self._displays: dict[Code, str] = {}
        for concept in self._concepts.values():
            self._displays |= concept.codes
            for answer in concept.entry.answers.values():
                self._displays |= self._systems.flatten(answer.codes)
        self._short_names = self._test_names() | CHART_NAMES

    def _test_names(self) -> dict[Code, str]:
        """A measurement is called by the title of the narrowest concept that lists its code.

        Other concepts' titles may say what a test is read for, which is not its name.
        """
        tests = (c for c in self._concepts.values() if c.entry.plausible)
        names: dict[Code, str] = {}
        for concept in sorted(tests, key=lambda c: -len(c.codes)):
            names |= dict.fromkeys(self._systems.flatten(concept.entry.codes), concept.entry.title)
        return names

    def codes(self, concept: Any) -> list[Code]:
        return [
            (self._systems.uri(str(coding.get("system"))), str(coding.get("code")))
            for coding in each(concept, "coding")
        ]

    def own_input(self, resource: Json) -> Concept | None:
        """The input that a result gives outright, by our code and not by a test's."""
        names = (
            code for system, code in self.codes(resource.get("code")) if system == INPUT_SYSTEM
        )
        return self._concepts.get(next(names, ""))

    def name(self, resource: Json, by_address: dict[str, Json] | None = None) -> str:
        drug = dig(resource, "medicationReference")
        medication = (by_address or {}).get(str(dig(drug, "reference")))
        concepts = (*(dig(resource, field) for field in _NAMING_FIELDS), dig(medication, "code"))
        names = (*map(self.concept, concepts), dig(drug, "display"), dig(resource, "description"))
        if name := next(filter(None, names), None):
            return capitalised(str(name))
        if resource["resourceType"] == "Encounter":
            return _STAYS.get(str(dig(resource, "class", "code")), "Visit")
        return "No name recorded"

    def value(self, holder: Json, calendar: Calendar) -> str:
        if parts := each(holder, "component"):
            named = (joined(self.concept(p.get("code")), self.value(p, calendar)) for p in parts)
            return joined(self.value(holder | {"component": None}, calendar), *named, by="; ")
        if isinstance(answer := holder.get("valueBoolean"), bool):
            return "Yes" if answer else "No"
        span, ratio = dig(holder, "valueRange"), dig(holder, "valueRatio")
        return joined(
            _amount(dig(holder, "valueQuantity")),
            joined(_amount(dig(span, "low")), _amount(dig(span, "high")), by=" to "),
            joined(_amount(dig(ratio, "numerator")), _amount(dig(ratio, "denominator")), by=":"),
            self._answer(holder),
            day_text(dig(holder, "valueDateTime"), calendar),
            *(dig(holder, field) for field in ("valueString", "valueInteger", "conclusion")),
        )

    def _answer(self, holder: Json) -> str:
        given, asked = holder.get("valueCodeableConcept"), self.own_input(holder)
        for system, code in self.codes(given):
            if asked and system == ANSWER_SYSTEM and code in asked.answers:
                return capitalised(asked.answers[code])
        return self.concept(given)

    def concept(self, concept: Any) -> str:
        codes = self.codes(concept)
        displays = [coding.get("display") for coding in each(concept, "coding")]
        names = [
            dig(concept, "text"),
            *map(self._short_names.get, codes),
            *displays,
            *map(self._displays.get, codes),
            *(f"Unnamed (code {code})" for _, code in codes),
        ]
        return _CATALOGUE_MARKS.sub("", str(next(filter(None, names), ""))[:_LONGEST_TEXT])
