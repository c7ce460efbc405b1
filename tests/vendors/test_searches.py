"""The same answers from servers of every manner."""

from urllib.parse import quote

import pytest

from cds.fhir.stories import coded
from tests.support.ehr import Ehr, epic_issue, outcome, withheld
from tests.support.hooks import assessments, is_unreadable
from tests.support.stories import (
    CISPLATIN,
    MCL,
    RT,
    lymphoma,
    radiotherapy,
    record,
)

REFUSAL = 400, epic_issue("59108", "required", "fatal")
TOKEN = {"access_token": "s3cret"}


def requires(kind, *any_of, answer=REFUSAL):
    return lambda seen: answer if seen.kind == kind and not seen.query.keys() & any_of else None


def refuses(name, answer=REFUSAL):
    return lambda seen: answer if name in seen.query else None


def limits_urls(status):
    return lambda seen: (status, b"") if len(seen.target) > 200 else None


ATHENA = 403, outcome("fatal", "forbidden", details={"text": "a required parameter is missing"})
MANNERS = {
    "requires code or category": [requires("Observation", "code", "category")],
    "requires category": [requires("Observation", "category")],
    "requires a Condition's category": [requires("Condition", "category")],
    "requires intent": [requires("MedicationRequest", "intent", answer=ATHENA)],
    "refuses code": [refuses("code")],
    "refuses code with a 200": [refuses("code", (200, outcome(code="not-supported")))],
    "refuses _count and _sort": [refuses("_count"), refuses("_sort")],
    "refuses all three": [refuses("code"), refuses("_count"), requires("Observation", "category")],
    **{
        f"limits URLs with {status}": [limits_urls(status), requires("Observation", "code")]
        for status in (414, 400, 404)
    },
}
ONLY_BY_CATEGORY = ("requires category", "requires a Condition's category", "refuses all three")


def patient():
    """Has lymphoma, and radiotherapy with cisplatin. What decides comes last, after page one."""
    story = radiotherapy(concurrent_chemotherapy=None, lymphocytes=None)
    story.prescribed(CISPLATIN, 1)
    for day in range(-40, -15):
        record(story, "albumin", day, 4.2)
    story.resources += [r | {"id": f"l{r['id']}"} for r in lymphoma(albumin=2.5).resources[1:]]
    conditions = [r for r in story.resources if r["resourceType"] == "Condition"]
    for condition, name in zip(
        conditions, ["problem-list-item", "encounter-diagnosis"], strict=True
    ):
        condition["category"] = [coded(("category", name))]
    return story


def ask(connected, ehr, name="all-models", **fields):
    ehr.resources = patient().resources
    return connected.cards("p", name, fhirServer=ehr.url, fhirAuthorization=TOKEN, **fields)


def assert_whole(cards, *, has_gap=False):
    found = assessments(cards)
    assert not any(map(is_unreadable, cards))
    assert (found[MCL]["tier"], found[MCL]["inputs"]["albumin"]["value"]) == ("high", 2.5)
    assert found[RT]["inputs"]["concurrent-chemotherapy"]["value"] is True
    assert found[MCL]["firm"]
    assert ("gaps" in found[MCL]) == has_gap


@pytest.mark.parametrize("manner", MANNERS)
def test_manners(connected, ehr, manner):
    rules = MANNERS[manner]
    ehr.intercept = lambda seen: next(filter(None, (rule(seen) for rule in rules)), None)
    for _ in range(2):
        assert_whole(ask(connected, ehr), has_gap=manner in ONLY_BY_CATEGORY)


def test_a_server_that_ignores_parameters_and_pages_by_ten(connected, ehr):
    ehr.page_size = 10
    answer = ehr.answer
    ehr.answer = lambda path, query: answer(path, {"page": query.get("page", 0)})
    assert_whole(ask(connected, ehr))


def test_a_refused_form_is_not_tried_again_and_the_plain_one_is_shared(connected, ehr):
    ehr.intercept = refuses("code")
    ask(connected, ehr)
    ehr.seen.clear()
    assert_whole(ask(connected, ehr))
    assert [seen.kind for seen in ehr.seen].count("Observation") == 1


def test_a_category_that_is_refused_as_withheld_is_not_taken_for_empty(connected, ehr):
    def intercept(seen):
        if seen.query.get("category") == "encounter-diagnosis":
            return 400, withheld("Condition - Encounter Diagnosis")
        return requires("Condition", "category")(seen)

    ehr.intercept = intercept
    (card,) = ask(connected, ehr, MCL)
    assert is_unreadable(card)


def test_a_server_that_refuses_every_form(connected, ehr):
    ehr.intercept = requires("Observation", "_id")
    (card,) = ask(connected, ehr, MCL)
    assert is_unreadable(card)


def relink(ehr, form):
    """Pages by ten, with each next link rewritten."""
    ehr.page_size, answer = 10, ehr.answer

    def rewritten(path, query):
        status, bundle = answer("Observation" if "page" in query else path, query)
        for link in bundle.get("link", ()):
            query_text = link["url"].partition("?")[2]
            link["url"] = form.format(q=query_text, origin=ehr.origin, port=ehr.server_port)
        return status, bundle

    ehr.answer = rewritten


@pytest.mark.parametrize(
    "form",
    [
        "Observation?{q}",
        "?{q}",
        "/fhir/Observation?{q}",
        "/Observation?{q}",
        "{origin}/fhir?{q}",
        "{origin}:{port}/fhir/Observation?{q}",
    ],
)
def test_next_links(connected, ehr, form):
    relink(ehr, form)
    assert_whole(ask(connected, ehr))
    assert any("page" in seen.query for seen in ehr.seen)
    assert all(seen.target.startswith("/fhir") for seen in ehr.seen)


@pytest.mark.parametrize("by", ["next link", "redirect"])
@pytest.mark.parametrize(
    "place",
    [
        "http://127.0.0.1:{other}/fhir/Observation",
        "//127.0.0.1:{other}/fhir/Observation",
        "http://127.0.0.1:{own}@127.0.0.1:{other}/fhir/Observation",
        "http://127.0.0.1:{other}\\@127.0.0.1:{own}/fhir/Observation",
        "http://127.0.0.1:{own}/fhir-admin/Observation",
        "http://127.0.0.1:{own}/fhir/%2e%2e/admin",
        "../admin",
    ],
)
def test_nothing_but_the_listed_server_is_called(connected, ehr, by, place):
    with Ehr() as other:
        url = place.format(own=ehr.server_port, other=other.server_port)
        if by == "redirect":
            ehr.intercept = requires("Observation", answer=(307, b"", {"Location": url}))
        else:
            relink(ehr, url + "?{q}")
        (card,) = ask(connected, ehr, MCL)
        assert is_unreadable(card)
        assert other.seen == []
    assert not any("admin" in seen.target for seen in ehr.seen)


def test_an_unlisted_server_is_not_called(connected):
    with Ehr() as other:
        (card,) = ask(connected, other)
        assert is_unreadable(card)
        assert other.seen == []


def test_a_redirect_within_the_server_is_followed_with_the_token(connected, ehr):
    ehr.intercept = lambda seen: (
        "moved" not in seen.query
        and seen.query
        and (302, b"", {"Location": seen.target + "&moved=1"})
    )
    assert_whole(ask(connected, ehr))
    assert {seen.headers["Authorization"] for seen in ehr.seen} == {"Bearer s3cret"}


@pytest.mark.parametrize(
    "conditions",
    [
        outcome(),
        {"resourceType": "Bundle", "link": [{"relation": "next", "url": "http://ehr.invalid/2"}]},
    ],
)
def test_a_prefetched_value_that_leads_nowhere_is_fetched_afresh(connected, ehr, conditions):
    prefetch = connected.prefetch(patient()) | {"conditions": conditions}
    assert_whole(ask(connected, ehr, prefetch=prefetch))
    assert [seen.kind for seen in ehr.seen] == ["Condition"]


def test_a_missing_key_is_fetched_and_a_null_one_is_not(connected, ehr):
    prefetch = connected.prefetch(patient()) | {"medicationAdministrations": None}
    del prefetch["procedures"]
    assert_whole(ask(connected, ehr, prefetch=prefetch))
    assert [seen.kind for seen in ehr.seen] == ["Procedure"]


def test_wrapped_prefetch_and_a_prefixed_id(service):
    prefetch = service.prefetch(patient())
    wrapped = {k: {"response": {"status": "200 OK"}, "resource": v} for k, v in prefetch.items()}
    assert_whole(service.cards("Patient/p", prefetch=wrapped))


def test_a_long_id_is_encoded_in_urls(connected, ehr):
    name = "e+&=" * 50
    ehr.resources = [
        r | ({"subject": {"reference": f"Patient/{name}"}} if "subject" in r else {"id": name})
        for r in patient().resources
    ]
    assert_whole(connected.cards(name, fhirServer=ehr.url))
    assert all(quote(name) in seen.target for seen in ehr.seen)


def test_cards_have_nothing_empty_and_create_whole_resources(service):
    def values(node):
        yield node
        if isinstance(node, dict | list):
            for inner in node.values() if isinstance(node, dict) else node:
                yield from values(inner)

    cards = service.cards_for(patient())
    assert not any(value in (None, "", [], {}) for value in values(cards))
    actions = [a for card in cards for s in card.get("suggestions", ()) for a in s["actions"]]
    assert actions
    assert all(a["type"] == "create" and a["resource"]["resourceType"] for a in actions)
