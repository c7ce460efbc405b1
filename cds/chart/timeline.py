"""A chart seen from one day 0: every date becomes a number of days, and nothing is after today.

A *window* is a first and a last day, both included, such as `(-14, 0)`.

Day 0 may itself be dated only to a month or year. `day_zero` is then the last day that it can be,
and `slack` is how many days earlier it can be. That makes every other day as vague: with day 0
somewhere in May, 10 June is anything from day 10 to day 40.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import TypeAlias

from msgspec import Struct, field
from msgspec.structs import replace

from cds.chart.chart import Chart, Unread
from cds.chart.dates import Calendar, Days, When
from cds.chart.entries import Entered, Episode, is_for_a_plan, planned_donor
from cds.chart.items import Event, Item, Result
from cds.chart.values.measurements import Rejected, read_result
from cds.chart.values.specimens import is_from, look_up_specimens
from cds.core.values import Values, between, ends, tidy, union, within
from cds.terminology.index import Concept

# More totals than this at one moment cannot come from one sample, whatever their times say.
_MOST_TOTALS_IN_A_SAMPLE = 16
_ORDER_IN_FORCE = ("active", "on-hold", "unknown", "")

Window: TypeAlias = tuple[float, float]
Filed: TypeAlias = tuple[Result, str]
"""A result, and the concept that it is filed under.

That can differ from the concept asked for: a lymphocyte percentage can give a lymphocyte count.
"""


class ResultsByDay(Struct, frozen=True):
    on_day: dict[int, list[Filed]]
    others: list[Filed]
    """The results that are undated, dated only to a month or year, or entered by a clinician."""

    @property
    def is_empty(self) -> bool:
        return not (self.on_day or self.others)


class Timeline(Struct, frozen=True):
    chart: Chart
    calendar: Calendar
    day_zero: int
    """As an ordinal, like `date.toordinal()`."""
    specimens: Mapping[str, str]
    """For a result's concept, the list of specimens in which it counts."""
    slack: int = 0
    anchor_date: When | None = None
    """The recorded date that gives day 0. It is on day 0, however vague it is."""
    anchor_events: Sequence[Event] = ()
    """The Procedures and orders that day 0 rests on."""
    episode: Episode | None = None
    episode_within: float = math.inf
    """How many days an entry's day 0 may be from this one, and still be the same episode."""
    episode_starts: float = -math.inf
    """Facts and donor results from before this day belong to an earlier episode."""
    donor: str | None = None
    """The address of one relative. Results that describe any other relative are left out."""
    unnamed_from: float = -math.inf
    """Before this day, a result for "the donor" that names nobody may be another relative's."""

    # Caches. Each holds only what would be worked out again in the same way.
    _by_day: dict[tuple[str, str | None], ResultsByDay] = field(default_factory=dict)
    _samples: dict[str, dict[object, list[Result]]] = field(default_factory=dict)

    @property
    def today(self) -> int:
        return self.calendar.today - self.day_zero

    @property
    def is_of_a_plan(self) -> bool:
        return self.episode is not None and self.episode.is_plan

    def with_donor(self, person: str | None) -> "Timeline":
        return replace(self, donor=person)

    def limited_to(self, window: Window) -> "Timeline":
        """For a step that uses only what is undated or may be in the window.

        It can then do with a search that was bounded by date.
        """
        if not self.chart.days_read:
            return self
        first, last = self.day_zero - self.slack + window[0], self.day_zero + window[1]
        return replace(self, chart=self.chart.limited_to(first, last), _by_day={}, _samples={})

    def without_unnamed_before(self, day: float) -> "Timeline":
        return self if day == -math.inf else replace(self, unnamed_from=day, _by_day={})

    def may_be_anothers(self, result: Result) -> bool:
        """Whether a result for "the donor" may date from when somebody else was meant."""
        if result.person:
            return False
        if planned := planned_donor(result):
            return planned not in self.donor_addresses
        if isinstance(result, Entered) and not is_for_a_plan(result):
            return False
        day = min(self.days(result.when)) if result.when else -math.inf
        return day < self.unnamed_from

    @property
    def donor_addresses(self) -> list[str]:
        return self.chart.family.addresses_of(self.donor)

    def all_of(self, concept: str) -> Sequence[Result]:
        """The results filed under a concept, whatever their dates, but for other relatives'."""
        results = self.chart.results(concept)
        if not self.concept(concept).entry.about_donor:
            return results
        people = None, *self.donor_addresses
        in_own_record = self.chart.family.results(self.donor, concept)
        theirs = [result for result in results if result.person in people]
        if self.donor:
            theirs = [result for result in theirs if not self.may_be_anothers(result)]
        return theirs + in_own_record

    def concept(self, name: str) -> Concept:
        return self.chart.terminology.concepts[name]

    def is_in_episode(self, entered: Entered) -> bool:
        """Whether a clinician made the entry for this transplant, stay, diagnosis or course."""
        episode = self.episode
        return episode is None or episode.is_same(entered.entry.episode, self.episode_within)

    def days(self, when: When) -> tuple[int, int]:
        """The first and last day that `when` can mean.

        What is on record has already happened, so this month cannot mean a day after today.
        """
        if self.slack and when is self.anchor_date:
            return 0, 0
        first, last = self.calendar.days(when)
        if first != last:
            last = max(first, min(last, self.calendar.today))
        return first - self.day_zero, last - self.day_zero + self.slack

    def date(self, when: When | None) -> str | None:
        """The ISO date, as exact as the record has it."""
        return self.calendar.label(when) if when else None

    def happened(self, concept: str) -> list[Event]:
        """The concept's events, without drafts and without those dated after today."""
        events = self.chart.events(concept)
        return [e for e in events if not e.proposed and self.calendar.has_come(e.when)]

    def falls_in(self, item: Item, window: Window) -> bool | None:
        """Whether the item is in the window. None if its date is missing, or too vague to tell."""
        if item.when is None:
            return None
        today, (low, high) = self.today, window
        if self.days(item.when)[0] > today:
            return False
        periods = [(self.days(start), self.days(end)) for start, end in _periods(item, item.when)]
        if not _counts_in_advance(item):
            if low > today + self.slack:
                return False
            periods = [(start, end) for start, end in periods if min(start) <= today]
        if any(max(start) <= high and min(end) >= low for start, end in periods):
            return low <= high
        if any(min(start) <= high and max(end) >= low for start, end in periods):
            return None
        return False

    def unnamed_drugs(self, window: Window) -> tuple[str, ...]:
        """A gap for each Medication that was used in the window, but is missing from the record.

        Such an order could be for any drug. Raises `Unread` while it can still be fetched.
        """
        unnamed = sorted(
            address
            for address, uses in self.chart.unnamed_drugs.items()
            if any(self.falls_in(use, window) is not False for use in uses)
        )
        if unnamed and not self.chart.is_final:
            raise Unread(unnamed)
        return tuple(f"{name} is not in the record, so its drug is unknown." for name in unnamed)

    def results(self, name: str) -> ResultsByDay:
        """Every result that can give the concept's value."""
        key = name, self.donor
        results = self._by_day.get(key)
        if results is None:
            results = self._by_day[key] = self._sort_by_day(name)
        return results

    def _sort_by_day(self, name: str) -> ResultsByDay:
        """This is the only step that touches every result, so it does as little as it can."""
        entry = self.concept(name).entry
        for panel in entry.panels:
            self.chart.require(panel)
        on_day: dict[int, list[Filed]] = defaultdict(list)
        others: list[Filed] = []
        zone, day_zero, is_exact = self.calendar.zone, self.day_zero, not self.slack
        for filed in (name, *entry.also, *([entry.share.percent] if entry.share else ())):
            for result in self.all_of(filed):
                when = result.when
                if is_exact and type(when) is datetime:
                    day = (when.astimezone(zone) if zone else when).toordinal()
                    on_day[day - day_zero].append((result, filed))
                elif is_exact and type(when) is Days and _is_charted_on_one_day(result, when):
                    on_day[when.first - day_zero].append((result, filed))
                else:
                    others.append((result, filed))
        if name in self.specimens:
            look_up_specimens(self.chart, self.chart.results(name))
        return ResultsByDay(on_day, others)

    def days_with_results(self, results: ResultsByDay, window: Window) -> list[int]:
        """Those in the window and not after today, in no particular order."""
        low, high = window[0], min(window[1], self.today)
        return [day for day in results.on_day if low <= day <= high]

    def read(self, name: str, result: Result, filed: str) -> Values:
        """What a result says of the concept `name`. Raises `Rejected` if it cannot be used."""
        values = read_result(self.concept(filed), result)
        if values and name in self.specimens:
            self._check_specimen(name, result, values)
        if values and filed != name:
            share = self.concept(name).entry.share
            if share and filed == share.percent:
                return self._share_of_total(name, result, values)
        return values

    def _check_specimen(self, name: str, result: Result, values: Values) -> None:
        """Where the specimen is unclear, a positive result counts and a negative one does not."""
        specimens = self.concept(self.specimens[name])
        fits, wanted = is_from(self.chart, result, specimens), specimens.entry.title.lower()
        if fits is False:
            raise Rejected(f"its specimen is not {wanted}")
        if fits is None and values == ("no",):
            raise Rejected(f"its specimen is not known to be {wanted}")

    def _share_of_total(self, name: str, percent: Result, percentages: Values) -> Values:
        """For example, 20% lymphocytes of a white count of 5 is a lymphocyte count of 1."""
        entry = self.concept(name).entry
        assert entry.share
        assert entry.plausible
        totals = union(values for _, values in self.totals(name, percent))
        if not totals:
            total = self.concept(entry.share.of).entry.title.lower()
            raise Rejected(f"it is a percentage, and its sample has no usable {total}")
        products = (
            between(tidy(low_share * low_total / 100), tidy(high_share * high_total / 100))
            for low_share, high_share in map(ends, percentages)
            for low_total, high_total in map(ends, totals)
        )
        return within(union(products), *entry.plausible)

    def totals(self, name: str, percent: Result) -> Iterator[tuple[Result, Values]]:
        """The usable results, from the same sample, that a percentage is a share of."""
        share = self.concept(name).entry.share
        assert share
        same_sample = self._same_sample(share.of, percent)
        if len(same_sample) > _MOST_TOTALS_IN_A_SAMPLE:
            return
        for total in same_sample:
            try:
                if values := read_result(self.concept(share.of), total):
                    yield total, values
            except Rejected:
                continue

    def _same_sample(self, concept: str, result: Result) -> Sequence[Result]:
        """The concept's results with the same Specimen, or else the same time and no other one."""
        if concept not in self._samples:
            self._samples[concept] = _by_sample(self.chart.results(concept))
        samples, specimen = self._samples[concept], _specimen(result)
        if specimen and specimen in samples:
            return samples[specimen]
        if result.when is None:
            return ()
        return samples.get((result.when, "no specimen") if specimen else result.when, ())


def _is_charted_on_one_day(result: Result, when: Days) -> bool:
    return when.first == when.last and type(result) is Result


def _periods(item: Item, when: When) -> Sequence[tuple[When, When]]:
    """When an item takes place. For an order with dosing dates, those count, not when placed."""
    if isinstance(item, Event) and item.schedule:
        return item.schedule
    if isinstance(item, Event) and item.end:
        return [(when, when), (when, item.end)]
    return [(when, when)]


def _counts_in_advance(item: Item) -> bool:
    """An order that is in force counts on dosing dates that are still to come."""
    return isinstance(item, Event) and bool(item.schedule) and item.status in _ORDER_IN_FORCE


def _by_sample(results: Sequence[Result]) -> dict[object, list[Result]]:
    samples: dict[object, list[Result]] = {}
    for result in results:
        samples.setdefault(result.when, []).append(result)
        samples.setdefault(_specimen(result) or (result.when, "no specimen"), []).append(result)
    return samples


def _specimen(result: Result) -> str | None:
    reference = result.resource.specimen and result.resource.specimen.reference
    # A contained Specimen's id means nothing outside its own Observation.
    return None if not reference or reference.startswith("#") else reference
