"""Checks the JWT that a CDS client sends with each call."""

import re
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jwt

from cds.access.keys import ALGORITHMS, KeySet
from cds.settings import Ehr
from cds.store.replay import UsedTokens

_CLOCK_AHEAD = 60  # seconds by which an issuer's clock may lead ours
_CLOCK_BEHIND = 5
_FAR_FUTURE = 2**40
_FEEDBACK = re.compile(r"(.*/cds-services/[^/]+)/feedback/?")


class Refused(Exception):
    """The message says why, for the log. It quotes nothing private from the token."""


def unverified(token: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """A token's header and claims, which only say whose key to check it with."""
    try:
        parts = jwt.decode_complete(token, options={"verify_signature": False})
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise Refused("not a JWT") from None
    return parts["header"], parts["payload"]


def verified(
    token: str,
    header: Mapping[str, Any],
    keys_for: Callable[[str], list[jwt.Key]],
    audiences: list[str],
    required: list[str],
) -> dict[str, Any]:
    """The token's claims. `keys_for` gives the keys that may have signed it, by algorithm."""
    algorithm = header.get("alg")
    if algorithm not in ALGORITHMS:
        raise Refused("the algorithm is not accepted")
    problem = "the issuer has no such key"
    for key in keys_for(algorithm):
        try:
            claims = jwt.decode(
                token,
                key,
                [algorithm],
                {"require": required},
                audience=audiences,
                leeway=_CLOCK_AHEAD,
            )
        except (jwt.PyJWTError, TypeError, ValueError, OverflowError) as error:
            problem = type(error).__name__
            continue
        if (
            not isinstance(claims["exp"], int | float)
            or claims["exp"] < time.time() - _CLOCK_BEHIND
        ):
            raise Refused("the token has expired")
        return claims
    raise Refused(problem)


class Callers:
    def __init__(self, ehrs: Mapping[str, Ehr], used: UsedTokens) -> None:
        self._used = used
        self._issuers = {
            issuer: (name, ehr, KeySet(ehr, source))
            for name, ehr in ehrs.items()
            for issuer, source in ehr.trust.items()
        }

    def identify(self, authorization: str, url: str) -> tuple[str, str]:
        """The caller's EHR and issuer. Raises StoreError if replay cannot be ruled out."""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise Refused("no bearer token")
        header, claims = unverified(token.strip())
        issuer = claims.get("iss")
        if not isinstance(issuer, str) or issuer not in self._issuers:
            raise Refused("the issuer is not trusted")
        name, ehr, keys = self._issuers[issuer]
        # Keys always come from the settings. A `jku` is never fetched, and must be listed.
        if "jku" in header and header["jku"] not in (keys.source, *ehr.jku):
            raise Refused("the jku is not listed")
        if str(header.get("typ", "JWT")).upper() != "JWT":
            raise Refused("the typ is not JWT")
        audiences = [url, *([ehr.audience[issuer]] if issuer in ehr.audience else ())]
        # Epic's `aud` is one value, entered by hand for a service and its feedback alike.
        if feedback := _FEEDBACK.fullmatch(url):
            audiences.append(feedback[1])
        keys_for = partial(keys.find, str(header.get("kid")))
        claims = verified(
            token.strip(), header, keys_for, audiences, ["iss", "aud", "exp", "iat", "jti"]
        )
        if not claims["jti"]:
            raise Refused("the jti is empty")
        if not self._used.is_first_use(issuer, claims["jti"], min(claims["exp"], _FAR_FUTURE)):
            raise Refused("the token was used before")
        return name, issuer
