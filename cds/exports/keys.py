"""A few bytes for each record, by which it is found again. A collision costs a needless look."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, count
from zlib import adler32, crc32

from msgspec import Struct, field


def owner_key(name: str) -> int:
    return crc32(name.encode()) or 1


def id_keys(ids: Iterable[str]) -> list[int]:
    """Twice as long, as so many are sought that collisions would have every file read again."""
    return [crc32(text) << 32 | adler32(text) for text in map(str.encode, ids)]


class Column(Struct):
    """One kind of key, for a run of records."""

    single: "array[int]"
    """For each record, its key; one that is never sought if it has none or several."""
    more: "array[int]" = field(default_factory=lambda: array("Q"))
    more_positions: "array[int]" = field(default_factory=lambda: array("I"))

    def add_several(self, position: int, keys: Sequence[int]) -> None:
        self.more.extend(keys)
        self.more_positions.extend([position] * len(keys))

    def positions(self, keys: set[int]) -> Iterator[int]:
        if keys:
            yield from compress(count(), map(keys.__contains__, self.single))
            yield from compress(self.more_positions, map(keys.__contains__, self.more))


class Keys(Struct):
    """Those of a run of a shard's records. Runs are short, so that no large buffer is needed."""

    start: int = 0
    owners: Column = field(default_factory=lambda: Column(array("I")))
    ids: Column = field(default_factory=lambda: Column(array("Q")))
    """Of the resources that a record holds or deletes."""

    def __len__(self) -> int:
        return len(self.owners.single)

    def positions(self, owners: set[int], ids: set[int]) -> Iterator[int]:
        """In the shard, those of the records that have any of these keys."""
        found = chain(self.owners.positions(owners), self.ids.positions(ids))
        return (self.start + position for position in found)
