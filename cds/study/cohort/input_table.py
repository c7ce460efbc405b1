"""Reads a table of inputs as charts, so that it is assessed by the same rules as a record."""

import re
from collections import Counter
from pathlib import Path

from cds.assessment.stated import StatedCharts
from cds.chart.chart import Chart
from cds.chart.stated_values import Stated, UnclearLimit, UnclearNumber, read_stated
from cds.core.csv_files import Row, read_table
from cds.core.errors import UserError
from cds.models.model import Model
from cds.models.scores.verdict import Slot
from cds.study.cohort.cells import by_patient, check_decimal_points, is_blank

_SEXES = {"f": "female", "m": "male", "female": "female", "male": "male"}


class InputTable:
    """A CSV file that has a row for each patient and a column for each input."""

    def __init__(self, path: Path, model: Model) -> None:
        rows = read_table(path, ["patient"])
        if not rows:
            raise UserError(f"{path}: it has no patients below its header")
        header = list(rows[0].cells)
        self._model = model
        self._charts = StatedCharts(model)
        self._slots = _slots_by_column(path, model, header)
        self._limit_columns = {
            column: f"{column}_upper_limit"
            for column, slot in self._slots.items()
            if model.inputs[slot.input].over_upper_limit
        }
        self._used = [*self._slots, *self._limit_columns.values(), "sex"]
        self.rows = by_patient(rows)
        check_decimal_points(rows, self._used)
        self.as_of = self._charts.as_of
        """The day on which to assess each chart."""
        self.unused = [name for name in header if name not in ("patient", *self._used)]
        """The columns that are not inputs."""
        self.absent = [
            name
            for name, slot in model.slots.items()
            if slot not in self._slots.values() and not model.inputs[slot.input].assumption
        ]
        """The inputs that have no column, and that the model makes no assumption about."""

    def agree(self, rows: list[Row]) -> bool:
        """Whether the rows are the same in every column that is used."""
        return len({tuple(row[name] for name in self._used) for row in rows}) == 1

    def chart(self, patient: str, row: Row) -> Chart:
        values = {
            slot.name: self._stated(row, column, slot)
            for column, slot in self._slots.items()
            if not is_blank(row[column])
        }
        return self._charts.chart(patient, values)

    def _stated(self, row: Row, column: str, slot: Slot) -> Stated:
        concept, limit_column = self._model.concept(slot.input), self._limit_columns.get(column, "")
        limit = "" if is_blank(row[limit_column]) else row[limit_column]
        try:
            return read_stated(concept, row[column], row.parse, upper_limit=limit)
        except UnclearLimit:
            raise row.not_a_number(limit_column) from None
        except UnclearNumber:
            raise row.not_a_number(column) from None


def sex_of(row: Row) -> str | None:
    """Reports give figures by sex, even for a model that does not use it."""
    return _SEXES.get(row["sex"].lower())


def _column_name(slot_or_input: str) -> str:
    return re.sub("[-@]", "_", slot_or_input)


def _slots_by_column(path: Path, model: Model, header: list[str]) -> dict[str, Slot]:
    """A column names a slot in full (`bun@days-3-4`), or by its input if that has only one slot."""
    counts = Counter(slot.input for slot in model.slots.values())
    columns = {}
    for slot in model.slots.values():
        full, short = _column_name(slot.name), _column_name(slot.input)
        if short != full and short in header and (counts[slot.input] > 1 or full in header):
            raise UserError(f"{path}: column '{slot.input}' needs its stage, as in '{slot.name}'")
        if name := next((name for name in (full, short) if name in header), None):
            columns[name] = slot
    if not columns:
        raise UserError(f"{path}: no column is an input of {model.id}: {', '.join(model.slots)}")
    return columns
