"""Invents a cohort to try the study commands on: `python -m cds.study.simulation FOLDER`.

`simulated_cohort.toml` says whom to invent. Each patient's true risk is worked out here and not by
the model, so that validating the model against this cohort is an independent check.
"""

import json
import math
import random
from collections.abc import Mapping
from datetime import date, timedelta
from pathlib import Path
from typing import Literal

import click

from cds.core.csv_files import csv_line
from cds.core.file_io import make_folder, write_file
from cds.core.toml_files import Strict, read_toml
from cds.fhir.stories import LOINC, SNOMED, Story


class TrueEffect(Strict):
    """How an input changes the odds of the outcome, against a patient with the `typical` value."""

    odds_ratio: float
    typical: float
    per: float = 1
    shape: Literal["linear", "above", "log10"] = "linear"
    """`above` ignores values below the typical one, and `log10` works on log10(1 + value)."""

    def log_odds(self, value: float) -> float:
        match self.shape:
            case "linear":
                distance = value - self.typical
            case "above":
                distance = max(value - self.typical, 0)
            case "log10":
                distance = math.log10((1 + value) / (1 + self.typical))
        return math.log(self.odds_ratio) * distance / self.per


class SimulatedInput(Strict):
    distribution: Literal["normal", "log-normal", "uniform", "weighted", "yes-no"]
    parameters: list[float]
    decimals: int | None = None
    loinc: str | None = None
    """Without a code, the record states the input outright."""
    day: int = 0
    unit: str | None = None
    missing: float = 0
    """The share of patients whose record lacks the input."""
    effect: TrueEffect | None = None

    def draw(self, rng: random.Random) -> float:
        match self.distribution:
            case "normal":
                mean, deviation = self.parameters
                return round(abs(rng.gauss(mean, deviation)), self.decimals)
            case "log-normal":
                median, sigma = self.parameters
                return round(rng.lognormvariate(math.log(median), sigma), self.decimals)
            case "uniform":
                lowest, highest = self.parameters
                return rng.randint(int(lowest), int(highest))
            case "weighted":
                return rng.choices(range(len(self.parameters)), weights=self.parameters)[0]
            case "yes-no":
                (share,) = self.parameters
                return int(rng.random() < share)


class SimulatedEvent(Strict):
    snomed: str
    day: int


class SimulatedOutcome(Strict):
    """The result that shows the outcome, and the days on which it can come."""

    loinc: str
    value: float
    unit: str
    first_day: int
    likeliest_day: int
    last_day: int

    def draw_day(self, rng: random.Random) -> int:
        return round(rng.triangular(self.first_day, self.last_day, self.likeliest_day))


class Simulation(Strict):
    """The contents of `simulated_cohort.toml`."""

    model: str
    intercept: float
    slope: float
    first_day_zero: date
    recruiting_days: int
    columns: list[str]
    diagnosis: SimulatedEvent
    treatment: SimulatedEvent
    outcome: SimulatedOutcome
    inputs: dict[str, SimulatedInput]

    def draw_inputs(self, rng: random.Random) -> dict[str, float]:
        return {name: source.draw(rng) for name, source in self.inputs.items()}

    def risk(self, values: Mapping[str, float]) -> float:
        log_odds = sum(s.effect.log_odds(values[n]) for n, s in self.inputs.items() if s.effect)
        return 1 / (1 + math.exp(-self.intercept - self.slope * log_odds))

    def recorded(self, values: Mapping[str, float], rng: random.Random) -> dict[str, float]:
        """Returns the values that reach the record, in the order of the columns."""
        lost = [n for n, s in self.inputs.items() if s.missing and rng.random() < s.missing]
        return {name: values[name] for name in self.columns if name not in lost}

    def story(
        self, patient: str, day_zero: date, values: Mapping[str, float], onset: int | None
    ) -> Story:
        results = dict(values)
        story = Story(patient, day_zero, int(results.pop("age")))
        story.condition((SNOMED, self.diagnosis.snomed), self.diagnosis.day)
        story.procedure((SNOMED, self.treatment.snomed), self.treatment.day)
        for name, number in results.items():
            source = self.inputs[name]
            value = bool(number) if source.distribution == "yes-no" else number
            if source.loinc:
                story.result((LOINC, source.loinc), source.day, value, source.unit)
            else:
                story.state(name, source.day, value, source.unit)
        if onset:
            story.result((LOINC, self.outcome.loinc), onset, self.outcome.value, self.outcome.unit)
        return story


COHORT = Simulation.model_validate(read_toml(Path(__file__).with_name("simulated_cohort.toml")))


def simulate(folder: Path, patients: int, seed: int) -> None:
    """Writes the same patients as FHIR and as a table of inputs, and writes their outcomes."""
    rng = random.Random(seed)
    COHORT.draw_inputs(rng)  # The figures in docs/validation.md start from the second draw.
    records, table = [], [csv_line(["patient", *COHORT.columns])]
    outcomes = [csv_line(["patient", "outcome", "days"])]
    for number in range(1, patients + 1):
        patient, values = f"simulated-{number}", COHORT.draw_inputs(rng)
        had_outcome = rng.random() < COHORT.risk(values)
        onset = COHORT.outcome.draw_day(rng) if had_outcome else None
        recorded = COHORT.recorded(values, rng)
        day_zero = COHORT.first_day_zero + timedelta(rng.randrange(COHORT.recruiting_days))
        story = COHORT.story(patient, day_zero, recorded, onset)
        records += [json.dumps(resource) + "\n" for resource in story.resources]
        table.append(csv_line([patient, *map(recorded.get, COHORT.columns)]))
        outcomes.append(csv_line([patient, int(had_outcome), onset or COHORT.outcome.last_day]))
    make_folder(folder)
    files = {"records.ndjson": records, "inputs.csv": table, "outcomes.csv": outcomes}
    for name, lines in files.items():
        write_file(folder / f"simulated-{name}", "".join(lines))


@click.command(help=f"Write a simulated cohort for {COHORT.model}. No real patient is in it.")
@click.argument("folder", type=Path)
@click.option("--patients", default=600, show_default=True)
@click.option("--seed", default=1, show_default=True)
def main(folder: Path, patients: int, seed: int) -> None:
    simulate(folder, patients, seed)


if __name__ == "__main__":
    main()
