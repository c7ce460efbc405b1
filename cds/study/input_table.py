"""Reads a table of inputs as charts, so that it is assessed by the same rules as a record."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from cds.assessment.stated import Stated, StatedCharts
from cds.chart.chart import Chart
from cds.core.csv_files import Row, read_table
from cds.core.errors import UserError
from cds.models.model import Model
from cds.models.verdict import Slot
from cds.study.cells import by_patient, check_points, is_blank, yes_or_no

_NUMERIC = re.compile(r"([<>]=?)?\s*([-+\u2212]?[\d.,][\d.,' \u00a0\u202f]*(?:[eE][+-]?\d+)?)")
_SEXES = {"f": "female", "m": "male", "female": "female", "male": "male"}


def _column(name: str) -> str:
    return re.sub("[-@]", "_", name)


class InputTable:
    def __init__(self, path: Path, model: Model) -> None:
        self._model = model
        rows = read_table(path, ["patient"])
        if not rows:
            raise UserError(f"{path}: it has no patients below its header")
        self.rows = by_patient(rows)
        header = list(rows[0].cells)
        self._columns = _slot_columns(path, model, header)
        limits = [f"{c}_upper_limit" for c, s in self._columns.items() if self._has_limit(s)]
        self._read = [*self._columns, *limits, "sex"]
        check_points(rows, self._read)
        self.unused = [name for name in header if name not in ("patient", *self._read)]
        self.absent = [
            name
            for name, slot in model.slots.items()
            if slot not in self._columns.values() and not model.inputs[slot.input].assumption
        ]
        self._charts = StatedCharts(model)
        self.as_of = self._charts.as_of

    def agree(self, rows: list[Row]) -> bool:
        return len({tuple(row[name] for name in self._read) for row in rows}) == 1

    def chart(self, patient: str, row: Row) -> Chart:
        values = {
            slot.name: self._stated(row, column, slot)
            for column, slot in self._columns.items()
            if not is_blank(row[column])
        }
        return self._charts.chart(patient, values)

    def _has_limit(self, slot: Slot) -> bool:
        return self._model.inputs[slot.input].over_upper_limit

    def _stated(self, row: Row, column: str, slot: Slot) -> Stated:
        entry, text = self._model.concept(slot.input).entry, row[column]
        if entry.kind == "yes-no" and (answer := yes_or_no(text)) is not None:
            return Stated("yes" if answer else "no")
        limit = f"{column}_upper_limit"
        top = row.number(limit) if self._has_limit(slot) and not is_blank(row[limit]) else None
        if entry.plausible and (numeric := _NUMERIC.fullmatch(text)):
            number = replace(row, cells={column: numeric[2]}).number(column)
            return Stated(number, comparator=numeric[1], upper_limit=top)
        return Stated(_SEXES.get(text.lower(), text) if "sex" in column else text, upper_limit=top)


def sex_of(row: Row) -> str | None:
    return _SEXES.get(row["sex"].lower())


def _slot_columns(path: Path, model: Model, header: list[str]) -> dict[str, Slot]:
    """An input's id alone names its slot, if it has only one."""
    counts = Counter(slot.input for slot in model.slots.values())
    columns = {}
    for slot in model.slots.values():
        full, short = _column(slot.name), _column(slot.input)
        if short != full and short in header and (counts[slot.input] > 1 or full in header):
            raise UserError(f"{path}: column '{slot.input}' needs its stage, as in '{slot.name}'")
        if name := next((name for name in (full, short) if name in header), None):
            columns[name] = slot
    if not columns:
        raise UserError(f"{path}: no column is an input of {model.id}: {', '.join(model.slots)}")
    return columns
