"""`cds fit` from tables to files: what it recovers, and what it refuses."""

import numpy as np
import pytest

from tests.study.fit import simulated
from tests.study.fit.simulated import Run


def weights(formula):
    return {"+".join(term["inputs"]): term["coefficient"] for term in formula["terms"]}


def test_aml_is_screened_and_its_coefficients_recovered(tmp_path):
    run = Run(tmp_path, "aml-relapse", simulated.aml(2500))
    score = run.definition["score"]
    assert "p < 0.1" in run.metrics["method"]
    assert weights(score)["eln-risk"] == pytest.approx(0.9, abs=0.15)
    assert weights(score)["mrd-flow"] == pytest.approx(0.7, abs=0.12)
    assert len(score["terms"]) < 5
    assert score.keys().isdisjoint({"borderline", "decimals"})


def test_the_elastic_net_reads_dosimetry_with_no_site_means(tmp_path):
    run = Run(tmp_path, "rt-lymphopenia", simulated.lymphopenia(1500))
    true = {"lymphocytes": -8, "concurrent-chemotherapy": 1.5, "body-volume": -2e-4}
    found = weights(run.definition["score"])
    assert {name: found[name] for name in true} == pytest.approx(true, rel=0.2)
    shares = {c["inputs"][0]: c["frequency"] for c in run.metrics["stages"][0]["columns"]}
    assert [shares.pop(name) for name in true] == [1, 1, 1]
    assert np.mean(list(shares.values())) < 0.5
    assert len(found) <= 4
    assert run.definition["inputs"].keys().isdisjoint(shares.keys() - {*found, "ecog"})
    assert "no reason to change chemotherapy" in run.definition["evidence"]["line"]


@pytest.mark.parametrize(
    ("model", "cohort", "options"),
    [
        ("ebv-reactivation", simulated.ebv, ()),
        ("aml-relapse", simulated.aml, ()),
        ("rt-lymphopenia", simulated.lymphopenia, ()),
        ("ebola-mortality", simulated.ebola, ()),
        ("mcl-emipi", simulated.lymphoma, ()),
        ("mcl-emipi", simulated.lymphoma, ("--method", "l2")),
    ],
)
def test_shuffled_outcomes_give_no_model(tmp_path, model, cohort, options):
    run = Run(tmp_path, model, simulated.shuffled(cohort(500)), *options)
    assert run.code == 1
    assert "no model was written" in run.output
    assert not run.file.exists()
    assert run.metrics["auc"] == pytest.approx(0.5, abs=0.08)
    for stage in run.metrics["stages"]:
        if "held_out" in stage:
            assert stage["held_out"]["auc"]["value"] == pytest.approx(0.5, abs=0.1)
    page = (run.out / "report.html").read_text()
    assert "No model was written" in page
    assert "Nomogram" not in page


def test_the_same_seed_gives_the_same_files_whatever_the_order_of_rows(tmp_path):
    cohort = simulated.lymphopenia(300)
    first = Run(tmp_path / "a", "rt-lymphopenia", cohort, "--seed", "7")
    again = Run(tmp_path / "b", "rt-lymphopenia", cohort, "--seed", "7", backwards=True)
    other = Run(tmp_path / "c", "rt-lymphopenia", cohort, "--seed", "8")
    for name in ("models/rt-lymphopenia.toml", "metrics.json", "report.html"):
        assert (first.out / name).read_bytes() == (again.out / name).read_bytes()
    assert first.metrics["auc"] != other.metrics["auc"]


def test_whoever_lacks_an_input_is_counted_and_never_imputed(tmp_path):
    inputs, outcomes = simulated.aml(400)
    inputs["donor-abo"] = [""] * 30 + list(inputs["donor-abo"][30:])
    inputs["donor-type"] = inputs["donor-type"][:-9] + [""] * 5 + ["unrelated"] * 4
    run = Run(tmp_path / "all", "aml-relapse", (inputs, outcomes))
    assert run.metrics["n"] == 361
    assert sorted(run.metrics["left_out"].values()) == [4, 5, 30]
    assert len((run.out / "exclusions.csv").read_text().splitlines()) == 1 + 39
    run = Run(tmp_path / "less", "aml-relapse", (inputs, outcomes), "--without", "donor-abo")
    assert run.metrics["n"] == 391


def test_a_constant_column_is_named_and_left_out(tmp_path):
    inputs, outcomes = simulated.aml(400)
    inputs["induction-courses"] = [1] * 400
    run = Run(tmp_path, "aml-relapse", (inputs, outcomes), "--no-screen")
    assert "is not used: it is the same for every patient" in run.output
    assert "induction-courses" not in run.definition["inputs"]


def test_too_few_events_stop_the_fit(tmp_path):
    inputs, _ = simulated.aml(200)
    run = Run(tmp_path, "aml-relapse", (inputs, {"outcome": [1] * 19 + [0] * 181}))
    assert run.code == 1
    assert "too few events: 19 of 200" in run.output
    assert not run.out.exists()


def test_an_input_that_tells_the_outcome_stops_the_fit(tmp_path):
    inputs, _ = simulated.aml(200)
    outcomes = {"outcome": (inputs["mrd-flow"] > 0.1).astype(int)}
    run = Run(tmp_path, "aml-relapse", (inputs, outcomes))
    assert run.code == 1
    assert "separation: MRD before transplant" in run.output


def test_partial_separation_gives_neither_warnings_nor_probabilities(tmp_path):
    inputs, outcomes = simulated.aml(400)
    outcomes["outcome"] = np.where(inputs["remission-status"] == "cr2", 1, outcomes["outcome"])
    run = Run(tmp_path, "aml-relapse", (inputs, outcomes))
    assert "partly separates the outcomes" in run.output
    assert run.definition["firm"] is False
    assert "calibration" not in run.definition["score"]


def test_clustering_needs_follow_up_times(tmp_path):
    inputs, outcomes = simulated.lymphoma(60)
    run = Run(tmp_path, "mcl-emipi", (inputs, {"outcome": outcomes["outcome"]}))
    assert run.code == 1
    assert "no follow-up time" in run.output


def test_clustering_needs_patients_who_differ(tmp_path):
    inputs, outcomes = simulated.lymphoma(100)
    alike = {name: [column[0]] * 100 for name, column in inputs.items()} | {"ki67": inputs["ki67"]}
    assert "differ too little" in Run(tmp_path, "mcl-emipi", (alike, outcomes)).output


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("aml-relapse", ("--method", "staged"), "has no stages"),
        ("aml-relapse", ("--method", "forest"), "elastic-net"),
        ("aml-relapse", ("--without", "ki67"), "'ki67' is no candidate"),
        ("ebola-mortality", ("--method", "l2"), "its method is staged"),
        ("ebv-reactivation", ("--method", "clustering"), "does not cover every combination"),
        ("rt-lymphopenia", ("--balanced",), "belong to the method l2"),
    ],
)
def test_options_that_do_not_fit_are_explained(tmp_path, model, options, message):
    run = Run(tmp_path, model, simulated.aml(5), *options)
    assert run.code == 1
    assert message in run.output
