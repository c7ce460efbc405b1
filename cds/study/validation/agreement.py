"""Whether predicted risks agree with what happened, and what acting on them would gain."""

import warnings

import numpy as np
import pandas as pd
from msgspec import Struct
from scipy.special import expit
from scipy.stats import chisquare
from sklearn.metrics import brier_score_loss
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

from cds.study.validation.discrimination import Estimate, Rate, rate
from cds.study.validation.samples import Array, Sample

_THRESHOLDS = np.arange(1, 100) / 100


class ScoreGroup(Struct):
    """Patients with similar scores. It is one point on the calibration plot."""

    mean_score: float
    observed: Rate


class HosmerLemeshow(Struct):
    statistic: float
    df: int
    p: float


class Agreement(Struct):
    """Only `groups` and `slope` mean anything for a score that is not a probability."""

    groups: list[ScoreGroup]
    slope: Estimate | None
    intercept: Estimate | None = None
    """The calibration intercept, which is fitted with the slope held at 1."""
    mean_predicted: float | None = None
    brier: float | None = None
    hosmer_lemeshow: HosmerLemeshow | None = None


class Decisions(Struct):
    """A decision curve: the net benefit of three policies at each threshold probability.

    The policies are to act on everyone, on the top tier, and on those whose predicted probability
    reaches the threshold. Acting on nobody has a net benefit of 0.
    """

    thresholds: list[float]
    everyone: list[float]
    top_tier: list[float]
    probability: list[float] | None


def _regression(outcomes: Array, design: Array, offset: Array | None = None) -> list[Estimate]:
    with warnings.catch_warnings(action="ignore"):
        fit = GLM(outcomes.astype(float), design, Binomial(), offset=offset).fit()
    if not fit.converged:
        return []
    return [Estimate.of(x, *ends) for x, ends in zip(fit.params, fit.conf_int(), strict=True)]


def calibration_line(sample: Sample) -> list[Estimate]:
    """Returns the intercept and slope on the score's logit, or nothing if no finite line fits."""
    logits = sample.logits
    had, spared = logits[sample.outcomes], logits[~sample.outcomes]
    if sample.rarer == 0 or had.min() >= spared.max() or had.max() <= spared.min():
        return []
    return _regression(sample.outcomes, np.column_stack([np.ones_like(logits), logits]))


def agreement(sample: Sample) -> Agreement | None:
    """Returns None for a score that only ranks patients, and so has no logit to calibrate."""
    if sample.scale in ("tier-rank", "index") or sample.rarer == 0:
        return None
    # From 3 to 10 groups, of at least 20 patients each where there are enough.
    count = min(max(len(sample.scores) // 20, 3), 10)
    # Equal scores share a rank and so a group, whatever the order of the patients.
    bins = np.ceil(pd.Series(sample.scores).rank(pct=True).to_numpy() * count - 1e-9)
    members = [bins == label for label in np.unique(bins)]
    groups = [ScoreGroup(float(sample.scores[m].mean()), rate(sample.outcomes[m])) for m in members]
    _, slope = calibration_line(sample) or (None, None)
    if sample.scale != "probability":
        return Agreement(groups, slope)
    intercepts = _regression(sample.outcomes, np.ones((len(bins), 1)), offset=sample.logits)
    return Agreement(
        groups,
        slope,
        intercept=intercepts[0] if intercepts else None,
        mean_predicted=float(sample.scores.mean()),
        brier=float(brier_score_loss(sample.outcomes, sample.scores)),
        hosmer_lemeshow=_hosmer_lemeshow(sample, members),
    )


def _hosmer_lemeshow(sample: Sample, members: list[Array]) -> HosmerLemeshow | None:
    """The test has a degree of freedom for each group, as nothing was fitted to these patients."""
    if len(members) < 3:
        return None
    risks = expit(sample.logits)
    observed = [side[m].sum() for m in members for side in (sample.outcomes, ~sample.outcomes)]
    expected = [side[m].sum() for m in members for side in (risks, 1 - risks)]
    test = chisquare(observed, expected, ddof=len(members) - 1)
    return HosmerLemeshow(float(test.statistic), len(members), float(test.pvalue))


def decisions(sample: Sample, top_tier: str) -> Decisions | None:
    if sample.rarer == 0:
        return None
    gains = np.where(sample.outcomes[:, None], 1, -_THRESHOLDS / (1 - _THRESHOLDS))

    def benefit(acted: Array) -> list[float]:
        return list(map(float, (gains * acted).mean(axis=0).round(6)))

    return Decisions(
        _THRESHOLDS.tolist(),
        benefit(np.ones(1)),
        benefit((sample.tiers == top_tier)[:, None]),
        benefit(sample.scores[:, None] >= _THRESHOLDS) if sample.scale == "probability" else None,
    )
