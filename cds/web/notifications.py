"""Receives an EHR's rest-hook Subscription notifications.

Nothing in a notification is scored. It only marks patients as due in the store, and a watcher then
reads their records from the EHR.
"""

import hmac
import logging
from typing import Any

import msgspec
from flask import Blueprint, Response, request
from werkzeug.exceptions import ServiceUnavailable, Unauthorized

from cds.alerts.patient_lists import can_be_stored
from cds.chart.bundles import NotFhir, read_page
from cds.chart.resources import Element, Known, Patient, Reference, address, subject_of
from cds.fhir.rosters import patient_ids
from cds.runtime import Runtime
from cds.store.database import StoreError
from cds.store.watchlist import note_notification
from cds.web.bodies import request_body

log = logging.getLogger(__name__)

_NO_NEWS = ("handshake", "heartbeat", "query-status")
_MOST_NAMED = 1000


class _Parameter(Element):
    name: str = ""
    value_code: str | None = None


class _SubscriptionStatus(Element):
    """The first resource of a Subscriptions Backport Bundle. In R4 it is a Parameters."""

    type: Any = None
    parameter: list[_Parameter] = []


class _NotificationEntry(Element):
    resource: _SubscriptionStatus | None = None


class _Notification(Element):
    entry: list[_NotificationEntry] = []


def _patient_of(resource: Known) -> Reference | None:
    return Reference(address(resource)) if isinstance(resource, Patient) else subject_of(resource)


def _is_only_status(entries: list[_NotificationEntry]) -> bool:
    """Whether the notification is a handshake or a heartbeat, which reports no change."""
    status = entries[0].resource if entries else None
    if status is None:
        return False
    kinds = [status.type, *(p.value_code for p in status.parameter if p.name == "type")]
    return any(kind in _NO_NEWS for kind in kinds)


def patients_concerned(body: bytes) -> set[str] | None:
    """Returns the ids of the patients whose records have changed, or None if nothing has.

    An empty set means that the notification does not say who, so it may concern anyone.
    """
    try:
        entries = msgspec.json.decode(body, type=_Notification).entry
        page = read_page(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, NotFhir):
        return set()
    if _is_only_status(entries):
        return None
    named = [patient_ids([_patient_of(resource)]) for resource in page.resources]
    # Every Bundle entry must name its patient, except for the first, which may be the status.
    names_everyone = all(named) and len(entries) - 1 <= len(named) <= _MOST_NAMED
    if not names_everyone:
        return set()
    return {patient for ids in named for patient in ids if can_be_stored(patient)}


class NotificationRoutes:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def blueprint(self) -> Blueprint:
        blueprint = Blueprint("notifications", __name__)
        blueprint.route("/notifications/<ehr>", methods=["POST", "PUT"])(self.receive)
        # A plain R4 server that sends the resource adds its type and id to our address.
        with_resource = "/notifications/<ehr>/<path:_resource>"
        blueprint.route(with_resource, methods=["POST", "PUT", "DELETE"])(self.receive)
        return blueprint

    def receive(self, ehr: str, _resource: str = "") -> Response:
        if not self._has_token_of(ehr):
            raise Unauthorized("Unauthorized")
        patients = patients_concerned(request_body())
        if patients is not None:
            self._mark_due(ehr, patients)
        # HAPI FHIR parses the body of an acknowledgement as FHIR, so we send none.
        return Response(status=200)

    def _has_token_of(self, ehr: str) -> bool:
        linked = self._runtime.ehrs.by_name.get(ehr)
        token = linked.settings.notification_token if linked else None
        if not token:
            return False
        given = request.headers.get("Authorization", "")
        return hmac.compare_digest(given.encode(), f"Bearer {token.get_secret_value()}".encode())

    def _mark_due(self, ehr: str, patients: set[str]) -> None:
        servers = [keys.key for keys in self._runtime.server_keys.of_each_server(ehr)]
        try:
            note_notification(self._runtime.store, ehr, servers, patients)
        except StoreError as error:
            log.error("could not record a notification: %s", error)
            raise ServiceUnavailable("The notification could not be recorded.") from None
