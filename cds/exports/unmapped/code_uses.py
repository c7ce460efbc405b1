"""Lists the codes in a resource, and tallies the values that an export holds under each."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cds.chart import resources as fhir
from cds.chart.bundles import contained
from cds.chart.resource_types import is_void
from cds.chart.values.measurements import as_recorded
from cds.terminology.index import Code

# A few numbers are enough to show, whereas each word may need a row of its own.
_MOST_QUANTITIES, _MOST_NUMBERS, _MOST_VALUES = 5, 50, 500


class CodeUse(NamedTuple):
    """One use of a code: a resource, or a part of one such as an Observation's component."""

    resource_type: str
    coded: fhir.CodeableConcept
    valued: fhir.Valued | None = None
    panel: str = ""


def codes_of(coded: fhir.CodeableConcept | None) -> list[Code]:
    codings = coded.coding if coded else ()
    codes = ((c.system or "", (c.code or "").strip()) for c in codings)
    return [(system, code) for system, code in codes if system.strip() and code]


def code_uses(resource: fhir.Known) -> Iterator[CodeUse]:
    """Those of the resources that it contains are included."""
    if isinstance(resource, fhir.Observation | fhir.Clinical) and is_void(resource):
        return
    yield from _own_uses(resource)
    if resource.contained is not fhir.ABSENT:
        for inner in contained(resource.contained).resources:
            if not (isinstance(inner, fhir.Observation | fhir.Clinical) and is_void(inner)):
                yield from _own_uses(inner)


def _own_uses(resource: fhir.Known) -> list[CodeUse]:
    match resource:
        case fhir.Observation():
            panel = " ".join(resource.code.wording()) if resource.component else ""
            parts = [CodeUse("Observation", part.code, part, panel) for part in resource.component]
            return [CodeUse("Observation", resource.code, resource), *parts]
        case fhir.Condition() | fhir.Treatment():
            return [CodeUse(type(resource).__name__, resource.code)]
        case fhir.Encounter():
            classes = [fhir.CodeableConcept((resource.class_,))] if resource.class_ else []
            return [CodeUse("Encounter", coded) for coded in (*classes, *resource.type)]
    return [CodeUse("MedicationRequest", coded) for coded in _drugs_of(resource)]


def _drugs_of(resource: fhir.Known) -> list[fhir.CodeableConcept]:
    match resource:
        case fhir.DrugUse() if resource.medication_codeable_concept:
            return [resource.medication_codeable_concept]
        case fhir.Medication():
            return [resource.code, *(part.item_codeable_concept for part in resource.ingredient)]
        case fhir.Substance():
            return [resource.code]
    return []


@dataclass(slots=True)
class Tally:
    """How often, and for whom, a code or one of its values was seen."""

    use: CodeUse
    """The first time that it was."""
    count: int = 0
    patients: set[str | None] = field(default_factory=set)
    values: dict[tuple[str, tuple[Code, ...]], "Tally"] = field(default_factory=dict)
    """For a code, its first different values, each by its text and codes."""

    def add(self, use: CodeUse, patient: str | None) -> None:
        self.count += 1
        self.patients.add(patient)
        part = use.valued
        if part is None or (part.value_quantity and len(self.values) >= _MOST_QUANTITIES):
            return
        text = as_recorded(part)
        key = text, tuple(codes_of(part.value_codeable_concept))
        most = _MOST_VALUES if text[:1].isalpha() else _MOST_NUMBERS
        if text and key not in self.values and len(self.values) < most:
            self.values[key] = Tally(use)
        if value := self.values.get(key):
            value.count += 1
            value.patients.add(patient)
