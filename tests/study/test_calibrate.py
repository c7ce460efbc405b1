"""`cds calibrate`, from a cohort to the card that its definition gives."""

import csv
import math
import random
import statistics
import tomllib

import pytest
import requests

from cds.advice.cards import CardWriter
from cds.advice.model_page import model_page
from cds.settings import Settings
from cds.site import Site
from cds.study import simulation
from tests.support import assessment
from tests.support.hooks import TODAY, call, demo, fill
from tests.support.processes import running

RT, AML = "rt-lymphopenia", "aml-relapse"


def logistic(x):
    return 1 / (1 + math.exp(-x))


def written(run, model):
    assert run.code == 0, run.output
    return tomllib.loads((run.out / f"{model}.toml").read_text())


@pytest.fixture
def leukemia(table):
    """Outcomes drawn from the paper's logit, moved by a known intercept and slope."""

    def cohort(patients, intercept, slope):
        rng, inputs, outcomes = random.Random(1), [], []
        for i in range(patients):
            eln, mrd, courses = rng.randrange(3), rng.randrange(4), rng.randint(1, 6)
            logit = -2.9641 + 0.5677 * eln + 0.069 * courses + 0.4583 + 0.4061 * mrd
            risk, flow = ("favorable", "intermediate", "adverse")[eln], ("negative", 0.05, 0.5, 2)
            inputs.append([i, "haploidentical", 40, risk, courses, "CR1", flow[mrd], "O", "O"])
            outcomes.append([i, int(rng.random() < logistic(intercept + slope * logit))])
        header = "patient,donor-type,age,eln-risk,induction-courses,remission-status,mrd-flow"
        data = table("in.csv", f"{header},recipient-abo,donor-abo", *inputs)
        return data, table("out.csv", "patient,outcome", *outcomes)

    return cohort


def test_it_recovers_a_known_intercept_and_slope(study, leukemia):
    data = leukemia(4000, 1.5, 1.6)
    first = study("calibrate", AML, *data, "--threshold", 0.4)
    score = written(first, AML)["score"]
    fit = score["calibration"]
    # About two and a half standard errors.
    assert (fit["intercept"], fit["slope"]) == pytest.approx((1.5, 1.6), abs=0.2)
    assert score["bands"][0]["below"] == 0.4
    assert "borderline" not in score
    assert "examples" not in written(first, AML)
    again = written(study("calibrate", AML, *data, "--models", first.out), AML)
    assert again["score"]["calibration"] == pytest.approx(fit, abs=1e-3)


@pytest.mark.parametrize(
    ("cohort", "more", "cause"),
    [
        ((40, 0, 1), [], "too few events"),
        ((400, -1, -1), [], "a higher score does not mean a higher risk"),
        ((400, 0, 1), ["--threshold", 0.99], "leaves the high tier empty"),
    ],
)
def test_it_refuses_what_the_data_cannot_bear(study, leukemia, cohort, more, cause):
    run = study("calibrate", AML, *leukemia(*cohort), *more)
    assert (run.code, run.out.exists()) == (1, False)
    assert cause in run.output


def test_it_refuses_a_rule_model(study, simulated):
    run = study("calibrate", "mcl-emipi", simulated.table, simulated.outcomes)
    assert run.code == 1
    assert "no intercept or slope" in run.output


def test_a_cohort_becomes_a_served_lymphopenia_probability(study, simulated):
    run = study("calibrate", RT, simulated.fhir, simulated.outcomes)
    fit = written(run, RT)["score"]["calibration"]
    truth = simulation.COHORT.intercept, simulation.COHORT.slope
    assert (fit["intercept"], fit["slope"]) == pytest.approx(truth, abs=0.25)

    rows = [r for r in csv.DictReader(simulated.table.read_text().splitlines()) if r["hemoglobin"]]
    story = demo("radiotherapy-high")  # Lymphocytes 1.1, hemoglobin 98, ECOG 1, cisplatin.
    odds = 3.01e-4 ** math.log10(2.1 / 2.74) * 6.16e-5 ** math.log10(99 / 119)
    plan = ("body-volume", 22000, "cm3", 0.56), ("gtv-n-volume", 25, "cm3", 1.16)
    for name, value, unit, ratio in (*plan, ("ptv-5500-dmax", 58, "Gy", 1.58)):
        story.state(name, 0, value, unit)
        local = [float(row[name]) for row in rows]
        odds *= ratio ** ((value - statistics.mean(local)) / statistics.stdev(local))
    expected = logistic(fit["intercept"] + fit["slope"] * math.log(odds))

    with running("serve", "--no-auth", "--models", run.out, env={"CDS_AS_OF": str(TODAY)}) as up:
        services = requests.get(f"{up.url}/cds-services", timeout=30).json()["services"]
        (templates,) = (service["prefetch"] for service in services if service["id"] == RT)
        request = call(story.id, prefetch=fill(templates, story.resources, story.id))
        reply = requests.post(f"{up.url}/cds-services/{RT}", json=request, timeout=30)
    (card,) = reply.json()["cards"]
    assert card["extension"]["riskhooks.assessment"]["score"] == pytest.approx(expected, abs=1e-4)
    assert card["summary"] == (
        f"High risk of grade 4 lymphopenia: {expected:.0%} probability, "
        f"based on {len(rows)} local patients"
    )
    assert card["indicator"] == "warning"
    assert "no reason to change chemotherapy" in card["detail"]
    assert not any(words in card["detail"] for words in ("33%", "our own cut-off", "typical"))


def test_without_dosimetry_it_calibrates_the_rest_and_a_gap_gives_a_range(study, simulated, table):
    lines = (line.rsplit(",", 3)[0] for line in simulated.table.read_text().splitlines())
    run = study("calibrate", RT, table("in.csv", *lines), simulated.outcomes, "--threshold", 0.2)
    assert "body-volume" not in written(run, RT)["inputs"]
    site = Site(Settings(models=[run.out]))
    found = assessment(demo("radiotherapy-settled"), RT, 9, site)
    card = CardWriter(site.models[RT]).card(found)
    low, high = found.score_range
    assert f"{low:.0%} to {high:.0%} probability" in card["summary"]
    assert "as the calibration lacked them" in card["detail"]
    assert "The score is a local probability" in model_page(site.models[RT])
