import json

import pytest

from cds.alerts.watcher import Watcher
from tests.support.ehr import Ehr
from tests.support.hooks import TODAY, Service


class Ward:
    """A FHIR server, a webhook, and a watcher between them."""

    def __init__(self, ehr, receiver, database):
        self.ehr, self.receiver, self.database = ehr, receiver, database
        self.taken, self.is_up = [], True
        receiver.intercept = self._receive
        self.settings = {"as_of": TODAY, "fhir_server": [ehr.url], "database": database}
        self.settings["webhook"] = f"{receiver.origin}/alerts"

    def _receive(self, seen):
        if not self.is_up:
            return 503, b""
        self.taken.append(json.loads(seen.body) | {"key": seen.headers["Idempotency-Key"]})
        return 200, b""

    def admit(self, *stories):
        self.stories = stories

    def sync(self):
        written = [r for r in self.ehr.resources if r["resourceType"] in ("Flag", "RiskAssessment")]
        self.ehr.resources = [r for story in self.stories for r in story.resources] + written

    def service(self, **settings):
        return Service(**self.settings | settings)

    def watch(self, only_due=False, **settings):
        """One pass; gives what the webhook took during it. `only_due` is as a running watcher."""
        self.sync()
        before, service = len(self.taken), self.service(**settings)
        since = -1 if only_due else None
        self.tally = Watcher(service.runtime).make_pass(since, ignores_back_off=not only_due)
        return [(m["type"], m["assessment"]["model"]) for m in self.taken[before:]]

    def arguments(self):
        self.sync()
        flags = ["--fhir-server", self.ehr.url, "--webhook", self.settings["webhook"]]
        return ["watch", *flags, "--database", self.database, "--as-of", str(TODAY)]


@pytest.fixture
def ward(ehr, database):
    with Ehr() as receiver:
        yield Ward(ehr, receiver, database)
