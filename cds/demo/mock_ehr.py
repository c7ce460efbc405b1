"""The mock EHR as a whole, with its laboratory and its inbox for the watcher's alerts."""

import json
import logging
import secrets
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from datetime import date

import click
from flask import Blueprint, Response, request
from werkzeug.exceptions import Unauthorized

from cds.alerts.channels import signature
from cds.core.amounts import parse_typed
from cds.core.errors import UserError
from cds.demo.authorization import SmartServer
from cds.demo.cds_client import CdsClient, Exchange
from cds.demo.chart_view import ChartView
from cds.demo.fhir_server import MockFhirServer
from cds.demo.patients import USERS, demo_resources
from cds.demo.resource_store import ResourceStore
from cds.fhir.http import Budget, Connection, FetchError
from cds.fhir.stories import LOINC, Json, Story, quantity
from cds.models.model import Model
from cds.models.phrases import quote
from cds.settings import DEFAULT_EHR
from cds.site import Site
from cds.terminology.index import INPUT_SYSTEM, PATIENT, Concept
from cds.web.bodies import request_body

log = logging.getLogger(__name__)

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
        self.inbox = AlertInbox(secret)
        self._reset_service = reset_service
        self._load_patients()

    def reset(self) -> None:
        self._load_patients()
        self._reset_service()
        self.inbox.clear()
        self.authorization.revoke_all()
        self.client.forget()

    def _load_patients(self) -> None:
        # Times carry the mock's own UTC offset, so that the service counts the same days.
        resources = self.resources
        resources.replace_all(demo_resources(resources.today(), resources.utc_offset()))

    def sign(self, hook: Exchange, suggestion: Json) -> None:
        """Stores a suggestion's draft orders as active ones. Accepting it twice adds nothing."""
        user = str(hook.user)
        signed = {
            "status": "active",
            "intent": "order",
            "authoredOn": self.resources.now(),
            "requester": {"reference": f"Practitioner/{user}", "display": USERS[user]},
        }
        orders = [
            action["resource"] | signed | {"id": f"{suggestion['uuid']}-{position}"}
            for position, action in enumerate(suggestion["actions"])
        ]
        self.resources.put(*orders)


class Laboratory:
    """Adds results to a chart, and tells the service of each as a FHIR Subscription would."""

    def __init__(
        self, models: Iterable[Model], resources: ResourceStore, base: str, secret: str
    ) -> None:
        self._resources, self._service, self._secret = resources, Connection(base), secret
        used = (model.concept(name) for model in models for name in model.all_concepts - {PATIENT})
        self.tests = {
            concept.id: concept
            for concept in sorted(used, key=lambda concept: concept.entry.title.lower())
            if concept.entry.kind == "quantity" and not concept.entry.about_donor
        }

    def report(self, patient_id: str, form: Mapping[str, str]) -> Concept:
        """Stores the result that the form describes, and returns which test it is of."""
        test = self.tests.get(form.get("test", ""))
        if test is None:
            raise UserError("choose a test")
        unit = test.entry.unit or ""
        fields: Json = {"valueQuantity": _quantity(form.get("value", ""), unit, "the value")}
        if limit := form.get("upper_limit", "").strip():
            fields["referenceRange"] = [{"high": _quantity(limit, unit, "the upper limit")}]
        loinc_codes = ((system, code) for system, code in test.codes if system == LOINC)
        code = next(loinc_codes, (INPUT_SYSTEM, test.id))
        story = Story(patient_id, self._resources.today())
        result = story.result(code, self._collected(form.get("day", "")), None, **fields)
        self._resources.create(result)
        self._notify_service(result)
        return test

    def _collected(self, text: str) -> str:
        """A result from today gets the present time, so that it is the day's latest."""
        try:
            day = date.fromisoformat(text)
        except ValueError:
            raise UserError("write the date as YYYY-MM-DD") from None
        today = self._resources.today()
        if day > today:
            raise UserError("the date is in the future")
        return self._resources.now() if day == today else day.isoformat()

    def _notify_service(self, result: Json) -> None:
        url = f"{self._service.base}/notifications/{DEFAULT_EHR}"
        headers = {"Authorization": f"Bearer {self._secret}"}
        try:
            self._service.send("POST", url, headers, Budget(5), json.dumps(result).encode())
        except FetchError as error:
            log.warning("a notification was lost, so the watcher's next poll must do: %s", error)


def _quantity(text: str, unit: str, what: str) -> Json:
    amount = parse_typed(text)
    if amount is None or amount.numbers[0] < 0:
        raise UserError(f"write {what} as a number, such as 3.5 or <10, with no commas or unit")
    value = quantity(amount.numbers[0], unit)
    return value | {"comparator": amount.comparator} if amount.comparator else value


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
