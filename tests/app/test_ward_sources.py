"""Who is on the ward list, who is kept off it, and what it says when it may be short."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cds.store import watchlist
from cds.store.database import StoreError
from cds.store.tables import watched, watches
from cds.store.work_queue import Turn
from cds.web.smart_app.ward import census, ward_round
from tests.app.smart import USER, words
from tests.app.ward import LIST, Ward, named, patient_list
from tests.support.ehr import outcome, withheld
from tests.support.hooks import assessments, call
from tests.support.stories import MCL, lymphoma, merged

FAILING, REFUSING, EXPIRED = ((status, outcome()) for status in (500, 403, 401))


def three(authority, **settings):
    stories = (named(lymphoma(albumin=2.8), name) for name in ("ann", "bob", "cyd"))
    return Ward(authority, *stories, **settings)


@pytest.fixture
def ward(authority):
    return three(authority)


def watch(ward, *patients, error=None, key=None):
    """Leaves the store as a watcher's search would."""
    key = key or ward.service.runtime.server_keys.of("default", ward.ehr.url).key
    with ward.store.writing() as connection:
        watchlist.register(ward.store, connection, key, "default")
    turn = Turn(**dict.fromkeys(Turn._fields, 0))
    options = {"today": "2026-03-20", "is_baseline": False, "is_roster": False}
    watchlist.search_done(ward.store, key, turn, patients, error, **options)
    return key


@pytest.fixture
def watching(authority):
    ward = three(authority, patient_list=None)
    watch(ward, "ann", "bob", "cyd")
    return ward


def test_a_list_and_a_group_are_joined_without_those_who_have_left(authority):
    ward = three(authority, group="g")
    ward.list["entry"][1:] = [entry | {"deleted": True} for entry in ward.list["entry"][1:]]
    members = [{"entity": {"reference": f"Patient/{name}"}} for name in ("ann", "bob", "cyd")]
    members[1]["inactive"] = True
    members.append({"entity": {"reference": "Practitioner/u1"}})
    ward.ehr.resources.append({"resourceType": "Group", "id": "g", "member": members})
    sheet = ward.sheet()
    assert (sheet.names, sheet.is_incomplete) == (["ANN", "CYD"], False)


def searchset(*resources):
    return 200, {"resourceType": "Bundle", "entry": [{"resource": r} for r in resources]}


def identified(value, *patients):
    return patient_list(*patients, identifier=[{"system": "urn:lists", "value": value}])


@pytest.mark.parametrize(
    ("found", "names", "is_incomplete"),
    [
        ([identified("7", "ann")], ["ANN"], False),
        ([patient_list("ann")], ["ANN"], False),
        ([identified("8", "bob"), identified("7", "ann")], ["ANN"], False),
        ([identified("7", "ann"), identified("7", "cyd")], ["ANN", "CYD"], False),
        ([identified("8", "bob")], [], True),
        ([], [], True),
        ([identified("7", "ann"), withheld("List - Patient List")], ["ANN"], True),
    ],
)
def test_a_list_is_found_by_its_identifier(authority, found, names, is_incomplete):
    ward = three(authority, patient_list="urn:lists|7")
    ward.answer({"List?code=patients&identifier=urn:lists%7C7": searchset(*found)})
    sheet = ward.sheet()
    assert (sheet.names, sheet.is_incomplete) == (names, is_incomplete)


@pytest.mark.parametrize(
    "answer",
    [
        FAILING,
        REFUSING,
        (404, b"<html>"),
        (200, b"<html>"),
        (200, outcome()),
        (200, patient_list(entry="ann")),
        (200, patient_list(emptyReason={"coding": [{"code": "withheld"}]})),
        (200, patient_list("ann", status="retired")),
        (200, patient_list(entry=[{"item": {"reference": "Encounter/1"}}])),
        (200, patient_list(entry=[{"item": {"identifier": {"value": "ANN-77"}}}])),
        (200, patient_list("x" * 2000)),
    ],
)
def test_a_list_that_is_not_read_in_full_is_never_all_clear(ward, answer):
    ward.answer({f"List/{LIST}": answer})
    sheet = ward.sheet()
    assert sheet.is_incomplete
    assert "no patients" not in sheet.text


def test_a_list_that_is_really_empty_says_so(authority):
    sheet = Ward(authority).sheet()
    assert "This list has no patients" in sheet.text
    assert not sheet.is_incomplete


def test_with_no_list_and_no_watcher_the_page_says_what_is_needed(authority):
    assert "must name a List or a Group" in three(authority, patient_list=None).sheet().text


def test_the_watchers_patients_are_those_of_this_server_alone(authority, database):
    ward = three(authority, patient_list=None, database=database)
    watch(ward, "ann")
    watch(ward, "bob", key="https://elsewhere.example/fhir")
    sheet = ward.sheet()
    assert (sheet.names, sheet.is_incomplete) == (["ANN"], False)


@pytest.mark.parametrize("state", [{"error": "it failed"}, {"tried": 1}])
def test_a_watcher_that_has_failed_or_stopped_may_not_know_everyone(watching, state):
    with watching.store.writing() as connection:
        connection.execute(watches.update().values(state))
    sheet = watching.sheet()
    assert (len(sheet.names), sheet.is_incomplete) == (3, True)


def test_the_watchers_patients_stand_in_only_for_the_list_that_it_watches(ward):
    watch(ward, "bob")
    assert ward.sheet("?all=yes").names == ["BOB"]
    ward.answer({"List/": FAILING})
    assert (ward.sheet().names, ward.sheet().is_incomplete) == (["BOB"], True)
    ward.launch(list="east")
    assert (ward.sheet().names, ward.sheet().is_incomplete) == ([], True)


def test_past_the_limit_the_list_says_that_it_is_short(ward, monkeypatch):
    monkeypatch.setattr(census, "MOST_PATIENTS", 2)
    sheet = ward.sheet()
    assert sheet.names == ["ANN", "BOB"]
    assert "There are 3 patients, and only the first 2" in sheet.text


def test_those_whom_the_watcher_found_covered_come_within_the_limit(watching, monkeypatch):
    monkeypatch.setattr(census, "MOST_PATIENTS", 1)
    with watching.store.writing() as connection:
        connection.execute(watched.update().values(tried=1))
        connection.execute(watched.update().filter_by(patient="cyd").values(is_covered=True))
    assert watching.sheet().names == ["CYD"]


def test_out_of_time_the_list_says_that_it_is_short(ward, monkeypatch):
    monkeypatch.setattr(ward_round, "LONGEST_SECONDS", -1)
    assert "Not every record could be read within" in ward.sheet().text


REFUSALS = [REFUSING, EXPIRED, (404, outcome()), (200, outcome(code="suppressed"))]


@pytest.mark.parametrize("source", ["ward", "watching"])
@pytest.mark.parametrize("refusal", REFUSALS)
def test_nothing_of_a_refused_patient_is_shown_fetched_or_audited(request, source, refusal):
    ward = request.getfixturevalue(source)
    ward.list["entry"][1]["item"]["display"] = "Bob"
    ward.answer({"Patient/bob": refusal})
    sheet = ward.sheet()
    assert (sheet.names, sheet.is_incomplete) == (["ANN", "CYD"], False)
    assert "bob" not in words(sheet.reply).lower()
    assert ("1 whom the EHR does not let you see" in sheet.text) == (source == "ward")
    assert [seen.target for seen in ward.ehr.seen if "bob" in seen.target] == ["/fhir/Patient/bob"]
    assert sorted(row["patient"] for row in ward.audited()) == ["ann", "cyd"]


def test_being_refused_everyone_is_no_all_clear(watching):
    watching.answer({"Patient/": REFUSING})
    assert "did not let you see any" in watching.sheet().text


def test_the_services_own_credentials_are_never_used(authority):
    ward = three(authority, username="service", password="secret")
    ward.sheet()
    reads = [seen for seen in ward.ehr.seen if seen.kind in ("List", "Patient", "Observation")]
    assert {seen.headers["Authorization"] for seen in reads} == {
        f"Bearer {token}" for token in authority.tokens
    }


@pytest.mark.parametrize(
    ("failing", "display", "name"),
    [
        ("Observation?patient=bob", None, "BOB"),
        ("Condition?patient=bob", None, "BOB"),
        ("Patient/bob", "Bob B.", "Bob B."),
        ("Patient/bob", None, "Patient 2 on the EHR's list"),
    ],
)
def test_a_record_that_cannot_be_read_is_listed_as_such(ward, failing, display, name):
    ward.list["entry"][1]["item"]["display"] = display
    ward.answer({failing: FAILING})
    sheet = ward.sheet()
    assert sheet.names == ["ANN", "CYD", name]
    assert "could not be read, so risk was not assessed" in sheet.rows[name].risk
    assert "1 whose record could not be read" in sheet.text
    assert MCL in next(row for row in ward.audited() if row["patient"] == "bob")["unread"]


@pytest.mark.parametrize("answers", [{"Patient/bob": FAILING}, {"?patient=bob": REFUSING}])
def test_a_watched_patient_is_not_named_until_the_ehr_has_shown_their_record(watching, answers):
    watching.answer(answers)
    sheet = watching.sheet()
    assert (sheet.names, sheet.is_incomplete) == (["ANN", "CYD"], True)
    assert "bob" not in words(sheet.reply).lower()


def test_an_expired_token_is_not_taken_for_an_empty_ward(ward, authority):
    ward.launch()
    authority.tokens.clear()
    reply = ward.http.get(ward.url)
    assert reply.status_code == 403
    assert "no longer accepts your sign-in" in words(reply)


@pytest.mark.parametrize("last_request", ["Patient/ann", "Patient/bob", "Condition?patient=cyd"])
def test_a_token_that_expires_midway_is_not_taken_for_refusals(
    watching, authority, monkeypatch, last_request
):
    monkeypatch.setattr(ward_round, "PATIENTS_AT_ONCE", 1)
    authority.intercept = lambda seen: last_request in seen.target and authority.tokens.clear()
    assert "no longer accepts your sign-in" in watching.sheet().text


def test_each_view_is_audited_for_each_patient_shown(authority):
    other = named(lymphoma(diagnosed=False), "other")
    ward = Ward(authority, named(lymphoma(albumin=2.8), "ann"), other)
    for _ in range(2):
        assert "Not shown: 1 whom no model covers" in ward.sheet().text
    assert [(row["patient"], row["user"]) for row in ward.audited()] == [("ann", USER)] * 2
    tiers = {each["model"]: each.get("tier") for each in ward.audited()[0]["assessments"]}
    assert tiers[MCL] == "high"


def test_a_row_that_cannot_be_audited_is_not_shown(ward, monkeypatch):
    def fail(*_):
        raise StoreError("full")

    monkeypatch.setattr(ward_round.audit, "record", fail)
    sheet = ward.sheet()
    assert "store is down" in sheet.text
    assert "ANN" not in sheet.source


def test_a_fault_of_ours_costs_only_that_patients_row(ward, monkeypatch):
    usual = ward_round.ward_row
    monkeypatch.setattr(
        ward_round,
        "ward_row",
        lambda seen, m: usual(seen, m) if seen.visit.patient != "bob" else 1 / 0,
    )
    assert ward.sheet().names == ["ANN", "CYD", "Patient 2 on the EHR's list"]


@pytest.mark.parametrize("links", [["replaces"], ["replaced-by"], ["replaces", "replaced-by"]])
@pytest.mark.parametrize("listed", [["old"], ["ann"], ["old", "ann"]])
def test_a_merged_patient_appears_once_with_the_whole_record(authority, links, listed):
    story = named(lymphoma(albumin=2.8), "ann")
    merged(story, story.resources[2:], links)
    ward = Ward(authority, story)
    ward.list.update(patient_list(*listed))
    sheet = ward.sheet()
    assert sheet.names == ["ANN"]
    assert "High" in sheet.rows["ANN"].risk
    assert [row["patient"] for row in ward.audited()] == ["ann"]


def test_too_many_lists_at_once_are_refused_and_each_gives_its_place_back(ward):
    ward.launch()
    open_lists = [ward.http.get(ward.url) for _ in range(ward_round.MOST_VIEWS)]
    assert ward.http.get(ward.url).status_code == 503
    open_lists.pop().close()
    assert len(ward.sheet().names) == 3
    assert len(ward.sheet().names) == 3
    for reply in open_lists:
        reply.close()


def test_a_list_that_hangs_takes_none_of_the_hooks_threads(ward, authority):
    ward.launch()
    runtime, hanging, released = ward.service.runtime, threading.Event(), threading.Event()
    hooks_server = runtime.ehrs.by_name["default"].server(ward.ehr.url)
    hooks_server.pool = ThreadPoolExecutor(1)
    authority.tokens["of-the-hook"] = "cyd"

    def hang(seen):
        if "Condition?patient=ann" in seen.target:
            hanging.set()
            released.wait(30)

    authority.intercept = hang
    body = call("cyd", fhirServer=ward.ehr.url, fhirAuthorization={"access_token": "of-the-hook"})
    with ThreadPoolExecutor(1) as clinician:
        sheet = clinician.submit(ward.sheet)
        assert hanging.wait(30)
        reply = ward.service.app.test_client().post("/cds-services/all-models", json=body)
        released.set()
    assert assessments(reply.json["cards"])[MCL]["tier"] == "high"
    assert len(sheet.result().names) == 3


@pytest.mark.parametrize("seed", range(8))
def test_whatever_fails_a_high_risk_patient_is_shown_or_accounted_for(authority, seed):
    rng = random.Random(seed)
    names = [f"n{number:02}" for number in range(20)]
    ward = Ward(authority, *(named(lymphoma(albumin=2.8), name) for name in names))
    ward.list["entry"] = [
        {"item": {"reference": f"Patient/{name}", "display": name.upper()}} for name in names
    ]
    targets = (
        "/Patient/{}",
        "/Condition?patient={}",
        "/Observation?patient={}",
        "/Encounter?patient={}",
    )
    faults = FAILING, REFUSING, (429, b""), (200, b"{"), (200, outcome())
    answers = {
        rng.choice(targets).format(name): rng.choice(faults) for name in rng.sample(names, 14)
    }
    ward.answer(answers)
    sheet = ward.sheet()
    refused = {name for name in names if answers.get(f"/Patient/{name}") == REFUSING}
    assert sorted(sheet.names) == [name.upper() for name in names if name not in refused]
    assert all(row.risk.startswith(("Warning", "Not read")) for row in sheet.rows.values())
    assert (f"{len(refused)} whom the EHR does not" in sheet.text) == bool(refused)
    assert {row["patient"] for row in ward.audited()} == set(names) - refused
