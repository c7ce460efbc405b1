"""Which day it is on the ward, where the site has set no time zone."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta, timezone

from cds.chart.chart import Chart, Unread
from cds.chart.dates import Calendar, first_day
from cds.chart.items import Item
from cds.models.model import Model
from cds.terminology.index import PATIENT

EARLIEST_CLOCK = timezone(timedelta(hours=14))
"""The time zone that is furthest ahead. A day that has not begun there has begun nowhere."""


def ward_calendar(model: Model, chart: Chart, now: datetime, diagnoses: Sequence[Item]) -> Calendar:
    """Takes the ward's clock to be the time offset of the record's latest time of day.

    A record that uses only UTC says nothing of the ward's clock. But if it has a diagnosis dated
    tomorrow, the ward must already be in tomorrow.
    """
    for concepts in (model.screening_concepts, model.deciding_concepts):
        if times := [t for t in _times(chart, concepts) if t <= now]:
            clock = max(times, key=lambda time: (time, time.utcoffset())).tzinfo or UTC
            break
    else:
        clock = UTC
    calendar = Calendar(now, None, clock)
    is_ahead = any(item.when and first_day(item.when) > calendar.today for item in diagnoses)
    return Calendar(now, None, EARLIEST_CLOCK) if is_ahead and clock == UTC else calendar


def _times(chart: Chart, concepts: Iterable[str]) -> list[datetime]:
    times, unread = [], set[str]()
    for concept in set(concepts) - {PATIENT}:
        try:
            times += [item.when for item in chart.items(concept) if isinstance(item.when, datetime)]
        except Unread as more:
            # A part that has failed is reported by the step that really needs it.
            unread |= more.parts.difference(chart.failed)
    if unread:
        raise Unread(unread)
    return times
