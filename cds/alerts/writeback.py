"""Delivery into the EHR, as a RiskAssessment and a Flag that a retry never duplicates."""

from urllib.parse import quote

import msgspec

from cds.advice.risk_resources import ALERT_SYSTEM, flag, risk_assessment
from cds.advice.validation import check_resource
from cds.alerts.payload import Kind, Payload
from cds.fhir.client import Client, OwnIdentifier
from cds.fhir.http import FetchError
from cds.models.model import Model
from cds.store.outbox import OutboxMessage

WRITTEN_TYPES = ("RiskAssessment", "Flag")
_STATUS_AFTER = {"correction": "entered-in-error", "end": "inactive", "resume": "active"}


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


def _change_status(client: Client, change: Kind, alert_key: str, patients: list[str]) -> None:
    """Updates what was written for an earlier alert. Only a correction touches the assessment."""
    for kind in WRITTEN_TYPES if change == "correction" else ("Flag",):
        for resource in client.find_written(kind, OwnIdentifier(ALERT_SYSTEM, alert_key), patients):
            changed = resource | {"status": _STATUS_AFTER[change]}
            check_resource(changed)
            client.send("PUT", f"{kind}/{quote(str(resource.get('id')), safe='')}", changed)
