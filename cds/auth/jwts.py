"""Checks the two kinds of JSON Web Token (JWT) that the service receives.

A CDS client signs a new token for each hook call, which tells us which EHR is calling. An EHR's
authorization server gives the SMART app an OpenID Connect `id_token`, which names the user.
"""

import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import jwt
from msgspec import Struct

from cds.auth.jwks import ALGORITHMS, KeySet, PublicKey, fetch_keys
from cds.auth.oauth import SmartConfiguration, request_json
from cds.chart.references import relative
from cds.fhir.addresses import parse_address
from cds.fhir.http import Budget
from cds.settings import Ehr
from cds.store.sessions import UsedTokens

_CLOCK_AHEAD = 60  # seconds by which an issuer's clock may be ahead of ours
_CLOCK_BEHIND = 5  # and behind ours
_FAR_FUTURE = 2**40  # the latest expiry that we store
_FEEDBACK_URL = re.compile(r"(.*/cds-services/[^/]+)/feedback/?")
_USER = re.compile(r"[A-Za-z]+/[\w.-]{1,256}", re.ASCII)
_QUOTABLE_URL = re.compile(r"https?://[\w.:/%~=-]{1,500}", re.ASCII)


class InvalidToken(Exception):
    """A token cannot be trusted. The message says why, and quotes nothing private from it."""


class _UnverifiedToken:
    """A decoded token. Until it is verified, its contents only say which key to check it with."""

    def __init__(self, text: str) -> None:
        try:
            parts = jwt.decode_complete(text, options={"verify_signature": False})
        except (jwt.PyJWTError, ValueError, RecursionError):
            raise InvalidToken("not a JWT") from None
        self._text = text
        self.header: dict[str, Any] = parts["header"]
        self.issuer: object = parts["payload"].get("iss")
        if self.header.get("alg") not in ALGORITHMS:
            raise InvalidToken("the algorithm is not accepted")

    def verify(
        self, keys: list[PublicKey], audiences: list[str], required: list[str]
    ) -> dict[str, Any]:
        """Returns the claims, if one of `keys` signed the token for one of `audiences`."""
        algorithm, problem = self.header["alg"], "the issuer has no such key"
        for key in keys:
            if algorithm not in key.by_algorithm:
                continue
            try:
                claims = jwt.decode(
                    self._text,
                    key.by_algorithm[algorithm],
                    [algorithm],
                    {"require": required},
                    audience=audiences,
                    leeway=_CLOCK_AHEAD,
                )
            except (jwt.PyJWTError, TypeError, ValueError, OverflowError) as error:
                problem = type(error).__name__
                continue
            # PyJWT has one leeway for both ends, which is too generous for an expiry.
            expiry = claims["exp"]
            if not isinstance(expiry, int | float) or expiry < time.time() - _CLOCK_BEHIND:
                raise InvalidToken("the token has expired")
            return claims
        raise InvalidToken(problem)


class Caller(NamedTuple):
    """A CDS client whose token has been verified."""

    ehr: str
    issuer: str


class TrustedCallers:
    """The CDS clients that the settings list under `trust`."""

    def __init__(self, ehrs: Mapping[str, Ehr], used: UsedTokens) -> None:
        self._used = used
        self._issuers = {
            issuer: (name, ehr, KeySet(ehr, source))
            for name, ehr in ehrs.items()
            for issuer, source in ehr.trust.items()
        }

    def identify(self, authorization: str, url: str) -> Caller:
        """Checks the Authorization header of a call to `url`, and records its token as used.

        Raises InvalidToken, or StoreError if the store cannot say whether it was used before.
        """
        scheme, _, text = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise InvalidToken("no bearer token")
        token = _UnverifiedToken(text.strip())
        issuer, header = token.issuer, token.header
        if not isinstance(issuer, str) or issuer not in self._issuers:
            raise InvalidToken("the issuer is not trusted")
        name, ehr, key_set = self._issuers[issuer]
        # A token may name its own key set in `jku`. We never fetch that: keys come from settings.
        if "jku" in header and header["jku"] not in (key_set.source, *ehr.jku):
            raise InvalidToken("the jku is not listed")
        if str(header.get("typ", "JWT")).upper() != "JWT":
            raise InvalidToken("the typ is not JWT")
        claims = token.verify(
            key_set.find(str(header.get("kid"))),
            _audiences(url, ehr, issuer),
            required=["iss", "aud", "exp", "iat", "jti"],
        )
        if not claims["jti"]:
            raise InvalidToken("the jti is empty")
        if not self._used.is_first_use(issuer, claims["jti"], min(claims["exp"], _FAR_FUTURE)):
            raise InvalidToken("the token was used before")
        return Caller(name, issuer)


def _audiences(url: str, ehr: Ehr, issuer: str) -> list[str]:
    """Returns the values that a token's `aud` may have in a call to `url`."""
    audiences = [url]
    if issuer in ehr.audience:
        audiences.append(ehr.audience[issuer])
    # Epic is configured with one `aud` for a service, and sends it with feedback too.
    if feedback := _FEEDBACK_URL.fullmatch(url):
        audiences.append(feedback[1])
    return audiences


class AppUser(NamedTuple):
    """Who has signed in to the app. The fields are empty if the EHR did not say."""

    reference: str | None = None
    """For example, `Practitioner/12`."""
    issuer: str | None = None
    name: str = ""


class _OpenIdConfiguration(Struct):
    jwks_uri: str


def identify_user(
    id_token: str, ehr: Ehr, configuration: SmartConfiguration, budget: Budget
) -> AppUser:
    """Checks an `id_token`. Raises InvalidToken, or FetchError if its keys cannot be fetched."""
    token = _UnverifiedToken(id_token)
    issuer = _accepted_issuer(token.issuer, ehr, configuration)
    keys = _keys_named(token.header.get("kid"), _issuers_keys(issuer, ehr, configuration, budget))
    claims = token.verify(keys, [ehr.app_client_id or ""], required=["iss", "aud", "exp"])
    user = claims.get("fhirUser")
    if user is None:
        return AppUser()
    if not isinstance(user, str) or not _USER.fullmatch(relative(user)):
        raise InvalidToken("its fhirUser is not a reference")
    # The example in Epic's OAuth 2.0 specification puts the user under the issuer's address.
    if "://" in user and not _is_under(user, [*ehr.fhir_server, issuer]):
        raise InvalidToken("its fhirUser is on another server")
    return AppUser(relative(user), issuer, _claimed_name(claims))


def _claimed_name(claims: Mapping[str, object]) -> str:
    """From the standard claims of OpenID Connect Core, section 5.1."""
    for parts in (["name"], ["given_name", "family_name"]):
        texts = (claims.get(part) for part in parts)
        if name := " ".join(text for text in texts if isinstance(text, str)).strip():
            return name
    return ""


def _accepted_issuer(claimed: object, ehr: Ehr, configuration: SmartConfiguration) -> str:
    """The issuer must be the one that the EHR advertises, or be listed under `app_issuer`.

    Oracle Health needs the setting: it advertises no issuer, or only a prefix of its tokens' `iss`.
    """
    if not isinstance(claimed, str):
        raise InvalidToken("it names no issuer")
    accepted = filter(None, [configuration.issuer, *ehr.app_issuer])
    if claimed.rstrip("/") in (issuer.rstrip("/") for issuer in accepted):
        return claimed
    named = f" {claimed}" if _QUOTABLE_URL.fullmatch(claimed) else ""
    raise InvalidToken(
        f"the EHR does not advertise its issuer{named}. If that is the EHR's own, "
        "whoever runs this service must add it to the setting app_issuer"
    )


def _issuers_keys(
    issuer: str, ehr: Ehr, configuration: SmartConfiguration, budget: Budget
) -> list[PublicKey]:
    """These are fetched at each launch, as a token with no `kid` gives no sign of a new key."""
    url = configuration.jwks_uri
    if not url:
        discovery = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
        url = request_json(ehr, discovery, _OpenIdConfiguration, budget).jwks_uri
    return fetch_keys(ehr, url, budget)


def _keys_named(key_id: str | None, keys: list[PublicKey]) -> list[PublicKey]:
    """OpenID Connect Core, section 10.1, requires a `kid` only where there are several keys."""
    if len(keys) == 1 and (key_id is None or keys[0].id is None):
        return keys
    if key_id is None and keys:
        raise InvalidToken("it has no kid to say which of the issuer's keys signed it")
    return [key for key in keys if key.id == key_id]


def _is_under(url: str, bases: list[str]) -> bool:
    address = parse_address(url)
    if address is None:
        return False
    return any(base.holds(address) for base in map(parse_address, bases) if base)
