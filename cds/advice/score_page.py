"""The score section of a model's page: all that a reader needs to work the score out by hand."""

from collections.abc import Sequence

from cds.advice.day_spans import on_days
from cds.advice.wording import band_starts
from cds.assessment.describing import with_unit
from cds.core.markdown import blocks, bullets, escape, listed, table
from cds.models.formulas import Band, Formula, Logistic, Odds, Rules, Stage, Staged, Term
from cds.models.linear import coefficient
from cds.models.model import Model, formulas_of

_SUM = "A sum adds up each coefficient times its coded value, and the intercept if there is one."
# Fitted numbers are long, and a cubic term magnifies whatever is rounded away.
_DIGITS = 10
_TRANSFORMS = {
    "none": "{}",
    "absolute": "abs({})",
    "positive-cube": "max({}, 0)^3",
    "log10": "log10({})",
}


def score_section(model: Model) -> str:
    """Markdown, without the section's heading."""
    match score := model.definition.score:
        case Logistic():
            working = _logistic(model, score)
        case Odds():
            working = _odds(model, score)
        case Staged():
            working = _staged(model, score)
        case Rules():
            working = _rules(model, score)
    tiers = [f"{t.headline}: {t.meaning}." for t in model.definition.tiers.values() if t.meaning]
    return blocks(_numbers_used(model), working, bullets(map(escape, tiers)))


def _number(value: float) -> str:
    return f"{value:.{_DIGITS}g}"


def _level(name: str | float | None) -> str:
    return f"`{name}`" if isinstance(name, str) else _number(name or 0)


def _bands(bands: Sequence[Band]) -> str:
    return f"`{bands[0].name}`, then {band_starts(bands, '`{}`', _DIGITS)}"


def _numbers_used(model: Model) -> str:
    """What is done to each numeric input, in order, before the score sees it."""
    scored = {slot.input for slot in model.evaluator.slots}
    rows = []
    for name, source in model.inputs.items():
        concept = model.concept(name)
        if name not in scored or concept.entry.plausible is None:
            continue
        unit = with_unit("", concept).strip()
        steps = [f"in {escape(unit)}" if unit else "as recorded"]
        if source.held and source.range:
            steps.append("held within {} to {}".format(*map(_number, source.range)))
        if source.over_upper_limit:
            steps.append("divided by the result's own upper limit")
        if source.bands:
            steps.append(f"as a band: {_bands(source.bands)}")
        rows.append((escape(model.label(name)), f"`{name}`", "; ".join(steps)))
    if not rows:
        return ""
    has_x = any(not term.codes for f in formulas_of(model.definition) for term in f.terms)
    intro = "Numbers are taken as follows" + (", and called x in a coding." if has_x else ".")
    return blocks(intro, table(("Number", "Id", "Taken"), rows))


def _logistic(model: Model, score: Logistic) -> str:
    rounding = (
        f" It is rounded to {score.decimals} decimals for its band." if score.decimals else ""
    )
    return blocks(
        _SUM,
        _sum_table(model, score),
        _probability(score) + rounding,
        f"Bands: {_bands(score.bands)}.",
    )


def _probability(formula: Logistic | Stage) -> str:
    local = formula.calibration
    if local is None:
        return "The score is `1 / (1 + exp(-sum))`."
    logit = f"{_number(local.intercept)} + {_number(local.slope)} * sum"
    return (
        f"The score is a local probability: `1 / (1 + exp(-({logit})))`. It rests on "
        f"{local.patients:,} patients, of whom {local.events:,} had the outcome."
    )


def _odds(model: Model, score: Odds) -> str:
    rows = [
        (
            _label(model, term),
            _odds_ratio(term),
            _coding(term),
            " with ".join(_level(model.inputs[name].typical) for name in term.inputs),
        )
        for term in score.terms
    ]
    return blocks(
        "The score is the odds relative to a typical patient. For each term, code both patients' "
        "values and take `ratio ^ (coded - typical)`. Multiply these together.",
        table(("Term", "Odds ratio", "Coding", "Typical value"), rows),
        f"Bands: {_bands(score.bands)}.",
    )


def _odds_ratio(term: Term) -> str:
    return _number(term.odds_ratio) if term.odds_ratio else f"exp({_number(coefficient(term))})"


def _staged(model: Model, score: Staged) -> str:
    parts = [
        _SUM,
        "Each stage has its own sum and score. The card reports the latest stage with a settled "
        "tier and a result of its own. If a later stage has results but no settled tier, a high "
        "tier stands, and a low one becomes incomplete.",
    ]
    for position, stage in enumerate(score.stages):
        parts += [
            f"### Stage `{stage.id}`: results{on_days(stage.days)}",
            _sum_table(model, stage, stage.previous if position else 0),
            _probability(stage),
            f"Bands: {_bands(stage.bands)}.",
            bullets(f"{tier}: {text}." for tier, text in stage.meaning.items()),
        ]
    return blocks(*parts)


def _rules(model: Model, score: Rules) -> str:
    parts = []
    if index := score.index:
        parts = [
            _SUM,
            _sum_table(model, index),
            f"The score is `sum`, and the rules call its band `{index.id}`.",
            f"Bands: {_bands(index.bands)}.",
        ]
    rules = [
        (rule.tier, ", ".join(f"`{name}` {level}" for name, level in rule.when.items()) or "always")
        for rule in score.rules
    ]
    return blocks(
        *parts,
        "The first rule that fits gives the tier.",
        table(("Tier", "When"), [*rules, (score.otherwise, "none of these")]),
    )


def _sum_table(model: Model, formula: Formula, previous: float = 0) -> str:
    """A term that is defined by an odds ratio shows that too, to compare with its paper."""
    rows = [("Intercept", _number(formula.intercept), "", "")] if formula.intercept else []
    if previous:
        rows.append(("The stage before", _number(previous), "its sum, not its score", ""))
    for term in formula.terms:
        ratio = _number(term.odds_ratio) if term.odds_ratio else ""
        rows.append((_label(model, term), _number(coefficient(term)), _coding(term), ratio))
    header = ("Term", "Coefficient", "Coding", "From an odds ratio of")
    width = 4 if any(term.odds_ratio for term in formula.terms) else 3
    return table(header[:width], (row[:width] for row in rows))


def _label(model: Model, term: Term) -> str:
    return escape(listed([model.label(name) for name in term.inputs]))


def _coding(term: Term) -> str:
    if term.codes:
        return ", ".join(
            f"`{first}`{f' with `{second}`' if second else ''} = {_number(code)}"
            for first, row in term.codes.items()
            for second, code in (row.items() if isinstance(row, dict) else [("", row)])
        )
    x = f"x {'-' if term.center > 0 else '+'} {_number(abs(term.center))}" if term.center else "x"
    if term.scale != 1:
        x = f"{f'({x})' if term.center else x} / {_number(term.scale)}"
    whose = ", by the site's mean and standard deviation" if term.site_scaled else ""
    return _TRANSFORMS[term.transform].format(x) + whose
