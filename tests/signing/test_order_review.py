"""`order-review` as a service: discovery, bad calls, feedback and the records that it keeps."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cds.core.errors import UserError
from cds.doctor.setup_checks import examine
from cds.store.card_usage import usage
from cds.web.hooks.epic_sheet import epic_sheet
from tests.signing.drafting import (
    BENDAMUSTINE,
    CISPLATIN,
    METABOLIC_PANEL,
    RADIOTHERAPY,
    SERVICE,
    cards_of,
    cervical,
    draft,
    lymphoma,
    review,
    signing,
    suggested_codes,
)
from tests.support import ROOT, shared
from tests.support.hooks import TODAY, Service, assessments, call, is_unreadable
from tests.support.tokens import PUBLIC_URL, Issuer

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
        "/app/ward/launch",
        "`rt-order`",
    ):
        assert words in sheet
    assert "### order-review\n\nNone." in sheet


def test_the_token_must_be_made_out_to_this_service(tmp_path):
    issuer, path = Issuer(), f"/cds-services/{SERVICE}"
    trust = {issuer.name: issuer.key_file(tmp_path)}
    service = Service(no_auth=False, public_url=PUBLIC_URL, trust=trust, as_of=TODAY)

    def post(order, audience=path):
        return service.post(signing(draft(order)), SERVICE, headers=issuer.headers(audience))

    assert post(METABOLIC_PANEL, "/cds-services/all-models").status_code == 401
    assert cards_of(post(METABOLIC_PANEL)) == []
    # With no protection against replays, only an order that starts a model gets a card.
    with service.runtime.store.writing() as connection:
        connection.exec_driver_sql("DROP TABLE used_tokens")
    assert cards_of(post(METABOLIC_PANEL)) == []
    assert is_unreadable(*cards_of(post(RADIOTHERAPY)))


def test_a_sites_own_order_code_starts_a_model(tmp_path):
    (tmp_path / "orders.csv").write_text("concept,system,code,kind\nrt-order,urn:oid:1.2,7,code\n")
    service = Service(as_of=TODAY, mappings=[tmp_path])
    assert list(assessments(review(service, cervical(), draft(("urn:oid:1.2", "7"))))) == [RT]


def test_released_model_files_load_and_the_doctor_says_that_they_do_not_answer():
    service = Service(models=[ROOT / "tests/released/models"])
    assert SERVICE not in listing(service)
    said = [str(result) for result in examine(service.runtime.settings)]
    assert any("order-review answers for no model" in line for line in said)


def test_a_file_that_removes_an_input_loses_its_baseline_test(tmp_path):
    (tmp_path / "ours.toml").write_text(
        """extend = "mcl-emipi"
        remove = ["inputs.ldh"]
        score.rules = [
          { tier = "high", when = { albumin = "abnormal" } },
          { tier = "low", when = { ki67 = "low" } },
        ]"""
    )
    service = Service(as_of=TODAY, models=[tmp_path], disable=["mcl-mipi"])
    codes = suggested_codes(review(service, lymphoma(), draft(BENDAMUSTINE)))
    assert "1751-7" in codes
    assert "14804-9" not in codes


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('signing.started_by = ["rt-ordr"]', "signing.started_by.*rt-ordr"),
        ('signing.started_by = ["albumin"]', "'albumin' is not an order or a drug"),
        ('[[actions]]\nid = "baseline-count"\nbaseline = ["ldh"]', "baseline-count.*ldh"),
        ('id = "order-review"', "names the service"),
    ],
)
def test_a_mistake_in_a_definition_is_refused(tmp_path, text, named):
    (tmp_path / "ours.toml").write_text(f'extend = "{RT}"\n{text}')
    with pytest.raises(UserError, match=named):
        Service(models=[tmp_path])


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)
_FIELDS = (
    "id authoredOn occurrenceDateTime occurrenceTiming dosageInstruction reasonReference "
    "bodySite intent contained meta subject extension medicationReference"
)


@settings(max_examples=150)
@given(
    st.sampled_from([RADIOTHERAPY, CISPLATIN]),
    st.dictionaries(st.sampled_from(_FIELDS.split()), _JSON, max_size=2),
)
def test_no_damage_to_a_draft_gives_silence_or_a_fault(service, code, damage):
    (card,) = review(service, ordered(), draft(code, **damage))
    assert "The service failed" not in card["detail"]


def test_other_peoples_requests_get_no_card_and_cause_no_search(connected, ehr):
    answered = 0
    for path in sorted(shared("data", "vendors", "cds-hooks").glob("*/*.json")):
        if '"draftOrders"' in (text := path.read_text()):
            body = json.JSONDecoder().raw_decode(text.lstrip())[0]
            body |= {"hook": "order-sign", "fhirServer": ehr.url}
            if "draftOrders" in body.get("context", {}):
                assert cards_of(connected.post(body, SERVICE)) == [], path
                answered += 1
    assert answered >= 5
    assert {seen.kind for seen in ehr.seen} <= {"Medication"}


def test_drafted_cisplatin_outweighs_an_earlier_no(service):
    story = cervical()
    story.order(RADIOTHERAPY, -2)
    story.state("concurrent-chemotherapy", -2, False)
    found = assessments(review(service, story, draft(CISPLATIN)))[RT]
    assert (found["inputs"]["concurrent-chemotherapy"]["value"], found["tier"]) == (True, "high")


def test_a_first_therapy_after_months_of_watching_still_gets_its_card(service):
    story = lymphoma(diagnosed=-120)
    assert service.cards_for(story) == []
    assert review(service, story, draft(BENDAMUSTINE))
