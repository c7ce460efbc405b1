"""The product at a hospital that runs one of the systems, set up as docs/systems.md says."""

import json
import re
import tomllib
from functools import cached_property

import pytest
import requests

from tests.app.smart import Tab
from tests.support import ROOT
from tests.support.databases import migrated_database
from tests.support.hooks import TODAY, Service
from tests.support.processes import cds
from tests.systems.oauth import CLIENT_KEY
from tests.systems.oracle import TENANT
from tests.systems.server import Loopback, plain_json

CASES = ROOT / "tests" / "cases"
EXPECTED = {
    name.removeprefix("plain/").removesuffix(".json"): {e["model"]: e for e in expected}
    for name, expected in json.loads((CASES / "expected.json").read_text()).items()
    if name.startswith("plain/")
}
PUBLIC_URL = "https://risk.example.org"


def on(*systems):
    return pytest.mark.parametrize("system", systems, indirect=True)


def case(name):
    """An acceptance case's resources. The patient is called `name`, and the others `name-N`."""
    text = (CASES / "plain" / f"{name}.json").read_text().replace(f"{name}-plain", name)
    return [entry["resource"] for entry in json.loads(text)["entry"]]


def check(name, found):
    """Compares a patient's assessments, by model, with the case's expected ones."""
    assert found.keys() - {"mcl-mipi"} == EXPECTED[name].keys(), name
    for model, fields in EXPECTED[name].items():
        for field in fields.keys() | {"tier"}:
            want = fields.get(field)
            near = pytest.approx(want, abs=2e-4) if field.startswith("score") else want
            assert found[model].get(field) == near, (name, model, field)


class Webhook(Loopback):
    def respond(self, request):
        return plain_json({})


class Hospital:
    def __init__(self, system, folder):
        self.system, self.folder = system, folder
        self.database = migrated_database()
        self.settings = self._from_the_manual()

    def _from_the_manual(self):
        examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/systems.md").read_text(), re.S)
        (text,) = (example for example in examples if f"[ehr.{self.system.name}]" in example)
        key = self.folder / "private.json"
        key.write_text(json.dumps(CLIENT_KEY.jwk(private=True)))
        ours = {"https://ehr.example.org": self.system.origin, "TENANT": TENANT}
        ours["private.pem"] = str(key)
        if file_store := getattr(self.system, "file_store", None):
            ours["https://files.example.org"] = file_store.origin
        for example, actual in ours.items():
            text = text.replace(example, actual)
        return re.sub(r'timezone = ".*"', 'timezone = "UTC"', text)  # The cases count days in UTC.

    def set(self, **settings):
        """Changes the EHR's settings. None takes one out."""
        for name, value in settings.items():
            self.settings = re.sub(rf'(?ms)^{name} = (""".*?"""|[^\n]*)\n', "", self.settings)
            self.settings += "" if value is None else f"{name} = {json.dumps(value)}\n"

    def admit(self, *names):
        for name in names:
            self.system.chart(case(name))

    def _mappings(self):
        """The site's own codes, for the inputs that have no standard one."""
        if not self.system.mapping:
            return []
        folder = self.folder / "mappings"
        folder.mkdir(exist_ok=True)
        (folder / "local.csv").write_text(f"concept,system,code\n{self.system.mapping}")
        return [folder]

    def run(self, command, *arguments):
        config = self.folder / "cds.toml"
        config.write_text(self.settings)
        mappings = [part for folder in self._mappings() for part in ("--mappings", folder)]
        return cds(command, "--config", config, "--database", self.database, *mappings, *arguments)

    @cached_property
    def service(self):
        """What `cds serve` serves. Chart the patients and change settings before using it."""
        ours = {"as_of": TODAY, "database": self.database, "mappings": self._mappings()}
        return Service(**tomllib.loads(self.settings), **ours, no_auth=False, deadline=60)

    def post(self, body, route=""):
        path = f"/cds-services/all-models{route}"
        headers = self.system.hook_headers(PUBLIC_URL + path)
        return self.service.http.post(path, json=body, headers=headers)

    def cards(self, patient, **fields):
        reply = self.post(self.system.hook_call(patient) | fields)
        assert reply.status_code == 200, reply.text
        return reply.json["cards"]

    def launch(self, patient):
        """Follows an EHR launch as a browser would, and gives the app's last answer."""
        return self.follow_launch("/app/launch", launch=self.system.id_of(patient))

    def follow_launch(self, path, **query):
        query["iss"] = self.system.url
        reply = self.service.http.get(PUBLIC_URL + path, query_string=query)
        while (reply.location or "").startswith(self.system.origin):
            signed_in = requests.get(reply.location, allow_redirects=False)
            reply = self.service.http.get(signed_in.headers["Location"])
        return reply

    def open_app(self, patient, model):
        reply = self.launch(patient)
        assert reply.status_code in (302, 303), reply.text
        page = reply.location.partition("?")[0]
        page = page if "://" in page else PUBLIC_URL + page
        return Tab(self.service.http, f"{page}?model={model}")

    def watch(self, *arguments):
        """One pass: how it ended, and the type and patient of each message that it sent."""
        with Webhook() as webhook:
            flags = ["--once", "--as-of", TODAY, "--webhook", webhook.origin]
            done = self.run("watch", *flags, *arguments)
        messages = [json.loads(request.data) for request in webhook.seen]
        return done, sorted((sent["type"], sent["assessment"]["patient"]) for sent in messages)

    def screen(self, *arguments):
        """How it ended, and each patient's assessments by model."""
        out, rows = self.folder / "out.ndjson", {}
        done = self.run("screen", "--as-of", TODAY, "--out", out, *arguments)
        for row in map(json.loads, out.read_text().splitlines() if out.exists() else ()):
            rows.setdefault(row["patient"], {})[row["model"]] = row
        return done, rows
