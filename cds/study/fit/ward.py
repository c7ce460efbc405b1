"""Ward clustering of yes/no rows, in memory that does not grow with the square of their number."""

import numpy as np
from sklearn.cluster import AgglomerativeClustering

from cds.study.fit.arrays import Floats, Ints

# scikit-learn holds a distance for every pair of rows: about 130 MB here, and 5 GB at 25,000.
_MOST_ROWS_PAIRWISE = 4_000


def ward(x: Floats, count: int) -> Ints:
    """The cluster of each row, of which at least `count` must differ."""
    if len(x) > _MOST_ROWS_PAIRWISE:
        profiles, rows, sizes = np.unique(x, axis=0, return_inverse=True, return_counts=True)
        return weighted_ward(profiles, sizes, count)[rows.ravel()]
    # Distances between yes/no rows often tie. Sorting keeps the rows' order from breaking ties.
    order = np.lexsort(x.T)
    clusters = np.empty(len(x), dtype=np.int64)
    clusters[order] = AgglomerativeClustering(count, linkage="ward").fit_predict(x[order])
    return clusters


def weighted_ward(profiles: Floats, patients: Ints, count: int) -> Ints:
    """Identical rows merge first, at no cost, so each profile starts as one cluster."""
    clusters = np.arange(len(profiles))
    merges = sorted(_merges(profiles, patients), key=lambda merge: merge[0])
    for _, kept, absorbed in merges[: len(profiles) - count]:
        clusters[clusters == clusters[absorbed]] = clusters[kept]
    return np.asarray(np.unique(clusters, return_inverse=True)[1])


def _merges(profiles: Floats, patients: Ints) -> list[tuple[float, int, int]]:
    """Each merge's cost and a profile from either side, by the nearest-neighbour chain.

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
