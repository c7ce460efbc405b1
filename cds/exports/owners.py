"""Names whom a resource belongs to, before the rest of the export has been seen."""

from collections.abc import Mapping
from typing import Any

from cds.chart import resources as fhir
from cds.chart.aliases import Aliases, alias_pairs
from cds.chart.merges import replacements
from cds.chart.pages import Deletion, Page
from cds.chart.references import relative, resolve

PATIENT = "Patient/"
NOBODY = "?"
"""Also starts each name that only another record can explain, such as `?urn:uuid:7`."""


class _Deferred(dict[str, str]):
    """Has every name: it stands for itself, after a prefix."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def get(self, name: str, _: Any = None, /) -> str:
        return self._prefix + name


_DEFERRED, _DEFERRED_PATIENT = _Deferred(NOBODY), _Deferred(PATIENT + NOBODY)


def own_aliases(page: Page) -> dict[str, str]:
    """The names that a Bundle settles for itself. A line leaves that to the whole export."""
    return Aliases(alias_pairs(page)).sure if page.resource_type == "Bundle" else {}


def name_of(reference: fhir.Reference | None, aliases: Mapping[str, str]) -> str:
    return resolve(reference, aliases) or resolve(reference, _DEFERRED) or NOBODY


def owner_of(resource: fhir.Known, aliases: Mapping[str, str]) -> str | None:
    """None for a Medication or the like that names no patient, and counts only if referred to."""
    if isinstance(resource, fhir.Patient):
        return fhir.address(resource)
    name = name_of(fhir.subject_of(resource), aliases)
    return None if name == NOBODY and isinstance(resource, fhir.Referenced) else name


def links_of(patient: fhir.Patient) -> list[tuple[str, str]]:
    """The names of the two records in each merge that a Patient tells of."""

    def name(patient_id: str) -> str:
        return patient_id if patient_id.startswith(NOBODY) else PATIENT + patient_id

    pairs = replacements(patient, _DEFERRED_PATIENT)
    return [(name(old), name(new or old)) for old, new in pairs]


def deleted_address(deletion: Deletion) -> str:
    return relative(deletion.url)


def id_in(address: str) -> str:
    return address.partition("/")[2]
