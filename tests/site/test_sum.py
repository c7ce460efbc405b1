"""The `sum` kind of score: a published points score, and a Cox model fitted by lifelines."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from sklearn.metrics import roc_auc_score

from cds.advice.cards import CardWriter
from cds.advice.model_page import model_page
from cds.core.errors import UserError
from tests.app.smart import tier, words
from tests.site.test_models import MIPI, patient
from tests.support import answer, assessment
from tests.support.hooks import Service
from tests.support.processes import cds
from tests.support.stories import site_with

START = """
extend = "mcl-mipi"
remove = ["question", "tiers", "inputs.ki67", "evidence.figures"]
tiers.low = { headline = "Low", meaning = "few points" }
tiers.intermediate = { headline = "Intermediate" }
tiers.high = { headline = "High" }
"""
# The simplified MIPI (Hoster 2008), as mdapp.co tabulates it.
POINTS = f"""{START}
[inputs.age]
bands = [{{name="0", below=50}}, {{name="1", below=60}}, {{name="2", below=70}}, {{name="3"}}]
typical = "0"
[inputs.ldh]
bands = [{{name="0", below=0.67}}, {{name="1", below=1}}, {{name="2", below=1.5}}, {{name="3"}}]
typical = "0"
[inputs.wbc]
bands = [{{name="0", below=6.7}}, {{name="1", below=10}}, {{name="2", below=15}}, {{name="3"}}]
typical = "0"
[score]
kind = "sum"
bands = [{{name="low", up_to=3}}, {{name="intermediate", up_to=5}}, {{name="high"}}]
terms = [
  {{inputs=["age"], coefficient=1, codes={{0=0, 1=1, 2=2, 3=3}}}},
  {{inputs=["ecog"], coefficient=2, codes={{"under 2"=0, "2 or more"=1}}}},
  {{inputs=["ldh"], coefficient=1, codes={{0=0, 1=1, 2=2, 3=3}}}},
  {{inputs=["wbc"], coefficient=1, codes={{0=0, 1=1, 2=2, 3=3}}}},
]
"""
COX = """
[score]
kind = "sum"
baseline = {{ survival = {survival}, center = {center} }}
bands = [{{name="low", below=0.2}}, {{name="intermediate", below=0.4}}, {{name="high"}}]
terms = [
  {{inputs=["age"], coefficient={age}}},
  {{inputs=["ecog"], coefficient={ecog}, codes={{"under 2"=0, "2 or more"=1}}}},
]
"""
FIVE_YEARS = 1826


def points(age, ecog, ldh, wbc):
    steps = [(age, (50, 60, 70)), (ldh / 250, (0.67, 1, 1.5)), (wbc, (6.7, 10, 15))]
    return 2 * (ecog >= 2) + sum(value >= limit for value, each in steps for limit in each)


@pytest.fixture(scope="module")
def cox():
    """The fitted model, and its definition."""
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"age": rng.integers(30, 85, 300), "ecog": rng.integers(0, 2, 300)})
    days = rng.exponential(6000 / np.exp(0.04 * (table.age - 60) + 0.7 * table.ecog))
    fitted = CoxPHFitter().fit(
        table.assign(days=days.clip(0, 3000), died=days < 3000), "days", "died"
    )
    survival = fitted.predict_survival_function(table.mean().to_frame().T, [FIVE_YEARS]).iloc[0, 0]
    center = float(fitted.params_ @ table.mean())
    return fitted, START + COX.format(survival=survival, center=center, **fitted.params_)


def risk(fitted, age, ecog):
    one = pd.DataFrame({"age": [age], "ecog": [int(ecog >= 2)]})
    return 1 - fitted.predict_survival_function(one, [FIVE_YEARS]).iloc[0, 0]


def test_points_and_tiers_on_both_sides_of_each_limit(folder):
    site = site_with(models=[folder(toml=POINTS)])
    for values in product((49, 50, 69, 70), (1, 2), (167, 168, 250, 375), (6.6, 6.7, 14.9, 15)):
        found, total = answer(patient(*values), MIPI, 10, site), points(*values)
        assert found["score"] == total
        assert found["tier"] == ["low", "intermediate", "high"][(total > 3) + (total > 5)]


def test_missing_points_give_a_range_or_no_tier(folder):
    site = site_with(models=[folder(toml=POINTS)])
    found = assessment(patient(72, 2, 400, None), MIPI, 10, site)
    assert (found.status, found.tier, found.score_range) == ("bounded", "high", (8, 11))
    detail = CardWriter(site.models[MIPI]).card(found)["detail"]
    assert "Score 8 to 11 (intermediate above 3, high above 5) is at least 3 over 5." in detail
    found = answer(patient(55, None, 200, None), MIPI, 10, site)
    assert (found["status"], found["missing"]) == ("incomplete", ["wbc", "ecog"])


def test_a_sum_on_a_limit_is_not_pushed_over_it_by_arithmetic(folder):
    text = POINTS.replace("coefficient=1,", "coefficient=0.1,").replace("up_to=3", "up_to=0.3")
    found = answer(patient(55, 0, 300, 5), MIPI, 10, site_with(models=[folder(toml=text)]))
    assert (found["score"], found["tier"]) == (0.3, "low")


def test_cox_risks_and_their_range_agree_with_lifelines(folder, cox):
    fitted, text = cox
    site = site_with(models=[folder(toml=text)])
    for age, ecog in product((30, 55, 80), (0, 2)):
        found, expected = answer(patient(age, ecog), MIPI, 10, site), risk(fitted, age, ecog)
        assert found["score"] == pytest.approx(expected, abs=1e-6)
        assert (
            found["tier"] == ["low", "intermediate", "high"][sum(expected >= x for x in (0.2, 0.4))]
        )
    found, ends = (
        assessment(patient(85, None), MIPI, 10, site),
        [risk(fitted, 85, e) for e in (0, 2)],
    )
    assert found.score_range == pytest.approx(ends, abs=1e-6)
    summary = CardWriter(site.models[MIPI]).card(found)["summary"]
    assert summary == f"High: {ends[0]:.0%} to {ends[1]:.0%} within 5 years"
    assert "The score is the risk within 5 years: `1 - 0." in model_page(site.models[MIPI])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("below=0.4", "below=40", "score.bands: .* between 0 and 1"),
        (
            '"evidence.figures"',
            '"evidence.figures", "evidence.horizon"',
            "needs `evidence.horizon`",
        ),
        ("survival = 0.", "survival = 1.", "survival: .* less than 1"),
    ],
)
def test_a_mistake_in_a_cox_model(folder, cox, old, new, message):
    with pytest.raises(UserError, match=message):
        site_with(models=[folder(toml=cox[1].replace(old, new))])


def test_the_calculator_and_the_score_command(folder, tmp_path):
    models = folder(toml=POINTS)
    service = Service(models=[models])
    form = {"age": "72", "ecog": "2", "ldh": "400", "ldh.limit": "250", "wbc": "8"}
    page = service.http.post(f"/app/calculator/{MIPI}", data=form)
    assert tier(page) == "high"
    assert "Score 9 (" in words(page)
    assert "The score is sum" in words(service.http.get(f"/app/models/{MIPI}"))
    story, path = patient(72, 2, 400, 8), tmp_path / "patient.json"
    path.write_text(json.dumps(story.bundle()))
    assert "Score 9 (" in cds("score", path, "--models", models, "--as-of", story.date(10)).stdout


@pytest.mark.parametrize("scale", ["index", "probability"])
def test_validate_ranks_patients_by_the_score(folder, tmp_path, cox, scale):
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"age": rng.integers(30, 85, 150), "ecog": rng.integers(0, 4, 150)})
    table["wbc"] = rng.integers(3, 20, 150)
    if scale == "index":
        scores = np.array([points(age, ecog, 300, wbc) for age, ecog, wbc in table.values])
    else:
        scores = cox[0].predict_partial_hazard(table.assign(ecog=table.ecog >= 2)).to_numpy()
    outcomes = pd.Series(rng.random(150) < scores / scores.max(), dtype=int, name="outcome")
    outcomes.to_csv(tmp_path / "outcomes.csv", index_label="patient")
    path, models = tmp_path / "cohort.csv", folder(toml=POINTS if scale == "index" else cox[1])
    table.assign(**{"ldh": 300, "ldh-upper-limit": 250}).to_csv(path, index_label="patient")
    files = "--outcomes", tmp_path / "outcomes.csv", "--out", tmp_path / "out"
    run = cds("validate", MIPI, path, "--models", models, *files)
    assert run.returncode == 0, run.stderr
    found = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert found["scale"] == scale
    assert found["auc"] == pytest.approx(roc_auc_score(outcomes, scores), abs=1e-4)
    assert bool(found.get("calibration")) == (scale == "probability")
