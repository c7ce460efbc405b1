"""Which day it is on the ward, where the site has set no time zone."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta, timezone

from cds.chart.chart import Chart, Unread
from cds.chart.items import Item
from cds.chart.times import Calendar, first_day
from cds.models.model import Model
from cds.terminology.index import PATIENT

EARLIEST_CLOCK = timezone(timedelta(hours=14))
"""No ward's day begins before this one's, so a day that has not begun here has begun nowhere."""


def ward_calendar(model: Model, chart: Chart, now: datetime, diagnoses: Sequence[Item]) -> Calendar:
    """Today in the record's own offset: that of its latest time of day.

    A record with no offset but UTC's tells nothing. A diagnosis that is dated tomorrow in UTC then
    shows that the ward is already there.
    """
    for concepts in (model.screening_concepts, model.deciding_concepts):
        if times := [t for t in _times(chart, concepts) if t <= now]:
            clock = max(times, key=lambda time: (time, time.utcoffset())).tzinfo or UTC
            break
    else:
        clock = UTC
    calendar = Calendar(now, None, clock)
    is_ahead = any(fact.when and first_day(fact.when) > calendar.today for fact in diagnoses)
    return Calendar(now, None, EARLIEST_CLOCK) if is_ahead and clock == UTC else calendar


def _times(chart: Chart, concepts: Iterable[str]) -> list[datetime]:
    times, unread = [], set[str]()
    for concept in set(concepts) - {PATIENT}:
        try:
            times += [fact.when for fact in chart.items(concept) if isinstance(fact.when, datetime)]
        except Unread as more:
            # A part that has failed is for whatever needs it to report.
            unread |= more.parts.difference(chart.failed)
    if unread:
        raise Unread(unread)
    return times
