"""Invents a radiotherapy cohort to try the study commands on: `python -m cds.study.simulation`."""

import json
import math
import random
from datetime import date, timedelta
from pathlib import Path

import click

from cds.chart.story import LOINC, SNOMED, Story
from cds.core.csv_files import csv_line
from cds.study.output import write_whole

INTERCEPT, SLOPE = -0.6, 0.8
"""The truth that calibration should find, on the paper's log odds against its typical patient."""
# A made-up mean and standard deviation, the unit, and the odds ratio in the paper.
DOSIMETRY = {
    "body-volume": (24000, 3500, "cm3", 0.56),
    "gtv-n-volume": (20, 5, "cm3", 1.16),
    "ptv-5500-dmax": (59, 1, "Gy", 1.58),
}
_LAST_DAY = 56


def _inputs(rng: random.Random) -> dict[str, float]:
    plan = {name: abs(rng.gauss(mean, sd)) for name, (mean, sd, _, _) in DOSIMETRY.items()}
    return {
        "age": rng.randint(28, 78),
        "ecog": rng.choices([0, 1, 2], [4, 5, 1])[0],
        "lymphocytes": round(rng.lognormvariate(math.log(1.74), 0.3), 2),
        "hemoglobin": round(rng.gauss(118, 15)),
        "concurrent-chemotherapy": int(rng.random() < 0.85),
    } | {name: round(value, 1) for name, value in plan.items()}


def _risk(inputs: dict[str, float]) -> float:
    odds = (
        0.16 ** (inputs["ecog"] == 2)
        * 3.01e-4 ** math.log10((1 + inputs["lymphocytes"]) / 2.74)
        * 6.16e-5 ** math.log10((1 + inputs["hemoglobin"]) / 119)
        * 10.12 ** (inputs["concurrent-chemotherapy"] - 1)
    )
    for name, (mean, sd, _, ratio) in DOSIMETRY.items():
        odds *= ratio ** ((inputs[name] - mean) / sd)
    return 1 / (1 + math.exp(-INTERCEPT - SLOPE * math.log(odds)))


def _story(name: str, start: date, inputs: dict[str, float], onset: int | None) -> Story:
    story = Story(name, start, int(inputs["age"]))
    story.condition((SNOMED, "363354003"), -40)
    story.procedure((SNOMED, "33195004"), 0)
    story.result((LOINC, "89247-1"), -7, inputs["ecog"])
    story.result((LOINC, "731-0"), -5, inputs["lymphocytes"], "10*9/L")
    if "hemoglobin" in inputs:
        story.result((LOINC, "718-7"), -5, inputs["hemoglobin"], "g/L")
    story.state("concurrent-chemotherapy", 0, bool(inputs["concurrent-chemotherapy"]))
    for key, (_, _, unit, _) in DOSIMETRY.items():
        story.state(key, 0, inputs[key], unit)
    if onset:
        story.result((LOINC, "731-0"), onset, 0.15, "10*9/L")
    return story


def simulate(folder: Path, patients: int, seed: int) -> None:
    """Writes the same patients as FHIR and as a table, and their outcomes."""
    rng = random.Random(seed)
    columns = list(_inputs(rng))
    records, table = [], [csv_line(["patient", *columns])]
    outcomes = [csv_line(["patient", "outcome", "days"])]
    for number in range(1, patients + 1):
        name, inputs = f"simulated-{number}", _inputs(rng)
        onset = round(rng.triangular(10, _LAST_DAY, 33)) if rng.random() < _risk(inputs) else None
        if rng.random() < 0.05:
            del inputs["hemoglobin"]
        story = _story(name, date(2022, 1, 1) + timedelta(rng.randrange(700)), inputs, onset)
        records += [json.dumps(resource) + "\n" for resource in story.resources]
        table.append(csv_line([name, *map(inputs.get, columns)]))
        outcomes.append(csv_line([name, int(bool(onset)), onset or _LAST_DAY]))
    files = {"records.ndjson": records, "inputs.csv": table, "outcomes.csv": outcomes}
    for name, lines in files.items():
        write_whole(folder / f"simulated-{name}", "".join(lines))


@click.command()
@click.argument("folder", type=Path)
@click.option("--patients", default=600, show_default=True)
@click.option("--seed", default=1, show_default=True)
def main(folder: Path, patients: int, seed: int) -> None:
    """Write a simulated cohort for rt-lymphopenia. No real patient is in it."""
    simulate(folder, patients, seed)


if __name__ == "__main__":
    main()
