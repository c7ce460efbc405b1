"""Reads the CSV file that says what happened to each patient."""

from dataclasses import dataclass, field
from datetime import date, tzinfo
from pathlib import Path

from cds.chart.stated_values import yes_or_no
from cds.core.csv_files import Row, read_table
from cds.core.errors import UserError
from cds.study.cohort.cells import by_patient, check_decimal_points, dates_in, is_blank

_COMPETING = ("competing", "competing_event", "competing_risk")
_COLUMNS = ("patient", "outcome", "as_of", "days", *_COMPETING)


@dataclass(frozen=True, slots=True)
class OutcomeRow:
    happened: bool | None
    """Whether the patient had the outcome, or None where the cell is blank."""
    as_of: date | None
    days: float | None
    competing: bool
    line: int = field(compare=False)
    """Two rows that differ only in their line are equal, so a repeated row counts once."""


def read_outcomes(path: Path, zone: tzinfo | None) -> tuple[dict[str, list[OutcomeRow]], list[str]]:
    """Returns each patient's rows, and the names of the columns that were not used."""
    rows = read_table(path, ["patient", "outcome"])
    if not rows:
        raise UserError(f"{path}: it has no patients below its header")
    competing = [name for name in _COMPETING if name in rows[0].cells]
    if len(competing) > 1:
        raise UserError(f"{path}: keep one of the columns {' and '.join(competing)}")
    check_decimal_points(rows, ["days"])
    as_of = dates_in(rows, "as_of", zone)
    outcomes = {
        patient: [_outcome(row, as_of.get(row.line), competing) for row in own]
        for patient, own in by_patient(rows).items()
    }
    return outcomes, [name for name in rows[0].cells if name not in _COLUMNS]


def _flag(row: Row, column: str) -> bool | None:
    answer = yes_or_no(row[column])
    if answer is None and not is_blank(row[column]):
        raise row.error(f"{column} {row[column]!r} is neither 0 nor 1 (or no or yes)")
    return answer


def _outcome(row: Row, as_of: date | None, competing: list[str]) -> OutcomeRow:
    happened, competed = _flag(row, "outcome"), any(_flag(row, name) for name in competing)
    if happened and competed:
        raise row.error("both the outcome and the competing event are 1: keep whichever came first")
    days = None if is_blank(row["days"]) else row.number("days")
    if days is not None and days < 0:
        raise row.error(f"days {row['days']!r} is negative")
    return OutcomeRow(happened, as_of, days, competed, row.line)
