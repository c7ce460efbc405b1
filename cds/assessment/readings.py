"""A reading: what the record says of one input, and how its own results give one."""

import math
from collections.abc import Mapping, Sequence
from datetime import date
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from cds.assessment.picks import Candidate, Objection, pick
from cds.chart.dates import Days, When, parse_when
from cds.chart.entries import Entered
from cds.chart.items import Result
from cds.chart.resources import Valued
from cds.chart.timeline import Timeline
from cds.chart.values.match_grades import grade_in
from cds.chart.values.measurements import as_recorded, flagged, working
from cds.chart.values.reference_ranges import Subject, upper_limits
from cds.core.values import Interval, Value, Values, between, ends, tidy, union
from cds.models.anchors.anchor import BaselineEnd
from cds.models.definition import Input
from cds.models.findings import UnusableResult, find, finding_of
from cds.models.scores.verdict import Slot
from cds.terminology.index import FLAG, SEX, Concept

_JUST_UNDER_ONE = math.nextafter(1, 0)
# What a laboratory's flag says of a result's ratio to its upper limit of normal.
_RATIO_IF_HIGH = Interval(1, 1000)
_RATIO_IF_NOT_HIGH = Interval(0.001, _JUST_UNDER_ONE)


class Reading(Struct, frozen=True):
    values: Values = ()
    """All that the input could be. With none, the record says nothing usable."""
    sources: Sequence[str] = ()
    when: When | None = None
    original: str | None = None
    """The value and unit as the chart has them."""
    derived: str | None = None
    """How the value was worked out, if it was not read straight from a result."""
    measured: Values = ()
    """The result itself, where `values` is its ratio to `upper_limit`."""
    upper_limit: Values = ()
    unusable: Sequence[UnusableResult] = ()
    gaps: tuple[str, ...] = ()
    is_from_derivation: bool = False
    """Whether the input's derivation gave or narrowed the values."""
    author_name: str | None = None


def any_of(readings: Sequence[Reading]) -> Reading:
    """The input of a donor who may be any of several people, given a reading for each of them."""
    if len(readings) == 1:
        return readings[0]
    unusable = [each for reading in readings for each in reading.unusable]
    gaps = tuple(gap for reading in readings for gap in reading.gaps)
    if not all(reading.values for reading in readings):
        return Reading(unusable=unusable, gaps=gaps)
    if all(reading == readings[0] for reading in readings):
        return readings[0]
    return Reading(
        union(reading.values for reading in readings),
        sorted({source for reading in readings for source in reading.sources}),
        derived="from each possible donor",
        unusable=unusable,
        gaps=gaps,
        is_from_derivation=any(reading.is_from_derivation for reading in readings),
    )


def from_results(
    timeline: Timeline,
    slot: Slot,
    source: Input,
    baseline_end: BaselineEnd,
    impossible: Mapping[Value, Objection],
) -> Reading:
    """`impossible` holds the answers that the rest of the record rules out."""
    entry = timeline.concept(slot.input).entry
    opens, closes = slot.days or source.days
    if source.pick == "fact" or entry.about_donor:
        opens = max(opens, timeline.episode_starts)
    timeline = timeline.limited_to((opens, closes))
    picked = pick(timeline, slot.input, source, (opens, closes), baseline_end, impossible)
    if not picked.chosen:
        too_old = _too_old(timeline, slot.input, opens) if source.pick == "fact" else []
        return Reading(unusable=[*picked.unusable, *too_old])

    chosen = picked.chosen
    if entry.yes_prevails:
        chosen = [c for c in chosen if c.values == ("yes",) and c.is_surely_inside] or chosen
    reading = _reading_of(chosen, picked.unusable)
    for candidate in chosen:
        reading = _with_origin(timeline, slot.input, reading, candidate)
    return _over_upper_limit(timeline, reading, chosen) if source.over_upper_limit else reading


def _reading_of(chosen: Sequence[Candidate], unusable: Sequence[UnusableResult]) -> Reading:
    """The input could have any value that one of the chosen results allows."""
    first = chosen[0]
    values = first.values if len(chosen) == 1 else union(each.values for each in chosen)
    sources: dict[str, None] = {}
    originals: dict[str, None] = {}
    for candidate in chosen:
        sources[candidate.result.source] = None
        for part in candidate.result.parts:
            originals[as_recorded(part)] = None
    return Reading(values, [*sources], first.result.when, "; ".join(originals), unusable=unusable)


def _too_old(timeline: Timeline, name: str, opens: float) -> list[UnusableResult]:
    """The last statement from before a fact's window, so that the card can say why it asks."""
    if opens == -math.inf:
        return []
    earlier = find(timeline, finding_of(name, days=(-math.inf, opens - 1))).items
    reason = f"it is from before day {opens:g}"
    return [UnusableResult(item, reason) for item in earlier if isinstance(item, Result)]


def _with_origin(timeline: Timeline, name: str, reading: Reading, chosen: Candidate) -> Reading:
    """Says so if a clinician entered the value, or it was worked out from another result."""
    if chosen.filed == name:
        if isinstance(chosen.result, Entered):
            entry = chosen.result.entry
            sources = [*reading.sources, *entry.documents]
            origin = entry.origin(entry.author)
            return replace(reading, derived=origin, sources=sources, author_name=entry.author_name)
        how = _working(timeline.concept(name), chosen.result.part)
        return replace(reading, derived=how) if how else reading
    reading = replace(reading, derived=f"from {timeline.concept(chosen.filed).entry.title.lower()}")
    share = timeline.concept(name).entry.share
    if not (share and chosen.filed == share.percent):
        return reading
    totals = {total.source: total for total, _ in timeline.totals(name, chosen.result)}
    return replace(
        reading,
        sources=[*reading.sources, *sorted(totals.keys() - reading.sources)],
        original=f"{reading.original} of {as_recorded(totals[min(totals)].part)}",
    )


def _working(concept: Concept, part: Valued) -> str | None:
    if concept.entry.match_grades and (
        grade := grade_in(part, concept.under_code(part.code.coding).grade_units)
    ):
        return f"from the match grade {grade}"
    return working(concept, part)


def _over_upper_limit(timeline: Timeline, reading: Reading, chosen: Sequence[Candidate]) -> Reading:
    """Turns the values into ratios to the upper limit of normal.

    Laboratories' methods differ, so only the result's own limit will do or, failing that, its flag.
    """
    ratios: list[Values] = []
    limits_used: list[Values] = []
    derived = reading.derived
    for candidate in chosen:
        result, concept = candidate.result, timeline.concept(candidate.filed)
        subject = partial(_subject, timeline, result)
        for part in result.parts:
            if limits := upper_limits(concept, part, subject, timeline.concept(SEX)):
                limits_used.append(limits)
                ratios += _ratios(candidate.values, limits)
            elif len(flags := flagged(timeline.concept(FLAG), part)) == 1:
                ratios.append((_RATIO_IF_HIGH if flags == ("high",) else _RATIO_IF_NOT_HIGH,))
                derived = "by the laboratory's flag"
            else:
                reason = "it has neither a usable reference range nor a flag"
                return Reading(unusable=[*reading.unusable, UnusableResult(result, reason)])
    return replace(
        reading,
        values=union(ratios),
        measured=reading.values,
        upper_limit=union(limits_used),
        derived=derived,
    )


def _ratios(values: Values, limits: Values) -> list[Values]:
    def ratio(value: float, limit: float) -> float:
        """Rounding must never lift a value that is under its limit to a ratio of 1."""
        rounded = tidy(value / limit)
        return min(rounded, _JUST_UNDER_ONE) if value < limit else rounded

    return [
        between(ratio(low, limit), ratio(high, limit))
        for low, high in map(ends, values)
        for limit, _ in map(ends, limits)
    ]


def _subject(timeline: Timeline, result: Result) -> Subject:
    """The patient's sex and age on the result's day, which decide which reference range applies."""
    assert result.when
    ages = ages_on(timeline, Days(*timeline.calendar.days(result.when)))
    return Subject(next(iter(gender_as(timeline, SEX)), None), ages)


def gender_as(timeline: Timeline, name: str) -> tuple[str, ...]:
    """`Patient.gender` as answers of the concept `name`."""
    gender = (timeline.chart.patient.gender or "").strip().lower()
    return timeline.concept(name).answer_words.get(gender, ())


def ages_on(timeline: Timeline, days: Days) -> Values:
    """Every age, in completed years, that the patient can have had on one of these days."""
    born = parse_when((timeline.chart.patient.birth_date or "")[:10])
    if not isinstance(born, Days) or born.first > days.last:
        return ()

    def age(birth: int, day: int) -> int:
        start, then = date.fromordinal(birth), date.fromordinal(day)
        is_before_birthday = (then.month, then.day) < (start.month, start.day)
        return max(then.year - start.year - int(is_before_birthday), 0)

    youngest, oldest = age(born.last, days.first), age(born.first, days.last)
    return tuple(map(float, range(youngest, oldest + 1)))
