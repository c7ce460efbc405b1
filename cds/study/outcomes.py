"""Reads what happened to each patient."""

from dataclasses import dataclass, field
from datetime import date, tzinfo
from pathlib import Path

from cds.core.csv_files import Row, read_table
from cds.core.errors import UserError
from cds.study.cells import by_patient, check_points, is_blank, moments, yes_or_no

_COMPETING = ("competing", "competing_event", "competing_risk")
_COLUMNS = ("patient", "outcome", "as_of", "days", *_COMPETING)


@dataclass(frozen=True, slots=True)
class Outcome:
    happened: bool | None
    """None where the cell is blank."""
    as_of: date | None
    days: float | None
    competing: bool
    line: int = field(compare=False)


def read_outcomes(path: Path, zone: tzinfo | None) -> tuple[dict[str, list[Outcome]], list[str]]:
    """Every row of each patient, and the columns that mean nothing here."""
    rows = read_table(path, ["patient", "outcome"])
    if not rows:
        raise UserError(f"{path}: it has no patients below its header")
    competing = [name for name in _COMPETING if name in rows[0].cells]
    if len(competing) > 1:
        raise UserError(f"{path}: keep one of the columns {' and '.join(competing)}")
    check_points(rows, ["days"])
    as_of = moments(rows, "as_of", zone)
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


def _outcome(row: Row, as_of: date | None, competing: list[str]) -> Outcome:
    happened, competed = _flag(row, "outcome"), any(_flag(row, name) for name in competing)
    if happened and competed:
        raise row.error("both the outcome and the competing event are 1: keep whichever came first")
    days = None if is_blank(row["days"]) else row.number("days")
    if days is not None and days < 0:
        raise row.error(f"days {row['days']!r} is negative")
    return Outcome(happened, as_of, days, competed, row.line)
