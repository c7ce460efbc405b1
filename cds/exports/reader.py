"""Reads every record of some files into memory, and refuses files that cannot be read in full.

`cds score`, the Python API and the mock EHR's uploads read this way. For exports that are too
large for memory, or that should be used despite some bad lines, see `scan`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cds.chart import resources as fhir
from cds.chart.bundles import Page
from cds.chart.gaps import Gap, Place
from cds.chart.resource_types import ITEM_TYPES
from cds.core.errors import UserError
from cds.core.limits import MIB, MOST_MEMORY, weight
from cds.exports.charts import ChartBuilder
from cds.exports.datasets import EMPTY, Dataset, Inventory, missing_types
from cds.exports.file_records import Contents, FatalGap, in_order, read_record
from cds.exports.manifests import LISTS_ERRORS
from cds.exports.memory import MemoryMeter
from cds.exports.people import People
from cds.exports.saved_library import SavedNotes, may_hold_notes
from cds.exports.sources import READ_ERRORS, Shard, cause_of, files_in, numbered_records, shard_of
from cds.terminology.index import Terminology

_BYTES_PER_PAGE = 1000
# Building and assessing the charts takes half as much again.
_MOST_KEPT = 256 * MIB
_TOO_MUCH = (
    f"the records up to here take more than {_MOST_KEPT // MIB} MiB of memory; "
    "`cds screen` reads exports of any size"
)


class RefusedFile(UserError):
    def __init__(self, gap: Gap) -> None:
        super().__init__(str(gap))
        self.gap = gap


def read_dataset(sources: Sequence[Path | bytes], terminology: Terminology) -> Dataset:
    """Reads files, folders, or files' contents. One person's record may be spread over several.

    The dataset has a chart for every person, in the order in which the Patients first occur.
    """
    names = [_name_of(source, number) for number, source in enumerate(sources, start=1)]
    meter, inventory, pages_by_file = MemoryMeter(), Inventory(), {}
    with_notes = []
    for shard in _shards(sources, names):
        contents, has_notes = _read_shard(shard, meter)
        with_notes += [shard] if has_notes else []
        pages_by_file[shard.name] = contents.pages
        inventory.files.add(shard.name)
        inventory.count(shard.name, contents)
        inventory.record_gaps += contents.gaps
    gaps = in_order(inventory.gaps())
    _refuse_any(gaps)
    if "Patient" not in inventory.types and not inventory.is_empty_export():
        raise UserError(f"{names[0]}: {inventory.why_no_patients()}")

    pages = [page for pages in pages_by_file.values() for page in pages]
    people = People(pages)
    ids = {str(p.id): None for page in pages for p in page.patients() if p.id in people.patients}
    for first, other in filter(None, map(people.namesakes, ids)):
        cause = f"a different patient in {_file_of(first, pages_by_file)} has the same id"
        raise UserError(f"{_file_of(other, pages_by_file)}: {cause}")
    missing = missing_types(names[0], inventory, people, ITEM_TYPES)
    builder = ChartBuilder(people, terminology)
    notes = SavedNotes(with_notes, people.aliases, [d for page in pages for d in page.deletions])
    return Dataset(names[0], inventory, builder, list(ids), gaps, missing, notes=notes)


def read_file(file: Path | bytes, name: str = "") -> Contents:
    """What one file holds. Raises `RefusedFile` unless every record in it can be read."""
    return _read_shard(shard_of(file, name or _name_of(file, 1)), MemoryMeter())[0]


def warnings_about(dataset: Dataset) -> Iterator[str]:
    """What the user should know about the files, and no assessment will say."""
    for file, notes in dataset.inventory.notes_by_file.items():
        if any(note.lists_errors for note in notes):
            yield f"{file}: {LISTS_ERRORS}"
    if dataset.inventory.is_empty_export():
        yield EMPTY


def _name_of(source: Path | bytes, number: int) -> str:
    return str(source) if isinstance(source, Path) else f"source {number}"


def _shards(sources: Sequence[Path | bytes], names: Sequence[str]) -> Iterator[Shard]:
    for source, name in zip(sources, names, strict=True):
        if isinstance(source, Path):
            yield from (shard_of(file, str(file)) for file in files_in(source))
        else:
            yield shard_of(source, name)


def _read_shard(shard: Shard, meter: MemoryMeter) -> tuple[Contents, bool]:
    """Returns what a file holds, and whether it may also hold notes or Binaries.

    `meter` counts this file's records together with those of the files before it.
    """
    whole, has_notes = Contents([], [], []), False
    try:
        for line, record in numbered_records(shard):
            estimate = weight(record) + _BYTES_PER_PAGE
            # A record that is too heavy by itself gets a gap from `read_record` instead.
            if estimate <= MOST_MEMORY and meter.exceeds(min(MOST_MEMORY - estimate, _MOST_KEPT)):
                raise RefusedFile(Gap(_TOO_MUCH, place=Place(shard.name, line)))
            pages, notes, gaps = read_record(record, shard)
            if gaps:
                gaps = [replace(gap, place=Place(shard.name, line)) for gap in gaps]
                _refuse_any(gaps)
                whole.gaps.extend(gaps)
            whole.pages.extend(pages)
            whole.notes.extend(notes)
            has_notes = has_notes or may_hold_notes(record)
            # The record counts too, because its pages' undecoded fields keep it in memory.
            meter.add((record, *pages, *notes, *gaps), estimate)
    except READ_ERRORS as error:
        raise RefusedFile(Gap(cause_of(error), place=Place(shard.name))) from error
    return whole, has_notes


def _refuse_any(gaps: Iterable[Gap]) -> None:
    for gap in gaps:
        if isinstance(gap, FatalGap):
            raise RefusedFile(gap)


def _file_of(patient: fhir.Patient, pages_by_file: Mapping[str, list[Page]]) -> str:
    return next(
        file
        for file, pages in pages_by_file.items()
        if any(patient is other for page in pages for other in page.patients())
    )
