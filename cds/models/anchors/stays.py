"""Joins Encounters into inpatient stays."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple

from cds.chart.items import Event, Item
from cds.chart.openmrs import is_contact, is_visit
from cds.chart.resources import Condition, Encounter
from cds.chart.times import Calendar, When, first_day, parse_when
from cds.models.anchors.dating import Dated, Dating
from cds.models.definition import AdmissionAnchor
from cds.terminology.index import ANY_ENCOUNTER

_UNDER_WAY = ("in-progress", "onleave")


class Stay(NamedTuple):
    encounters: list[Dated]
    last_day: float
    discharge: When | None
    """None for a stay that has not ended, or that merely lapsed."""


class Stays:
    def __init__(self, spec: AdmissionAnchor, dating: Dating) -> None:
        self._spec, self._dating = spec, dating
        self._encounters = {event.source: event for event in dating.chart.events(ANY_ENCOUNTER)}
        self._has_visits = any(is_visit(event.resource) for event in self._encounters.values())

    def inpatient(self) -> list[Stay]:
        """Earliest first."""
        return self.joined(self._in_order(self._spec.encounter))

    def covering(self, diagnoses: Sequence[Item]) -> list[Stay]:
        """Where a system classes every Encounter alike: the long ones that cover a diagnosis."""
        dating = self._dating
        conditions = [f.resource for f in diagnoses if isinstance(f.resource, Condition)]
        named = {dating.chart.address_of(condition.encounter) for condition in conditions}
        # Symptoms begin at home, so the day it was written down counts as well as its onset.
        times = [*(f.when for f in diagnoses), *(parse_when(c.recorded_date) for c in conditions)]
        days_by_zone: dict[tzinfo | None, list[int]] = {}

        def covers(item: Dated) -> bool:
            calendar = dating.calendar.at(item.when)
            if calendar.zone not in days_by_zone:
                days_by_zone[calendar.zone] = sorted(dating.day(t, calendar) for t in times if t)
            days = days_by_zone[calendar.zone]
            first, last = item.day, self._last_day(item, calendar)
            return item.source in named or bisect_left(days, first) < bisect_right(days, last)

        kept: list[Dated] = []
        for item in filter(self._may_be_a_stay, self._in_order(ANY_ENCOUNTER)):
            if covers(item) or self._is_transfer(item, kept):
                kept.append(item)
        return self.joined(kept)

    def _is_transfer(self, item: Dated, earlier: list[Dated]) -> bool:
        """An OpenMRS visit that follows on from the stay, although it covers no diagnosis."""
        if not (earlier and isinstance(item.fact, Event) and is_visit(item.fact.resource)):
            return False
        return len(self.joined([*earlier, item])) == len(self.joined(earlier))

    def joined(self, encounters: list[Dated]) -> list[Stay]:
        def stay(run: list[Dated], last: float) -> Stay:
            calendar = self._dating.calendar.at(run[0].when)
            ends = (self._end(item.fact) for item in run if self._last_day(item, calendar) == last)
            return Stay(run, last, next(filter(None, ends), None))

        runs = self._dating.runs(encounters, self._spec.same_within, self._last_day)
        return [stay(*run) for run in runs]

    def _in_order(self, concept: str) -> list[Dated]:
        """Where OpenMRS records visits, a contact outside them all would pass for an open stay."""
        events = self._dating.happened(concept)
        if self._has_visits:
            events = [event for event in events if not self._is_outside_visits(event)]
        return self._dating.in_order(events)

    def _is_outside_visits(self, event: Event) -> bool:
        encounter = event.resource
        if not (isinstance(encounter, Encounter) and is_contact(encounter)):
            return False
        return self._dating.chart.address_of(encounter.part_of) not in self._encounters

    def _end(self, fact: Item) -> When | None:
        """An Encounter in progress has at most a planned end, and a part ends with its parent."""
        ends, seen = [], set()
        event = fact if isinstance(fact, Event) else None
        while event and isinstance(event.resource, Encounter) and event.source not in seen:
            seen.add(event.source)
            if event.end and event.status not in _UNDER_WAY:
                ends.append(event.end)
            parent = self._encounters.get(
                self._dating.chart.address_of(event.resource.part_of) or ""
            )
            event = None if parent and _ended_before(parent, fact) else parent
        return min(filter(self._dating.calendar.has_come, ends), key=first_day, default=None)

    def _last_day(self, item: Dated, calendar: Calendar) -> int:
        if end := self._end(item.fact):
            return self._dating.day(end, calendar.at(item.when))
        planned = item.fact.end if isinstance(item.fact, Event) else None
        return max(item.day + self._spec.unended_lasts, first_day(planned) if planned else 0)

    def _may_be_a_stay(self, item: Dated) -> bool:
        """It is open, or spans two days. A visit that only runs past midnight does not."""
        end = self._end(item.fact)
        if end is None:
            return isinstance(item.fact, Event) and bool(
                item.fact.end or item.fact.status != "finished"
            )
        if isinstance(end, datetime) and isinstance(item.when, datetime):
            return end - item.when >= timedelta(days=1)
        return self._last_day(item, self._dating.calendar) > item.day


def _ended_before(parent: Event, part: Item) -> bool:
    """As when an admission is made part of the emergency visit that led to it."""
    if parent.end is None or part.when is None:
        return False
    if isinstance(parent.end, datetime) and isinstance(part.when, datetime):
        return parent.end <= part.when
    return first_day(parent.end) < first_day(part.when)


def discharged_since(record: Dated, stays: Sequence[Stay]) -> bool:
    return any(
        stay.discharge >= record.when
        if isinstance(stay.discharge, datetime) and isinstance(record.when, datetime)
        else stay.last_day >= record.day
        for stay in stays
        if stay.discharge
    )
