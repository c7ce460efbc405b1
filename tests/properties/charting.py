"""Draws a patient's values at random, and charts those that are known as FHIR."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from itertools import product

from hypothesis import strategies as st

from cds.fhir.stories import LOINC, Story, quantity
from tests.support import answer


@dataclass
class Input:
    values: st.SearchStrategy
    corners: tuple
    """Values that reach both extremes of the score, within the range it has when missing."""
    day: int = -10
    loinc: str | None = None
    units: dict = field(default_factory=dict)
    answers: dict = field(default_factory=dict)
    outside: tuple = ()
    """The days just beyond its window."""
    imitated: str | None = None
    """Its concept in the reference list of look-alikes."""
    upper_limit: float | None = None

    def chart(self, story, slot, value, day=None, unit=None, **changes):
        day = self.day if day is None else day
        unit = unit or next(iter(self.units), None)
        if unit:
            value = float(f"{value * self.units[unit]:.12g}")
        if self.upper_limit:
            usual = next(iter(self.units))
            changes["referenceRange"] = [{"high": quantity(self.upper_limit, usual)}]
        value = self.answers.get(value, value)
        if self.loinc:
            return story.result((LOINC, self.loinc), day, value, unit, **changes)
        return story.state(slot.partition("@")[0], day, value, unit, **changes)


def choice(*options, **charting):
    return Input(st.sampled_from(options), options, **charting)


def count(low, high, **charting):
    return Input(st.integers(low, high), (low, high), **charting)


def number(low, high, corners=None, **charting):
    """Hundredths from `low` to `high`; the corners, which include any cut-offs, come up often."""
    corners = corners or (low, high)
    hundredths = st.integers(round(low * 100), round(high * 100)).map(lambda n: n / 100)
    return Input(hundredths | st.sampled_from(corners).map(float), corners, **charting)


@dataclass
class Case:
    model: str
    today: int
    inputs: dict[str, Input]
    background: Callable
    """Charts what makes the model apply."""
    formula: Callable
    """The score and tier of a full set of values."""
    always_known: tuple = ()
    site: Callable = lambda: None

    def _repr_pretty_(self, printer, cycle):
        """Keeps hypothesis from printing every input with a failing example."""
        printer.text(self.model)

    def covers(self, values):
        return (values.get("donor-ebv"), values.get("recipient-ebv")) != (False, False)

    def story(self, known, units=None):
        story = Story("p", date(2024, 3, 1), known.get("age", 50), known.get("sex", "unknown"))
        if "age" in self.inputs and "age" not in known:
            del story.patient["birthDate"]
        self.background(story, known)
        for slot in self.charted():
            if slot in known:
                self.inputs[slot].chart(story, slot, known[slot], unit=(units or {}).get(slot))
        return story

    def charted(self):
        """The inputs that are Observations."""
        return [slot for slot in self.inputs if slot not in ("age", "sex", "leukemia-type")]

    def answer(self, story):
        return answer(story, self.model, self.today, self.site())

    def reported(self, known):
        """The stage, formula and inputs that an answer is to rest on."""
        return None, self.formula, list(self.inputs)

    def completions(self, known, slots):
        unknown = [slot for slot in slots if slot not in known]
        corners = product(*(self.inputs[slot].corners for slot in unknown))
        filled = (known | dict(zip(unknown, corner, strict=True)) for corner in corners)
        return list(filter(self.covers, filled))


@st.composite
def patients(draw, case, most_missing=5):
    """All of a patient's values, and those of them that the record holds."""
    strategies = {slot: source.values for slot, source in case.inputs.items()}
    values = draw(st.fixed_dictionaries(strategies).filter(case.covers))
    optional = [slot for slot in case.inputs if slot not in case.always_known]
    hidden = draw(st.sets(st.sampled_from(optional), max_size=min(most_missing, len(optional))))
    if parent := {"mother": "female", "father": "male"}.get(values.get("donor-relation")):
        values["donor-sex"] = parent
        if "donor-relation" not in hidden:
            hidden.discard("donor-sex")
    return values, {slot: value for slot, value in values.items() if slot not in hidden}
