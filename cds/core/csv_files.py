"""Reads CSV as people save it, and writes CSV that is safe for them to open.

The standard `csv` reader splits every row, the header included. What is left to work out is the
delimiter, and which row is the header, since a title may stand above it. So the top of the file is
read with each delimiter in turn, to find a row that names the columns that the caller requires.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from cds.core.amounts import Amount, parse_cell
from cds.core.errors import UserError
from cds.core.file_io import read_text
from cds.core.limits import MIB, TooLarge

_DELIMITERS = ",;\t|"
_LAST_HEADER_ROW = 20
_MOST_LINES = 2**20 + 1  # A spreadsheet may save all of its rows, blank or not.
_MOST_COLUMNS = 2**14
MOST_ROWS = 100_000
MOST_CELLS = 2_000_000
_FORMULA_STARTS = ("=", "+", "-", "@", "'")


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]
    """The cells by column name. A heading such as `As of` has the name `as_of`."""
    delimiter: str

    def __getitem__(self, column: str) -> str:
        """Returns the cell, which is empty if the table has no such column."""
        return self.cells.get(column, "")

    @property
    def place(self) -> str:
        return f"{self.path}: line {self.line}"

    def error(self, cause: str) -> UserError:
        return UserError(f"{self.place}: {cause}")

    def parse(self, text: str) -> Amount | None:
        """Parses a number as this file writes them."""
        # Spreadsheets save with semicolons where the comma is the decimal mark.
        return parse_cell(text, has_decimal_comma=self.delimiter == ";")

    def number(self, column: str) -> float:
        match self.parse(self[column]):
            case Amount(numbers=(number,), comparator=""):
                return number
        raise self.not_a_number(column)

    def not_a_number(self, column: str) -> UserError:
        """Returns the error for a cell that should hold exactly one number, and does not."""
        cell = f"{column} {self[column]!r}"
        match self.parse(self[column]):
            case Amount(numbers=(whole, decimal)):
                return self.error(f"{cell} is ambiguous: write {whole:.0f} or {decimal:g}")
        return self.error(f"{cell} is not a plain number")


class _RawRow(NamedTuple):
    """A row as the `csv` reader gives it. It spans lines if a quoted cell holds a line break."""

    line: int
    last_line: int
    cells: list[str]
    error: str | None = None


class _Header(NamedTuple):
    row: _RawRow
    delimiter: str
    names: list[str]


def read_table(path: Path, required_columns: Collection[str]) -> list[Row]:
    """Returns the rows below the header, except blank ones and repeats of the header."""
    lines = [f"{line}\n" for line in read_text(path, _check_lines).split("\n")]
    header = _find_header(path, lines, required_columns)
    rows = []
    for raw in _raw_rows(lines, header.delimiter, after=header.row.last_line):
        if row := _named_row(path, header, raw):
            rows.append(row)
            if len(rows) > MOST_ROWS or len(rows) * len(row.cells) > MOST_CELLS:
                raise row.error(f"a table may have {MOST_ROWS:,} rows and {MOST_CELLS:,} cells")
    return rows


def _check_lines(content: bytes) -> None:
    if max(content.count(b"\n"), content.count(b"\r")) > _MOST_LINES:
        raise TooLarge(f"it has more than {_MOST_LINES:,} lines")
    if max(map(len, content.splitlines()), default=0) > MIB:
        raise TooLarge("it has a line of more than 1 MiB")


def _named_row(path: Path, header: _Header, raw: _RawRow) -> Row | None:
    """Puts each cell under its column's name. Returns None for a row that holds no data."""
    if raw.error:
        raise UserError(f"{path}: line {raw.line}: {raw.error}")
    cells = [cell.strip().removeprefix("'") for cell in raw.cells]
    if not any(cells) or list(map(_column_name, cells)) == header.names:
        return None
    named = dict.fromkeys(filter(None, header.names), "")
    row = Row(path, raw.line, named, header.delimiter)
    for name, cell in zip_longest(header.names, cells):
        if cell and not name:
            raise row.error(f"a cell has no column name; quote any that holds {row.delimiter!r}")
        if cell:
            named[name] = cell
    return row


def _raw_rows(lines: list[str], delimiter: str, after: int = 0) -> Iterator[_RawRow]:
    """Yields the rows that follow line `after`. A row that cannot be read has an `error`."""
    reader = csv.reader(islice(lines, after, None), delimiter=delimiter, skipinitialspace=True)
    line = after + 1
    try:
        for cells in reader:
            if len(cells) > _MOST_COLUMNS:
                raise csv.Error(f"it has more than {_MOST_COLUMNS:,} columns")
            last_line = after + reader.line_num
            spans_lines = any("\n" in cell for cell in cells)
            if spans_lines and not _quotes_close(lines[line - 1 : last_line], delimiter):
                yield _RawRow(line, last_line, cells, "a quotation mark is never closed")
            else:
                yield _RawRow(line, last_line, cells)
            line = last_line + 1
    except csv.Error as error:
        yield _RawRow(line, line, [], f"{error}; check that each quotation mark is closed")


def _quotes_close(lines: list[str], delimiter: str) -> bool:
    """Whether the strict reader accepts the lines, spaces aside.

    The ordinary reader lets a quote that was never closed swallow the rows up to the next quote.
    """
    unpadded = (line.replace(" ", "") for line in lines)
    try:
        list(csv.reader(unpadded, delimiter=delimiter, strict=True))
    except csv.Error:
        return False
    return True


def _column_name(cell: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", cell.lower()))


def _find_header(path: Path, lines: list[str], required: Collection[str]) -> _Header:
    headers, absent = [], list(required)
    for delimiter in _DELIMITERS:
        for header in _possible_headers(lines, delimiter):
            lacking = [name for name in required if name not in header.names]
            if not lacking:
                headers.append(header)
                break
            absent = min(absent, lacking, key=len)
    if not headers:
        wanted = " and ".join(map(repr, absent))
        raise UserError(f"{path}: no header line has a column named {wanted}")
    header = headers[0] if len(headers) == 1 else min(headers, key=partial(_misfit, lines))
    place = f"{path}: line {header.row.line}"
    if header.row.error:
        raise UserError(f"{place}: {header.row.error}")
    if repeated := [name for name, times in Counter(header.names).items() if name and times > 1]:
        raise UserError(f"{place}: there are two columns named {repeated[0]!r}")
    return header


def _possible_headers(lines: list[str], delimiter: str) -> Iterator[_Header]:
    """Yields the rows at the top of the file, as this delimiter splits them."""
    after = 0
    for _ in range(_LAST_HEADER_ROW):
        if (row := next(_raw_rows(lines, delimiter, after), None)) is None:
            return
        has_another_delimiter = len(row.cells) == 1 and set(row.cells[0]) & set(_DELIMITERS)
        if not has_another_delimiter:
            yield _Header(row, delimiter, list(map(_column_name, row.cells)))
        # A stray quote in a title must not hide the lines below it.
        after = row.line if row.error else row.last_line


def _misfit(lines: list[str], header: _Header) -> tuple[int, int, int]:
    """Ranks a header when more than one delimiter finds the columns. The lowest wins.

    That happens when a title such as `Columns; patient; outcome` stands above a file with commas.
    The file's own delimiter leaves the fewest quotes in cells, and most rows as wide as the header.
    """
    quotes = fitting = 0
    for row in _raw_rows(lines, header.delimiter):
        quotes += "".join(row.cells).count('"')
        if row.line > header.row.line and 1 < len(row.cells) == len(header.names):
            fitting += 1
    return quotes, -fitting, header.row.line


class AsText(str):
    """A cell that a spreadsheet must not take for a number or a date."""


def safe_cell(value: str | float | None) -> str:
    """Puts `'` before text that a spreadsheet would run as a formula. `read_table` removes it."""
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = "".join(character if character.isprintable() else " " for character in value).strip()
    return f"'{text}" if isinstance(value, AsText) or text.startswith(_FORMULA_STARTS) else text


def csv_line(cells: Iterable[str | float | None]) -> str:
    """Returns one row with its line ending, for a file opened with `newline=""`."""
    line = io.StringIO()
    # Quoted text stays one cell even in a spreadsheet that splits on semicolons.
    cleaned = [safe_cell(cell) for cell in cells]
    is_risky = any(";" in cell for cell in cleaned)
    csv.writer(line, quoting=csv.QUOTE_ALL if is_risky else csv.QUOTE_MINIMAL).writerow(cleaned)
    return line.getvalue()
