"""An assessment in plain sentences, for cards and pages alike.

Whatever depends on the kind of score is worded by the score itself. Nothing here is escaped, so a
caller must escape these sentences for its own format.
"""

from functools import partial

from cds.assessment.assessment import Assessment, InputValue, Rejection
from cds.chart.dates import readable
from cds.core.values import extent
from cds.models.model import Model
from cds.models.phrases import inline, number_text, with_unit
from cds.models.scores.verdict import Grounds

LONGEST_SUMMARY = 139
"""CDS Hooks requires a card's summary to have fewer than 140 characters."""


def summary(model: Model, assessment: Assessment) -> str:
    """The answer in one line, after any news that leads it: the fullest wording that fits."""
    if event := assessment.outcome:
        on = f" on {readable(event.date)}" if event.date else ""
        return f"{event.event.rstrip('.')}: {event.text}{on}"[:LONGEST_SUMMARY]
    lead = f"{assessment.lead}. " if assessment.lead else ""
    wordings = _wordings(model, assessment)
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
        headline, meaning = _headline(model, assessment), _meaning(model, assessment)
        return [f"{headline}: {meaning}", headline] if meaning else [headline]
    start = f"{model.definition.short_title} cannot be stated yet"
    diagnosis, confirmation = assessment.diagnosis, model.definition.population.confirmed_by
    if diagnosis and diagnosis.only_text and confirmation in assessment.deciding:
        question = f"{model.definition.short_title}: does this model apply?"
        return [f"{question} {diagnosis.title} is recorded only as text", question, start]
    names = [inline(model.label(name)) for name in assessment.deciding]
    needs = [f"{start}: needs {_first(names, count)}" for count in (3, 2, 1)]
    if any(proposal.input in assessment.deciding for proposal in assessment.proposed):
        needs = [*(f"{text}. The chart has a value to confirm" for text in needs), *needs]
    return [*needs, start]


def _first(names: list[str], count: int) -> str:
    rest = [f"{len(names) - count} more"] if len(names) > count else []
    return "; ".join(names[:count] + rest)


def _headline(model: Model, assessment: Assessment) -> str:
    headline = model.definition.tiers[assessment.tier or ""].headline
    if assessment.stage:
        dates = [value.date for value in assessment.inputs.values() if value.date]
        on = f" as of {readable(max(dates))}" if dates else ""
        headline += f"{on} ({model.stages[assessment.stage].label})"
    headline += at_day_zero(model, assessment)
    return f"{headline} (borderline)" if assessment.borderline else headline


def _meaning(model: Model, assessment: Assessment) -> str:
    """What the tier means for the patient, such as `25% within a year`."""
    if assessment.tier is None:
        return ""
    score = model.definition.score
    return score.meaning(model, assessment.tier, scores_of(assessment), assessment.stage)


def crowded_out(model: Model, assessment: Assessment) -> str:
    """The tier and its meaning, if leading news left no room for the meaning in the summary."""
    meaning = _meaning(model, assessment) if assessment.lead else ""
    if meaning in summary(model, assessment):
        return ""
    return f"{_headline(model, assessment)}: {meaning}."


def at_day_zero(model: Model, assessment: Assessment) -> str:
    """Words such as ` at diagnosis`, to follow a tier that is too old to guide a decision."""
    day = assessment.anchor.day if assessment.anchor else None
    is_old = day is not None and day > model.definition.firm_until
    return f" at {model.definition.anchor.label}" if is_old else ""


def reasons(model: Model, assessment: Assessment) -> str:
    """The advice after an outcome; else what would settle the tier; else what it rests on."""
    if assessment.outcome:
        return model.definition.after_outcome.advice
    if assessment.tier is None:
        names = [inline(model.label(name)) for name in assessment.deciding]
        opening = "Needed, most decisive first" if len(names) > 1 else "Needed"
        return f"{opening}: {'; '.join(names)}."
    grounds = Grounds(
        assessment.tier,
        assessment.rule,
        assessment.drivers,
        assessment.inputs,
        lambda name: level(assessment.inputs[name]),
        partial(_phrase, model, assessment),
    )
    return model.definition.score.reasons(model, grounds)


def _phrase(model: Model, assessment: Assessment, name: str) -> str:
    value = assessment.inputs[name]
    band = f", {value.band}" if value.band and model.definition.score.shows_input_bands else ""
    return f"{inline(model.label(name))} ({inline(value.text)}{band})"


def level(value: InputValue) -> str | float | None:
    """A known input as the score sees it: its band, its answer or its number."""
    if isinstance(value.value, bool):
        return "yes" if value.value else "no"
    return value.band or value.value


def missing_but_settled(model: Model, assessment: Assessment) -> str:
    """For a bounded tier: what is missing, with the range that was assumed for each number."""
    ranges = {name: _assumed_range(model, name) for name in assessment.missing}
    names = [inline(model.label(name)) + assumed for name, assumed in ranges.items()]
    which = "no value in the range assumed" if any(ranges.values()) else "no value"
    return f"Missing, but {which} could change the tier: {'; '.join(names)}."


def _assumed_range(model: Model, name: str) -> str:
    slot = model.slots.get(name)
    if slot is None or model.concept(slot.input).entry.plausible is None:
        return ""
    source, (low, high) = model.inputs[slot.input], extent(model.when_missing[slot.input])
    if source.over_upper_limit:
        return f" ({low:g} to {high:,g} times its upper limit)" if source.range else " (any value)"
    span = f"{number_text(low)} to {number_text(high)}"
    return f" ({with_unit(span, model.concept(slot.input))})"


def timing(model: Model, assessment: Assessment) -> str:
    anchor, label = assessment.anchor, model.definition.anchor.label
    if anchor is None or anchor.date is None:
        return ""
    if anchor.planned:
        return "Treatment is planned, so today counts as day 0."
    return f"Day {anchor.day:+} from {anchor.label or label} on {readable(anchor.date)}."


def scores_of(assessment: Assessment) -> tuple[float, ...]:
    """The score, or the two ends of its range. Empty if the assessment has neither."""
    return (assessment.score,) if assessment.score is not None else assessment.score_range or ()


def score_line(model: Model, assessment: Assessment) -> str:
    scores = scores_of(assessment)
    return model.definition.score.score_line(model, scores, assessment.stage) if scores else ""


def course(model: Model, assessment: Assessment) -> str:
    """The tier at each stage so far, once there is more than one."""
    steps = (f"{model.stages[s.stage].label} {s.tier or 'unsettled'}" for s in assessment.course)
    return f"Course: {', then '.join(steps)}." if len(assessment.course) > 1 else ""


def value_text(model: Model, name: str, value: InputValue) -> str:
    """A value with whatever is needed to check it against the chart."""
    remarks = []
    if value.band and model.definition.score.shows_input_bands:
        remarks.append(value.band)
    if value.upper_limit:
        remarks.append(f"upper limit {value.upper_limit:g}")
    if value.derived:
        remarks.append(value.derived)
    if value.converted:
        remarks.append(f"recorded as {value.original}")
    return f"{value.text} ({'; '.join(remarks)})" if remarks else value.text


def rejection_text(model: Model, rejection: Rejection) -> str:
    on = f" on {readable(rejection.date)}" if rejection.date else ""
    value = f' "{rejection.original}"' if rejection.original else ""
    return (
        f"Not used: {inline(model.label(rejection.input))}{value}{on}, because {rejection.reason}."
    )


def gap_texts(assessment: Assessment, most: int = 3) -> list[str]:
    """A sentence for each of the first `most` gaps in the record, and a count of the rest."""
    texts = [f"{gap} This could have changed the answer." for gap in assessment.gaps[:most]]
    if len(assessment.gaps) > most:
        texts.append(f"{len(assessment.gaps) - most} more parts of the record could not be read.")
    return texts
