"""An assessment in plain sentences, for cards and pages alike.

Whatever depends on the kind of score is worded by the score itself. Nothing here is escaped, so a
caller must escape these sentences for its own format.
"""

import re
from collections.abc import Sequence
from datetime import date

from cds.advice.plain_words import (
    counted,
    highest_in_life,
    named,
    short_date,
    stage_phrase,
    without_addresses,
)
from cds.assessment.assessment import Assessment, InputValue, Rejection
from cds.chart.dates import iso, readable
from cds.core.markdown import listed
from cds.core.values import extent
from cds.models.model import Model
from cds.models.phrases import number_text, with_unit, written_unit
from cds.terminology.index import DONOR

MOST_ASKS = 3
"""A card asks for no more things than this."""
_A_CENTURY = 36_500
UNNAMED_USER = "a clinician"
_BY_HAND = re.compile(r"(?P<verb>entered|confirmed) by \S*(?P<whence>.*)")
_LONGEST_REMARK = 6  # In words, of what a card's table says about how a value came to be known.
LONGEST_SUMMARY = 139
"""CDS Hooks requires a card's summary to have fewer than 140 characters."""


def summary(model: Model, assessment: Assessment) -> str:
    """The answer in one line, after any news that leads it: the fullest wording that fits."""
    if event := assessment.outcome:
        on = f" on {readable(event.date)}" if event.date else ""
        return f"{event.event.rstrip('.')}: {event.text}{on}"[:LONGEST_SUMMARY]
    lead = f"{assessment.lead}. " if assessment.lead else ""
    return after_lead(lead, _wordings(model, assessment))


def after_lead(lead: str, wordings: Sequence[str]) -> str:
    """The lead, and the first of the wordings that fits in a summary with it."""
    for wording in wordings:
        if len(lead + wording) <= LONGEST_SUMMARY:
            return lead + wording
    # Where there is too much news for one line, the tier is kept and the news is cut.
    shortest = wordings[-1]
    room = LONGEST_SUMMARY - len(shortest) - len("… ")
    return f"{lead[:room]}… {shortest}" if room > 0 else shortest[:LONGEST_SUMMARY]


def _wordings(model: Model, assessment: Assessment) -> list[str]:
    """The ways to state the tier, or that there is none, from the fullest to the shortest."""
    if assessment.tier:
        headline, text = _headline(model, assessment), meaning(model, assessment)
        return [f"{headline}: {text}", headline] if text else [headline]
    start = f"{model.definition.short_title} cannot be stated yet"
    diagnosis, confirmation = assessment.diagnosis, model.definition.population.confirmed_by
    if diagnosis and diagnosis.only_text and confirmation in assessment.deciding:
        question = f"{model.definition.short_title}: does this model apply?"
        return [f"{question} {diagnosis.title} is recorded only as text", question, start]
    if not wanted(assessment):
        later = listed([named(model, name) for name in assessment.not_yet_known])
        return [f"{start}: it depends on {later}, not known until day 0", start]
    names, needs = [named(model, name) for name in wanted(assessment)], []
    for count in range(min(len(names), MOST_ASKS), 0, -1):
        verb = "first needs" if count < len(names) else "needs"
        needs.append(f"{start}: {verb} {'; '.join(names[:count])}")
    if any(proposal.input in wanted(assessment) for proposal in assessment.proposed):
        needs = [*(f"{text}. The chart has a value to confirm" for text in needs), *needs]
    return [*needs, start]


def wanted(assessment: Assessment) -> list[str]:
    """All that is worth asking for, in the order to ask.

    Whether the model applies comes first, and then who the donor is. Next is any input that the
    chart's text would settle the tier with, and then the rest from the most decisive.
    """
    if assessment.tier:
        return assessment.later_missing
    effects = [(each.input, each.if_confirmed) for each in assessment.proposed]
    settling = [name for name, effect in effects if effect != "incomplete"]
    doubts = [*assessment.doubts, *(n for n, effect in effects if effect == "not-applicable")]
    donor = [DONOR] * (DONOR in assessment.deciding)
    rest = (name for name in assessment.deciding if name not in assessment.settled_by_donor)
    doubts = [name for name in doubts if name not in assessment.settled_by_donor]
    return list(dict.fromkeys([*doubts, *donor, *settling, *rest]))


def asks(assessment: Assessment) -> list[str]:
    return wanted(assessment)[:MOST_ASKS]


def _headline(model: Model, assessment: Assessment) -> str:
    headline = model.definition.tiers[assessment.tier or ""].headline
    if stage := assessment.stage:
        if dates := [value.date for value in assessment.inputs.values() if value.date]:
            headline += f" as of {readable(max(dates))} ({model.stages[stage].label})"
        else:
            headline += f" {stage_phrase(model, stage)}"
    headline += at_day_zero(model, assessment)
    marks = ["provisional"] * assessment.provisional + ["borderline"] * assessment.borderline
    return f"{headline} ({', '.join(marks)})" if marks else headline


def meaning(model: Model, assessment: Assessment) -> str:
    """What the tier means for the patient, such as `25% within a year`."""
    if assessment.tier is None:
        return ""
    score = model.definition.score
    return score.meaning(model, assessment.tier, scores_of(assessment), assessment.stage)


def crowded_out(model: Model, assessment: Assessment) -> str:
    """The tier and its meaning, if there was no room for the meaning in the summary."""
    text = meaning(model, assessment)
    return "" if text in summary(model, assessment) else f"{_headline(model, assessment)}: {text}."


def at_day_zero(model: Model, assessment: Assessment) -> str:
    """Words such as ` at diagnosis`, to follow a tier that is too old to guide a decision."""
    day = assessment.anchor.day if assessment.anchor else None
    is_old = day is not None and day > model.definition.firm_until
    return f" at {model.definition.anchor.label}" if is_old else ""


def missing_but_settled(*answers: tuple[Model, Assessment], most: int | None = None) -> str:
    """For bounded tiers: what is missing, with the range that was assumed for each number.

    With `most`, it names only so many, and only ranges that are narrower than any result can be.
    """
    ranges: dict[str, str] = {}
    are_all_to_come = True
    for model, found in answers:
        for name in found.missing if found.status == "bounded" else ():
            if name not in found.narrowed:
                title = named(model, name)
                ranges[title] = ranges.get(title) or _assumed_range(model, name, bool(most))
                are_all_to_come = are_all_to_come and name in found.not_yet_known
    if not ranges:
        return ""
    titles = sorted(ranges, key=lambda title: not ranges[title])
    texts = [title + ranges[title] for title in titles[:most]]
    if rest := titles[len(texts) :]:
        texts.append(f"{len(rest)} more" + " in the ranges studied" * bool(ranges[rest[0]]))
    holds = "the tier holds in these ranges" if any(ranges.values()) else "cannot change the tier"
    return f"{'Not yet known' if are_all_to_come else 'Missing'}, but {holds}: {'; '.join(texts)}."


def _assumed_range(model: Model, name: str, only_narrow: bool) -> str:
    slot = model.slots.get(name)
    if slot is None or model.concept(slot.input).entry.plausible is None:
        return ""
    source, (low, high) = model.inputs[slot.input], extent(model.when_missing[slot.input])
    if only_narrow and (source.held or source.over_upper_limit or not source.range):
        return ""
    if source.over_upper_limit:
        return f" ({low:g} to {high:,g} times its upper limit)" if source.range else " (any value)"
    concept = model.concept(slot.input)
    span = f"{number_text(low)} to {number_text(highest_in_life(concept, high))}"
    return f" ({with_unit(span, concept)})"


def window(model: Model, assessment: Assessment, name: str) -> str:
    """The dates on which a result counts for an input, such as `6 Mar to 5 May`."""
    slot, anchor = model.slots.get(name), assessment.anchor
    if not (slot and anchor and anchor.date and model.inputs[slot.input].has_window):
        return ""
    opens, closes = slot.days or model.inputs[slot.input].days
    if assessment.baseline_ended is not None:
        closes = min(closes, assessment.baseline_ended)
    day_zero = date.fromisoformat(anchor.date).toordinal()
    first, last = (
        short_date(iso(day_zero + int(day)), assessment.as_of) if abs(day) < _A_CENTURY else ""
        for day in (opens, closes)
    )
    if first and last:
        return f"{first} to {last}"
    return f"from {first}" if first else last and f"up to {last}"


def timing(model: Model, assessment: Assessment) -> str:
    anchor, label = assessment.anchor, model.definition.anchor.label
    if anchor is None or anchor.date is None:
        return ""
    if anchor.planned_for:
        return f"Planned for {readable(anchor.planned_for)}."
    if anchor.planned:
        return "Treatment is planned, so today counts as day 0."
    return f"Day {anchor.day:+} from {anchor.label or label} on {readable(anchor.date)}."


def scores_of(assessment: Assessment) -> tuple[float, ...]:
    """The score, or the two ends of its range. Empty if the assessment has neither."""
    return (assessment.score,) if assessment.score is not None else assessment.score_range or ()


def course(model: Model, assessment: Assessment) -> str:
    """The tier at each stage so far, once there is more than one."""
    steps = (f"{model.stages[s.stage].label} {s.tier or 'unsettled'}" for s in assessment.course)
    return f"Course: {', then '.join(steps)}." if len(assessment.course) > 1 else ""


def value_text(model: Model, name: str, value: InputValue, in_brief: bool = False) -> str:
    """A value with whatever is needed to check it against the chart."""
    text, remarks = value.text, []
    if value.band and model.definition.score.shows_input_bands and not in_brief:
        remarks.append(value.band)
    if value.upper_limit:
        remarks.append(f"upper limit {value.upper_limit:g}")
    if value.derived:
        remarks.append(_origin(value.derived, value.author_name, in_brief))
    if value.original and is_capped(model, name, value):
        text = value.original
        remarks.append(f"scored as {value.text}" + ", the model's limit" * (not in_brief))
    elif value.converted and not in_brief:
        remarks.append(f"recorded as {written_unit(value.original)}")
    return f"{text} ({'; '.join(remarks)})" if remarks else text


def _origin(derived: str, author_name: str | None, in_brief: bool) -> str:
    """Who entered a value, or how it was worked out."""
    is_long = in_brief and len(without_addresses(derived).split()) > _LONGEST_REMARK
    if by_hand := _BY_HAND.fullmatch(derived):
        whence = "" if is_long else by_hand["whence"]
        return f"{by_hand['verb']} by {author_name or UNNAMED_USER}{whence}"
    if is_long:
        return "worked out"
    return without_addresses(derived) if in_brief else derived


def is_capped(model: Model, name: str, value: InputValue) -> bool:
    """Whether it lay beyond the range that the model takes, and is scored as that limit."""
    slot = model.slots.get(name)
    source = slot and model.inputs[slot.input]
    return bool(value.converted and source and source.held and value.value in (source.range or ()))


def rejection_text(model: Model, rejection: Rejection) -> str:
    on = f" on {readable(rejection.date)}" if rejection.date else ""
    value = f' "{rejection.original}"' if rejection.original and not rejection.is_code else ""
    reason = without_addresses(rejection.reason)
    return f"Not used: {named(model, rejection.input)}{value}{on}, because {reason}."


def gap_text(gaps: Sequence[str], most: int = 3) -> str:
    """The first `most` different gaps in the record, and a count of the rest."""
    texts = list(dict.fromkeys(gaps))
    if more := len(texts[most:]):
        texts[most:] = [f"{counted(more, 'more part')} of the record could not be read."]
    return f"{' '.join(texts)} This could have changed the answer." if texts else ""
