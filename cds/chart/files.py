"""Reads patients' charts from FHIR JSON files."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cds.chart import resources as fhir
from cds.chart.chart import Chart
from cds.chart.charting import Charting
from cds.chart.documents import (
    holds_lines,
    holds_records,
    is_named_ndjson,
    read_pieces,
    suffix_of,
)
from cds.chart.export_types import LeftOut, check_usable, coverage_of, left_out_of_files
from cds.chart.holding import Holding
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
from cds.chart.streams import UNREADABLE, cause_of, line_blocks, opened, whole
from cds.core.errors import UserError
from cds.core.limits import MIB, MOST_MEMORY, check_document, weight
from cds.terminology.index import RESOURCE_TYPES, Terminology

_OTHER_FORMATS = {".csv": "CSV", ".fsh": "FHIR Shorthand", ".xml": "XML"}
_PAGE_BYTES = 1000
_MOST_KEPT = 256 * MIB
"""Filing and assessing the records takes half as much again."""
_TOO_MUCH = (
    f"the records up to here take more than {_MOST_KEPT // MIB} MiB of memory; "
    "`cds screen` reads exports of any size"
)


class File(NamedTuple):
    pages: list[Page]
    papers: list[Paper]


def read_file(path: Path, holding: Holding | None = None) -> File:
    """`holding` counts this file's records together with those that were read before."""
    found, holding = File([], []), holding or Holding()
    for number, record in _records(path):
        place = f"{path}: line {number}" if number else path
        estimate = weight(record) + _PAGE_BYTES
        # A record that is too heavy by itself is refused below, in other words.
        if estimate <= MOST_MEMORY and holding.exceeds(min(MOST_MEMORY - estimate, _MOST_KEPT)):
            raise UserError(f"{place}: {_TOO_MUCH}")
        pieces = list(read_pieces(record, is_line=bool(number)))
        # Undecoded fields keep the record itself in memory.
        holding.add((record, pieces), estimate)
        for piece in pieces:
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


def _records(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each line and its number, or with 0 the one document that the file is."""
    if (suffix := suffix_of(path.name)) in _OTHER_FORMATS:
        raise UserError(f"{path}: it is {_OTHER_FORMATS[suffix]}; only FHIR JSON or NDJSON is read")
    try:
        reopened = _reopener(path)
        with reopened() as file:
            by_line = holds_lines(file, path.name)
        with reopened() as file:
            if not by_line:
                yield 0, whole(file)
                return
            first = 1
            for block in line_blocks(file):
                if not all(map(bytes.isspace, block)):
                    yield from enumerate(block, first)
                first += len(block)
    except UNREADABLE as error:
        raise UserError(f"{path}: {cause_of(error)}") from error


def _reopener(path: Path) -> Callable[[], AbstractContextManager[io.BufferedIOBase]]:
    if path.is_file():
        return partial(opened, path)
    with opened(path) as pipe:  # It can be read only once.
        content = whole(pipe)
    check_document(content)
    return partial(io.BytesIO, content)


def read_charts(
    paths: Sequence[Path], terminology: Terminology, warn: Callable[[str], None] = lambda _: None
) -> Iterator[Chart]:
    """One chart for each person. A record may be spread over several files."""
    holding = Holding()
    files = {path: read_file(path, holding) for path in paths}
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
    left_out = _left_out(files, pages) if ids else []
    check_usable(paths[0], left_out)
    charts = Charting(people, terminology).charts(ids)
    return _marked(charts, {found.resource_type for found in left_out})


def _left_out(files: Mapping[Path, File], pages: Sequence[Page]) -> list[LeftOut]:
    """The types that may be missing from an export whose manifest is among the files."""
    if not (coverage := coverage_of([paper for file in files.values() for paper in file.papers])):
        return []
    held = {fhir.type_of(resource) for page in pages for resource in page.contents()}
    lacking = {kind for kinds in RESOURCE_TYPES.values() for kind in kinds} - held
    blank = [path.name for path, file in files.items() if not any(file)]
    return list(left_out_of_files(coverage, lacking, blank, sum(page.size for page in pages)))


def _marked(charts: Iterable[Chart], absent_types: set[str]) -> Iterator[Chart]:
    for chart in charts:
        chart.absent_types = absent_types
        yield chart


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
