"""Fits a logistic model, with or without stages, judges each stage, and writes the definition.

A *doubt* is a reason to think a stage unstable. The stage is still served, but its score is not
shown as a probability and none of the model's cards is a warning.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
from sklearn.metrics import brier_score_loss, precision_score, recall_score, roc_auc_score

from cds.core.errors import UserError
from cds.core.markdown import listed
from cds.models.definition import Definition
from cds.models.model import Model
from cds.models.scores import AnyScore
from cds.models.scores.bands import Band
from cds.models.scores.base import Calibration, Scale
from cds.models.scores.logistic import Logistic
from cds.models.scores.staged import Stage, Staged
from cds.models.scores.terms import Term
from cds.study.fit import soundness
from cds.study.fit.design import Design
from cds.study.fit.fit_results import CandidateFit, Fit, HeldOutFigures, StageFit
from cds.study.fit.local_definition import FitWording, local_definition
from cds.study.fit.regression import Learner
from cds.study.fit.resampling import Resampling, mean_auc, median_repeat, repeat_samples
from cds.study.fit.steps import FittedStep, HeldOut, cross_validate, fit_steps, optimism, scores_of
from cds.study.validation.samples import Floats, Sample, rarer

_FEWEST_TO_MEASURE = 3
_NOTHING_SELECTED = "nothing was selected: no input is tied to the outcome firmly enough"


def fit_logistic(
    design: Design,
    starting: Model,
    method: str,
    learner: Learner,
    plan: Resampling,
    *,
    balanced: bool,
) -> Fit:
    """`method` describes `learner` in words, and `balanced` says if it weighs the classes alike."""
    if obstacle := _obstacle(design, 0):
        raise UserError(f"nothing was fitted: {obstacle}")
    matrix = design.matrix
    steps = fit_steps(matrix, np.arange(len(matrix.y)), learner, plan.seed)
    scores = scores_of(matrix, steps)
    answers = cross_validate(matrix, learner, plan)
    optimisms = optimism(matrix, learner, plan) if starting.stages else None

    scale: Scale = "logistic-score" if balanced else "probability"
    stages: list[StageFit] = []
    to_plot = {}
    for position, (step, held) in enumerate(zip(steps, answers, strict=True)):
        found = _estimates(design, starting, position, step, held)
        if repeats := _held_out_repeats(design, position, held, scale):
            found = _measured(found, repeats, scores[position, matrix.reaching(position)])
            to_plot[position] = median_repeat(repeats, [mean_auc([r]).value for r in repeats])
        if optimisms is not None and found.apparent_auc is not None:
            corrected = found.apparent_auc - float(optimisms[position])
            found = msgspec.structs.replace(found, optimism_corrected_auc=corrected)
        stages.append(msgspec.structs.replace(found, unused=_why_unused(design, found, stages)))

    fit = Fit(design, plan, method, scores, to_plot, stages, refusal=stages[0].unused)
    return fit if fit.refusal else _with_definition(fit, steps, balanced=balanced)


def _obstacle(design: Design, position: int) -> str | None:
    """Says why no regression can be trusted at this stage, whatever it finds."""
    x, y = design.matrix.complete(position)
    return soundness.too_few(y) or soundness.separation(x, y, design.candidates[position])


def _why_unused(design: Design, stage: StageFit, earlier: Sequence[StageFit]) -> str | None:
    """A stage that selects nothing is merely skipped. Any other failure ends the later ones too."""
    if earlier and (obstacle := _obstacle(design, len(earlier))):
        return obstacle
    if any(before.unused not in (None, _NOTHING_SELECTED) for before in earlier):
        return "the stage before it could not be used"
    if not any(column.selected for column in stage.columns):
        return _NOTHING_SELECTED
    return soundness.no_better_than_chance(stage.held_out) if stage.held_out else None


def _estimates(
    design: Design, starting: Model, position: int, step: FittedStep, held: HeldOut
) -> StageFit:
    """Returns a stage's counts and coefficients, and the starting model's AUC to compare with."""
    _, y = design.matrix.complete(position)
    stage_id = list(starting.stages)[position] if starting.stages else None
    before = design.starting_scores(starting, position)
    weights = zip(design.candidates[position], step.own.coefficients, held.frequencies, strict=True)
    found = StageFit(
        id=stage_id,
        label=starting.stages[stage_id].label if stage_id else "",
        n=len(y),
        events=int(y.sum()),
        starting_auc=float(roc_auc_score(y, before)) if before is not None and rarer(y) else None,
        columns=[
            CandidateFit(
                label=candidate.label,
                inputs=candidate.inputs,
                selected=bool(weight),
                frequency=float(frequency),
                coefficient=float(weight) or None,
                coding=candidate.coding,
            )
            for candidate, weight, frequency in weights
        ],
    )
    if not step.own.selected.any():
        return found
    return msgspec.structs.replace(
        found,
        intercept=step.own.intercept,
        previous=step.previous if position else None,
        penalty=step.own.penalty,
        threshold=step.threshold,
    )


def _held_out_repeats(design: Design, position: int, held: HeldOut, scale: Scale) -> list[Sample]:
    """Returns a sample for each repeat, or none if the stage has too few events to measure."""
    _, y = design.matrix.complete(position)
    if rarer(y) < _FEWEST_TO_MEASURE:
        return []
    tiers = np.where(held.high, "high", "low")
    return repeat_samples(design.reaching(position), scale, held.scores, tiers)


def _measured(stage: StageFit, repeats: list[Sample], final_scores: Floats) -> StageFit:
    """Adds the figures of held-out patients, and the final fit's AUC on its own patients."""
    y = np.concatenate([sample.outcomes for sample in repeats]).astype(int)
    high = np.concatenate([sample.tiers == "high" for sample in repeats]).astype(int)
    scores = np.concatenate([sample.scores for sample in repeats])
    held_out = HeldOutFigures(
        auc=mean_auc(repeats),
        sensitivity=float(recall_score(y, high)),
        specificity=float(recall_score(y, high, pos_label=0)),
        outcome_rate={
            "low": float(precision_score(y, 1 - high, zero_division=np.nan)),
            "high": float(precision_score(y, high, zero_division=np.nan)),
        },
        brier=float(brier_score_loss(y, scores)) if repeats[0].scale == "probability" else None,
    )
    apparent = float(roc_auc_score(repeats[0].outcomes, final_scores))
    return msgspec.structs.replace(stage, held_out=held_out, apparent_auc=apparent)


@dataclass(frozen=True)
class _ServedStage:
    """A stage that goes into the definition."""

    found: StageFit
    held_out: HeldOutFigures
    step: FittedStep
    terms: list[Term]
    doubts: list[str]
    is_probability: bool

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(name for term in self.terms for name in term.inputs))

    @property
    def formula(self) -> dict[str, Any]:
        """The keys that a logistic score and a stage of a staged score have in common."""
        local = Calibration(patients=self.found.n, events=self.found.events)
        return {
            "intercept": self.step.own.intercept,
            "terms": self.terms,
            "bands": [Band(name="low", below=self.step.threshold), Band(name="high")],
            "calibration": local if self.is_probability else None,
        }

    @property
    def meanings(self) -> dict[str, str]:
        low, high = self.held_out.outcome_rate["low"], self.held_out.outcome_rate["high"]
        return {
            "low": f"{low:.0%} here had the outcome, against {high:.0%} at high risk",
            "high": f"{high:.0%} here had the outcome, against {low:.0%} at low risk",
        }

    @property
    def auc_text(self) -> str:
        place = f" at {self.found.label}" if self.found.label else ""
        return f"{self.held_out.auc.value:.2f}{place}"

    @property
    def detail(self) -> str:
        found, held = self.found, self.held_out
        low, high = held.auc.ends
        return (
            f"{found.events:,} of {found.n:,} patients had the outcome. Cross-validated AUC was "
            f"{self.auc_text} (95% interval {low:.2f} to {high:.2f}), sensitivity "
            f"{held.sensitivity:.0%} and specificity {held.specificity:.0%}. Each tier's outcome "
            "rate is of held-out patients too."
        )

    def as_stage(self, original: Stage) -> Stage:
        still_needed = [name for name in original.needs_one_of if name in self.inputs]
        return Stage(
            id=original.id,
            label=original.label,
            days=original.days,
            previous=self.step.previous,
            needs_one_of=still_needed or self.inputs,
            meaning=self.meanings,
            **self.formula,
        )


def _with_definition(fit: Fit, steps: Sequence[FittedStep], *, balanced: bool) -> Fit:
    """Adds the definition and its cautions, and marks the scores that are probabilities."""
    stages, served = list(fit.stages), []
    for position, (found, step) in enumerate(zip(fit.stages, steps, strict=True)):
        if found.held_out and not found.unused:
            doubts = _doubts(fit.design, position, step, found.label)
            is_probability = not (balanced or doubts)
            terms = _terms(fit.design, position, step)
            served.append(_ServedStage(found, found.held_out, step, terms, doubts, is_probability))
            stages[position] = msgspec.structs.replace(found, is_probability=is_probability)
    fit = replace(fit, stages=stages, cautions=list(_cautions(stages, served, balanced=balanced)))
    return replace(fit, definition=_definition(fit, served))


def _doubts(design: Design, position: int, step: FittedStep, label: str) -> list[str]:
    candidates = design.candidates[position]
    x, y = design.matrix.complete(position)
    # A later stage also estimates the weight of the stage before it.
    estimated = len(candidates) + 1 if position else len(candidates)
    texts = [
        soundness.too_many_candidates(y, estimated),
        *soundness.partial_separation(x, y, candidates, step.own.selected),
    ]
    place = f"{label.capitalize()}: " if label else ""
    return [place + text for text in texts if text]


def _terms(design: Design, position: int, step: FittedStep) -> list[Term]:
    weights = dict(zip(design.candidates[position], step.own.coefficients.tolist(), strict=True))
    terms: list[Term] = []
    for candidate in design.offered[position]:
        # A term of weight 0 still keeps out the patients for whom it has no code.
        if (weight := weights.get(candidate, 0.0)) or candidate.limits_population:
            terms += candidate.weighted(weight)
    return terms


def _cautions(
    stages: Sequence[StageFit], served: Sequence[_ServedStage], *, balanced: bool
) -> Iterator[str]:
    if doubts := [doubt for stage in served for doubt in stage.doubts]:
        yield from doubts
        yield "So no card is a warning, and no unstable score is shown as a probability."
    if balanced:
        yield "The classes were balanced, so the score is not a probability."
    for stage in stages:
        if stage.unused:
            yield f"Results of {stage.label} are not used: {stage.unused}."


def _definition(fit: Fit, served: Sequence[_ServedStage]) -> Definition:
    score: AnyScore
    if originals := fit.design.model.stages:
        stages = [stage.as_stage(originals[str(stage.found.id)]) for stage in served]
        score = Staged(kind="staged", stages=stages)
        meanings = {"low": "", "high": ""}  # Each stage has its own.
    else:
        (only,) = served
        score, meanings = Logistic(kind="logistic", **only.formula), only.meanings
    is_firm = not any(stage.doubts for stage in served)
    wording = FitWording(
        method=fit.method,
        line=_evidence_line(fit.stages, served, is_firm=is_firm),
        meanings=meanings,
        firm=is_firm,
        details=[stage.detail for stage in served],
        limits=fit.cautions,
        scale="" if all(stage.is_probability for stage in served) else "not a probability",
    )
    return local_definition(
        fit.design, score, (name for stage in served for name in stage.inputs), wording
    )


def _evidence_line(
    stages: Sequence[StageFit], served: Sequence[_ServedStage], *, is_firm: bool
) -> str:
    """Words the line at the foot of every card."""
    first, areas = stages[0], listed([stage.auc_text for stage in served])
    line = (
        f"Fitted on {first.n:,} patients here, {first.events:,} with the outcome "
        f"(cross-validated AUC {areas}), and not validated on others."
    )
    if not is_firm:
        line += " The fit is unstable: it needs more patients."
    if unused := [stage.label for stage in stages if stage.unused]:
        line += f" It ignores results of {listed(unused)}."
    return line
