"""A fitted definition, loaded as the service loads it, answers as the estimator did."""

import base64
import html
import re

import numpy as np
import pytest
from bs4 import BeautifulSoup

from cds.advice.cards import CardWriter
from cds.advice.model_page import model_page
from cds.demo.patients import PATIENTS
from cds.settings import Settings
from cds.site import Site
from cds.study.cohort.members import load_cohort
from cds.study.fit.methods import fit_cohort
from cds.study.reports.fit_report import write_fit
from cds.study.reports.nomogram import nomogram
from cds.study.validation.samples import sample_of
from tests.study.by_hand import check_page
from tests.study.fit import simulated
from tests.support.hooks import TODAY, Service, assessments, demo

COHORTS = {
    "ebv-reactivation": simulated.ebv(800),
    "aml-relapse": simulated.aml(500),
    "rt-lymphopenia": simulated.lymphopenia(400),
    "ebola-mortality": simulated.ebola(500),
    "mcl-emipi": simulated.lymphoma(400),
}
PAPERS_FIGURES = r"Single-centre|Reconstructed|treatment centre|trial patients|PKU|eMIPI\)|by eMIPI"


class Fitted:
    def __init__(self, folder, name, cohort, **settings):
        site = Site(Settings(folds=3, repeats=1, bootstraps=10, **settings))
        files, self.out = simulated.save(folder, cohort), folder / "out"
        self.fit = fit_cohort(site, site.models[name], *files)
        write_fit(self.fit, self.out)
        assert self.fit.refusal is None
        serving = Site(Settings(models=[self.out / "models"]))
        self.model = serving.models[name]
        self.cohort = load_cohort(serving, self.model, *files)

    def card(self):
        return CardWriter(self.model).card(self.cohort.scored[0].assessment)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return {name: Fitted(tmp_path_factory.mktemp(name), name, c) for name, c in COHORTS.items()}


@pytest.mark.parametrize("name", COHORTS)
def test_served_scores_and_tiers_are_the_estimators(fitted, name):
    fit, stages = fitted[name].fit, list(fitted[name].model.stages) or [None]
    for position, stage in enumerate(stages):
        served = sample_of(fitted[name].cohort, stage)
        expected = fit.scores[position][fit.design.matrix.reaching(position)]
        assert served.scores == pytest.approx(expected, abs=1e-6)
        if not fit.clusters:
            assert list(served.tiers == "high") == list(expected >= fit.stages[position].threshold)


@pytest.mark.parametrize("name", COHORTS)
def test_the_text_is_about_the_local_fit(fitted, name):
    card, page = fitted[name].card(), model_page(fitted[name].model)
    assert "(local fit)" in card["summary"]
    assert "patients here" in card["detail"]
    assert not re.search(PAPERS_FIGURES, card["summary"] + card["detail"] + page)
    assert not fitted[name].model.definition.evidence.figures
    assert not fitted[name].model.definition.examples


@pytest.mark.parametrize("name", COHORTS)
def test_the_printed_formula_gives_the_served_score(fitted, name):
    check_page(fitted[name].model)


@pytest.mark.parametrize("name", COHORTS)
def test_the_report_needs_no_other_file_and_names_no_patient(fitted, name):
    text = (fitted[name].out / "report.html").read_text()
    page = BeautifulSoup(text, "html.parser")
    assert all(tag["src"].startswith("data:") for tag in page.select("[src]"))
    assert not page.select("script, link")
    assert not re.search(r"p\d{5}", page.text)
    plots = {image["alt"] for image in page.select("img")}
    assert ({"Nomogram", "Contribution of each input"} <= plots) == (name != "mcl-emipi")


def test_a_balanced_score_is_never_a_probability(fitted):
    card = fitted["ebv-reactivation"].card()
    assert "probability" not in card["summary"]
    assert "not a probability" in card["detail"]
    assert "probability, based on 500 local patients" in fitted["aml-relapse"].card()["summary"]


def test_stages_take_the_true_results_and_one_with_no_patients_is_dropped(fitted):
    stages = fitted["ebola-mortality"].model.stages
    found = {s: {t.inputs[0]: t.coefficient for t in stage.terms} for s, stage in stages.items()}
    assert list(found) == ["admission", "days-1-2", "days-3-4"]
    assert found["days-1-2"]["bun"] == pytest.approx(0.04, abs=0.015)
    assert found["days-3-4"]["crp"] == pytest.approx(0.02, abs=0.008)
    assert len(found["days-1-2"]) < 6
    assert [stage.n for stage in fitted["ebola-mortality"].fit.stages] == [500, 500, 333, 0]
    assert "ignores results of days 5-6" in fitted["ebola-mortality"].model.definition.evidence.line


def test_a_range_widens_to_the_values_seen(fitted):
    assert fitted["ebv-reactivation"].model.inputs["age"].range == (1, 70)


def test_an_unscored_input_is_an_extrapolation_beyond_the_local_values(fitted):
    assert fitted["mcl-emipi"].model.inputs["age"].range == (60, 60)


def test_dropping_serology_does_not_admit_two_negatives(tmp_path):
    cohort = simulated.ebv(400)
    local = Fitted(tmp_path, "ebv-reactivation", cohort, without=["donor-ebv"])
    cohort[0]["donor-ebv"] = cohort[0]["recipient-ebv"] = ["no"] * 400
    site = Site(Settings(models=[local.out / "models"]))
    assert not load_cohort(site, local.model, *simulated.save(tmp_path, cohort)).patients


def test_a_nomograms_points_add_up_to_the_logit(fitted):
    fit = fitted["aml-relapse"].fit
    stage, patient = fit.stages[0], fit.design.patients[0]
    pairs = zip(fit.design.candidates[0], stage.columns, strict=True)
    weights = [(candidate, column.coefficient) for candidate, column in pairs if column.selected]
    chart, total = nomogram(stage.intercept, weights, fit.design.patients), 0
    for ruler, (candidate, _) in zip(chart.rulers, weights, strict=True):
        values = (patient.values[slot] for slot in candidate.slots)
        own = "/".join(x if isinstance(x, str) else f"{x:g}" for x in values)
        total += next(points for points, text in ruler.marks if own == text.partition(" (")[0])
    score = fit.scores[0, 0]
    assert total == pytest.approx(chart.points(np.log(score / (1 - score))))
    assert max(ruler.length for ruler in chart.rulers) == pytest.approx(100)


def test_the_service_gives_a_card_for_each_fitted_model(fitted):
    service = Service(as_of=TODAY, models=[each.out / "models" for each in fitted.values()])
    cards = [card for name in PATIENTS for card in service.cards_for(demo(name))]
    found = assessments(card for card in cards if "local fit" in card["summary"])
    tiered = {name: each for name, each in found.items() if name != "mcl-mipi"}
    assert tiered.keys() == fitted.keys()
    assert all("-fit+" in found["model_version"] for found in tiered.values())


@pytest.mark.parametrize(
    ("name", "bands"),
    [
        ("aml-relapse", "negative (<0.01%); low (0.01 to <0.1%); middle (0.1 to <1%); high (≥1%)"),
        ("ebv-reactivation", "one (<2); two or more (≥2)"),
        ("mcl-emipi", "abnormal (<3.4 or >5.4 g/dL); normal (3.4 to 5.4 g/dL); ≥1 x upper limit"),
    ],
)
def test_the_bands_of_a_nomogram_or_of_rules_have_their_limits(fitted, name, bands):
    page = BeautifulSoup((fitted[name].out / "report.html").read_text(), "html.parser")
    points_or_rules = page.find("details") or page.find("h2", string="Rules").find_next("table")
    assert [band for band in bands.split("; ") if band not in points_or_rules.text] == []


def test_a_nomogram_draws_each_bands_limits_on_a_phone_too(fitted):
    page = BeautifulSoup((fitted["aml-relapse"].out / "report.html").read_text(), "html.parser")
    wide = page.find("img", alt="Nomogram")
    for url in (wide["src"], wide.find_previous("source")["srcset"]):
        # Matplotlib draws letters as shapes, and puts each line's text in a comment.
        drawing = html.unescape(base64.b64decode(url.partition(",")[2]).decode())
        assert {"<0.01%", "0.01 to <0.1%", "≥1%"} <= set(re.findall("<!-- (.*?) -->", drawing))
