"""Judges a set of files as a whole, and gives its charts with what the files are known to lack.

An `Inventory` says what the files hold, whoever's it is. A `Dataset` is the result of reading
them. `reader` and `scan` choose differently which records to decode, and both end here.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from cds.chart import resources as fhir
from cds.chart.chart import Chart
from cds.chart.gaps import Gap, Place
from cds.chart.resource_types import REFERENCED_TYPES, REQUIRED_TYPES
from cds.core.errors import UserError
from cds.exports.charts import ChartBuilder
from cds.exports.file_records import Contents, holds_records, lines_with, unreadable
from cds.exports.manifests import (
    ExportNote,
    LeftOutType,
    exporting_server,
    has_lost_download,
    scope_of,
)
from cds.exports.people import People
from cds.exports.saved_library import SavedLibrary, SavedNotes
from cds.exports.sources import is_named_ndjson

EMPTY = "The export is empty: it holds no patients."
_LOST_DOWNLOAD = "the log says that a file of the export could not be downloaded"

TypeCheck: TypeAlias = Callable[[str], LeftOutType | None]
"""Asks the exporting server about a type that the files lack. None means that there is none."""


@dataclass(slots=True)
class Inventory:
    """What some files hold, and what in them could not be read."""

    files: set[str] = field(default_factory=set)
    files_with_content: set[str] = field(default_factory=set)
    resources: int = 0
    has_records: bool = False
    """Whether there is any FHIR resource other than OperationOutcomes and deletions."""
    types: set[str] = field(default_factory=set)
    """The resource types that occur, of those that charts are made from."""
    notes_by_file: dict[str, list[ExportNote]] = field(default_factory=dict)
    record_gaps: list[Gap] = field(default_factory=list)

    def count(self, file: str, contents: Contents) -> None:
        """Adds the pages and notes. The caller adds the gaps, once it knows their lines."""
        if any(contents):
            self.files_with_content.add(file)
        if contents.notes:
            self.notes_by_file.setdefault(file, []).extend(contents.notes)
        for page in contents.pages:
            self.resources += page.size
            self.has_records = self.has_records or holds_records(page)
            self.types.update(map(fhir.type_of, page.contents()))

    def count_undecoded(self, file: str, resources: int) -> None:
        """Adds resources that a scan passed over without decoding them."""
        if resources:
            self.files_with_content.add(file)
            self.resources += resources
            self.has_records = True

    def include(self, other: "Inventory") -> None:
        self.files |= other.files
        self.files_with_content |= other.files_with_content
        self.resources += other.resources
        self.has_records |= other.has_records
        self.types |= other.types
        for file, notes in other.notes_by_file.items():
            self.notes_by_file.setdefault(file, []).extend(notes)

    def notes(self) -> list[ExportNote]:
        return [note for notes in self.notes_by_file.values() for note in notes]

    def gaps(self) -> list[Gap]:
        logs = [file for file, notes in self.notes_by_file.items() if has_lost_download(notes)]
        return [*self.record_gaps, *(unreadable(log, _LOST_DOWNLOAD) for log in logs)]

    def blank_files(self) -> set[str]:
        """The NDJSON files that have nothing in them."""
        return set(filter(is_named_ndjson, self.files - self.files_with_content))

    def is_empty_export(self) -> bool:
        """Whether this is a finished export of nobody, as opposed to a failed one or no export."""
        if self.has_records or any(gap.is_anyones for gap in self.gaps()):
            return False
        notes = self.notes()
        if any(note.tells_of_failure or note.tells_of_records for note in notes):
            return False
        return bool(self.blank_files()) or any(note.tells_of_no_records for note in notes)

    def why_no_patients(self) -> str:
        """The cause to give for files in which no Patient was found."""
        what = "Patient resource" if self.has_records else "FHIR record"
        if gaps := self.gaps():
            return f"it holds no {what} that could be read ({gaps[0]})"
        return f"it holds no {what}"


class MissingTypes(NamedTuple):
    """The resource types that an export left out, and the resources that are known to be lost."""

    left_out: tuple[LeftOutType, ...] = ()
    addresses: frozenset[str] = frozenset()
    """What records refer to, of a type such as Specimen that the export has none of."""

    def gaps(self, file: str) -> list[Gap]:
        return [Gap(str(found), place=Place(file)) for found in self.left_out if found.is_gap]


def missing_types(
    name: str,
    inventory: Inventory,
    people: People,
    needed: Collection[str],
    ask_server: TypeCheck | None = None,
) -> MissingTypes:
    """Finds which of the `needed` types were left out. Files with no manifest are taken as whole.

    Raises `UserError` for a type without which nobody can be assessed.
    """
    if not inventory.has_records:
        return MissingTypes()
    lacking = sorted(set(needed) - inventory.types)
    if ask_server:
        left_out = list(filter(None, map(ask_server, lacking)))
    elif scope := scope_of(inventory.notes()):
        blank_files = inventory.blank_files()
        left_out = list(scope.left_out_of_files(lacking, blank_files, inventory.resources))
    else:
        return MissingTypes()
    for found in left_out:
        if found.resource_type in REQUIRED_TYPES:
            raise UserError(f"{name}: {found}; nobody can be assessed without that type")

    prefixes = tuple(f"{kind}/" for kind in REFERENCED_TYPES - inventory.types)
    addresses = frozenset(a for a in people.referenced_addresses() if a.startswith(prefixes))
    for kind in sorted({address.partition("/")[0] for address in addresses}):
        left_out.append(LeftOutType(kind, "though its records refer to some"))
    return MissingTypes(tuple(left_out), addresses)


@dataclass
class Dataset:
    """Files that have been read. Iterating over it builds the charts, one at a time."""

    name: str
    """What messages call the files as a whole."""
    inventory: Inventory
    builder: ChartBuilder
    ids: list[str]
    """The patients who get a chart."""
    gaps: list[Gap]
    missing: MissingTypes
    notes: SavedNotes | None = field(default=None, kw_only=True)
    """A scan has none, since it reads no text."""

    def __iter__(self) -> Iterator[Chart]:
        return self.charts([gap for gap in self.gaps if gap.is_anyones])

    def charts(self, losses: list[Gap]) -> Iterator[Chart]:
        """The charts. If there are `losses`, each has a gap that says that one may be its own."""
        absent_types = {found.resource_type for found in self.missing.left_out}
        # There can be one of these for each result in the export, so the charts share them.
        unexported = dict.fromkeys(self.missing.addresses, "It was not exported.")
        loss = _describe(losses) if losses else None
        for chart in self.builder.charts(self.ids):
            if loss:
                chart.add_gap(Gap(loss, frozenset(chart.terminology.concepts)))
            chart.absent_types, chart.failed = absent_types, unexported
            if self.notes:
                chart.library = SavedLibrary(self.notes, chart.person)
            yield chart

    def exporting_server(self) -> str | None:
        """The base URL of the server that the files came from, if their manifest or log says."""
        return exporting_server(self.name, self.inventory.notes())


def _describe(losses: list[Gap]) -> str:
    first, *others = losses
    count = lines_with(others)
    where = f"{first.place}, and {count:,} more" if count else first.place
    return f"Part of the export could not be read, and may be this patient's ({where})."
