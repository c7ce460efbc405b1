"""The mock EHR as a whole, with its inbox for the watcher's alerts."""

import json
import secrets
from collections import OrderedDict
from collections.abc import Callable

import click
from flask import Blueprint, Response, request
from werkzeug.exceptions import Unauthorized

from cds.alerts.channels import signature
from cds.demo.authorization import SmartServer
from cds.demo.cds_client import CdsClient
from cds.demo.chart_view import ChartView
from cds.demo.demo_ward import on_the_ward
from cds.demo.fhir_server import MockFhirServer
from cds.demo.laboratory import Laboratory
from cds.demo.order_entry import OrderEntry
from cds.demo.patients import demo_resources
from cds.demo.resource_store import ResourceStore
from cds.demo.transplant_unit import TransplantUnit
from cds.fhir.stories import Json
from cds.models.phrases import quote
from cds.site import Site
from cds.web.bodies import request_body

WEBHOOK_PATH = "/ehr/webhook"
_MOST_ALERTS = 200


class MockEhr:
    def __init__(self, site: Site, secret: str, reset_service: Callable[[], None]) -> None:
        """The mock takes its address, clock and names for codes from `site`, but never assesses.

        The one `secret` both verifies the watcher's alerts and authenticates our notifications.
        """
        settings, system_uri = site.settings, site.terminology.systems.uri
        self.base = str(settings.public_url)
        self.resources = ResourceStore(settings.as_of, settings.timezone)
        self.authorization = SmartServer(self.base, str(settings.app_client_id), self.resources)
        self.fhir = MockFhirServer(self.resources, self.authorization.tokens.get, system_uri)
        self.client = CdsClient(self.base, self.resources, self.authorization.tokens, system_uri)
        self.view = ChartView(site.terminology)
        self.laboratory = Laboratory(site.models.values(), self.resources, self.base, secret)
        self.orders = OrderEntry(self.resources)
        self.transplant_unit = TransplantUnit(site.terminology, self.resources, self.laboratory)
        self.inbox = AlertInbox(secret)
        self._reset_service = reset_service
        self._load_patients()

    def reset(self) -> None:
        self._load_patients()
        self._reset_service()
        self.inbox.clear()
        self.authorization.revoke_all()
        self.client.forget()
        self.orders.forget()

    def _load_patients(self) -> None:
        # Times carry the mock's own UTC offset, so that the service counts the same days.
        resources = self.resources
        today = resources.today()
        resources.replace_all(on_the_ward(demo_resources(today, resources.utc_offset()), today))


class AlertInbox:
    """Receives the watcher's webhook, and keeps the latest alerts for the Alerts page."""

    def __init__(self, secret: str) -> None:
        self._secret = secret
        self._alerts: OrderedDict[str, Json] = OrderedDict()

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
            alert = self._alerts[key] = json.loads(body)
            click.echo(f"Alert for {quote(alert['assessment']['patient'])}: {alert['summary']}")
            if len(self._alerts) > _MOST_ALERTS:
                self._alerts.popitem(last=False)
        return Response(status=204)

    def newest_first(self) -> list[Json]:
        return list(self._alerts.values())[::-1]

    def clear(self) -> None:
        self._alerts.clear()
