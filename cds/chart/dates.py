"""FHIR dates and times, and the calendar on which days are counted.

A day is an ordinal, as from `date.toordinal`. A `When` is an exact moment or a run of whole days.
"""

import re
from calendar import monthrange
from collections.abc import Collection
from datetime import UTC, date, datetime, tzinfo
from typing import NamedTuple, TypeAlias

_DATE = re.compile(r"(\d{4})(?:-(\d\d)(?:-(\d\d)(?:[T ].*)?)?)?")
# Systems write year 1 or 9999 for "none".
FIRST_YEAR, LAST_YEAR = 1850, 2199
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


class Days(NamedTuple):
    """A date with no usable time of day: one day, or all of a month or year, as ordinals."""

    first: int
    last: int


When: TypeAlias = datetime | Days


def parse_when(text: str | None) -> When | None:
    """`2026-05` gives all of May. A time that is malformed or has no offset gives its day."""
    if not text:
        return None
    if len(text) > 10:
        try:
            moment = datetime.fromisoformat(text)
            if moment.tzinfo is not None and FIRST_YEAR <= moment.year <= LAST_YEAR:
                return moment
        except ValueError:
            pass
    match = _DATE.fullmatch(text.strip())
    if not match or not FIRST_YEAR <= int(match[1]) <= LAST_YEAR:
        return None
    year = int(match[1])
    try:
        first = date(year, int(match[2] or 1), int(match[3] or 1))
        month = int(match[2] or 12)
        last = date(year, month, int(match[3] or monthrange(year, month)[1]))
    except ValueError:
        return None
    return Days(first.toordinal(), last.toordinal())


def first_day(when: When) -> int:
    """The first day that it can mean, on the clock that it was written in."""
    return when.first if isinstance(when, Days) else when.toordinal()


def spanning(times: Collection[When | None]) -> When | None:
    """One date, as vague as it must be to allow each of these. None if any is undated."""
    if len(set(times)) == 1:
        return next(iter(times))
    if None in times:
        return None
    days: list[int] = []
    for when in filter(None, times):
        days += when if isinstance(when, Days) else [when.toordinal()]
    return Days(min(days), max(days))


def iso(day: int) -> str:
    return date.fromordinal(day).isoformat()


def readable(iso_date: str) -> str:
    """`2026-05-05` as `5 May 2026`, which no country misreads."""
    year, *rest = iso_date.split("-")
    month = [_MONTHS[int(rest[0]) - 1]] if rest else []
    return " ".join([*(day.lstrip("0") for day in rest[1:]), *month, year])


class Calendar:
    """Counts days in one time zone. With no zone, each time counts in its own offset.

    `as_of` is a day or a moment. For a moment, "today" is the day that it then is in the zone or,
    with no zone, in `clock`. The host's own zone is never used.
    """

    __slots__ = ("as_of", "today", "zone")

    def __init__(self, as_of: date, zone: tzinfo | None, clock: tzinfo = UTC) -> None:
        self.as_of = as_of
        self.zone = zone
        local = as_of.astimezone(zone or clock) if isinstance(as_of, datetime) else as_of
        self.today = local.toordinal()

    def at(self, when: When | None) -> "Calendar":
        """This calendar, in the offset of `when` unless its zone is already settled."""
        if self.zone is None and isinstance(when, datetime):
            return Calendar(self.as_of, when.tzinfo)
        return self

    def days(self, when: When) -> tuple[int, int]:
        """The first and last day that `when` can mean."""
        if isinstance(when, Days):
            return when
        day = (when.astimezone(self.zone) if self.zone else when).toordinal()
        return day, day

    def has_come(self, when: When | None) -> bool:
        """False for anything dated after the as-of day."""
        return when is None or self.days(when)[0] <= self.at(when).today

    def label(self, when: When) -> str:
        """The ISO date, as exact as the record is."""
        first, last = self.days(when)
        if first == last:
            return iso(first)
        return iso(first)[: len("YYYY-MM") if last - first < 31 else len("YYYY")]
