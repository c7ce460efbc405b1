"""Makes a chart from values alone, for the calculator, a table of inputs and worked examples.

Such a patient is taken to have the model's diagnosis and a day 0. The chart says so with
*stand-ins*, which are records made up to fit the definition. It holds nothing else but the stated
values, so it is assessed by the same rules as a real record.
"""

import math
from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from functools import lru_cache
from typing import Any, TypeAlias
from urllib.parse import quote

import msgspec

from cds.chart.bundles import read_page
from cds.chart.chart import Chart
from cds.chart.stated_values import Stated, stated_observation
from cds.models.findings import Finding
from cds.models.model import Model
from cds.models.scores.verdict import Slot
from cds.terminology.index import Concept, Terminology

_Resource: TypeAlias = dict[str, Any]

# Any day would do: only days from day 0 matter, and no date is shown.
DAY_ZERO = date(2000, 1, 1)
_STAND_IN_SYSTEM = "urn:riskhooks:stand-in"
_CLINICAL_STATUS = "http://terminology.hl7.org/CodeSystem/condition-clinical"
_USUAL_STATUS = {
    "condition": "active", "procedure": "completed", "drug": "completed", "order": "active",
    "encounter": "in-progress",
}  # fmt: skip


class StatedCharts:
    """Makes charts for one model. Assess each of them on the day `as_of`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._terminology = _with_stand_in_codes(model.terminology)
        self._days = {name: _day_of(model, slot) for name, slot in model.slots.items()}
        self._last_day = max(0, *self._days.values())
        for name, slot in model.slots.items():
            if test := model.tests_behind.get(slot.input):
                # As late as can be, so that two tests are no further apart than their stages are.
                days = slot.days or model.inputs[slot.input].days
                self._days[test + name.removeprefix(slot.input)] = _nearest(self._last_day, days)
        self.as_of = DAY_ZERO + timedelta(self._last_day)
        self.assumed_diagnoses = _assumed_diagnoses(model)
        """This is empty if only an input can show the diagnosis, since no input is made up."""
        self._stand_ins = list(self._make_stand_ins())

    def chart(self, patient_id: str, values: Mapping[str, Stated]) -> Chart:
        """`values` is keyed by slot. A value that names no unit is in its input's own unit.

        A test that is behind an input is keyed like that input's slot, with its own id.
        """
        results = [
            _result(self._model.concept(name.partition("@")[0]), stated, self._days[name])
            for name, stated in values.items()
        ]
        # A table's id can hold any character, such as the slash in `12/2020`.
        subject = {"reference": quote(patient_id, safe="")}
        resources: list[_Resource] = [{"resourceType": "Patient", "id": patient_id}]
        for number, resource in enumerate([*self._stand_ins, *results], start=1):
            resources.append(resource | {"id": f"{patient_id}-{number}", "subject": subject})
        bundle = {"resourceType": "Bundle", "entry": [{"resource": each} for each in resources]}
        chart = Chart(self._terminology, patient_id, is_final=True)
        chart.add([(read_page(msgspec.json.encode(bundle)), None)])
        return chart

    def _make_stand_ins(self) -> Iterator[_Resource]:
        anchor, concept = self._model.definition.anchor, self._model.concept
        for name in (*anchor.date_concepts(), *anchor.stand_in_events()):
            yield _stand_in(concept(name), Finding(concept=name), day=0)
        for finding in self.assumed_diagnoses:
            # A diagnosis's `days` count from the day of the assessment, and not from day 0.
            first, last = (self._last_day + day for day in finding.days)
            yield _stand_in(concept(finding.concept), finding, _nearest(0, (first, last)))


@lru_cache(maxsize=4)
def _with_stand_in_codes(terminology: Terminology) -> Terminology:
    """Gives each kind of event a made-up code that means that concept and nothing more.

    A real code can say more. A transplant's code, for example, may also say who the donor was.
    """
    concepts = {
        name: entry.model_copy(update={"codes": entry.codes | {_STAND_IN_SYSTEM: {name: name}}})
        for name, entry in terminology.file.concepts.items()
        if entry.kind in _USUAL_STATUS
    }
    file = terminology.file.model_copy(update={"concepts": terminology.file.concepts | concepts})
    return Terminology(file, terminology.version)


def _nearest(day: int, days: tuple[float, float]) -> int:
    """Returns the whole day within `days` that is nearest to `day`."""
    first, last = days
    if day < first:
        return math.ceil(first)
    return math.floor(last) if day > last else day


def _day_of(model: Model, slot: Slot) -> int:
    """Dates a value before day 0 if its window allows, so that it is never taken for an outcome."""
    return _nearest(-1, slot.days or model.inputs[slot.input].days)


def _assumed_diagnoses(model: Model) -> list[Finding]:
    """Chooses, among the diagnoses that the model covers, the one that says least about a patient.

    Some diagnoses imply an input, as a subtype's code does. If every one does, they are all
    assumed together, so that they disagree and the input stays unknown.
    """
    definition = model.definition
    # A stand-in must not give an input its value. An input can get one from a related concept,
    # but not from the panel that it is a part of.
    panels = {panel for name in model.inputs for panel in model.concept(name).entry.panels}
    inputs = (model.with_relatives(model.inputs) - panels) | model.inputs.keys()
    possible = [f for f in definition.population.diagnoses if f.concept not in inputs]
    implying = {finding.concept for source in model.inputs.values() for finding in source.implied}
    excluding = {finding.concept for finding in definition.exclusions}
    neutral = sorted(
        (finding for finding in possible if finding.concept not in implying),
        key=lambda f: (f.concept in excluding, model.concept(f.concept).is_result),
    )
    return neutral[:1] or possible


def _stand_in(concept: Concept, finding: Finding, day: int) -> _Resource:
    """Makes up a record of the concept that `finding` would find on that day."""
    kind, when = concept.entry.kind, _iso_date(day)
    if kind == "date":
        return _result(concept, Stated(when), day)
    if concept.is_result:
        return _result(concept, Stated(_value_that_fits(concept, finding)), day)
    status = _USUAL_STATUS[kind]
    if finding.status and status not in finding.status:
        status = finding.status[0]
    coding = {"system": _STAND_IN_SYSTEM, "code": concept.id}
    code = {"coding": [coding], "text": next(iter(finding.mentions), concept.entry.title)}
    by_kind: dict[str, _Resource] = {
        "condition": {
            "resourceType": "Condition",
            "clinicalStatus": {"coding": [{"system": _CLINICAL_STATUS, "code": status}]},
            "code": code,
            "onsetDateTime": when,
        },
        "procedure": {
            "resourceType": "Procedure",
            "status": status,
            "code": code,
            "performedDateTime": when,
        },
        "order": {
            "resourceType": "ServiceRequest",
            "status": status,
            "intent": "order",
            "code": code,
            "authoredOn": when,
        },
        "drug": {
            "resourceType": "MedicationAdministration",
            "status": status,
            "medicationCodeableConcept": code,
            "effectiveDateTime": when,
        },
        "encounter": {
            "resourceType": "Encounter",
            "status": status,
            "class": coding,
            "period": {"start": when},
        },
    }
    return by_kind[kind]


def _value_that_fits(concept: Concept, finding: Finding) -> str | float:
    """A number is only just past the finding's limit, so that it does not meet an exclusion too."""
    if finding.answer or concept.entry.plausible is None:
        return finding.answer or next(iter(concept.answers), "")
    low, high = concept.entry.plausible
    is_count = concept.entry.kind == "count"
    if (above := finding.above) is not None:
        return max(low, math.floor(above) + 1 if is_count else math.nextafter(above, math.inf))
    if (below := finding.below) is not None:
        return min(high, math.ceil(below) - 1 if is_count else math.nextafter(below, -math.inf))
    return low


def _result(concept: Concept, stated: Stated, day: int) -> _Resource:
    with_unit = stated._replace(unit=stated.unit or concept.entry.unit)
    return stated_observation(concept, with_unit, _iso_date(day))


def _iso_date(day: int) -> str:
    return (DAY_ZERO + timedelta(day)).isoformat()
