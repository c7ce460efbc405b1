"""Gives an input its value. The first of these that says anything counts:

1. the input's own results, and clinicians' entries;
2. a finding that implies a value (`implied`), as a dose of a drug implies that it was given;
3. another input's value (`follows`), as a donor who is the mother is female;
4. the Patient's gender (`patient_gender`);
5. the answers that are left once findings have ruled others out (`ruled_out`).

At signing, a drug that is being ordered comes before them all, as it is the latest word.

If that leaves the input open, its derivation has a say: see `derived_inputs.py`.
"""

import math

from msgspec import Struct
from msgspec.structs import replace

from cds.assessment.picks import Objection
from cds.assessment.readings import Reading, ages_on, from_results, gender_as
from cds.chart.dates import Days, readable
from cds.chart.items import Item
from cds.chart.timeline import Timeline
from cds.core.values import Value, Values, union, within
from cds.models.anchors.anchor import NO_BASELINE_END, BaselineEnd
from cds.models.definition import Input
from cds.models.findings import find, latest
from cds.models.scores.verdict import Slot


class _RuledOut(Struct, frozen=True):
    """By answer, the items that rule it out, and the reason in words."""

    items: dict[str, list[Item]] = {}
    reasons: dict[Value, Objection] = {}
    gaps: tuple[str, ...] = ()


_NOTHING_RULED_OUT = _RuledOut()
_AS_A_FACT = Input(pick="fact")


def read_input(
    timeline: Timeline,
    slot: Slot,
    source: Input,
    baseline_end: BaselineEnd = NO_BASELINE_END,
    followed: Reading | None = None,
) -> Reading:
    """`followed` is the reading of the input that this one `follows`, if it does."""
    if source.pick == "age":
        return _age(timeline, slot, source)
    ruled_out = _ruled_out(timeline, source) if source.ruled_out else _NOTHING_RULED_OUT
    own = from_results(timeline, slot, source, baseline_end, ruled_out.reasons)
    if own.values and (drafted := _implied_by_drafts(timeline, source)):
        return drafted if drafted.values != own.values else own
    if own.values:
        return replace(own, gaps=ruled_out.gaps) if ruled_out.gaps else own
    implied = _implied(timeline, source, baseline_end)
    derived = (
        (implied if implied.values else None)
        or _following(source, followed)
        or _from_gender(timeline, slot, source)
        or _what_is_left(timeline, slot, source, ruled_out)
        or own
    )
    return replace(derived, unusable=own.unusable, gaps=ruled_out.gaps + implied.gaps)


def read_fact(timeline: Timeline, name: str) -> Reading:
    """What the record states of a concept that need not be one of the model's inputs."""
    return read_input(timeline, Slot(name, name), _AS_A_FACT)


def covered_values(source: Input, values: Values) -> Values:
    """Those of an input's possible values for which the model applies."""
    if source.covers is not None:
        return tuple(value for value in values if value in source.covers)
    return within(values, *source.covers_range) if source.covers_range else values


def rules_out(source: Input, reading: Reading) -> bool:
    return bool(reading.values) and not covered_values(source, reading.values)


def _age(timeline: Timeline, slot: Slot, source: Input) -> Reading:
    """From the birth date. A stated age is used only where that allows more than one age."""
    ages = ages_on(timeline, Days(timeline.day_zero - timeline.slack, timeline.day_zero))
    from_birth = Reading(ages, [timeline.chart.address])
    if len(ages) == 1:
        return from_birth
    as_a_fact = source.model_copy(update={"pick": "fact"})
    stated = from_results(timeline, slot, as_a_fact, NO_BASELINE_END, {})
    return from_birth if ages and not stated.values else stated


def _ruled_out(timeline: Timeline, source: Input) -> _RuledOut:
    items: dict[str, list[Item]] = {}
    reasons: dict[Value, Objection] = {}
    gaps: tuple[str, ...] = ()
    for finding in source.ruled_out:
        found = find(timeline, finding)
        gaps += found.gaps
        if found.items and finding.value not in items:
            what = " or ".join(finding.status) or timeline.concept(finding.concept).entry.title
            last = latest(timeline, found.items)
            items[finding.value] = list(found.items)
            day = timeline.days(last.when)[1] if last.when else -math.inf
            on = f" of {readable(date)}" if (date := timeline.date(last.when)) else ""
            reasons[finding.value] = Objection(f"the record{on} ({what.lower()}) rules it out", day)
    return _RuledOut(items, reasons, gaps)


def _implied(timeline: Timeline, source: Input, baseline_end: BaselineEnd) -> Reading:
    """If findings imply different values, the input could be any of them."""
    reading = Reading()
    for finding in source.implied:
        opens, closes = finding.days
        if baseline_end.earliest < closes:
            finding = finding.model_copy(update={"days": (opens, baseline_end.earliest)})
        found = find(timeline, finding)
        reading = replace(reading, gaps=reading.gaps + found.gaps)
        if found.items:
            reading = replace(
                reading,
                values=union([reading.values, (finding.value,)]),
                sources=sorted({*reading.sources, *(item.source for item in found.items)}),
                when=latest(timeline, found.items).when,
                derived=f"from a {timeline.concept(finding.concept).entry.kind} record",
            )
    return reading


def _implied_by_drafts(timeline: Timeline, source: Input) -> Reading | None:
    """For a planned transplant a drug counts whatever its dates, as today is not the real day 0."""
    chart = timeline.chart
    for finding in source.implied if chart.drafts else ():
        if timeline.concept(finding.concept).entry.kind != "drug":
            continue
        is_undated = timeline.is_of_a_plan
        items = chart.events(finding.concept) if is_undated else find(timeline, finding).items
        if drafts := sorted(chart.drafts.intersection(item.source for item in items)):
            return Reading((finding.value,), drafts, derived="from the order being signed")
    return None


def _following(source: Input, followed: Reading | None) -> Reading | None:
    if not (source.follows and followed and len(followed.values) == 1):
        return None
    (leading,) = followed.values
    value = source.follows.values.get(str(leading))
    if value is None:
        return None
    return Reading((value,), followed.sources, followed.when, derived=f"implied by {leading}")


def _from_gender(timeline: Timeline, slot: Slot, source: Input) -> Reading | None:
    answers = gender_as(timeline, slot.input) if source.patient_gender else ()
    return Reading(answers, [timeline.chart.address]) if answers else None


def _what_is_left(
    timeline: Timeline, slot: Slot, source: Input, ruled_out: _RuledOut
) -> Reading | None:
    """For example, a patient who has relapsed before is in a second or later remission."""
    if not ruled_out.items:
        return None
    answers = timeline.concept(slot.input).answers
    items = [item for found in ruled_out.items.values() for item in found]
    return Reading(
        tuple(answer for answer in source.covers or answers if answer not in ruled_out.items),
        sorted({item.source for item in items}),
        latest(timeline, items).when,
        derived=f"the record rules out {' and '.join(answers[name] for name in ruled_out.items)}",
    )
