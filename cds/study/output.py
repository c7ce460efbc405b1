"""Writes result files, each whole or not at all."""

from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from cds.core.csv_files import csv_line
from cds.core.errors import file_errors
from cds.study.cohort import Exclusion


def write_whole(path: Path, text: str, check: Callable[[Path], object] | None = None) -> None:
    """`check` sees the draft, and may raise to leave `path` as it was."""
    with file_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_text(text, encoding="utf-8", newline="")
            if check:
                check(draft)
            draft.replace(path)


def write_report(out: Path, metrics: object, html: str, exclusions: Iterable[Exclusion]) -> None:
    files = {
        "metrics.json": msgspec.json.format(msgspec.json.encode(metrics)).decode() + "\n",
        "report.html": html,
        "exclusions.csv": "".join(map(csv_line, [Exclusion._fields, *exclusions])),
    }
    for name, text in files.items():
        write_whole(out / name, text)
