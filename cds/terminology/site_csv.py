"""Reads a site's mappings from a spreadsheet's CSV."""

import re
from collections.abc import Iterator
from pathlib import Path

from cds.core.csv_files import Row, read_table
from cds.core.errors import UserError
from cds.terminology.additions import Addition, Meaning, NewCode, NewUnit, NewWord
from cds.terminology.index import Terminology

COLUMNS = (
    "confirmed", "kind", "concept", "system", "code", "display", "unit", "factor", "answer", "word",
)  # fmt: skip
REMARKS = ("results", "patients", "seen_units", "note")
"""What `cds mappings gaps` adds for the reader."""

_YES = ("yes", "y", "true", "1", "x")
_NO = ("", "no", "n", "false", "0")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_MANGLED = {
    "a date": re.compile(
        r"(\d{1,4}/\d\d?/\d{1,4}|\d{4}-\d\d-\d\d|\d\d?[.-]\d\d?[.-]\d{4})([ t][\d:]+( [ap]m)?)?"
        rf"|\d\d?[-/. ]+{_MONTH}([-/. ]+\d+)?|{_MONTH}[-/. ]+\d+(, \d+)?",
        re.IGNORECASE,
    ),
    "a number": re.compile(r"\d([.,]\d+)?e\+\d+|\d{1,3}(,\d{3})+|\d{4,}[.,]0+", re.IGNORECASE),
}


def read_csv(path: Path, known: Terminology) -> Iterator[Addition]:
    rows = read_table(path, ["concept"])
    columns = rows[0].cells if rows else {}
    # A misspelt or deleted `confirmed` column must not turn suggestions into mappings.
    for name in columns:
        if name not in COLUMNS + REMARKS and not name.startswith(("note", "comment", "remark")):
            allowed = ", ".join(COLUMNS)
            raise UserError(f"{path}: the column {name!r} is not one of {allowed} or note")
    if "seen_units" in columns and "confirmed" not in columns:
        raise UserError(f"{path}: these are suggestions, so they need their 'confirmed' column")
    for row in rows:
        confirmed = row.cells.get("confirmed", "yes").lower()
        if confirmed not in _YES + _NO:
            raise row.error(f"confirmed is {row['confirmed']!r}: write yes, no or nothing")
        if confirmed in _YES:
            yield from _additions(row, known)


def _additions(row: Row, known: Terminology) -> Iterator[Addition]:
    name, kind = row["concept"].lower(), row["kind"].lower()
    meaning = Meaning(name, row["answer"].lower() or None)
    needs = {"code": "code", "order": "code", "unit": "unit", "answer": "answer"}
    if kind and kind not in needs:
        raise row.error(f"kind is {row['kind']!r}: write {', '.join(needs)} or nothing")
    if kind and not row[needs[kind]]:
        raise row.error(f"a row of kind {kind} needs its {needs[kind]}")
    if not name:
        raise row.error("the row names no concept")
    for column, partner in (("factor", "unit"), ("word", "answer")):
        if row[column] and not row[partner]:
            raise row.error(f"the row has a {column} but no {partner}")
    if not (row["code"] or row["word"] or (row["unit"] and not row["system"])):
        raise row.error("the row has no code" + ("" if row["system"] else ", unit or word"))
    if row["code"]:
        is_order = name in known.concepts and known.concepts[name].entry.kind == "order"
        is_written = kind == "order" or (is_order and not kind)
        yield NewCode(row.place, (meaning,), row["system"], _code(row), row["display"], is_written)
    if row["word"]:
        yield NewWord(row.place, meaning, row["word"])
    if row["unit"]:
        yield NewUnit(row.place, name, row["unit"], row.number("factor") if row["factor"] else None)


def _code(row: Row) -> str:
    for form, pattern in _MANGLED.items():
        if pattern.fullmatch(row["code"]):
            raise row.error(
                f"the code {row['code']!r} looks as if a spreadsheet turned it into {form}: format "
                "the column as text and enter it again (if it is right, map it in a TOML file)"
            )
    return row["code"]
