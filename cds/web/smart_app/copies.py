"""Writes entries to the EHR as Observations. The store stays the authority on what they are."""

import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import msgspec
from msgspec import Struct

from cds.advice.validation import check_resource
from cds.chart.entries import ENTRY_SYSTEM, Entry, as_observation
from cds.chart.references import relative
from cds.fhir.client import Client
from cds.fhir.http import FetchError
from cds.store.database import StoreError
from cds.store.entries import note_copy
from cds.web.smart_app.consultation import Consultation

log = logging.getLogger(__name__)

_ADDRESS = re.compile(r"Observation/(?!\.+$)[\w.-]+", re.ASCII)
_INVALID, _GONE = (400, 422), (404, 410)
# Oracle and US Core servers demand a category, and Oracle takes only this one and vital signs.
_CATEGORY = {
    "system": "http://terminology.hl7.org/CodeSystem/observation-category",
    "code": "laboratory",
}


class _Meta(Struct):
    versionId: str | None = None


class _Written(Struct):
    id: str = ""
    identifier: list[dict[str, Any]] = []
    meta: _Meta | None = None


class _Match(Struct):
    resource: _Written


class _Matches(Struct):
    entry: list[_Match] = []


def send_copies(consultation: Consultation, entries: Iterable[Entry]) -> bool:
    """Whether the EHR now agrees with the store about all of them."""
    client, agrees = consultation.client(), True
    for entry in entries:
        try:
            _send(consultation, client, entry)
        except (FetchError, StoreError, ValueError) as error:
            # A decoding error may quote a value.
            cause = "it is not valid FHIR" if isinstance(error, ValueError) else error
            log.warning("could not write an entry to the EHR: %s", cause)
            agrees = False
    return agrees


def _send(consultation: Consultation, client: Client, entry: Entry) -> None:
    runtime, visit = consultation.runtime, consultation.visit
    concept = runtime.site.terminology.concepts[entry.input]
    resource = as_observation(entry, concept, visit.patient)
    resource["category"] = [{"coding": [_CATEGORY]}]
    check_resource(resource)
    address = entry.copy or _look_up(client, entry, visit.patient)
    if address is None and not entry.withdrawn:
        address = _create(client, entry, resource)
    if address and not entry.copy:
        note_copy(runtime.store, visit, entry.id, address)
    if address and entry.withdrawn:
        _withdraw(client, address, resource | {"id": address.partition("/")[2]})


def _look_up(client: Client, entry: Entry, patient: str) -> str | None:
    """An earlier write may have arrived although its answer did not."""
    query = urlencode({"patient": patient, "identifier": f"{ENTRY_SYSTEM}|{entry.id}"})
    try:
        body = client.send("GET", f"Observation?{query}").body
    except FetchError as error:
        if error.status in (400, 403, 404, 422, 501):  # Not every server has this search.
            return None
        raise
    for match in msgspec.json.decode(body, type=_Matches).entry:
        address = f"Observation/{match.resource.id}"
        is_ours = any(name.get("value") == entry.id for name in match.resource.identifier)
        if is_ours and _ADDRESS.fullmatch(address):
            return address
    return None


def _create(client: Client, entry: Entry, resource: dict[str, Any]) -> str:
    reply = client.send("POST", "Observation", resource)
    address = relative(reply.headers.get("Location", ""))
    if not _ADDRESS.fullmatch(address):
        with suppress(msgspec.DecodeError):
            address = f"Observation/{msgspec.json.decode(reply.body, type=_Written).id}"
    if not _ADDRESS.fullmatch(address):
        raise FetchError(f"the server did not say where it put entry {entry.id}")
    return address


def _withdraw(client: Client, address: str, resource: dict[str, Any]) -> None:
    """Names the version that it replaces, which a server may insist on."""
    try:
        current = client.send("GET", address)
    except FetchError as error:
        if error.status in _GONE:
            return
        raise
    meta = msgspec.json.decode(current.body, type=_Written).meta
    version = f'W/"{meta.versionId}"' if meta and meta.versionId else current.headers.get("ETag")
    headers = {"If-Match": version} if version else {}
    try:
        client.send("PUT", address, resource, headers)
    except FetchError as error:
        if error.status not in _INVALID:
            raise
        client.send("PUT", address, _as_correction(resource), headers)


def _as_correction(withdrawn: dict[str, Any]) -> dict[str, Any]:
    """For a server that takes only `amended` or `corrected` updates, with a value."""
    kept = {k: v for k, v in withdrawn.items() if not k.startswith(("value", "referenceRange"))}
    return kept | {"status": "corrected", "valueString": "Withdrawn: entered in error"}
