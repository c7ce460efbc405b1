"""Exact days for the anchor functions, even from a record whose dates are vague."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from cds.chart.entries import Entered
from cds.chart.items import Event, Item
from cds.chart.results import Rejected, read_result
from cds.chart.timeline import Timeline
from cds.chart.times import Calendar, Days, When, parse_when

_AFTER_ANY_DAY = 10**7


@dataclass(slots=True)
class Anchor:
    day: int | None
    """Day 0 as an ordinal; None when the record qualifies but gives no day 0."""
    calendar: Calendar
    sources: list[str]
    since: int | None = None
    """With no day 0, the day of the qualifying record."""
    asks: str | None = None
    """An input without which it is unsure that the model applies."""
    planned: bool = False
    label: str | None = None
    """What day 0 is, where it is not the model's usual anchor."""
    episode_starts: float = -math.inf
    notes: list[str] = field(default_factory=list)
    firm: bool = True
    lead: str | None = None
    after: str | None = None
    """For an illness that has come back, the record of the time before."""
    is_past: bool = False
    """The model's period is over, and only a late event still has its card."""
    is_assumed: bool = False
    """Day 0 is only the day on which the diagnosis was written down."""
    events: Sequence[Event] = ()
    """The records of the treatment, stay or diagnosis that it rests on."""
    when: When | None = None
    """The date that gives day 0."""
    slack: int = 0
    """How many days earlier than `day` it can be, where it is dated only to a month or year."""


class Dated(NamedTuple):
    """Sorts by time, then by source, so that the order of entries never matters."""

    day: int
    clock: float
    source: str
    when: When
    fact: Item


class Dating:
    """Reads each partial date, such as `2019`, as one exact day.

    The first one that it meets is taken `step` days into its month or year, and any others
    `others` days into theirs. The caller finds day 0 again for each of the `alternatives`.
    """

    def __init__(self, timeline: Timeline, step: int, others: int, *, looking_back: bool) -> None:
        self.looking_back = looking_back
        self.timeline = timeline
        """The chart as seen from today."""
        self.chart = timeline.chart
        self.calendar = timeline.calendar
        self._step = step
        self._others = others
        self._partial: list[tuple[When, Days]] = []
        self._exact: set[int] = set()
        self._stated: list[int] = []

    def alternatives(
        self, distances: Collection[int], from_today: Collection[int]
    ) -> list[tuple[int, int]]:
        """The steps between which day 0 is found in the same way, the two ends first.

        An anchor only asks whether two days are within one of its `distances` of each other, or a
        day within one of `from_today`. So a year needs trying at its ends, and where it passes
        such a distance from another record.
        """
        if not self._partial:
            return []
        spans = [span for _, span in self._partial]
        is_several = len(spans) > 1
        marks = self._exact | ({day for span in spans for day in span} if is_several else set())
        turns = [
            mark + sign * far for far in distances for mark in sorted(marks) for sign in (-1, 1)
        ]
        turns += [self.calendar.today - far for far in from_today]
        inner = (
            day - first
            for turn in turns
            for first, last in spans
            for day in (turn, turn - 1, turn + 1)
            if first <= day <= last
        )
        ends = 0, max(last - first for first, last in spans)
        steps = dict.fromkeys([*ends, *inner])
        return [
            (step, others) for step in steps for others in (step, *(ends if is_several else ()))
        ]

    def day(self, when: When, calendar: Calendar | None = None) -> int:
        calendar = calendar or self.calendar
        first, last = calendar.days(when)
        if first == last or first > calendar.today:
            self._exact.add(first)
            return first
        if stated := [day for day in self._stated if first <= day <= last]:
            return stated[0]
        last = min(last, calendar.today)
        # By identity: two records with the same month need not mean the same day.
        if not any(when is seen for seen, _ in self._partial):
            self._partial.append((when, Days(first, last)))
        return min(first + (self._step if when is self._partial[0][0] else self._others), last)

    def _dated(self, when: When, fact: Item, calendar: Calendar | None = None) -> Dated:
        clock = when.timestamp() if isinstance(when, datetime) else math.inf
        return Dated(self.day(when, calendar), clock, fact.source, when, fact)

    def in_order(self, facts: Iterable[Item], calendar: Calendar | None = None) -> list[Dated]:
        """Those that have a date, earliest first."""
        dated = (self._dated(fact.when, fact, calendar) for fact in facts if fact.when)
        by_day = sorted(dated, key=lambda item: item[:3])
        # Times written in different offsets can be in one order by date and another in fact.
        timed = iter(sorted(by_day, key=lambda item: item[1:3]))
        return [next(timed) if item.clock < math.inf else item for item in by_day]

    def runs(
        self,
        items: Sequence[Dated],
        gap: int,
        last_day: Callable[[Dated, Calendar], float] = lambda item, _: item.day,
    ) -> list[tuple[list[Dated], float]]:
        """Runs of items with at most `gap` days between them, and the day on which each ends.

        A run's first item would be its anchor, so its days are counted in that item's offset.
        """
        joined: list[tuple[list[Dated], float]] = []
        for item in items:
            if joined:
                run, end = joined[-1]
                calendar = self.calendar.at(run[0].when)
                member = item._replace(day=self.day(item.when, calendar))
                if member.day - end <= gap:
                    run.append(member)
                    joined[-1] = run, max(end, member.day, last_day(member, calendar))
                    continue
            joined.append(([item], max(item.day, last_day(item, self.calendar.at(item.when)))))
        return joined

    def happened(self, concept: str) -> list[Event]:
        events = self.chart.events(concept)
        return [e for e in events if not e.proposed and self.calendar.has_come(e.when)]

    def stated(self, name: str) -> Dated | None:
        """A date given outright. The latest statement wins, and settles partial dates around it."""
        statements = []
        for result in self.chart.results(name):
            try:
                values = read_result(self.chart.terminology.concepts[name], result)
            except Rejected:
                continue
            value = parse_when(str(values[0])) if len(values) == 1 else None
            if value and self.calendar.has_come(value) and self.calendar.has_come(result.when):
                made = self._dated(result.when, result)[:2] if result.when else (0, 0.0)
                if isinstance(result, Entered):
                    made = _AFTER_ANY_DAY, result.entry.made
                statements.append((made, self._dated(value, result)))
        if not statements:
            return None
        last = max(made for made, _ in statements)
        winners = sorted((d for made, d in statements if made == last), key=lambda d: d[:3])
        if winners[0].day != winners[-1].day:
            return None
        when = winners[0].when
        if not isinstance(when, Days) or when.first == when.last:
            self._stated.append(winners[0].day)
        return winners[0]

    def anchor_at(self, dated: Dated, others: Sequence[Dated | Item] = ()) -> Anchor:
        sources = dict.fromkeys([dated.source, *sorted(item.source for item in others)])
        facts = (item.fact if isinstance(item, Dated) else item for item in (dated, *others))
        events = [fact for fact in facts if isinstance(fact, Event)]
        return Anchor(
            dated.day, self.calendar.at(dated.when), list(sources), events=events, when=dated.when
        )

    def unanchored(self, facts: Sequence[Item], asks: str) -> Anchor:
        dated = self.in_order(facts)
        calendar = self.calendar.at(dated[0].when if dated else None)
        since = dated[0].day if dated else None
        sources = sorted({fact.source for fact in facts})
        events = [fact for fact in facts if isinstance(fact, Event)]
        return Anchor(None, calendar, sources, since, asks, events=events)
