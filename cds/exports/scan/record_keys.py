"""The keys by which a record of an export is found again: whose it is, and which ids it holds.

A record's owner has to be named before the rest of the export has been seen. An *owner name* is
one of these:

    Patient/7       an address
    ?urn:uuid:7     a *deferred* name: an alias that only some other record can explain
    ?               nobody, for a resource without a usable subject

Only hashes of the names and ids are kept, twelve bytes a record. If two hashes collide, a record
is fetched needlessly, and nothing worse happens.
"""

import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, count
from typing import Any
from zlib import adler32

from isal.isal_zlib import crc32
from msgspec import Struct, field

from cds.chart import resources as fhir
from cds.chart.persons import replacements
from cds.chart.references import resolve

PATIENT = "Patient/"
NOBODY = "?"
NO_KEY = 0
_are_address_lines = re.compile(f"(?:{PATIENT}[A-Za-z0-9.-]++\n)*+").fullmatch


class _PrefixedAliases(dict[str, str]):
    """A table of aliases in which every alias stands for itself, after a prefix."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def get(self, name: str, _: Any = None, /) -> str:
        return self._prefix + name


_DEFERRED = _PrefixedAliases(NOBODY)
_DEFERRED_PATIENT = _PrefixedAliases(PATIENT + NOBODY)


def is_deferred(name: str) -> bool:
    """Whether a name is not yet an address. That includes the name of nobody."""
    return name.startswith(NOBODY)


def name_of(reference: fhir.Reference | None, aliases: Mapping[str, str]) -> str:
    """The address that a reference leads to if `aliases` can tell, or else a deferred name."""
    return resolve(reference, aliases) or resolve(reference, _DEFERRED) or NOBODY


def name_of_text(reference: str) -> str:
    """The name for the text of a reference that is in no Bundle."""
    return name_of(fhir.Reference(reference), {})


def are_own_names(references: Sequence[str]) -> bool:
    """Whether each is a Patient's plain address, and so is its own name. Most exports' are."""
    lines = "\n".join([*references, ""])
    return bool(_are_address_lines(lines)) and lines.count("\n") == len(references)


def owner_name(resource: fhir.Known, aliases: Mapping[str, str]) -> str | None:
    """None for a Medication or the like that names no patient, and counts only if referred to."""
    if isinstance(resource, fhir.Patient):
        return fhir.address(resource)
    name = name_of(fhir.subject_of(resource), aliases)
    return None if name == NOBODY and isinstance(resource, fhir.Referenced) else name


def merged_names(patient: fhir.Patient) -> list[tuple[str, str]]:
    """The owner names of the two records in each merge that a Patient tells of."""

    def name(patient_id: str) -> str:
        return patient_id if is_deferred(patient_id) else PATIENT + patient_id

    pairs = replacements(patient, _DEFERRED_PATIENT)
    return [(name(old), name(new or old)) for old, new in pairs]


def id_in(address: str) -> str:
    return address.partition("/")[2]


def owner_keys(names: Iterable[str]) -> list[int]:
    return [crc32(name.encode()) or NO_KEY + 1 for name in names]


def id_keys(ids: Iterable[str]) -> "array[int]":
    """A 64-bit hash of each id. With 32 bits and many ids to find, false matches are common."""
    texts = [text.encode() for text in ids]
    halves = [0, 0] * len(texts)
    halves[::2], halves[1::2] = map(crc32, texts), map(adler32, texts)
    return array("Q", array("I", halves).tobytes())


class KeyColumn(Struct):
    """One kind of key, for a run of records."""

    single: "array[int]"
    """Each record's key, in order. A record that has none, or several, gets a placeholder here."""
    more: "array[int]" = field(default_factory=lambda: array("Q"))
    """The keys of the records that have several, such as Bundles."""
    more_positions: "array[int]" = field(default_factory=lambda: array("I"))

    def add_several(self, position: int, keys: Sequence[int]) -> None:
        self.more.extend(keys)
        self.more_positions.extend([position] * len(keys))

    def positions(self, keys: set[int]) -> Iterator[int]:
        if keys:
            yield from compress(count(), map(keys.__contains__, self.single))
            yield from compress(self.more_positions, map(keys.__contains__, self.more))


class RecordKeys(Struct):
    """The keys of a run of a shard's records. Runs are short, so that no large buffer is needed."""

    start: int = 0
    """The position in the shard of the run's first record."""
    owners: KeyColumn = field(default_factory=lambda: KeyColumn(array("I")))
    ids: KeyColumn = field(default_factory=lambda: KeyColumn(array("Q")))
    """The ids of the resources that a record holds or deletes."""

    def __len__(self) -> int:
        return len(self.owners.single)

    def positions(self, owners: set[int], ids: set[int]) -> Iterator[int]:
        """The positions in the shard of the records that have any of these keys."""
        found = chain(self.owners.positions(owners), self.ids.positions(ids))
        return (self.start + position for position in found)
