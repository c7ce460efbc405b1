"""How well a score and its tiers tell those who had the outcome from those who did not."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from msgspec import Struct
from sklearn.metrics import roc_auc_score, roc_curve
from statsmodels.stats.nonparametric import rank_compare_2indep
from statsmodels.stats.proportion import proportion_confint

from cds.study.validation.samples import Array, Sample


class Estimate(Struct, frozen=True):
    value: float
    interval: tuple[float, float] | None = None
    """The 95% confidence interval, where one can be worked out."""

    @property
    def ends(self) -> tuple[float, float]:
        """The interval or, where there is none, the value twice."""
        return self.interval or (self.value, self.value)

    @classmethod
    def of(cls, value: float, low: float, high: float) -> Self:
        is_defined = np.isfinite([low, high]).all() and low < high
        return cls(float(value), (float(low), float(high)) if is_defined else None)


class Rate(Struct):
    n: int
    events: int
    rate: Estimate | None


class Confusion(Struct):
    true_positive: int
    false_positive: int
    false_negative: int
    true_negative: int


def share(flags: Array) -> Estimate | None:
    """Returns the share of the flags that are true, with Wilson's interval."""
    if not len(flags):
        return None
    low, high = proportion_confint(flags.sum(), len(flags), method="wilson")
    return Estimate.of(flags.mean(), max(low, 0), min(high, 1))


def rate(outcomes: Array) -> Rate:
    return Rate(len(outcomes), int(outcomes.sum()), share(outcomes))


def rates_by_tier(tiers: Array, outcomes: Array, names: Iterable[str]) -> dict[str, Rate]:
    return {name: rate(outcomes[tiers == name]) for name in names}


def area(sample: Sample) -> Estimate | None:
    """Returns the area under the ROC curve (the AUC), with DeLong's interval.

    statsmodels has no function of that name, but its rank comparison uses the same variance.
    """
    if sample.rarer == 0:
        return None
    value = roc_auc_score(sample.outcomes, sample.scores)
    with np.errstate(all="ignore"):
        groups = sample.scores[sample.outcomes], sample.scores[~sample.outcomes]
        low, high = rank_compare_2indep(*groups, use_t=False).conf_int()
    return Estimate.of(value, *np.clip([low, high], 0, 1))


def confusion(flagged: Array, outcomes: Array) -> Confusion:
    cells = flagged & outcomes, flagged & ~outcomes, ~flagged & outcomes, ~flagged & ~outcomes
    return Confusion(*(int(cell.sum()) for cell in cells))


def balanced_threshold(outcomes: Array, risks: Array) -> float:
    """Returns the threshold at which sensitivity times specificity is greatest.

    It is a round number between two patients' risks, so that rounding moves nobody across it.
    """
    false_alarms, caught, limits = roc_curve(outcomes, risks, drop_intermediate=False)
    best = 1 + int(np.argmax((caught * (1 - false_alarms))[1:-1]))
    above, below = float(limits[best]), float(limits[best + 1])
    rounded = (round((above + below) / 2, digits) for digits in range(3, 10))
    return next((limit for limit in rounded if below < limit < above), above)
