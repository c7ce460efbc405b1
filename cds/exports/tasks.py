"""The work done on one shard, by this process, a local one or a Dask worker. It has no effects."""

import codecs
import pickle
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain

from msgspec import DecodeError, Struct, msgpack
from msgspec.json import Decoder

from cds.chart import resources as fhir
from cds.chart.aliases import alias_pairs
from cds.chart.documents import holds_records, may_wrap_records
from cds.chart.pages import Page
from cds.chart.paperwork import Paper
from cds.chart.streams import UNREADABLE, cause_of
from cds.core.limits import MIB, TooLarge
from cds.exports.criteria import Criteria, is_partial
from cds.exports.keys import Keys, id_keys, owner_key
from cds.exports.owners import (
    NOBODY,
    PATIENT,
    deleted_address,
    id_in,
    links_of,
    name_of,
    own_aliases,
    owner_of,
)
from cds.exports.records import Flaw, read_record
from cds.exports.sources import Shard, blocks

_CODED = frozenset(["Observation", "Condition", "Procedure", "ServiceRequest"])
_WITH_A_SUBJECT = _CODED | {
    *("Encounter", "MedicationAdministration", "MedicationRequest"),
    *("DiagnosticReport", "Specimen"),
}
_ALIASES_IN_A_PACK = 20_000
_KEYS_IN_A_PACK = 8000
_BYTES_IN_A_PACK = MIB
_MOST_LINES = 10_000_000
_MOST_ODD_LINES = 200_000
_LONGEST_SKIMMED = MIB
_is_an_address = re.compile(r"Patient/[A-Za-z0-9.-]+").fullmatch


class _Coding(fhir.Element):
    code: str = ""


class _Concept(Struct, frozen=True, gc=False):
    coding: tuple[_Coding, ...] = ()


class _Component(fhir.Element):
    code: _Concept = _Concept()


class _Result(_Component):
    component: tuple[_Component, ...] = ()


class _Head(_Result):
    """All that is decoded of most lines. The parser checks the syntax of what it passes over."""

    resource_type: str = ""
    id: str = ""
    subject: fhir.Reference | None = None
    extension: tuple[fhir.Extension, ...] = ()
    contained: tuple[_Result, ...] = ()
    content_type: str = ""


class Survey(Struct):
    """What a shard holds. Records are counted from 0, at the start of the shard."""

    records: int = 0
    has_records: bool = False
    """Whether any is a FHIR resource, and not a remark, a deletion or paperwork."""
    is_blank: bool = True
    types: set[str] = set()
    """The resource types, of those that charts are made from, that it has any of."""
    candidates: dict[str, int] = {}
    """Those who may be in a population, and the first record that says so."""
    deferred: set[str] = set()
    """The subjects that only another record can explain."""
    links: set[tuple[str, str]] = set()
    deleted_patients: set[str] = set()
    papers: list[Paper] = []
    packed_keys: list[bytes] = []
    packed_aliases: list[bytes] = []
    flaws: list[tuple[int, int, Flaw]] = []
    """The first and last of each run of records that have the same flaw."""

    def aliases(self) -> Iterator[tuple[str, str]]:
        for pack in self.packed_aliases:
            yield from msgpack.decode(zlib.decompress(pack))

    def note(self, position: int, flaw: Flaw) -> None:
        first = position
        if self.flaws and self.flaws[-1][1:] == (position - 1, flaw):
            first = self.flaws.pop()[0]
        self.flaws.append((first, position, flaw))


@lru_cache(2**16)
def _keyed(reference: str) -> tuple[int, str | None]:
    name = reference if _is_an_address(reference) else name_of(fhir.Reference(reference), {})
    return owner_key(name), name if name.startswith(NOBODY) else None


class _Surveyor:
    def __init__(self, criteria: Criteria, by_line: bool) -> None:
        self.found, self._keys = Survey(), Keys()
        self._criteria, self._by_line = criteria, by_line
        self._aliases: list[tuple[str, str]] = []
        self._ids: list[str] = []
        """Those of the block's records so far. It is quicker to make their keys together."""
        self._unused_types: set[str] = set()
        self._odd_lines = 0
        """Those that are unreadable, an export tool's, or blank beyond double spacing."""
        self._last_blank = -2

    def read(self, records: list[bytes]) -> None:
        if self.found.records >= _MOST_LINES:
            raise TooLarge(f"it has over {_MOST_LINES:,} lines; split it")
        if self._odd_lines > _MOST_ODD_LINES:
            raise TooLarge(f"over {_MOST_ODD_LINES:,} of its lines hold no FHIR resource")
        # Only a block's last line can be long. A long one must be weighed before it is decoded.
        if self._by_line and not (records and len(records[-1]) > _LONGEST_SKIMMED):
            self._skim(records)
        else:
            self._skim(records[:-1])
            self._examine(records[-1])
        self.found.records += len(records)
        self.found.is_blank = self.found.is_blank and not any(map(_has_text, records))
        self._keys.ids.single.extend(id_keys(self._ids))
        self._ids.clear()
        if len(self._keys) > _KEYS_IN_A_PACK:
            self.pack_keys()

    def _skim(self, lines: list[bytes]) -> None:
        """The hot loop. A line that is in any way unusual, or may qualify, goes to `_examine`."""
        decode, codes = Decoder(_Head).decode, self._criteria.codes
        table, add_type = self._criteria.table, self.found.types.add
        add_owner, add_id = self._keys.owners.single.append, self._ids.append
        coded, plain = _CODED & self._criteria.kinds, _WITH_A_SUBJECT - self._criteria.kinds
        for line in lines:
            try:
                head = decode(line)
            except (DecodeError, UnicodeDecodeError, RecursionError):
                self._examine(line)
                continue
            kind, subject = head.resource_type, head.subject
            if kind in coded:
                is_usual = not (head.component or head.extension) or _is_plain(head, codes)
                for coding in head.code.coding:
                    code = coding.code.strip()
                    # A national edition of ICD-10 may subdivide a listed code.
                    if code in codes or (kind == "Condition" and code in table):
                        is_usual = False
            elif kind in self._unused_types and not may_wrap_records(head.content_type):
                add_owner(0)
                add_id("")
                continue
            else:
                is_usual = kind in plain
            if head.contained and _contains_any(head, codes):
                is_usual = False
            if is_usual and subject and subject.reference:
                key, deferred = _keyed(subject.reference)
                add_owner(key)
                add_id(head.id)
                add_type(kind)
                if deferred:
                    self.found.deferred.add(deferred)
            else:
                self._examine(line)

    def _examine(self, record: bytes) -> None:
        found, in_run = self.found, len(self._keys)
        position = self._keys.start + in_run
        pages, papers, flaws = read_record(record, self._by_line)
        found.papers += papers
        if papers or flaws:
            self._odd_lines += len(papers) + sum(flaw.is_anyones for flaw in flaws)
        elif not pages:
            self._odd_lines += position == self._last_blank + 1
            self._last_blank = position
        for flaw in flaws:
            found.note(position, flaw)
        owners: set[str] = set()
        ids: set[str] = set()
        for page in pages:
            owners |= self._examine_page(page, position)
            ids.update(resource.id for resource in page.contents() if resource.id)
            ids.update(id_in(deleted_address(deletion)) for deletion in page.deletions)
        if len(owners) > 1:
            self._keys.owners.add_several(in_run, list(map(owner_key, owners)))
        if len(ids) > 1:
            self._keys.ids.add_several(in_run, id_keys(ids))
        self._keys.owners.single.append(owner_key(*owners) if len(owners) == 1 else 0)
        self._ids.append(ids.pop() if len(ids) == 1 else "")

    def _examine_page(self, page: Page, position: int) -> set[str]:
        """Returns the names of its owners."""
        found, aliases, resources = self.found, own_aliases(page), page.contents()
        found.types.update(map(fhir.type_of, resources))
        owners = set(filter(None, (owner_of(resource, aliases) for resource in resources)))
        if (page.links or is_partial(page)) and not page.patients():
            owners.add(NOBODY)
        candidates = self._criteria.candidates(page, aliases)
        for name in candidates:
            found.candidates.setdefault(name, position)
        links = [pair for patient in page.patients() if patient.link for pair in links_of(patient)]
        found.links.update(links)
        names = chain(owners, candidates, *links)
        found.deferred.update(name for name in names if name.startswith(NOBODY))
        deleted = map(deleted_address, page.deletions)
        found.deleted_patients.update(name for name in deleted if name.startswith(PATIENT))
        if holds_records(page):
            found.has_records = True
            if not (resources or page.damaged) and page.resource_type != "Bundle":
                self._unused_types.add(page.resource_type)
        self._aliases += alias_pairs(page)
        if len(self._aliases) > _ALIASES_IN_A_PACK:
            self.pack_aliases()
        return owners

    def pack_keys(self) -> None:
        self.found.has_records |= any(self._keys.owners.single)
        self.found.packed_keys.append(pickle.dumps(self._keys))
        self._keys = Keys(start=self.found.records)

    def pack_aliases(self) -> None:
        if self._aliases:
            self.found.packed_aliases.append(zlib.compress(msgpack.encode(self._aliases), 1))
            self._aliases.clear()


def _has_text(record: bytes) -> bool:
    text = record.removeprefix(codecs.BOM_UTF8)
    return bool(text) and not text.isspace()


def _has_any(parts: Iterable[_Component], codes: frozenset[str]) -> bool:
    return any(coding.code.strip() in codes for part in parts for coding in part.code.coding)


def _contains_any(head: _Head, codes: frozenset[str]) -> bool:
    return any(_has_any((inner, *inner.component), codes) for inner in head.contained)


def _is_plain(head: _Head, codes: frozenset[str]) -> bool:
    """Whether neither a component nor an extension can make it a qualifying record."""
    if _has_any(head.component, codes):
        return False
    return head.resource_type == "Observation" or not any(
        extension.value_codeable_concept or extension.extension for extension in head.extension
    )


def survey(criteria: Criteria, shard: Shard) -> Survey:
    surveyor = _Surveyor(criteria, shard.by_line)
    found = surveyor.found
    try:
        for records in blocks(shard):
            surveyor.read(records)
    except UNREADABLE as error:
        flaw = Flaw(f"nothing could be read from here on: {cause_of(error)}", is_anyones=True)
        found.note(found.records, flaw)
    surveyor.pack_keys()
    surveyor.pack_aliases()
    return found


def fetch(shard: Shard, positions: Sequence[int]) -> list[bytes]:
    """The records at these ascending positions, in packs for `unpacked`."""
    packs, taken, start = [], 0, 0
    held: list[bytes] = []
    for records in blocks(shard):
        while taken < len(positions) and positions[taken] < start + len(records):
            held.append(records[positions[taken] - start])
            taken += 1
        start += len(records)
        if sum(map(len, held)) > _BYTES_IN_A_PACK or taken == len(positions):
            packs.append(zlib.compress(msgpack.encode(held), 1))
            held = []
        if taken == len(positions):
            return packs
    raise EOFError("it is shorter than it was")


def unpacked(packs: list[bytes]) -> Iterator[bytes]:
    for pack in packs:
        yield from msgpack.decode(zlib.decompress(pack))
