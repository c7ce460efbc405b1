"""Ward clustering of more patients than a table of every pair's distance would allow."""

import tracemalloc

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics import adjusted_rand_score

from cds.study.fit.clustering import ward, weighted_ward


@pytest.mark.parametrize("seed", range(5))
def test_profiles_with_weights_cluster_as_their_patients_do_in_scipy(seed):
    rng = np.random.default_rng(seed)
    profiles, patients = rng.random((60, 5)), rng.integers(1, 12, 60)  # No two distances tie.
    expected = fcluster(linkage(profiles.repeat(patients, axis=0), "ward"), 3, "maxclust")
    found = weighted_ward(profiles, patients, 3).repeat(patients)
    assert adjusted_rand_score(expected, found) == 1


def test_twenty_five_thousand_patients_in_three_planted_groups():
    rng = np.random.default_rng(1)
    groups = rng.integers(3, size=25_000)
    x = (np.eye(3).repeat(4, axis=1)[groups] != (rng.random((25_000, 12)) < 0.03)).astype(float)
    tracemalloc.start()
    try:
        clusters = ward(x, 3)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert adjusted_rand_score(groups, clusters) > 0.95
