"""Delivery into the EHR, as a RiskAssessment and a Flag that a retry never duplicates."""

from collections.abc import Iterable
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec

from cds.advice.risk_resources import ALERT_SYSTEM, flag, risk_assessment
from cds.advice.validation import check_resource
from cds.alerts.payload import Payload
from cds.fhir.client import Client
from cds.fhir.http import FetchError
from cds.fhir.merges import unless_gone
from cds.models.model import Model
from cds.store.alerts import Message

_STATUS_AFTER = {"correction": "entered-in-error", "end": "inactive", "resume": "active"}


def write_back(client: Client, model: Model | None, message: Message) -> None:
    payload = msgspec.json.decode(message.body, type=Payload)
    # What was written before a merge may still be under the retired id.
    patients = dict.fromkeys(
        [message.patient, payload.assessment.patient, *payload.assessment.merged]
    )
    if payload.corrects is None:
        if model is None:
            raise FetchError("its model has been switched off")
        # The predicted event is a fact, and no longer a risk.
        for build in (flag,) if payload.type == "outcome" else (risk_assessment, flag):
            resource = build(model, payload.assessment, message.key, payload.created)
            kind, query = resource["resourceType"], _identifier(message.key)
            # Not every server honours If-None-Exist, so look first as well.
            if not _written(client, kind, patients, message.key):
                check_resource(resource)
                client.send("POST", kind, resource, {"If-None-Exist": query})
        return
    for kind in ("RiskAssessment", "Flag") if payload.type == "correction" else ("Flag",):
        for resource in _written(client, kind, patients, payload.corrects):
            changed = resource | {"status": _STATUS_AFTER[payload.type]}
            check_resource(changed)
            client.send("PUT", f"{kind}/{quote(str(resource.get('id')), safe='')}", changed)


def _identifier(key: str) -> str:
    return f"identifier={quote(f'{ALERT_SYSTEM}|{key}', safe=':')}"


def _written(client: Client, kind: str, patients: Iterable[str], key: str) -> list[dict[str, Any]]:
    first, *retired = patients
    found = _written_under(client, kind, first, key)
    for patient in retired:
        found = found or unless_gone(partial(_written_under, client, kind, patient, key))
    return found


def _written_under(client: Client, kind: str, patient: str, key: str) -> list[dict[str, Any]]:
    """The EHR's resources for this alert, filtered here in case the server ignores `identifier`."""
    ours, found, seen = {"system": ALERT_SYSTEM, "value": key}, [], set()
    link, url = f"{kind}?patient={quote(patient, safe='')}&{_identifier(key)}", None
    while link and link not in seen:
        seen.add(link)
        reply = client.send("GET", link, relative_to=url)
        try:
            bundle, url = msgspec.json.decode(reply.body), reply.url
            if bundle["resourceType"] != "Bundle":
                raise TypeError
            resources = [entry["resource"] for entry in bundle.get("entry", ())]
            found += [
                r
                for r in resources
                if any(ours.items() <= i.items() for i in r.get("identifier", ()))
            ]
            link = next((i["url"] for i in bundle.get("link", ()) if i["relation"] == "next"), "")
        except (ValueError, TypeError, KeyError, AttributeError):
            raise FetchError(f"the search for our {kind} was not answered with a Bundle") from None
    return found
