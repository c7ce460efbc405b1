"""Fits a logistic model stage by stage on plain arrays, and repeats that on resampled patients.

A *step* is the regression of one stage. The first is fitted by the method's own learner. Each later
one takes the logit of the step before, and adds new results to it. A model that has no stages is
fitted as a single step.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from cds.study.fit.regression import Learner, Regression, ridge, selection_frequencies
from cds.study.fit.resampling import Resampling, bootstraps, fold_fits
from cds.study.validation.discrimination import balanced_threshold
from cds.study.validation.samples import Floats, Ints, Mask, rarer

_STABLE_SHARE = 0.7
_FEWEST_TO_TUNE = 3


@dataclass(frozen=True)
class DesignMatrix:
    columns: Sequence[Floats]
    """An array for each stage, with a row for every patient. An unknown result is NaN."""
    y: Ints
    """Each patient's outcome, as 0 or 1."""

    @property
    def depth(self) -> Ints:
        """How many stages each patient has complete, counting from the first.

        Nobody completes a stage that has no column left.
        """
        complete = [~np.isnan(x).any(axis=1) & bool(x.shape[1]) for x in self.columns]
        return np.asarray(np.cumprod(complete, axis=0).sum(axis=0))

    @property
    def strata(self) -> Ints:
        """A number for each pair of depth and outcome, so that resampling keeps their shares."""
        return 2 * self.depth + self.y

    def reaching(self, stage: int) -> Mask:
        """Marks the patients who complete this stage and those before it."""
        return self.depth > stage

    def complete(self, stage: int) -> tuple[Floats, Ints]:
        """Returns this stage's columns and the outcomes, for the patients who reach it."""
        rows = self.reaching(stage)
        return self.columns[stage][rows], self.y[rows]


@dataclass(frozen=True)
class FittedStep:
    own: Regression
    previous: float = 0
    """The coefficient of the logit of the step before."""
    threshold: float = 0.5
    """The score at which the high tier starts."""

    def logit(self, x: Floats, before: Floats) -> Floats:
        return self.own.logit(x) + self.previous * before


def fit_steps(matrix: DesignMatrix, rows: Ints, first: Learner, seed: int) -> list[FittedStep]:
    """Learns from `rows` alone. A stage with nothing to add passes the logit on unchanged."""
    steps: list[FittedStep] = []
    logit = np.zeros(len(matrix.y))
    for stage, columns in enumerate(matrix.columns):
        patients = rows[matrix.reaching(stage)[rows]]
        x, y = columns[patients], matrix.y[patients]
        step = None
        if stage == 0:
            step = FittedStep(first(x, y, patients, seed))
        elif rarer(matrix.y[np.unique(patients)]) >= _FEWEST_TO_TUNE:
            step = _update(x, logit[patients], y, patients, seed)
        if step:
            logit = step.logit(columns, logit)
            steps.append(replace(step, threshold=_threshold(y, expit(logit[patients]))))
        else:
            nothing = Regression(0, np.zeros(columns.shape[1]))
            steps.append(FittedStep(nothing, 1, steps[-1].threshold))
    return steps


def _update(x: Floats, before: Floats, y: Ints, patients: Ints, seed: int) -> FittedStep | None:
    """Fits a later stage, or returns None if it selects nothing.

    The logit `before` always stays. A result joins it if an elastic net keeps that result in most
    bootstrap samples.
    """
    both = np.column_stack([before, x])
    columns = selection_frequencies(both, y, patients, seed) >= _STABLE_SHARE
    if not columns[1:].any():
        return None
    columns[0] = True
    fit = ridge(both, y, patients, seed, columns)
    return FittedStep(replace(fit, coefficients=fit.coefficients[1:]), float(fit.coefficients[0]))


def _threshold(y: Ints, scores: Floats) -> float:
    """Scores that differ only by rounding error are one score, and share a tier."""
    scores = scores.round(10)
    return balanced_threshold(y, scores) if np.ptp(scores) else 1.0


def scores_of(matrix: DesignMatrix, steps: Sequence[FittedStep]) -> Floats:
    """Returns the scores by stage and patient, with NaN from a patient's first incomplete stage."""
    logits = [np.zeros(len(matrix.y))]
    for step, x in zip(steps, matrix.columns, strict=True):
        logits.append(step.logit(x, logits[-1]))
    return np.asarray(expit(logits[1:]))


@dataclass(frozen=True)
class HeldOut:
    """One stage's answers for the patients who complete it, from fits that never saw them."""

    scores: Floats
    """The scores, by repeat and patient."""
    high: Mask
    """Who was in the high tier, by repeat and patient."""
    frequencies: Floats
    """For each column, the share of the fits that used it."""


def cross_validate(matrix: DesignMatrix, first: Learner, plan: Resampling) -> list[HeldOut]:
    """Repeats the whole fit in every fold, so selection and threshold are chosen afresh too."""
    shape = (len(matrix.columns), plan.repeats, len(matrix.y))
    scores, high = np.zeros(shape), np.zeros(shape, dtype=bool)
    fits = []
    fit = partial(fit_steps, matrix, first=first, seed=plan.seed)
    for (repeat, test), steps in fold_fits(fit, matrix.strata, plan):
        fits.append(steps)
        for stage, found in enumerate(scores_of(matrix, steps)):
            scores[stage, repeat, test] = found[test]
            high[stage, repeat, test] = found[test] >= steps[stage].threshold
    return [
        HeldOut(
            scores[stage][:, rows],
            high[stage][:, rows],
            np.mean([steps[stage].own.selected for steps in fits], axis=0),
        )
        for stage, rows in enumerate(map(matrix.reaching, range(len(matrix.columns))))
    ]


def optimism(matrix: DesignMatrix, first: Learner, plan: Resampling) -> Floats:
    """Returns, by stage, how far a bootstrap fit's AUC on its draw is above that on everyone."""
    everyone, excesses = np.arange(len(matrix.y)), []
    draws = bootstraps(matrix.strata, plan.bootstraps, plan.seed)
    fit = partial(fit_steps, matrix, first=first, seed=plan.seed)
    for rows, steps in zip(draws, plan.refits(fit, draws, "Bootstrapping"), strict=True):
        scores = scores_of(matrix, steps)
        excesses.append([_auc(matrix.y, s, rows) - _auc(matrix.y, s, everyone) for s in scores])
    return np.asarray(np.mean(excesses, axis=0))


def _auc(y: Ints, scores: Floats, rows: Ints) -> float:
    rows = rows[~np.isnan(scores[rows])]
    return float(roc_auc_score(y[rows], scores[rows])) if rarer(y[rows]) else np.nan
