"""Surveys a whole export once, and then finds the records of any owner or id in it."""

import pickle
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from contextlib import suppress
from functools import partial
from tempfile import SpooledTemporaryFile, gettempdir
from typing import Any, NamedTuple, TypeAlias

from cds.chart.aliases import Aliases
from cds.chart.documents import is_named_ndjson
from cds.chart.pages import Page
from cds.chart.paperwork import LOST_DOWNLOAD, Paper, is_empty_export, lost_download
from cds.chart.streams import UNREADABLE
from cds.core.errors import UserError
from cds.core.limits import weight
from cds.exports import tasks
from cds.exports.criteria import Criteria
from cds.exports.faults import Fault, Place
from cds.exports.keys import Keys, id_keys, owner_key
from cds.exports.owners import NOBODY, PATIENT
from cds.exports.records import read_record
from cds.exports.sources import Export, Shard, blocks

Map: TypeAlias = Callable[..., Iterator[Any]]
"""The built-in `map`, or an executor's."""
Progress: TypeAlias = Callable[[str, int, int], None]
"""Takes a step's name, how much of it is done, and how much there is."""

_KEY_BYTES_IN_MEMORY = 2**20


class _Part(NamedTuple):
    shard: Shard
    survey: tasks.Survey
    first_line: int
    key_packs: int

    def place(self, first: int, last: int = 0) -> Place:
        if not self.shard.by_line:
            return Place(self.shard.name)
        return Place(self.shard.name, self.first_line + first, self.first_line + max(first, last))


class Index:
    """Call `survey` first. The keys that `pages_of` needs are in a temporary file until `close`."""

    def __init__(self, export: Export, run: Map, progress: Progress) -> None:
        self._export, self._run, self._progress = export, run, progress
        self._parts: list[_Part] = []
        self._keys = SpooledTemporaryFile(_KEY_BYTES_IN_MEMORY)  # noqa: SIM115
        self.records = 0
        self.faults: list[Fault] = []
        self.candidates: dict[str, Place] = {}
        self.deferred = {NOBODY}
        self.links: set[tuple[str, str]] = set()
        """The two names in each merge that any version of a Patient tells of."""
        self.deleted_patients: set[str] = set()
        """Their addresses. Some may have been made again."""

    def close(self) -> None:
        with suppress(OSError):  # A full disk has been reported already.
            self._keys.close()

    def survey(self, criteria: Criteria) -> None:
        shards, line, done = self._export.shards, 1, 0
        total = sum(shard.size for shard in shards)
        self._progress("Reading", 0, total)
        results = self._run(partial(tasks.survey, criteria), shards)
        for shard, survey in zip(shards, results, strict=True):
            part = _Part(shard, survey, line if shard.start else 1, len(survey.packed_keys))
            line, done = part.first_line + survey.records, done + shard.size
            self._add(part)
            self._progress("Reading", done, total)
        for part in self._parts:
            if lost_download(part.survey.papers):
                self.faults.append(Fault(Place(part.shard.name), LOST_DOWNLOAD, is_anyones=True))

    def _add(self, part: _Part) -> None:
        survey = part.survey
        self._parts.append(part)
        self.records += survey.records
        self.faults += [Fault(part.place(first, last), *flaw) for first, last, flaw in survey.flaws]
        for name, position in survey.candidates.items():
            self.candidates.setdefault(name, part.place(position))
        self.deferred |= survey.deferred
        self.links |= survey.links
        self.deleted_patients |= survey.deleted_patients
        survey.deferred, survey.candidates = set(), {}
        survey.links, survey.deleted_patients = set(), set()
        try:
            for pack in survey.packed_keys:
                self._keys.write(pack)
            self._keys.flush()
        except OSError as error:
            cause = f"{error.strerror}; set TMPDIR to a larger disk"
            raise UserError(f"{gettempdir()}: {cause}") from error
        survey.packed_keys = []

    def has_records(self) -> bool:
        return any(part.survey.has_records for part in self._parts)

    def is_empty(self) -> bool:
        """Whether it is a finished export with no records, and not a failed one or none at all."""
        if self.has_records() or any(fault.is_anyones for fault in self.faults):
            return False
        return is_empty_export(self.papers(), bool(self.blank_files()))

    def papers(self) -> list[Paper]:
        return [paper for part in self._parts for paper in part.survey.papers]

    def blank_files(self) -> set[str]:
        """The names of the NDJSON files that have nothing in them."""
        names = {part.shard.name for part in self._parts if is_named_ndjson(part.shard.name)}
        return names - {part.shard.name for part in self._parts if not part.survey.is_blank}

    def types(self) -> set[str]:
        return {kind for part in self._parts for kind in part.survey.types}

    def _aliases(self) -> Iterator[tuple[str, str]]:
        return (pair for part in self._parts for pair in part.survey.aliases())

    def patients(self) -> Iterator[str]:
        """The id of every copy of every Patient."""
        return (name for name, target in self._aliases() if target == PATIENT + name)

    def explain(self, names: Collection[str]) -> Aliases:
        """What each of these deferred names stands for."""
        pairs = self._aliases() if any(name != NOBODY for name in names) else ()
        return Aliases((NOBODY + name, target) for name, target in pairs if NOBODY + name in names)

    def pages_of(
        self, owners: Iterable[str], ids: Iterable[str], but: Container[Place], step: str
    ) -> Iterator[tuple[Place, list[Page], int]]:
        """Each record with a resource of these owners or ids, or its deletion, and a few others.

        With its pages comes its `weight`.
        """
        wanted = list(self._positions(set(map(owner_key, owners)), set(id_keys(ids)), but))
        results = self._run(tasks.fetch, [p.shard for p, _ in wanted], [at for _, at in wanted])
        for done, (part, positions) in enumerate(wanted, start=1):
            try:
                records = tasks.unpacked(next(results))
            except UNREADABLE as error:
                raise UserError(f"{part.shard.path}: it could not be read again") from error
            noted = {n for first, last, _ in part.survey.flaws for n in range(first, last + 1)}
            for position, record in zip(positions, records, strict=True):
                pages, _, flaws = read_record(record, part.shard.by_line)
                if position not in noted:
                    self.faults += [Fault(part.place(position), *flaw) for flaw in flaws]
                yield part.place(position), pages, weight(record)
            self._progress(step, done, len(wanted))
        self._export.check_unchanged()

    def _positions(
        self, owners: set[int], ids: set[int], but: Container[Place]
    ) -> Iterator[tuple[_Part, list[int]]]:
        self._keys.seek(0)
        for part in self._parts:
            runs: Iterator[Keys] = (pickle.load(self._keys) for _ in range(part.key_packs))
            found = {position for keys in runs for position in keys.positions(owners, ids)}
            if positions := sorted(at for at in found if part.place(at) not in but):
                yield part, positions

    def every_page(self) -> Iterator[Page]:
        """Each record, decoded in full, as far as the survey could read."""
        for shard, survey, *_ in self._parts:
            records = (record for block in blocks(shard) for record in block)
            for _, record in zip(range(survey.records), records, strict=False):
                yield from read_record(record, shard.by_line).pages
