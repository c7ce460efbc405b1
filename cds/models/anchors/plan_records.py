"""The records that say that a transplant is still to come.

A *plan record* is an order for a transplant, a Procedure in preparation, or a transplant date that
was stated in advance. One that was written before a transplant took place is *fulfilled* by it.
"""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from cds.chart.dates import Calendar, When
from cds.chart.entries import Entered
from cds.chart.items import Event, Item
from cds.chart.resources import ServiceRequest
from cds.chart.timeline import Timeline
from cds.models.anchors.history import all_statements, is_in_advance

_IN_PREPARATION = "preparation"
_STANDING = ("active", "")
_CARRIED_OUT = "completed"
_AFTER_ANY_TIME = 1e10


class PlanRecord(NamedTuple):
    item: Item
    written: float
    """The day on which it was made, or minus infinity if it does not say."""
    due: When | None
    """When the transplant is to take place."""

    @property
    def due_by(self) -> When | None:
        """The end of the period in which it is to take place, if one is given."""
        return (self.item.end if isinstance(self.item, Event) else None) or self.due

    @property
    def moment(self) -> tuple[float, float]:
        """When it was made, as exactly as it says. A day with no time is later than any time."""
        when = self.item.when
        if isinstance(self.item, Entered):
            return self.written, self.item.entry.made + _AFTER_ANY_TIME
        return self.written, when.timestamp() if isinstance(when, datetime) else _AFTER_ANY_TIME

    @property
    def is_carried_out(self) -> bool:
        """Whether an order says so itself. That does not tell on which day."""
        return isinstance(self.item, Event) and self.item.status == _CARRIED_OUT

    @property
    def is_in_preparation(self) -> bool:
        """Unlike an order, which is often left active, this says that it has not taken place."""
        return isinstance(self.item, Event) and self.item.status == _IN_PREPARATION

    def is_fulfilled_by(self, calendar: Calendar, day: float) -> bool:
        """Whether it was written by that day or, if it was written afterwards, names no later."""
        return self.written <= day or bool(self.due and calendar.days(self.due)[0] <= day)

    def is_older_than(self, calendar: Calendar, days: int) -> bool:
        """Counted from the date that it names or, with none, from when it was written."""
        counts_from = calendar.days(self.due_by)[1] if self.due_by else self.written
        return -math.inf < counts_from < calendar.today - days


def plan_records(
    from_today: Timeline, order: str, procedures: Sequence[str], date: str
) -> list[PlanRecord]:
    """Those of the given concepts, however old, ending with the one that has the last word."""
    found = [
        *_orders(from_today, order),
        *_preparations(from_today, procedures),
        *_dates_in_advance(from_today, date),
    ]
    return sorted(found, key=lambda record: (record.moment, record.item.source))


def last_word_on_the_date(calendar: Calendar, records: Sequence[PlanRecord]) -> PlanRecord | None:
    """A date that had passed when the plan was renewed is void."""
    dated, last = next((each for each in reversed(records) if each.due), None), records[-1]
    if dated and dated.due_by and not last.due and calendar.days(dated.due_by)[1] < last.written:
        return None
    return dated


def _day(calendar: Calendar, when: When | None) -> float:
    """Nothing on record was written after today, whichever day it is dated by."""
    return min(calendar.days(when)[0], calendar.today) if when else -math.inf


def _orders(from_today: Timeline, concept: str) -> Iterator[PlanRecord]:
    calendar = from_today.calendar
    for order in from_today.chart.events(concept):
        assert isinstance(order.resource, ServiceRequest)
        # An order that does not say when it was written is dated by when it is due.
        exists_yet = not order.resource.authored_on or calendar.has_come(order.when)
        is_over = order.status == _CARRIED_OUT and calendar.has_come(order.due)
        if exists_yet and not order.proposed and (order.status in _STANDING or is_over):
            yield PlanRecord(order, _day(calendar, order.when), order.due)


def _preparations(from_today: Timeline, concepts: Sequence[str]) -> Iterator[PlanRecord]:
    events = {event.source: event for name in concepts for event in from_today.chart.events(name)}
    for event in events.values():
        if event.status == _IN_PREPARATION:
            yield PlanRecord(event, _day(from_today.calendar, event.when), event.when)


def _dates_in_advance(from_today: Timeline, concept: str) -> Iterator[PlanRecord]:
    calendar = from_today.calendar
    for statement in all_statements(from_today, concept):
        if is_in_advance(calendar, statement):
            result = statement.result
            yield PlanRecord(result, _day(calendar, result.when), statement.date)
