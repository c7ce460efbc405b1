"""Asks a server whether it holds resources of a type that its export lacks.

Neither of these exports all that it holds. Oracle refuses a `_type` of MedicationAdministration or
ServiceRequest (cerner/fhir.cerner.com, `content/millennium/bulk-data/group-export.md`), and HAPI
one outside the patient compartment, such as Medication (its `BulkDataExportProvider`).
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from urllib.parse import quote

from cds.chart.export_types import Coverage, LeftOut
from cds.chart.omissions import withholds
from cds.fhir.client import Client
from cds.fhir.http import FetchError

MOST_PATIENTS = 200


def probe(
    new_client: Callable[[], Client], kind: str, patients: Sequence[str], coverage: Coverage
) -> LeftOut | None:
    """None if these patients truly have none. The server's answers come before the manifest's."""
    if coverage.listed.get(kind) == 0:
        return None
    with suppress(FetchError):  # Many servers have no search across patients.
        if not _finds_any(new_client(), kind, "_count=1"):
            return None
    try:
        for patient in patients[:MOST_PATIENTS]:
            if _finds_any(new_client(), kind, f"patient={quote(patient, safe='')}"):
                return LeftOut(kind, "though a search shows that the server holds some")
        if len(patients) <= MOST_PATIENTS:
            return None
    except FetchError:
        with suppress(FetchError):
            if new_client().capabilities().omits(kind):
                return LeftOut(kind, "which the server does not offer")
    found = coverage.left_out(kind)
    return found and found._replace(is_fault=True)


def _finds_any(client: Client, kind: str, query: str) -> bool:
    page, _ = client.get(f"{kind}?{query}")
    if page.resource_type != "Bundle":
        raise FetchError("the server did not answer the search with a Bundle")
    has_entry = page.damaged or any(type(found).__name__ == kind for found in page.resources)
    return bool(has_entry or page.total or "next" in page.links or any(map(withholds, page.issues)))
