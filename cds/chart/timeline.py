"""A chart as seen from an anchor: everything in days from day 0, and nothing after today."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from datetime import datetime
from typing import NamedTuple, TypeAlias

from cds.chart.chart import Chart, Unread
from cds.chart.entries import Episode
from cds.chart.items import Event, Result
from cds.chart.results import Rejected, read_result
from cds.chart.specimens import is_from, look_up_specimens
from cds.chart.times import Calendar, Days, When
from cds.core.values import Values, between, ends, tidy, union, within
from cds.terminology.index import Concept

# More totals than this at one moment are not one sample's, whatever their time says.
_MOST_IN_A_SAMPLE = 16
_IN_FORCE = ("active", "on-hold", "unknown", "")

Window: TypeAlias = tuple[float, float]
Filed: TypeAlias = tuple[Result, str]
"""A result, and the concept that it is filed under."""


class Shelf(NamedTuple):
    by_day: dict[int, list[Filed]]
    loose: list[Filed]
    """Those that need a closer look: undated, vaguely dated, or entered by a clinician."""


class Cutoff(NamedTuple):
    """The last day whose results count, as early and as late as vague dates allow it to be."""

    earliest: float = math.inf
    latest: float = math.inf


class Timeline:
    """Where day 0 is dated only to a month or year, `day_zero` is the last day that it can be.

    It can then be up to `slack` days earlier, which makes every other day that much vaguer: with
    day 0 in May, 10 June is anything from day 10 to day 40.
    """

    def __init__(
        self, chart: Chart, calendar: Calendar, day_zero: int, specimens: Mapping[str, str]
    ) -> None:
        self.chart = chart
        self.calendar = calendar
        self.day_zero = day_zero
        self.slack = 0
        self.today = calendar.today - day_zero
        self.anchor_events: Sequence[Event] = ()
        """The Procedures and orders that day 0 rests on."""
        self.anchor_date: When | None = None
        """The date that gives day 0, and so is on it however vague it is."""
        self.episode_starts = -math.inf
        """Facts and donor results from before this day belong to an earlier episode."""
        self.baseline_ends = Cutoff()
        """Results from after this day no longer describe the patient at the anchor."""
        self.is_this_episode: Callable[[Episode], bool] = lambda _: True
        self.donor: str | None = None
        """Results that name any other relative are left out."""
        self.gaps: list[str] = []
        self._specimens = specimens
        self._shelves: dict[tuple[str, str | None], Shelf] = {}
        self._samples: dict[str, dict[object, list[Result]]] = {}

    def with_donor(self, person: str | None) -> "Timeline":
        other = copy(self)
        other.donor = person
        return other

    def concept(self, name: str) -> Concept:
        return self.chart.terminology.concepts[name]

    def days(self, when: When) -> tuple[int, int]:
        """The first and last day that `when` can mean. What is on record has already happened."""
        if self.slack and when is self.anchor_date:
            return 0, 0
        first, last = self.calendar.days(when)
        if first != last:
            last = max(first, min(last, self.calendar.today))
        return first - self.day_zero, last - self.day_zero + self.slack

    def date(self, when: When | None) -> str | None:
        return self.calendar.label(when) if when else None

    def shelf(self, name: str) -> Shelf:
        """Every result that can give the concept's value."""
        key = name, self.donor
        if key not in self._shelves:
            entry, shelf = self.concept(name).entry, Shelf(defaultdict(list), [])
            for panel in entry.panels:
                self.chart.require(panel)
            for filed in (name, *entry.also, *([entry.share.percent] if entry.share else ())):
                self._shelve(shelf, filed)
            if name in self._specimens:
                look_up_specimens(self.chart, self.chart.results(name))
            self._shelves[key] = shelf
        return self._shelves[key]

    def _shelve(self, shelf: Shelf, filed: str) -> None:
        """The only step that touches every result, so it does as little as it can."""
        by_day, zone, day_zero = shelf.by_day, self.calendar.zone, self.day_zero
        results = self.chart.results(filed)
        if self.concept(filed).entry.about_donor:
            results = [result for result in results if result.person in (None, self.donor)]
        if self.slack:
            shelf.loose.extend((result, filed) for result in results)
            return
        for result in results:
            when = result.when
            if type(when) is datetime:
                day = (when.astimezone(zone) if zone else when).toordinal()
                by_day[day - day_zero].append((result, filed))
            elif type(when) is Days and when.first == when.last and type(result) is Result:
                by_day[when.first - day_zero].append((result, filed))
            else:
                shelf.loose.append((result, filed))

    def days_in(self, shelf: Shelf, window: Window) -> list[int]:
        """The days in the window, up to today, that have results."""
        low, high = window[0], min(window[1], self.today)
        return [day for day in shelf.by_day if low <= day <= high]

    def read(self, name: str, result: Result, filed: str) -> Values:
        values = read_result(self.concept(filed), result)
        entry = self.concept(name).entry
        if values and (specimens := self._specimens.get(name)):
            fits = is_from(self.chart, result, self.concept(specimens))
            # Where the specimen is unclear, bad news counts and good news does not.
            if fits is False or (fits is None and values == ("no",)):
                wanted = self.concept(specimens).entry.title.lower()
                raise Rejected(f"its specimen is not {'known to be ' * (fits is None)}{wanted}")
        if not (values and entry.share and filed == entry.share.percent):
            return values
        totals = union(found for _, found in self.totals(name, result))
        if not totals:
            total = self.concept(entry.share.of).entry.title.lower()
            raise Rejected(f"it is a percentage, and its sample has no usable {total}")
        assert entry.plausible
        products = (
            between(tidy(percent[0] * total[0] / 100), tidy(percent[1] * total[1] / 100))
            for percent in map(ends, values)
            for total in map(ends, totals)
        )
        return within(union(products), *entry.plausible)

    def totals(self, name: str, percent: Result) -> Iterator[tuple[Result, Values]]:
        """The usable results, from the same sample, that a percentage is a share of."""
        share = self.concept(name).entry.share
        assert share
        if share.of not in self._samples:
            samples = self._samples[share.of] = {}
            for total in self.chart.results(share.of):
                samples.setdefault(_specimen(total), []).append(total)
                samples.setdefault(total.when, []).append(total)
                if not _specimen(total):
                    samples.setdefault((total.when, "no specimen"), []).append(total)
        samples, specimen = self._samples[share.of], _specimen(percent)
        same = samples.get(specimen) if specimen else None
        if not same and percent.when:
            same = samples.get((percent.when, "no specimen") if specimen else percent.when)
        if not same or len(same) > _MOST_IN_A_SAMPLE:
            return
        for total in same:
            try:
                if values := read_result(self.concept(share.of), total):
                    yield total, values
            except Rejected:
                continue

    def falls_in(self, fact: Result | Event, window: Window) -> bool | None:
        """None when its date is too vague, or absent, to tell."""
        if fact.when is None:
            return None
        if self.days(fact.when)[0] > self.today:
            return False
        low, high = window
        stretches, is_ahead = [(fact.when, fact.when)], False
        if isinstance(fact, Event) and fact.schedule:
            # An order counts on its dosing dates, even those to come while it is in force.
            stretches, is_ahead = list(fact.schedule), fact.status in _IN_FORCE
        elif isinstance(fact, Event) and fact.end:
            stretches.append((fact.when, fact.end))
        days = [(self.days(begins), self.days(stops)) for begins, stops in stretches]
        if not is_ahead:
            has_opened = low <= self.today + self.slack
            days = [
                (begins, stops) for begins, stops in days if has_opened and begins[0] <= self.today
            ]
        if any(begins[1] <= high and stops[0] >= low for begins, stops in days):
            return low <= high
        if any(begins[0] <= high and stops[1] >= low for begins, stops in days):
            return None
        return False

    def name_drugs(self, window: Window) -> None:
        """Make sure that no drug used in the window is known only by a reference."""
        unnamed = sorted(
            address
            for address, uses in self.chart.unnamed_drugs.items()
            if any(self.falls_in(use, window) is not False for use in uses)
        )
        if unnamed and not self.chart.is_final:
            raise Unread(unnamed)
        self.gaps += [
            f"{address} is not in the record, so its drug is unknown." for address in unnamed
        ]


def _specimen(result: Result) -> str | None:
    reference = result.resource.specimen and result.resource.specimen.reference
    # A contained Specimen's id means nothing outside its own Observation.
    return None if not reference or reference.startswith("#") else reference
