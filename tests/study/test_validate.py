"""`cds validate`, as a site runs it."""

import csv
import json
import random
import subprocess
import sys
from datetime import date

import pytest
from bs4 import BeautifulSoup

from cds.fhir.stories import SNOMED, Story
from cds.study.request import LIBRARIES
from tests.support import shared

RT = "rt-lymphopenia"
UNITS = {
    "bun": "mg/dL", "alt": "U/L", "ast": "U/L", "creatine-kinase": "U/L", "albumin": "g/dL",
    "potassium": "mmol/L", "crp": "mg/L", "ebola-ct": None,
}  # fmt: skip


@pytest.fixture
def ebola(table):
    def rows(name):
        return list(csv.DictReader(shared("data", "ebola", name).read_text().splitlines()))

    stories, outcomes = {}, ["patient,outcome,days"]
    for row in rows("patients.csv"):
        story = stories[row["patient"]] = Story(row["patient"], date(2019, 6, 1), int(row["age"]))
        del story.patient["gender"]
        story.condition((SNOMED, "37109004"), 0)
        story.stay(0, max(int(float(row["stay_days"] or 0)), 0))
        outcomes.append([row["patient"], row["died"], row["stay_days"]])
    for row in rows("results.csv"):
        name = {"ct": "ebola-ct", "ck": "creatine-kinase"}.get(row["analyte"], row["analyte"])
        stories[row["patient"]].state(name, int(row["day"]), float(row["value"]), UNITS[name])
    lines = (json.dumps(resource) for story in stories.values() for resource in story.resources)
    return table("ebola.ndjson", *lines), table("outcomes.csv", *outcomes)


def test_the_real_ebola_cohort_gives_the_documented_figures(study, ebola):
    run = study("validate", "ebola-mortality", *ebola)
    stages = run.metrics["stages"].values()
    assert [(stage["n"], round(stage["auc"], 3)) for stage in stages] == [
        (296, 0.811), (83, 0.837), (43, 0.940), (32, 0.884),
    ]  # fmt: skip
    assert [stage["too_few_events"] for stage in stages] == [False, False, True, True]
    assert run.metrics["patients"] == 301
    assert "0.74 (0.69 to 0.80)" in run.text


def test_ebola_is_calibrated_only_at_stages_with_enough_deaths(study, ebola):
    run = study("calibrate", "ebola-mortality", *ebola)
    assert "days-3-4: not calibrated" in run.output
    stages = study("validate", "ebola-mortality", *ebola, "--models", run.out).metrics["stages"]
    for name in ("admission", "days-1-2"):
        fit = stages[name]["calibration"]
        assert (fit["intercept"]["value"], fit["slope"]["value"]) == pytest.approx((0, 1), abs=1e-3)
    assert [round(stage["auc"], 3) for stage in stages.values()] == [0.811, 0.837, 0.940, 0.884]


def test_the_report_stands_alone_names_nobody_and_takes_no_odds_for_a_probability(study, simulated):
    run = study("validate", RT, simulated.fhir, simulated.outcomes)
    page = BeautifulSoup(run.html, "html.parser")
    assert [image["src"][:5] for image in page.select("[src], [href]")] == ["data:"] * 4
    listed = list(csv.DictReader((run.out / "exclusions.csv").read_text().splitlines()))
    assert len(listed) == 400 - run.metrics["n"] > 0
    assert not any(row["patient"] in run.html + json.dumps(run.metrics) for row in listed)
    assert "This score is not a probability" in run.text
    fit = run.metrics["calibration"]
    assert fit["intercept"] is fit["hosmer_lemeshow"] is fit["brier"] is None
    assert run.metrics["decision_curve"]["probability"] is None


def test_a_rule_model_is_ranked_by_tier_with_bounded_patients_apart(study, table):
    header = "patient,age,albumin,ki67,ldh,ldh-upper-limit,lymphocytes,platelets"
    profiles = {
        "low": ("4,10,200,250,2,200,0,0", 1),
        "intermediate": ("4,10,300,250,2,200,0,0", 4),
        "high": ("3,10,200,250,2,200,0,0", 7),
        "bounded": ("3,,,,,,,", 5),
    }
    rng, inputs, outcomes = random.Random(1), [], []
    for name, (cells, deaths) in profiles.items():
        for i in range(10):
            inputs.append(f"{name}{i},60,{cells}")
            outcomes.append([f"{name}{i}", int(i < deaths), rng.randrange(3000), int(i == 9)])
    data = table("in.csv", f"{header},marrow-involvement,b-symptoms", *inputs)
    run = study(
        "validate", "mcl-emipi", data, table("o.csv", "patient,outcome,days,competing", *outcomes)
    )
    # 12 deaths against 9, 6 and 3 survivors, with ties as half.
    wins = 1 * 4.5 + 4 * (9 + 3) + 7 * (15 + 1.5)
    assert (run.metrics["n"], run.metrics["auc"]) == (30, pytest.approx(wins / (12 * 18)))
    assert [run.metrics["bounded"]["high"][key] for key in ("n", "events")] == [10, 5]
    assert run.metrics["calibration"] is None
    assert run.metrics["survival"]["method"] == "aalen-johansen"
    assert "too few events to conclude anything" in run.text


@pytest.mark.parametrize("outcomes", ["0", "1", "00", "01", "10", "011", "0101"])
def test_a_tiny_cohort_gives_nulls_and_says_so(study, table, outcomes):
    rows = [[i, 30, 15 + 10 * (i // 2)] for i in range(len(outcomes))]
    data = table("in.csv", "patient,age,ebola-ct@admission", *rows)
    days = ([i, outcome, 3] for i, outcome in enumerate(outcomes))
    run = study("validate", "ebola-mortality", data, table("o.csv", "patient,outcome,days", *days))
    assert (run.metrics["auc"] is None) == (len(set(outcomes)) == 1)
    assert run.metrics["stages"]["days-5-6"]["auc"] is None
    assert "too few events" in run.output
    assert "nan" not in BeautifulSoup(run.html, "html.parser").get_text(" ").lower().split()


def test_ids_that_never_match_are_a_failure(study, simulated, table):
    run = study("validate", RT, simulated.table, table("o.csv", "patient,outcome", "mrn-1,1"))
    assert run.code == 1
    assert "no patient could be assessed" in run.output


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


@pytest.mark.parametrize("command", ["validate", "calibrate"])
def test_without_the_extra_it_says_how_to_install_it(command):
    hide = f"import sys; sys.modules.update(dict.fromkeys({LIBRARIES}))"
    run = python(f"{hide}; from cds.cli import main; main(['{command}', '{RT}', 'x.csv'])")
    assert run.returncode == 1
    assert "pip install '.[study]'" in run.stderr


def test_the_service_imports_none_of_the_libraries():
    run = python(
        "import sys, cds.web.app, cds.web.server, cds.alerts.watcher; from cds.cli import main\n"
        "for name in main.list_commands(None): main.get_command(None, name)\n"
        f"assert not sys.modules.keys() & {set(LIBRARIES)}"
    )
    assert run.returncode == 0, run.stderr


def test_a_quoted_separator_in_a_heading_shifts_no_column(study, table):
    # Albumin under 3.4 is high risk. Of the 4 pairs, 2 are in order and 2 are tied: AUC 0.75.
    patients = [("a", 2.5, 1), ("b", 4, 1), ("c", 4, 0), ("d", 4, 0)]
    header = 'patient,"Name, surname",albumin,age,ki67,ldh,ldh-upper-limit,lymphocytes,platelets'
    rest = 60, 10, 100, 250, 2, 200, "no", "no"
    rows = ([name, "", albumin, *rest] for name, albumin, _ in patients)
    inputs = table("in.csv", f"{header},b-symptoms,marrow-involvement", *rows)
    rows = ([name, "", died, 1 - died] for name, _, died in patients)
    outcomes = table("out.csv", 'patient,"Name, surname",outcome,alive', *rows)
    assert study("validate", "mcl-emipi", inputs, outcomes).metrics["auc"] == 0.75
