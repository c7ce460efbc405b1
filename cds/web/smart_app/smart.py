"""SMART App Launch: the authorization request, and the requests for tokens."""

import hashlib
from base64 import b64encode, urlsafe_b64encode
from typing import Any
from urllib.parse import quote_plus, urlencode

from msgspec import Struct

from cds.access.documents import SmartConfiguration, exchange
from cds.fhir.http import Budget
from cds.settings import Ehr

PATIENCE = 10
"""Seconds to wait for an authorization server."""


class Launch(Struct, tag=True):
    """What is remembered while the browser is at the authorization server."""

    ehr: str
    server: str
    configuration: SmartConfiguration
    verifier: str
    context: str | None
    """The EHR's `launch` value. A standalone launch has none."""
    scopes: list[str]
    """The `scope` being asked for, and then those to try if it is refused."""


class Grant(Struct):
    access_token: str
    expires_in: float | None = None
    patient: str | None = None
    id_token: str | None = None
    refresh_token: str | None = None
    appContext: Any = None


class Renewal(Struct):
    """How and when a session gets its next access token."""

    refresh_token: str
    endpoint: str
    due: float
    token_expires: float
    claimed_until: float = 0
    """While one request is renewing the token, no other may."""


class Session(Struct, tag=True):
    ehr: str
    server: str
    patient: str
    token: str
    user: str | None
    """None when the EHR did not say who it is."""
    issuer: str | None
    renewal: Renewal | None = None


def is_clinician(user: str | None) -> bool:
    return (user or "").startswith(("Practitioner/", "PractitionerRole/"))


def authorization_url(ehr: Ehr, launch: Launch, redirect_uri: str, state: str) -> str:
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


def redeem(ehr: Ehr, launch: Launch, code: str, redirect_uri: str) -> Grant:
    form = {"grant_type": "authorization_code", "code": code, "redirect_uri": redirect_uri}
    form["code_verifier"] = launch.verifier
    return _ask_for_token(ehr, launch.configuration.token_endpoint, form)


def refresh(ehr: Ehr, renewal: Renewal) -> Grant:
    form = {"grant_type": "refresh_token", "refresh_token": renewal.refresh_token}
    return _ask_for_token(ehr, renewal.endpoint, form)


def _ask_for_token(ehr: Ehr, endpoint: str, form: dict[str, str]) -> Grant:
    client_id, headers = ehr.app_client_id or "", {}
    if ehr.app_client_secret:
        pair = f"{quote_plus(client_id)}:{quote_plus(ehr.app_client_secret.get_secret_value())}"
        headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
    else:
        form["client_id"] = client_id
    return exchange(ehr, endpoint, Grant, Budget(PATIENCE), form, headers)
