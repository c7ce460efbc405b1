"""`order-review` as a service: discovery, bad calls, feedback and the records that it keeps."""

import pytest

from cds.store.issued_cards import usage
from cds.web.hooks.epic_sheet import epic_sheet
from tests.signing.drafting import (
    CISPLATIN,
    METABOLIC_PANEL,
    RADIOTHERAPY,
    SERVICE,
    cards_of,
    cervical,
    draft,
    review,
    signing,
)
from tests.support.hooks import TODAY, Service, call, is_unreadable

RT = "rt-lymphopenia"


def listing(service):
    return {each["id"]: each for each in service.http.get("/cds-services").json["services"]}


def ordered():
    story = cervical(counts=False)
    story.order(RADIOTHERAPY, -2)
    return story


def test_discovery_asks_for_the_record_only_if_it_cannot_be_fetched(service, connected):
    assert listing(service)[SERVICE]["hook"] == "order-sign"
    assert {"patient", "conditions"} <= listing(service)[SERVICE]["prefetch"].keys()
    assert "prefetch" not in listing(connected)[SERVICE]
    assert list(listing(Service(discovery=[SERVICE]))) == [SERVICE]


def test_each_service_refuses_the_other_hook(service):
    for body, name in ((call("p"), SERVICE), (signing(), "all-models"), (signing(), RT)):
        reply = service.post(body, name)
        assert reply.status_code == 400
        assert "hook" in reply.text


@pytest.mark.parametrize("drafts", [None, 7, "x", [], {}, draft(RADIOTHERAPY)])
def test_drafts_must_be_a_bundle(service, drafts):
    body = signing()
    body["context"]["draftOrders"] = drafts
    reply = service.post(body, SERVICE)
    assert reply.status_code == 400
    assert "draftOrders" in reply.text


@pytest.mark.parametrize("context", [None, [], {"draftOrders": {"resourceType": "Bundle"}}])
def test_the_rest_of_the_context_is_checked_too(service, context):
    assert service.post(signing() | {"context": context}, SERVICE).status_code == 400


def test_limits(service):
    many = [draft(METABOLIC_PANEL, note=[{"text": "x" * 2000}])] * 999
    assert len(review(service, cervical(), *many, draft(RADIOTHERAPY))) == 1
    assert service.post(signing(*many, *many[:2]), SERVICE).status_code == 413


def test_a_record_that_cannot_be_read_is_told_for_the_started_model_alone(service):
    (card,) = cards_of(service.post(signing(draft(RADIOTHERAPY)), SERVICE))
    assert is_unreadable(card)
    assert "lymphopenia" in card["detail"]
    assert "lymphoma" not in card["detail"]
    strict = Service(unreadable="412")
    assert strict.post(signing(draft(RADIOTHERAPY)), SERVICE).status_code == 412
    assert cards_of(strict.post(signing(draft(METABOLIC_PANEL)), SERVICE)) == []


def test_a_silent_model_is_only_recorded():
    service = Service(as_of=TODAY, silent=[RT])
    assert review(service, cervical(), draft(RADIOTHERAPY)) == []
    assert usage(service.runtime.store)[RT].silent == 1


def test_an_override_hides_only_the_card_of_its_own_hook(database):
    service, story = Service(as_of=TODAY, database=database), ordered()
    story.prescribed(CISPLATIN, -1)
    service.dismiss(*service.cards_for(story))
    assert service.cards_for(story) == []
    (at_signing,) = review(service, story, draft(CISPLATIN))
    service.dismiss(at_signing)
    assert review(service, story, draft(CISPLATIN)) == []

    other = Service(as_of=TODAY)
    other.dismiss(*review(other, story, draft(CISPLATIN)))
    assert len(other.cards_for(story)) == 1


def test_feedback_is_counted_but_an_unsigned_plan_is_not_a_patient_in_the_report():
    service = Service(as_of=TODAY)
    (card,) = review(service, cervical(counts=False), draft(RADIOTHERAPY))
    item = {"card": card["uuid"], "outcome": "accepted", "outcomeTimestamp": "2026-06-15T00:00:00Z"}
    item["acceptedSuggestions"] = [{"id": card["suggestions"][0]["uuid"]}]
    assert service.post({"feedback": [item]}, f"{SERVICE}/feedback").status_code == 200
    figures = usage(service.runtime.store)[RT]
    assert (figures.shown, figures.suggestions, figures.tiers) == (1, {"baseline-count": 1}, {})
    assert f'route="/cds-services/{SERVICE}"' in service.http.get("/metrics").text


def test_the_app_is_linked_only_if_it_would_show_the_same_treatment():
    service = Service(as_of=TODAY, public_url="https://cds.example", app_client_id="app")
    assert "links" not in review(service, cervical(), draft(RADIOTHERAPY))[0]
    assert "links" in review(service, ordered(), draft(CISPLATIN))[0]


def test_the_epic_sheet_covers_it(connected):
    sheet = epic_sheet(list(connected.site.models.values()), connected.runtime.settings)
    for words in (
        "/cds-services/order-review` | order-sign",
        "(23)",
        "Unsigned Order",
        "`rt-order`",
    ):
        assert words in sheet
    assert "### order-review\n\nNone." in sheet
