"""The mock EHR's side of alerts: it announces new results, and receives the watcher's webhook."""

import json
import logging
import secrets
from collections import OrderedDict

import click
from flask import Blueprint, Response, request
from werkzeug.exceptions import Unauthorized

from cds.alerts.webhook import signature
from cds.assessment.describing import quote
from cds.chart.story import Json
from cds.fhir.http import Budget, Connection, FetchError
from cds.settings import DEFAULT_EHR
from cds.web.bodies import request_body

log = logging.getLogger(__name__)

WEBHOOK_PATH = "/ehr/webhook"
_MOST_ALERTS = 200


class Pager:
    def __init__(self, base: str, secret: str) -> None:
        """One secret signs the webhook and authenticates the notifications."""
        self._service, self._secret = Connection(base), secret
        self._alerts: OrderedDict[str, Json] = OrderedDict()

    def alerts(self) -> list[Json]:
        return list(self._alerts.values())[::-1]

    def clear(self) -> None:
        self._alerts.clear()

    def announce(self, result: Json) -> None:
        """As a rest-hook Subscription with a payload would."""
        url = f"{self._service.base}/notifications/{DEFAULT_EHR}"
        headers = {"Authorization": f"Bearer {self._secret}"}
        try:
            self._service.send("POST", url, headers, Budget(5), json.dumps(result).encode())
        except FetchError as error:
            log.warning("a notification was lost, so the watcher's next poll must do: %s", error)

    def blueprint(self) -> Blueprint:
        blueprint = Blueprint("pager", __name__)

        @blueprint.post(WEBHOOK_PATH)
        def receive() -> Response:
            key, sent, signed = (
                request.headers.get(f"webhook-{name}", "")
                for name in ("id", "timestamp", "signature")
            )
            body = request_body()
            expected = signature(self._secret.encode(), key, sent, body)
            if not secrets.compare_digest(signed.encode(), expected.encode()):
                raise Unauthorized
            if key not in self._alerts:
                alert = self._alerts[key] = json.loads(body)
                click.echo(f"Alert for {quote(alert['assessment']['patient'])}: {alert['summary']}")
                if len(self._alerts) > _MOST_ALERTS:
                    self._alerts.popitem(last=False)
            return Response(status=204)

        return blueprint
