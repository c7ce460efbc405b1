"""Finds the codes, units and answers in an export that look like ours but are not mapped.

A mapping applies to every use of a code, so a code is suggested only if all its uses agree.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cds.chart import resources as fhir
from cds.chart.bundles import Page
from cds.chart.measurements import as_recorded
from cds.chart.references import aliases_of
from cds.chart.resource_types import code_table, is_void
from cds.core.csv_files import AsText, csv_line, read_table
from cds.exports.scan.record_keys import is_deferred, name_of
from cds.exports.unmapped.suggester import NotedSuggestion, Suggester, Suggestion, codes_of
from cds.models.phrases import quote
from cds.site import Site
from cds.terminology.index import Code, Concept, plain_words
from cds.terminology.lookalikes import narrowest
from cds.terminology.site_files import COLUMNS, REMARKS

# A spreadsheet drops leading zeros, rounds long numbers and reads `12-1` as a date.
_FRAGILE_CODE = re.compile(r"0\d+|\d{12,}|\d+([-/.eE]\d+)+")
_CHECK = "Check that it is the same thing, and for a test the same specimen."
_UNCODED = "It cannot be mapped until the EHR sends a system and a code."


class _CodeUse(NamedTuple):
    """One use of a code: a resource, or a component of an Observation."""

    resource_type: str
    coded: fhir.CodeableConcept
    valued: fhir.Valued | None = None
    panel: str = ""


@dataclass(slots=True)
class Sightings:
    """Where and how often the thing that a suggestion is about was seen."""

    display: str
    note: str
    results: int = 0
    patients: set[str | None] = field(default_factory=set)
    units: set[str] = field(default_factory=set)
    rests_on: set[tuple[str, Code] | None] = field(default_factory=set)
    """The unmapped codes, by resource type, that it was seen under; None for any other."""

    def add(self, patient: str | None, unit: str, rests_on: tuple[str, Code] | None) -> None:
        self.results += 1
        self.patients.add(patient)
        self.units.add(unit)
        self.rests_on.add(rests_on)


class Suggestions:
    def __init__(self, site: Site) -> None:
        self._terminology = site.terminology
        self._suggester = Suggester(site)
        self._seen: dict[Suggestion, Sightings] = {}
        self._fits: dict[tuple[str, Code], frozenset[str]] = {}
        """For each code, the concepts that every use of it has looked like."""
        self._wordings: dict[tuple[str, Code], set[str]] = defaultdict(set)
        """For each concept and code of an answer, the texts that came with it."""
        self.subjects: set[str] = set()
        """The address of every patient whom a resource has named."""

    @property
    def found(self) -> dict[Suggestion, Sightings]:
        return {new: seen for new, seen in self._seen.items() if self._stands(new, seen)}

    def _stands(self, new: Suggestion, seen: Sightings) -> bool:
        """Whether a suggestion still holds, now that every use of its code has been seen."""
        if len(self._wordings.get((new.concept, self._code(new.system, new.code)), ())) > 1:
            return False
        return any(key is None or new.concept in self._meanings(key) for key in seen.rests_on)

    def _meanings(self, key: tuple[str, Code]) -> list[str]:
        fits = [self._terminology.concepts[name] for name in self._fits[key]]
        return [concept.id for concept in narrowest(fits)]

    def _code(self, system: str, code: str) -> Code:
        return self._terminology.systems.uri(system), code

    def scan(self, page: Page, subjects: Mapping[str, str]) -> None:
        """Adds a page's resources. `subjects` gives the address behind each deferred name."""
        aliases = aliases_of(page)
        for resource in page.resources:
            if isinstance(resource, fhir.Observation | fhir.Clinical) and is_void(resource):
                continue
            name = name_of(getattr(resource, "subject", None), aliases)
            patient = subjects.get(name) if is_deferred(name) else name
            if patient and patient.startswith("Patient/"):
                self.subjects.add(patient)
            for use in _code_uses(resource):
                self._add_use(use, patient)

    def _add_use(self, use: _CodeUse, patient: str | None) -> None:
        suggester, codes = self._suggester, codes_of(use.coded)
        units = suggester.units_of(use.valued) if use.valued else []
        unit, names = next(iter(units), ""), use.coded.wording()
        mapped = code_table(self._terminology, use.resource_type).find(use.coded.coding)
        fits = [] if mapped else suggester.lookalikes(use.resource_type, use.coded, unit, use.panel)
        keys = [(use.resource_type, self._code(*code)) for code in codes]
        if names or mapped:
            # A use that another of its codes has mapped already shows what the code means too.
            self._narrow(keys, frozenset([*mapped, *(concept.id for concept in fits)]))

        noted = _code_suggestions(codes, fits, unit)
        if use.valued:
            concepts = [suggester.used[name] for name in mapped if name in suggester.used]
            if codes:
                concepts += fits
            self._note_wording(concepts, use.valued)
            noted += suggester.for_unit(concepts, units)
            noted += suggester.for_answer(concepts, use.valued)
        for suggestion, note, display in noted:
            shown = quote(display or " / ".join(dict.fromkeys(names)))
            seen = self._seen.setdefault(suggestion, Sightings(shown, note))
            seen.add(patient, quote(unit), keys[0] if keys and fits else None)

    def _narrow(self, keys: list[tuple[str, Code]], concepts: frozenset[str]) -> None:
        for key in keys:
            self._fits[key] = self._fits.get(key, concepts) & concepts

    def _note_wording(self, concepts: list[Concept], valued: fhir.Valued) -> None:
        """A code such as `OTHER` comes with many texts, and mapping it would override them all."""
        coded = valued.value_codeable_concept
        for code in codes_of(coded) if coded and coded.wording() else ():
            for concept in concepts:
                self._wordings[concept.id, self._code(*code)].add(plain_words(as_recorded(valued)))

    def csv_lines(self) -> Iterator[str]:
        columns = COLUMNS + REMARKS
        yield csv_line(columns)
        for suggestion, seen in sorted(self.found.items()):
            cells: dict[str, str | int] = {
                **suggestion._asdict(),
                "display": seen.display,
                "results": seen.results,
                "patients": len(seen.patients - {None}),
                "seen_units": ", ".join(sorted(seen.units - {""})),
                "note": seen.note,
            }
            if _FRAGILE_CODE.fullmatch(suggestion.code):
                cells["code"] = AsText(suggestion.code)
            yield csv_line(cells.get(column) for column in columns)


def _code_suggestions(codes: list[Code], fits: list[Concept], unit: str) -> list[NotedSuggestion]:
    if codes:
        return [NotedSuggestion(Suggestion(c.id, "code", *codes[0]), _CHECK) for c in fits]
    readable = (c for c in narrowest(fits) if not unit or c.units.find(unit))
    return [NotedSuggestion(Suggestion(c.id, "code"), _UNCODED) for c in readable]


def holds_decisions(path: Path) -> bool:
    """Whether a CSV is more than a list of suggestions that nobody has answered."""
    return any(row.cells.get("confirmed", "yes") for row in read_table(path, ["concept"]))


def _code_uses(resource: fhir.Known) -> list[_CodeUse]:
    match resource:
        case fhir.Observation():
            panel = " ".join(resource.code.wording())
            parts = [_CodeUse("Observation", part.code, part, panel) for part in resource.component]
            return [_CodeUse("Observation", resource.code, resource), *parts]
        case fhir.Condition() | fhir.Treatment():
            return [_CodeUse(type(resource).__name__, resource.code)]
        case fhir.DrugUse() if resource.medication_codeable_concept:
            return [_CodeUse("MedicationRequest", resource.medication_codeable_concept)]
        case fhir.Medication():
            return [_CodeUse("MedicationRequest", resource.code)]
    return []
