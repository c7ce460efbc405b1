"""SMART Backend Services: our own access token for one FHIR server."""

import json
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import jwt
import msgspec
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from cds.access.documents import Denied, exchange, smart_configuration
from cds.core.errors import UserError
from cds.core.toml_files import read_text
from cds.fhir.client import Client
from cds.fhir.http import Budget, FetchError, Reply
from cds.settings import Ehr

READ_TYPES = (
    "Patient", "Condition", "Procedure", "Observation", "Encounter", "ServiceRequest",
    "MedicationRequest", "MedicationAdministration", "Medication", "Substance", "RelatedPerson",
    "Specimen",
)  # fmt: skip
_ASSERTION_LASTS = 240
_RENEW_EARLY = 30


class SigningKey(NamedTuple):
    key: jwt.Key
    id: str


def read_signing_key(path: Path, key_id: str | None) -> SigningKey:
    """A private key, as PEM or as a JWK."""
    content, key = read_text(path), None
    try:
        if content.lstrip().startswith("{"):
            described = json.loads(content)
            described = next(k for k in described.get("keys", [described]) if "d" in k)
            key, key_id = jwt.PyJWK(described).key, key_id or described.get("kid")
        else:
            key = load_pem_private_key(content.encode(), password=None)
    except (ValueError, TypeError, StopIteration, UnsupportedAlgorithm, jwt.PyJWTError):
        pass  # Their messages can quote the key.
    is_p384 = isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.key_size == 384
    if not (is_p384 or isinstance(key, rsa.RSAPrivateKey)):
        raise UserError(f"{path}: not an unencrypted RSA or P-384 private key, as PEM or JWK")
    if not key_id:
        raise UserError(f"{path}: set client_key_id to the kid under which the EHR knows this key")
    assert isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey)
    return SigningKey(jwt.Key.load(key, "ES384" if is_p384 else "RS384"), key_id)


def client_assertion(client_id: str, key: SigningKey, token_url: str) -> dict[str, str]:
    """The form fields with which a confidential client proves who it is."""
    claims: dict[str, Any] = {"iss": client_id, "sub": client_id, "aud": token_url}
    claims |= {"exp": int(time.time()) + _ASSERTION_LASTS, "jti": str(uuid4())}
    return {
        "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
        "client_assertion": jwt.encode(claims, key.key, headers={"kid": key.id}),
    }


def _scopes(ehr: Ehr) -> list[str]:
    written = ["RiskAssessment", "Flag"] if ehr.write_alerts else []
    read = [*READ_TYPES, *["Group"] * bool(ehr.group), *["List"] * bool(ehr.patient_list), *written]
    return [f"system/{kind}.read" for kind in read] + [f"system/{kind}.write" for kind in written]


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 300


class BackendCredentials:
    def __init__(self, ehr: Ehr, base: str) -> None:
        assert ehr.client_id
        assert ehr.client_key
        self._ehr, self._base, self._client_id = ehr, base, ehr.client_id
        self._key = read_signing_key(ehr.client_key, ehr.client_key_id)
        self._token, self._renew_at = "", 0.0
        self._renewing = threading.Lock()

    def token(self, budget: Budget) -> str:
        if time.monotonic() >= self._renew_at:
            if not self._renewing.acquire(timeout=budget.seconds_left()):
                raise FetchError("authorization failed: the server did not answer in time")
            try:
                if time.monotonic() >= self._renew_at:
                    self._renew(budget)
            finally:
                self._renewing.release()
        return self._token

    def forget(self, token: str) -> None:
        if token == self._token:
            self._renew_at = 0

    def _renew(self, budget: Budget) -> None:
        url = (
            self._ehr.token_url or smart_configuration(self._ehr, self._base, budget).token_endpoint
        )
        scopes = (self._ehr.client_scope or "").split() or _scopes(self._ehr)
        try:
            grant = self._ask(url, scopes, budget)
        except Denied as denial:
            if denial.code != "invalid_scope" or self._ehr.client_scope:
                raise
            fewer = smart_configuration(self._ehr, self._base, budget).of_listed_types(scopes)
            if fewer == scopes:
                raise FetchError(f"{denial}: set client_scope to the registered scopes") from None
            grant = self._ask(url, fewer, budget)
        self._token = grant.access_token
        self._renew_at = time.monotonic() + max(
            grant.expires_in - _RENEW_EARLY, grant.expires_in / 2
        )

    def _ask(self, url: str, scopes: list[str], budget: Budget) -> _Grant:
        form = {"grant_type": "client_credentials", "scope": " ".join(scopes)}
        form |= client_assertion(self._client_id, self._key, url)
        return exchange(self._ehr, url, _Grant, budget, form)


@dataclass(slots=True)
class BackendClient(Client):
    """Gets a new token, once, if the server has revoked the current one early."""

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
