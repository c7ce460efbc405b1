"""The Ebola model against its authors' published cohort (Bearnot 2024)."""

import csv
import math
import re
from collections import defaultdict
from datetime import date

import numpy as np
import pytest

from cds.fhir.stories import LOINC, SNOMED, Story
from tests.properties.formulas import HELD
from tests.support import assessment, default_site, shared

MODEL = "ebola-mortality"
WINDOWS = {"admission": (-1, 2), "days-1-2": (-1, 2), "days-3-4": (3, 4), "days-5-6": (5, 6)}
STAGE_INPUTS = {
    "admission": ["ebola-ct"],
    "days-1-2": ["creatine-kinase", "bun", "alt", "ast", "albumin", "potassium"],
    "days-3-4": ["potassium", "crp", "bun", "ebola-ct"],
    "days-5-6": ["bun", "crp", "ebola-ct"],
}
CHEMISTRY = {
    "bun": ("3094-0", "mg/dL"),
    "alt": ("1742-6", "U/L"),
    "ast": ("1920-8", "U/L"),
    "creatine-kinase": ("2157-6", "U/L"),
    "albumin": ("1751-7", "g/dL"),
    "potassium": ("2823-3", "mmol/L"),
    "crp": ("1988-5", "mg/L"),
}


def rows(name):
    with shared("data", "ebola", name).open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def cohort():
    results = defaultdict(list)
    for row in rows("results.csv"):
        name = {"ct": "ebola-ct", "ck": "creatine-kinase"}.get(row["analyte"], row["analyte"])
        results[row["patient"]].append((name, int(row["day"]), float(row["value"])))
    return {p["patient"]: p | {"results": results[p["patient"]]} for p in rows("patients.csv")}


def published_logits(cohort, stage):
    column = f"logit_{stage.replace('-', '_')}"
    return {name: float(patient[column]) for name, patient in cohort.items() if patient[column]}


def worst(name, numbers):
    if name == "potassium":
        return max(numbers, key=lambda number: abs(number - 4.35))
    return min(numbers) if name in ("ebola-ct", "albumin") else max(numbers)


def auc(scores, cohort):
    """The chance that a death outranks a survivor, with ties counted as half."""
    died = np.array([cohort[name]["died"] == "1" for name in scores])
    values = np.array(list(scores.values()))
    return (np.sign(values[died, None] - values[~died]).mean() + 1) / 2


@pytest.fixture(scope="module")
def logits(cohort):
    """By stage and patient, from the authors' inputs: nothing is rejected or held."""
    evaluator = default_site().models[MODEL].evaluator
    found = defaultdict(dict)
    for patient_id, patient in cohort.items():
        values = {"age": (float(patient["age"]),)}
        for count, (stage, (first, last)) in enumerate(WINDOWS.items(), start=1):
            window = defaultdict(list)
            for name, day, value in patient["results"]:
                if first <= day <= last:
                    window[name].append(value)
            if not window.keys() >= set(STAGE_INPUTS[stage]):
                break
            values |= {f"{n}@{stage}": (worst(n, window[n]),) for n in STAGE_INPUTS[stage]}
            total = evaluator.sums(values, count)[-1]
            assert total.low == total.high
            found[stage][patient_id] = total.low
    return found


@pytest.fixture(scope="module")
def assessed(cohort):
    """By stage and patient, through FHIR: each stage whose inputs are complete."""
    found = defaultdict(dict)
    for patient_id, patient in cohort.items():
        story = Story(patient_id, date(2019, 6, 1), int(patient["age"]))
        story.condition((SNOMED, "37109004"), 0)
        story.stay(0)
        for name, day, value in patient["results"]:
            if name == "ebola-ct":
                story.state(name, day, value)
            else:
                code, unit = CHEMISTRY[name]
                story.result((LOINC, code), day, value, unit)
        for result in assessment(story, MODEL, 8).course:
            if result.score_range[0] == result.score_range[1]:
                found[result.stage][patient_id] = result
    return found


@pytest.mark.parametrize("stage", WINDOWS)
def test_the_evaluator_gives_the_authors_logits(cohort, logits, stage):
    # The means and deviations of Ct are given to six decimals.
    assert logits[stage] == pytest.approx(published_logits(cohort, stage), abs=1e-5)


@pytest.mark.parametrize(
    ("stage", "n", "area"),
    [
        ("admission", 299, 0.743),
        ("days-1-2", 84, 0.835),
        ("days-3-4", 44, 0.945),
        ("days-5-6", 32, 0.964),
    ],
)
def test_the_authors_handling_gives_the_papers_figures(cohort, logits, stage, n, area):
    assert (len(logits[stage]), round(auc(logits[stage], cohort), 3)) == (n, area)


@pytest.mark.parametrize(
    ("stage", "n", "area"),
    [
        ("admission", 296, 0.811),
        ("days-1-2", 83, 0.837),
        ("days-3-4", 43, 0.940),
        ("days-5-6", 32, 0.884),
    ],
)
def test_the_cohort_as_fhir_gives_the_documented_figures(cohort, assessed, stage, n, area):
    scores = {name: result.score_range[0] for name, result in assessed[stage].items()}
    assert (len(scores), round(auc(scores, cohort), 3)) == (n, area)


@pytest.mark.parametrize("stage", WINDOWS)
def test_fhir_gives_the_authors_score_when_nothing_is_rejected_or_held(cohort, assessed, stage):
    expected = {
        name: 1 / (1 + math.exp(-logit))
        for name, logit in published_logits(cohort, stage).items()
        if all(
            HELD[analyte][0] <= value <= HELD[analyte][1]
            for analyte, day, value in cohort[name]["results"]
            if day <= WINDOWS[stage][1]
        )
    }
    assert len(expected) >= 20
    scores = {name: assessed[stage][name].score_range[0] for name in expected}
    assert scores == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("stage", WINDOWS)
def test_cards_quote_the_mortality_seen_in_each_tier(cohort, assessed, stage):
    meaning = default_site().models[MODEL].stages[stage].meaning
    percent = {}
    for tier in ("low", "high"):
        died = [int(cohort[n]["died"]) for n, r in assessed[stage].items() if r.tier == tier]
        percent[tier] = round(100 * sum(died) / len(died))
        counts = [] if stage == "admission" else [f"{sum(died)} of {len(died)}"]
        assert re.findall(r"\d+ of \d+", meaning[tier]) == counts
    assert re.findall(r"(\d+)%", meaning["low"]) == [str(percent["low"])]
    assert re.findall(r"(\d+)%", meaning["high"]) == [str(percent["high"]), str(percent["low"])]
