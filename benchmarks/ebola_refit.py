"""Refits the staged Ebola model on its authors' cohort, and sets it beside the published one.

python -m benchmarks.ebola_refit FOLDER OUT [OPTIONS OF cds fit]
"""

import csv
import json
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from cds.cli import main as cds
from cds.core.csv_files import csv_line
from cds.fhir.stories import SNOMED, Story

_ANALYTES = {
    "ct": ("ebola-ct", None), "bun": ("bun", "mg/dL"), "alt": ("alt", "U/L"), "ast": ("ast", "U/L"),
    "ck": ("creatine-kinase", "U/L"), "albumin": ("albumin", "g/dL"),
    "potassium": ("potassium", "mmol/L"), "crp": ("crp", "mg/L"),
}  # fmt: skip
_ADMITTED = date(2019, 6, 1)


def _rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def as_fhir(source: Path, folder: Path) -> list[str]:
    """Writes the cohort as records and outcomes, and returns the arguments that name them."""
    stories, outcomes = {}, [csv_line(["patient", "outcome"])]
    for row in _rows(source / "patients.csv"):
        stories[row["patient"]] = story = Story(row["patient"], _ADMITTED, int(row["age"]))
        story.condition((SNOMED, "37109004"), 0)
        story.stay(0)
        outcomes.append(csv_line([story.id, row["died"]]))
    for row in _rows(source / "results.csv"):
        name, unit = _ANALYTES[row["analyte"]]
        stories[row["patient"]].state(name, int(row["day"]), float(row["value"]), unit)
    records, table = folder / "records.ndjson", folder / "outcomes.csv"
    records.write_text("".join(json.dumps(r) + "\n" for s in stories.values() for r in s.resources))
    table.write_text("".join(outcomes))
    return [str(records), "--outcomes", str(table), "--as-of", "2019-06-09"]


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("source", type=Path, metavar="FOLDER")
@click.argument("out", type=Path)
@click.argument("options", nargs=-1)
def main(source: Path, out: Path, options: tuple[str, ...]) -> None:
    """FOLDER holds the cohort's patients.csv and results.csv."""
    with TemporaryDirectory() as folder:
        arguments = ["fit", "ebola-mortality", *as_fhir(source, Path(folder)), "--out", str(out)]
        cds([*arguments, *options], standalone_mode=False)
    click.echo("\nstage      patients  deaths  published  cross-validated  corrected  apparent")
    for stage in json.loads((out / "metrics.json").read_text())["stages"]:
        click.echo(
            f"{stage['id']:<10} {stage['n']:>8} {stage['events']:>7} "
            f"{stage['starting_auc']:>10.3f} {stage['held_out']['auc']['value']:>16.3f} "
            f"{stage['optimism_corrected_auc']:>10.3f} {stage['apparent_auc']:>9.3f}"
        )
    click.echo("The published model's AUCs are on the patients that it was fitted to.")


if __name__ == "__main__":
    main()
