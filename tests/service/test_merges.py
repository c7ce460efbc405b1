"""A merged patient over HTTP: the whole person's record, or the card that says it is unread."""

from itertools import product

import pytest

from tests.support.ehr import outcome
from tests.support.hooks import TODAY, Service, assessments, demo, fill, is_unreadable
from tests.support.stories import AML, merged

BOTH = ("replaces", "replaced-by")


def split(links=BOTH):
    story = demo("transplant-high")
    merged(story, [r for r in story.resources if r["resourceType"] == "Condition"], links)
    return story


def found_for(service, ehr, patient, **fields):
    cards = service.cards(patient, AML, fhirServer=ehr.url, **fields)
    return "unread" if any(map(is_unreadable, cards)) else assessments(cards).get(AML)


@pytest.mark.parametrize(
    ("links", "opened"),
    list(product([BOTH, ["replaces"], ["replaced-by"]], ["old", None])),
)
def test_either_chart_gives_the_whole_persons_card(connected, ehr, links, opened):
    story = split(links)
    ehr.resources = story.resources
    found = found_for(connected, ehr, opened or story.id)
    assert (found["patient"], found["merged"], found["tier"]) == (story.id, ["old"], "high")


def test_a_link_on_the_retired_record_alone_is_remembered_while_it_lasts(connected, ehr):
    story = split(["replaced-by"])
    ehr.resources = story.resources
    ehr.intercept = lambda seen: (400, outcome()) if "link" in seen.query else None
    found_for(connected, ehr, "old")
    assert found_for(connected, ehr, story.id)["tier"] == "high"
    del story.resources[-1]["link"]
    assert found_for(connected, ehr, story.id) is None


def test_an_inactive_record_finds_the_one_that_replaces_it(connected, ehr):
    story = split(["replaces"])
    story.resources[-1]["active"] = False
    ehr.resources = story.resources
    prefetch = fill(connected.templates(AML), story.resources, "old")
    assert found_for(connected, ehr, "old", prefetch=prefetch)["patient"] == story.id


@pytest.mark.parametrize("is_prefetched", [True, False])
@pytest.mark.parametrize(
    ("status", "is_unread"), [(500, True), (429, True), (400, False), (403, False)]
)
def test_an_inactive_record_is_unread_if_the_search_for_its_replacement_fails(
    connected, ehr, is_prefetched, status, is_unread
):
    story = split(["replaces"])
    story.resources[-1]["active"] = False
    ehr.resources = story.resources
    ehr.intercept = lambda seen: (status, outcome()) if "link" in seen.query else None
    prefetch = fill(connected.templates(AML), story.resources, "old") if is_prefetched else {}
    assert (found_for(connected, ehr, "old", prefetch=prefetch) == "unread") == is_unread


def test_an_active_record_is_scored_though_the_search_by_link_fails(connected, ehr):
    story = demo("transplant-high")
    ehr.resources = story.resources
    ehr.intercept = lambda seen: (500, outcome()) if "link" in seen.query else None
    assert found_for(connected, ehr, story.id)["tier"] == "high"


@pytest.mark.parametrize(("pause", "is_found"), [(0, True), (3600, False)])
def test_a_refused_search_by_link_is_tried_again_after_a_pause(
    connected, ehr, monkeypatch, pause, is_found
):
    monkeypatch.setattr("cds.fhir.identity.PAUSE_SECONDS", pause)
    story = split(["replaced-by"])
    ehr.resources = story.resources
    ehr.intercept = lambda seen: (400, outcome()) if "link" in seen.query else None
    found_for(connected, ehr, story.id)
    ehr.intercept = lambda seen: None
    assert (found_for(connected, ehr, story.id) is not None) == is_found


@pytest.mark.parametrize("kind", ["Patient", "Condition"])
@pytest.mark.parametrize("status", [403, 500])
def test_a_retired_record_that_cannot_be_read_is_never_silence(connected, ehr, kind, status):
    story = split()
    ehr.resources = story.resources
    ehr.intercept = lambda s: (status, outcome()) if s.kind == kind and "old" in s.target else None
    assert found_for(connected, ehr, story.id) == "unread"


def test_a_retired_record_that_the_server_has_deleted_is_empty(connected, ehr):
    story = demo("transplant-high")
    merged(story, [], BOTH)
    ehr.resources = story.resources
    ehr.intercept = lambda seen: (410, outcome()) if "old" in seen.target else None
    assert found_for(connected, ehr, story.id)["tier"] == "high"


def test_with_no_server_prefetch_must_show_that_it_covers_both_ids(service):
    story = split()
    prefetch = service.prefetch(story, AML)
    assert is_unreadable(service.cards(story.id, AML, prefetch=prefetch)[0])
    entries = [{"resource": r} for r in story.resources if r["resourceType"] == "Condition"]
    prefetch["conditions"] = {"resourceType": "Bundle", "type": "searchset", "entry": entries}
    assert assessments(service.cards(story.id, AML, prefetch=prefetch))[AML]["tier"] == "high"


def test_an_override_follows_the_merge(ehr, database):
    service = Service(as_of=TODAY, fhir_server=[ehr.url], database=database)
    old = demo("transplant-high")
    ehr.resources = old.resources
    (card,) = service.cards(old.id, AML, fhirServer=ehr.url)
    item = {"card": card["uuid"], "outcome": "overridden", "outcomeTimestamp": "2026-06-15"}
    item["overrideReason"] = {"reason": {"code": "acknowledged"}}
    service.post({"feedback": [item]}, f"{AML}/feedback")
    link = [{"other": {"reference": f"Patient/{old.id}"}, "type": "replaces"}]
    ehr.resources.append(old.patient | {"id": "new", "link": link})
    assert service.cards("new", AML, fhirServer=ehr.url) == []
    assert service.cards("new", "ebv-reactivation", fhirServer=ehr.url)
