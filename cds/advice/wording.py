"""An assessment in plain sentences, for cards and pages alike. Nothing here is escaped."""

from collections.abc import Sequence
from itertools import pairwise

from cds.assessment.describing import number_text, with_unit
from cds.assessment.result import Assessment, InputValue, Rejection
from cds.chart.times import readable
from cds.core.markdown import listed
from cds.core.values import extent
from cds.models.formulas import Band, Logistic, Odds, Rules, Staged
from cds.models.model import Model

LONGEST_SUMMARY = 139
_MAIN_DRIVERS = 2


def summary(model: Model, assessment: Assessment) -> str:
    """The answer in one line: the first wording that fits."""
    if event := assessment.outcome:
        on = f" on {readable(event.date)}" if event.date else ""
        what = event.event.rstrip(".")
        return f"{what}: {event.text}{on}"[:LONGEST_SUMMARY]
    lead = f"{assessment.lead}. " if assessment.lead else ""
    if assessment.tier:
        headline, meaning = _headline(model, assessment), _meaning(model, assessment)
        options = [f"{headline}: {meaning}", headline] if meaning else [headline]
    else:
        start = f"{model.definition.short_title} cannot be stated yet"
        names = [inline(model.label(name)) for name in assessment.deciding]
        options = [f"{start}: needs {_first(names, count)}" for count in (3, 2, 1)] + [start]
    fitting = (lead + option for option in options if len(lead + option) <= LONGEST_SUMMARY)
    # Where there is too much news for one line, the tier is kept and the news is cut.
    room = max(LONGEST_SUMMARY - len(options[-1]) - 2, 0)
    return next(fitting, f"{lead[:room]}… {options[-1]}" if room else options[-1][:LONGEST_SUMMARY])


def _headline(model: Model, assessment: Assessment) -> str:
    headline = model.definition.tiers[assessment.tier or ""].headline
    if assessment.stage:
        dates = [value.date for value in assessment.inputs.values() if value.date]
        on = f" as of {readable(max(dates))}" if dates else ""
        headline += f"{on} ({model.stages[assessment.stage].label})"
    return headline + at_day_zero(model, assessment) + " (borderline)" * assessment.borderline


def _meaning(model: Model, assessment: Assessment) -> str:
    """What became of the study's patients in this tier."""
    if assessment.tier is None:
        return ""
    if calibration := model.calibration(assessment.stage):
        chance = " to ".join(dict.fromkeys(map(_whole_percent, _scores(assessment))))
        return f"{chance} probability, based on {calibration.patients:,} local patients"
    if assessment.stage:
        return model.stages[assessment.stage].meaning[assessment.tier]
    return model.definition.tiers[assessment.tier].meaning


def crowded_out(model: Model, assessment: Assessment) -> str:
    """The tier's meaning, where the summary had no room for it."""
    meaning = _meaning(model, assessment) if assessment.lead else ""
    if meaning in summary(model, assessment):
        return ""
    return f"{_headline(model, assessment)}: {meaning}."


def at_day_zero(model: Model, assessment: Assessment) -> str:
    """` at diagnosis`, once the tier is too old to guide a decision."""
    day = assessment.anchor.day if assessment.anchor else None
    is_old = day is not None and day > model.definition.firm_until
    return f" at {model.definition.anchor.label}" if is_old else ""


def missing_but_settled(model: Model, assessment: Assessment) -> str:
    """For a bounded tier: what is missing, with the range that was assumed for each number."""
    names = [inline(model.label(name)) + _assumed(model, name) for name in assessment.missing]
    has_range = any(_assumed(model, name) for name in assessment.missing)
    which = "no value in the range assumed" if has_range else "no value"
    return f"Missing, but {which} could change the tier: {'; '.join(names)}."


def _assumed(model: Model, name: str) -> str:
    slot = model.slots.get(name)
    if slot is None or model.concept(slot.input).entry.plausible is None:
        return ""
    source, (low, high) = model.inputs[slot.input], extent(model.when_missing[slot.input])
    if source.over_upper_limit:
        return f" ({low:g} to {high:,g} times its upper limit)" if source.range else " (any value)"
    span = f"{number_text(low)} to {number_text(high)}"
    return f" ({with_unit(span, model.concept(slot.input))})"


def _scores(assessment: Assessment) -> tuple[float, ...]:
    return (assessment.score,) if assessment.score is not None else assessment.score_range or ()


def _whole_percent(probability: float) -> str:
    """No model is sure enough for 0% or 100%."""
    if probability < 0.01:
        return "under 1%"
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"


def _first(names: list[str], count: int) -> str:
    rest = [f"{len(names) - count} more"] if len(names) > count else []
    return "; ".join(names[:count] + rest)


def inline(text: str) -> str:
    """A label as it reads inside a sentence: `Donor type` loses its capital, `LDH` keeps it."""
    word = text.partition(" ")[0].rstrip(",")
    is_ordinary = len(word) > 1 and word.isalpha() and word[1:].islower()
    keeps_capital = word in ("Ct", "Ebola")
    return text[0].lower() + text[1:] if is_ordinary and not keeps_capital else text


def _named(model: Model, assessment: Assessment, name: str) -> str:
    value = assessment.inputs[name]
    band = f", {value.band}" if value.band and isinstance(model.definition.score, Rules) else ""
    return f"{inline(model.label(name))} ({inline(value.text)}{band})"


def reasons(model: Model, assessment: Assessment) -> str:
    """What the tier rests on most, or what would settle it."""
    if assessment.outcome:
        return model.definition.after_outcome.advice
    if assessment.tier is None:
        names = [inline(model.label(name)) for name in assessment.deciding]
        return f"Needed{', most decisive first' if len(names) > 1 else ''}: {'; '.join(names)}."
    score = model.definition.score
    if isinstance(score, Rules) and not score.index:
        unusual = [
            name
            for name, value in assessment.inputs.items()
            if name in model.scored and level(value) != model.inputs[name].typical
        ]
        if not unusual:
            return "No known input is abnormal."
        by_rule = not assessment.rule.keys().isdisjoint(unusual)
        parts = [
            _named(model, assessment, name) for name in (assessment.rule if by_rule else unusual)
        ]
        return f"{'Decided by' if by_rule else 'Abnormal:'} {listed(parts)}."
    if isinstance(score, Rules) and score.index and assessment.rule:
        parts = [
            f"{score.index.label} ({band})"
            if name == score.index.id
            else _named(model, assessment, name)
            for name, band in assessment.rule.items()
            if name == score.index.id or name in assessment.inputs
        ]
        return f"Decided by {listed(parts)}." if parts else ""
    lowest = assessment.tier == next(iter(model.definition.tiers))
    for direction in (-1, 1) if lowest else (1,):
        drivers = [d for d in assessment.drivers[::direction] if d.effect * direction > 0]
        if parts := [
            " with ".join(_named(model, assessment, name) for name in driver.inputs)
            for driver in drivers[:_MAIN_DRIVERS]
        ]:
            return f"{'Raised' if direction > 0 else 'Lowered'} most by {listed(parts)}."
    return ""


def level(value: InputValue) -> str | float | None:
    if isinstance(value.value, bool):
        return "yes" if value.value else "no"
    return value.band or value.value


def timing(model: Model, assessment: Assessment) -> str:
    anchor, label = assessment.anchor, model.definition.anchor.label
    if anchor is None or anchor.date is None:
        return ""
    if anchor.planned:
        return "Treatment is planned, so today counts as day 0."
    return f"Day {anchor.day:+} from {anchor.label or label} on {readable(anchor.date)}."


def bands_in_use(model: Model, assessment: Assessment) -> list[Band]:
    score = model.definition.score
    if isinstance(score, Staged):
        return model.stages[assessment.stage or ""].bands
    if isinstance(score, Rules):
        return score.index.bands if score.index else []
    return score.bands


def band_starts(bands: Sequence[Band], name: str = "{}", digits: int = 6) -> str:
    """`high from 0.4623`, for each band after the first. `name` is a format for its name."""
    return ", ".join(
        f"{name.format(band.name)} from {before.below:.{digits}g}" if before.below is not None
        else f"{name.format(band.name)} above {before.up_to:.{digits}g}"
        for before, band in pairwise(bands)
    )  # fmt: skip


def _figure(score: float, digits: int, bands: list[Band]) -> str:
    """With more digits where rounding would reach zero or cross a limit: 5.698 is not `5.70`."""

    def misleads(rounded: float) -> bool:
        return rounded == 0 != score or any(b.reaches(rounded) != b.reaches(score) for b in bands)

    while digits < 6 and misleads(round(score, digits)):
        digits += 1
    return f"{score:.{digits}f}"


def score_line(model: Model, assessment: Assessment) -> str:
    score, scale = model.definition.score, model.definition.evidence.scale
    digits = 2 if isinstance(score, Odds | Rules) else 4
    scores = _scores(assessment)
    if not scores:
        return ""
    bands = bands_in_use(model, assessment)
    # A score that is rounded before it is banded is shown as it was banded.
    exact = [] if isinstance(score, Logistic) and score.decimals else bands
    figure = " to ".join(dict.fromkeys(_figure(x, digits, exact) for x in scores))
    name = score.index.label if isinstance(score, Rules) and score.index else "Score"
    limits = band_starts(bands)
    if local := model.calibration(assessment.stage):
        name = "Local probability"
        scale = f"from {local.patients:,} patients, of whom {local.events:,} had the outcome"
    return f"{name} {figure} ({scale + '; ' if scale else ''}{limits})."


def course(model: Model, assessment: Assessment) -> str:
    steps = (f"{model.stages[s.stage].label} {s.tier or 'unsettled'}" for s in assessment.course)
    return f"Course: {', then '.join(steps)}." if len(assessment.course) > 1 else ""


def value_text(model: Model, name: str, value: InputValue) -> str:
    """A value with whatever is needed to check it against the chart."""
    remarks = []
    if value.band and isinstance(model.definition.score, Rules):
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
    more = len(assessment.gaps) - most
    texts = [f"{gap} This could have changed the answer." for gap in assessment.gaps[:most]]
    return texts + ([f"{more} more parts of the record could not be read."] if more > 0 else [])
