"""Measures, and reduces, the memory that decoded resources take while they are kept."""

import sys
from dataclasses import fields, is_dataclass
from functools import cache, lru_cache

from msgspec import Raw, Struct, structs
from msgspec.json import decode, encode

from cds.chart import resources as fhir
from cds.chart.resources import ABSENT, UNCODED


class MemoryMeter:
    """Adds up what is kept.

    Measuring objects is slow, so the meter adds up estimates, which are on the high side, and
    measures only when those pass the limit.
    """

    __slots__ = ("_estimated", "_measured", "_unmeasured")

    def __init__(self) -> None:
        self._measured = self._estimated = 0
        self._unmeasured: list[object] = []

    def add(self, kept: object, estimate: int) -> None:
        self._unmeasured.append(kept)
        self._estimated += estimate

    def exceeds(self, most: int) -> bool:
        if self._measured + self._estimated > most:
            self._measure()
        return self._measured > most

    def _measure(self) -> None:
        pending, size = self._unmeasured, 0
        while pending:
            part = pending.pop()
            size += sys.getsizeof(part)
            if isinstance(part, Struct):
                values = structs.astuple(part)
                pending += [v for v in values if v is not ABSENT and v is not UNCODED and v]
            elif isinstance(part, str):
                continue
            elif isinstance(part, list | tuple):
                pending += part
            elif isinstance(part, dict):
                pending += part.items()
            elif isinstance(part, Raw):
                size += len(part)
            elif is_dataclass(part):
                pending += [getattr(part, field.name) for field in fields(part)]
        self._measured, self._estimated = self._measured + size, 0


def compact(resource: fhir.Known) -> None:
    """Makes a resource cheaper to keep, without changing what an assessment reads in it.

    An undecoded field is a view of the line that it came from, and would keep that whole line in
    memory, so it is copied. Results repeat a few codes and reference ranges, and so share them.
    """
    components = resource.component if isinstance(resource, fhir.Observation) else ()
    for part in (resource, *components):
        for name in _undecoded_fields(type(part)):
            if (raw := getattr(part, name)) is not ABSENT:
                setattr(part, name, ABSENT if name in fhir.TEXT_FIELDS else _shared_raw(bytes(raw)))
        if isinstance(part, fhir.Valued):
            part.code = _shared_code(encode(part.code))


@cache
def _undecoded_fields(kind: type[Struct]) -> list[str]:
    return [field.name for field in structs.fields(kind) if field.type is Raw]


_shared_raw = lru_cache(1024)(Raw)


@lru_cache(1024)
def _shared_code(text: bytes) -> fhir.CodeableConcept:
    return decode(text, type=fhir.CodeableConcept)
