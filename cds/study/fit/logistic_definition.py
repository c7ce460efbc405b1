"""Writes a logistic fit as a definition's score, with what cards should say of it."""

from collections.abc import Sequence
from typing import Any

from cds.core.markdown import listed
from cds.models.definition import Definition
from cds.models.formulas import Band, Calibration, Logistic, Score, Stage, Staged, Term
from cds.study.fit import soundness
from cds.study.fit.deriving import Account, derive
from cds.study.fit.result import Fit, Performance, StageFit
from cds.study.fit.stages import Step


def logistic_definition(fit: Fit, steps: Sequence[Step], *, balanced: bool) -> Definition:
    """Also records in the fit its cautions, and which scores are probabilities."""
    design = fit.design
    kept = [position for position, found in enumerate(fit.stages) if not found.unused]
    doubts = {position: _doubts(fit, position, steps[position]) for position in kept}
    for position in kept:
        fit.stages[position].is_probability = not (balanced or doubts[position])
    formulas = {position: _formula(fit, position, steps[position]) for position in kept}
    is_firm = not any(doubts.values())
    fit.cautions += [text for texts in doubts.values() for text in texts]
    if not is_firm:
        fit.cautions.append(
            "So no card is a warning, and no unstable score is shown as a probability."
        )
    if balanced:
        fit.cautions.append("The classes were balanced, so the score is not a probability.")
    unused = [found for found in fit.stages if found.unused]
    fit.cautions += [f"Results of {found.label} are not used: {found.unused}." for found in unused]

    score: Score
    if design.model.stages:
        score = Staged(kind="staged", stages=[_stage(fit, i, steps[i], formulas[i]) for i in kept])
        meanings = {"low": "", "high": ""}
    else:
        score = Logistic(kind="logistic", **formulas[0])
        meanings = _meanings(fit.stages[0])
    first = fit.stages[0]
    areas = listed([_area(fit.stages[position]) for position in kept])
    line = (
        f"Fitted on {first.n:,} patients here, {first.events:,} with the outcome "
        f"(cross-validated AUC {areas}), and not validated on others."
    )
    if not is_firm:
        line += " The fit is unstable: it needs more patients."
    if unused:
        line += f" It ignores results of {listed([found.label for found in unused])}."
    account = Account(
        fit.method,
        line,
        meanings,
        is_firm,
        [_detail(fit.stages[position]) for position in kept],
        fit.cautions,
        "" if all(f["calibration"] for f in formulas.values()) else "not a probability",
    )
    used = (name for f in formulas.values() for term in f["terms"] for name in term.inputs)
    return derive(design, score, used, account)


def _doubts(fit: Fit, position: int, step: Step) -> list[str]:
    table, candidates = fit.design.table, fit.design.candidates[position]
    rows, label = table.reaching(position), fit.stages[position].label
    x, y = table.columns[position][rows], table.y[rows]
    texts = [
        soundness.thinness(y, len(candidates) + bool(position)),
        *soundness.one_sided(x, y, candidates, step.own.selected),
    ]
    return [f"{label.capitalize()}: {text}" if label else text for text in texts if text]


def _formula(fit: Fit, position: int, step: Step) -> dict[str, Any]:
    found = fit.stages[position]
    pairs = zip(fit.design.candidates[position], step.own.coefficients, strict=True)
    weights = {candidate: float(weight) for candidate, weight in pairs}
    terms: list[Term] = []
    for candidate in fit.design.offered[position]:
        # A term of weight 0 still keeps out the patients for whom it has no code.
        if (weight := weights.get(candidate, 0.0)) or candidate.limits_population:
            terms += candidate.weighted(weight)
    return {
        "intercept": step.own.intercept,
        "terms": terms,
        "bands": [Band(name="low", below=step.threshold), Band(name="high")],
        "calibration": Calibration(patients=found.n, events=found.events)
        if found.is_probability
        else None,
    }


def _stage(fit: Fit, position: int, step: Step, formula: dict[str, Any]) -> Stage:
    base = list(fit.design.model.stages.values())[position]
    used = list(dict.fromkeys(name for term in formula["terms"] for name in term.inputs))
    return Stage(
        id=base.id,
        label=base.label,
        days=base.days,
        previous=step.previous,
        needs_one_of=[name for name in base.needs_one_of if name in used] or used,
        meaning=_meanings(fit.stages[position]),
        **formula,
    )


def _held_out(found: StageFit) -> Performance:
    assert found.held_out
    return found.held_out


def _meanings(found: StageFit) -> dict[str, str]:
    rates = _held_out(found).outcome_rate
    return {
        name: f"{rates[name]:.0%} here had the outcome, against {rates[other]:.0%} at {other} risk"
        for name, other in (("low", "high"), ("high", "low"))
    }


def _area(found: StageFit) -> str:
    return f"{_held_out(found).auc.value:.2f}" + (f" at {found.label}" if found.label else "")


def _detail(found: StageFit) -> str:
    held = _held_out(found)
    low, high = held.auc.interval or (held.auc.value, held.auc.value)
    return (
        f"{found.events:,} of {found.n:,} patients had the outcome. Cross-validated AUC was "
        f"{_area(found)} (95% interval {low:.2f} to {high:.2f}), sensitivity "
        f"{held.sensitivity:.0%} and specificity {held.specificity:.0%}. Each tier's outcome rate "
        "is of held-out patients too."
    )
