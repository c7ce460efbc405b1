"""Time to the outcome by tier: incidence, hazard ratios and the C-index."""

import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter
from lifelines.exceptions import ConvergenceError
from lifelines.statistics import multivariate_logrank_test
from lifelines.utils import concordance_index
from msgspec import Struct

from cds.study.validation.discrimination import Estimate
from cds.study.validation.incidence import Curve, incidence_curve
from cds.study.validation.samples import Array, Sample


class TierSurvival(Struct):
    n: int
    events: int
    competing: int
    incidence: Estimate | None
    against: str | None = None
    """The tier that `hazard_ratio` compares this one with."""
    hazard_ratio: Estimate | None = None


class Survival(Struct):
    n: int
    without_days: int
    method: Literal["kaplan-meier", "aalen-johansen"]
    day: float
    """The day on which each tier's incidence is read."""
    tiers: dict[str, TierSurvival]
    c_index: float | None
    log_rank_p: float | None


def _followed(sample: Sample) -> tuple[Sample, Array, Array]:
    """Returns those who have a follow-up time, their days, and who had the competing event."""
    timed = sample.where(np.array([p.days is not None for p in sample.patients], dtype=bool))
    days = np.array([patient.days for patient in timed.patients], dtype=float)
    return timed, days, np.array([patient.competing for patient in timed.patients], dtype=bool)


def curves(sample: Sample, tiers: Sequence[str]) -> dict[str, Curve]:
    timed, days, competing = _followed(sample)
    members = {tier: timed.tiers == tier for tier in tiers if tier in timed.tiers}
    return {
        t: incidence_curve(days[m], timed.outcomes[m], competing[m]) for t, m in members.items()
    }


def survival(sample: Sample, tiers: Sequence[str], horizon: int | None) -> Survival | None:
    """Reads incidence on day `horizon` or, without one, on the last day that every tier reaches."""
    timed, days, competing = _followed(sample)
    if not len(days):
        return None
    by_tier = curves(sample, tiers)
    day = horizon or min(float(curve.days[-1]) for curve in by_tier.values())
    found = {}
    for tier, curve in by_tier.items():
        own = timed.tiers == tier
        counts = own.sum(), timed.outcomes[own].sum(), competing[own].sum()
        n, events, competed = map(int, counts)
        found[tier] = TierSurvival(n, events, competed, curve.at(day))
    # A tier with no event has no finite ratio to any other.
    eventful = [tier for tier, figures in found.items() if figures.events]
    for (below, tier), ratio in zip(
        pairwise(eventful), _hazard_ratios(timed, days, eventful), strict=False
    ):
        found[tier].against, found[tier].hazard_ratio = below, ratio
    return Survival(
        n=len(days),
        without_days=len(sample.patients) - len(days),
        method="aalen-johansen" if competing.any() else "kaplan-meier",
        day=day,
        tiers=found,
        c_index=_c_index(timed, days),
        log_rank_p=_log_rank_p(timed, days) if len(found) > 1 and timed.events else None,
    )


def _c_index(timed: Sample, days: Array) -> float | None:
    try:
        return float(concordance_index(days, -timed.scores, timed.outcomes))
    except ZeroDivisionError:  # No two patients can be compared.
        return None


def _log_rank_p(timed: Sample, days: Array) -> float | None:
    p = multivariate_logrank_test(days, timed.tiers, timed.outcomes).p_value
    return float(p) if np.isfinite(p) else None


def _hazard_ratios(timed: Sample, days: Array, tiers: list[str]) -> list[Estimate]:
    """Compares each tier with the one before it, treating competing events as censored."""
    if len(tiers) < 2:
        return []
    steps = {f"step{i}": np.isin(timed.tiers, tiers[i:]) for i in range(1, len(tiers))}
    frame = pd.DataFrame(steps | {"days": days, "outcome": timed.outcomes}).astype(float)
    with warnings.catch_warnings(record=True, action="always") as raised:
        try:
            fit = CoxPHFitter().fit(frame[np.isin(timed.tiers, tiers)], "days", "outcome")
        except ConvergenceError:
            return []
        columns = ["exp(coef)", "exp(coef) lower 95%", "exp(coef) upper 95%"]
        ratios = [Estimate.of(*row) for row in fit.summary[columns].to_numpy()]
    return [] if any("Newton-Raphson" in str(warning.message) for warning in raised) else ratios
