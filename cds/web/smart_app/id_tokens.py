"""Checks an OpenID Connect `id_token`, to learn who has launched the app."""

import re
from typing import Any, NamedTuple

import jwt
from msgspec import Struct

from cds.access.callers import Refused, unverified, verified
from cds.access.documents import SmartConfiguration, exchange
from cds.access.keys import signing_keys
from cds.chart.references import relative
from cds.fhir.addresses import parse_address
from cds.fhir.http import Budget
from cds.settings import Ehr

_USER = re.compile(r"[A-Za-z]+/[\w.-]{1,256}", re.ASCII)
_QUOTABLE_URL = re.compile(r"https?://[\w.:/%~=-]{1,500}", re.ASCII)


class SignedIn(NamedTuple):
    user: str | None = None
    """As `Type/id`. None when the EHR did not say who it is."""
    issuer: str | None = None


class _OpenIdConfiguration(Struct):
    jwks_uri: str


class _PublishedKeys(Struct):
    keys: list[Any]


def signed_in(
    id_token: str, ehr: Ehr, configuration: SmartConfiguration, budget: Budget
) -> SignedIn:
    """Raises Refused for a token that cannot be trusted, and FetchError if its keys are not had."""
    header, claims = unverified(id_token)
    issuer = _accepted_issuer(claims.get("iss"), ehr, configuration)
    keys = _keys_named(header.get("kid"), _published_keys(issuer, ehr, configuration, budget))
    claims = verified(
        id_token,
        header,
        lambda algorithm: [key for key in keys if key.algorithm_name == algorithm],
        [ehr.app_client_id or ""],
        ["iss", "aud", "exp"],
    )
    user = claims.get("fhirUser")
    if user is None:
        return SignedIn()
    if not isinstance(user, str) or not _USER.fullmatch(relative(user)):
        raise Refused("its fhirUser is not a reference")
    if "://" in user:
        # The example in Epic's OAuth 2.0 specification puts the user under the issuer's address.
        home, bases = parse_address(user), map(parse_address, [*ehr.fhir_server, issuer])
        if not (home and any(base and base.holds(home) for base in bases)):
            raise Refused("its fhirUser is on another server")
    return SignedIn(relative(user), issuer)


def _accepted_issuer(claimed: object, ehr: Ehr, configuration: SmartConfiguration) -> str:
    """Oracle advertises no issuer, or one that its tokens' `iss` lies below, so a site lists it."""
    if not isinstance(claimed, str):
        raise Refused("it names no issuer")
    accepted = filter(None, [configuration.issuer, *ehr.app_issuer])
    if claimed.rstrip("/") in (issuer.rstrip("/") for issuer in accepted):
        return claimed
    named = f" {claimed}" if _QUOTABLE_URL.fullmatch(claimed) else ""
    raise Refused(
        f"the EHR does not advertise its issuer{named}. If that is the EHR's own, "
        "whoever runs this service must add it to the setting app_issuer"
    )


def _published_keys(
    issuer: str, ehr: Ehr, configuration: SmartConfiguration, budget: Budget
) -> list[Any]:
    """Fetched at each launch: a token with no `kid` gives no sign that the key has changed."""
    source = configuration.jwks_uri
    if not source:
        discovery = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
        source = exchange(ehr, discovery, _OpenIdConfiguration, budget).jwks_uri
    return exchange(ehr, source, _PublishedKeys, budget).keys


def _keys_named(key_id: str | None, published: list[Any]) -> list[jwt.Key]:
    """OpenID Connect Core, section 10.1, needs a `kid` only where there are several keys."""
    keys = list(signing_keys(published))
    if len(keys) == 1 and None in (key_id, keys[0][0]):
        return keys[0][1]
    if key_id is None and keys:
        raise Refused("it has no kid to say which of the issuer's keys signed it")
    return [key for name, bound in keys if name == key_id for key in bound]
