"""The ward list in Chromium: while it arrives, on a phone, and on paper."""

import threading
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from pypdfium2 import PdfDocument
from werkzeug.serving import make_server

from cds.web.smart_app.ward.ward_round import WardRound
from tests.app.smart import NO_PATIENT
from tests.app.ward import Ward, named
from tests.support.ehr import outcome
from tests.support.processes import free_port
from tests.support.stories import lymphoma


@pytest.fixture
def ward(authority):
    port = free_port()
    low = [named(lymphoma(), f"low{number:02}") for number in range(24)]
    stories = *low, named(lymphoma(albumin=2.8), "high"), named(lymphoma(albumin=2.8), "slow")
    ward = Ward(authority, *stories, public_url=f"http://localhost:{port}", timezone="UTC")
    query = urlencode({"iss": ward.ehr.url, "launch": NO_PATIENT})
    ward.launch_url = f"http://localhost:{port}/app/ward/launch?{query}"
    server = make_server("127.0.0.1", port, ward.service.app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield ward
    server.shutdown()


@pytest.mark.parametrize(("width", "has_script"), [(360, True), (1280, False)])
def test_rows_show_as_they_arrive_and_the_page_says_when_it_is_whole(
    chromium, ward, authority, width, has_script
):
    answered = threading.Event()
    authority.intercept = lambda seen: "Patient/slow" in seen.target and not answered.wait(9)
    size = {"width": width, "height": 800}
    with chromium.new_context(viewport=size, java_script_enabled=has_script) as context:
        page = context.new_page()
        page.goto(ward.launch_url, wait_until="commit")
        high, low = (page.get_by_role("link", name=name, exact=True) for name in ("HIGH", "LOW00"))
        expect(high).to_be_visible()
        expect(page.get_by_text("records are still being read")).to_be_visible()
        assert high.bounding_box()["y"] < low.bounding_box()["y"]

        answered.set()
        expect(page.get_by_text("26 patients, most urgent first")).to_be_visible()
        expect(page.get_by_text("records are still being read")).to_be_hidden()
        expect(page.get_by_role("link", name="SLOW")).to_have_count(1)
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_page_that_is_cut_short_says_so(chromium, ward, monkeypatch):
    # Chromium may drop what came just before a connection broke, so the fault waits for the rows.
    has_rows = threading.Event()
    monkeypatch.setattr(WardRound, "rows", lambda _: has_rows.wait(30) / 0)
    with chromium.new_context() as context:
        page = context.new_page()
        page.goto(ward.launch_url, wait_until="commit")
        expect(page.get_by_role("link", name="SLOW")).to_be_visible()
        has_rows.set()
        expect(page.get_by_text("Incomplete:")).to_be_visible()


def test_from_a_frame_without_third_party_cookies_to_a_patient_and_back(chromium, ward, authority):
    frame = f'<iframe name="app" width="360" height="700" src="{ward.launch_url}"></iframe>'
    ward.answer({"/home": (200, frame.encode(), {"Content-Type": "text/html"})})
    with chromium.new_context() as context:
        page = context.new_page()
        page.goto(f"{ward.ehr.origin}/home")
        app = page.frame("app")
        app.locator("#finished").get_by_role("link", name="SLOW").click()
        expect(app.locator(".banner")).to_contain_text("MRN SLOW-77")
        app.get_by_role("link", name="Ward list").click()
        expect(app.get_by_text("26 patients, most urgent first")).to_be_visible()


@pytest.mark.parametrize("is_incomplete", [False, True])
def test_every_printed_page_says_which_ward_and_when(chromium, ward, is_incomplete):
    ward.list["status"] = "retired" if is_incomplete else "current"
    ward.answer({"Observation?patient=slow": (500, outcome())})
    with chromium.new_context(viewport={"width": 360, "height": 800}) as context:
        page = context.new_page()
        page.goto(ward.launch_url)
        sheets = PdfDocument(page.pdf(prefer_css_page_size=True))
    texts = [sheet.get_textpage().get_text_bounded() for sheet in sheets]
    sheets.close()
    assert len(texts) > 1
    for text in texts:
        assert "Handover: 7 West" in text
        assert "as of 20 Mar 2026" in text
        assert ("INCOMPLETE" in text) == is_incomplete
    assert all("".join(texts).count(f"MRN {name}-77") == 1 for name in ("HIGH", "SLOW", "LOW23"))
