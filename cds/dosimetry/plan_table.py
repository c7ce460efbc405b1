"""Reads a folder of plans into a table of inputs, with a row for each patient.

Files are grouped by the patient id inside them, so their names and folders do not matter.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cds.core.allowance import one_allowance
from cds.core.csv_files import Row, csv_line, read_table
from cds.core.errors import UserError
from cds.dosimetry.plan_files import file_at
from cds.dosimetry.plan_inputs import PlanInputs, PlanValue
from cds.dosimetry.plan_reader import (
    Identified,
    NotAPlanFile,
    identify,
    plan_names,
    plans_named,
    read_plans,
)
from cds.dosimetry.treatment_plan import PlanError
from cds.exports.progress import Progress
from cds.models.phrases import quote
from cds.study.cohort.cells import by_patient, check_decimal_points, is_blank


@dataclass(slots=True)
class PlanTable:
    inputs: PlanInputs
    values: dict[str, list[PlanValue]] = field(default_factory=dict)
    """By patient id, for those whose plan was read."""
    failures: list[str] = field(default_factory=list)
    """A message for each file or plan that could not be used."""
    remarks: list[str] = field(default_factory=list)
    """What was passed over, each value that a plan did not give, and the plans' own notes."""

    def read(self, paths: Sequence[Path], plan_name: str | None, progress: Progress) -> None:
        by_id = self._by_patient(paths, progress)
        for done, (patient, files) in enumerate(sorted(by_id.items())):
            progress("Reading plans", done, len(by_id))
            try:
                self._add(patient, files, plan_name)
            except PlanError as error:
                self.failures.append(f"Patient {quote(patient)}: {error}")

    def _by_patient(self, paths: Sequence[Path], progress: Progress) -> dict[str, list[Identified]]:
        by_id = defaultdict(list)
        for done, path in enumerate(paths):
            progress("Finding plans", done, len(paths))
            try:
                found = identify(file_at(path))
            except NotAPlanFile as error:
                self.remarks.append(f"Passed over {error}")
            except PlanError as error:
                self.failures.append(str(error))
            else:
                if found.is_needed and found.patient.id:
                    by_id[found.patient.id].append(found)
                elif found.is_needed:
                    self.failures.append(f"{path}: it has no patient id")
        return by_id

    def _add(self, patient: str, files: list[Identified], plan_name: str | None) -> None:
        place = files[0].file.name
        with one_allowance():
            plans = read_plans(files, self.inputs.needs)
        if len(plans) > 1:
            plans = plans_named(plans, plan_name, place)
        if len(plans) > 1:
            raise PlanError(f"{place}: it compares {plan_names(plans)}. Choose one with --plan")
        self.values[patient] = values = self.inputs.values(plans[0])
        lacking = [f"No {found.input}. {found.why_not}" for found in values if found.why_not]
        self.remarks += [f"Patient {quote(patient)}: {x}" for x in (*plans[0].notes, *lacking)]

    def complete(self) -> int:
        """How many patients have every value."""
        return sum(not any(found.why_not for found in own) for own in self.values.values())

    def csv_lines(self, others: "OtherInputs") -> Iterator[str]:
        """A patient who is in only one of the two still gets a row."""
        header = {name: name for name in ("patient", *others.columns)}
        header |= {_column(name): name for name in self.inputs.concepts}
        yield csv_line(header.values())
        for patient in sorted(self.values.keys() | others.rows.keys()):
            measured = {
                _column(found.input): _unmistakable(found.value)
                for found in self.values.get(patient, ())
                if found.value is not None
            }
            for given in others.cells(patient):
                cells = measured | given | {"patient": patient}
                yield csv_line(cells.get(column) for column in header)


def _unmistakable(number: float) -> str:
    """In a table that also has decimal commas, `56.125` could be 56,125 but `56.1250` cannot."""
    return f"{number:.4f}"


class OtherInputs:
    """A site's own table of the inputs that no plan gives, such as blood counts."""

    def __init__(self, path: Path | None) -> None:
        rows = read_table(path, ["patient"]) if path else []
        if path and not rows:
            raise UserError(f"{path}: it has no patients below its header")
        self.columns = list(rows[0].cells) if rows else []
        check_decimal_points(rows, [name for name in self.columns if name != "patient"])
        self.rows = by_patient(rows)

    def cells(self, patient: str) -> list[dict[str, str]]:
        """The cells that are filled in, for each of the patient's rows, or for one blank row."""
        return [
            {name: _with_point(row, name) for name, cell in row.cells.items() if not is_blank(cell)}
            for row in self.rows.get(patient, ())
        ] or [{}]

    def remarks(self, table: PlanTable) -> Iterator[str]:
        """Says where the two do not line up, as when one has record numbers and one other ids."""
        for patient in sorted(table.values.keys() | self.rows.keys()) if self.rows else ():
            who = f"Patient {quote(patient)}"
            if patient not in self.rows:
                yield f"{who}: They have a plan, but no row of other inputs."
            elif patient not in table.values:
                yield f"{who}: They have a row of other inputs, but no plan that was read."
            for found in table.values.get(patient, ()):
                is_given = any(_column(found.input) in cells for cells in self.cells(patient))
                if is_given and found.value is not None:
                    yield f"{who}: Your {found.input} was kept. The plan gives {found.value:g}."


def _column(name: str) -> str:
    """An input's column, as `read_table` names it."""
    return name.replace("-", "_")


def _with_point(row: Row, column: str) -> str:
    """Only its semicolons showed that a file's `1,200` is 1.2, and the new file has none."""
    amount = row.parse(row[column])
    is_decimal = amount and len(amount.numbers) == 1 and "," in row[column]
    return f"{amount.comparator}{amount.numbers[0]:.12g}" if amount and is_decimal else row[column]
