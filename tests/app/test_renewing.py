"""Sessions that outlast their access tokens, and servers that refuse a scope."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from cds.store.tables import sessions
from tests.app.smart import CLIENT_ID, Clinic, Tab, sign_in, tier, words
from tests.support.stories import MCL, lymphoma

LIFE = 570


@pytest.fixture
def wait(authority, monkeypatch):
    """Moves the clock on. The EHR then refuses the tokens that have run out."""
    authority.refresh, authority.grant["expires_in"] = "once", LIFE
    real, passed = time.time, []
    monkeypatch.setattr(time, "time", lambda: real() + sum(passed))

    def wait(seconds):
        passed.append(seconds)
        if seconds >= LIFE:
            authority.tokens.clear()

    return wait


def is_refresh(seen):
    return b"grant_type=refresh_token" in seen.body


@pytest.mark.parametrize("refresh", ["once", "rotating"])
def test_a_form_left_open_can_be_saved_for_four_hours(authority, wait, refresh, database, caplog):
    caplog.set_level(logging.DEBUG, "cds")
    authority.refresh = refresh
    clinic = Clinic(authority, lymphoma(), database=database)
    tab = clinic.open(MCL)
    wait(LIFE - 100)
    assert (tier(tab.post({})), authority.refreshes) == ("low", [])
    for _ in range(3):
        wait(4500)
        assert tier(tab.post({})) == "low"
    assert tier(tab.save({"ki67": "50"})) == "high"
    assert [form["client_id"] for form in authority.refreshes] == [CLIENT_ID] * 3
    with clinic.store.reading() as connection:
        visible = f"{connection.execute(select(sessions)).one()._asdict()} {tab.reply.text}"
    visible += str(list(map(vars, caplog.records)))
    assert not [t for t in (*authority.tokens, *authority.refresh_tokens) if t in visible]
    wait(500)
    assert "session has ended" in words(tab.reload())


def test_a_confidential_client_renews_with_its_secret(authority, wait, ehr):
    tab = Clinic(authority, lymphoma(), app_client_secret="s").open(MCL)
    wait(LIFE)
    assert tier(tab.reload()) == "low"
    first, second = (s.headers["Authorization"] for s in ehr.seen if s.target == "/token")
    assert first == second


def test_requests_on_several_workers_use_a_refresh_token_once(authority, wait, database):
    authority.refresh = "rotating"
    workers = [
        Clinic(authority, lymphoma(), database=database),
        Clinic(authority, database=database),
    ]
    tab, together = workers[0].open(MCL), threading.Barrier(6)
    authority.intercept = lambda seen: is_refresh(seen) and time.sleep(0.2)
    wait(LIFE)

    def view(worker):
        browser = worker.service.app.test_client()
        browser._cookies.update(tab.http._cookies)
        together.wait()
        return tier(Tab(browser, tab.url).reply)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(view, workers * 3)) == ["low"] * 6
    assert len(authority.refreshes) == 1


@pytest.mark.parametrize("answer", [(503, {}), (429, {}), (200, b"<html>")])
def test_a_renewal_that_fails_in_passing_keeps_the_session(authority, wait, answer):
    tab = Clinic(authority, lymphoma()).open(MCL)
    authority.intercept = lambda seen: is_refresh(seen) and answer
    wait(LIFE - 30)
    assert tier(tab.post({})) == "low"
    wait(LIFE)
    reply = tab.post({"ki67": "50", "save": "yes"})
    assert (reply.status_code, tier(reply)) == (503, None)
    assert "nothing was read or saved" in words(reply)
    authority.intercept = lambda seen: None
    assert tier(tab.post({})) == "low"
    assert tier(tab.save({"ki67": "50"})) == "high"


def test_a_renewal_cut_short_by_a_crash_is_taken_over(authority, wait, monkeypatch):
    tab = Clinic(authority, lymphoma()).open(MCL)
    wait(LIFE)
    with monkeypatch.context() as patch:
        patch.setattr("cds.web.smart_app.app_session.refresh_tokens", None)
        assert tab.post({}).status_code == 500
    wait(20)
    assert tier(tab.post({})) == "low"


@pytest.mark.parametrize("cause", ["signed out", "another patient", "no refresh token"])
def test_a_session_that_cannot_be_renewed_ends(authority, wait, cause):
    authority.refresh = cause != "no refresh token" and "once"
    tab = Clinic(authority, lymphoma()).open(MCL)
    if cause == "signed out":
        authority.refresh_tokens.clear()
    authority.grant["patient"] = "q" if cause == "another patient" else "p"
    wait(LIFE)
    for _ in range(2):
        assert "session has ended" in words(tab.reload())
    assert len(authority.refreshes) == bool(authority.refresh)


@pytest.mark.parametrize(
    ("configuration", "is_asked"),
    [
        ({}, True),
        ({"scopes_supported": ["launch", "online_access"]}, True),
        ({"scopes_supported": ["launch", "offline_access"]}, True),
        ({"scopes_supported": ["launch"], "capabilities": ["permission-online"]}, True),
        ({"scopes_supported": ["launch"]}, False),
    ],
)
def test_refresh_is_asked_for_unless_the_server_shows_none(authority, configuration, is_asked):
    authority.configuration = configuration
    Clinic(authority).authorize()
    scopes = authority.asked[0]["scope"].split()
    assert ("online_access" in scopes, "offline_access" in scopes) == (is_asked, False)


def launch_through_refusals(clinic):
    reply = clinic.http.get(clinic.authorize())
    while reply.status_code == 302:
        reply = clinic.http.get(sign_in(reply))
    return clinic.http.get(reply.location) if reply.location else reply


def test_a_launch_goes_on_without_a_refresh_scope_that_is_refused(authority):
    authority.refused_scopes = {"online_access"}
    assert tier(launch_through_refusals(Clinic(authority, lymphoma()))) == "low"
    first, *_, last = authority.asked
    assert (first["scope"], last["launch"]) == (f"{last['scope']} online_access", "p")


def test_after_a_refusal_only_the_types_that_the_server_lists_are_asked_for(authority):
    listed = ["patient/Patient.rs", "patient/Observation.rs", "online_access"]
    authority.configuration["scopes_supported"] = listed
    authority.refused_scopes = {"patient/Substance.rs"}
    assert launch_through_refusals(Clinic(authority, lymphoma())).status_code == 200
    assert authority.asked[-1]["scope"].split() == ["launch", "openid", "fhirUser", *listed]


def test_a_site_is_told_to_name_its_scopes_when_ours_are_all_refused(authority):
    authority.refused_scopes = {"patient/Patient.rs"}
    assert "set app_scope" in words(launch_through_refusals(Clinic(authority, lymphoma())))
    clinic = Clinic(authority, app_scope="openid fhirUser user/*.read")
    assert tier(launch_through_refusals(clinic)) == "low"
    assert authority.asked[-1]["scope"] == "launch openid fhirUser user/*.read"


@pytest.mark.parametrize(("lifetime", "is_reused"), [(None, True), (0, False)])
def test_a_sessions_token_is_reused_unless_it_came_expired(authority, lifetime, is_reused):
    authority.refresh, authority.grant["expires_in"] = "once", lifetime
    assert tier(Clinic(authority, lymphoma()).open(MCL).reply) == "low"
    assert (authority.refreshes == []) is is_reused
