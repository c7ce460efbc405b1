"""Cumulative incidence has an interval at every edge, against formulas and other libraries."""

import csv
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter
from lifelines.datasets import load_leukemia
from scipy.stats import binomtest
from statsmodels.duration.survfunc import CumIncidenceRight

from benchmarks.ebola_refit import as_fhir
from cds.study.validation.incidence import incidence_curve
from tests.support import shared

CENSORED, OUTCOME, COMPETING = range(3)


def curve(days, fates):
    fates = np.array(fates)
    return incidence_curve(np.array(days, float), fates == OUTCOME, fates == COMPETING)


def figures(estimate):
    return estimate.value, *estimate.interval


def log_log(share, error):
    hazard = -math.log(1 - share)
    margin = 1.959964 * error / ((1 - share) * hazard)
    return share, *(1 - math.exp(-hazard * math.exp(side * margin)) for side in (-1, 1))


def binomial(events, n):
    """With nobody censored, incidence is a plain share, and has the variance of one."""
    share = events / n
    return log_log(share, math.sqrt(share * (1 - share) / n))


def test_a_cohort_in_which_everyone_has_died_or_left_has_an_interval_from_then_on():
    found = curve([1, 2, 2, 4, 7], [OUTCOME, COMPETING, OUTCOME, COMPETING, OUTCOME])
    assert figures(found.at(7)) == figures(found.at(365)) == pytest.approx(binomial(3, 5))


def test_the_last_interval_allows_for_those_censored_before():
    # F = a + (1 - a) b, where a is 1 in 4 and b is 1 in 2. Each is binomial.
    found = curve([1, 2, 3, 3], [OUTCOME, CENSORED, OUTCOME, COMPETING])
    variance = (1 / 2) ** 2 * (1 / 4 * 3 / 4 / 4) + (3 / 4) ** 2 * (1 / 2 * 1 / 2 / 2)
    assert figures(found.at(3)) == pytest.approx(log_log(5 / 8, math.sqrt(variance)))


@pytest.mark.parametrize("n", [1, 2, 7, 49])
@pytest.mark.parametrize("fate", [CENSORED, OUTCOME, COMPETING])
def test_no_events_and_all_events_have_the_exact_binomial_interval(fate, n):
    days = [n] * n if fate == CENSORED else range(1, n + 1)
    exact = binomtest(n * (fate == OUTCOME), n)
    expected = exact.statistic, *exact.proportion_ci()
    assert figures(curve(days, [fate] * n).at(n)) == pytest.approx(expected)


def test_patients_who_were_lost_early_do_not_narrow_a_later_zero():
    found = curve([1] * 99 + [100], [CENSORED] * 100)
    assert found.at(1).interval == pytest.approx(binomtest(0, 100).proportion_ci())
    assert found.at(50).interval == pytest.approx(binomtest(0, 1).proportion_ci())
    assert found.at(101) is None


def test_with_no_competing_event_it_is_lifelines_kaplan_meier():
    trial = load_leukemia().query("Rx == 0")
    other, found = KaplanMeierFitter().fit(trial.t, trial.status), curve(trial.t, trial.status)
    for day in (6, 10, 23, 35):
        ends = sorted(1 - other.confidence_interval_.loc[day])
        assert figures(found.at(day)) == pytest.approx((1 - other.predict(day), *ends))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 2)), min_size=1, max_size=25))
def test_any_cohort_has_intervals_which_are_statsmodels_wherever_it_has_one(patients):
    days, fates = map(np.array, zip(*patients, strict=True))
    found = curve(days, fates)
    for day in range(days.max() + 1):
        value, low, high = figures(found.at(day))
        assert 0 <= low <= value <= high <= 1
    if OUTCOME in fates:
        with np.errstate(all="ignore"):
            other = CumIncidenceRight(days, fates)
        for day, share, error in zip(other.times, other.cinc[0], other.cinc_se[0], strict=True):
            assert found.at(day).value == pytest.approx(share)
            if share > 0 and np.isfinite(error):
                assert figures(found.at(day)) == pytest.approx(log_log(share, error))


@pytest.mark.parametrize("outcome", [0, 1])
def test_one_patient_gets_a_report_with_an_interval(study, simulated, table, outcome):
    header, *rows = simulated.table.read_text().splitlines()
    row = next(row for row in rows if ",," not in row)
    outcomes = table("outcomes.csv", "patient,outcome,days", (row.split(",")[0], outcome, 30))
    found = study("validate", "rt-lymphopenia", table("one.csv", header, row), outcomes)
    (tier,) = found.metrics["survival"]["tiers"].values()
    assert tier["incidence"]["interval"] == pytest.approx([0.025, 1] if outcome else [0, 0.975])


@pytest.mark.parametrize(("outcome", "days"), [(0, 30), (1, 30), (1, 0)])
def test_every_tier_has_an_interval_when_all_fare_alike(study, simulated, table, outcome, days):
    rows = [(f"simulated-{number}", outcome, days) for number in range(1, 41)]
    outcomes = table("outcomes.csv", "patient,outcome,days", *rows)
    found = study("validate", "rt-lymphopenia", simulated.table, outcomes)
    tiers = found.metrics["survival"]["tiers"]
    assert list(tiers) == ["low", "high"]
    for tier in tiers.values():
        exact = binomtest(tier["events"], tier["n"]).proportion_ci()
        assert tier["incidence"]["interval"] == pytest.approx(exact)


def test_each_tier_of_the_ebola_cohort_has_the_interval_of_its_share(study, table, tmp_path):
    source = shared("data", "ebola")
    records, _, _, *as_of = as_fhir(source, tmp_path)
    patients = csv.DictReader((source / "patients.csv").read_text().splitlines())
    stays = [(p["patient"], p["died"], p["stay_days"], 1 - int(p["died"])) for p in patients]
    outcomes = table("stays.csv", "patient,outcome,days,competing", *stays)
    found = study("validate", "ebola-mortality", records, outcomes, *as_of)
    tiers = found.metrics["survival"]["tiers"]
    assert list(tiers) == ["low", "high"]
    for tier in tiers.values():
        incidence = tier["incidence"]["value"], *tier["incidence"]["interval"]
        assert incidence == pytest.approx(binomial(tier["events"], tier["n"]))
