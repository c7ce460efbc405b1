"""Reads the patients of a study, from FHIR files or from a table of inputs."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import NamedTuple

from cds.chart.chart import Chart
from cds.core.errors import UserError
from cds.exports.datasets import Dataset
from cds.exports.file_records import lines_with, place_of
from cds.exports.progress import Progress, no_progress
from cds.exports.scan.scanned_export import scan_export
from cds.models.model import Model
from cds.study.cohort.input_table import InputTable, sex_of

_TABLES = (".csv", ".tsv", ".txt")
_NOT_RECORDS = (".csv", ".tsv", ".xlsx", ".md", ".html", ".toml")


class PatientRecord(NamedTuple):
    """What is known of one patient before any model has been run."""

    chart: Chart
    sex: str | None
    as_of: date | None = None
    """The day to assess a table's row on. Its chart has invented dates."""


@dataclass(slots=True)
class CohortRecords:
    """All the patients in the data, and the charts of those who were asked for."""

    ids: list[str]
    conflicts: dict[str, str]
    """The patients who appear twice with different data, and where."""
    wanted: Iterator[PatientRecord]
    merged: dict[str, str] = field(default_factory=dict)
    """For each retired id, the id in use."""
    is_table: bool = False
    repeats: int = 0
    warnings: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def read_records(
    model: Model, path: Path, wanted: Collection[str], progress: Progress = no_progress
) -> CohortRecords:
    """Reads FHIR files or a table of inputs, with charts for the patient ids in `wanted`."""
    if path.suffix.lower() in _TABLES:
        return _from_table(model, path, wanted)
    return _from_fhir(model, path, wanted, progress)


def _from_table(model: Model, path: Path, wanted: Collection[str]) -> CohortRecords:
    table = InputTable(path, model)
    conflicts = {
        patient: f"lines {', '.join(str(row.line) for row in rows)} of the inputs"
        for patient, rows in table.rows.items()
        if not table.agree(rows)
    }
    usable = {patient: rows for patient, rows in table.rows.items() if patient not in conflicts}
    found = (
        PatientRecord(table.chart(patient, rows[0]), sex_of(rows[0]), table.as_of)
        for patient, rows in usable.items()
        if patient in wanted
    )
    records = CohortRecords(list(table.rows), conflicts, found, is_table=True)
    records.repeats = sum(len(rows) - 1 for rows in usable.values())
    if table.absent:
        records.warnings.append(f"The table has no column for: {', '.join(table.absent)}.")
    if table.unused:
        records.warnings.append(f"Columns that are not inputs: {', '.join(table.unused)}.")
    return records


def _from_fhir(
    model: Model, path: Path, wanted: Collection[str], progress: Progress
) -> CohortRecords:
    export = scan_export(path, model.terminology, [model], also=wanted, progress=progress)
    for gap in export.gaps:
        # What was lost could be anyone's worst result, and no figure would show its absence.
        is_other_file = path.is_dir() and place_of(gap).file.lower().endswith(_NOT_RECORDS)
        if gap.is_anyones and not is_other_file:
            raise UserError(f"{path if path.is_dir() else path.parent}/{gap}")
    roster = export.roster
    if not roster.everyone:
        raise UserError(f"{path}: it holds no Patient resource")
    found = (
        PatientRecord(chart, (chart.patient.gender or "").lower() or None)
        for chart in export.charts(losses=[])
        if any(patient_id in wanted for patient_id in chart.person.ids)
    )
    return CohortRecords(
        sorted(roster.everyone),
        roster.conflicts,
        found,
        roster.merged,
        warnings=list(_export_warnings(export)),
        faults=list(map(str, export.gaps)),
    )


def _export_warnings(export: Dataset) -> Iterator[str]:
    if left_out := [found.resource_type for found in export.missing.left_out]:
        yield f"Types that the export may have left out: {', '.join(left_out)}."
    if other_files := {place_of(gap).file for gap in export.gaps if gap.is_anyones}:
        yield f"Files that are not FHIR, and were passed over: {len(other_files):,}."
    if unused := lines_with(gap for gap in export.gaps if not gap.is_anyones):
        yield f"Entries in the records that could not be used: {unused:,}."
