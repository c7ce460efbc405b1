"""Chooses among an input's results: the latest, the closest, the worst, or a fact's statement.

Where the record cannot say which result that is (two at the same time, or a vague date), all
that could be are kept, and the input's value is whatever any of them allows.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from heapq import merge
from itertools import chain
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from cds.chart.entries import Entered
from cds.chart.items import Result
from cds.chart.results import Rejected, as_recorded
from cds.chart.timeline import Cutoff, Timeline, Window
from cds.core.values import Value, Values, ends, held, is_exact, union, within
from cds.models.definition import Input


class Candidate(NamedTuple):
    result: Result
    filed: str
    values: Values
    surely_inside: bool


@dataclass(slots=True)
class Picked:
    chosen: list[Candidate] = field(default_factory=list)
    rejected: list[tuple[Result, str]] = field(default_factory=list)


_Rank: TypeAlias = Callable[[float], tuple[float, int]]
_Ranked: TypeAlias = "tuple[tuple[float, float], bool, tuple[float, float], _Place]"
_STANDING = itemgetter(0, 1)

# For each way of picking by time: how good a day is, and whether later in that day is better.
_BY_TIME: dict[str, _Rank] = {
    "latest": lambda day: (day, 1),
    "closest": lambda day: (-2 * abs(day) - (day > 0), -1),
    "fact": lambda day: (day, 1) if day <= 0 else (-1e6 - day, -1),
}


class _Place(NamedTuple):
    """A result, and the days of the window on which it can lie."""

    result: Result
    filed: str
    first: float
    last: float
    surely_inside: bool


def pick(
    timeline: Timeline, name: str, source: Input, window: Window, impossible: Mapping[Value, str]
) -> Picked:
    """`impossible` holds the answers that the rest of the record rules out, each with why."""
    shelf, picked = timeline.shelf(name), Picked()
    if not (shelf.by_day or shelf.loose):
        return picked
    limits = source.range if source.held else None

    def read(result: Result, filed: str, surely_inside: bool) -> Candidate | None:
        try:
            values = timeline.read(name, result, filed)
        except Rejected as rejection:
            picked.rejected.append((result, str(rejection)))
            return None
        if values and limits:
            values = held(values, *limits)
        if values and impossible and not isinstance(result, Entered):
            if all(value in impossible for value in values):
                picked.rejected.append((result, impossible[values[0]]))
            values = tuple(value for value in values if value not in impossible)
        return Candidate(result, filed, values, surely_inside) if values else None

    low, high = window
    cutoff = Cutoff() if source.pick == "fact" else timeline.baseline_ends
    last_day = min(timeline.today, cutoff.latest)
    loose, entered = [], []
    for result, filed in shelf.loose:
        if result.when is None:
            if as_recorded(result.part):
                picked.rejected.append((result, "it has no usable date"))
            continue
        first, last = timeline.days(result.when)
        if source.pick == "fact" and isinstance(result, Entered):
            if first <= timeline.today and timeline.is_this_episode(result.entry.episode):
                entered.append(result)
        elif first <= min(high, last_day) and last >= low:
            inside = low <= first and last <= min(high, cutoff.earliest + timeline.slack)
            loose.append(_Place(result, filed, max(first, low), min(last, high), inside))

    # A clinician's entry for this episode beats whatever the record says of a fact.
    if entered and (entry := read(max(entered, key=_made), name, True)):
        return Picked([entry])
    days = timeline.days_in(shelf, (low, min(high, last_day)))
    if cutoff.earliest < last_day:
        unsure = [day for day in days if day > cutoff.earliest]
        loose += [_Place(*filed, day, day, False) for day in unsure for filed in shelf.by_day[day]]
        days = [day for day in days if day <= cutoff.earliest]
    if rank := _BY_TIME.get(source.pick):
        days.sort(key=rank, reverse=True)
        # Most often one result has the best day to itself.
        if days and not loose and len(best := shelf.by_day[days[0]]) == 1:
            if only := read(*best[0], True):
                return Picked([only], picked.rejected)
            del days[0]
        peak = min(high, last_day + timeline.slack) if source.pick == "latest" else 0
        if timeline.concept(name).entry.yes_prevails:
            rank = partial(_whole_day, rank)
        by_day = (
            [_Place(result, filed, day, day, True) for result, filed in shelf.by_day[day]]
            for day in days
        )
        order = chain.from_iterable(_ranked(places, rank, peak, name) for places in by_day)
        if loose:
            order = chain(
                merge(order, _ranked(loose, rank, peak, name), key=_STANDING, reverse=True)
            )
        contenders = _first_in(order, read)
        # Among results that tie, it is the clinician's that settles the matter.
        if typed := [c for c in contenders if isinstance(c.result, Entered)]:
            contenders = [max(typed, key=lambda candidate: _made(candidate.result))]
    else:
        dated = (read(result, filed, True) for day in days for result, filed in shelf.by_day[day])
        others = (read(place.result, place.filed, place.surely_inside) for place in loose)
        contenders = _worst(list(filter(None, chain(dated, others))), source)

    if any(candidate.surely_inside for candidate in contenders):
        picked.chosen = sorted(contenders, key=lambda candidate: candidate.result.source)
    else:
        vague = "its date is too vague to place it in the window"
        picked.rejected += [(candidate.result, vague) for candidate in contenders]
    return picked


def _whole_day(rank: _Rank, day: float) -> tuple[float, int]:
    """Makes all of a day's results tie, whatever their hour."""
    return rank(day)[0], 0


def _made(result: Result) -> float:
    return result.entry.made if isinstance(result, Entered) else 0


def _ranked(places: list[_Place], rank: _Rank, peak: float, name: str) -> list[_Ranked]:
    """Best first, each with the best and the worst standing that its date allows."""
    ranked = []
    for place in places:
        result, filed, first, last, _ = place
        if isinstance(result.when, datetime) and first == last:
            day, direction = rank(first)
            best = worst = (day, direction * result.when.timestamp())
        else:
            best = (rank(min(max(peak, first), last))[0], math.inf)
            worst = (min(rank(first)[0], rank(last)[0]), -math.inf)
        ranked.append((best, filed == name, worst, place))
    return sorted(ranked, key=_STANDING, reverse=True)


def _first_in(
    order: Iterable[_Ranked], read: Callable[[Result, str, bool], Candidate | None]
) -> list[Candidate]:
    """Reads from the best-placed result down, only until no other could be the one."""
    floor = (-math.inf, -math.inf)
    contenders: list[Candidate] = []
    measured = set()
    for best, direct, worst, (result, filed, _, _, inside) in order:
        if best < floor:
            break
        if not direct and result.when in measured:
            continue  # A measured value beats one worked out from the same sample.
        if candidate := read(result, filed, inside):
            contenders.append(candidate)
            if direct:
                measured.add(result.when)
            if inside:
                floor = max(floor, worst)
    return contenders


def _worst(candidates: list[Candidate], source: Input) -> list[Candidate]:
    """Cuts each result down to the part of it that could be the worst of them all."""
    center, sign = source.center, -1 if source.pick == "lowest" else 1

    def mildest(values: Values) -> float:
        if len(values) == 1 and type(number := values[0]) is float:
            return abs(number - center) if source.pick == "farthest" else number * sign
        stretches = map(ends, values)
        if source.pick == "highest":
            return min(low for low, _ in stretches)
        if source.pick == "lowest":
            return min(-high for _, high in stretches)
        return min(max(low - center, center - high, 0) for low, high in stretches)

    def at_least(values: Values, floor: float) -> Values:
        if is_exact(values):
            return values if mildest(values) >= floor else ()
        if source.pick == "highest":
            return within(values, floor, math.inf)
        if source.pick == "lowest":
            return within(values, -math.inf, -floor)
        below = within(values, -math.inf, center - floor)
        return union([below, within(values, center + floor, math.inf)])

    ranked = [(mildest(c.values), c) for c in candidates if c.surely_inside]
    if not ranked:
        return candidates
    floor = max(badness for badness, _ in ranked)
    # Equally bad results score alike, so one of them stands for all.
    leader = min((c for badness, c in ranked if badness == floor), key=lambda c: c.result.source)
    contenders = [leader]
    for candidate in candidates:
        if candidate is leader or (candidate.surely_inside and is_exact(candidate.values)):
            continue
        rest = at_least(candidate.values, floor)
        if rest and not (is_exact(rest) and mildest(rest) == floor):
            contenders.append(candidate._replace(values=rest))
    return contenders
