"""Surveys a whole export once, and can then fetch the records of any owner or id from it."""

import pickle
from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir
from typing import NamedTuple

from cds.chart.bundles import Page
from cds.chart.gaps import Place
from cds.core.errors import UserError
from cds.core.limits import MIB, weight
from cds.exports.datasets import Inventory
from cds.exports.file_records import read_record
from cds.exports.people import Aliases
from cds.exports.progress import Progress, tracked
from cds.exports.scan.criteria import Criteria
from cds.exports.scan.executors import Map
from cds.exports.scan.record_keys import NOBODY, PATIENT, RecordKeys, id_keys, owner_keys
from cds.exports.scan.survey import Mentions, Survey, fetch, survey, unpacked
from cds.exports.sources import READ_ERRORS, Shard, files_in, record_blocks, shard_of, split

_KEY_BYTES_IN_MEMORY = MIB


class _SurveyedShard(NamedTuple):
    shard: Shard
    first_line: int
    records: int
    key_packs: int
    """How many packs of keys it has in the index's temporary file."""
    packed_aliases: list[bytes]
    gap_runs: list[range]
    """The positions of the records whose gaps the survey reported."""

    def place(self, first: int, last: int = 0) -> Place:
        """Turns positions in the shard into line numbers in the file."""
        if not self.shard.by_line:
            return Place(self.shard.name)
        return Place(self.shard.name, self.first_line + first, self.first_line + max(first, last))


class RecordIndex:
    """Call `survey` first. The keys that `fetch` needs are in a temporary file until `close`."""

    def __init__(self, path: Path, run: Map, progress: Progress) -> None:
        if not path.exists():
            raise UserError(f"{path}: there is no such file or folder")
        self._root = path if path.is_dir() else path.parent
        self._stamps = {file: _stamp(file) for file in files_in(path)}
        self._run, self._progress = run, progress
        self._surveyed: list[_SurveyedShard] = []
        self._keys = SpooledTemporaryFile(_KEY_BYTES_IN_MEMORY)  # noqa: SIM115
        self.records = 0
        self.inventory = Inventory()
        self.mentions = Mentions(deferred={NOBODY})
        self.candidates: dict[str, Place] = {}
        """Each candidate's owner name, and the first record that makes them one."""

    def close(self) -> None:
        with suppress(OSError):  # A full disk has been reported already.
            self._keys.close()

    def survey(self, criteria: Criteria) -> None:
        files = (shard_of(file, file.relative_to(self._root).as_posix()) for file in self._stamps)
        shards = [shard for file in files for shard in split(file)]
        next_line, done, total = 1, 0, sum(shard.size for shard in shards)
        self._progress("Reading", 0, total)
        for shard, found in zip(shards, self._run(partial(survey, criteria), shards), strict=True):
            first_line = next_line if shard.start else 1
            self._add(shard, first_line, found)
            next_line, done = first_line + found.records, done + shard.size
            self._progress("Reading", done, total)

    def _add(self, shard: Shard, first_line: int, found: Survey) -> None:
        gap_runs = [range(first, last + 1) for first, last, _ in found.gaps]
        surveyed = _SurveyedShard(
            shard, first_line, found.records, len(found.packed_keys), found.packed_aliases, gap_runs
        )
        self._surveyed.append(surveyed)
        self.records += found.records
        self.inventory.include(found.inventory)
        for first, last, gap in found.gaps:
            self.inventory.record_gaps.append(replace(gap, place=surveyed.place(first, last)))
        for name, position in found.candidates.items():
            self.candidates.setdefault(name, surveyed.place(position))
        self.mentions.deferred |= found.mentions.deferred
        self.mentions.links |= found.mentions.links
        self.mentions.relatives |= found.mentions.relatives
        self.mentions.deleted_patients |= found.mentions.deleted_patients
        try:
            for pack in found.packed_keys:
                self._keys.write(pack)
            self._keys.flush()
        except OSError as error:
            cause = f"{error.strerror}; set TMPDIR to a larger disk"
            raise UserError(f"{gettempdir()}: {cause}") from error

    def _aliases(self) -> Iterator[tuple[str, str]]:
        return unpacked(pack for surveyed in self._surveyed for pack in surveyed.packed_aliases)

    def patient_ids(self) -> Iterator[str]:
        """The id of every copy of every Patient. A Patient's bare id is one of its aliases."""
        return (name for name, address in self._aliases() if address == PATIENT + name)

    def explain(self, names: Collection[str]) -> Aliases:
        """What each of these deferred names stands for."""
        pairs = self._aliases() if any(name != NOBODY for name in names) else ()
        return Aliases((NOBODY + name, target) for name, target in pairs if NOBODY + name in names)

    def fetch(
        self, owners: Iterable[str], ids: Iterable[str], skip: Container[Place], step: str
    ) -> Iterator[tuple[Place, list[Page], int]]:
        """Decodes each record that has one of these owners, or holds or deletes one of these ids.

        Yields its place, its pages and its `weight`. A few other records may come too. Gaps that
        skimming could not see are added to the inventory.
        """
        wanted = list(self._positions(set(owner_keys(owners)), set(id_keys(ids)), skip))
        results = self._run(fetch, [one.shard for one, _ in wanted], [at for _, at in wanted])
        for done, (surveyed, positions) in enumerate(wanted, start=1):
            try:
                records = unpacked(next(results))
            except READ_ERRORS as error:
                file = self._root / surveyed.shard.name
                raise UserError(f"{file}: it could not be read again") from error
            reported = {position for run in surveyed.gap_runs for position in run}
            for position, record in zip(positions, records, strict=True):
                pages, _, gaps = read_record(record, surveyed.shard)
                place = surveyed.place(position)
                if gaps and position not in reported:
                    self.inventory.record_gaps += [replace(gap, place=place) for gap in gaps]
                yield place, pages, weight(record)
            self._progress(step, done, len(wanted))
        self._check_unchanged()

    def _positions(
        self, owners: set[int], ids: set[int], skip: Container[Place]
    ) -> Iterator[tuple[_SurveyedShard, list[int]]]:
        self._keys.seek(0)
        for surveyed in self._surveyed:
            runs: Iterator[RecordKeys] = (
                pickle.load(self._keys) for _ in range(surveyed.key_packs)
            )
            found = {position for keys in runs for position in keys.positions(owners, ids)}
            if positions := sorted(at for at in found if surveyed.place(at) not in skip):
                yield surveyed, positions

    def _check_unchanged(self) -> None:
        """Files are read more than once, and the positions from the survey must still hold."""
        for path, stamp in self._stamps.items():
            if _stamp(path) != stamp:
                raise UserError(f"{path}: it changed while it was being read; run this again")

    def every_page(self, step: str) -> Iterator[Page]:
        """Decodes every record in full, as far into each shard as the survey could read."""
        records = (
            (record, one.shard)
            for one in self._surveyed
            for record in islice(chain.from_iterable(record_blocks(one.shard)), one.records)
        )
        for record, shard in tracked(records, step, self.records, self._progress):
            yield from read_record(record, shard).pages


def _stamp(path: Path) -> tuple[int, int] | None:
    """A file's size and time of change. None for a pipe, or for a file that cannot be reached."""
    with suppress(OSError):
        if path.is_file():
            status = path.stat()
            return status.st_size, status.st_mtime_ns
    return None
