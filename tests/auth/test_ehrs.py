"""Each issuer reaches only its own servers, and our own credentials serve only known callers."""

import json
import time
from urllib.parse import parse_qsl

import jwt
import pytest
from cryptography.hazmat.primitives import serialization

from cds.core.errors import UserError
from cds.settings import Settings, load_settings
from tests.support.ehr import Ehr
from tests.support.hooks import TODAY, Service, assessments, call, demo, is_unreadable
from tests.support.tokens import PUBLIC_URL, Issuer

NORTH, SOUTH = Issuer("https://north.example"), Issuer("https://south.example")
STORY = demo("radiotherapy-high")


def cards(service, issuer, **fields):
    headers = issuer.headers() if issuer else {}
    return service.post(call(STORY.id, **fields), headers=headers).json["cards"]


def test_an_issuer_cannot_reach_another_ehrs_server(ehr, tmp_path):
    with Ehr() as south:
        ehr.resources = south.resources = STORY.resources
        ehrs = {
            name: {"fhir_server": [server.url], "trust": {issuer.name: issuer.key_file(tmp_path)}}
            for name, server, issuer in (("north", ehr, NORTH), ("south", south, SOUTH))
        }
        service = Service(no_auth=False, public_url=PUBLIC_URL, as_of=TODAY, ehr=ehrs)
        assert all(map(is_unreadable, cards(service, NORTH, fhirServer=south.url)))
        assert ehr.seen == south.seen == []
        assert assessments(cards(service, SOUTH, fhirServer=south.url + "/"))


def test_the_settings_file_names_each_ehr(tmp_path):
    config = tmp_path / "cds.toml"
    config.write_text(
        '[ehr.north]\nfhir-server = "http://fhir.north.example/r4"\n'
        'allow-http = ["http://fhir.north.example"]\ntrust = { "https://n" = "n.json" }\n'
        '[ehr.south]\ntrust = ["https://s=https://s/keys?v=2"]\n'
    )
    ehrs = load_settings(config, {}).ehrs()
    assert list(ehrs) == ["north", "south"]
    assert ehrs["south"].trust == {"https://s": "https://s/keys?v=2"}
    with pytest.raises(UserError, match="group belongs to one EHR"):
        load_settings(config, {"group": "ward-7"})
    with pytest.raises(UserError, match="trusted by two EHRs"):
        load_settings(config, {"trust": ["https://n=other.json"]})


def test_lists_can_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("CDS_FHIR_SERVER", "https://a.example/fhir/, https://b.example")
    monkeypatch.setenv("CDS_TRUST", '["https://a=a.json"]')
    assert Settings().fhir_server == ["https://a.example/fhir", "https://b.example"]
    assert Settings().trust == {"https://a": "a.json"}


class AuthorizationServer:
    """Grants a token for a valid assertion, and admits only the latest token to the record."""

    def __init__(self, ehr, client):
        self.url, self.client, self.assertions, self.lifetime = (
            f"{ehr.origin}/token",
            client,
            [],
            300,
        )
        self.valid = None
        ehr.resources, ehr.intercept = STORY.resources, self.intercept

    def intercept(self, seen):
        if seen.target.endswith("/.well-known/smart-configuration"):
            return 200, {"token_endpoint": self.url}
        if seen.method == "GET":
            return (
                None if seen.headers.get("Authorization") == f"Bearer {self.valid}" else (401, b"")
            )
        form = dict(parse_qsl(seen.body.decode()))
        assert form["grant_type"] == "client_credentials"
        assert form["client_assertion_type"].endswith("client-assertion-type:jwt-bearer")
        assert "system/Observation.read" in form["scope"]
        key = jwt.Key.load(self.client.key.public_key(), self.client.algorithm)
        self.assertions.append(
            jwt.decode_complete(form["client_assertion"], key, audience=self.url)
        )
        self.valid = f"token-{len(self.assertions)}"
        return 200, {
            "access_token": self.valid,
            "token_type": "bearer",
            "expires_in": self.lifetime,
        }


@pytest.fixture(params=["ES384 as JWK", "RS384 as PEM"])
def backend(request, ehr, tmp_path):
    client, path = Issuer("us", request.param[:5]), tmp_path / "client.key"
    settings = {"as_of": TODAY, "fhir_server": [ehr.url], "client_id": "us", "client_key": path}
    if request.param.endswith("JWK"):
        path.write_text(json.dumps(client.jwk(private=True)))
    else:
        encoding = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        path.write_bytes(client.key.private_bytes(*encoding, serialization.NoEncryption()))
        settings["client_key_id"] = "k1"
    trust = {
        "no_auth": False,
        "public_url": PUBLIC_URL,
        "trust": {NORTH.name: NORTH.key_file(tmp_path)},
    }
    return AuthorizationServer(ehr, client), Service(**settings, **trust), settings


def test_a_call_with_no_token_is_served_with_ours(ehr, backend):
    server, service, _ = backend
    assert assessments(cards(service, NORTH, fhirServer=ehr.url))
    assert assessments(cards(service, NORTH))
    (assertion,) = server.assertions
    claims = assertion["payload"]
    assert (claims["iss"], claims["sub"], assertion["header"]["kid"]) == ("us", "us", "k1")
    assert claims["jti"]
    assert claims["exp"] <= time.time() + 300


def test_a_revoked_token_is_renewed_with_a_new_assertion(ehr, backend):
    server, service, _ = backend
    cards(service, NORTH)
    server.valid = "revoked"
    assert assessments(cards(service, NORTH))
    assert len({assertion["payload"]["jti"] for assertion in server.assertions}) == 2


def test_a_callers_own_token_is_never_replaced_by_ours(ehr, backend):
    server, service, _ = backend
    (card,) = cards(
        service, NORTH, fhirServer=ehr.url, fhirAuthorization={"access_token": "narrow"}
    )
    assert is_unreadable(card)
    assert server.assertions == []


def test_an_unauthenticated_caller_never_gets_our_credentials(ehr, backend):
    server, _, settings = backend
    (card,) = cards(Service(**settings), None, fhirServer=ehr.url)
    assert is_unreadable(card)
    assert server.assertions == []


def test_a_refused_assertion_is_a_card(ehr, backend):
    ehr.intercept = lambda seen: (400, {"error": "invalid_client"})
    (card,) = cards(backend[1], NORTH)
    assert "authorization failed" in card["detail"]


@pytest.mark.parametrize("lists_its_types", [True, False])
def test_refused_scopes_give_way_to_those_that_the_server_lists(ehr, backend, lists_its_types):
    server, service, _ = backend
    kinds = ("Patient", "Condition", "Procedure", "Observation") if lists_its_types else ()
    listed = {"token_endpoint": server.url, "scopes_supported": [f"system/{k}.read" for k in kinds]}

    def intercept(seen):
        if b"Substance" in seen.body:
            return 400, {"error": "invalid_scope"}
        return (200, listed) if "well-known" in seen.target else server.intercept(seen)

    ehr.intercept = intercept
    (card,) = cards(service, NORTH)
    assert bool(assessments([card])) == lists_its_types
    assert ("client_scope" in card["detail"].replace("\\", "")) != lists_its_types


@pytest.mark.parametrize(("lifetime", "is_reused"), [(None, True), (0, False)])
def test_our_token_is_reused_unless_it_came_expired(ehr, backend, lifetime, is_reused):
    server, service, _ = backend
    server.lifetime = lifetime
    cards(service, NORTH)
    assert (len(server.assertions) == 1) is is_reused
