"""Writes a screening's files: whole or not at all, and for their owner's eyes only."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import msgspec

from cds.assessment.result import Assessment
from cds.core.csv_files import csv_line
from cds.core.errors import UserError

_COLUMNS = (
    "patient", "model", "status", "tier", "score", "score_low", "score_high", "firm", "borderline",
    "stage", "missing", "deciding", "gaps", "notes", "anchor_date", "day", "as_of",
    "model_version", "mappings_version",
)  # fmt: skip
CSV_HEADER = csv_line(_COLUMNS)


def csv_row(found: Assessment) -> str:
    low, high = found.score_range or (None, None)
    cells = msgspec.structs.asdict(found) | {"score_low": low, "score_high": high}
    if found.anchor:
        cells |= {"anchor_date": found.anchor.date, "day": found.anchor.day}
    for name, value in cells.items():
        if isinstance(value, bool):
            cells[name] = "yes" if value else "no"
        elif isinstance(value, list) and name in _COLUMNS:
            cells[name] = " ".join(value)
    return csv_line(cells.get(name) for name in _COLUMNS)


def ndjson_row(found: Assessment) -> str:
    return msgspec.json.encode(found).decode() + "\n"


@contextmanager
def replacing(path: Path) -> Iterator[IO[str]]:
    """A new file that takes the place of `path` only if the block ends well."""
    draft = None
    try:
        handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        with os.fdopen(handle, "w", encoding="utf-8", errors="replace", newline="") as file:
            yield file
            file.flush()
            os.fsync(handle)
        Path(draft).replace(path)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}") from error
    finally:
        if draft:
            Path(draft).unlink(missing_ok=True)
