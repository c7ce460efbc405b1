"""Whoever works a model's printed formula by hand gets the product's score and tier."""

import math
import tomllib

import pytest
import tomli_w

from cds.models.loader import BUILT_IN
from cds.settings import Settings
from cds.site import Site
from tests.study.by_hand import check_page
from tests.support import default_site
from tests.support.stories import AML, EBOLA, RT

LOCAL = {"patients": 300, "events": 90, "intercept": -1.23456789, "slope": 0.3456789}
MEANS = {
    "body-volume-mean": 21_345.678, "body-volume-sd": 3210.5, "gtv-n-volume-mean": 14.5,
    "gtv-n-volume-sd": 6.25, "ptv-5500-dmax-mean": 59.25, "ptv-5500-dmax-sd": 1.5,
}  # fmt: skip


@pytest.mark.parametrize("name", default_site().models)
def test_a_built_in_model(name):
    check_page(default_site().models[name])


def test_a_site_scaled_model():
    check_page(Site(Settings(site={RT: MEANS})).models[RT])


def test_what_cds_calibrate_writes(study, simulated):
    run = study("calibrate", RT, simulated.table, simulated.outcomes)
    check_page(Site(Settings(models=[run.out])).models[RT])


def with_odds_ratios(score):
    for term in score["terms"][::2]:
        term["odds_ratio"] = math.exp(term.pop("coefficient"))


def with_coefficients(score):
    for term in score["terms"][::2]:
        term["coefficient"] = math.log(term.pop("odds_ratio"))


def calibrated(score):
    for formula in score.get("stages", [score]):
        formula["calibration"] = LOCAL


def as_odds(score):
    del score["decimals"], score["borderline"]
    score |= {"kind": "odds", "bands": [{"name": "low", "up_to": 1.23456789}, {"name": "high"}]}


def scaled_and_transformed(score):
    score["terms"][-1]["transform"] = "absolute"


def scaled_logistic(score):
    score |= {"kind": "logistic", "intercept": 22.5}
    score["bands"][0]["up_to"] = 0.3


@pytest.mark.parametrize(
    ("name", "change"),
    [
        (AML, with_odds_ratios),
        (AML, calibrated),
        (AML, as_odds),
        (EBOLA, calibrated),
        (EBOLA, lambda score: with_odds_ratios(score["stages"][-1])),
        (EBOLA, lambda score: score["stages"][0].update(previous=0.5)),
        ("mcl-mipi", lambda score: with_odds_ratios(score["index"])),
        (RT, with_coefficients),
        (RT, scaled_and_transformed),
        (RT, scaled_logistic),
    ],
)
def test_a_sites_own_score(tmp_path, name, change):
    definition = tomllib.loads((BUILT_IN / f"{name}.toml").read_text())
    change(definition["score"])
    (tmp_path / "ours.toml").write_text(tomli_w.dumps(definition))
    check_page(Site(Settings(models=[tmp_path], site={RT: MEANS})).models[name])
