"""Keeps count of the memory that decoded records take while they are kept."""

import sys
from dataclasses import fields

from msgspec import Raw, Struct
from msgspec.structs import astuple

from cds.chart.pages import Damaged, Page
from cds.chart.resources import ABSENT, UNCODED


class Holding:
    """Measuring is slow, so it is done only when the estimates, which are high, pass a limit."""

    __slots__ = ("_estimated", "_measured", "_unmeasured")

    def __init__(self) -> None:
        self._measured = self._estimated = 0
        self._unmeasured: list[object] = []

    def add(self, kept: object, estimate: int) -> None:
        self._unmeasured.append(kept)
        self._estimated += estimate

    def exceeds(self, most: int) -> bool:
        if self._measured + self._estimated > most:
            self._measured += _size_of(self._unmeasured)
            self._estimated = 0
        return self._measured > most


def _size_of(pending: list[object]) -> int:
    """Empties the list."""
    size = 0
    while pending:
        item = pending.pop()
        size += sys.getsizeof(item)
        if isinstance(item, Struct):
            pending += [v for v in astuple(item) if v is not ABSENT and v is not UNCODED and v]
        elif isinstance(item, list | tuple):
            pending += item
        elif isinstance(item, dict):
            pending += item.items()
        elif isinstance(item, Raw):
            size += len(item)
        elif isinstance(item, Page | Damaged):
            pending += [getattr(item, field.name) for field in fields(item)]
    return size
