"""Chromium, with the app (localhost) framed by an EHR on another site (127.0.0.1)."""

import threading
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server

from cds.store.clinician_entries import saved_entries
from tests.app.smart import Clinic
from tests.support.processes import free_port
from tests.support.stories import MCL, lymphoma


@pytest.fixture
def page(chromium):
    with chromium.new_context(viewport={"width": 400, "height": 800}) as context:
        yield context.new_page()


@pytest.fixture
def clinic(authority):
    port = free_port()
    clinic = Clinic(authority, lymphoma(ki67=None), public_url=f"http://localhost:{port}")
    clinic.url = f"http://localhost:{port}/app"
    server = make_server("127.0.0.1", port, clinic.service.app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield clinic
    server.shutdown()


def test_launch_to_save_in_a_cross_site_frame_without_third_party_cookies(page, clinic, authority):
    authority.grant["appContext"] = MCL
    launch = f"{clinic.url}/launch?{urlencode({'iss': clinic.ehr.url, 'launch': 'p'})}"
    chart = f'<iframe name="app" width="360" height="700" src="{launch}"></iframe>'.encode()
    html = {"Content-Type": "text/html"}
    authority.intercept = lambda seen: seen.target == "/chart" and (200, chart, html)
    refused = []
    page.on("console", lambda m: "Content Security Policy" in m.text and refused.append(m.text))
    page.goto(f"{clinic.ehr.origin}/chart")
    app = page.frame("app")
    verdict = app.locator(".verdict")
    expect(verdict).to_have_attribute("data-tier", "incomplete")
    probe = "document.cookie = 'ordinary=1; SameSite=None; Secure', document.cookie"
    assert app.evaluate(probe) == ""
    assert app.evaluate("document.documentElement.scrollWidth") <= 360

    app.get_by_label("Ki-67").fill("45")
    app.get_by_label("Ki-67").press("Enter")
    expect(verdict).to_have_attribute("data-tier", "high")
    expect(app.locator("#answer")).to_contain_text("What-if: not saved")
    assert saved_entries(clinic.store, [clinic.ehr.url], "p") == []

    app.get_by_role("button", name="Save").dblclick()
    expect(app.locator("#news")).to_contain_text("Saved")
    app.goto(app.url)
    expect(verdict).to_have_attribute("data-tier", "high")
    assert len(saved_entries(clinic.store, [clinic.ehr.url], "p")) == 1
    assert refused == []


def test_a_late_or_lost_reply_never_shows_a_stale_tier(page, clinic):
    url = f"{clinic.url}/calculator/{MCL}"
    page.goto(url)
    page.get_by_label("Age").fill("60")
    albumin, verdict, held = page.get_by_label("Albumin"), page.locator(".verdict"), []
    albumin.fill("2")
    expect(verdict).to_have_attribute("data-tier", "high")

    page.route(url, lambda route: held.append(route), times=1)
    with page.expect_request(url):
        albumin.fill("2.5")
    expect(verdict).to_be_hidden()
    albumin.fill("4")
    expect(verdict).to_have_attribute("data-tier", "incomplete")
    with page.expect_event("requestfinished", lambda done: "albumin=2.5" in done.post_data):
        held[0].continue_()
    page.evaluate("url => fetch(url).then(reply => reply.text())", url)
    assert verdict.get_attribute("data-tier") == "incomplete"

    page.route(url, lambda route: route.abort())
    albumin.fill("3")
    expect(page.locator("#answer")).to_have_text("No result. The service did not answer.")
