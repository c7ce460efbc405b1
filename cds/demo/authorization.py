"""The mock EHR's SMART authorization server, which has one registered app.

Authlib implements OAuth 2.0, PKCE and the `id_token`, and allows plain HTTP only on loopback. This
module adds what SMART asks for beyond those: `aud`, the launch, the patient and resource scopes.
"""

import re
import secrets
import threading
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2 import OAuth2Error, OAuth2Request
from authlib.oauth2.rfc6749 import (
    AuthorizationCodeGrant,
    ClientMixin,
    InvalidGrantError,
    InvalidRequestError,
    InvalidScopeError,
)
from authlib.oauth2.rfc7636 import CodeChallenge
from authlib.oidc.core import AuthorizationCodeMixin, OpenIDToken, UserInfo
from cachetools import TTLCache
from flask import Blueprint, Response, render_template, request
from joserfc.jwk import RSAKey
from werkzeug.exceptions import BadRequest

from cds.demo.patient_summaries import patients_by_topic
from cds.demo.patients import USERS
from cds.demo.protection import current_user, protect_pages
from cds.demo.resource_store import ResourceStore
from cds.fhir.stories import Json
from cds.web.bodies import json_reply

T = TypeVar("T")

TOKEN_SECONDS = 3600
_MOST_HELD = 10_000
_RESOURCE_SCOPE = re.compile(r"(patient|user)/(\*|[A-Za-z]+)\.(read|write|\*|c?r?u?d?s?)")
_VERSION_1_LETTERS = {"read": "rs", "write": "cud", "*": "cruds"}
_OTHER_SCOPES = ("openid", "fhirUser", "launch", "launch/patient")
_CAPABILITIES = [
    "launch-ehr", "launch-standalone", "client-public", "sso-openid-connect",
    "context-ehr-patient", "context-standalone-patient",
    "permission-patient", "permission-user", "permission-v1", "permission-v2",
]  # fmt: skip


@dataclass(frozen=True)
class Access:
    """What a launch, a code or a token stands for. Authlib calls this the user."""

    user: str
    patient: str = ""
    scope: str = ""
    app_context: str | None = None

    def allows(self, resource_type: str, interaction: str, level: str | None = None) -> bool:
        """`interaction` is a letter of `cruds`: create, read, update, delete or search.

        With a `level`, only the scopes of that level count: `patient` or `user`.
        """
        for scope in filter(None, map(_RESOURCE_SCOPE.fullmatch, self.scope.split())):
            own_level, allowed_type, permission = scope.groups()
            letters = _VERSION_1_LETTERS.get(permission, permission)
            is_allowed = allowed_type in ("*", resource_type) and interaction in letters
            if is_allowed and level in (None, own_level):
                return True
        return False


class ExpiringValues(Generic[T]):
    """Values that are kept for a while, each under a key that cannot be guessed."""

    def __init__(self, seconds: int) -> None:
        self._held: TTLCache[str, T] = TTLCache(_MOST_HELD, seconds)
        self._lock = threading.Lock()

    def add(self, value: T, key: str | None = None) -> str:
        key = key or secrets.token_urlsafe()
        with self._lock:
            self._held[key] = value
        return key

    def get(self, key: str) -> T | None:
        with self._lock:
            return self._held.get(key)

    def take(self, key: str) -> T | None:
        with self._lock:
            return self._held.pop(key, None)

    def clear(self) -> None:
        with self._lock:
            self._held.clear()


@dataclass(frozen=True)
class _RegisteredApp(ClientMixin):
    """A public client: it has no secret, and proves itself with PKCE."""

    client_id: str
    redirect_uri: str

    def get_client_id(self) -> str:
        return self.client_id

    def get_default_redirect_uri(self) -> None:
        return None

    def check_redirect_uri(self, redirect_uri: str) -> bool:
        return redirect_uri == self.redirect_uri

    def get_allowed_scope(self, scope: str | None) -> str:
        asked = (scope or "").split()
        return " ".join(s for s in asked if s in _OTHER_SCOPES or _RESOURCE_SCOPE.fullmatch(s))

    def check_endpoint_auth_method(self, method: str, endpoint: str) -> bool:
        return method == "none"

    def check_response_type(self, response_type: str) -> bool:
        return response_type == "code"

    def check_grant_type(self, grant_type: str) -> bool:
        return grant_type == "authorization_code"


@dataclass(frozen=True)
class _IssuedCode(AuthorizationCodeMixin):
    access: Access
    redirect_uri: str | None
    nonce: str | None
    code_challenge: str
    code_challenge_method: str = "S256"

    def get_redirect_uri(self) -> str | None:
        return self.redirect_uri

    def get_scope(self) -> str:
        return self.access.scope

    def get_nonce(self) -> str | None:
        return self.nonce

    def get_auth_time(self) -> None:
        return None


_OAuthRequest = OAuth2Request[_RegisteredApp, Access]


class _SmartGrant(AuthorizationCodeGrant[_RegisteredApp, Access, _IssuedCode]):
    TOKEN_ENDPOINT_AUTH_METHODS = ["none"]
    server: "SmartServer"

    def validate_authorization_request_payload(self, redirect_uri: str) -> None:
        super().validate_authorization_request_payload(redirect_uri)
        asked = self.request.payload.data
        if not asked.get("state"):
            raise InvalidRequestError("state is required.")
        if asked.get("aud") != self.server.issuer:
            raise InvalidRequestError(f"aud must be {self.server.issuer}.")
        needed = "launch" if "launch" in asked else "launch/patient"
        is_for_the_user = "launch" not in asked and "user/" in asked.get("scope", "")
        if not (needed in asked.get("scope", "").split() or is_for_the_user):
            raise InvalidScopeError(f"This launch needs the scope {needed}.")

    def save_authorization_code(self, code: str, request: _OAuthRequest) -> None:
        asked, access = request.payload.data, replace(request.user, scope=request.scope or "")
        redirect_uri, challenge = asked["redirect_uri"], asked["code_challenge"]
        issued = _IssuedCode(access, redirect_uri, asked.get("nonce"), challenge)
        self.server.codes.add(issued, code)

    def query_authorization_code(self, code: str, client: _RegisteredApp) -> _IssuedCode | None:
        return self.server.codes.take(code)

    def delete_authorization_code(self, authorization_code: _IssuedCode) -> None:
        """The code was removed when it was looked up, so that a failed attempt spends it too."""

    def authenticate_user(self, authorization_code: _IssuedCode) -> Access:
        return authorization_code.access

    def generate_token(self, *arguments: Any, **options: Any) -> Json:
        """SMART sends the launch's patient and `appContext` along with the token."""
        access = self.request.user
        context = {"patient": access.patient, "appContext": access.app_context}
        given = {name: value for name, value in context.items() if value}
        return super().generate_token(*arguments, **options) | given


class _S256Challenge(CodeChallenge):
    SUPPORTED_CODE_CHALLENGE_METHOD = ["S256"]

    def validate_code_verifier(self, grant: Any, result: object) -> None:
        """A missing or malformed verifier gets the same answer as a wrong one."""
        try:
            super().validate_code_verifier(grant, result)
        except InvalidRequestError as error:
            raise InvalidGrantError(error.description) from error


class _IdToken(OpenIDToken[_RegisteredApp, Access, _IssuedCode]):
    def __init__(self, issuer: str) -> None:
        self._issuer = issuer

    def get_client_claims(self, client: _RegisteredApp) -> Json:
        return {"iss": self._issuer}

    def generate_user_info(self, user: Access, scope: str, claims: Json | None) -> UserInfo:
        info = UserInfo(sub=user.user, name=USERS[user.user])
        if "fhirUser" in scope.split():
            info["fhirUser"] = f"{self._issuer}/Practitioner/{user.user}"
        return info


class SmartServer(AuthorizationServer[_RegisteredApp, Access]):
    def __init__(self, base: str, client_id: str, resources: ResourceStore) -> None:
        super().__init__()
        self.issuer = f"{base}/fhir"
        self.launches: ExpiringValues[Access] = ExpiringValues(300)
        self.codes: ExpiringValues[_IssuedCode] = ExpiringValues(60)
        self.tokens: ExpiringValues[Access] = ExpiringValues(TOKEN_SECONDS)
        self._base, self._resources = base, resources
        self._app = _RegisteredApp(client_id, f"{base}/app/callback")
        self._key = RSAKey.generate_key(2048, {"alg": "RS256"}, auto_kid=True)
        self.load_config({"OAUTH2_TOKEN_EXPIRES_IN": {"authorization_code": TOKEN_SECONDS}})
        self.register_grant(_SmartGrant, [_S256Challenge(), _IdToken(self.issuer)])

    def query_client(self, client_id: str) -> _RegisteredApp | None:
        return self._app if client_id == self._app.client_id else None

    def save_token(self, token: Json, request: _OAuthRequest) -> None:
        self.tokens.add(request.user, token["access_token"])

    def resolve_jwks(self) -> RSAKey:
        return self._key

    def revoke_all(self) -> None:
        for issued in (self.launches, self.codes, self.tokens):
            issued.clear()

    def blueprints(self) -> list[Blueprint]:
        """Returns the routes that an app calls, and the page that a person sees."""
        api, page = Blueprint("mock_oauth", __name__), Blueprint("mock_sign_in", __name__)
        for name in ("smart", "openid"):
            api.get(f"/fhir/.well-known/{name}-configuration")(self.configuration)
        api.get("/auth/jwks")(self.public_keys)
        api.post("/auth/token")(self.token)
        page.route("/auth/authorize", methods=["GET", "POST"])(self.authorize)
        protect_pages(page, self._base)
        return [api, page]

    def configuration(self) -> Json:
        return {
            "issuer": self.issuer,
            "jwks_uri": f"{self._base}/auth/jwks",
            "authorization_endpoint": f"{self._base}/auth/authorize",
            "token_endpoint": f"{self._base}/auth/token",
            "grant_types_supported": ["authorization_code"],
            "response_types_supported": ["code"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256"],
            "code_challenge_methods_supported": ["S256"],
            "capabilities": _CAPABILITIES,
        }

    def public_keys(self) -> Json:
        return {"keys": [self._key.as_dict(private=False)]}

    def authorize(self) -> Response | str:
        """An EHR launch is approved at once. A standalone one may first ask for the patient."""
        try:
            grant = self.get_consent_grant(end_user=Access(current_user()))
        except OAuth2Error as error:
            # RFC 6749, section 4.1.2.1: an unregistered client or address gets no redirect.
            if not error.redirect_uri:
                raise BadRequest(error.description) from None
            return self.handle_error_response(request, error)
        if "launch" in request.args:
            access = self.launches.take(request.args["launch"])
            if access is None:
                unknown = InvalidRequestError(
                    "The launch is unknown, has expired or has been used."
                )
                return self.create_authorization_response(grant=grant, error=unknown)
        elif "launch/patient" not in request.args["scope"].split():
            access = Access(current_user())
        elif request.method == "POST":
            access = self._chosen_patient()
        else:
            groups = patients_by_topic(self._resources.patients(), self._resources.calendar())
            return render_template("ehr/picker.html", groups=groups)
        return self.create_authorization_response(grant=grant, grant_user=access)

    def _chosen_patient(self) -> Access | None:
        """Returns None if the user cancelled, which the app is told as `access_denied`."""
        patient = request.form.get("patient")
        if patient is None:
            return None
        if not self._resources.get(f"Patient/{patient}"):
            raise BadRequest("There is no such patient.")
        return Access(current_user(), patient)

    def token(self) -> Response:
        """A refusal gives only its error code, as many real servers' do."""
        reply = self.create_token_response()
        if reply.status_code == 200:
            return reply
        return json_reply({"error": reply.get_json()["error"]}, 400)
