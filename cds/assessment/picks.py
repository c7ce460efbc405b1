"""Chooses among an input's results, by the definition's `pick`.

| pick     | the result that counts                                                |
|----------|-----------------------------------------------------------------------|
| latest   | the last one in the window                                            |
| closest  | the one nearest to day 0; of two equally near, the earlier            |
| fact     | a clinician's entry; else the last up to day 0; else the first after  |
| highest  | the largest number                                                    |
| lowest   | the smallest number                                                   |
| farthest | the number farthest from the input's `center`                         |

Sometimes the record cannot say which result that is: two have the same time, or one has a vague
date. Then all that could be the one are kept, and the input's value is whatever any of them allows.

A fact that was entered while the transplant was only planned is less final than other entries. It
must lie in the window, and it gives way to whatever the record says on a later day.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from heapq import merge
from itertools import chain
from operator import attrgetter, neg, pos
from typing import NamedTuple, TypeAlias, cast

from msgspec import Struct
from msgspec.structs import replace

from cds.chart.entries import Entered, is_for_a_plan
from cds.chart.items import Result
from cds.chart.timeline import ResultsByDay, Timeline, Window
from cds.chart.values.measurements import Rejected, as_recorded
from cds.core.values import Interval, Value, Values, held, is_exact, union, within
from cds.models.anchors.anchor import BaselineEnd
from cds.models.definition import Input
from cds.models.findings import UnusableResult


class _Placed(Struct, gc=False):
    """A result, and the first and last day of the window on which it can lie."""

    result: Result
    filed: str
    first: float
    last: float
    is_surely_inside: bool = True


class Candidate(Struct, gc=False):
    """A result that was read. It has no `values` if it says nothing, or cannot be used."""

    result: Result
    filed: str
    """The concept that the result is filed under."""
    is_surely_inside: bool
    """False if its date is so vague that it may be outside the window."""
    values: Values = ()
    why_unusable: str | None = None


class Picked(Struct, gc=False):
    chosen: Sequence[Candidate] = ()
    unusable: Sequence[UnusableResult] = ()


class Objection(NamedTuple):
    """Why the rest of the record rules an answer out."""

    reason: str
    day: float
    """The day of the latest record that does."""


_BY_SOURCE = attrgetter("result.source")
_Reader: TypeAlias = Callable[[_Placed], Candidate]


def pick(
    timeline: Timeline,
    name: str,
    source: Input,
    window: Window,
    baseline_end: BaselineEnd,
    impossible: Mapping[Value, Objection],
) -> Picked:
    """`impossible` holds the answers that the rest of the record rules out."""
    results = timeline.results(name)
    if results.is_empty:
        return Picked()
    read = partial(_read, timeline, name, source.range if source.held else None, impossible)

    may_be_entered = source.pick == "fact" and results.others
    entries = _latest_entry(timeline, name, results, read) if may_be_entered else []
    standing = entries if entries and entries[0].values else []
    if standing:
        entered_on = day_entered_for_plan(timeline, standing[0].result)
        if entered_on is None:
            return Picked(standing)
        if entered_on < window[0]:
            standing = []
        else:
            window = entered_on + 1, window[1]

    days, vague = _in_window(timeline, results, source, window, baseline_end)
    if source.pick in _PREFERENCES:
        looked_at = _read_by_time(timeline, name, source.pick, results, days, vague, read)
        contenders = _entry_breaks_tie([each for each in looked_at if each.values])
    else:
        looked_at = [read(place) for day in days for place in _on_day(results, day)]
        looked_at += map(read, vague)
        contenders = _worst([each for each in looked_at if each.values], source)
    picked = _picked(contenders, _unusable(results, entries + looked_at))
    return Picked(picked.chosen or standing, picked.unusable)


def day_entered_for_plan(timeline: Timeline, result: Result) -> int | None:
    """None unless the result is an entry that was made while the transplant was only planned."""
    return timeline.days(result.when)[0] if result.when and is_for_a_plan(result) else None


def _picked(contenders: list[Candidate], unusable: list[UnusableResult]) -> Picked:
    """The contenders count only if at least one of them is surely in the window."""
    for candidate in contenders:
        if candidate.is_surely_inside:
            return Picked(sorted(contenders, key=_BY_SOURCE), unusable)
    reason = "its date is too vague to place it in the window"
    return Picked((), unusable + [UnusableResult(each.result, reason) for each in contenders])


def _read(
    timeline: Timeline,
    name: str,
    limits: Window | None,
    impossible: Mapping[Value, Objection],
    place: _Placed,
) -> Candidate:
    """A value beyond `limits` is moved onto them."""
    result, why_unusable = place.result, None
    try:
        values = timeline.read(name, result, place.filed)
    except Rejected as rejection:
        values, why_unusable = (), str(rejection)
    if limits and values:
        values = held(values, *limits)
    if impossible and isinstance(result, Entered):
        # A clinician overrules the record, but a plan cannot overrule what happened after it.
        entered_on = day_entered_for_plan(timeline, result)
        since = math.inf if entered_on is None else entered_on
        impossible = {value: why for value, why in impossible.items() if why.day > since}
    if values and impossible:
        possible = tuple(value for value in values if value not in impossible)
        values, why_unusable = possible, None if possible else impossible[values[0]].reason
    return Candidate(result, place.filed, place.is_surely_inside, values, why_unusable)


def _unusable(results: ResultsByDay, looked_at: list[Candidate]) -> list[UnusableResult]:
    unusable = []
    for result, _ in results.others:
        if result.when is None and as_recorded(result.part):
            unusable.append(UnusableResult(result, "it has no usable date"))
    for candidate in looked_at:
        if candidate.why_unusable:
            unusable.append(UnusableResult(candidate.result, candidate.why_unusable))
    return unusable


def _latest_entry(
    timeline: Timeline, name: str, results: ResultsByDay, read: _Reader
) -> list[Candidate]:
    """The last entry for this episode, if any. For a fact, it beats whatever the record says."""
    entries = [
        result
        for result, _ in results.others
        if isinstance(result, Entered)
        and result.when
        and min(timeline.days(result.when)) <= timeline.today
        and timeline.is_in_episode(result)
    ]
    return [read(_Placed(max(entries, key=_made), name, 0, 0))] if entries else []


def _entry_breaks_tie(contenders: list[Candidate]) -> list[Candidate]:
    if len(contenders) < 2:
        return contenders
    entered = [each for each in contenders if isinstance(each.result, Entered)]
    return [max(entered, key=lambda each: _made(each.result))] if entered else contenders


def _made(result: Result) -> float:
    return result.entry.made if isinstance(result, Entered) else 0


def _on_day(results: ResultsByDay, day: int, is_surely_inside: bool = True) -> list[_Placed]:
    filed = results.on_day[day]
    return [_Placed(result, concept, day, day, is_surely_inside) for result, concept in filed]


def _in_window(
    timeline: Timeline,
    results: ResultsByDay,
    source: Input,
    window: Window,
    baseline_end: BaselineEnd,
) -> tuple[list[int], list[_Placed]]:
    """The days whose results are surely in the window, and every other result that may be."""
    opens, closes = window
    last_possible = min(closes, timeline.today, baseline_end.latest)
    last_sure = min(closes, baseline_end.earliest + timeline.slack)
    vague = []
    for result, filed in results.others:
        if result.when is None or (source.pick == "fact" and isinstance(result, Entered)):
            continue
        first, last = timeline.days(result.when)
        if first <= last_possible and last >= opens:
            is_sure = opens <= first and last <= last_sure
            vague.append(_Placed(result, filed, max(first, opens), min(last, closes), is_sure))
    days = []
    for day in timeline.days_with_results(results, (opens, last_possible)):
        if day <= last_sure:
            days.append(day)
        else:
            vague += _on_day(results, day, is_surely_inside=False)
    return days, vague


# Picking by time. A *rank* says how good a result's time is, and a smaller rank is better.

_DayRank: TypeAlias = tuple[float, float]
_Rank: TypeAlias = tuple[_DayRank, float]
"""The day's rank, and then the rank of the time within that day."""


def _latest_first(day: float) -> _DayRank:
    return 0, -day


def _closest_first(day: float) -> _DayRank:
    is_after_day_zero = day > 0
    return abs(day), is_after_day_zero


def _up_to_day_zero_first(day: float) -> _DayRank:
    """Day 0, -1, -2 and so on, and only then day 1, 2 and so on."""
    is_after_day_zero = day > 0
    return is_after_day_zero, abs(day)


class _Preference(NamedTuple):
    rank_day: Callable[[float], _DayRank]
    ideal_day: float
    later_wins_until: float
    """Up to this day, the later of one day's results is better. After it, the earlier is."""


_PREFERENCES = {
    "latest": _Preference(_latest_first, ideal_day=math.inf, later_wins_until=math.inf),
    "closest": _Preference(_closest_first, ideal_day=0, later_wins_until=-math.inf),
    "fact": _Preference(_up_to_day_zero_first, ideal_day=0, later_wins_until=0),
}


class _Ranked(Struct, gc=False):
    """A result, with the best and the worst rank that its date allows."""

    best: _Rank
    is_indirect: bool
    """True if it is of another concept, from which the input's value is worked out."""
    worst: _Rank
    place: _Placed


_BEST_FIRST = attrgetter("best", "is_indirect")


def _read_by_time(
    timeline: Timeline,
    name: str,
    pick: str,
    results: ResultsByDay,
    days: list[int],
    vague: list[_Placed],
    read: _Reader,
) -> list[Candidate]:
    """Reads the results best first. A day's results are ranked only when they are reached."""
    preference = _PREFERENCES[pick]
    if days and not vague:
        # Usually the best day has one result, which can be used. Then nothing needs ranking.
        first, *same_day = _on_day(results, min(days, key=preference.rank_day))
        if not same_day and (candidate := read(first)).values:
            return [candidate]
    # Where any "yes" of a day beats that day's "no", the hour makes no difference.
    hours_count = not timeline.concept(name).entry.yes_prevails

    def ranked(places: list[_Placed]) -> list[_Ranked]:
        return sorted([_rank(p, name, preference, hours_count) for p in places], key=_BEST_FIRST)

    best_days_first = sorted(days, key=preference.rank_day)
    exact = chain.from_iterable(ranked(_on_day(results, day)) for day in best_days_first)
    order = merge(exact, ranked(vague), key=_BEST_FIRST) if vague else exact
    return _read_until_settled(order, read)


def _rank(place: _Placed, name: str, preference: _Preference, hours_count: bool) -> _Ranked:
    rank_day, first, last, when = preference.rank_day, place.first, place.last, place.result.when
    if isinstance(when, datetime) and first == last:
        time = when.timestamp() if hours_count else 0
        best = worst = rank_day(first), -time if first <= preference.later_wins_until else time
    else:
        # With no time of day, it could be before or after any other result of its day.
        best_day = min(max(preference.ideal_day, first), last)
        best = rank_day(best_day), -math.inf
        worst = max(rank_day(first), rank_day(last)), math.inf
    return _Ranked(best, place.filed != name, worst, place)


def _read_until_settled(order: Iterable[_Ranked], read: _Reader) -> list[Candidate]:
    """Reads from the best result down, until a usable one surely beats all the rest."""
    looked_at = []
    to_beat: _Rank | None = None
    measured_at = set()
    for ranked in order:
        if to_beat and ranked.best > to_beat:
            break
        when = ranked.place.result.when
        if ranked.is_indirect and when in measured_at:
            continue  # A measured value beats one that is worked out from the same sample.
        looked_at.append(candidate := read(ranked.place))
        if candidate.values and not ranked.is_indirect:
            measured_at.add(when)
        if candidate.values and candidate.is_surely_inside:
            to_beat = min(to_beat or ranked.worst, ranked.worst)
    return looked_at


# Picking the worst number. A number's *severity* is larger the worse it is.


class _Severity(NamedTuple):
    of: Callable[[float], float]
    mildest_number: float
    at_least: Callable[[float], list[Window]]
    """The stretches of numbers that have a given severity or more."""

    def least(self, values: Values) -> float:
        """The severity that a result has at the very least: 5 for a highest value of ">5"."""
        least = math.inf
        for value in values:
            if isinstance(value, Interval):
                value = min(max(self.mildest_number, value.low), value.high)
            if (severity := self.of(cast(float, value))) < least:
                least = severity
        return least

    def worse_part(self, values: Values, floor: float) -> Values:
        """The values that could be worse than a result whose severity is `floor`."""
        part = union(within(values, *stretch) for stretch in self.at_least(floor))
        return () if is_exact(part) and self.least(part) <= floor else part


def _severity(source: Input) -> _Severity:
    if source.pick == "highest":
        return _Severity(pos, -math.inf, lambda floor: [(floor, math.inf)])
    if source.pick == "lowest":
        return _Severity(neg, math.inf, lambda floor: [(-math.inf, -floor)])
    center = source.center
    return _Severity(
        lambda number: abs(number - center),
        center,
        lambda floor: [(-math.inf, center - floor), (center + floor, math.inf)],
    )


def _worst(candidates: list[Candidate], source: Input) -> list[Candidate]:
    """The result that is surely worst, and whatever part of any other could be worse still.

    For the highest of 7 and "<10", that is 7, and 7 to 10.
    """
    severity = _severity(source)
    rated = [(severity.least(each.values), each) for each in candidates]
    floor = max([least for least, each in rated if each.is_surely_inside], default=None)
    if floor is None:
        return candidates
    # Equally bad results score alike, so one of them stands for all.
    worst = (each for least, each in rated if least == floor and each.is_surely_inside)
    leader = min(worst, key=_BY_SOURCE)
    contenders = [leader]
    for least, each in rated:
        if is_exact(each.values):
            if least > floor:  # It is worse, but may be outside the window.
                contenders.append(each)
        elif each is not leader and (part := severity.worse_part(each.values, floor)):
            contenders.append(replace(each, values=part))
    return contenders
