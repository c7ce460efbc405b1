"""Tells OpenMRS's two kinds of Encounter apart.

A *visit* has a start and, once over, an end. A *contact*, which OpenMRS calls an encounter, is one
moment, such as a registration: it has a start and never an end. Both have the status `unknown`, so
only a tag tells them apart (openmrs-module-fhir2: VisitTranslatorImpl, EncounterTranslatorImpl).
"""

from msgspec.json import Decoder

from cds.chart.bundles import decoded
from cds.chart.resources import Coding, Element, Known

_TAG_SYSTEM = "http://fhir.openmrs.org/ext/encounter-tag"


class _TaggedMeta(Element):
    tag: tuple[Coding, ...] = ()


_meta = Decoder(_TaggedMeta | None).decode


def _is_tagged(encounter: Known, code: str) -> bool:
    meta = decoded(_meta, encounter.meta)
    return any(t.system == _TAG_SYSTEM and t.code == code for t in (meta.tag if meta else ()))


def is_visit(encounter: Known) -> bool:
    return _is_tagged(encounter, "visit")


def is_contact(encounter: Known) -> bool:
    return _is_tagged(encounter, "encounter")
