"""What keeps the mock EHR's records on this computer, and the mock EHR out of production."""

import pytest
import requests

from tests.support.processes import running

PATHS = ("/", "/ehr/calls", "/fhir/Patient", "/auth/jwks", "/ehr/static/ehr.css")


def test_serve_neither_imports_nor_exposes_the_demo():
    with running("serve", "--no-auth", env={"PYTHONVERBOSE": "1"}) as service:
        assert "Mock EHR" not in requests.get(service.url).text
        assert {requests.get(service.url + path).status_code for path in PATHS[1:]} == {404}
        imported = service.output()
    assert imported.count("import 'cds.web.hooks'") >= 2, "the command and its worker"
    assert "import 'cds.demo" not in imported
    assert "import 'authlib" not in imported


@pytest.mark.parametrize("path", [*PATHS, "/cds-services"])
def test_another_host_name_is_refused(sandbox, path):
    assert requests.get(sandbox.url + path).status_code == 200
    reply = requests.get(sandbox.url + path, headers={"Host": "other.example"})
    assert reply.status_code == 400


def test_localhost_is_sent_to_the_address_that_the_app_is_registered_at(sandbox):
    options = {"headers": {"Host": "localhost"}, "allow_redirects": False}
    reply = requests.get(f"{sandbox.url}/ehr/calls", **options)
    assert reply.headers["Location"] == f"{sandbox.url}/ehr/calls"


@pytest.mark.parametrize(
    "forgery",
    [{"form_token": None}, {"form_token": "é"}, {"headers": {"Origin": "https://other.example"}}],
)
def test_every_form_needs_our_token_and_origin(doctor, forgery):
    on_chart = (
        "Accept",
        "Override this",
        "Add result",
        "Withdraw",
        "Call again",
        "Clinical pharmacist",
    )
    for path, buttons in (("/", ("Upload", "Reset")), ("/ehr/patients/lymphoma-high", on_chart)):
        for button in buttons:
            assert doctor.open(path).press(button, **forgery).reply.status_code == 403
    assert doctor.feedback() == []


@pytest.mark.parametrize("page", ["https://other.example/", "//other.example/", "@other.example"])
def test_switching_user_never_leaves_the_demo(doctor, page):
    reply = doctor.press("Clinical pharmacist", page=page, follow=False).reply
    assert reply.headers["Location"].startswith(f"{doctor.url}/")


def test_pages_have_a_strict_policy_and_nothing_inline_or_from_outside(doctor):
    chart = doctor.chart("transplant-high").reply.url
    call, app = doctor.link("Request and response"), doctor.page.select_one(".card .button")["href"]
    for path in ("/", chart, call, app, "/ehr/calls", "/ehr/patients/nobody", "/auth/authorize"):
        headers, page = doctor.open(path).reply.headers, doctor.page
        assert headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert headers["Cache-Control"] == "no-store"
        assert not page.select("script, style, [style], link:not([href^='/ehr/'])")
