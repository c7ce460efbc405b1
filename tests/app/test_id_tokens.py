"""The `id_token`s of real authorization servers, which differ in how they name issuer and key."""

import pytest

from tests.app.smart import USER, Clinic, words
from tests.support.stories import MCL, lymphoma
from tests.support.tokens import Issuer

ANOTHER = Issuer("another", "RS256", "k2")


def launched(clinic):
    return clinic.http.get(clinic.authorize(), follow_redirects=True)


def unnamed(jwk):
    return {name: value for name, value in jwk.items() if name != "kid"}


@pytest.mark.parametrize(("in_token", "in_key"), [(False, True), (False, False), (True, False)])
def test_an_only_key_needs_no_kid(authority, in_token, in_key):
    authority.header = {} if in_token else {"kid": None}
    key = authority.issuer.jwk()
    authority.keys = [key if in_key else unnamed(key), ANOTHER.jwk() | {"use": "enc"}]
    saved = Clinic(authority, lymphoma()).open(MCL).save({"ki67": "50"})
    assert "Entered by a clinician" in words(saved)


def test_one_of_several_keys_needs_a_kid(authority):
    authority.keys.append(ANOTHER.jwk())
    clinic = Clinic(authority, lymphoma())
    assert launched(clinic).status_code == 200
    authority.header = {"kid": None}
    assert "it has no kid" in words(launched(clinic))


def test_a_token_with_no_kid_is_checked_with_the_key_now_published(authority):
    authority.header, clinic = {"kid": None}, Clinic(authority, lymphoma())
    assert launched(clinic).status_code == 200
    authority.keys = [ANOTHER.jwk()]
    assert launched(clinic).status_code == 403
    authority.signer, authority.claims["iss"] = ANOTHER, authority.issuer.name
    assert launched(clinic).status_code == 200


@pytest.fixture
def tenant(authority):
    """An issuer of the shape in Oracle's OpenID Connect guide."""
    authority.claims["iss"] = f"{authority.ehr.origin}/tenants/t/oidc/idsps/t/"
    return authority.claims["iss"]


@pytest.mark.parametrize("configuration", [{"issuer": None}, {}], ids=["none", "above"])
def test_an_unadvertised_issuer_must_be_listed(authority, tenant, configuration, caplog):
    authority.configuration = configuration
    refusal = launched(Clinic(authority, lymphoma(), app_issuer=tenant.removesuffix("t/")))
    assert refusal.status_code == 403
    for text in (words(refusal), caplog.text):
        assert tenant in text
        assert "app_issuer" in text
    for listed in (tenant, tenant.rstrip("/")):
        clinic = Clinic(authority, app_issuer=["https://other.example", listed])
        assert "Save entries" in launched(clinic).text


def test_keys_are_found_through_a_listed_issuer_and_no_other(authority, tenant, ehr):
    authority.configuration = {"issuer": None, "jwks_uri": None}
    discovery = "/tenants/t/oidc/idsps/t/.well-known/openid-configuration"
    document = {"issuer": tenant, "jwks_uri": f"{ehr.origin}/keys"}
    authority.intercept = lambda seen: seen.target == discovery and (200, document)
    assert launched(Clinic(authority, lymphoma())).status_code == 403
    assert discovery not in [seen.target for seen in ehr.seen]
    clinic = Clinic(authority, app_issuer=tenant)
    assert launched(clinic).status_code == 200
    authority.keys = [ANOTHER.jwk() | {"kid": "k1"}]
    assert launched(clinic).status_code == 403


def test_the_user_may_be_under_the_issuers_address_as_in_epics_example(authority, ehr):
    issuer = authority.claims["iss"] = authority.configuration["issuer"] = f"{ehr.origin}/oauth2"
    authority.claims["fhirUser"] = f"{issuer}/api/FHIR/R4/{USER}"
    clinic = Clinic(authority, lymphoma())
    assert "Save entries" in launched(clinic).text
    authority.claims["fhirUser"] = f"{ehr.origin}/another-tenant/{USER}"
    assert launched(clinic).status_code == 403


def test_keys_that_cannot_be_fetched_give_no_session(authority):
    authority.intercept = lambda seen: seen.target == "/keys" and (503, {})
    assert launched(Clinic(authority, lymphoma())).status_code == 502
