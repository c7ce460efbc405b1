"""A patient's history, with every date read as one exact day.

Anchors compare days: is this Procedure within a week of that one? A *partial date*, such as
`2026-05` or `2019`, has no one day. So that no anchor has to reason about ranges, reading such a
date raises `PartialDate`. The caller then finds day 0 once for each of the `choices`, and keeps
only what all of them agree on.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from cds.chart.dates import Calendar, Days, When, parse_when
from cds.chart.entries import Entered
from cds.chart.items import Event, Item, Result
from cds.chart.timeline import Timeline
from cds.chart.values.measurements import Rejected, read_result

_BY_DAY = attrgetter("day", "clock", "source")
_BY_CLOCK = attrgetter("clock", "source")


class PartialDate(Exception):
    """A date names only a month or year, and no day has been chosen for it."""

    def __init__(self, when: When) -> None:
        self.when = when


class DayChoice(NamedTuple):
    """Which day each partial date is taken to mean, counted from the start of its month or year.

    With `varied` as `2026-05`, `days_in=9` and `others_days_in=0`, that date means 10 May, and
    every other partial date means its first day.
    """

    varied: When
    days_in: int
    others_days_in: int


class Distances(NamedTuple):
    """The numbers of days at which an anchor's answer can change."""

    between_records: Collection[int]
    before_today: Collection[int] = ()


class Statement(NamedTuple):
    """A result whose value is a date, such as `transplant-date`."""

    result: Result
    date: When


class Dated(NamedTuple):
    """An item, placed on one exact day."""

    day: int
    """As an ordinal."""
    clock: float
    """Its timestamp, or infinity if it has no time of day."""
    source: str
    when: When
    item: Item


class Run(NamedTuple):
    """Items that follow each other closely enough to be one transplant, stay or course."""

    members: list[Dated]
    last_day: float


def all_statements(timeline: Timeline, name: str) -> list[Statement]:
    """The usable results of a date concept, up to today. The date may be still to come."""
    statements, has_come = [], timeline.calendar.has_come
    for result in timeline.chart.results(name):
        try:
            values = read_result(timeline.concept(name), result)
        except Rejected:
            continue
        date = parse_when(str(values[0])) if len(values) == 1 else None
        if date and has_come(result.when):
            statements.append(Statement(result, date))
    return statements


def is_in_advance(calendar: Calendar, statement: Statement) -> bool:
    """Whether the date was still to come when it was stated, so that it was only a plan."""
    stated_on = statement.result.when
    if stated_on is None:
        return not calendar.has_come(statement.date)
    return calendar.days(statement.date)[0] > min(calendar.days(stated_on)[1], calendar.today)


def statements_of(timeline: Timeline, name: str) -> list[Statement]:
    """Those whose date has come. A clinician's entry of a plan never says that it was kept to."""
    calendar = timeline.calendar
    return [
        each
        for each in all_statements(timeline, name)
        if calendar.has_come(each.date)
        and not (isinstance(each.result, Entered) and is_in_advance(calendar, each))
    ]


class History:
    def __init__(
        self,
        timeline: Timeline,
        diagnoses: Sequence[Item],
        statements: Mapping[str, Sequence[Statement]],
        choice: DayChoice | None = None,
        *,
        looking_back: bool,
    ) -> None:
        self.timeline = timeline
        """The chart as seen from today."""
        self.chart = timeline.chart
        self.calendar = timeline.calendar
        self.diagnoses = diagnoses
        """The items that qualify the patient for the model."""
        self.looking_back = looking_back
        """True in a study, where nothing that ended the episode may remove the patient."""
        self._choice = choice
        self._stated_days: list[int] = []
        self.stated: dict[str, Dated] = {}
        """By concept, each date that the record states outright."""
        for name, found in statements.items():
            if winner := self._latest_statement(found):
                self.stated[name] = winner
                if not _is_partial(winner.when):
                    self._stated_days.append(winner.day)

    def day(self, when: When, calendar: Calendar | None = None) -> int:
        """The one day that a date is taken to mean, as an ordinal.

        A stated day settles any partial date that contains it: with `transplant-date` as 10 May,
        a Procedure dated "May" is on 10 May.
        """
        calendar = calendar or self.calendar
        first, last = calendar.days(when)
        if first == last or first > calendar.today:
            return first
        for stated in self._stated_days:
            if first <= stated <= last:
                return stated
        choice = self._choice
        if choice is None:
            raise PartialDate(when)
        # Compared by identity, since two records of the same month need not be of the same day.
        days_in = choice.days_in if when is choice.varied else choice.others_days_in
        return min(first + days_in, last, calendar.today)

    def in_order(self, items: Iterable[Item], calendar: Calendar | None = None) -> list[Dated]:
        """The items that have a date, earliest first."""
        dated = (self._dated(item.when, item, calendar) for item in items if item.when)
        by_day = sorted(dated, key=_BY_DAY)
        # Times written in different offsets can be in one order by date, and another in truth.
        # So the places that timed items hold are filled again, in the order of their timestamps.
        timed = iter(sorted(by_day, key=_BY_CLOCK))
        return [next(timed) if item.clock < math.inf else item for item in by_day]

    def earliest(self, items: Iterable[Item], calendar: Calendar | None = None) -> Dated | None:
        return next(iter(self.in_order(items, calendar)), None)

    def runs(
        self,
        items: Sequence[Dated],
        most_days_apart: int,
        last_day: Callable[[Dated, Calendar], float] = lambda item, _: item.day,
    ) -> list[Run]:
        """Joins items, given in order, into runs. `last_day` says when an item ends.

        A run's first item would be day 0, so its days are counted in that item's time offset.
        """
        runs: list[Run] = []
        for item in items:
            if runs:
                members, end = runs[-1]
                calendar = self.calendar.at(members[0].when)
                member = item._replace(day=self.day(item.when, calendar))
                if member.day - end <= most_days_apart:
                    members.append(member)
                    runs[-1] = Run(members, max(end, member.day, last_day(member, calendar)))
                    continue
            runs.append(Run([item], max(item.day, last_day(item, self.calendar.at(item.when)))))
        return runs

    def _dated(self, when: When, item: Item, calendar: Calendar | None = None) -> Dated:
        clock = when.timestamp() if isinstance(when, datetime) else math.inf
        return Dated(self.day(when, calendar), clock, item.source, when, item)

    def _latest_statement(self, statements: Sequence[Statement]) -> Dated | None:
        """None if there is none, or if the latest ones disagree."""
        if not statements:
            return None
        made = [self._made(statement.result) for statement in statements]
        last = max(made)
        latest = (s for s, when in zip(statements, made, strict=True) if when == last)
        dates = sorted((self._dated(s.date, s.result) for s in latest), key=_BY_DAY)
        return dates[0] if dates[0].day == dates[-1].day else None

    def _made(self, result: Result) -> tuple[float, float]:
        """Orders statements: undated ones first, and clinicians' entries after all others."""
        if isinstance(result, Entered):
            return math.inf, result.entry.made
        if result.when is None:
            return 0, 0
        dated = self._dated(result.when, result)
        return dated.day, dated.clock


def dates_of(items: Iterable[Item]) -> list[When]:
    """When the items began and, for events, ended."""
    dates = [(item.when, item.end if isinstance(item, Event) else None) for item in items]
    return [when for pair in dates for when in pair if when]


def choices(
    varied: When, dates: Iterable[When], calendar: Calendar, distances: Distances
) -> list[DayChoice]:
    """The readings of the partial dates that are worth trying, the two extremes first.

    `dates` are all that the anchor compares. It only ever asks whether two of them are within one
    of its `distances`. So a year need not be tried on all 365 days: only at its two ends, and
    where it passes such a distance from another date.
    """
    spans = [_span(when, calendar) for when in (varied, *(d for d in dates if d is not varied))]
    partial = [span for span in spans if span.first != span.last]
    is_several = len(partial) > 1
    other_days = {day for span in (spans if is_several else spans[1:]) for day in span}
    turning_days = _turning_days(sorted(other_days), calendar.today, distances)
    extremes = 0, max((last - first for first, last in partial), default=0)
    inside = [
        day - first for day in turning_days for first, last in partial if first <= day <= last
    ]
    return [
        DayChoice(varied, days_in, others_days_in)
        for days_in in dict.fromkeys([*extremes, *inside])
        for others_days_in in dict.fromkeys([days_in, *extremes] if is_several else [days_in])
    ]


def _turning_days(days: Sequence[int], today: int, distances: Distances) -> list[int]:
    """Each day that is one of the distances from these days or today, and the days next to it."""
    limits = [
        day + sign * distance
        for distance in distances.between_records
        for day in days
        for sign in (-1, 1)
    ]
    limits += [today - distance for distance in distances.before_today]
    return [day for limit in limits for day in (limit, limit - 1, limit + 1)]


def _span(when: When, calendar: Calendar) -> Days:
    """What is on record has already happened, so a partial date stops at today."""
    first, last = calendar.days(when)
    return Days(first, max(first, min(last, calendar.today)))


def _is_partial(when: When) -> bool:
    return isinstance(when, Days) and when.first != when.last
