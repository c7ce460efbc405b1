"""The signs that a cohort cannot support a model.

Each function returns words for the user if it finds its sign, and nothing if all is well.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from cds.study.fit.candidates import Predictor
from cds.study.fit.fit_results import HeldOutFigures
from cds.study.fit.regression import is_separated
from cds.study.validation.samples import FEWEST_EVENTS, Floats, Ints, Mask, rarer

EVENTS_PER_CANDIDATE = 10


def too_few(y: Ints) -> str | None:
    if rarer(y) >= FEWEST_EVENTS:
        return None
    return (
        f"too few events: {y.sum():,} of {len(y):,} patients had the outcome, and a fit needs at "
        f"least {FEWEST_EVENTS} with it and {FEWEST_EVENTS} without"
    )


def separation(x: Floats, y: Ints, candidates: Sequence[Predictor]) -> str | None:
    if not candidates or not is_separated(x, y):
        return None
    alone = [c.label for i, c in enumerate(candidates) if is_separated(x[:, [i]], y)]
    return (
        f"separation: {alone[0] if alone else 'a combination of the inputs'} tells every "
        "patient's outcome without a miss, so no coefficient can be estimated. There are too few "
        "patients, or an input records the outcome itself: leave it out with --without"
    )


def no_better_than_chance(held_out: HeldOutFigures) -> str | None:
    auc, rates = held_out.auc, held_out.outcome_rate
    low, high = auc.ends
    if not low > 0.5:
        return (
            f"it cannot be told from chance: held-out AUC is {auc.value:.2f} "
            f"(95% interval {low:.2f} to {high:.2f})"
        )
    if not rates["high"] > rates["low"]:
        return "held-out patients in the high tier fared no worse than those in the low"
    return None


def too_many_candidates(y: Ints, candidates: int) -> str | None:
    if rarer(y) >= EVENTS_PER_CANDIDATE * candidates:
        return None
    return (
        f"The rarer outcome has {rarer(y)} patients for {candidates} candidates, where "
        f"{EVENTS_PER_CANDIDATE * candidates} are wanted, so the fit is unstable."
    )


def partial_separation(
    x: Floats, y: Ints, candidates: Sequence[Predictor], used: Mask
) -> Iterator[str]:
    """Finds each used column in which the two outcomes share at most one value."""
    for column in map(int, np.flatnonzero(used)):
        had, spared = x[y == 1, column], x[y == 0, column]
        if had.min() >= spared.max() or spared.min() >= had.max():
            yield (
                f"{candidates[column].label} partly separates the outcomes: on one side of it "
                "every patient fared alike, so only the penalty sets its coefficient."
            )
