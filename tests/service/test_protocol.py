"""What CDS Hooks 2.0 asks of discovery, requests and responses."""

import re
from importlib import import_module
from uuid import UUID

import pytest

from cds.demo.patients import PATIENTS
from tests.support.hooks import (
    TODAY,
    Service,
    assessments,
    call,
    demo,
    has_one_card_for_each_question,
)


def test_discovery_lists_a_service_per_model_and_one_for_all(service):
    services = service.http.get("/cds-services").json["services"]
    assert {entry["id"] for entry in services} >= {
        "ebv-reactivation", "aml-relapse", "ebola-mortality", "mcl-emipi", "rt-lymphopenia",
        "all-models",
    }  # fmt: skip
    assert all(e["title"] and e["description"] for e in services)
    assert [e["id"] for e in services if e["hook"] != "patient-view"] == ["order-review"]


def test_templates_use_only_what_every_client_and_server_supports(service):
    for template in service.templates().values():
        assert len(template) < 1800
        assert re.findall("{{.*?}}", template) == ["{{context.patientId}}"]
        kind, names = template.partition("?")[0], set(re.findall(r"[?&](\w+)=", template))
        if kind == "Observation":
            assert names == {"patient", "code", "_count"}
        elif names:
            assert names == {"patient", "_count"}


def test_no_code_is_prefetched_twice(service):
    lists = re.findall(r"code=([^&]*)", " ".join(service.templates().values()))
    codes = ",".join(lists).split(",")
    assert len(codes) == len(set(codes)) > 100


def without(body, name):
    return {key: value for key, value in body.items() if key != name}


@pytest.mark.parametrize(
    "body",
    [
        [],
        "text",
        *(without(call("p"), name) for name in ("hook", "hookInstance", "context")),
        *(call("p", context=without(call("p")["context"], n)) for n in ("userId", "patientId")),
        *(call(patient) for patient in ("", "..", 7, None, "a\nb")),
        call("p", hook="order-sign"),
        call("p", prefetch=[]),
        call("p", fhirAuthorization={"access_token": "t"}),
    ],
)
def test_a_malformed_request_is_400(service, body):
    reply = service.post(body)
    assert reply.status_code == 400
    assert reply.json["error"]


@pytest.mark.parametrize(
    "data", [b"", b"{", b"\xff\xfe", b'{"hook": "\xff"}', b'{"x":' + b"[" * 99999]
)
def test_a_body_that_is_not_json_is_400(service, data):
    assert service.http.post("/cds-services/all-models", data=data).status_code == 400


def test_an_unknown_service_is_404(service):
    assert service.post(call("p"), "no-such-model").status_code == 404


def test_unknown_fields_and_a_prefixed_patient_id_are_fine(service):
    story = demo("lymphoma-high")
    cards = service.cards(f"Patient/{story.id}", prefetch=service.prefetch(story), novel={"a": 1})
    assert assessments(cards)["mcl-emipi"]["patient"] == story.id


def test_nothing_to_say_is_an_empty_list(service):
    story = demo("not-covered")
    assert service.post(call(story.id, prefetch=service.prefetch(story))).json == {"cards": []}


@pytest.mark.parametrize("user", ["Patient/p", "RelatedPerson/r", "https://ehr.example/Patient/p"])
def test_patients_and_relatives_get_no_cards(service, user):
    story = demo("ebola-high")
    context = {"userId": user, "patientId": story.id}
    assert service.cards(story.id, context=context, prefetch=service.prefetch(story)) == []


def leaves(value):
    if isinstance(value, dict | list) and value:
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


@pytest.mark.parametrize("name", sorted(PATIENTS.keys() - {"not-covered"}))
def test_cards_and_their_orders_are_valid(service, name):
    cards = service.cards_for(demo(name))
    assert cards
    assert has_one_card_for_each_question(cards)
    assert not [leaf for leaf in leaves(cards) if leaf in (None, "", [], {})]
    for card in cards:
        assert UUID(card["uuid"])
        assert len(card["summary"]) < 140
        assert card["source"]["label"]
        assert card["source"]["topic"]["code"].isalnum()
        firm = any(found.get("firm") for found in assessments([card]).values())
        assert card["indicator"] == ("warning" if firm else "info")
        assert card.get("selectionBehavior") == ("any" if "suggestions" in card else None)
        for suggestion in card.get("suggestions", ()):
            (action,) = suggestion["actions"]
            order = action["resource"]
            kind = order["resourceType"]
            getattr(import_module(f"fhir.resources.R4B.{kind.lower()}"), kind).model_validate(order)
            assert (action["type"], order["status"]) == ("create", "draft")
            assert order["subject"] == {"reference": f"Patient/{name}"}
            assert order["note"][0]["text"] in action["description"]
            assert not (kind == "MedicationRequest" and suggestion.get("isRecommended"))


def test_strict_clients_can_have_at_most_one():
    service = Service(as_of=TODAY, selection_behavior="at-most-one")
    (card,) = service.cards_for(demo("ebola-incomplete"))
    assert card["selectionBehavior"] == "at-most-one"
    assert sum("isRecommended" in suggestion for suggestion in card["suggestions"]) <= 1
