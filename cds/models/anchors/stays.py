"""Inpatient stays. A stay is one or more Encounters that follow on from each other.

Hospitals often open a new Encounter at each transfer, and often never close the last one.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple

from cds.chart.dates import Calendar, When, first_day, parse_when
from cds.chart.items import Event, Item
from cds.chart.openmrs import is_contact, is_visit
from cds.chart.resources import Condition, Encounter
from cds.models.anchors.history import Dated, History, Run
from cds.terminology.index import ANY_ENCOUNTER

_UNDER_WAY = ("in-progress", "onleave")


class Stay(NamedTuple):
    encounters: list[Dated]
    last_day: float
    discharge: When | None
    """None if the stay has no recorded end, even if it is too old to count as current."""

    @property
    def admission(self) -> Dated:
        return self.encounters[0]


class Stays:
    """Joins one patient's Encounters into stays. Every list of stays is earliest first."""

    def __init__(self, history: History, most_days_apart: int, unended_lasts: int) -> None:
        self._history = history
        self._most_days_apart = most_days_apart
        self._unended_lasts = unended_lasts
        self._encounters = {event.source: event for event in history.chart.events(ANY_ENCOUNTER)}
        self._has_visits = any(is_visit(event.resource) for event in self._encounters.values())

    def of_class(self, concept: str) -> list[Stay]:
        return self.joined(self._in_order(concept))

    def covering(self, items: Sequence[Item]) -> list[Stay]:
        """The long Encounters, of any class, during which one of the items was recorded.

        This is for systems that give every Encounter the same class, as OpenMRS does.
        """
        history = self._history
        conditions = [item.resource for item in items if isinstance(item.resource, Condition)]
        named = {history.chart.address_of(condition.encounter) for condition in conditions}
        dates = [*(item.when for item in items), *recorded_dates(items)]
        days_by_zone: dict[tzinfo | None, list[int]] = {}

        def covers_an_item(encounter: Dated) -> bool:
            calendar = history.calendar.at(encounter.when)
            if calendar.zone not in days_by_zone:
                days_by_zone[calendar.zone] = sorted(history.day(d, calendar) for d in dates if d)
            days = days_by_zone[calendar.zone]
            first, last = encounter.day, self._last_day(encounter, calendar)
            return encounter.source in named or bisect_left(days, first) < bisect_right(days, last)

        kept: list[Dated] = []
        for encounter in filter(self._may_be_a_stay, self._in_order(ANY_ENCOUNTER)):
            if covers_an_item(encounter) or self._is_transfer(encounter, kept):
                kept.append(encounter)
        return self.joined(kept)

    def joined(self, encounters: list[Dated]) -> list[Stay]:
        runs = self._history.runs(encounters, self._most_days_apart, self._last_day)
        return [Stay(run.members, run.last_day, self._discharge(run)) for run in runs]

    def _discharge(self, run: Run) -> When | None:
        calendar = self._history.calendar.at(run.members[0].when)
        last_ones = (e for e in run.members if self._last_day(e, calendar) == run.last_day)
        return next(filter(None, (self._end(encounter.item) for encounter in last_ones)), None)

    def _is_transfer(self, encounter: Dated, earlier: list[Dated]) -> bool:
        """Whether this is an OpenMRS visit that follows on from one of the earlier ones."""
        item = encounter.item
        if not (earlier and isinstance(item, Event) and is_visit(item.resource)):
            return False
        return len(self.joined([*earlier, encounter])) == len(self.joined(earlier))

    def _in_order(self, concept: str) -> list[Dated]:
        events = self._history.timeline.happened(concept)
        if self._has_visits:
            events = [event for event in events if not self._is_outside_visits(event)]
        return self._history.in_order(events)

    def _is_outside_visits(self, event: Event) -> bool:
        """An OpenMRS contact has no end, so one outside every visit would pass for an open stay."""
        encounter = event.resource
        if not (isinstance(encounter, Encounter) and is_contact(encounter)):
            return False
        return self._history.chart.address_of(encounter.part_of) not in self._encounters

    def _end(self, item: Item) -> When | None:
        """When an Encounter ended, or when one that it is part of did.

        The end of an Encounter in progress is only planned, and does not count.
        """
        ends, seen = [], set()
        event = item if isinstance(item, Event) else None
        while event and isinstance(event.resource, Encounter) and event.source not in seen:
            seen.add(event.source)
            if event.end and event.status not in _UNDER_WAY:
                ends.append(event.end)
            address = self._history.chart.address_of(event.resource.part_of)
            parent = self._encounters.get(address or "")
            event = None if parent and _ended_before(parent, item) else parent
        return min(filter(self._history.calendar.has_come, ends), key=first_day, default=None)

    def _last_day(self, encounter: Dated, calendar: Calendar) -> int:
        """With no end, it lasts `unended_lasts` days, or to its planned end if that is later."""
        if end := self._end(encounter.item):
            return self._history.day(end, calendar.at(encounter.when))
        planned = encounter.item.end if isinstance(encounter.item, Event) else None
        return max(encounter.day + self._unended_lasts, first_day(planned) if planned else 0)

    def _may_be_a_stay(self, encounter: Dated) -> bool:
        """Whether it is still open, or lasted a day. A visit that runs past midnight did not."""
        item, end = encounter.item, self._end(encounter.item)
        if end is None:
            return isinstance(item, Event) and bool(item.end or item.status != "finished")
        if isinstance(end, datetime) and isinstance(encounter.when, datetime):
            return end - encounter.when >= timedelta(days=1)
        return self._last_day(encounter, self._history.calendar) > encounter.day


def recorded_dates(items: Sequence[Item]) -> list[When]:
    """When the Conditions were written down. Symptoms begin at home, but that is done on a ward."""
    conditions = (item.resource for item in items if isinstance(item.resource, Condition))
    return [when for condition in conditions if (when := parse_when(condition.recorded_date))]


def _ended_before(parent: Event, part: Item) -> bool:
    """True, for example, of the emergency visit that an admission is recorded as part of."""
    if parent.end is None or part.when is None:
        return False
    if isinstance(parent.end, datetime) and isinstance(part.when, datetime):
        return parent.end <= part.when
    return first_day(parent.end) < first_day(part.when)


def is_discharged_since(record: Dated, stays: Sequence[Stay]) -> bool:
    def ended_since(stay: Stay) -> bool:
        if isinstance(stay.discharge, datetime) and isinstance(record.when, datetime):
            return stay.discharge >= record.when
        return stay.discharge is not None and stay.last_day >= record.day

    return any(map(ended_since, stays))
