"""Gives each input its value: from its own results if there are any, or else derived."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import partial

from cds.assessment.findings import find, latest
from cds.assessment.picking import Candidate, pick
from cds.chart.entries import Entered
from cds.chart.items import Item, Result
from cds.chart.ranges import Subject, upper_limits
from cds.chart.results import as_recorded, flagged
from cds.chart.timeline import Timeline
from cds.chart.times import Days, When, parse_when
from cds.core.values import Interval, Value, Values, between, ends, tidy, union
from cds.models.definition import Finding, Input
from cds.models.verdict import Slot
from cds.terminology.index import FLAG, SEX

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
        ages = ages_on(timeline, Days(timeline.day_zero - timeline.slack, timeline.day_zero))
        born = Reading(ages, [timeline.chart.address]) if ages else Reading()
        if len(born.values) == 1:
            return born
        stated = _from_results(timeline, slot, source.model_copy(update={"pick": "fact"}), {})
        return stated if stated.values or not born.values else born
    against: dict[str, list[Item]] = {}
    impossible: dict[Value, str] = {}
    for finding in source.ruled_out:
        if facts := find(timeline, finding).facts:
            against.setdefault(finding.value, facts)
            what = " or ".join(finding.status) or timeline.concept(finding.concept).entry.title
            why = f"{latest(timeline, facts).source} ({what.lower()}) rules it out"
            impossible.setdefault(finding.value, why)
    reading = _from_results(timeline, slot, source, impossible)
    if reading.values:
        return reading
    derived = _implied(timeline, source) or _follows(source, others)
    if derived is None and source.patient_gender and (sex := _gender(timeline, slot.input)):
        derived = Reading(sex, [timeline.chart.address])
    if derived is None and against:
        derived = _what_is_left(timeline, slot, source, against)
    if derived:
        derived.rejected = reading.rejected
    return derived or reading


def any_of(readings: Sequence[Reading]) -> Reading:
    """An input that could be any of these. It is wholly unknown if one of them is."""
    rejected = [item for reading in readings for item in reading.rejected]
    if not all(reading.values for reading in readings):
        return Reading(rejected=rejected)
    sources = sorted({source for reading in readings for source in reading.sources})
    if all(reading.sources == readings[0].sources for reading in readings):
        return readings[0]
    values = union(reading.values for reading in readings)
    return Reading(values, sources, derived="from each possible donor", rejected=rejected)


def _gender(timeline: Timeline, name: str) -> tuple[str, ...]:
    gender = (timeline.chart.patient.gender or "").strip().lower()
    return timeline.concept(name).answer_words.get(gender, ())


def ages_on(timeline: Timeline, days: Days) -> Values:
    """Every age, in completed years, that the patient can have had on one of these days."""
    born = parse_when((timeline.chart.patient.birth_date or "")[:10])
    if not isinstance(born, Days) or born.first > days.last:
        return ()

    def age(birth: int, day: int) -> int:
        start, then = date.fromordinal(birth), date.fromordinal(day)
        return max(then.year - start.year - ((then.month, then.day) < (start.month, start.day)), 0)

    return tuple(map(float, range(age(born.last, days.first), age(born.first, days.last) + 1)))


def _what_is_left(
    timeline: Timeline, slot: Slot, source: Input, against: Mapping[str, list[Item]]
) -> Reading:
    answers = timeline.concept(slot.input).answers
    left = tuple(answer for answer in source.covers or answers if answer not in against)
    facts = [fact for found in against.values() for fact in found]
    derived = f"the record rules out {' and '.join(answers[answer] for answer in against)}"
    sources = sorted({fact.source for fact in facts})
    return Reading(left, sources, latest(timeline, facts).when, derived=derived)


def _stale(timeline: Timeline, name: str, first_day: float) -> list[tuple[Result, str]]:
    """The last statement from before a fact's window, so that the card can say why it asks."""
    earlier = find(timeline, Finding(concept=name, days=(-math.inf, first_day - 1))).facts
    reason = f"it is from before day {first_day:g}"
    return [(r, reason) for r in earlier if isinstance(r, Result)]


def _from_results(
    timeline: Timeline, slot: Slot, source: Input, impossible: Mapping[Value, str]
) -> Reading:
    entry = timeline.concept(slot.input).entry
    low, high = slot.days or source.days
    if source.pick == "fact" or entry.about_donor:
        low = max(low, timeline.episode_starts)
    picked = pick(timeline, slot.input, source, (low, high), impossible)
    chosen = picked.chosen
    if entry.yes_prevails:
        chosen = [c for c in chosen if c.values == ("yes",) and c.surely_inside] or chosen
    if not chosen:
        if source.pick == "fact" and low > -math.inf:
            picked.rejected += _stale(timeline, slot.input, low)
        return Reading(rejected=picked.rejected)

    reading = Reading(
        chosen[0].values if len(chosen) == 1 else union(c.values for c in chosen),
        list(dict.fromkeys(candidate.result.source for candidate in chosen)),
        chosen[0].result.when,
        "; ".join(dict.fromkeys(as_recorded(part) for c in chosen for part in c.result.parts)),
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


def _subject(timeline: Timeline, result: Result) -> Subject:
    assert result.when
    ages = ages_on(timeline, Days(*timeline.calendar.days(result.when)))
    return Subject(next(iter(_gender(timeline, SEX)), None), ages)


def _over_upper_limit(timeline: Timeline, reading: Reading, chosen: list[Candidate]) -> None:
    """Methods differ, so only the result's own limit, or failing that its flag, can judge it."""
    ratios: list[Values] = []
    tops: list[Values] = []
    for result, filed, values, part in ((*c[:3], part) for c in chosen for part in c.result.parts):
        subject = partial(_subject, timeline, result)
        if limits := upper_limits(timeline.concept(filed), part, subject, timeline.concept(SEX)):
            tops.append(limits)
            for low, high in map(ends, values):
                ratios += [
                    between(_ratio(low, top), _ratio(high, top)) for top, _ in map(ends, limits)
                ]
            continue
        flags = flagged(timeline.concept(FLAG), part)
        if len(flags) != 1:
            reading.rejected.append((result, "it has neither a usable reference range nor a flag"))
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
            days = implied.days[0], min(implied.days[1], timeline.baseline_ends.earliest)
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
