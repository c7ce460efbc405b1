"""Every CDS route needs a fresh JWT from a trusted issuer, made out to that route."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
import requests

from cds.auth import jwks
from cds.web.hooks.discovery import services_of
from tests.support.hooks import TODAY, Service, call, demo, fill, is_unreadable
from tests.support.processes import cds, free_port, running
from tests.support.tokens import PUBLIC_URL, Issuer

DISCOVERY = "/cds-services"
EPIC, OTHER = Issuer("https://epic.example", "RS384"), Issuer("https://other.example")


def guarded(trust, **settings):
    return Service(no_auth=False, public_url=PUBLIC_URL, trust=trust, as_of=TODAY, **settings)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    trust = {issuer.name: issuer.key_file(folder) for issuer in (EPIC, OTHER)}
    return guarded(trust, audience={OTHER.name: "riskhooks"}, cors_origin=["https://ui.example"])


def status(service, token):
    return service.http.get(DISCOVERY, headers={"Authorization": f"Bearer {token}"}).status_code


@pytest.mark.parametrize("issuer", [EPIC, OTHER], ids=["RS384", "ES384"])
def test_a_good_token_is_accepted_once(service, issuer):
    token = issuer.token(DISCOVERY)
    assert [status(service, token), status(service, token)] == [200, 401]


@pytest.mark.parametrize(
    ("audience", "path", "is_accepted"),
    [
        ("/all-models/feedback", "/all-models/feedback", True),
        ("/all-models", "/all-models/feedback", True),
        ("/mcl-emipi", "/all-models/feedback", False),
        ("/all-models/feedback", "/all-models", False),
        ("", "/all-models/feedback", False),
        ("", "/feedback", False),
    ],
)
def test_a_services_url_is_an_audience_for_its_own_feedback(service, audience, path, is_accepted):
    headers = EPIC.headers(DISCOVERY + audience)
    said = {"card": "c", "outcome": "overridden", "outcomeTimestamp": "2024-01-01T00:00:00Z"}
    reply = service.http.post(DISCOVERY + path, json={"feedback": [said]}, headers=headers)
    assert reply.status_code == (200 if is_accepted else 401)


def test_epics_habits_are_accepted(service):
    now = int(time.time())
    token = EPIC.token(DISCOVERY, nbf=now - 300, exp=now + 900, iat=now + 20, sub="client")
    assert status(service, token) == 200
    assert status(service, EPIC.token(DISCOVERY, aud=["x", PUBLIC_URL + DISCOVERY])) == 200


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", ""),
        ("GET", "/"),
        ("POST", "/all-models"),
        ("POST", "/all-models/feedback"),
        ("POST", "/x"),
    ],
)
def test_no_route_answers_without_a_token(service, method, path):
    reply = service.http.open(DISCOVERY + path, method=method, json=call("p"))
    assert (reply.status_code, reply.json) == (401, {"error": "Unauthorized"})


def test_health_needs_no_token(service):
    assert service.http.get("/healthz").status_code == 200


@pytest.mark.parametrize(
    "changes",
    [
        *({name: None} for name in ("iss", "aud", "exp", "iat", "jti")),
        {"iss": "https://stranger.example"},
        {"iss": ["https://epic.example"]},
        {"aud": PUBLIC_URL + "/cds-services/all-models"},
        {"aud": "http://localhost/cds-services"},
        {"aud": "riskhooks"},
        {"exp": 1_000_000_000},
        {"exp": "9999999999"},
        {"exp": float("inf")},
        {"iat": 9_999_999_999},
        {"nbf": 9_999_999_999},
        {"jti": ""},
        {"jti": 7},
        {"header": {"kid": "another"}},
        {"header": {"typ": "at+jwt"}},
        {"header": {"jku": "https://stranger.example/keys"}},
    ],
    ids=str,
)
def test_a_faulty_token_is_refused(service, changes):
    assert status(service, EPIC.token(DISCOVERY, **changes)) == 401


def test_a_fixed_audience_is_accepted_only_from_the_issuer_it_is_set_for(service):
    assert status(service, OTHER.token(DISCOVERY, aud="riskhooks")) == 200


def test_a_key_speaks_only_for_its_own_issuer(service):
    assert status(service, OTHER.token(DISCOVERY, iss=EPIC.name)) == 401


@pytest.mark.parametrize(
    ("declared", "accepted"),
    [({}, ["RS256", "RS384", "PS512"]), ({"alg": "RS384"}, ["RS384"])],
    ids=["no alg", "RS384"],
)
def test_a_key_that_names_its_algorithm_verifies_no_other(tmp_path, declared, accepted):
    signer, path = Issuer(EPIC.name, "RS384"), tmp_path / "keys.json"
    path.write_text(json.dumps({"keys": [signer.jwk() | declared]}))
    service = guarded({signer.name: str(path)})

    def is_accepted(algorithm):
        signer.algorithm = algorithm
        return status(service, signer.token(DISCOVERY)) == 200

    assert list(filter(is_accepted, ["RS256", "RS384", "PS512"])) == accepted


def test_unsigned_symmetric_and_garbled_tokens_are_refused(service):
    claims = jwt.decode(EPIC.token(DISCOVERY), options={"verify_signature": False})
    forged = [
        jwt.encode(claims, None, "none", {"kid": "k1"}),
        jwt.encode(claims, jwt.Key.from_secret(EPIC.jwk()["n"], "HS384"), headers={"kid": "k1"}),
        EPIC.token(DISCOVERY)[:-6] + "AAAAAA",
        "a.b.c",
        "",
    ]
    assert [status(service, token) for token in forged] == [401] * len(forged)


def test_a_refusal_is_logged_without_the_token(service, caplog):
    token = EPIC.token(DISCOVERY, exp=1)
    status(service, token)
    assert "refused a caller" in caplog.text
    assert token.split(".")[1] not in caplog.text


@pytest.fixture
def published(ehr):
    """The key set that the stand-in serves, and a service that trusts it."""
    key_set = {"keys": [{"kty": "oct", "k": "c2VjcmV0", "kid": "k1"}, EPIC.jwk()]}
    ehr.intercept = lambda seen: (200, key_set)
    return key_set, guarded({EPIC.name: f"{ehr.origin}/keys"})


def test_keys_are_cached_and_a_new_one_is_fetched_at_once(ehr, published):
    key_set, service = published
    header = {"jku": f"{ehr.origin}/keys"}
    assert [status(service, EPIC.token(DISCOVERY, header)) for _ in range(3)] == [200] * 3
    assert len(ehr.seen) == 1
    rotated = Issuer(EPIC.name, key_id="k2")
    key_set["keys"] = [rotated.jwk()]
    assert status(service, rotated.token(DISCOVERY)) == 200
    assert status(service, EPIC.token(DISCOVERY)) == 401


def test_unknown_key_ids_cannot_make_us_flood_the_issuer(ehr, published, monkeypatch):
    monkeypatch.setattr(jwks, "_FETCH_EVERY", 3600)
    for number in range(30):
        assert status(published[1], EPIC.token(DISCOVERY, {"kid": f"x{number}"})) == 401
    assert len(ehr.seen) <= 4


def test_known_keys_outlive_an_outage_but_not_their_withdrawal(ehr, published, monkeypatch):
    _, service = published
    assert status(service, EPIC.token(DISCOVERY)) == 200
    monkeypatch.setattr(jwks, "_URL_FRESH_FOR", 0)
    ehr.intercept = lambda seen: (500, b"")
    assert status(service, EPIC.token(DISCOVERY)) == 200
    ehr.intercept = lambda seen: (200, {"keys": []})
    assert status(service, EPIC.token(DISCOVERY)) == 401


def test_a_key_file_rotates_without_a_restart(tmp_path):
    path = tmp_path / "keys.json"
    path.write_text(json.dumps({"keys": [EPIC.jwk()]}))
    service, rotated = guarded({EPIC.name: str(path)}), Issuer(EPIC.name, key_id="k2")
    path.write_text(json.dumps({"keys": [rotated.jwk()]}))
    assert status(service, rotated.token(DISCOVERY)) == 200


def test_replay_is_refused_across_workers_and_restarts(database, tmp_path):
    arguments = ("serve", "--workers", 2, "--database", database, "--public-url", PUBLIC_URL)
    arguments += ("--trust", f"{EPIC.name}={EPIC.key_file(tmp_path)}", "--timezone", "UTC")
    headers = EPIC.headers(DISCOVERY)

    def attempt(url):
        return requests.get(url + DISCOVERY, headers=headers).status_code

    with running(*arguments) as server, ThreadPoolExecutor(12) as pool:
        assert sorted(pool.map(attempt, [server.url] * 24)) == [200] + [401] * 23
    with running(*arguments) as server:
        assert attempt(server.url) == 401


def test_without_replay_protection_a_card_says_so_and_nothing_of_the_patient(database, tmp_path):
    service = guarded({EPIC.name: EPIC.key_file(tmp_path)}, database=database)
    story, path = demo("ebola-high"), f"{DISCOVERY}/all-models"
    templates = services_of(service.site.models.values())["all-models"].plan.prefetch()
    body = call(story.id, prefetch=fill(templates, story.resources, story.id))
    with service.runtime.store.writing() as connection:
        connection.exec_driver_sql("DROP TABLE used_tokens")

    def post(path, token):
        return service.http.post(path, json=body, headers={"Authorization": f"Bearer {token}"})

    reply = post(path, EPIC.token(path))
    (card,) = reply.json["cards"]
    assert is_unreadable(card)
    assert story.id not in reply.text
    assert post(f"{path}/feedback", EPIC.token(f"{path}/feedback")).status_code == 503
    assert post(path, OTHER.token(path)).status_code == 401


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--trust", "iss=keys.json"], "--public-url"),
        (["--trust", "iss=keys.json", "--no-auth"], "not both"),
        (["--trust", "iss", "--public-url", PUBLIC_URL], "ISSUER="),
        (["--trust", "iss=absent.json", "--public-url", PUBLIC_URL], "absent.json"),
        (["--trust", "iss=http://ehr.example/keys", "--public-url", PUBLIC_URL], "HTTPS"),
        (["--no-auth", "--fhir-server", "http://ehr.example/fhir"], "allow_http"),
        (["--no-auth", "--database", "mysql://db/x"], "only SQLite and PostgreSQL"),
    ],
)
def test_serve_does_not_start_on_unsafe_or_broken_settings(arguments, cause):
    done = cds("serve", "--port", free_port(), "--timezone", "UTC", *arguments)
    assert done.returncode == 1
    assert cause in done.stderr


def test_cors_is_for_listed_origins_only_and_covers_errors(service):
    def allowed(http, method, origin):
        reply = http.open("/cds-services/all-models", method=method, headers={"Origin": origin})
        return reply.status_code, reply.headers.get("Access-Control-Allow-Origin")

    assert allowed(service.http, "OPTIONS", "https://ui.example") == (200, "https://ui.example")
    assert allowed(service.http, "POST", "https://ui.example") == (401, "https://ui.example")
    assert allowed(service.http, "OPTIONS", "https://ui.example.evil.example") == (200, None)
    assert allowed(Service().http, "OPTIONS", "https://ui.example") == (200, None)


def test_an_answer_that_is_no_key_set_revokes_nothing(ehr, monkeypatch):
    monkeypatch.setattr(jwks, "_URL_FRESH_FOR", 0)
    ehr.intercept = lambda seen: (200, {"keys": [EPIC.jwk()]})
    service = guarded({EPIC.name: f"{ehr.url}/keys"})
    assert status(service, EPIC.token(DISCOVERY)) == 200
    ehr.intercept = lambda seen: (200, {"message": "down for maintenance"})
    assert status(service, EPIC.token(DISCOVERY)) == 200


def test_emptying_a_key_file_revokes_its_keys(tmp_path, monkeypatch):
    monkeypatch.setattr(jwks, "_FILE_FRESH_FOR", 0)
    service = guarded({EPIC.name: EPIC.key_file(tmp_path)})
    next(tmp_path.iterdir()).write_text('{"keys": []}')
    assert status(service, EPIC.token(DISCOVERY)) == 401
