"""Says at start-up when an EHR cannot take the copies that `write_entries` would send it."""

import logging
import re
import threading

import msgspec
from msgspec import Struct

from cds.access.ehrs import LinkedEhr
from cds.fhir.capabilities import parse_capabilities
from cds.fhir.client import Client, FhirServer
from cds.fhir.http import Budget, FetchError
from cds.runtime import Runtime

log = logging.getLogger(__name__)

_PATIENCE = 30
# These list `create` for Observation, but only for some kinds, which no statement can say.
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


def check_write_entries(runtime: Runtime) -> None:
    """Returns at once: an EHR that is down or slow must not hold up the service."""
    for ehr in runtime.ehrs.by_name.values():
        for url in ehr.settings.fhir_server if ehr.settings.write_entries else ():
            threading.Thread(target=_check, args=(ehr, ehr.server(url)), daemon=True).start()


def _check(ehr: LinkedEhr, server: FhirServer) -> None:
    where = f"{server.connection.base} (EHR {ehr.name})"
    try:
        reply = Client(server, lambda _: None, Budget(_PATIENCE)).send("GET", "metadata")
        obstacle = obstacle_to_writing(reply.body)
    except FetchError as error:
        log.warning("could not check that write_entries can work with %s: %s", where, error)
        return
    if obstacle:
        advice = "Turn it off: entries are kept and scored here without it"
        log.error("write_entries cannot work with %s: %s. %s", where, obstacle, advice)


def obstacle_to_writing(statement: bytes) -> str | None:
    """Why the server with this CapabilityStatement cannot keep copies, if it shows that."""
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
