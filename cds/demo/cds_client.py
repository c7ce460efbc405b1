"""The mock EHR as a CDS Hooks client. It knows the service only by its URL."""

import secrets
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl
from uuid import uuid4

import requests

from cds.advice.cards import ASSESSMENT, ASSESSMENTS
from cds.demo.authorization import TOKEN_SECONDS, Access, ExpiringValues
from cds.demo.fhir_server import search
from cds.demo.order_entry import Basket
from cds.demo.resource_store import ResourceStore, dig, each
from cds.fhir.stories import Json
from cds.web.hooks.calls import ORDER_SIGN, PATIENT_VIEW

MOST_EXCHANGES = 200
# The mock and the service share one pool of threads. A page holds one while the service answers on
# a second, and reads the mock's FHIR server on a third. If pages took them all, none would finish.
_CALLS_AT_ONCE = 12
_TIMEOUT = 30
_SCOPE = "patient/*.rs"


class CallFailed(Exception):
    """The service gave no usable answer."""


@dataclass
class Exchange:
    """One call to the service, and its answer."""

    method: str
    url: str
    sent: Json | None = None
    patient: str | None = None
    user: str | None = None
    id: str = field(default_factory=secrets.token_urlsafe)
    time: datetime = field(default_factory=lambda: datetime.now(UTC))
    status: int | None = None
    received: Any = None
    basket: Basket | None = None
    """The unsigned orders that the call was about."""


def assessments_on(card: Json) -> list[Json]:
    """Returns the assessments in a card's extension. A shared card has several."""
    extension = card.get("extension")
    return each(extension, ASSESSMENTS) or list(filter(None, [dig(extension, ASSESSMENT)]))


class CdsClient:
    def __init__(
        self,
        base: str,
        resources: ResourceStore,
        tokens: ExpiringValues[Access],
        system_uri: Callable[[str], str],
    ) -> None:
        self._services_url, self._fhir_url = f"{base}/cds-services", f"{base}/fhir"
        self._resources, self._tokens, self._system_uri = resources, tokens, system_uri
        self._calls = threading.BoundedSemaphore(_CALLS_AT_ONCE)
        self._services: dict[str, Json] = {}
        self._log: deque[Exchange] = deque(maxlen=MOST_EXCHANGES)

    def exchanges(self) -> list[Exchange]:
        """Returns the latest calls, the newest first."""
        return list(self._log)

    def forget(self) -> None:
        self._services = {}
        self._log.clear()

    def services(self, hook: str = PATIENT_VIEW) -> dict[str, Json]:
        """Returns the services for a hook, by id. Discovery is read only once."""
        if not self._services:
            listed = self._send(Exchange("GET", self._services_url), "services")
            self._services = {found["id"]: found for found in listed}
        return {name: found for name, found in self._services.items() if found["hook"] == hook}

    def open_chart(self, service: Json, user: str, patient: str, *, prefetch: bool) -> Exchange:
        return self._call(service, user, patient, None, prefetch=prefetch)

    def review_orders(self, basket: Basket, *, prefetch: bool) -> Exchange:
        service = next(iter(self.services(ORDER_SIGN).values()), None)
        if service is None:
            raise CallFailed(f"discovery lists no service for {ORDER_SIGN}")
        return self._call(service, basket.user, basket.patient, basket, prefetch=prefetch)

    def _call(
        self, service: Json, user: str, patient: str, basket: Basket | None, *, prefetch: bool
    ) -> Exchange:
        context = {"userId": f"Practitioner/{user}", "patientId": patient}
        call: Json = {
            "hook": service["hook"],
            "hookInstance": str(uuid4()),
            "context": {**context, "draftOrders": basket.bundle()} if basket else context,
            "fhirServer": self._fhir_url,
            "fhirAuthorization": {
                "access_token": self._tokens.add(Access(user, patient, _SCOPE)),
                "token_type": "Bearer",
                "expires_in": TOKEN_SECONDS,
                "scope": _SCOPE,
                "subject": service["id"],
                "patient": patient,
            },
        }
        if prefetch and (templates := service.get("prefetch")):
            call["prefetch"] = {key: self._fill(text, context) for key, text in templates.items()}
        url = f"{self._services_url}/{service['id']}"
        exchange = Exchange("POST", url, call, patient, user, basket=basket)
        self._send(exchange, "cards")
        return exchange

    def _fill(self, template: str, context: dict[str, str]) -> Json | None:
        """Returns the resource or search that one prefetch template asks for."""
        for name, value in context.items():
            template = template.replace(f"{{{{context.{name}}}}}", value)
        path, is_search, query = template.partition("?")
        if not is_search:
            return self._resources.get(path)
        return search(self._resources.all(), path, dict(parse_qsl(query)), self._system_uri)

    def send_feedback(self, hook: Exchange, card: Json, response: Json) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        feedback = {"feedback": [{"card": card["uuid"], **response, "outcomeTimestamp": now}]}
        self._send(Exchange("POST", f"{hook.url}/feedback", feedback, hook.patient, hook.user))

    def _send(self, exchange: Exchange, listing: str | None = None) -> list[Json]:
        """Makes and logs the call, and returns the answer's list named `listing`, if given."""
        if not self._calls.acquire(blocking=False):
            raise CallFailed("too many calls are under way at once")
        self._log.appendleft(exchange)
        try:
            with requests.Session() as session:
                session.trust_env = False  # Records must not travel through a proxy.
                reply = session.request(
                    exchange.method, exchange.url, json=exchange.sent, timeout=_TIMEOUT
                )
        except requests.RequestException as error:
            raise CallFailed("the service did not answer") from error
        finally:
            self._calls.release()
        exchange.status = reply.status_code
        try:
            exchange.received = reply.json()
        except requests.JSONDecodeError:
            exchange.received = reply.text
        if reply.status_code != 200:
            raise CallFailed(f"the service answered with HTTP {reply.status_code}")
        if listing is None:
            return []
        listed = exchange.received.get(listing) if isinstance(exchange.received, dict) else None
        if not isinstance(listed, list):
            raise CallFailed(f"the service's answer has no list of {listing}")
        return listed
