"""Chooses the patients that each refit may learn from, and sums up what the refits found.

One *repeat* of a cross-validation splits the patients into folds, and holds each fold out once. A
*stratum* is a group of patients that is spread evenly, such as those who had the outcome.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedKFold
from sklearn.utils import resample

from cds.exports.progress import Progress, no_progress, tracked
from cds.exports.scan.executors import Map
from cds.models.scores.base import Scale
from cds.study.cohort.members import Member
from cds.study.validation.discrimination import Estimate, area
from cds.study.validation.samples import Array, Ints, Sample, rarer

T = TypeVar("T")

_INNER_FOLDS = 5


@dataclass(frozen=True)
class Resampling:
    """How much resampling a fit gets."""

    seed: int
    folds: int
    repeats: int
    bootstraps: int
    run: Map = map
    """What runs the refits. Each is seeded alike, so where it runs changes nothing."""
    progress: Progress = no_progress

    def refits(self, fit: Callable[[Ints], T], samples: Sequence[Ints], step: str) -> Iterator[T]:
        """Calls `fit`, which may be pickled, with each sample's rows."""
        return tracked(self.run(fit, samples), step, len(samples), self.progress)


class Fold(NamedTuple):
    repeat: int
    held_out: Ints


def fold_fits(fit: Callable[[Ints], T], strata: Ints, plan: Resampling) -> Iterator[tuple[Fold, T]]:
    """Gives each fold, with what `fit` makes of the rows that are not held out."""
    splitter = RepeatedStratifiedKFold(
        n_splits=min(plan.folds, int(np.bincount(strata).max())),
        n_repeats=plan.repeats,
        random_state=plan.seed,
    )
    with warnings.catch_warnings():
        # A stratum smaller than the number of folds is still spread as evenly as it can be.
        warnings.filterwarnings("ignore", "The least populated class")
        splits = list(splitter.split(strata, strata))
    folds = [Fold(n * plan.repeats // len(splits), test) for n, (_, test) in enumerate(splits)]
    fits = plan.refits(fit, [train for train, _ in splits], "Cross-validating")
    return zip(folds, fits, strict=True)


def bootstraps(strata: Ints, count: int, seed: int) -> list[Ints]:
    """Draws rows with replacement. Every stratum keeps its size, so each draw has both outcomes."""
    state, rows = np.random.RandomState(seed), np.arange(len(strata))
    return [resample(rows, stratify=strata, random_state=state) for _ in range(count)]


def tuning_folds(y: Ints, patients: Ints, seed: int) -> list[tuple[Ints, Ints]]:
    """Returns the folds on which a penalty is tuned. `patients` says whose each row is.

    The rows of a patient whom a bootstrap drew twice stay together. Otherwise a fit would be tested
    on a patient it had seen, and the weakest penalty would always look best.
    """
    distinct, first = np.unique(patients, return_index=True)
    count = min(_INNER_FOLDS, rarer(y[first]))
    splits = StratifiedKFold(count, shuffle=True, random_state=seed).split(distinct, y[first])
    sides = (np.isin(patients, distinct[test]) for _, test in splits)
    return [(np.flatnonzero(~held), np.flatnonzero(held)) for held in sides]


def repeat_samples(
    patients: list[Member], scale: Scale, scores: Array, tiers: Array
) -> list[Sample]:
    """Returns a sample for each repeat. `scores` and `tiers` have a row for each."""
    outcomes = np.array([patient.outcome for patient in patients], dtype=bool)
    return [Sample(patients, scale, s, t, outcomes) for s, t in zip(scores, tiers, strict=True)]


def mean_auc(repeats: Sequence[Sample]) -> Estimate:
    """Averages the repeats' intervals too. Pooling them would count each patient several times."""
    areas = [found for found in map(area, repeats) if found]
    return Estimate.of(*np.mean([(found.value, *found.ends) for found in areas], axis=0))


def median_repeat(repeats: Sequence[Sample], merits: Sequence[float]) -> Sample:
    """Returns the repeat whose merit is the median. Of two in the middle, it takes the worse."""
    order = np.argsort(merits, kind="stable")
    return repeats[int(order[(len(repeats) - 1) // 2])]
