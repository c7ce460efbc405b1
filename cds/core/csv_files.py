"""CSV as people save it, and CSV that is safe for them to open."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cds.core.errors import UserError
from cds.core.file_io import read_text
from cds.core.limits import MIB, TooLarge

_DELIMITERS = ",;\t|"
_LAST_HEADER_ROW = 20
_MOST_LINES = 2**20 + 1  # A spreadsheet may save all of its rows, blank or not.
_MOST_COLUMNS = 2**14
MOST_ROWS = 100_000
MOST_CELLS = 2_000_000
_LINE = re.compile(r".*\n|.+")
_UNCLOSED = "a quotation mark is never closed"
_FORMULA_STARTS = ("=", "+", "-", "@", "'")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]000")
_COMMA_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]
    """By column name, in lower case and with `_` between its words."""
    delimiter: str

    def __getitem__(self, column: str) -> str:
        """Empty for a column that the table does not have."""
        return self.cells.get(column, "")

    @property
    def place(self) -> str:
        return f"{self.path}: line {self.line}"

    def error(self, cause: str) -> UserError:
        return UserError(f"{self.place}: {cause}")

    def number(self, column: str) -> float:
        text = self[column]
        # Spreadsheets save with semicolons where the comma is the decimal mark.
        grouped = self.delimiter != ";" and _COMMA_THOUSANDS.fullmatch(text)
        if grouped or _THOUSANDS.fullmatch(text):
            whole, decimal = re.sub("[.,]", "", text), float(text.replace(",", "."))
            raise self.error(f"{column} {text!r} is ambiguous: write {whole} or {decimal:g}")
        if _NUMBER.fullmatch(text) and math.isfinite(number := float(text.replace(",", "."))):
            return number
        raise self.error(f"{column} {text!r} is not a plain number")


class _Record(NamedTuple):
    """One row of a file, which takes several lines if a quoted cell holds a line break."""

    line: int
    last_line: int
    cells: list[str]
    fault: str | None


class _Header(NamedTuple):
    record: _Record
    delimiter: str
    names: list[str]


def read_table(path: Path, required_columns: Collection[str]) -> list[Row]:
    """The rows that are not blank, below the first row that names the required columns."""
    lines = _LINE.findall(read_text(path, _check_lines))
    header, delimiter, names = _header(path, lines, required_columns)
    if header.fault:
        raise UserError(f"{path}: line {header.line}: {header.fault}")
    if repeated := [name for name, times in Counter(names).items() if name and times > 1]:
        raise UserError(f"{path}: line {header.line}: there are two columns named {repeated[0]!r}")
    rows = []
    for record in _records(lines, delimiter, after=header.last_line):
        cells = [cell.strip().removeprefix("'") for cell in record.cells]
        named = {name: cell for name, cell in zip(names, cells, strict=False) if name}
        row = Row(path, record.line, dict.fromkeys(filter(None, names), "") | named, delimiter)
        if record.fault:
            raise row.error(record.fault)
        if sum(map(bool, cells)) > sum(map(bool, named.values())):
            raise row.error(f"a cell has no column name; quote any that holds {delimiter!r}")
        if any(cells) and list(map(_column_name, cells)) != names:
            rows.append(row)
            if len(rows) > MOST_ROWS or len(rows) * len(row.cells) > MOST_CELLS:
                raise row.error(f"a table may have {MOST_ROWS:,} rows and {MOST_CELLS:,} cells")
    return rows


def _check_lines(content: bytes) -> None:
    if max(content.count(b"\n"), content.count(b"\r")) > _MOST_LINES:
        raise TooLarge(f"it has more than {_MOST_LINES:,} lines")
    if max(map(len, content.splitlines()), default=0) > MIB:
        raise TooLarge("it has a line of more than 1 MiB")


def _records(lines: list[str], delimiter: str, after: int) -> Iterator[_Record]:
    reader = csv.reader(islice(lines, after, None), delimiter=delimiter, skipinitialspace=True)
    line = after + 1
    try:
        for cells in reader:
            if len(cells) > _MOST_COLUMNS:
                raise csv.Error(f"it has more than {_MOST_COLUMNS:,} columns")
            last_line = after + reader.line_num
            runs_on = any("\n" in cell for cell in cells)
            is_open = runs_on and not _quotes_close(lines[line - 1 : last_line], delimiter)
            yield _Record(line, last_line, cells, _UNCLOSED if is_open else None)
            line = last_line + 1
    except csv.Error as error:
        yield _Record(line, line, [], f"{error}; check that each quotation mark is closed")


def _quotes_close(lines: list[str], delimiter: str) -> bool:
    """An open quote swallows the rows up to the next one, and only the strict reader notices."""
    unpadded = (line.replace(" ", "") for line in lines)
    try:
        list(csv.reader(unpadded, delimiter=delimiter, strict=True))
    except csv.Error:
        return False
    return True


def _column_name(cell: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", cell.lower()))


def _top_records(lines: list[str], delimiter: str) -> Iterator[_Record]:
    """Those that could be the header. A title's stray quote does not hide the lines below it."""
    after = 0
    for _ in range(_LAST_HEADER_ROW):
        if (record := next(_records(lines, delimiter, after), None)) is None:
            return
        yield record
        after = record.line if record.fault else record.last_line


def _header(path: Path, lines: list[str], required: Collection[str]) -> _Header:
    headers, absent = [], list(required)
    for delimiter in _DELIMITERS:
        for record in _top_records(lines, delimiter):
            names = list(map(_column_name, record.cells))
            lacking = [name for name in required if name not in names]
            if not lacking and (len(names) > 1 or set(record.cells[0]).isdisjoint(_DELIMITERS)):
                headers.append(_Header(record, delimiter, names))
                break
            absent = min(absent, lacking or absent, key=len)
    if not headers:
        wanted = " and ".join(map(repr, absent))
        raise UserError(f"{path}: no header line has a column named {wanted}")
    return min(headers, key=lambda header: _misfit(lines, header))


def _misfit(lines: list[str], header: _Header) -> tuple[int, int, int]:
    """A title or heading can list the columns with another delimiter, as in `"patient, outcome"`.

    The file's own delimiter leaves the fewest quotes in cells, and rows as wide as the header.
    """
    quotes = fitting = 0
    for record in _records(lines, header.delimiter, after=0):
        quotes += "".join(record.cells).count('"')
        fitting += record.line > header.record.line and 1 < len(record.cells) == len(header.names)
    return quotes, -fitting, header.record.line


class AsText(str):
    """A cell that a spreadsheet must not take for a number or a date."""


def safe_cell(value: str | float | None) -> str:
    """Text that a spreadsheet will not run as a formula. `read_table` undoes the guard."""
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = "".join(character if character.isprintable() else " " for character in value).strip()
    return f"'{text}" if isinstance(value, AsText) or text.startswith(_FORMULA_STARTS) else text


def csv_line(cells: Iterable[str | float | None]) -> str:
    """One row with its line ending, for a file opened with `newline=""`."""
    line = io.StringIO()
    # Quoted text stays one cell even in a spreadsheet that splits on semicolons.
    cleaned = [safe_cell(cell) for cell in cells]
    is_risky = any(";" in cell for cell in cleaned)
    csv.writer(line, quoting=csv.QUOTE_ALL if is_risky else csv.QUOTE_MINIMAL).writerow(cleaned)
    return line.getvalue()
