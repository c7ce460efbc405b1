"""A stand-in SMART authorization server, and a clinician's browser without the browser."""

import hashlib
import html
import re
import secrets
from base64 import urlsafe_b64encode
from urllib.parse import parse_qsl, urlencode, urlsplit

import requests

from tests.support.hooks import Service
from tests.support.stories import DAY_ZERO
from tests.support.tokens import Issuer

CLIENT_ID, PUBLIC_URL = "risk-app", "https://localhost"
TODAY = DAY_ZERO.replace(day=20)
USER = "Practitioner/u1"
NO_PATIENT = "no-patient"
"""The value of a launch with no chart open. Its token reads every patient."""


class Authority:
    """Adds OAuth to the stand-in EHR. A launch's value is its patient's id."""

    def __init__(self, ehr):
        self.ehr, self.issuer = ehr, Issuer(ehr.origin, "RS256")
        self.signer = self.issuer
        self.capabilities = ["permission-v2"]
        self.claims, self.grant = {"fhirUser": USER}, {}
        self.asked, self.tokens, self._codes = [], {}, {}
        self.configuration, self.header, self.keys = {}, {}, [self.issuer.jwk()]
        self.refused_scopes = set()
        self.refresh = None
        """How refresh tokens are given: not at all, "once" or "rotating"."""
        self.refresh_tokens, self.refreshes = {}, []
        self.intercept = lambda seen: None
        ehr.intercept = lambda seen: self.intercept(seen) or self._answer(seen)

    def _answer(self, seen):
        origin, path = self.ehr.origin, urlsplit(seen.target).path
        if path.endswith("/smart-configuration"):
            return 200, {
                "authorization_endpoint": f"{origin}/authorize",
                "token_endpoint": f"{origin}/token",
                "issuer": origin,
                "jwks_uri": f"{origin}/keys",
                "capabilities": self.capabilities,
            } | self.configuration
        if path == "/keys":
            return 200, {"keys": self.keys}
        if path == "/authorize":
            code = secrets.token_hex()
            self._codes[code] = seen.query
            self.asked.append(seen.query)
            is_refused = self.refused_scopes & set(seen.query["scope"].split())
            answer = {"error": "invalid_scope"} if is_refused else {"code": code}
            query = urlencode(answer | {"state": seen.query["state"]})
            return 302, b"", {"Location": f"{seen.query['redirect_uri']}?{query}"}
        if path == "/token":
            return self._token(dict(parse_qsl(seen.body.decode())))
        patient = self.tokens.get(seen.headers.get("Authorization", "").removeprefix("Bearer "))
        if patient == NO_PATIENT:
            return None
        return None if patient and seen.query.get("patient", patient) == patient else (401, {})

    def _token(self, form):
        if form["grant_type"] == "refresh_token":
            return self._refreshed(form)
        asked = self._codes.pop(form["code"], {})
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        proof = urlsafe_b64encode(digest).rstrip(b"=").decode(), form["redirect_uri"]
        if proof != (asked.get("code_challenge"), asked.get("redirect_uri")):
            return 400, {"error": "invalid_grant"}
        patient = asked.get("launch", "p" if "launch/patient" in asked["scope"] else NO_PATIENT)
        is_renewable = self.refresh and "online_access" in asked["scope"].split()
        grant = self._tokens_for(patient, is_renewable)
        grant |= {} if patient == NO_PATIENT else {"patient": patient}
        grant["id_token"] = self.signer.token("", self.header, **{"aud": CLIENT_ID} | self.claims)
        return 200, grant | self.grant

    def _refreshed(self, form):
        self.refreshes.append(form)
        rotates = self.refresh == "rotating"
        find = self.refresh_tokens.pop if rotates else self.refresh_tokens.get
        if not (patient := find(form["refresh_token"], None)):
            return 400, {"error": "invalid_grant"}
        return 200, self._tokens_for(patient, rotates) | self.grant

    def _tokens_for(self, patient, is_renewable):
        grant = {"access_token": secrets.token_hex(), "expires_in": 3600}
        self.tokens[grant["access_token"]] = patient
        if is_renewable:
            grant["refresh_token"] = secrets.token_hex()
            self.refresh_tokens[grant["refresh_token"]] = patient
        return grant


class Clinic:
    def __init__(self, authority, *stories, **settings):
        self.authority, self.ehr = authority, authority.ehr
        self.ehr.resources += [resource for story in stories for resource in story.resources]
        usual = {"as_of": TODAY, "fhir_server": [self.ehr.url], "public_url": PUBLIC_URL}
        self.service = Service(**usual | {"app_client_id": CLIENT_ID} | settings)
        self.http, self.store = self.service.http, self.service.runtime.store

    def authorize(self, patient="p"):
        """The callback URL."""
        query = {"iss": self.ehr.url} | ({"launch": patient} if patient else {})
        leaving = self.http.get("/app/launch", query_string=query)
        return sign_in(leaving)

    def open(self, model, patient="p"):
        self.authority.grant["appContext"] = model
        return Tab(self.http, self.http.get(self.authorize(patient)).location)


def sign_in(leaving):
    """Follows our redirect to the authorization server, and gives the URL that it sends back."""
    return requests.get(leaving.location, allow_redirects=False).headers["Location"]


class Tab:
    def __init__(self, http, url):
        self.http, self.url = http, url
        self.reload()

    def reload(self, extra=""):
        self.reply = self.http.get(self.url + extra)
        self.hidden = dict(
            re.findall(r'name="(csrf|nonce|corrects)" value="(.*?)"', self.reply.text)
        )
        return self.reply

    def post(self, values, action=""):
        url = self.url.replace("?", f"/{action}?") if action else self.url
        return self.http.post(url, data=self.hidden | values, follow_redirects=True)

    def save(self, values):
        reply = self.post(values | {"save": "yes"})
        self.reload()
        return reply


def tier(reply):
    found = re.search(r'data-tier="(.*?)"', reply.text)
    return found and found[1]


def words(reply):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", reply.text)).split())


def asked_for(reply):
    return re.findall(r'id="f-[^"]*" name="(.*?)"', reply.text)
