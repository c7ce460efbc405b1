"""The service's own credentials for a FHIR server, used when no user or hook lends it a token.

Most EHRs use SMART Backend Services, in which we sign a JWT with our private key and exchange it
for an access token. A server without that, such as OpenMRS, takes a username and password.
"""

import json
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from pydantic import SecretStr

from cds.auth.oauth import (
    Denied,
    TokenResponse,
    basic_authorization,
    request_json,
    smart_configuration,
)
from cds.chart.resource_types import FETCHED_TYPES, TEXT_TYPES
from cds.core.errors import UserError
from cds.core.file_io import read_text
from cds.fhir.client import Client
from cds.fhir.http import Budget, FetchError, Reply
from cds.settings import Ehr

_ASSERTION_SECONDS = 240
_RENEWAL_MARGIN = 30


class _SigningKey(NamedTuple):
    key: jwt.Key
    id: str


def _read_signing_key(path: Path, key_id: str | None) -> _SigningKey:
    """Reads our private key from PEM, a JWK or a key set. `key_id` overrides the file's `kid`."""
    content, key = read_text(path), None
    try:
        if content.lstrip().startswith("{"):
            document = json.loads(content)
            private = next(jwk for jwk in document.get("keys", [document]) if "d" in jwk)
            key, key_id = jwt.PyJWK(private).key, key_id or private.get("kid")
        else:
            key = load_pem_private_key(content.encode(), password=None)
    except (ValueError, TypeError, StopIteration, UnsupportedAlgorithm, jwt.PyJWTError):
        pass  # These errors can quote the key, so we give our own message below.
    if isinstance(key, rsa.RSAPrivateKey):
        algorithm = "RS384"
    elif isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.key_size == 384:
        algorithm = "ES384"
    else:
        raise UserError(f"{path}: not an unencrypted RSA or P-384 private key, as PEM or JWK")
    if not key_id:
        raise UserError(f"{path}: set client_key_id to the kid under which the EHR knows this key")
    return _SigningKey(jwt.Key.load(key, algorithm), key_id)


def _default_scopes(ehr: Ehr) -> list[str]:
    """Returns a scope for each resource type that the EHR's settings have us read or write."""
    read = list(FETCHED_TYPES)
    if ehr.group:
        read.append("Group")
    if ehr.patient_list:
        read.append("List")
    written = ["RiskAssessment", "Flag"] if ehr.write_alerts else []
    reading = [f"system/{resource_type}.read" for resource_type in read + written]
    return reading + [f"system/{resource_type}.write" for resource_type in written]


class BackendCredentials:
    """Our access token for the server at `base`. All threads share it, and one renews it."""

    def __init__(self, ehr: Ehr, base: str) -> None:
        assert ehr.client_key
        self._ehr, self._base = ehr, base
        self._key = _read_signing_key(ehr.client_key, ehr.client_key_id)
        self._token, self._renew_at = "", 0.0
        self._renewing = threading.Lock()
        self._granted_scopes: list[str] = []

    def token(self, budget: Budget) -> str:
        if time.monotonic() >= self._renew_at:
            if not self._renewing.acquire(timeout=budget.seconds_left()):
                raise FetchError("authorization failed: the server did not answer in time")
            try:
                if time.monotonic() >= self._renew_at:
                    granted = self._new_token(budget)
                    lasts = granted.seconds_until_renewal(_RENEWAL_MARGIN)
                    self._token, self._renew_at = granted.access_token, time.monotonic() + lasts
            finally:
                self._renewing.release()
        return self._token

    def forget(self, token: str) -> None:
        """Discards a token that the server refused, unless it has been replaced already."""
        if token == self._token:
            self._renew_at = 0

    def _new_token(self, budget: Budget) -> TokenResponse:
        """If our default scopes are refused, asks for fewer, and remembers which were granted."""
        ehr = self._ehr
        url = ehr.token_url or smart_configuration(ehr, self._base, budget).token_endpoint
        if ehr.client_scope:
            return self._request_token(url, ehr.client_scope.split(), budget)
        refused: list[list[str]] = []
        for scopes in filter(lambda each: each not in refused, self._scopes_to_try(budget)):
            try:
                granted = self._request_token(url, scopes, budget)
            except Denied as denial:
                if denial.code != "invalid_scope":
                    raise
                refused.append(scopes)
                cause = f"{denial}: set client_scope to the registered scopes"
            else:
                self._granted_scopes = scopes
                return granted
        raise FetchError(cause)

    def _scopes_to_try(self, budget: Budget) -> Iterator[list[str]]:
        """With and without reports and notes, and then the same for only the listed types."""
        needed = _default_scopes(self._ehr)
        with_text = needed + [f"system/{resource_type}.read" for resource_type in TEXT_TYPES]
        yield from filter(None, (self._granted_scopes, with_text, needed))
        configuration = smart_configuration(self._ehr, self._base, budget)
        yield from map(configuration.of_listed_types, (with_text, needed))

    def _request_token(self, url: str, scopes: list[str], budget: Budget) -> TokenResponse:
        claims = {
            "iss": self._ehr.client_id,
            "sub": self._ehr.client_id,
            "aud": url,
            "exp": int(time.time()) + _ASSERTION_SECONDS,
            "jti": str(uuid4()),
        }
        form = {
            "grant_type": "client_credentials",
            "scope": " ".join(scopes),
            "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            "client_assertion": jwt.encode(claims, self._key.key, headers={"kid": self._key.id}),
        }
        return request_json(self._ehr, url, TokenResponse, budget, form)


@dataclass(slots=True)
class BackendClient(Client):
    """A FHIR client with our own token. If the server has revoked it, it tries one new token."""

    credentials: BackendCredentials

    def send(self, *arguments: Any, **options: Any) -> Reply:
        token = self.credentials.token(self.budget)
        try:
            return Client.send(self, *arguments, **options)
        except FetchError as error:
            if error.status != 401:
                raise
        self.credentials.forget(token)
        return Client.send(self, *arguments, **options)


@dataclass(slots=True)
class PasswordClient(Client):
    """A FHIR client that signs in with HTTP Basic authentication."""

    username: str
    password: SecretStr

    def authorization(self) -> dict[str, str]:
        return basic_authorization(self.username, self.password.get_secret_value())
