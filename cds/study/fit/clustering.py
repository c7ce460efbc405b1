"""Ward clustering of yes/no columns into tiers, and those tiers as rules.

A *profile* is one combination of the columns' values: three columns have eight profiles. Every
profile gets a tier, even one that no patient had.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from lifelines import KaplanMeierFitter
from lifelines.utils import restricted_mean_survival_time
from sklearn.cluster import AgglomerativeClustering
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import RFE, RFECV
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeClassifier

from cds.core.errors import UserError
from cds.study.fit.regression import varying
from cds.study.validation.samples import Floats, Ints, Mask

_TREES = 25
_ELIMINATION_FOLDS = 3
_TOLERANCE = 0.02
_MOST_INPUTS = 16
"""The rules cover every profile, and each input doubles their number."""
# scikit-learn holds a distance for every pair of rows: about 130 MB here, and 5 GB at 25,000.
_MOST_ROWS_PAIRWISE = 4_000


class TooFewProfiles(Exception):
    """The patients are too much alike to form as many groups as there are tiers."""


@dataclass(frozen=True)
class Grouping:
    selected: Mask
    table: Ints
    """The tier of each of `profiles`, where 0 is the lowest."""
    seen: Mask
    """Which of `profiles` some patient had."""

    @property
    def profiles(self) -> Ints:
        return _profiles(int(self.selected.sum()))

    def tiers(self, x: Floats) -> Ints:
        return self.table[_positions(x[:, self.selected])]

    def rules(self) -> list[tuple[int, dict[int, int]]]:
        """Returns each rule as a tier and the columns' values. A profile meets exactly one rule."""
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
    """Returns where each row is among the profiles, by reading it as a binary number."""
    return np.asarray(np.ravel_multi_index(tuple(x.astype(int).T), (2,) * x.shape[1]))


def _eliminate(x: Floats, clusters: Ints, seed: int) -> Mask:
    """Marks the fewest columns from which a random forest tells the clusters nearly at its best.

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
    """Clusters the patients, drops the columns that matter little, and clusters them again.

    The outcomes are used only to put the clusters in order, from the longest survival down.
    """
    selected = varying(x)
    first = ward(x, count)
    selected[selected] = _eliminate(x[:, selected], first, seed)
    if selected.sum() > _MOST_INPUTS:
        raise UserError(f"nothing was fitted: the clusters need over {_MOST_INPUTS} inputs")
    kept = x[:, selected]
    clusters = ward(kept, count)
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


def ward(x: Floats, count: int) -> Ints:
    """Returns the cluster of each row. Raises `TooFewProfiles` unless `count` rows differ."""
    if len(np.unique(x, axis=0)) < count:
        raise TooFewProfiles
    if len(x) > _MOST_ROWS_PAIRWISE:
        profiles, rows, sizes = np.unique(x, axis=0, return_inverse=True, return_counts=True)
        return weighted_ward(profiles, sizes, count)[rows.ravel()]
    # Distances between yes/no rows often tie. Sorting keeps the rows' order from breaking ties.
    order = np.lexsort(x.T)
    clusters = np.empty(len(x), dtype=np.int64)
    clusters[order] = AgglomerativeClustering(count, linkage="ward").fit_predict(x[order])
    return clusters


def weighted_ward(profiles: Floats, patients: Ints, count: int) -> Ints:
    """Clusters distinct rows, each weighted by its number of patients, in little memory.

    Ward's method merges identical rows first and at no cost, so this starts from where it would be.
    """
    clusters = np.arange(len(profiles))
    merges = sorted(_merges(profiles, patients), key=lambda merge: merge[0])
    for _, kept, absorbed in merges[: len(profiles) - count]:
        clusters[clusters == clusters[absorbed]] = clusters[kept]
    return np.asarray(np.unique(clusters, return_inverse=True)[1])


def _merges(profiles: Floats, patients: Ints) -> list[tuple[float, int, int]]:
    """Returns each merge's cost and a profile from either side, by the nearest-neighbour chain.

    The chain follows nearest neighbours until two clusters are each other's, and merges those.
    """
    centers, sizes = profiles.astype(float), patients.astype(float)
    absorbed = np.zeros(len(centers), dtype=bool)
    merges: list[tuple[float, int, int]] = []
    chain: list[int] = []
    while len(merges) < len(centers) - 1:
        chain = chain or [int(absorbed.argmin())]
        last = chain[-1]
        offsets = centers - centers[last]
        # What merging adds to the sum of squares within clusters.
        costs = np.einsum("ij,ij->i", offsets, offsets) * (
            sizes * sizes[last] / (sizes + sizes[last])
        )
        costs[absorbed] = costs[last] = np.inf
        if len(chain) == 1 or costs.min() < costs[chain[-2]] * (1 - 1e-12):
            chain.append(int(costs.argmin()))
            continue
        other = chain[-2]
        del chain[-2:]
        merges.append((float(costs[other]), other, last))
        centers[other] += (
            (centers[last] - centers[other]) * sizes[last] / sizes[[other, last]].sum()
        )
        sizes[other] += sizes[last]
        absorbed[last] = True
    return merges
