"""The two channels by which a message is delivered: a webhook, and writing into the EHR.

A webhook's requests are signed as the Standard Webhooks specification describes. In the EHR, an
alert is a RiskAssessment and a Flag, both of which carry the message's key as an identifier.
"""

import base64
import hmac
import secrets
import time
from urllib.parse import quote

import msgspec
from msgspec import Struct

from cds.advice.written_resources import ALERT_SYSTEM, check_resource, flag, risk_assessment
from cds.alerts.tracked_alerts import MessageType
from cds.assessment.assessment import Assessment
from cds.core.errors import UserError
from cds.fhir.addresses import parse_address
from cds.fhir.client import Client, OwnIdentifier
from cds.fhir.http import Budget, Connection, FetchError
from cds.models.model import Model
from cds.settings import Settings
from cds.store.database import Store
from cds.store.outbox import OutboxMessage, shared_secret

WRITTEN_TYPES = ("RiskAssessment", "Flag")
_STATUS_AFTER = {"correction": "entered-in-error", "end": "inactive", "resume": "active"}
_WEBHOOK_SECONDS = 10
_SECRET_PREFIX = "whsec_"


class Payload(Struct, omit_defaults=True):
    """What a message says. It is fixed when the message is stored, so every retry is the same."""

    type: MessageType
    ehr: str
    created: str
    summary: str
    assessment: Assessment
    corrects: str | None = None
    """The key of the alert that this takes back, ends or resumes."""
    assessments: list[Assessment] = []
    """If several models share the alert, the assessment of each."""
    server: str | None = None
    """The FHIR server on which the patient has this id."""


def signing_secret(settings: Settings, store: Store) -> str:
    """Returns the site's secret, or one made once for this store, so nothing goes unsigned."""
    if settings.webhook_secret:
        return settings.webhook_secret.get_secret_value()
    return shared_secret(
        store, "webhook", _SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
    )


def signature(secret: bytes, key: str, sent: str, body: bytes) -> str:
    digest = hmac.digest(secret, f"{key}.{sent}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


def _signing_key(secret: str) -> bytes:
    if not secret.startswith(_SECRET_PREFIX):
        return secret.encode()
    try:
        return base64.b64decode(secret.removeprefix(_SECRET_PREFIX), validate=True)
    except ValueError:
        raise UserError(f"webhook_secret: what follows {_SECRET_PREFIX} is not base64") from None


class Webhook:
    def __init__(self, url: str, secret: str) -> None:
        address = parse_address(url)
        assert address
        self._url, self._connection = url, Connection(address.origin)
        self._key = _signing_key(secret)

    def deliver(self, message: OutboxMessage) -> None:
        now, body = str(int(time.time())), message.body.encode()
        headers = {
            "Content-Type": "application/json",
            "Idempotency-Key": message.key,
            "webhook-id": message.key,
            "webhook-timestamp": now,
            "webhook-signature": signature(self._key, message.key, now, body),
        }
        self._connection.send("POST", self._url, headers, Budget(_WEBHOOK_SECONDS), body)


def write_back(client: Client, model: Model | None, message: OutboxMessage) -> None:
    """Writes a message into the EHR. A retry never makes a second resource."""
    payload = msgspec.json.decode(message.body, type=Payload)
    patients = [message.patient, payload.assessment.patient, *payload.assessment.merged]
    if payload.corrects:
        _change_status(client, payload.type, payload.corrects, patients)
        return
    if model is None:
        raise FetchError("its model has been switched off")
    # Once the predicted event has happened it is no longer a risk, so only a Flag is written.
    for build in (flag,) if payload.type == "outcome" else (risk_assessment, flag):
        resource = build(model, payload.assessment, message.key, payload.created)
        check_resource(resource)
        client.create_once(resource, OwnIdentifier(ALERT_SYSTEM, message.key), patients)


def _change_status(
    client: Client, change: MessageType, alert_key: str, patients: list[str]
) -> None:
    """Updates what was written for an earlier alert. Only a correction touches the assessment."""
    for kind in WRITTEN_TYPES if change == "correction" else ("Flag",):
        for resource in client.find_written(kind, OwnIdentifier(ALERT_SYSTEM, alert_key), patients):
            changed = resource | {"status": _STATUS_AFTER[change]}
            check_resource(changed)
            client.send("PUT", f"{kind}/{quote(str(resource.get('id')), safe='')}", changed)
