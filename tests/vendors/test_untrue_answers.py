"""Searches whose answers look whole and are not. A high-risk patient must never seem low."""

import pytest

from cds.fhir import search_forms
from cds.fhir.stories import LOINC, SNOMED, Story, coded
from tests.support.ehr import outcome
from tests.support.hooks import Service, assessments, is_unreadable
from tests.support.stories import (
    CISPLATIN,
    DAY_ZERO,
    MCL,
    RT,
    lymphoma,
    radiotherapy,
    record,
    transplant,
)
from tests.vendors.conftest import DAY_TEN

ALBUMIN, ASTHMA = "1751-7", (SNOMED, "195967001")
REFUSAL = 400, outcome(code="invalid")
CATEGORY_REQUIRED = 400, outcome(code="required", diagnostics="category is required")


def high():
    """Low by an older albumin and high by the latest, which comes last."""
    story = lymphoma(albumin=None)
    record(story, "albumin", -2, 4.2, id="old")
    record(story, "albumin", -1, 4.2, id="older")
    record(story, "albumin", 0, 2.5, id="deciding")
    return story


def result(story, name):
    return next(r for r in story.resources if r["id"] == name)


def bundle(*entries, total=None, next_url=None):
    entries = [entry if "resource" in entry else {"resource": entry} for entry in entries]
    links = [{"relation": "next", "url": next_url}] if next_url else []
    return {"resourceType": "Bundle", "total": total, "link": links, "entry": entries}


def answer(cards):
    if any(map(is_unreadable, cards)):
        return "unread"
    (found,) = assessments(cards).values() or [{"tier": "silence"}]
    return found.get("tier", "incomplete") + (" with a gap" if "gaps" in found else "")


@pytest.fixture
def ask(connected, ehr):
    def fetched(story, model=MCL):
        ehr.resources = story.resources
        return answer(connected.cards("p", model, fhirServer=ehr.url))

    return fetched


def albumin_key(service):
    return next(key for key, text in service.templates(MCL).items() if ALBUMIN in text)


def serve_albumins(ehr, first, second, totals):
    def intercept(seen):
        if "second" in seen.query:
            return 200, bundle(*second, total=totals[1])
        if ALBUMIN in seen.query.get("code", ""):
            return 200, bundle(*first, total=totals[0], next_url="Observation?second=1")
        return None

    ehr.intercept = intercept


@pytest.mark.parametrize(
    ("second", "beyond_first", "expected"),
    [
        (["older"], (1, 1), "unread"),
        (["older"], (1, None), "unread"),
        ([], (1, 0), "unread"),
        (["older"], (None, None), "unread"),
        (["older", "deciding"], (1, 1), "high"),
        (["deciding"], (None, None), "high"),
    ],
)
def test_pages_that_overlap(ask, ehr, second, beyond_first, expected):
    story = high()
    first = [r for r in story.resources[:-1] if r["resourceType"] == "Observation"]
    totals = [None if more is None else len(first) + more for more in beyond_first]
    serve_albumins(ehr, first, [result(story, name) for name in second], totals)
    assert ask(story) == expected


@pytest.mark.parametrize("is_damaged", [False, True])
@pytest.mark.parametrize("filler", ["repeat", "include", "outcome", "Patient", "Provenance"])
def test_what_is_no_new_match_does_not_make_up_the_total(ask, ehr, service, filler, is_damaged):
    story = high()
    old = result(story, "old")
    extra = {
        "repeat": old,
        "include": {"resource": result(story, "older"), "search": {"mode": "include"}},
        "outcome": {"resource": outcome("information"), "search": {"mode": "outcome"}},
        "Patient": story.patient,
        "Provenance": {"resourceType": "Provenance", "id": "x"},
    }[filler]
    page = bundle(old | {"issued": 1} if is_damaged else old, extra, total=2)
    prefetch = service.prefetch(story, MCL) | {albumin_key(service): page}
    assert answer(service.cards("p", MCL, prefetch=prefetch)) == "unread"
    ehr.intercept = lambda seen: ALBUMIN in seen.query.get("code", "") and (200, page)
    assert ask(story) == "unread"


@pytest.mark.parametrize(("pages_without_count", "expected"), [(True, "high"), (False, "unread")])
def test_a_server_that_takes_count_for_a_limit(ask, ehr, service, pages_without_count, expected):
    story = high()
    copies = [result(story, "old") | {"id": f"c{n}"} for n in range(500)]
    story.resources[1:1] = copies
    ehr.intercept = lambda seen: (
        ALBUMIN in seen.query.get("code", "")
        and ("_count" in seen.query or not pages_without_count)
        and (200, bundle(*copies))
    )
    assert ask(story) == expected
    prefetch = service.prefetch(story, MCL) | {albumin_key(service): bundle(*copies)}
    assert answer(service.cards("p", MCL, prefetch=prefetch)) == "unread"


def asthma(subject):
    return Story("p", DAY_ZERO).condition(ASTHMA, 0, id="stranger", subject=subject)


MRN = {"system": "urn:oid:1.2.3", "value": "1"}


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        ({"reference": "Patient/q"}, "unread"),
        ({"reference": "https://ehr.example/fhir/Patient/q/_history/2"}, "unread"),
        ({"identifier": MRN | {"value": "2"}}, "unread"),
        ({"reference": "https://ehr.example/fhir/Patient/p/_history/2"}, "silence"),
        ({"identifier": MRN}, "silence"),
    ],
)
def test_conditions_that_are_another_patients(ask, ehr, service, subject, expected):
    story, page = high(), bundle(asthma(subject))
    story.patient["identifier"] = [MRN]
    ehr.intercept = lambda seen: seen.kind == "Condition" and (200, page)
    assert ask(story) == expected
    prefetch = service.prefetch(story, MCL) | {"conditions": page}
    assert answer(service.cards("p", MCL, prefetch=prefetch)) == expected


def test_an_answer_that_mixes_patients_is_a_gap(ask, ehr):
    story, stranger = high(), asthma({"reference": "Patient/q"})
    ehr.intercept = lambda s: s.kind == "Condition" and (200, bundle(story.resources[1], stranger))
    assert ask(story) == "high with a gap"
    story.resources[1]["code"] = coded(ASTHMA)
    assert ask(story) == "unread"


@pytest.mark.parametrize("why", ["include", "focus"])
def test_a_donors_result_beside_the_patients_is_no_fault(service, why):
    story = high()
    donors = result(story, "old") | {"id": "d", "subject": {"reference": "Patient/donor"}}
    entry = {
        "include": {"resource": donors, "search": {"mode": "include"}},
        "focus": donors | {"focus": [{"reference": "Patient/p"}]},
    }[why]
    page = bundle(result(story, "deciding"), entry)
    prefetch = service.prefetch(story, MCL) | {albumin_key(service): page}
    assert answer(service.cards("p", MCL, prefetch=prefetch)) == "high"


@pytest.mark.parametrize(
    "reply", [(404, b""), (410, b""), (200, {"resourceType": "Patient", "id": "q"})]
)
def test_a_patient_whom_the_server_does_not_know(ask, ehr, reply):
    ehr.intercept = lambda seen: seen.kind == "Patient" and not seen.query and reply
    assert ask(Story("p", DAY_ZERO)) == "unread"


def test_a_patient_whom_prefetch_does_not_know(service):
    prefetch = service.prefetch(Story("p", DAY_ZERO)) | {"patient": outcome(code="not-found")}
    assert answer(service.cards("p", prefetch=prefetch)) == "unread"


def refuse(ehr, kind, times, reply=REFUSAL):
    left = iter(range(times))
    ehr.intercept = lambda s: s.kind == kind and next(left, None) is not None and reply


@pytest.mark.parametrize(("times", "expected"), [(2, "high"), (3, "unread")])
@pytest.mark.parametrize("reply", [REFUSAL, CATEGORY_REQUIRED])
def test_passing_refusals_hide_nothing_and_are_forgotten(ask, ehr, times, expected, reply):
    refuse(ehr, "Condition", times, reply)
    assert ask(high()) == expected
    assert ask(high()) == "high"


def test_a_plainer_form_is_kept_only_for_a_while(ask, ehr, monkeypatch):
    monkeypatch.setattr(search_forms, "REMEMBERED_SECONDS", 0)
    ehr.intercept = lambda seen: "code" in seen.query and REFUSAL
    assert ask(high()) == "high"
    ehr.intercept = lambda _: None
    ehr.seen.clear()
    assert ask(high()) == "high"
    assert all("code" in seen.query for seen in ehr.seen if seen.kind == "Observation")


@pytest.mark.parametrize(
    ("reply", "expected"), [(CATEGORY_REQUIRED, "silence"), (REFUSAL, "unread")]
)
def test_only_a_server_that_demands_a_category_is_believed_to_have_no_diagnosis(
    ask, ehr, reply, expected
):
    story = Story("p", DAY_ZERO)
    story.condition(ASTHMA, 0, category=[coded(("category", "problem-list-item"))])
    ehr.intercept = lambda seen: seen.kind == "Condition" and "category" not in seen.query and reply
    assert ask(story) == expected


def test_a_result_with_no_category_is_a_gap(ask, ehr):
    story = high()
    del result(story, "deciding")["category"]
    ehr.intercept = lambda seen: (
        seen.kind == "Observation" and "category" not in seen.query and CATEGORY_REQUIRED
    )
    assert ask(story) == "low with a gap"


@pytest.mark.parametrize(
    ("intent", "refusal", "expected"),
    [
        ("filler-order", None, "high"),
        ("order", (400, outcome(diagnostics="Unknown intent")), "high"),
        ("order", REFUSAL, "high with a gap"),
    ],
)
def test_every_intent_together_misses_nothing(ask, ehr, intent, refusal, expected):
    story = radiotherapy(concurrent_chemotherapy=None)
    story.prescribed(CISPLATIN, 1, intent=intent)

    def intercept(seen):
        if seen.kind == "MedicationRequest" and seen.query.get("intent") != "order":
            return refusal if "intent" in seen.query else REFUSAL
        return None

    ehr.intercept = intercept
    assert ask(story, RT) == expected


OID = "urn:oid:2.16.840.1.113883.6.1"


@pytest.mark.parametrize("system", [OID, OID[8:], "https://loinc.org/", "LOINC"])
def test_every_spelling_of_a_system_is_searched_for(ask, service, system):
    story = high()
    result(story, "deciding")["code"] = coded((system, ALBUMIN))
    assert ask(story) == answer(service.cards_for(story, MCL)) == "high"


def test_another_systems_code_of_the_same_number_is_not_used(ask):
    story = high()
    result(story, "deciding")["code"] = coded(("https://lab.example", ALBUMIN))
    assert ask(story) == "low"


def test_a_server_that_needs_a_system_with_each_code_is_asked_under_the_oid_too(ask, ehr):
    story = high()
    result(story, "deciding")["code"] = coded((OID, ALBUMIN))
    ehr.intercept = lambda seen: (
        seen.kind == "Observation"
        and not all("|" in token for token in seen.query.get("code", "").split(","))
        and REFUSAL
    )
    assert ask(story) == "high"


def test_templates_stay_few_and_short(service):
    templates = [t for key, t in service.templates().items() if key != "diagnosticReports"]
    assert len(templates) <= 24
    assert max(map(len, templates)) < 1700
    assert any(f"{LOINC}|{ALBUMIN},{ALBUMIN}" in template for template in templates)


def test_a_site_can_do_without_parameters_that_its_server_mishandles(ehr, tmp_path):
    (tmp_path / "server.toml").write_text('[searches]\nwithout = ["code", "_count"]')
    site = Service(as_of=DAY_TEN, fhir_server=[ehr.url], mappings=[tmp_path], deadline=60)
    ehr.resources = high().resources
    ehr.intercept = lambda s: s.kind != "Patient" and len(s.query) > 1 and (200, bundle())
    assert answer(site.cards("p", MCL, fhirServer=ehr.url)) == "high"
    assert not any("&" in template for template in site.templates().values())


def test_a_total_that_is_each_pages_own_size_proves_nothing(ask, ehr):
    story = high()
    first = [r for r in story.resources[:-1] if r["resourceType"] == "Observation"]
    second = [result(story, "older"), record(story, "albumin", -3, 4.2)]
    serve_albumins(ehr, first, second, [len(first), len(second)])
    assert ask(story) == "unread"


def test_a_strangers_prefetch_is_not_believed_even_where_it_is_empty(connected, ehr):
    story, stranger = transplant(), Story("q", DAY_ZERO)
    stranger.condition(ASTHMA, 0)
    ehr.resources = story.resources
    prefetch = connected.prefetch(stranger) | {"patient": story.patient}
    found = assessments(connected.cards(story.id, prefetch=prefetch, fhirServer=ehr.url))
    assert [assessment["tier"] for assessment in found.values()] == ["high", "high"]
    assert answer(connected.cards(story.id, prefetch=prefetch)) == "unread"


def test_conditions_of_a_group_are_not_the_patients(ask, ehr):
    page = bundle(asthma({"reference": "Group/g"}))
    ehr.intercept = lambda seen: seen.kind == "Condition" and (200, page)
    assert ask(high()) == "unread"


def test_a_server_that_fails_on_a_bare_code_is_asked_with_systems(ask, ehr):
    def is_bare(seen):
        return "code" in seen.query and not all("|" in c for c in seen.query["code"].split(","))

    ehr.intercept = lambda seen: is_bare(seen) and (500, b"")
    assert ask(high()) == "high"
