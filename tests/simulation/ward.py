"""A FHIR server, a webhook and a clock in this process, each of which can go wrong."""

import json
import threading
from collections import defaultdict
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from urllib.parse import parse_qsl, unquote, urlsplit

from cds.demo.fhir_server import search
from cds.fhir.http import FetchError, Reply
from cds.store.database import StoreError
from tests.support.list_manners import answer_list, list_in
from tests.support.stories import DAY_ZERO

SERVER, WEBHOOK = "http://127.0.0.1:1/fhir", "http://127.0.0.1:1/alerts"
CLINICAL_TYPES = ("Condition", "Encounter", "Observation", "Procedure")


class Ward:
    def __init__(self, people, chance):
        self.people, self.chance = people, chance
        self.step = self.day = 0
        self.step_at = {}
        """For each time that the clock has shown, the step in which it did."""
        self.received, self.written = [], {}
        self._lock = threading.Lock()
        self.begin_step(0)

    def begin_step(self, day):
        """Mends every fault. A step takes a minute, so that a message's time names its step."""
        self.step, self.day = self.step + 1, day
        self.failing, self.empty = set(), set()
        """The resource types whose searches fail, or come back empty."""
        self.manners = {}
        """By resource type, how a list of patients is answered, if not honestly."""
        self.denied = set()
        """The ids of patients who may not be read. A list passes over them without a word."""
        self.webhook = "up"
        self.has_lost_patients = False
        self.actions_before_kill = None
        self.set_clock(day)
        self._by_patient, self._by_address = defaultdict(list), {}
        for resource in (r for person in self.people for r in person.story.resources):
            self._by_address[f"{resource['resourceType']}/{resource['id']}"] = resource
            owner = resource.get("subject", {}).get("reference", "").partition("/")[2]
            self._by_patient[owner].append(resource)

    def set_clock(self, day):
        noon = datetime(*DAY_ZERO.timetuple()[:3], 12, tzinfo=UTC)
        self.now = noon + timedelta(days=day, minutes=self.step)
        self.step_at[self.now.isoformat()] = self.step
        self._ticks = 0

    def time(self):
        with self._lock:
            self._ticks += 1
            return self.now.timestamp() + self._ticks * 1e-6

    def is_killed(self):
        """Counts an action. Once the watcher is killed, nothing that it does has any effect."""
        with self._lock:
            if self.actions_before_kill is None:
                return False
            self.actions_before_kill -= 1
            return self.actions_before_kill < 0

    def mortal(self, writing):
        @contextmanager
        def write_unless_killed(**options):
            with writing(**options) as connection:
                yield connection
                if self.is_killed():
                    raise StoreError("killed")

        return write_unless_killed

    def send(self, method, url, headers, budget, body=None):
        """Stands in for `Connection.send`."""
        if self.is_killed():
            raise FetchError("killed")
        parts = urlsplit(url)
        if url == WEBHOOK:
            status, content = self._receive(headers, body), {}
        else:
            path = unquote(parts.path.removeprefix("/fhir/"))
            status, content = self._answer(method, path, dict(parse_qsl(parts.query)), body)
        if status != 200:
            raise FetchError(f"the server answered HTTP {status}", status)
        return Reply(url, status, {}, json.dumps(content).encode())

    def _receive(self, headers, body):
        if self.webhook != "down":
            self.received.append((headers["Idempotency-Key"], body))
        return 200 if self.webhook == "up" else 503

    def _answer(self, method, path, query, body):
        kind, _, resource_id = path.partition("/")
        if kind in self.failing:
            return 503, {}
        if kind in ("Flag", "RiskAssessment"):
            return 200, self._write_or_search(method, kind, resource_id, query, body)
        if list_in(query)[1]:
            manner = self.manners.get(kind, "honest")
            return answer_list(manner, query, partial(self._search, kind))
        if self.denied & {resource_id, query.get("patient")}:
            return 403, {}
        if resource_id or kind == "metadata":
            is_lost = kind == "Patient" and self.has_lost_patients
            found = None if is_lost else self._by_address.get(path)
            return (200, found) if found else (404, {})
        return 200, self._search(kind, query)

    def _search(self, kind, query):
        is_lost = self.has_lost_patients and "_id" in query
        is_denied = self.denied & {query.get("_id"), query.get("patient")}
        owner = "" if kind == "Patient" else query.get("patient")
        among = self._by_address.values() if owner is None else self._by_patient[owner]
        return search([] if kind in self.empty or is_lost or is_denied else among, kind, query)

    def _write_or_search(self, method, kind, resource_id, query, body):
        with self._lock:
            if method == "GET":
                return search(self.written.values(), kind, query)
            resource = json.loads(body) | {"id": resource_id or str(len(self.written))}
            self.written[resource["id"]] = resource
            return resource
