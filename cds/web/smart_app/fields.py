"""The fields of a model's form, which are generated from its definition."""

import math
from dataclasses import dataclass, replace
from datetime import date, timedelta

from cds.assessment.assessment import Assessment
from cds.chart.dates import readable
from cds.models.definition import Input
from cds.models.model import Model
from cds.models.phrases import number_text, with_unit
from cds.terminology.index import DONOR, Concept

_UNLIMITED_DAYS = 36_500  # A window that opens earlier than this has no first day.


@dataclass(frozen=True, slots=True)
class Window:
    """The days on which a result counts."""

    first: date | None
    last: date
    usual: date
    """The day nearest to day 0, which the form offers first."""

    def holds(self, day: date) -> bool:
        return (self.first or day) <= day <= self.last

    @property
    def text(self) -> str:
        last = readable(self.last.isoformat())
        return f"{readable(self.first.isoformat())} to {last}" if self.first else f"up to {last}"


@dataclass(frozen=True, slots=True)
class Field:
    """One value that a clinician can enter."""

    name: str
    """The slot's name, which is the input's id unless the model has stages."""
    label: str
    concept: Concept
    window: Window | None = None
    """None for a fact or a date, which belongs to the whole episode."""
    has_limit: bool = False
    """Whether the laboratory's upper limit of normal is asked for too."""
    wanted: str = ""
    """A hint on which of several results to enter, such as `The latest, days -30 to 0.`"""
    may_be_planned: bool = False
    """For a date: whether it may be still to come."""

    @property
    def kind(self) -> str:
        return self.concept.entry.kind

    @property
    def units(self) -> dict[str, float]:
        """The units to offer, with their factors. The model's own is first, with no synonyms."""
        entry, by_factor = self.concept.entry, {}
        if entry.kind == "quantity" and entry.unit:
            by_factor[1.0] = entry.unit
            for unit, factor in entry.units.items():
                by_factor.setdefault(factor, unit)
        return {unit: factor for factor, unit in by_factor.items()}

    @property
    def plausible(self) -> str:
        low, high = self.concept.entry.plausible or (0, 0)
        return with_unit(f"{number_text(low)} to {number_text(high)}", self.concept)


def _window(days: tuple[float, float], day_zero: date, today: date) -> Window | None:
    """Turns days counted from day 0 into dates up to today. Returns None if none has come yet."""
    low, high = days[0], min(days[1], (today - day_zero).days)
    if low > high:
        return None
    first = day_zero + timedelta(math.ceil(low)) if low > -_UNLIMITED_DAYS else None
    last = day_zero + timedelta(math.floor(high))
    return Window(first, last, min(max(first or day_zero, day_zero), last))


def _wanted(source: Input, days: tuple[float, float]) -> str:
    picks = {"closest": "closest to day 0", "farthest": f"farthest from {source.center:g}"}
    low, high = (f"{day:g}" if math.isfinite(day) else None for day in days)
    which = picks.get(source.pick, source.pick)
    if low and high:
        return f"The {which}, days {low} to {high}."
    return f"The {which}, up to day {high}." if high else f"The {which}."


def input_fields(model: Model, day_zero: date | None, today: date) -> list[Field]:
    """Returns a field for each input. A result has one only once its window has opened."""
    fields = []
    for name, slot in model.slots.items():
        source, window = model.inputs[slot.input], None
        if source.pick not in ("fact", "age"):
            window = _window(slot.days or source.days, day_zero, today) if day_zero else None
            if window is None:
                continue
        concept = model.concept(slot.input)
        wanted = _wanted(source, slot.days or source.days) if window else ""
        fields.append(
            Field(name, model.label(name), concept, window, source.over_upper_limit, wanted)
        )
    return fields


def patient_fields(model: Model, found: Assessment) -> list[Field]:
    """Returns a patient's form: the dates, the choice of donor if that is open, and the inputs."""
    names = sorted(set(model.definition.anchor.date_concepts()) - model.inputs.keys())
    is_done = bool(found.anchor and found.anchor.date and not found.provisional)
    may_be_planned = model.definition.anchor.takes_plans() and not is_done
    dates = [
        Field(name, model.label(name), model.concept(name), may_be_planned=may_be_planned)
        for name in names
    ]
    if found.anchor is None:
        return dates
    day_zero = date.fromisoformat(found.anchor.date) if found.anchor.date else None
    # An entry never overrides the date of birth, so an age that comes from it gets no field.
    born = {
        name
        for name, source in model.inputs.items()
        if source.pick == "age"
        and name in found.inputs
        and found.inputs[name].sources == [f"Patient/{found.patient}"]
    }
    inputs = input_fields(model, day_zero, date.fromisoformat(found.as_of))
    if found.candidates and (len(found.candidates) > 1 or found.donor is None):
        people = replace(model.concept(DONOR), answers=found.candidates)
        inputs.insert(0, Field(DONOR, model.label(DONOR), people))
    return dates + [field for field in inputs if field.name not in born]


def grouped(fields: list[Field], found: Assessment) -> tuple[list[Field], list[Field], list[Field]]:
    """Splits the fields into those that decide the tier, the other missing ones, and the rest."""
    left = {field.name: field for field in fields}
    deciding = [left.pop(name) for name in found.deciding if name in left]
    missing = [left.pop(name) for name in list(left) if name in found.missing]
    return deciding, missing, list(left.values())
