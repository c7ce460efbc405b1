"""Penalised logistic regression on plain arrays: ridge, elastic net, and ways to select columns.

`x` has a row for each patient and a column for each candidate, and `y` holds the outcomes as 0 and
1. Columns are standardised for the penalty, and coefficients come back in the columns' own units.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.special import expit, logit
from scipy.stats import chi2, sem
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning

from cds.study.fit.resampling import bootstraps, tuning_folds
from cds.study.validation.samples import Floats, Ints, Mask

SCREENING_LEVEL = 0.1
_RIDGE_PENALTIES = np.geomspace(1, 1e-3, 7)
_NET_PENALTIES = np.geomspace(0.5, 2e-3, 12)
_MIXES = (0.3, 0.6, 1.0)
"""The shares of the penalty that may be L1. R's glmnet calls this alpha."""
_STABILITY_MIX = 0.5
_STABILITY_DRAWS = 30
_MOST_ITERATIONS = 2000


@dataclass(frozen=True)
class Regression:
    intercept: float
    coefficients: Floats
    """There is one for each column, and it is 0 for a column that was not selected."""
    penalty: float = 0
    """The penalty per patient on the squared standardised coefficients: glmnet's lambda."""

    @property
    def selected(self) -> Mask:
        return np.asarray(self.coefficients != 0)

    def logit(self, x: Floats) -> Floats:
        return np.asarray(self.intercept + x @ self.coefficients)


Learner: TypeAlias = Callable[[Floats, Ints, Ints, int], Regression]
"""Fits a regression, given `x`, `y`, the patient whom each row belongs to, and a seed."""


def varying(x: Floats) -> Mask:
    """Marks the columns that are not the same in every row."""
    return np.asarray(x.max(axis=0) > x.min(axis=0))


def l2(*, balanced: bool = False, screened: bool = False) -> Learner:
    """Returns a learner that fits a ridge regression, if `screened` on what passes `screen`."""
    return partial(_learn_l2, balanced=balanced, screened=screened)


def _learn_l2(
    x: Floats, y: Ints, patients: Ints, seed: int, *, balanced: bool, screened: bool
) -> Regression:
    columns = screen(x, y) if screened else varying(x)
    return ridge(x, y, patients, seed, columns, balanced=balanced)


def ridge(
    x: Floats, y: Ints, patients: Ints, seed: int, columns: Mask, *, balanced: bool = False
) -> Regression:
    """Fits `columns` alone, with the penalty that has the least cross-validated log loss."""
    coefficients, columns = np.zeros(x.shape[1]), columns & varying(x)
    if not columns.any():
        return Regression(0 if balanced else float(logit(y.mean())), coefficients)
    scaler = StandardScaler().fit(x[:, columns])
    search = _search(_RIDGE_PENALTIES, [0], y, patients, seed).set_params(tol=1e-6)
    weights = compute_sample_weight("balanced", y) if balanced else None
    search.fit(scaler.transform(x[:, columns]), y, sample_weight=weights)
    coefficients[columns] = search.coef_[0] / scaler.scale_
    intercept = search.intercept_[0] - coefficients[columns] @ scaler.mean_
    return Regression(float(intercept), coefficients, 1 / (len(y) * float(search.C_)))


def elastic_net(x: Floats, y: Ints, patients: Ints, seed: int) -> Regression:
    """Selects columns with an elastic net, and then fits those with `ridge`.

    The net's own coefficients are shrunk so far that its probabilities would be too alike.
    """
    z = StandardScaler().fit_transform(x)
    net = _tuned_net(z, y, patients, seed, _MIXES)
    return ridge(x, y, patients, seed, net.fit(z, y).coef_[0] != 0)


def _search(
    penalties: Floats, mixes: Sequence[float], y: Ints, patients: Ints, seed: int
) -> LogisticRegressionCV:
    return LogisticRegressionCV(
        Cs=1 / (len(y) * penalties),
        l1_ratios=list(mixes),
        cv=tuning_folds(y, patients, seed),
        scoring=_log_likelihood,
        max_iter=_MOST_ITERATIONS,
        use_legacy_attributes=False,
    )


def _tuned_net(
    z: Floats, y: Ints, patients: Ints, seed: int, mixes: Sequence[float]
) -> LogisticRegression:
    """Takes the best mix, and its strongest penalty that is within a standard error of the best.

    The best penalty itself predicts well, but keeps most columns that are only noise.
    """
    solving = {"solver": "saga", "tol": 1e-3, "max_iter": _MOST_ITERATIONS, "random_state": seed}
    search = _search(_NET_PENALTIES, mixes, y, patients, seed).set_params(**solving).fit(z, y)
    means, errors = search.scores_.mean(axis=0), sem(search.scores_, axis=0)
    mix, best = np.unravel_index(means.argmax(), means.shape)
    strongest = np.argmax(means[mix] >= means[mix, best] - errors[mix, best])
    return LogisticRegression(C=search.Cs_[strongest], l1_ratio=mixes[mix], **solving)


def _log_likelihood(
    model: LogisticRegression, x: Floats, y: Ints, sample_weight: Floats | None = None
) -> float:
    """scikit-learn's own scorer spends ten times as long checking its input as a fit takes."""
    chance = expit(x @ np.ravel(model.coef_) + model.intercept_)
    each = Binomial().loglike_obs(y, np.clip(chance, 1e-12, 1 - 1e-12))
    return float(np.average(each, weights=sample_weight))


def screen(x: Floats, y: Ints) -> Mask:
    """Marks the columns that have p < 0.1 in a regression on them all.

    The test is of likelihood ratios: Wald's would discard a column that separates the outcomes.
    """
    usable = np.flatnonzero(varying(x))
    passed = np.zeros(x.shape[1], dtype=bool)
    if not len(usable):
        return passed
    design = np.column_stack([StandardScaler().fit_transform(x[:, usable]), np.ones(len(y))])
    with warnings.catch_warnings(), np.errstate(over="ignore"):
        warnings.simplefilter("ignore", PerfectSeparationWarning)
        full = GLM(y, design, Binomial()).fit().deviance
        for position, column in enumerate(usable):
            without = GLM(y, np.delete(design, position, axis=1), Binomial()).fit().deviance
            passed[column] = chi2.sf(without - full, 1) < SCREENING_LEVEL
    return passed


def selection_frequencies(x: Floats, y: Ints, patients: Ints, seed: int) -> Floats:
    """Returns, for each column, the share of bootstrap samples in which an elastic net keeps it."""
    z = StandardScaler().fit_transform(x)
    net = _tuned_net(z, y, patients, seed, (_STABILITY_MIX,))
    draws = bootstraps(y, _STABILITY_DRAWS, seed)
    kept = [net.fit(z[rows], y[rows]).coef_[0] != 0 for rows in draws]
    return np.asarray(np.mean(kept, axis=0) * varying(x))


def is_separated(x: Floats, y: Ints) -> bool:
    """Whether some weighting of the columns tells every patient's outcome without a miss."""
    z = StandardScaler().fit_transform(x)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        free = LogisticRegression(C=1e10, tol=1e-10, max_iter=_MOST_ITERATIONS).fit(z, y)
    return bool(free.score(z, y) == 1)
