"""Ward clustering of yes/no columns into tiers, and those tiers as rules for every profile."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from lifelines import KaplanMeierFitter
from lifelines.utils import restricted_mean_survival_time
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import RFE, RFECV
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeClassifier

from cds.core.errors import UserError
from cds.study.fit.arrays import Floats, Ints, Mask, varying
from cds.study.fit.ward import ward

_TREES = 25
_ELIMINATION_FOLDS = 3
_TOLERANCE = 0.02
_MOST_INPUTS = 16
"""The rules cover every profile, and each input doubles their number."""


class TooFewProfiles(Exception):
    """The patients are too much alike to form as many groups as there are tiers."""


@dataclass(frozen=True)
class Grouping:
    selected: Mask
    table: Ints
    """The tier, 0 the lowest, of each of `profiles`."""
    seen: Mask
    """Which of `profiles` some patient had."""

    @property
    def profiles(self) -> Ints:
        return _profiles(int(self.selected.sum()))

    def tiers(self, x: Floats) -> Ints:
        return self.table[_positions(x[:, self.selected])]

    def rules(self) -> list[tuple[int, dict[int, int]]]:
        """Tiers with their conditions, as values by column. Each profile meets exactly one."""
        tree = DecisionTreeClassifier(random_state=0).fit(self.profiles, self.table)
        nodes, columns = tree.tree_, np.flatnonzero(self.selected)

        def leaves(node: int, when: dict[int, int]) -> Iterator[tuple[int, dict[int, int]]]:
            if nodes.children_left[node] < 0:
                yield int(tree.classes_[nodes.value[node].argmax()]), when
                return
            column = int(columns[nodes.feature[node]])
            yield from leaves(nodes.children_left[node], when | {column: 0})
            yield from leaves(nodes.children_right[node], when | {column: 1})

        return sorted(leaves(0, {}), key=lambda rule: (rule[0], len(rule[1])))


def _profiles(width: int) -> Ints:
    return np.array(list(product((0, 1), repeat=width)))


def _positions(x: Floats) -> Ints:
    return np.asarray(np.ravel_multi_index(tuple(x.astype(int).T), (2,) * x.shape[1]))


def _ward(x: Floats, count: int) -> Ints:
    if len(np.unique(x, axis=0)) < count:
        raise TooFewProfiles
    return ward(x, count)


def _eliminate(x: Floats, clusters: Ints, seed: int) -> Mask:
    """The fewest columns from which a forest tells the clusters nearly as well as it ever does.

    The clusters were made from every column, so even noise adds a trace to the accuracy.
    """
    forest = RandomForestClassifier(_TREES, random_state=seed)
    search = RFECV(
        forest,
        min_features_to_select=int(np.ceil(np.log2(clusters.max() + 1))),
        cv=KFold(_ELIMINATION_FOLDS, shuffle=True, random_state=seed),
    )
    results = search.fit(x, clusters).cv_results_
    accuracy = results["mean_test_score"]
    size = int(results["n_features"][accuracy >= accuracy.max() - _TOLERANCE].min())
    return np.asarray(RFE(forest, n_features_to_select=size).fit(x, clusters).support_)


def group(x: Floats, days: Floats, y: Ints, count: int, seed: int) -> Grouping:
    """Outcomes only put the clusters in order. Raises `TooFewProfiles`."""
    selected = varying(x)
    first = _ward(x, count)
    selected[selected] = _eliminate(x[:, selected], first, seed)
    if selected.sum() > _MOST_INPUTS:
        raise UserError(f"nothing was fitted: the clusters need over {_MOST_INPUTS} inputs")
    kept = x[:, selected]
    clusters = _ward(kept, count)
    members = [clusters == cluster for cluster in range(count)]
    horizon = min(days[rows].max() for rows in members)
    survival = [
        restricted_mean_survival_time(KaplanMeierFitter().fit(days[rows], y[rows]), t=horizon)
        for rows in members
    ]
    members = [members[cluster] for cluster in np.argsort(survival, kind="stable")[::-1]]

    # A profile that nobody had joins the nearest cluster, and the higher tier on a tie.
    centers = np.array([kept[rows].mean(axis=0) for rows in members])
    distances = pairwise_distances(_profiles(kept.shape[1]), centers).round(9)
    table = count - 1 - distances[:, ::-1].argmin(axis=1)
    seen = np.zeros(len(table), dtype=bool)
    for tier, rows in enumerate(members):
        positions = _positions(kept[rows])
        table[positions], seen[positions] = tier, True
    return Grouping(selected, table, seen)
