"""The work that is done on one shard, by this process, another local one or a Dask worker.

`survey` makes the first pass: it finds the candidates, and notes each record's keys.
`fetch` returns the records at given positions, which count from 0 at the start of the shard.

Decoding every line in full would be slow, so the survey first *skims* a line, decoding only its
type, id, subject and codes. Skimming can conclude just one thing: that the line has a subject
and that `Criteria` lists none of its codes. Any other line is *examined*: decoded in full, as
`cds score` would decode it, and judged by `Criteria`.
"""

import pickle
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from msgspec import DecodeError, Raw, Struct, field, msgpack
from msgspec.json import Decoder

from cds.chart import resources as fhir
from cds.chart.bundles import Page, decoded
from cds.chart.gaps import Gap
from cds.chart.items import wording_of
from cds.chart.references import aliases_of, relative
from cds.chart.resource_types import RESOURCE_TYPES, codings
from cds.core.limits import MIB, TooLarge
from cds.exports.datasets import Inventory
from cds.exports.file_records import (
    Contents,
    holds_records,
    may_wrap_records,
    read_record,
    unreadable,
)
from cds.exports.people import alias_pairs, bundle_aliases
from cds.exports.scan.criteria import Criteria, is_partial
from cds.exports.scan.record_keys import (
    NO_KEY,
    NOBODY,
    PATIENT,
    RecordKeys,
    are_own_names,
    id_in,
    id_keys,
    is_deferred,
    merged_names,
    name_of,
    name_of_text,
    owner_keys,
    owner_name,
)
from cds.exports.sources import READ_ERRORS, Shard, cause_of, record_blocks

_ALIASES_IN_A_PACK = 20_000
_KEYS_IN_A_PACK = 8000
_BYTES_IN_A_PACK = MIB
_MOST_LINES = 10_000_000
_MOST_ODD_LINES = 200_000
_LONGEST_SKIMMED = MIB
_MOST_OWNERS_KEPT = 2**17
_MOST_CODES_KEPT, _LONGEST_CODE_KEPT = 10_000, 1000


def _types_with(name: str) -> frozenset[str]:
    """The resource types in which charts read a field of this name."""
    kinds = RESOURCE_TYPES.values()
    return frozenset(kind.name for kind in kinds if name in kind.struct.__struct_encode_fields__)


_WITH_SUBJECT, _WITH_CODE, _WITH_EXTENSION = map(_types_with, ("subject", "code", "extension"))


class _CodedPart(fhir.Element):
    """A resource, a component or a contained resource, with its `code` left as JSON."""

    code: Raw = fhir.ABSENT
    component: "tuple[_CodedPart, ...]" = ()


class _Skimmed(_CodedPart):
    """All that is decoded of most lines. The parser still checks the syntax of the rest."""

    resource_type: str = ""
    id: str = ""
    subject: fhir.Reference | None = None
    extension: Raw = fhir.ABSENT
    contained: tuple[_CodedPart, ...] = ()
    content_type: str = ""


_skimmed = Decoder(_Skimmed).decode
_code = Decoder(fhir.CodeableConcept).decode
_decode_whole = {name: Decoder(RESOURCE_TYPES[name].struct).decode for name in _WITH_EXTENSION}


class Mentions(Struct):
    """What records say about who is who. Everything in it is an owner name."""

    deferred: set[str] = set()
    links: set[tuple[str, str]] = set()
    """The two names in each merge that any version of a Patient tells of."""
    relatives: set[tuple[str, str]] = set()
    """What a Patient links to, which may be a RelatedPerson, and that Patient."""
    deleted_patients: set[str] = set()
    """A Patient who was deleted may have been created again since."""


class Survey(Struct):
    """What one shard holds."""

    records: int = 0
    inventory: Inventory = field(default_factory=Inventory)
    candidates: dict[str, int] = {}
    """Each candidate's owner name, and the position of the first record that makes them one."""
    mentions: Mentions = field(default_factory=Mentions)
    gaps: list[tuple[int, int, Gap]] = []
    """The first and last position of each run of records that have the same gap."""
    packed_keys: list[bytes] = []
    packed_aliases: list[bytes] = []

    def add_gap(self, position: int, gap: Gap) -> None:
        first = position
        if self.gaps and self.gaps[-1][1:] == (position - 1, gap):
            first, _, _ = self.gaps.pop()
        self.gaps.append((first, position, gap))


def survey(criteria: Criteria, shard: Shard) -> Survey:
    surveyor = _Surveyor(criteria, shard)
    found = surveyor.found
    try:
        for records in record_blocks(shard):
            surveyor.read(records)
    except READ_ERRORS as error:
        cause = f"nothing could be read from here on: {cause_of(error)}"
        found.add_gap(found.records, unreadable(shard.name, cause))
    surveyor.pack_keys()
    surveyor.pack_aliases()
    return found


def fetch(shard: Shard, positions: Sequence[int]) -> list[bytes]:
    """The records at these ascending positions, compressed into packs that `unpacked` opens."""
    packs, taken, start = [], 0, 0
    held: list[bytes] = []
    for records in record_blocks(shard):
        while taken < len(positions) and positions[taken] < start + len(records):
            held.append(records[positions[taken] - start])
            taken += 1
        start += len(records)
        if sum(map(len, held)) > _BYTES_IN_A_PACK or taken == len(positions):
            packs.append(_packed(held))
            held = []
        if taken == len(positions):
            return packs
    raise EOFError("it is shorter than it was")


def _packed(values: object) -> bytes:
    return zlib.compress(msgpack.encode(values), 1)


def unpacked(packs: Iterable[bytes]) -> Iterator[Any]:
    for pack in packs:
        yield from msgpack.decode(zlib.decompress(pack))


class _OwnerKeys(dict[str, int]):
    """The owner's key for each `subject.reference`. Those that take resolving are remembered."""

    def __init__(self, deferred: set[str]) -> None:
        """Each deferred name that it meets is added to `deferred`."""
        self._deferred = deferred

    def __missing__(self, reference: str) -> int:
        if len(self) > _MOST_OWNERS_KEPT:
            self.clear()
        name = name_of_text(reference)
        if is_deferred(name):
            self._deferred.add(name)
        key = self[reference] = owner_keys([name])[0]
        return key

    def of_all(self, references: list[str]) -> list[int]:
        if are_own_names(references):
            return owner_keys(references)
        return [self[reference] for reference in references]


def _plain_patient(contents: Contents) -> fhir.Patient | None:
    """The Patient, if the record is just one that is sound and links to nobody."""
    match contents:
        case ([Page("Patient", [fhir.Patient() as patient])], _, []) if not patient.link:
            return patient
    return None


class _Surveyor:
    def __init__(self, criteria: Criteria, shard: Shard) -> None:
        self.found = Survey(inventory=Inventory(files={shard.name}))
        self._criteria, self._shard = criteria, shard
        self._keys = RecordKeys()
        # The next three are of the current block, since it is quicker to make keys all at once.
        self._ids: list[str] = []
        self._subjects: list[str] = []
        """The `subject.reference` of each line that skimming cleared."""
        self._other_owners: dict[int, int] = {}
        """The owner's key of every other line, by its position in the block."""
        self._owner_keys = _OwnerKeys(self.found.mentions.deferred)
        self._cleared_by_type: set[str] = set()
        """The types met so far that have a subject and cannot qualify anyone."""
        self._cleared_by_code: set[str] = set()
        """The types met so far that have a subject and qualify by their `code`."""
        self._aliases: list[tuple[str, str]] = []
        self._unlisted_codes: set[bytes] = set()
        """The JSON of codes that the criteria are known not to list. Most lines repeat one."""
        self._unused_types: set[str] = set()
        """The resource types that have been examined, and that charts have no use for."""
        self._examined = 0
        self._odd_lines = 0
        """How many lines were unreadable, notes, or blank beyond double spacing."""
        self._last_blank = -2

    def read(self, records: list[bytes]) -> None:
        found = self.found
        if found.records >= _MOST_LINES:
            raise TooLarge(f"it has over {_MOST_LINES:,} lines; split it")
        if self._odd_lines > _MOST_ODD_LINES:
            raise TooLarge(f"over {_MOST_ODD_LINES:,} of its lines hold no FHIR resource")
        self._examined = 0
        # A long record has to be weighed before it is decoded, which only examining does.
        if self._shard.by_line and not (records and len(records[-1]) > _LONGEST_SKIMMED):
            self._skim(records)
        else:
            self._skim(records[:-1])
            self._examine(records[-1])
        found.records += len(records)
        found.inventory.count_undecoded(self._shard.name, len(records) - self._examined)
        self._store_keys()

    def _store_keys(self) -> None:
        owners = self._owner_keys.of_all(self._subjects)
        for position, key in self._other_owners.items():
            owners.insert(position, key)
        self._keys.owners.single.fromlist(owners)
        self._keys.ids.single.extend(id_keys(self._ids))
        for stored in (self._ids, self._subjects, self._other_owners):
            stored.clear()
        if len(self._keys) > _KEYS_IN_A_PACK:
            self.pack_keys()

    def _skim(self, lines: list[bytes]) -> None:
        """Most of a screening's time is spent in this loop, so the usual line calls no method."""
        ids, subjects = self._ids, self._subjects
        cleared_by_type, cleared_by_code = self._cleared_by_type, self._cleared_by_code
        unlisted_codes, absent = self._unlisted_codes, fhir.ABSENT
        for line in lines:
            try:
                head = _skimmed(line)
            except (DecodeError, UnicodeDecodeError, RecursionError):
                self._examine(line)
                continue
            kind, subject = head.resource_type, head.subject
            if subject and subject.reference:
                is_like_an_earlier_line = not head.contained and (
                    kind in cleared_by_type
                    or (
                        kind in cleared_by_code
                        and b"" + head.code in unlisted_codes  # `bytes()` is slower.
                        and not head.component
                        and head.extension is absent
                    )
                )
                if is_like_an_earlier_line or self._clear(head, line):
                    subjects.append(subject.reference)
                    ids.append(head.id)
                    continue
            if kind in self._unused_types and not may_wrap_records(head.content_type):
                self._other_owners[len(ids)] = NO_KEY
                ids.append("")
            else:
                self._examine(line)

    def _clear(self, head: _Skimmed, line: bytes) -> bool:
        """Whether a line with a subject needs no examining. If so, its type is noted."""
        kind = head.resource_type
        if kind not in _WITH_SUBJECT or not self._is_unremarkable(head, line):
            return False
        self.found.inventory.types.add(kind)
        if kind not in self._criteria.types:
            self._cleared_by_type.add(kind)
        elif kind in _WITH_CODE:
            self._cleared_by_code.add(kind)
        return True

    def _is_unremarkable(self, head: _Skimmed, line: bytes) -> bool:
        """True only if the line certainly makes nobody a candidate."""
        if head.contained and self._may_be_listed(head.contained):
            return False
        kind = head.resource_type
        if kind not in self._criteria.types:
            return True
        if head.extension is not fhir.ABSENT and kind in _WITH_EXTENSION:
            # An extension can refine a code, and it is for the chart to say how.
            resource = decoded(_decode_whole[kind], line)
            return resource is not None and not self._criteria.lists_any(
                codings(resource), wording_of(resource)
            )
        return kind in _WITH_CODE and not self._may_be_listed([head])

    def _may_be_listed(self, parts: Iterable[_CodedPart]) -> bool:
        """Whether any of these parts, or of their components, has a listed or malformed code."""
        for part in parts:
            if part.code is not fhir.ABSENT and not self._is_unlisted(bytes(part.code)):
                return True
            if part.component and self._may_be_listed(part.component):
                return True
        return False

    def _is_unlisted(self, code_json: bytes) -> bool:
        """Asks the criteria about a code that is well formed, and remembers a no."""
        if code_json in self._unlisted_codes:
            return True
        code = decoded(_code, code_json)
        if code is None or self._criteria.lists_any(code.coding, code.wording()):
            return False
        if len(self._unlisted_codes) < _MOST_CODES_KEPT and len(code_json) < _LONGEST_CODE_KEPT:
            self._unlisted_codes.add(code_json)
        return True

    def _examine(self, record: bytes) -> None:
        position = self.found.records + len(self._ids)
        contents = read_record(record, self._shard)
        self._examined += 1
        self._count_if_odd(contents, position)
        self.found.inventory.count(self._shard.name, contents)
        for gap in contents.gaps:
            self.found.add_gap(position, gap)
        if patient := _plain_patient(contents):
            self._add_aliases(aliases_of(contents.pages[0]).items())
            self._add_keys({fhir.address(patient)}, {str(patient.id)})
            return
        owners: set[str] = set()
        ids: set[str] = set()
        for page in contents.pages:
            owners |= self._examine_page(page, position)
            ids.update(resource.id for resource in page.contents() if resource.id)
            ids.update(id_in(relative(deletion.url)) for deletion in page.deletions)
        self._add_keys(owners, ids)

    def _count_if_odd(self, contents: Contents, position: int) -> None:
        if contents.notes or contents.gaps:
            self._odd_lines += len(contents.notes) + sum(gap.is_anyones for gap in contents.gaps)
        elif not contents.pages:
            if position == self._last_blank + 1:
                self._odd_lines += 1
            self._last_blank = position

    def _add_keys(self, owners: set[str], ids: set[str]) -> None:
        in_run = len(self._keys) + len(self._ids)
        if len(owners) > 1:
            self._keys.owners.add_several(in_run, owner_keys(owners))
        if len(ids) > 1:
            self._keys.ids.add_several(in_run, id_keys(ids))
        self._other_owners[len(self._ids)] = owner_keys(owners)[0] if len(owners) == 1 else NO_KEY
        self._ids.append(ids.pop() if len(ids) == 1 else "")

    def _examine_page(self, page: Page, position: int) -> set[str]:
        """Notes what a page says about who is who, and returns the names of its owners."""
        aliases, resources = bundle_aliases(page), page.contents()
        owners = set(filter(None, (owner_name(resource, aliases) for resource in resources)))
        if (page.links or is_partial(page)) and not page.patients():
            owners.add(NOBODY)  # A saved search that is incomplete may lack anyone's records.
        candidates = self._criteria.candidates(page, aliases)
        for name in candidates:
            self.found.candidates.setdefault(name, position)
        self._add_mentions(page, owners | candidates, aliases)
        if not (resources or page.gaps or page.resource_type == "Bundle") and holds_records(page):
            self._unused_types.add(page.resource_type)
        self._add_aliases(alias_pairs(page))
        return owners

    def _add_aliases(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._aliases += pairs
        if len(self._aliases) > _ALIASES_IN_A_PACK:
            self.pack_aliases()

    def _add_mentions(self, page: Page, names: set[str], aliases: Mapping[str, str]) -> None:
        mentions = self.found.mentions
        links = [pair for p in page.patients() if p.link for pair in merged_names(p)]
        mentions.links.update(links)
        for patient in page.patients():
            others = (name_of(link.other, aliases) for link in patient.link)
            mentions.relatives.update((other, fhir.address(patient)) for other in others)
        mentions.deferred.update(filter(is_deferred, chain(names, *links)))
        for deletion in page.deletions:
            if (address := relative(deletion.url)).startswith(PATIENT):
                mentions.deleted_patients.add(address)

    def pack_keys(self) -> None:
        self.found.packed_keys.append(pickle.dumps(self._keys))
        self._keys = RecordKeys(start=self.found.records)

    def pack_aliases(self) -> None:
        if self._aliases:
            self.found.packed_aliases.append(_packed(self._aliases))
            self._aliases.clear()
