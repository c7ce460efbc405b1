"""The fields of a model's form, which are generated from its definition."""

import math
from dataclasses import dataclass, replace
from datetime import date, timedelta

from cds.assessment.assessment import Assessment, InputValue
from cds.chart.dates import readable
from cds.models.definition import Input
from cds.models.model import Model
from cds.models.scores.verdict import Slot
from cds.terminology.index import DONOR, Concept
from cds.web.smart_app.field_units import FieldUnits

_UNLIMITED_DAYS = 36_500  # A window that opens earlier than this has no first day.


@dataclass(frozen=True, slots=True)
class Window:
    """The days on which a result counts."""

    first: date | None
    last: date
    usual: date
    """The day that the form offers: today if that counts, or else the day nearest to day 0."""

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
    source: Input | None = None
    """How the model reads it, if it is one of the inputs."""
    wanted: str = ""
    """A hint on which of several results to enter, such as `The latest, days -30 to 0.`"""
    may_be_planned: bool = False
    """For a date: whether it may be still to come."""
    stage: str | None = None
    """The first stage that has this field's days. All the fields of those days share one date."""
    in_place_of: str | None = None
    """For a test that can be negative: the field of the number that a positive one gives."""
    recorded: InputValue | None = None
    """The value that the patient has without the form."""

    @property
    def kind(self) -> str:
        return self.concept.entry.kind

    @property
    def units(self) -> FieldUnits:
        return FieldUnits(self.concept, self.source)

    @property
    def has_limit(self) -> bool:
        """Whether the laboratory's upper limit of normal is asked for too."""
        return bool(self.source and self.source.over_upper_limit)

    @property
    def date_name(self) -> str:
        """The name of the control that holds a result's date."""
        return f"dated.{self.stage}" if self.stage else f"{self.name}.date"


def _window(days: tuple[float, float], day_zero: date, today: date) -> Window | None:
    """Turns days counted from day 0 into dates up to today. Returns None if none has come yet."""
    low, high = days[0], min(days[1], (today - day_zero).days)
    if low > high:
        return None
    first = day_zero + timedelta(math.ceil(low)) if low > -_UNLIMITED_DAYS else None
    last = day_zero + timedelta(math.floor(high))
    return Window(first, last, min(max(first or day_zero, day_zero), last))


def _wanted(source: Input, slot: Slot) -> str:
    """A stage's days are left out, since its heading gives them."""
    picks = {"closest": "closest to day 0", "farthest": f"farthest from {source.center:g}"}
    low, high = (f"{day:g}" if math.isfinite(day) else None for day in source.days)
    which = picks.get(source.pick, source.pick)
    if slot.stage or not high:
        return f"The {which}."
    return f"The {which}, days {low} to {high}." if low else f"The {which}, up to day {high}."


def input_fields(model: Model, day_zero: date | None, today: date) -> list[Field]:
    """Returns a field for each input. A result has one only once its window has opened."""
    fields = []
    for name, slot in model.slots.items():
        source = model.inputs[slot.input]
        asked = Field(name, model.label(name), model.concept(slot.input), source=source)
        if not source.has_window:
            fields.append(asked)
        elif day_zero and (window := _window(slot.days or source.days, day_zero, today)):
            stage = next((key for key, s in model.stages.items() if s.days == slot.days), None)
            asked = replace(asked, window=window, wanted=_wanted(source, slot), stage=stage)
            fields += [asked, *_negative_test(model, asked)]
    # One test may be behind several numbers.
    return list({field.name: field for field in fields}.values())


def _negative_test(model: Model, number: Field) -> list[Field]:
    """A field for "not detected", if the number comes from a test that has none when negative."""
    test = model.tests_behind.get(number.concept.id)
    if test is None:
        return []
    name = test + number.name.removeprefix(number.concept.id)
    asked = Field(name, model.label(name), model.concept(test), number.window, stage=number.stage)
    return [replace(asked, in_place_of=number.name)]


def _for_patient(asked: Field, found: Assessment, day_zero: date | None) -> Field:
    """Adds the recorded value, and offers today as a result's date if the model would use it."""
    recorded = (found.inputs | found.narrowed | found.later_inputs).get(asked.name)
    today, window = date.fromisoformat(found.as_of), asked.window
    if window and day_zero and window.holds(today):
        ended = found.baseline_ended
        is_too_late = ended is not None and (today - day_zero).days > ended
        wants_closest = asked.source is not None and asked.source.pick == "closest"
        has_closer = wants_closest and recorded is not None and recorded.date != found.as_of
        if not (is_too_late or has_closer):
            window = replace(window, usual=today)
    return replace(asked, window=window, recorded=recorded)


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
    inputs = [
        _for_patient(asked, found, day_zero)
        for asked in input_fields(model, day_zero, date.fromisoformat(found.as_of))
    ]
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
