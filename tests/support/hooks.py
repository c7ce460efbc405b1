"""Plays the EHR's side of a hook call."""

import weakref
from datetime import date
from functools import cache
from unittest.mock import patch
from urllib.parse import parse_qsl
from uuid import uuid4

from cds.demo.fhir_server import search
from cds.demo.patients import PATIENTS
from cds.runtime import Runtime
from cds.settings import Settings
from cds.terminology.mapping_files import load_terminology
from cds.web.app import create_app
from tests.support.databases import migrated_database

TODAY = date(2026, 6, 15)


def demo(name):
    return PATIENTS[name].story(name, TODAY)


def call(patient_id, **fields):
    context = {"userId": "Practitioner/u1", "patientId": patient_id}
    return {"hook": "patient-view", "hookInstance": str(uuid4()), "context": context} | fields


def fill(templates, resources, patient_id):
    """What an EHR holding `resources` would prefetch."""
    prefetch = {}
    for key, template in templates.items():
        path, _, query = template.replace("{{context.patientId}}", patient_id).partition("?")
        if query:
            prefetch[key] = search(resources, path, dict(parse_qsl(query)))
        else:
            found = (r for r in resources if f"{r['resourceType']}/{r.get('id')}" == path)
            prefetch[key] = next(found, None)
    return prefetch


def assessments(cards):
    """By model. A card that models share has one for each."""
    extensions = [card.get("extension", {}) for card in cards]
    found = (
        assessment
        for held in extensions
        for assessment in held.get("riskhooks.assessments", [held.get("riskhooks.assessment")])
    )
    return {assessment["model"]: assessment for assessment in found if assessment}


def has_one_card_for_each_question(cards):
    """The two lymphoma models answer one question, and each other model its own."""
    return len({model.replace("mcl-mipi", "mcl-emipi") for model in assessments(cards)}) == len(
        cards
    )


def is_unreadable(card):
    return (
        "could not be read" in card["summary"]
        and card["indicator"] == "info"
        and "extension" not in card
    )


_built_in_terminology = cache(load_terminology)


def _terminology(folders):
    """Reading the built-in mappings is most of a service's start, so it is done once."""
    return load_terminology(folders) if folders else _built_in_terminology()


class Service:
    """The application, called in this process. Unless told otherwise, it prefetches in full."""

    def __init__(self, **settings):
        usual = {"no_auth": True, "full_prefetch": True, "database": migrated_database()}
        with patch("cds.site.load_terminology", _terminology):
            self.runtime = Runtime(Settings(**(usual | settings)))
        self.site = self.runtime.site
        self.app = create_app(self.runtime)
        self.http = self.app.test_client()
        weakref.finalize(self.runtime.store, self.runtime.store.engine.dispose)

    def visit(self, patient, user=None, ehr="default"):
        return self.runtime.visit(ehr, None, patient, user)

    def dismiss(self, card, reason="acknowledged"):
        item = {"card": card["uuid"], "outcome": "overridden"}
        item |= {"outcomeTimestamp": "2026-06-15T00:00:00Z"}
        item["overrideReason"] = {"reason": {"code": reason}}
        reply = self.http.post("/cds-services/all-models/feedback", json={"feedback": [item]})
        assert reply.status_code == 200

    def templates(self, name="all-models"):
        services = self.http.get("/cds-services").json["services"]
        return next(service["prefetch"] for service in services if service["id"] == name)

    def prefetch(self, story, name="all-models"):
        return fill(self.templates(name), story.resources, story.id)

    def post(self, body, name="all-models", **options):
        return self.http.post(f"/cds-services/{name}", json=body, **options)

    def cards(self, patient_id, name="all-models", **fields):
        reply = self.post(call(patient_id, **fields), name)
        assert reply.status_code == 200, reply.text
        return reply.json["cards"]

    def cards_for(self, story, name="all-models"):
        return self.cards(story.id, name, prefetch=self.prefetch(story, name))
