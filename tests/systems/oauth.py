"""An authorization server, as SMART App Launch 2 has it. Each system says how its own differs."""

import hashlib
import secrets
import time
from base64 import urlsafe_b64encode
from dataclasses import dataclass
from urllib.parse import urlencode

import jwt
from werkzeug.exceptions import abort
from werkzeug.utils import redirect

from tests.app.smart import NO_PATIENT
from tests.support.tokens import Issuer
from tests.systems.server import plain_json

CLIENT_KEY = Issuer("riskhooks", "RS384", "2027-01")
"""The service's own key pair. Every stand-in has its public half on file."""


@dataclass
class Grant:
    scopes: list[str]
    patient: str | None = None
    expires: float = 0


def refuse(error):
    abort(plain_json({"error": error}, 400))


class AuthorizationServer:
    """The clinician is always signed in. A launch's value is its patient's id."""

    def __init__(self, origin, *, issuer, authorize, token, keys, audience, lifetime, user):
        self.origin, self.audience, self.lifetime, self.user = origin, audience, lifetime, user
        self.issuer, self.keys_url = origin + issuer, origin + keys
        self.authorize_url, self.token_url = origin + authorize, origin + token
        self.keys = Issuer(self.issuer, "RS256")
        self._codes, self._access, self._refresh, self._assertions = {}, {}, {}, set()

    def granted(self, scopes):
        """Which of the scopes asked for the client gets. None refuses the request."""
        return scopes

    def gives_refresh_token(self, scopes, client_has_secret):
        return not {"online_access", "offline_access"}.isdisjoint(scopes)

    def endpoints(self):
        return {"authorization_endpoint": self.authorize_url, "token_endpoint": self.token_url}

    def respond(self, request):
        """None for an address that is not this server's."""
        url = self.origin + request.path
        if url == f"{self.issuer.rstrip('/')}/.well-known/openid-configuration":
            return plain_json({"issuer": self.issuer, "jwks_uri": self.keys_url} | self.endpoints())
        if url == self.keys_url:
            return plain_json({"keys": [self.keys.jwk()]})
        if url == self.authorize_url:
            return self._authorize(request.values)
        if url == self.token_url:
            return plain_json(self._token(request))
        return None

    def issue(self, scopes, patient=None, lifetime=None):
        token, lifetime = secrets.token_urlsafe(), lifetime or self.lifetime
        self._access[token] = Grant(scopes, patient, time.time() + lifetime)
        fields = {"token_type": "Bearer", "expires_in": lifetime, "scope": " ".join(scopes)}
        return {"access_token": token, **fields}

    def grant_for(self, request):
        grant = self._access.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
        return grant if grant and grant.expires > time.time() else None

    def _authorize(self, asked):
        scopes = self.granted(asked["scope"].split())
        if asked.get("aud") != self.audience or asked["response_type"] != "code":
            result = {"error": "invalid_request"}
        elif not scopes:
            result = {"error": "invalid_scope"}
        else:
            result = {"code": secrets.token_urlsafe()}
            self._codes[result["code"]] = asked, scopes
        return redirect(f"{asked['redirect_uri']}?{urlencode(result | {'state': asked['state']})}")

    def _token(self, request):
        form = request.form
        if form["grant_type"] == "client_credentials":
            self._check_assertion(form)
            return self.issue(
                self.granted(form.get("scope", "").split()) or refuse("invalid_scope")
            )
        if form["grant_type"] == "refresh_token":
            return self.issue(*self._refresh.get(form["refresh_token"]) or refuse("invalid_grant"))
        asked, scopes = self._codes.pop(form["code"], None) or refuse("invalid_grant")
        digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
        proof = urlsafe_b64encode(digest).rstrip(b"=").decode(), form["redirect_uri"]
        if proof != (asked["code_challenge"], asked["redirect_uri"]):
            refuse("invalid_grant")
        patient = asked.get("launch") if asked.get("launch") != NO_PATIENT else None
        tokens = self.issue(scopes, patient) | ({"patient": patient} if patient else {})
        if "openid" in scopes:
            claims = {"aud": asked["client_id"], "sub": "clinician", "jti": None}
            claims |= {"fhirUser": self.user if "fhirUser" in scopes else None}
            tokens["id_token"] = self.keys.token("", **claims)
        if self.gives_refresh_token(scopes, bool(request.authorization)):
            tokens["refresh_token"] = secrets.token_urlsafe()
            self._refresh[tokens["refresh_token"]] = scopes, patient
        return tokens

    def _check_assertion(self, form):
        """SMART Backend Services: it lasts five minutes at most, and works once."""
        key = jwt.PyJWK(CLIENT_KEY.jwk(), "RS384")
        try:
            claims = jwt.decode(form["client_assertion"], key, ["RS384"], audience=self.token_url)
        except (KeyError, jwt.PyJWTError):
            refuse("invalid_client")
        is_fresh = claims["exp"] <= time.time() + 300 and claims["jti"] not in self._assertions
        if not (is_fresh and claims["iss"] == claims["sub"]):
            refuse("invalid_client")
        self._assertions.add(claims["jti"])
