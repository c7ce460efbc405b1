"""The statistics, against published examples and calculations by hand."""

from types import SimpleNamespace

import numpy as np
import pytest
from lifelines.datasets import load_leukemia
from scipy.stats import chi2

from cds.study.validation.agreement import agreement, decisions
from cds.study.validation.discrimination import area
from cds.study.validation.samples import Sample
from cds.study.validation.survival import survival

TIERS = ["low", "high"]


def sample(scores, outcomes, days=None, competing=None):
    scores, blank = np.array(scores, float), [None] * len(scores)
    follow_up = zip(blank if days is None else days, competing or blank, strict=True)
    patients = [SimpleNamespace(days=day, competing=other) for day, other in follow_up]
    tiers = np.where(scores > 0.5, "high", "low")
    return Sample(patients, "probability", scores, tiers, np.array(outcomes, bool))


def test_survival_matches_the_6_mp_leukemia_trial():
    """Freireich's 42 patients, against R's survfit, survdiff and coxph on the same trial."""
    trial = load_leukemia()
    found = survival(sample(trial.Rx, trial.status, trial.t), TIERS, 22)
    treated, placebo = found.tiers.values()
    assert (found.method, treated.events, placebo.events) == ("kaplan-meier", 9, 21)
    assert 1 - treated.incidence.value == pytest.approx(0.5378, abs=1e-4)
    assert 1 - placebo.incidence.value == pytest.approx(1 / 21)
    assert treated.incidence.interval[0] < treated.incidence.value < treated.incidence.interval[1]
    assert chi2.isf(found.log_rank_p, 1) == pytest.approx(16.79, abs=0.01)
    # With Efron's handling of ties, as in R's coxph.
    ratio = placebo.hazard_ratio
    assert (ratio.value, *ratio.interval) == pytest.approx((4.817, 2.147, 10.81), abs=0.01)
    assert found.c_index == pytest.approx(0.69, abs=0.005)


def test_a_competing_event_is_not_censoring():
    # Day 1: 1/5. Day 2 competes, day 3 is censored. Day 4: half of the 3/5 still free of both.
    five = sample([0.1] * 5, [1, 0, 0, 1, 0], [1, 2, 3, 4, 5], [0, 1, 0, 0, 0])
    found = survival(five, TIERS, 4)
    assert found.method == "aalen-johansen"
    assert found.tiers["low"].incidence.value == pytest.approx(1 / 5 + 3 / 10)
    assert survival(five, TIERS, 6).tiers["low"].incidence is None


def test_the_auc_has_delongs_interval():
    rng = np.random.default_rng(1)
    outcomes = rng.random(150) < 0.3
    scores = (rng.normal(size=150) + outcomes).round(1)
    wins = (np.sign(scores[outcomes, None] - scores[~outcomes]) + 1) / 2
    variance = sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1))
    margin = 1.959964 * variance**0.5
    found = area(sample(scores, outcomes))
    expected = wins.mean(), wins.mean() - margin, wins.mean() + margin
    assert (found.value, *found.interval) == pytest.approx(expected)


def test_hosmer_lemeshow_and_net_benefit_by_hand():
    # Twenty patients at each risk, of whom 6, 8 and 12 had it, against 4, 8 and 16 expected.
    three = sample(np.repeat([0.2, 0.4, 0.8], 20), [i < k for k in (6, 8, 12) for i in range(20)])
    test = agreement(three).hosmer_lemeshow
    assert (test.statistic, test.df) == (pytest.approx(4 / 3.2 + 16 / 3.2), 3)
    assert test.p == pytest.approx(chi2.sf(6.25, 3))
    curve = decisions(three, "high")
    at = curve.thresholds.index(0.25)
    expected = (26 - 34 / 3) / 60, (12 - 8 / 3) / 60, (20 - 20 / 3) / 60
    found = curve.everyone[at], curve.top_tier[at], curve.probability[at]
    assert found == pytest.approx(expected, abs=1e-6)
