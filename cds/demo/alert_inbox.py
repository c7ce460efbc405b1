"""The mock EHR's inbox for the watcher's alerts."""

import json
import secrets
from collections import OrderedDict
from datetime import datetime
from typing import NamedTuple

import click
from flask import Blueprint, Response, request
from werkzeug.exceptions import Unauthorized

from cds.alerts.channels import signature
from cds.models.phrases import quote
from cds.web.bodies import request_body

WEBHOOK_PATH = "/ehr/webhook"
_MOST_ALERTS = 200


class ReceivedAlert(NamedTuple):
    patient: str
    summary: str
    time: datetime
    corrects: str | None
    """In a correction, the key of the alert that it takes back."""


class AlertInbox:
    """Receives the watcher's webhook, and keeps the latest alerts for the Alerts page."""

    def __init__(self, secret: str) -> None:
        self._secret = secret
        self._alerts: OrderedDict[str, ReceivedAlert] = OrderedDict()

    def blueprint(self) -> Blueprint:
        blueprint = Blueprint("mock_inbox", __name__)
        blueprint.post(WEBHOOK_PATH)(self.receive)
        return blueprint

    def receive(self) -> Response:
        headers, body = request.headers, request_body()
        key, sent = headers.get("webhook-id", ""), headers.get("webhook-timestamp", "")
        expected = signature(self._secret.encode(), key, sent, body)
        given = headers.get("webhook-signature", "")
        if not secrets.compare_digest(given.encode(), expected.encode()):
            raise Unauthorized
        if key not in self._alerts:
            message = json.loads(body)
            alert = self._alerts[key] = ReceivedAlert(
                message["assessment"]["patient"],
                message["summary"],
                datetime.fromisoformat(message["created"]),
                message.get("corrects"),
            )
            click.echo(f"Alert for {quote(alert.patient)}: {alert.summary}")
            if len(self._alerts) > _MOST_ALERTS:
                self._alerts.popitem(last=False)
        return Response(status=204)

    def newest_first(self) -> list[tuple[ReceivedAlert, bool]]:
        """Returns each alert, and whether a later one has taken it back."""
        alerts = list(self._alerts.items())[::-1]
        taken_back = {alert.corrects for _, alert in alerts}
        return [(alert, key in taken_back) for key, alert in alerts]

    def clear(self) -> None:
        self._alerts.clear()
