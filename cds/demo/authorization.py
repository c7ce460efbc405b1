"""The mock EHR's SMART authorization server, with one registered public client."""

import hashlib
import re
import secrets
import time
from dataclasses import replace
from urllib.parse import urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from flask import Blueprint, redirect, render_template, request
from flask.typing import ResponseReturnValue
from jwt.algorithms import RSAAlgorithm
from jwt.utils import base64url_encode
from werkzeug.exceptions import BadRequest

from cds.chart.story import Json
from cds.demo.chart_view import listing
from cds.demo.grants import TOKEN_SECONDS, Code, Grant, Grants, grantable
from cds.demo.guard import current_user, guard_pages
from cds.demo.records import Records
from cds.demo.users import USERS
from cds.web.bodies import json_reply

_CHALLENGE = re.compile(r"[A-Za-z0-9_-]{43}")
_VERIFIER = re.compile(r"[A-Za-z0-9._~-]{43,128}")
_CAPABILITIES = [
    "launch-ehr", "launch-standalone", "client-public", "sso-openid-connect",
    "context-ehr-patient", "context-standalone-patient",
    "permission-patient", "permission-v1", "permission-v2",
]  # fmt: skip


class AuthorizationServer:
    def __init__(self, base: str, client_id: str, records: Records, grants: Grants) -> None:
        self._base, self._issuer = base, f"{base}/fhir"
        self._client_id, self._redirect_uri = client_id, f"{base}/app/callback"
        self._records, self._grants = records, grants
        private = rsa.generate_private_key(65537, 2048)
        self._signing_key, self._public_key = jwt.Key.load(private, "RS256"), private.public_key()
        self._key_id = secrets.token_hex(8)

    def blueprints(self) -> list[Blueprint]:
        """What a client calls, and the page that a person sees."""
        api, page = Blueprint("mock_oauth", __name__), Blueprint("mock_sign_in", __name__)
        for name in ("smart", "openid"):
            api.get(f"/fhir/.well-known/{name}-configuration")(self.configuration)
        api.get("/auth/jwks")(self.keys)
        api.post("/auth/token")(self.token)
        page.route("/auth/authorize", methods=["GET", "POST"])(self.authorize)
        guard_pages(page, self._base)
        return [api, page]

    def configuration(self) -> Json:
        return {
            "issuer": self._issuer,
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

    def keys(self) -> Json:
        public = RSAAlgorithm.to_jwk(self._public_key, as_dict=True)
        return {"keys": [{**public, "kid": self._key_id, "alg": "RS256"}]}

    def authorize(self) -> ResponseReturnValue:
        asked = request.args
        # RFC 6749, 4.1.2.1: with either of these wrong, the browser is sent nowhere.
        if asked.get("client_id") != self._client_id:
            raise BadRequest("The app's client_id is not registered with this EHR.")
        if asked.get("redirect_uri") != self._redirect_uri:
            raise BadRequest("The app's redirect_uri is not the registered one.")
        if fault := self._fault():
            return self._back(error=fault[0], error_description=fault[1])
        if "launch" in asked:
            grant = self._grants.launches.take(asked["launch"])
            if grant is None:
                why = "The launch is unknown, has expired or has been used."
                return self._back(error="invalid_request", error_description=why)
        elif request.method != "POST":
            return render_template("ehr/picker.html", groups=listing(self._records.patients()))
        elif "patient" not in request.form:
            return self._back(error="access_denied", error_description="No patient was chosen.")
        else:
            grant = Grant(current_user(), request.form["patient"])
            if not self._records.get(f"Patient/{grant.patient}"):
                raise BadRequest("There is no such patient.")
        grant = replace(grant, scope=grantable(asked["scope"]))
        code = Code(grant, asked["code_challenge"], asked.get("nonce"))
        return self._back(code=self._grants.codes.issue(code))

    def _fault(self) -> tuple[str, str] | None:
        asked = request.args
        if asked.get("response_type") != "code":
            return "unsupported_response_type", "response_type must be code."
        if not asked.get("state"):
            return "invalid_request", "state is required."
        if asked.get("aud") != self._issuer:
            return "invalid_request", f"aud must be {self._issuer}."
        is_challenge = _CHALLENGE.fullmatch(asked.get("code_challenge", ""))
        if asked.get("code_challenge_method") != "S256" or not is_challenge:
            return "invalid_request", "PKCE with S256 is required."
        needed = "launch" if "launch" in asked else "launch/patient"
        if needed not in asked.get("scope", "").split():
            return "invalid_scope", f"This launch needs the scope {needed}."
        return None

    def _back(self, **answer: str) -> ResponseReturnValue:
        if state := request.args.get("state"):
            answer["state"] = state
        return redirect(f"{self._redirect_uri}?{urlencode(answer)}", 303)

    def token(self) -> ResponseReturnValue:
        sent = request.form
        if sent.get("grant_type") != "authorization_code":
            return json_reply({"error": "unsupported_grant_type"}, 400)
        # A failed attempt spends the code too.
        code = self._grants.codes.take(sent.get("code", ""))
        if sent.get("client_id") != self._client_id:
            return json_reply({"error": "invalid_client"}, 400)
        if (
            code is None
            or sent.get("redirect_uri") != self._redirect_uri
            or not _proves(sent.get("code_verifier", ""), code.challenge)
        ):
            return json_reply({"error": "invalid_grant"}, 400)
        grant = code.grant
        answer = {
            "access_token": self._grants.tokens.issue(grant),
            "token_type": "Bearer",
            "expires_in": TOKEN_SECONDS,
            "scope": grant.scope,
            "patient": grant.patient,
            "appContext": grant.app_context,
            "id_token": self._id_token(code) if "openid" in grant.scope.split() else None,
        }
        return json_reply({name: value for name, value in answer.items() if value})

    def _id_token(self, code: Code) -> str:
        now, user = int(time.time()), code.grant.user
        claims = {"iss": self._issuer, "sub": user, "aud": self._client_id, "name": USERS[user]}
        if "fhirUser" in code.grant.scope.split():
            claims["fhirUser"] = f"{self._issuer}/Practitioner/{user}"
        if code.nonce:
            claims["nonce"] = code.nonce
        times = {"iat": now, "exp": now + TOKEN_SECONDS}
        return jwt.encode(claims | times, self._signing_key, headers={"kid": self._key_id})


def _proves(verifier: str, challenge: str) -> bool:
    if not _VERIFIER.fullmatch(verifier):
        return False
    return base64url_encode(hashlib.sha256(verifier.encode()).digest()).decode() == challenge
