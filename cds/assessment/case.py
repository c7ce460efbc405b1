"""What each step of an assessment is given, a `Case`, and what most of them return, `Remarks`."""

from collections.abc import Hashable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from msgspec import Struct

from cds.assessment.derived_inputs import derive, with_derived
from cds.assessment.donor import Donor, find_donor
from cds.assessment.inputs import read_fact, read_input, rules_out
from cds.assessment.readings import Reading, any_of
from cds.chart.chart import Chart, Unread
from cds.chart.entries import Episode, is_for_a_plan, planned_donor
from cds.chart.items import Item
from cds.chart.timeline import Timeline
from cds.core.values import is_exact
from cds.models.anchors.anchor import NO_BASELINE_END, BaselineEnd, DayZero
from cds.models.derivations.derivation import Clues, Derived
from cds.models.findings import Found
from cds.models.model import Model
from cds.models.scores.verdict import Slot
from cds.terminology.index import DONOR


class Lead(NamedTuple):
    """News that the card's summary puts before the tier."""

    text: str
    sources: list[str]


class Remarks(Struct, frozen=True):
    """What a step has to add to the answer. Those of several steps are joined with `+`."""

    doubts: tuple[str, ...] = ()
    """The inputs and dates that must be known before it is sure that the model applies."""
    notes: tuple[str, ...] = ()
    leads: tuple[Lead, ...] = ()
    gaps: tuple[str, ...] = ()
    firm: bool = True
    """False if something casts doubt on a high tier, so that it must not warn or alert."""
    suggested: tuple[str, ...] = ()
    """The ids of the actions to suggest, whatever the tier."""
    withdrawn: tuple[str, ...] = ()
    """The ids of the actions not to suggest."""
    limit_searches: tuple[tuple[str, Found], ...] = ()
    """For each exclusion with a numeric limit: its concept, and the results that were seen."""

    def __add__(self, other: "Remarks") -> "Remarks":
        if other == _NO_REMARKS:  # Most steps have nothing to say.
            return self
        return Remarks(
            doubts=tuple(dict.fromkeys(self.doubts + other.doubts)),
            notes=self.notes + other.notes,
            leads=self.leads + other.leads,
            gaps=self.gaps + other.gaps,
            firm=self.firm and other.firm,
            suggested=self.suggested + other.suggested,
            withdrawn=self.withdrawn + other.withdrawn,
            limit_searches=self.limit_searches + other.limit_searches,
        )


_NO_REMARKS = Remarks()


class Case:
    """One model, one patient and one day 0.

    No step changes it. It remembers the inputs that it has read only to save reading them twice:
    the answers are the same in whatever order they are asked for.
    """

    def __init__(
        self,
        model: Model,
        chart: Chart,
        diagnoses: Sequence[Item],
        day_zero: DayZero,
        *,
        looking_back: bool,
    ) -> None:
        self.model = model
        self.diagnoses = diagnoses
        self.day_zero = day_zero
        self.looking_back = looking_back
        self.timeline = _timeline(model, chart, day_zero)
        self._readings: dict[str, Reading] = {}
        self._statements: dict[tuple[str, str | None], Reading] = {}
        self._derived: dict[tuple[str, str | None], Derived] = {}
        self._shared: dict[str | None, dict[Hashable, object]] = {}
        self._read_by_donor: set[str] = set()

    def reading(self, slot: Slot) -> Reading:
        """What the record says of an input."""
        reading = self._readings.get(slot.name)
        if reading is None:
            reading = self._readings[slot.name] = self._read(slot)
        return reading

    @cached_property
    def baseline_end(self) -> BaselineEnd:
        return self.model.definition.anchor.baseline_end(self.timeline, self.model.last_input_day)

    @cached_property
    def donor(self) -> Donor:
        rule = self.model.definition.anchor.donor_rule()
        try:
            return find_donor(rule, self.timeline, self.model.donor_concepts) if rule else Donor()
        except Unread as unread:
            # Nobody's results are then used, which leaves inputs missing but never wrong.
            if not unread.parts <= self.timeline.chart.failed.keys():
                raise
            return Donor(gaps=("The records that tell who the donor was could not be read.",))

    def depends_on_donor(self) -> bool:
        """Whether any input's value could turn on which relative was the donor."""
        for slot in self.model.slots.values() if self.model.donor_concepts else ():
            self.reading(slot)
        return bool(self._read_by_donor)

    def leaves_out_unnamed(self) -> bool:
        """Whether a result for "the donor" is left out, as somebody else may have been meant."""
        if not (self.depends_on_donor() and self.donor.person):
            return False
        (view,), chart = self._views, self.timeline.chart
        results = (result for name in self.model.donor_concepts for result in chart.results(name))
        return any(map(view.may_be_anothers, results))

    def derived(self, name: str) -> Derived:
        """What an input's derivation alone says. It says nothing while the donor is in doubt."""
        view, *others = self._views if name in self.model.donor_concepts else [self.timeline]
        return Derived() if others else self._derive(view, name)

    def _turns_on_donor(self, slot: Slot) -> bool:
        name = slot.input
        if name not in self.model.donor_concepts:
            return False
        chart = self.timeline.chart
        if any(result.person or planned_donor(result) for result in chart.results(name)):
            return True
        if any(is_for_a_plan(choice) for choice in chart.stated_results(DONOR)):
            return True
        entry, source = self.model.concept(name).entry, self.model.inputs[name]
        may_come_from_them = self.day_zero.day is not None and (
            source.derived or entry.donor_results
        )
        return bool(may_come_from_them) and not is_exact(self._stated(self.timeline, slot).values)

    def _read(self, slot: Slot) -> Reading:
        if not self._turns_on_donor(slot):
            return self._read_in(self.timeline, slot)
        self._read_by_donor.add(slot.name)
        source = self.model.inputs[slot.input]
        reading = any_of([self._read_in(view, slot) for view in self._views])
        if self.donor.is_certain or not (reading.is_from_derivation and rules_out(source, reading)):
            return reading
        # A relative who may not have donated rules nobody out. What is recorded of "the donor" can.
        of_the_donor = self._read_in(self.timeline, slot)
        if rules_out(source, of_the_donor):
            return of_the_donor
        return any_of([self._stated(view, slot) for view in self._views])

    def _read_in(self, view: Timeline, slot: Slot) -> Reading:
        reading = self._stated(view, slot)
        if self.model.inputs[slot.input].derived and not is_exact(reading.values):
            return with_derived(reading, self._derive(view, slot.input))
        return reading

    def _stated(self, view: Timeline, slot: Slot) -> Reading:
        """The input's reading before its derivation has a say."""
        if known := self._statements.get((slot.name, view.donor)):
            return known
        source = self.model.inputs[slot.input]
        if self.day_zero.day is None:
            # Without a day 0, a finding's window of days means nothing.
            implied = [finding for finding in source.implied if finding.of_anchor]
            source = source.model_copy(update={"implied": implied, "ruled_out": []})
        baseline_end = self.baseline_end if source.has_window else NO_BASELINE_END
        leader = source.follows and self.model.slots.get(source.follows.input)
        followed = self.reading(leader) if leader else None
        reading = read_input(view, slot, source, baseline_end, followed)
        self._statements[slot.name, view.donor] = reading
        return reading

    def _as_stated(self, view: Timeline, name: str) -> Derived:
        """An input that follows another may rest on a derivation, so it is read afresh."""
        slot = self.model.slots.get(name)
        if slot and not self.model.inputs[slot.input].follows:
            reading = self._stated(view, slot)
        else:
            reading = read_fact(view, name)
        return Derived(reading.values, reading.sources, reading.when)

    def _derive(self, view: Timeline, name: str) -> Derived:
        source = self.model.inputs[name]
        if source.derived is None or self.day_zero.day is None:
            return Derived()
        if view.donor and self.donor.gaps and not self.donor.is_named and source.outside:
            return Derived()  # What could not be read may name another donor.
        if (name, view.donor) not in self._derived:
            shared = self._shared.setdefault(view.donor, {})
            clues = Clues(view, self.diagnoses, name, partial(self._as_stated, view), shared)
            self._derived[name, view.donor] = derive(source.derived, clues)
        return self._derived[name, view.donor]

    @cached_property
    def _views(self) -> list[Timeline]:
        """The chart as it is for each relative who may have been the donor."""
        timeline = self.timeline.without_unnamed_before(self.donor.unnamed_from)
        return list(map(timeline.with_donor, self.donor.possible or [self.donor.person]))


def _timeline(model: Model, chart: Chart, day_zero: DayZero) -> Timeline:
    anchor = model.definition.anchor
    exact_day = None if day_zero.slack else day_zero.day
    return Timeline(
        chart,
        day_zero.calendar,
        day_zero.counted_from or day_zero.calendar.today,
        model.definition.specimens,
        slack=day_zero.slack,
        anchor_date=day_zero.when,
        anchor_events=day_zero.events,
        episode=Episode(
            anchor.date,
            exact_day,
            tuple(day_zero.sources),
            day_zero.after,
            is_plan=day_zero.provisional,
            previous=day_zero.previous,
        ),
        episode_within=anchor.episode_within,
        episode_starts=day_zero.episode_starts,
    )
