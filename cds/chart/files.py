"""Reads patients' charts from FHIR JSON files."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cds.chart import resources as fhir
from cds.chart.chart import Chart
from cds.chart.charting import Charting
from cds.chart.documents import (
    GZIP_MAGIC,
    holds_lines,
    holds_records,
    is_named_ndjson,
    read_pieces,
    suffix_of,
)
from cds.chart.pages import NotFhir, Page
from cds.chart.paperwork import (
    EMPTY,
    LISTS_ERRORS,
    LOST_DOWNLOAD,
    Paper,
    is_empty_export,
    lost_download,
)
from cds.chart.people import People
from cds.errors import UserError
from cds.terminology.index import Terminology

_OTHER_FORMATS = {".csv": "CSV", ".fsh": "FHIR Shorthand", ".xml": "XML"}
_BLOCK_BYTES = 2**20
# Records shrink some 10 to 50 times. Far more is likelier a file that would exhaust memory.
_MOST_EXPANSION = 200


class File(NamedTuple):
    pages: list[Page]
    papers: list[Paper]


def read_file(path: Path) -> File:
    content, found = _content(path), File([], [])
    by_line = holds_lines(io.BytesIO(content), path.name)
    for number, record in enumerate(io.BytesIO(content) if by_line else [content], start=1):
        place = f"{path}: line {number}" if by_line else path
        for piece in read_pieces(record, by_line):
            if isinstance(piece, NotFhir):
                raise UserError(f"{place}: {piece}")
            if isinstance(piece, Paper):
                found.papers.append(piece)
            elif piece.failed:
                cause = "it holds a server's error (an OperationOutcome), not a record"
                raise UserError(f"{place}: {cause}")
            else:
                found.pages.append(piece)
    return found


def _content(path: Path) -> bytes:
    if (suffix := suffix_of(path.name)) in _OTHER_FORMATS:
        raise UserError(f"{path}: it is {_OTHER_FORMATS[suffix]}; only FHIR JSON or NDJSON is read")
    try:
        content = path.read_bytes()
        content = _unzipped(content, path) if content.startswith(GZIP_MAGIC) else content
        return content.decode("utf-8-sig").encode()
    except UnicodeDecodeError as error:
        raise UserError(
            f"{path}: it is not UTF-8 text (byte {error.start}); save it as UTF-8"
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _unzipped(zipped: bytes, path: Path) -> bytes:
    most, parts = max(len(zipped) * _MOST_EXPANSION, _BLOCK_BYTES * 64), []
    with gzip.GzipFile(fileobj=io.BytesIO(zipped)) as file:
        while part := file.read(_BLOCK_BYTES):
            parts.append(part)
            if file.tell() > most:
                cause = f"it unzips to over {_MOST_EXPANSION} times its size"
                raise UserError(f"{path}: {cause}; if that is right, unzip it first")
    return b"".join(parts)


def read_charts(
    paths: Sequence[Path], terminology: Terminology, warn: Callable[[str], None] = lambda _: None
) -> Iterator[Chart]:
    """One chart for each person. A record may be spread over several files."""
    files = {path: read_file(path) for path in paths}
    for path, file in files.items():
        if lost_download(file.papers):
            raise UserError(f"{path}: {LOST_DOWNLOAD}")
        if any(paper.lists_errors for paper in file.papers):
            warn(f"{path}: {LISTS_ERRORS}")
    pages = [page for file in files.values() for page in file.pages]
    if not any(page.patients() for page in pages):
        if not _is_empty_export(files):
            raise UserError(f"{paths[0]}: it holds no Patient resource")
        warn(EMPTY)
    people = People(pages)
    if nameless := people.patients.get(None):
        path = _file_of(nameless[0], files)
        raise UserError(f"{path}: a Patient has no id, so nothing can refer to it")
    # In the files' own order, which `people` does not keep.
    ids = {str(p.id): None for page in pages for p in page.patients() if p.id in people.patients}
    for first, other in filter(None, map(people.namesakes, ids)):
        cause = f"a different patient in {_file_of(first, files)} has the same id"
        raise UserError(f"{_file_of(other, files)}: {cause}")
    return Charting(people, terminology).charts(ids)


def _is_empty_export(files: Mapping[Path, File]) -> bool:
    papers = [paper for file in files.values() for paper in file.papers]
    if any(holds_records(page) for file in files.values() for page in file.pages):
        return False
    has_blank = any(is_named_ndjson(path.name) and not any(file) for path, file in files.items())
    return is_empty_export(papers, has_blank)


def _file_of(patient: fhir.Patient, files: Mapping[Path, File]) -> Path:
    return next(
        path
        for path, file in files.items()
        if any(patient is other for page in file.pages for other in page.patients())
    )


def charts_of(
    pages: Sequence[Page], ids: Iterable[str], terminology: Terminology
) -> Iterator[Chart]:
    """One chart for each person among `ids`. A retired id gives the chart that replaced it."""
    return Charting(People(pages), terminology).charts(ids)
