"""Gives each input its value: from its own results if there are any, or else derived."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

from cds.assessment.findings import find, latest
from cds.assessment.picking import Candidate, pick
from cds.assessment.timeline import Timeline
from cds.chart.entries import Entered
from cds.chart.facts import Result
from cds.chart.ranges import Subject, upper_limits
from cds.chart.results import as_recorded, flagged
from cds.chart.times import Days, When, parse_when
from cds.models.definition import Input
from cds.models.verdict import Slot
from cds.terminology.index import FLAG
from cds.values import Interval, Values, between, ends, tidy, union

_UNDER_ONE = math.nextafter(1, 0)


@dataclass(slots=True)
class Reading:
    """What the record says of one input. With no `values`, it says nothing usable."""

    values: Values = ()
    sources: list[str] = field(default_factory=list)
    when: When | None = None
    original: str | None = None
    derived: str | None = None
    measured: Values = ()
    """The result itself, where `values` is its ratio to `upper_limit`."""
    upper_limit: Values = ()
    rejected: list[tuple[Result, str]] = field(default_factory=list)


def read_input(
    timeline: Timeline, slot: Slot, source: Input, others: Mapping[str, Reading]
) -> Reading:
    if source.pick == "age":
        born = _age(timeline)
        if len(born.values) == 1:
            return born
        stated = _from_results(timeline, slot, source.model_copy(update={"pick": "fact"}))
        return stated if stated.values or not born.values else born
    reading = _from_results(timeline, slot, source)
    if reading.values:
        return reading
    derived = _implied(timeline, source) or _follows(source, others)
    if derived is None and source.patient_gender:
        gender = (timeline.chart.patient.gender or "").strip().lower()
        if answers := timeline.concept(slot.input).answer_words.get(gender):
            derived = Reading(answers, [timeline.chart.address])
    if derived:
        derived.rejected = reading.rejected
    return derived or reading


def _age(timeline: Timeline) -> Reading:
    born = parse_when((timeline.chart.patient.birth_date or "")[:10])
    if not isinstance(born, Days) or born.first > timeline.day_zero:
        return Reading()
    then = date.fromordinal(timeline.day_zero)
    ages = (
        (float(max(then.year - day.year - ((then.month, then.day) < (day.month, day.day)), 0)),)
        for day in map(date.fromordinal, born)
    )
    return Reading(union(ages), [timeline.chart.address])


def _from_results(timeline: Timeline, slot: Slot, source: Input) -> Reading:
    entry = timeline.concept(slot.input).entry
    low, high = slot.days or source.days
    if source.pick == "fact" or entry.about_donor:
        low = max(low, timeline.episode_starts)
    if source.pick != "fact":
        high = min(high, timeline.baseline_ends)
    picked = pick(timeline, slot.input, source, (low, high))
    chosen = picked.chosen
    if entry.yes_prevails:
        chosen = [c for c in chosen if c.values == ("yes",) and c.surely_inside] or chosen
    if not chosen:
        return Reading(rejected=picked.rejected)

    reading = Reading(
        chosen[0].values if len(chosen) == 1 else union(c.values for c in chosen),
        list(dict.fromkeys(candidate.result.source for candidate in chosen)),
        chosen[0].result.when,
        "; ".join(dict.fromkeys(as_recorded(candidate.result.part) for candidate in chosen)),
        rejected=picked.rejected,
    )
    for candidate in chosen:
        if isinstance(candidate.result, Entered):
            reading.derived = f"entered by {candidate.result.entry.author}"
        if candidate.filed != slot.input:
            reading.derived = f"from {timeline.concept(candidate.filed).entry.title.lower()}"
        if entry.share and candidate.filed == entry.share.percent:
            totals = {
                total.source: total for total, _ in timeline.totals(slot.input, candidate.result)
            }
            reading.sources += sorted(totals.keys() - reading.sources)
            reading.original = f"{reading.original} of {as_recorded(totals[min(totals)].part)}"
    if source.over_upper_limit:
        _over_upper_limit(timeline, reading, chosen)
    return reading


def _over_upper_limit(timeline: Timeline, reading: Reading, chosen: list[Candidate]) -> None:
    """Methods differ, so only the result's own limit, or failing that its flag, can judge it."""
    ratios: list[Values] = []
    tops: list[Values] = []
    for result, filed, values, _ in chosen:
        if limits := upper_limits(
            timeline.concept(filed), result.part, Subject(None, ()), timeline.concept("sex")
        ):
            tops.append(limits)
            for low, high in map(ends, values):
                ratios += [
                    between(_ratio(low, top), _ratio(high, top)) for top, _ in map(ends, limits)
                ]
            continue
        flags = flagged(timeline.concept(FLAG), result.part)
        if len(flags) != 1:
            reading.rejected.append((result, "it has neither a reference range nor a flag"))
            reading.values = ()
            return
        ratios.append((Interval(1, 1000) if flags == ("high",) else Interval(0.001, _UNDER_ONE),))
        reading.derived = "by the laboratory's flag"
    reading.upper_limit = union(tops)
    reading.measured, reading.values = reading.values, union(ratios)


def _ratio(value: float, limit: float) -> float:
    return min(tidy(value / limit), _UNDER_ONE) if value < limit else tidy(value / limit)


def _implied(timeline: Timeline, source: Input) -> Reading | None:
    reading = None
    for implied in source.implied:
        if source.pick != "fact":
            days = implied.days[0], min(implied.days[1], timeline.baseline_ends)
            implied = implied.model_copy(update={"days": days})
        if facts := find(timeline, implied).facts:
            reading = reading or Reading()
            reading.values = union([reading.values, (implied.value,)])
            reading.sources = sorted({*reading.sources, *(fact.source for fact in facts)})
            reading.when = latest(timeline, facts).when
            reading.derived = f"from a {timeline.concept(implied.concept).entry.kind} record"
    return reading


def _follows(source: Input, others: Mapping[str, Reading]) -> Reading | None:
    other = source.follows and others.get(source.follows.input)
    if not (source.follows and other and len(other.values) == 1):
        return None
    value = source.follows.values.get(str(other.values[0]))
    if value is None:
        return None
    return Reading((value,), other.sources, other.when, derived=f"implied by {other.values[0]}")
