"""Copies clinicians' entries into the EHR as Observations, where `write_entries` is set.

Scores always use the entries in our own store, and never these copies. Some EHRs cannot take the
copies at all, which `check_write_entries` reports at start-up.
"""

import logging
import re
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from cds.advice.written_resources import check_resource
from cds.auth.ehrs import LinkedEhr
from cds.chart.entries import ENTRY_SYSTEM, Entry, as_observation
from cds.fhir.capabilities import parse_capabilities
from cds.fhir.client import Client, FhirServer, OwnIdentifier, address_of, lacks_the_search
from cds.fhir.http import GONE, Budget, FetchError
from cds.runtime import Runtime
from cds.store.audit import Visit
from cds.store.clinician_entries import note_copy, note_copy_withdrawn
from cds.store.database import StoreError

log = logging.getLogger(__name__)

_INVALID = (400, 422)
# Oracle and US Core servers demand a category, and Oracle takes only this one and vital signs.
_CATEGORY = {
    "system": "http://terminology.hl7.org/CodeSystem/observation-category",
    "code": "laboratory",
}
_CHECK_SECONDS = 30
# These vendors list `create` for Observation, but only for some kinds, which a CapabilityStatement
# cannot say.
_LIMITS_BY_MAKER = {
    # fhir.cerner.com, Millennium R4, Observation: Create, Update and their body fields
    r"\b(cerner|oracle health)\b": (
        "Oracle Health takes only laboratory results and vital signs, under LOINC, SNOMED CT or "
        "its own codes, and drops the identifier by which a copy is told from a real result"
    ),
    # fhir.epic.com, Observation.Create (Vitals)
    r"^epic\b": "Epic files Observations only to its own flowsheet rows",
}


class _Software(Struct):
    name: str = ""


class _Maker(Struct):
    publisher: str = ""
    software: _Software | None = None


class _Version(Struct, rename="camel"):
    version_id: str | None = None


class _StoredCopy(Struct):
    meta: _Version | None = None


def send_copies(runtime: Runtime, visit: Visit, client: Client, entries: Iterable[Entry]) -> bool:
    """Writes or withdraws each entry's copy. Returns whether the EHR now agrees with the store."""
    agrees = True
    for entry in entries:
        try:
            _send(runtime, visit, client, entry)
        except (FetchError, StoreError, ValueError) as error:
            # A decoding error may quote a value.
            cause = "it is not valid FHIR" if isinstance(error, ValueError) else error
            log.warning("could not write an entry to the EHR: %s", cause)
            agrees = False
    return agrees


def _send(runtime: Runtime, visit: Visit, client: Client, entry: Entry) -> None:
    concept = runtime.site.terminology.concepts[entry.input]
    resource = as_observation(entry, concept, visit.patient)
    resource["category"] = [{"coding": [_CATEGORY]}]
    check_resource(resource)
    address = entry.copy or _find_or_create(client, entry, resource, visit.patients)
    if address and not entry.copy:
        note_copy(runtime.store, visit, entry.id, address)
    if address and entry.withdrawn:
        _withdraw(client, address, resource | {"id": address.partition("/")[2]})
    if entry.withdrawn:
        note_copy_withdrawn(runtime.store, visit, entry.id)


def _find_or_create(
    client: Client, entry: Entry, resource: dict[str, Any], patients: Sequence[str]
) -> str | None:
    """Returns the address of the entry's copy. A withdrawn entry that has no copy gets none."""
    identifier = OwnIdentifier(ENTRY_SYSTEM, entry.id)
    if not entry.withdrawn:
        # The store keeps the address, so a server that cannot search by identifier will do.
        if address := client.create_once(resource, identifier, patients, needs_search=False):
            return address
        raise FetchError(f"the server did not say where it put entry {entry.id}")
    try:
        # An earlier write may have arrived although its answer did not.
        copies = client.find_written("Observation", identifier, patients)
    except FetchError as error:
        if lacks_the_search(error):
            return None
        raise
    return address_of("Observation", copies[0].get("id")) if copies else None


def _withdraw(client: Client, address: str, resource: dict[str, Any]) -> None:
    """Marks a copy as entered in error. Some servers demand the version to be replaced."""
    try:
        current = client.send("GET", address)
    except FetchError as error:
        if error.status in GONE:
            return
        raise
    meta = msgspec.json.decode(current.body, type=_StoredCopy).meta
    version = f'W/"{meta.version_id}"' if meta and meta.version_id else current.headers.get("ETag")
    headers = {"If-Match": version} if version else {}
    try:
        client.send("PUT", address, resource, headers)
    except FetchError as error:
        if error.status not in _INVALID:
            raise
        client.send("PUT", address, _as_correction(resource), headers)


def _as_correction(withdrawn: dict[str, Any]) -> dict[str, Any]:
    """Rewords a withdrawal for Oracle, which takes only corrections that have a value."""
    kept = {k: v for k, v in withdrawn.items() if not k.startswith(("value", "referenceRange"))}
    return kept | {"status": "corrected", "valueString": "Withdrawn: entered in error"}


def check_write_entries(runtime: Runtime) -> None:
    """Logs which EHRs cannot take copies. It returns at once, so a slow EHR delays no start."""
    for ehr in runtime.ehrs.by_name.values():
        for url in ehr.settings.fhir_server if ehr.settings.write_entries else ():
            threading.Thread(target=_check_server, args=(ehr, ehr.server(url)), daemon=True).start()


def _check_server(ehr: LinkedEhr, server: FhirServer) -> None:
    where = f"{server.connection.base} (EHR {ehr.name})"
    try:
        reply = Client(server, lambda _: None, Budget(_CHECK_SECONDS)).send("GET", "metadata")
        obstacle = obstacle_to_writing(reply.body)
    except FetchError as error:
        log.warning("could not check that write_entries can work with %s: %s", where, error)
        return
    if obstacle:
        advice = "Turn it off: entries are kept and scored here without it"
        log.error("write_entries cannot work with %s: %s. %s", where, obstacle, advice)


def obstacle_to_writing(statement: bytes) -> str | None:
    """Returns why a server cannot keep copies, if its CapabilityStatement shows that."""
    capabilities = parse_capabilities(statement)
    for interaction in ("create", "read", "update"):
        if capabilities.supports("Observation", interaction) is False:
            return f"its CapabilityStatement lists no `{interaction}` for Observation"
    try:
        maker = msgspec.json.decode(statement, type=_Maker)
    except msgspec.ValidationError:
        return None
    name = maker.software.name if maker.software else ""
    for pattern, limit in _LIMITS_BY_MAKER.items():
        if re.search(pattern, f"{name} {maker.publisher}".strip(), re.IGNORECASE):
            return limit
    return None
