"""Makes a chart from values alone, for the calculator and for a table of inputs.

Such a patient is taken to have the model's diagnosis and a day 0. The chart says that with
*stand-ins*, records made to fit the definition, and holds nothing else but the stated values.
"""

import math
from collections.abc import Mapping
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from cds.chart.chart import Chart
from cds.chart.files import charts_of
from cds.chart.pages import read_page
from cds.chart.story import Story, coded
from cds.models.findings import Finding
from cds.models.model import Model
from cds.models.verdict import Slot
from cds.terminology.index import Concept, Terminology

# Any day would do: only days from day 0 matter, and no date is shown.
DAY_ZERO = date(2000, 1, 1)
_STAND_IN_SYSTEM = "urn:riskhooks:stand-in"
_CLINICAL_STATUS = "http://terminology.hl7.org/CodeSystem/condition-clinical"
_USUAL_STATUS = {
    "condition": "active", "procedure": "completed", "drug": "completed", "order": "active",
    "encounter": "in-progress",
}  # fmt: skip


class Stated(NamedTuple):
    value: str | float
    """An answer's code, words for an answer, or a number."""
    unit: str | None = None
    """The input's own unit, if none is given."""
    comparator: str | None = None
    upper_limit: float | None = None


class StatedCharts:
    """One model's charts, each to be assessed on the day `as_of`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._terminology = _with_stand_in_codes(model.terminology)
        self._days = {name: _day_of(model, slot) for name, slot in model.slots.items()}
        self._last_day = max(0, *self._days.values())
        self.as_of = DAY_ZERO + timedelta(self._last_day)
        self.assumed_diagnoses = _assumed_diagnoses(model)
        """Empty if only an input can show the diagnosis, since an input is never made up."""

    def chart(self, patient_id: str, values: Mapping[str, Stated]) -> Chart:
        """`values` is by slot."""
        story = Story(patient_id, DAY_ZERO)
        del story.patient["birthDate"], story.patient["gender"]
        self._add_day_zero(story)
        for finding in self.assumed_diagnoses:
            # A diagnosis's `days` count from the day of the assessment.
            first, last = (self._last_day + day for day in finding.days)
            _add_stand_in(story, self._model.concept(finding.concept), finding, (first, last))
        for name, stated in values.items():
            concept = self._model.concept(self._model.slots[name].input)
            _add_result(story, concept, self._days[name], stated)
        for resource in story.resources[1:]:
            # A table's id can hold any character, such as the slash in `12/2020`.
            resource["subject"] = {"reference": quote(patient_id, safe="")}
        page = read_page(msgspec.json.encode(story.bundle()))
        return next(charts_of([page], [patient_id], self._terminology))

    def _add_day_zero(self, story: Story) -> None:
        anchor = self._model.definition.anchor
        for name in anchor.date_concepts():
            story.state(name, DAY_ZERO.isoformat(), DAY_ZERO)
        for name in anchor.stand_in_events():
            _add_stand_in(story, self._model.concept(name), Finding(concept=name), (0, 0))


@lru_cache(maxsize=4)
def _with_stand_in_codes(terminology: Terminology) -> Terminology:
    """A real code can say more than its concept does, such as the kind of donor. These cannot."""
    concepts = {
        name: entry.model_copy(update={"codes": entry.codes | {_STAND_IN_SYSTEM: {name: name}}})
        for name, entry in terminology.file.concepts.items()
        if entry.kind in _USUAL_STATUS
    }
    file = terminology.file.model_copy(update={"concepts": terminology.file.concepts | concepts})
    return Terminology(file, terminology.version)


def _nearest(day: int, days: tuple[float, float]) -> int:
    first, last = days
    return math.ceil(first) if day < first else math.floor(last) if day > last else day


def _day_of(model: Model, slot: Slot) -> int:
    """Before day 0 if it can be, so that a baseline is never taken for a later result."""
    return _nearest(-1, slot.days or model.inputs[slot.input].days)


def _assumed_diagnoses(model: Model) -> list[Finding]:
    """The one that says least about the patient. If each implies an input, all: so none does."""
    definition = model.definition
    # An input is also worked out from its relatives' values, but not from its panel's.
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


def _add_stand_in(
    story: Story, concept: Concept, finding: Finding, days: tuple[float, float]
) -> None:
    day, kind = _nearest(0, days), concept.entry.kind
    when, code = story.date(day).isoformat(), (_STAND_IN_SYSTEM, concept.id)
    if kind == "date":
        story.state(concept.id, when, story.date(day))
        return
    if concept.is_result:
        _add_result(story, concept, day, Stated(_value_that_fits(concept, finding)))
        return
    usual = _USUAL_STATUS[kind]
    status = finding.status[0] if finding.status and usual not in finding.status else usual
    worded = coded(code) | {"text": next(iter(finding.mentions), concept.entry.title)}
    match kind:
        case "condition":
            clinical = coded((_CLINICAL_STATUS, status))
            story.condition(code, when, clinicalStatus=clinical)["code"] = worded
        case "procedure":
            story.procedure(code, when, status=status)["code"] = worded
        case "order":
            story.order(code, when, status=status)["code"] = worded
        case "drug":
            story.given(code, when, status=status, medicationCodeableConcept=worded)
        case "encounter":
            story.stay(when, status=status)["class"] = worded["coding"][0]


def _value_that_fits(concept: Concept, finding: Finding) -> str | float:
    """A number is only just past its limit, so as not to reach an exclusion's as well."""
    if finding.answer or concept.entry.plausible is None:
        return finding.answer or next(iter(concept.answers), "")
    low, high = concept.entry.plausible
    is_count = concept.entry.kind == "count"
    if (above := finding.above) is not None:
        return max(low, math.floor(above) + 1 if is_count else math.nextafter(above, math.inf))
    if (below := finding.below) is not None:
        return min(high, math.ceil(below) - 1 if is_count else math.nextafter(below, -math.inf))
    return low


def _add_result(story: Story, concept: Concept, day: int, stated: Stated) -> None:
    when, unit = story.date(day).isoformat(), stated.unit or concept.entry.unit
    is_answer = stated.value in concept.answers
    result = story.state(concept.id, when, stated.value if is_answer else None)
    if not isinstance(stated.value, str):
        amount = {"value": stated.value, "unit": unit, "comparator": stated.comparator}
        result["valueQuantity"] = amount
    elif not is_answer:
        result["valueString"] = stated.value
    if stated.upper_limit is not None:
        result["referenceRange"] = [{"high": {"value": stated.upper_limit, "unit": unit}}]
