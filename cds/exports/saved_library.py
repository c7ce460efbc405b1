"""The notes and Binaries in some files. They are read in a second pass, if anyone needs them.

Notes are often most of an export, and few patients are covered. So the first pass keeps none.
"""

from collections import ChainMap, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from cds.chart import resources as fhir
from cds.chart.bundles import SET_ASIDE_TYPES, Deletion, NotFhir, Page, SetAside, read_page
from cds.chart.documents import decode_binary, decode_note, file_in
from cds.chart.library import Followed, Holdings, Library
from cds.chart.persons import Person
from cds.chart.references import relative, resolve
from cds.chart.versions import latest_versions, newest, stamp_of
from cds.exports.file_records import fhir_texts
from cds.exports.people import bundle_aliases
from cds.exports.sources import READ_ERRORS, Shard, numbered_records
from cds.text.attachments import AttachedFile

_MARKS = tuple(f'"{name}"'.encode() for name in SET_ASIDE_TYPES)
_ERRORS: tuple[type[Exception], ...] = (NotFhir, *READ_ERRORS)
_FILE_CHANGED = "Notes could not be read, because a file has changed or gone since it was opened."


def may_hold_notes(record: bytes) -> bool:
    return _MARKS[0] in record or _MARKS[1] in record


class _SavedBinary(NamedTuple):
    binary: SetAside
    patients: frozenset[str | None]
    """The ids of the patients whose own Bundle it is in. Another Bundle may use the same id."""


@dataclass
class _NoteIndex:
    notes: dict[str | None, list[fhir.Known]] = field(default_factory=lambda: defaultdict(list))
    """By the address of their patient."""
    binaries: dict[str, list[_SavedBinary]] = field(default_factory=lambda: defaultdict(list))
    """By address, and by full URL."""
    failures: list[str] = field(default_factory=list)


@dataclass
class SavedNotes:
    """All the patients' notes and Binaries. `aliases` and `deletions` are from the first pass."""

    shards: Sequence[Shard]
    aliases: dict[str, str]
    deletions: list[Deletion]

    @cached_property
    def index(self) -> _NoteIndex:
        index, notes = _NoteIndex(), Page("Bundle", deletions=self.deletions)
        try:
            for page in self._pages():
                notes.resources += self._notes_on(page)
                _add_binaries(index, page)
        except _ERRORS:
            return _NoteIndex(failures=[_FILE_CHANGED])
        for note in latest_versions([notes], lambda note, _: _owner(note))[0].resources:
            index.notes[_owner(note)].append(note)
        for deletion in self.deletions:
            index.binaries.pop(relative(deletion.url), None)
        return index

    def _pages(self) -> Iterator[Page]:
        for shard in self.shards:
            for _, record in numbered_records(shard):
                if may_hold_notes(record) and b'"resourceType"' in record:
                    yield from map(read_page, filter(may_hold_notes, fhir_texts(record)))

    def _notes_on(self, page: Page) -> Iterator[fhir.DocumentReference]:
        """Each note's subject becomes an address, since an alias may hold only in its Bundle."""
        aliases = ChainMap(bundle_aliases(page), self.aliases)
        for found in page.set_aside:
            if found.resource_type != "Binary" and (note := decode_note(found)):
                note.subject = fhir.Reference(resolve(note.subject, aliases))
                yield note


def _owner(note: fhir.Known) -> str | None:
    return resolve(fhir.subject_of(note), {})


def _add_binaries(index: _NoteIndex, page: Page) -> None:
    patients = frozenset(patient.id for patient in page.patients())
    for found in page.set_aside:
        if found.resource_type == "Binary":
            for name in filter(None, {f"Binary/{found.id}", found.full_url}):
                index.binaries[name].append(_SavedBinary(found, patients))


class SavedLibrary(Library):
    """One person's share of the saved notes."""

    def __init__(self, saved: SavedNotes, person: Person) -> None:
        self._saved, self._person = saved, person

    def holdings(self) -> Holdings:
        index = self._saved.index
        notes = [n for id_ in self._person.ids for n in index.notes.get(f"Patient/{id_}", ())]
        return Holdings([Page("Bundle", notes)], index.failures)

    def follow(self, references: Sequence[str]) -> Followed:
        return Followed(files={url: file for url in references if (file := self._file(url))})

    def _file(self, url: str) -> AttachedFile | None:
        """The Binary in the person's own Bundle or else in nobody's, unless its copies differ."""
        binaries = self._saved.index.binaries
        saved = binaries.get(url) or binaries.get(relative(url), [])
        own = [each for each in saved if not each.patients.isdisjoint(self._person.ids)]
        chosen = own or [each for each in saved if not each.patients]
        copies = newest([b for each in chosen if (b := decode_binary(each.binary.json))], stamp_of)
        if len({copy.data for copy in copies}) != 1:
            return None
        return file_in(copies[0], self._person)
