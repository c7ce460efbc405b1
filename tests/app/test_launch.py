"""SMART App Launch, and the sessions that it opens."""

import html
import logging
import re
import time
from base64 import b64encode

import pytest
from sqlalchemy import select

from cds.store.tables import sessions
from tests.app.smart import CLIENT_ID, USER, Clinic, Tab, sign_in, tier, words
from tests.support.audit_trail import trail
from tests.support.stories import MCL, lymphoma
from tests.support.tokens import Issuer


@pytest.fixture
def clinic(authority):
    return Clinic(authority, lymphoma())


def test_the_authorization_request_is_as_smart_specifies(clinic, authority):
    assert tier(clinic.open(MCL).reply) == "low"
    (asked,) = authority.asked
    expected = {
        "response_type": "code",
        "client_id": CLIENT_ID,
        "redirect_uri": "https://localhost/app/callback",
        "launch": "p",
        "aud": clinic.ehr.url,
        "code_challenge_method": "S256",
    }
    assert expected.items() <= asked.items()
    assert len(asked["state"]) * 4 >= 122


@pytest.mark.parametrize(
    ("capability", "writes", "expected"),
    [
        ("permission-v1", False, {"read"}),
        ("permission-v1", True, {"read", "write"}),
        ("permission-v2", False, {"rs"}),
        ("permission-v2", True, {"rs", "cu"}),
    ],
)
def test_scopes_follow_the_advertised_version(authority, capability, writes, expected):
    authority.capabilities = [capability]
    Clinic(authority, write_entries=writes).authorize()
    scopes = authority.asked[0]["scope"].split()
    assert {"launch", "openid", "fhirUser"} <= set(scopes)
    assert {s.split(".")[1] for s in scopes if s.startswith("patient/Observation.")} == expected


def test_a_standalone_launch_asks_for_a_patient(clinic, authority):
    assert "/app/launch?iss=" in clinic.http.get("/app/").text
    assert tier(clinic.open(None, patient=None).reply) == "low"
    assert "launch/patient" in authority.asked[0]["scope"].split()


def test_a_confidential_client_sends_its_secret(authority):
    Clinic(authority, lymphoma(), app_client_secret="s:1").open(MCL)
    (exchange,) = [seen for seen in authority.ehr.seen if seen.target == "/token"]
    assert exchange.headers["Authorization"] == f"Basic {b64encode(b'risk-app:s%3A1').decode()}"


def test_only_a_listed_server_of_a_registered_ehr_may_launch(authority, ehr):
    unlisted = Clinic(authority).http.get(f"/app/launch?iss={ehr.origin}/other&launch=p")
    unregistered = Clinic(authority, app_client_id=None).http.get(f"/app/launch?iss={ehr.url}")
    assert unlisted.status_code == unregistered.status_code == 403
    assert not ehr.seen


def test_state_works_once_and_only_in_the_browser_that_began(clinic):
    callback = clinic.authorize()
    assert clinic.service.app.test_client().get(callback).status_code == 400
    cookies = {"Cookie": "; ".join(f"{c.key}={c.value}" for c in clinic.http._cookies.values())}
    same_browser = clinic.service.app.test_client(use_cookies=False)
    assert same_browser.get(callback, headers=cookies).status_code == 303
    assert same_browser.get(callback, headers=cookies).status_code == 400


@pytest.mark.parametrize("keeps_cookies", [True, False])
def test_a_frame_without_cookies_offers_a_window_and_spares_the_launch(clinic, keeps_cookies):
    browser = clinic.service.app.test_client(use_cookies=keeps_cookies)
    query, framed = {"iss": clinic.ehr.url, "launch": "p"}, {"Sec-Fetch-Dest": "iframe"}
    reply = browser.get("/app/launch", query_string=query, headers=framed)
    reply = browser.get(reply.location, headers=framed)
    if not keeps_cookies:
        assert not clinic.ehr.seen
        (link,) = re.findall(r'href="([^"]*)" target="_blank"', reply.text)
        browser = clinic.http
        reply = browser.get(html.unescape(link), headers={"Sec-Fetch-Dest": "document"})
    assert tier(browser.get(sign_in(reply), follow_redirects=True)) == "low"
    assert clinic.authority.asked[0]["launch"] == "p"


@pytest.mark.parametrize(
    "claims",
    [
        {"aud": "another-app"},
        {"iss": "https://other.example"},
        {"exp": 1000},
        {"fhirUser": "https://other.example/fhir/Practitioner/u1"},
        {"fhirUser": ["Practitioner/u1"]},
        {"fhirUser": "Patient/p"},
        {"fhirUser": "RelatedPerson/r"},
    ],
)
def test_a_doubtful_token_a_patient_or_a_relative_gets_no_session(clinic, authority, claims):
    authority.claims |= claims
    reply = clinic.http.get(clinic.authorize())
    assert (reply.status_code, reply.mimetype, tier(reply)) == (403, "text/html", None)


def test_an_id_token_signed_by_another_key_is_refused(clinic, authority):
    authority.signer = Issuer(authority.issuer.name, "RS256")
    authority.signer.key = Issuer("another", "RS256").key
    assert clinic.http.get(clinic.authorize()).status_code == 403


def test_an_absolute_role_on_the_same_server_may_save(clinic, authority):
    authority.claims["fhirUser"] = f"{clinic.ehr.url}/PractitionerRole/r1"
    assert "Entered by a clinician" in words(clinic.open(MCL).save({"ki67": "50"}))


def test_an_unnamed_user_may_only_look_and_only_from_the_ehr(clinic, authority):
    authority.grant["id_token"] = None
    tab = clinic.open(MCL)
    assert "Save entries" not in tab.reply.text
    assert tier(tab.post({"ki67": "50"})) == "high"
    assert tab.save({"ki67": "50"}).status_code == 403
    assert tier(tab.reply) == "low"
    assert clinic.http.get(clinic.authorize(patient=None)).status_code == 403


@pytest.mark.parametrize("patient", ["..", "p/../q"])
def test_a_grants_patient_must_be_an_id(clinic, authority, patient):
    authority.grant["patient"] = patient
    assert "did not say which patient" in words(clinic.http.get(clinic.authorize()))


def test_a_refusal_or_a_failure_at_the_ehr_is_explained(clinic, authority):
    denied = clinic.authorize().replace("code=", "error=access_denied&x=")
    assert "did not grant access" in words(clinic.http.get(denied))
    authority.intercept = lambda seen: seen.target == "/token" and (500, {})
    assert "did not complete the sign-in" in words(clinic.http.get(clinic.authorize()))


def test_a_session_is_private_to_its_browser_and_expires(authority, database, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    authority.grant["expires_in"] = 600
    clinic = Clinic(authority, lymphoma(), database=database)
    tab = clinic.open(MCL)
    with clinic.store.reading() as connection:
        visible = f"{connection.execute(select(sessions)).one()._asdict()} {tab.url}"
    visible += str(list(map(vars, caplog.records)))
    (cookie,) = clinic.http._cookies.values()
    assert cookie.http_only
    for secret in (*authority.tokens, cookie.value.strip('"')):
        assert secret not in visible + tab.reply.text
    assert Tab(clinic.service.app.test_client(), tab.url).reply.status_code == 403
    assert tier(tab.reload()) == "low"
    later = time.time() + 601
    monkeypatch.setattr(time, "time", lambda: later)
    assert "session has ended" in words(tab.reload())


def test_a_view_is_audited(clinic):
    clinic.open(MCL)
    (row,) = trail(clinic.store)
    assert (row["action"], row["user"], row["patient"]) == ("view", USER, "p")


def test_every_page_has_a_strict_policy_and_is_never_cached(authority, ehr):
    clinic = Clinic(
        authority, lymphoma(), cors_origin="https://a.example", frame_ancestor="https://b.example"
    )
    paths = ["/app/", f"/app/calculator/{MCL}", f"/app/models/{MCL}", "/app/nothing"]
    for reply in (clinic.open(MCL).reply, *map(clinic.http.get, paths)):
        parts = map(str.split, reply.headers["Content-Security-Policy"].split(";"))
        policy = {name: set(sources) for name, *sources in parts}
        framers = {"'self'", ehr.origin, "https://a.example", "https://b.example"}
        assert policy.pop("frame-ancestors") == framers
        assert set().union(*policy.values()) == {"'self'", "'none'"}
        assert (reply.mimetype, reply.headers["Cache-Control"]) == ("text/html", "no-store")
        assert "style=" not in reply.text


def test_links_and_cookies_keep_a_proxys_prefix(authority):
    clinic = Clinic(authority, public_url="https://cds.example/risk")
    assert 'href="/risk/app/static/app.css"' in clinic.http.get("/app/").text
    leaving = clinic.http.get("/app/launch", query_string={"iss": clinic.ehr.url})
    assert "Path=/risk/app/callback" in leaving.headers["Set-Cookie"]
