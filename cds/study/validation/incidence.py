"""Cumulative incidence with its 95% interval, by the Aalen-Johansen estimate.

With no competing event, that is 1 minus the Kaplan-Meier estimate, with Greenwood's variance. It is
worked out here because the libraries give no interval once nobody is left at risk, which is how
every cohort of an acute illness ends.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import norm

from cds.study.validation.discrimination import Estimate
from cds.study.validation.samples import Array

_TAIL = 0.025


class Curve(NamedTuple):
    """Cumulative incidence and its interval, from day 0 to the last day of follow-up."""

    days: Array
    incidence: Array
    low: Array
    high: Array
    is_final: bool
    """Whether nobody was left at risk, so that the last figure holds for every later day."""

    def at(self, day: float) -> Estimate | None:
        """Returns the incidence by that day, or None if follow-up ended before it."""
        if day > self.days[-1] and not self.is_final:
            return None
        step = np.searchsorted(self.days, day, side="right") - 1
        return Estimate.of(self.incidence[step], self.low[step], self.high[step])


def incidence_curve(days: Array, outcomes: Array, competing: Array) -> Curve:
    """Each argument has an item for each patient. Those with neither event were censored."""
    # A patient who is censored counts on that day, and no longer from the instant after it.
    censored = days[~(outcomes | competing) & (days < days.max())]
    steps = np.unique(np.r_[0, days, np.nextafter(censored, np.inf)])

    def at_each_step(who: Array) -> Array:
        return np.bincount(np.searchsorted(steps, days[who]), minlength=len(steps)).astype(float)

    at_risk = len(days) - np.searchsorted(np.sort(days), steps)
    events, either = at_each_step(outcomes), at_each_step(outcomes | competing)
    free_after = np.cumprod(1 - either / at_risk)
    # The share of the cohort that each patient who is still at risk stands for.
    weight = np.r_[1, free_after[:-1]] / at_risk
    incidence = np.cumsum(weight * events)
    is_final = bool(free_after[-1] == 0)
    if is_final and not competing.any():
        incidence[-1] = 1  # The sum may have rounded to either side of it.

    low, high = _log_log_interval(incidence, _variance(incidence, weight, at_risk, events, either))
    # At 0% and 100% the variance is 0, so the exact binomial limit is used. It is for the number
    # of patients that those at risk stand for: all of them, if nobody has been censored.
    exact = _TAIL**weight
    low = np.select([incidence == 0, incidence == 1], [0, exact], low)
    high = np.select([incidence == 0, incidence == 1], [1 - exact, 1], high)
    return Curve(steps, incidence, low, high, is_final)


def _variance(
    incidence: Array, weight: Array, at_risk: Array, events: Array, either: Array
) -> Array:
    """By the delta method. Each step adds a term in the incidence that has been gained since it."""
    left = at_risk - either
    # Nothing is gained after a step that leaves nobody, so its term is 0 and not 0/0.
    squared = np.divide(either, at_risk * left, out=np.zeros(len(left)), where=left > 0)
    linear = weight * events / at_risk
    constant = weight**2 * events * (at_risk - events) / at_risk

    def times_gain(factors: Array) -> Array:
        """For each step, the sum over earlier ones of their factor times the gain since."""
        return np.asarray(incidence * np.cumsum(factors) - np.cumsum(factors * incidence))

    times_gain_squared = incidence * times_gain(squared) - times_gain(squared * incidence)
    return np.asarray(times_gain_squared - 2 * times_gain(linear) + np.cumsum(constant))


def _log_log_interval(incidence: Array, variance: Array) -> tuple[Array, Array]:
    """It stays between 0 and 1 however few the patients, and is undefined at those two."""
    rest = 1 - incidence
    with np.errstate(all="ignore"):
        spread = np.exp(norm.isf(_TAIL) * np.sqrt(variance) / (rest * np.log(rest)))
        return 1 - rest**spread, 1 - rest ** (1 / spread)
