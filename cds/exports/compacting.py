"""Makes a decoded resource small enough to keep, without changing what it says."""

from functools import cache, lru_cache

from msgspec import Raw, Struct
from msgspec.json import decode, encode
from msgspec.structs import fields

from cds.chart import resources as fhir


def compact(resource: fhir.Known) -> None:
    """An undecoded field is a view that would keep its whole record in memory, so it is copied.

    Results repeat a few codes and reference ranges, and can share one copy of each.
    """
    components = resource.component if isinstance(resource, fhir.Observation) else ()
    for part in (resource, *components):
        for name in _undecoded_fields(type(part)):
            if (raw := getattr(part, name)) is not fhir.ABSENT:
                setattr(part, name, _shared_raw(bytes(raw)))
        if isinstance(part, fhir.Valued):
            part.code = _shared_code(encode(part.code))


@cache
def _undecoded_fields(kind: type[Struct]) -> list[str]:
    return [field.name for field in fields(kind) if field.type is Raw]


_shared_raw = lru_cache(1024)(Raw)


@lru_cache(1024)
def _shared_code(text: bytes) -> fhir.CodeableConcept:
    return decode(text, type=fhir.CodeableConcept)
