"""Writes result files, each whole or not at all."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from cds.core.csv_files import csv_line
from cds.core.errors import file_errors
from cds.core.file_io import write_file
from cds.study.cohort import Exclusion


def write_whole(path: Path, text: str) -> None:
    with file_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, text)


def write_report(out: Path, metrics: object, html: str, exclusions: Iterable[Exclusion]) -> None:
    files = {
        "metrics.json": msgspec.json.format(msgspec.json.encode(metrics)).decode() + "\n",
        "report.html": html,
        "exclusions.csv": "".join(map(csv_line, [Exclusion._fields, *exclusions])),
    }
    for name, text in files.items():
        write_whole(out / name, text)
