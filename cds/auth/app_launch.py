"""The app's side of SMART App Launch: the scopes, the authorization request and token requests.

In an *EHR launch* the EHR opens the app with a `launch` value that stands for the open chart. In a
*standalone launch* the user opens the app first, and picks a patient while signing in. A
*ward launch* is either kind with no patient, and asks for the scopes of the user.
"""

import hashlib
import re
import secrets
from base64 import urlsafe_b64encode
from typing import Any
from urllib.parse import quote_plus, urlencode

from msgspec import Struct

from cds.auth.oauth import (
    SmartConfiguration,
    TokenResponse,
    basic_authorization,
    request_json,
    smart_configuration,
)
from cds.chart.resource_types import FETCHED_TYPES, TEXT_TYPES
from cds.fhir.http import Budget
from cds.settings import Ehr

SIGN_IN_TIMEOUT = 10
"""Seconds to wait for an authorization server."""
_REFRESH_SCOPE = "online_access"


class WardChoice(Struct):
    """The rosters that a ward list shows. With neither, it shows whom the watcher knows."""

    patient_list: str | None = None
    group: str | None = None

    @classmethod
    def usual(cls, ehr: Ehr) -> "WardChoice":
        return cls(ehr.patient_list, ehr.group)

    def rosters(self) -> dict[str, str]:
        """By resource type, the name of each."""
        named = {"List": self.patient_list, "Group": self.group}
        return {kind: name for kind, name in named.items() if name}


class Launch(Struct, tag=True):
    """What we remember about a launch while the browser is at the authorization server."""

    ehr: str
    server: str
    configuration: SmartConfiguration
    verifier: str
    """The PKCE secret (RFC 7636), which proves that we are the ones who asked for the code."""
    context: str | None
    """The EHR's `launch` value. A standalone launch has none."""
    scopes: list[str]
    """The `scope` being asked for, followed by the narrower ones to try if it is refused."""
    ward: WardChoice | None = None
    """Set for a ward launch."""


class AppTokens(TokenResponse):
    """The app's access token, and what SMART sends along with it."""

    patient: str | None = None
    id_token: str | None = None
    refresh_token: str | None = None
    appContext: Any = None
    scope: str | None = None
    """What was granted. A server may leave it out if that is what was asked for."""

    def has_scopes_of(self, level: str, launch: Launch) -> bool:
        """Whether any scope of the level `patient` or `user` was granted."""
        granted = (self.scope or launch.scopes[0]).split()
        return any(scope.startswith(f"{level}/") for scope in granted)

    @property
    def patient_id(self) -> str:
        """Some servers send `Patient/123` where SMART says `123`."""
        return (self.patient or "").removeprefix("Patient/")


def begin_launch(
    name: str, ehr: Ehr, server: str, context: str | None, ward: WardChoice | None = None
) -> Launch:
    """Raises FetchError if the server's SMART configuration cannot be read."""
    configuration = smart_configuration(ehr, server, Budget(SIGN_IN_TIMEOUT))
    scopes = _scopes_to_try(ehr, configuration, context, ward)
    return Launch(name, server, configuration, secrets.token_urlsafe(64), context, scopes, ward)


def _scopes_to_try(
    ehr: Ehr, configuration: SmartConfiguration, context: str | None, ward: WardChoice | None
) -> list[str]:
    """Returns values for `scope`, the widest first.

    The first has all that we want. The second leaves out the resource types that the server does
    not list. The next do without reports, notes and locations, and the last without a refresh
    token. Each type is named, since Oracle Health has no wildcards.
    """
    is_v2 = "permission-v2" in configuration.capabilities
    read, write = ("rs", "cu") if is_v2 else ("read", "write")
    level = "user" if ward else "patient"
    launching = ["launch"] if context else [] if ward else ["launch/patient"]
    rosters = [f"user/{kind}.{read}" for kind in ward.rosters()] if ward else []
    places = [f"user/Location.{read}"] if ward else []
    if ehr.app_scope:
        own = launching + [re.sub("^patient/", f"{level}/", s) for s in ehr.app_scope.split()]
        return _distinct([own + rosters + places, own + rosters, own])
    needed = [*launching, "openid", "fhirUser", *rosters]
    needed += [f"{level}/{resource_type}.{read}" for resource_type in FETCHED_TYPES]
    if ehr.write_entries:
        needed.append(f"{level}/Observation.{write}")
    refresh = [_REFRESH_SCOPE] if _may_give_refresh_tokens(configuration) else []
    listed = configuration.of_listed_types(needed)
    with_text = needed + [f"{level}/{kind}.{read}" for kind in TEXT_TYPES] + places
    listed_with_text = configuration.of_listed_types(with_text)
    wider = with_text, listed_with_text, needed, listed
    return _distinct([*(scopes + refresh for scopes in wider), listed_with_text, listed])


def _distinct(attempts: list[list[str]]) -> list[str]:
    return list(dict.fromkeys(" ".join(dict.fromkeys(scopes)) for scopes in attempts))


def _may_give_refresh_tokens(configuration: SmartConfiguration) -> bool:
    """We assume so, unless the server lists its scopes and shows no sign of refresh tokens."""
    listed = configuration.scopes_supported
    if not listed or "permission-online" in configuration.capabilities:
        return True
    # SMART's reference launcher grants `online_access`, but lists only `offline_access`.
    return _REFRESH_SCOPE in listed or "offline_access" in listed


def authorization_url(ehr: Ehr, launch: Launch, redirect_uri: str, state: str) -> str:
    """Returns the address at which the user signs in."""
    digest = hashlib.sha256(launch.verifier.encode()).digest()
    query = {
        "response_type": "code",
        "client_id": ehr.app_client_id,
        "redirect_uri": redirect_uri,
        "state": state,
        "scope": launch.scopes[0],
        "aud": launch.server,
        "code_challenge": urlsafe_b64encode(digest).rstrip(b"=").decode(),
        "code_challenge_method": "S256",
    }
    if launch.context:
        query["launch"] = launch.context
    endpoint = launch.configuration.authorization_endpoint or ""
    return f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}"


def redeem_code(ehr: Ehr, launch: Launch, code: str, redirect_uri: str) -> AppTokens:
    form = {
        "grant_type": "authorization_code",
        "code": code,
        "redirect_uri": redirect_uri,
        "code_verifier": launch.verifier,
    }
    return _request_tokens(ehr, launch.configuration.token_endpoint, form)


def refresh_tokens(ehr: Ehr, endpoint: str, refresh_token: str) -> AppTokens:
    form = {"grant_type": "refresh_token", "refresh_token": refresh_token}
    return _request_tokens(ehr, endpoint, form)


def _request_tokens(ehr: Ehr, endpoint: str, form: dict[str, str]) -> AppTokens:
    client_id, headers = ehr.app_client_id or "", {}
    if ehr.app_client_secret:
        # RFC 6749, section 2.3.1, has both parts URL-encoded first.
        secret = ehr.app_client_secret.get_secret_value()
        headers = basic_authorization(quote_plus(client_id), quote_plus(secret))
    else:
        form = form | {"client_id": client_id}
    return request_json(ehr, endpoint, AppTokens, Budget(SIGN_IN_TIMEOUT), form, headers)
