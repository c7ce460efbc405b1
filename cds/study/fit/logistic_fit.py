"""Fits, validates and judges a logistic model, with stages or without."""

import numpy as np
from sklearn.metrics import brier_score_loss, precision_score, recall_score, roc_auc_score

from cds.core.errors import UserError
from cds.models.model import Model
from cds.study.fit import soundness
from cds.study.fit.arrays import Plan, rarer
from cds.study.fit.design import Design
from cds.study.fit.logistic_definition import logistic_definition
from cds.study.fit.repeats import mean_auc, middling, samples
from cds.study.fit.result import Column, Fit, Performance, StageFit
from cds.study.fit.stages import Learner, Step, fit_steps, scores_of
from cds.study.fit.starting import starting_scores
from cds.study.fit.validation import HeldOut, cross_validate, optimism
from cds.study.samples import Sample, Scale

_FEWEST_TO_MEASURE = 3


def fit_logistic(
    design: Design, starting: Model, method: str, learner: Learner, plan: Plan, *, balanced: bool
) -> Fit:
    table = design.table
    obstacles = [_obstacle(design, stage) for stage in range(len(table.columns))]
    if obstacles[0]:
        raise UserError(f"nothing was fitted: {obstacles[0]}")

    steps = fit_steps(table, np.arange(len(table.y)), learner, plan.seed)
    fit = Fit(design, plan, method)
    fit.scores = scores = scores_of(table, steps)
    answers = cross_validate(table, learner, plan)
    gaps = optimism(table, learner, plan) if starting.stages else None

    ended = False
    for stage, (step, held) in enumerate(zip(steps, answers, strict=True)):
        found = _counted(design, starting, stage)
        fit.stages.append(found)
        rows = table.reaching(stage)
        if rarer(table.y[rows]) >= _FEWEST_TO_MEASURE:
            scale: Scale = "logistic-score" if balanced else "probability"
            tiers = np.where(held.high, "high", "low")
            repeats = samples(design.reaching(stage), scale, held.scores, tiers)
            found.held_out = _performance(repeats)
            fit.held_out[stage] = middling(repeats, [mean_auc([r]).value for r in repeats])
            found.apparent_auc = float(roc_auc_score(table.y[rows], scores[stage, rows]))
            if gaps is not None:
                found.optimism_corrected_auc = found.apparent_auc - float(gaps[stage])
        _add_estimates(found, design, stage, step, held)
        fault = obstacles[stage] or ("the stage before it could not be used" if ended else None)
        if not fault and not step.own.selected.any():
            found.unused = "nothing was selected: no input is tied to the outcome firmly enough"
            continue
        if not fault and found.held_out:
            fault = soundness.no_better_than_chance(found.held_out)
        found.unused, ended = fault, bool(fault)

    fit.refusal = fit.stages[0].unused
    if not fit.refusal:
        fit.definition = logistic_definition(fit, steps, balanced=balanced)
    return fit


def _obstacle(design: Design, stage: int) -> str | None:
    table = design.table
    rows = table.reaching(stage)
    x, y = table.columns[stage][rows], table.y[rows]
    return soundness.too_few(y) or soundness.separation(x, y, design.candidates[stage])


def _counted(design: Design, starting: Model, stage: int) -> StageFit:
    y, patients = design.table.y[design.table.reaching(stage)], design.reaching(stage)
    own = list(starting.stages.values())[stage] if starting.stages else None
    found = StageFit(own.id if own else None, own.label if own else "", len(y), int(y.sum()))
    before = starting_scores(starting, patients, found.id)
    if before is not None and rarer(y):
        found.starting_auc = float(roc_auc_score(y, before))
    return found


def _performance(repeats: list[Sample]) -> Performance:
    y = np.concatenate([sample.outcomes for sample in repeats]).astype(int)
    high = np.concatenate([sample.tiers == "high" for sample in repeats]).astype(int)
    scores = np.concatenate([sample.scores for sample in repeats])
    return Performance(
        mean_auc(repeats),
        float(recall_score(y, high)),
        float(recall_score(y, high, pos_label=0)),
        {
            "low": float(precision_score(y, 1 - high, zero_division=np.nan)),
            "high": float(precision_score(y, high, zero_division=np.nan)),
        },
        float(brier_score_loss(y, scores)) if repeats[0].scale == "probability" else None,
    )


def _add_estimates(found: StageFit, design: Design, stage: int, step: Step, held: HeldOut) -> None:
    found.columns = [
        Column(c.label, c.inputs, bool(weight), float(share), float(weight) or None, c.coding)
        for c, weight, share in zip(
            design.candidates[stage], step.own.coefficients, held.frequencies, strict=True
        )
    ]
    if step.own.selected.any():
        found.intercept, found.penalty = step.own.intercept, step.own.penalty
        found.previous, found.threshold = step.previous if stage else None, step.threshold
