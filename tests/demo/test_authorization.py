"""The mock EHR's SMART authorization server, as an app meets it."""

from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
import pytest
import requests

# RFC 7636, appendix B.
VERIFIER = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk"
CHALLENGE = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM"
CLIENT, SCOPE = "riskhooks-demo", "launch openid fhirUser patient/*.rs"


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


class App:
    def __init__(self, doctor):
        self.doctor, self.issuer = doctor, f"{doctor.url}/fhir"
        self.server = requests.get(f"{self.issuer}/.well-known/smart-configuration").json()
        self.client = {"client_id": CLIENT, "redirect_uri": f"{doctor.url}/app/callback"}

    def launch(self):
        link = self.doctor.chart("radiotherapy-high").link("in a new tab")
        sent = query_of(self.doctor.http.get(link, allow_redirects=False).headers["Location"])
        assert sent["iss"] == self.issuer
        return sent["launch"]

    def address(self, **changes):
        usual = {"response_type": "code", "scope": SCOPE, "state": "s", "aud": self.issuer}
        proof = {"code_challenge": CHALLENGE, "code_challenge_method": "S256"}
        query = urlencode(self.client | usual | proof | changes)
        return f"{self.server['authorization_endpoint']}?{query}"

    def authorize(self, **changes):
        address = self.address(**{"launch": self.launch()} | changes)
        return requests.get(address, allow_redirects=False)

    def exchange(self, authorized, **changes):
        code = query_of(authorized.headers["Location"])["code"]
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": VERIFIER}
        return requests.post(self.server["token_endpoint"], self.client | form | changes)


@pytest.fixture
def app(doctor):
    return App(doctor)


def test_an_ehr_launch_carries_the_patient_the_cards_context_and_the_user(app):
    app.doctor.press("Clinical pharmacist")
    authorized = app.authorize(nonce="n", scope=f"{SCOPE} offline_access")
    assert query_of(authorized.headers["Location"])["state"] == "s"
    reply = app.exchange(authorized)
    token = reply.json()
    assert reply.headers["Cache-Control"] == "no-store"
    assert (token["token_type"], token["scope"]) == ("Bearer", SCOPE)
    assert (token["patient"], token["appContext"]) == ("radiotherapy-high", "rt-lymphopenia")
    keys = jwt.PyJWKSet.from_dict(requests.get(app.server["jwks_uri"]).json())
    key = keys[jwt.get_unverified_header(token["id_token"])["kid"]]
    claims = jwt.decode(token["id_token"], key, audience=CLIENT, issuer=app.server["issuer"])
    assert claims["nonce"] == "n"
    assert requests.get(claims["fhirUser"]).json()["name"][0]["text"] == "Clinical pharmacist"


def test_a_standalone_launch_asks_for_the_patient(app):
    address = app.address(scope="launch/patient patient/*.read")
    chosen = app.doctor.open(address).press("ebola-low", follow=False).reply
    token = app.exchange(chosen).json()
    assert token["patient"] == "ebola-low"
    assert not token.keys() & {"id_token", "appContext"}
    cancelled = app.doctor.open(address).press("Cancel", follow=False).reply
    assert query_of(cancelled.headers["Location"])["error"] == "access_denied"


def test_an_unregistered_client_or_address_is_sent_nowhere(app):
    longer = app.client["redirect_uri"] + "/"
    for change in ({"client_id": "other"}, {"redirect_uri": longer}):
        reply = app.authorize(**change)
        assert (reply.status_code, reply.headers.get("Location")) == (400, None)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"aud": "https://ehr.example/fhir"}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge": ""}, "invalid_request"),
        ({"state": ""}, "invalid_request"),
        ({"launch": "unknown"}, "invalid_request"),
        ({"scope": "openid"}, "invalid_scope"),
        ({"response_type": "token"}, "unsupported_response_type"),
    ],
)
def test_a_faulty_request_gets_an_error_and_no_code(app, change, error):
    answer = query_of(app.authorize(**change).headers["Location"])
    assert (answer["error"], answer.get("code")) == (error, None)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"code_verifier": VERIFIER[::-1]}, "invalid_grant"),
        ({"code_verifier": None}, "invalid_grant"),
        ({"redirect_uri": "https://app.example/"}, "invalid_grant"),
        ({"client_id": "other"}, "invalid_client"),
        ({"grant_type": "password"}, "unsupported_grant_type"),
    ],
)
def test_a_faulty_exchange_gets_no_token(app, change, error):
    reply = app.exchange(app.authorize(), **change)
    assert (reply.status_code, reply.json()) == (400, {"error": error})


def test_a_launch_and_a_code_each_work_once(app):
    launch = app.launch()
    authorized = app.authorize(launch=launch)
    assert "error" in query_of(app.authorize(launch=launch).headers["Location"])
    assert [app.exchange(authorized).status_code for _ in range(2)] == [200, 400]


def test_a_token_reaches_one_patient_within_its_scopes_until_reset(app):
    scope = "launch patient/Patient.r patient/Observation.read patient/Observation.c"
    token = app.exchange(app.authorize(scope=scope)).json()["access_token"]

    def status(path, method="GET", **options):
        headers = {"Authorization": f"Bearer {token}"}
        return requests.request(
            method, f"{app.issuer}/{path}", headers=headers, **options
        ).status_code

    def result(patient):
        return {"resourceType": "Observation", "subject": {"reference": f"Patient/{patient}"}}

    assert (
        status("Patient/radiotherapy-high")
        == status("Observation?patient=radiotherapy-high")
        == 200
    )
    assert status("Patient/ebola-low") == status("Observation?patient=ebola-low") == 403
    assert (
        status("Patient?_id=radiotherapy-high")
        == status("Condition?patient=radiotherapy-high")
        == 403
    )
    assert status("Observation", "POST", json=result("radiotherapy-high")) == 201
    assert status("Observation", "POST", json=result("ebola-low")) == 403
    app.doctor.open().press("Reset")
    assert status("Patient/radiotherapy-high") == 401
