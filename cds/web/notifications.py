"""Rest-hook Subscription notifications. They only mark patients as due: a watcher rereads them."""

import hmac
import logging
from typing import Any

import msgspec
from flask import Blueprint, Response, request
from werkzeug.exceptions import ServiceUnavailable, Unauthorized

from cds.alerts.finding import can_be_stored, patient_ids
from cds.chart.pages import NotFhir, read_page
from cds.chart.resources import Element, Known, Patient, Reference, address, subject_of
from cds.runtime import Runtime
from cds.store.database import StoreError
from cds.store.pokes import poke
from cds.web.replies import request_body

log = logging.getLogger(__name__)

_NO_NEWS = ("handshake", "heartbeat", "query-status")
_MOST_NAMED = 1000


class _Parameter(Element):
    name: str = ""
    value_code: str | None = None


class _Status(Element):
    """The backport's first entry: Parameters in R4, SubscriptionStatus in R4B."""

    type: Any = None
    parameter: list[_Parameter] = []


class _Entry(Element):
    resource: _Status | None = None


class _Notification(Element):
    entry: list[_Entry] = []


def _patient_of(resource: Known) -> Reference | None:
    return Reference(address(resource)) if isinstance(resource, Patient) else subject_of(resource)


def patients_concerned(body: bytes) -> set[str] | None:
    """None if there is no news; empty if it may concern anyone."""
    try:
        entries = msgspec.json.decode(body, type=_Notification).entry
        page = read_page(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, NotFhir):
        return set()
    if entries and (status := entries[0].resource):
        kinds = [status.type, *(p.value_code for p in status.parameter if p.name == "type")]
        if any(kind in _NO_NEWS for kind in kinds):
            return None
    named = [patient_ids([_patient_of(resource)]) for resource in page.resources]
    is_whole = all(named) and len(entries) - 1 <= len(named) <= _MOST_NAMED
    return set(filter(can_be_stored, set().union(*named))) if is_whole else set()


def notifications_blueprint(runtime: Runtime) -> Blueprint:
    blueprint = Blueprint("notifications", __name__)

    # With a payload, plain R4 servers PUT to the endpoint plus the resource's type and id.
    @blueprint.route("/notifications/<ehr>", methods=["POST", "PUT"])
    @blueprint.route("/notifications/<ehr>/<path:_resource>", methods=["POST", "PUT", "DELETE"])
    def notified(ehr: str, _resource: str = "") -> Response:
        linked = runtime.ehrs.by_name.get(ehr)
        token = linked.settings.notification_token if linked else None
        given = request.headers.get("Authorization", "").encode()
        if not token or not hmac.compare_digest(
            given, f"Bearer {token.get_secret_value()}".encode()
        ):
            raise Unauthorized("Unauthorized")
        patients = patients_concerned(request_body())
        try:
            if patients is not None:
                servers = [home.key for home in runtime.homes.of_each_server(ehr)]
                poke(runtime.store, ehr, servers, patients)
        except StoreError as error:
            log.error("could not record a notification: %s", error)
            raise ServiceUnavailable("The notification could not be recorded.") from None
        # HAPI parses any acknowledgement's body as FHIR, so there is none.
        return Response(status=200)

    return blueprint
