"""The numerical methods, on arrays whose truth is known."""

from itertools import product

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from statsmodels.discrete.discrete_model import Logit

from cds.study.fit.clustering import group
from cds.study.fit.regression import elastic_net, is_separated, l2, screen
from cds.study.fit.resampling import Resampling, tuning_folds
from cds.study.fit.steps import DesignMatrix, cross_validate, fit_steps, optimism, scores_of
from tests.study.fit.simulated import draw, groups

TRUE = np.array([1.0, -0.05, 0, 0, 0, 0])


def cohort(n):
    random = np.random.default_rng(0)
    x = random.normal([0, 50, 0, 0, 0, 0], [1, 15, 1, 1, 1, 1], (n, 6))
    return x, draw(random, 0.7 + x @ TRUE), np.arange(n)


@pytest.mark.parametrize("learner", [l2(), l2(screened=True), elastic_net])
def test_known_coefficients_come_back_in_their_own_units(learner):
    x, y, rows = cohort(20_000)
    fit = learner(x, y, rows, 0)
    unpenalised = Logit(y, np.c_[x[:, :2], np.ones(len(y))]).fit(disp=False).params
    assert fit.coefficients[:2] == pytest.approx(unpenalised[:2], rel=0.03)
    assert fit.coefficients[:2] == pytest.approx(TRUE[:2], rel=0.12)
    assert fit.coefficients[2:] == pytest.approx(0, abs=0.1)
    assert fit.intercept == pytest.approx(0.7, abs=0.3)


def test_the_elastic_net_drops_noise():
    x, y, rows = cohort(1500)
    assert list(elastic_net(x, y, rows, 0).selected) == list(TRUE != 0)


def test_balancing_moves_the_intercept_by_the_log_odds_of_the_outcome():
    x, y, rows = cohort(6000)
    plain, balanced = l2()(x, y, rows, 0), l2(balanced=True)(x, y, rows, 0)
    shift = (plain.logit(x) - balanced.logit(x)).mean()
    assert shift == pytest.approx(np.log(y.mean() / (1 - y.mean())), abs=0.1)


def test_ridge_is_scikit_learns_at_the_reported_penalty():
    x, y, rows = cohort(300)
    fit, z = l2()(x, y, rows, 0), (x - x.mean(axis=0)) / x.std(axis=0)
    direct = LogisticRegression(C=1 / (300 * fit.penalty), tol=1e-9).fit(z, y)
    assert fit.logit(x) == pytest.approx(direct.decision_function(z), abs=1e-3)


@pytest.mark.parametrize(("events", "passes"), [(31, False), (32, True)])
def test_screening_is_at_one_in_ten(events, passes):
    # Against 21 of 100, G is 2.61 for 31 of 100 and 3.12 for 32; p = 0.1 is at 2.71.
    y = np.r_[np.arange(100) < 21, np.arange(100) < events].astype(int)
    assert list(screen(np.repeat([[0.0], [1.0]], 100, axis=0), y)) == [passes]


def test_separation_is_found_even_if_no_single_column_shows_it():
    x, y, _ = cohort(200)
    assert not is_separated(x, y)
    assert is_separated(x, (x[:, 2] + x[:, 3] > 0).astype(int))


def test_a_stage_recovers_the_weight_of_the_stage_before():
    random = np.random.default_rng(0)
    first, second = random.normal(size=(4000, 1)), random.normal(size=(4000, 3))
    y = draw(random, first[:, 0] + 0.8 * second[:, 0])
    second[::4] = np.nan
    base, update = fit_steps(DesignMatrix([first, second], y), np.arange(4000), l2(), 0)
    assert list(update.own.selected) == [True, False, False]
    assert update.own.coefficients[0] == pytest.approx(0.8, abs=0.1)
    assert update.previous * base.own.coefficients[0] == pytest.approx(1, abs=0.12)


def test_the_threshold_has_the_best_g_mean():
    x, y, rows = cohort(300)
    table = DesignMatrix([x], y)
    steps = fit_steps(table, rows, l2(), 0)
    scores = scores_of(table, steps)[0]

    def merit(limit):
        return (scores[y == 1] >= limit).mean() * (scores[y == 0] < limit).mean()

    assert merit(steps[0].threshold) == max(map(merit, scores))
    assert steps[0].threshold not in scores


def test_selecting_from_much_noise_flatters_only_the_apparent_figure():
    random = np.random.default_rng(0)
    table, learner = (
        DesignMatrix([random.normal(size=(200, 40))], np.arange(200) % 2),
        l2(screened=True),
    )
    scores = scores_of(table, fit_steps(table, np.arange(200), learner, 0))[0]
    apparent, plan = roc_auc_score(table.y, scores), Resampling(0, 5, 2, 10)
    held = cross_validate(table, learner, plan)[0]
    assert apparent > 0.6
    assert np.mean([roc_auc_score(table.y, s) for s in held.scores]) == pytest.approx(0.5, abs=0.08)
    assert optimism(table, learner, plan)[0] > 0.08


def test_a_held_out_patient_is_never_learnt_from():
    x, y, _ = cohort(120)
    seen = []

    def spy(columns, outcomes, patients, seed):
        seen.append(set(patients))
        return l2()(columns, outcomes, patients, seed)

    table = DesignMatrix([x], y)
    held = cross_validate(table, spy, Resampling(0, 3, 1, 0))[0]
    assert [sum(patient in rows for rows in seen) for patient in range(120)] == [2] * 120
    unseen = sorted(set(range(120)) - seen[0])
    alone = fit_steps(table, np.array(sorted(seen[0])), l2(), 0)
    scores = scores_of(table, alone)[0][unseen]
    assert held.scores[0, unseen] == pytest.approx(scores)
    assert list(held.high[0, unseen]) == list(scores >= alone[0].threshold)


def test_tuning_keeps_copies_of_a_patient_together():
    patients = np.repeat(np.arange(30), 2)
    for train, test in tuning_folds(patients % 2, patients, 0):
        assert set(patients[train]).isdisjoint(patients[test])


def test_clustering_recovers_groups_in_order_of_survival_and_has_a_rule_for_every_profile():
    x, days, died, truth = groups(400)
    grouping = group(x.astype(float), days, died, 3, 0)
    tiers = grouping.tiers(x)
    assert adjusted_rand_score(truth, tiers) > 0.8
    assert (tiers == truth).mean() > 0.9
    assert grouping.selected[4:].sum() <= 1
    rules = grouping.rules()
    for profile in product((0, 1), repeat=7):
        met = [tier for tier, when in rules if all(profile[i] == v for i, v in when.items())]
        assert met == list(grouping.tiers(np.array([profile])))
