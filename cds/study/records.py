"""The patients in a cohort's data, whether FHIR or a table of inputs."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.progress import Progress

from cds.chart.chart import Chart
from cds.core.errors import UserError
from cds.exports.cohort import charts_in
from cds.models.model import Model
from cds.study.input_table import InputTable, sex_of

_TABLES = (".csv", ".tsv", ".txt")
_NOT_RECORDS = (".csv", ".tsv", ".xlsx", ".md", ".html", ".toml")


class Record(NamedTuple):
    chart: Chart
    sex: str | None
    as_of: date | None = None
    """Set for a table's row, whose dates are not real."""


@dataclass(slots=True)
class Records:
    ids: list[str]
    conflicts: dict[str, str]
    """The patients who appear twice with different data, and where."""
    wanted: Iterator[Record]
    merged: dict[str, str] = field(default_factory=dict)
    """For each retired id, the id in use."""
    is_table: bool = False
    repeats: int = 0
    warnings: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def read_records(model: Model, path: Path, wanted: Collection[str]) -> Records:
    is_table = path.suffix.lower() in _TABLES
    return (_from_table if is_table else _from_fhir)(model, path, wanted)


def _from_table(model: Model, path: Path, wanted: Collection[str]) -> Records:
    table = InputTable(path, model)
    conflicts = {
        patient: f"lines {', '.join(str(row.line) for row in rows)} of the inputs"
        for patient, rows in table.rows.items()
        if not table.agree(rows)
    }
    usable = {patient: rows for patient, rows in table.rows.items() if patient not in conflicts}
    found = (
        Record(table.chart(patient, rows[0]), sex_of(rows[0]), table.as_of)
        for patient, rows in usable.items()
        if patient in wanted
    )
    records = Records(list(table.rows), conflicts, found, is_table=True)
    records.repeats = sum(len(rows) - 1 for rows in usable.values())
    if table.absent:
        records.warnings.append(f"The table has no column for: {', '.join(table.absent)}.")
    if table.unused:
        records.warnings.append(f"Columns that are not inputs: {', '.join(table.unused)}.")
    return records


def _from_fhir(model: Model, path: Path, wanted: Collection[str]) -> Records:
    with Progress(console=Console(stderr=True)) as bars:
        step = cache(bars.add_task)

        def show(name: str, done: int, total: int) -> None:
            bars.update(step(name), completed=done, total=total)

        export = charts_in(path, model.terminology, [model], also=wanted, progress=show)
    losses = [fault for fault in export.faults if fault.is_anyones]
    for fault in losses:
        # What was lost could be anyone's worst result, and figures would not show its absence.
        if not (path.is_dir() and fault.place.file.lower().endswith(_NOT_RECORDS)):
            raise UserError(f"{path if path.is_dir() else path.parent}/{fault}")

    def records() -> Iterator[Record]:
        for chart in export:
            if any(patient_id in wanted for patient_id in chart.person.ids):
                chart.gaps = [
                    g for g in chart.gaps if all(str(f.place) not in g.text for f in losses)
                ]
                yield Record(chart, (chart.patient.gender or "").lower() or None)

    ids = export.patients()
    if not ids:
        raise UserError(f"{path}: it holds no Patient resource")
    found = Records(sorted(ids), export.conflicts, records(), export.merged)
    found.faults = list(map(str, export.faults))
    if left_out := [kind for kind, *_ in export.left_out]:
        found.warnings.append(f"Types that the export may have left out: {', '.join(left_out)}.")
    if losses:
        found.warnings.append(f"Files that are not FHIR, and were passed over: {len(losses):,}.")
    if others := sum(fault.size for fault in export.faults if not fault.is_anyones):
        found.warnings.append(f"Entries in the records that could not be used: {others:,}.")
    return found
