"""From a plan's files to a tier, in Chromium."""

import threading
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server

from tests.app.smart import Clinic
from tests.app.test_plans import SCALES, patient
from tests.dosimetry.plans import pelvis
from tests.support.processes import free_port
from tests.support.stories import RT


@pytest.fixture
def launch(authority):
    port = free_port()
    clinic = Clinic(authority, patient(), site={RT: SCALES}, public_url=f"http://localhost:{port}")
    authority.grant["appContext"] = RT
    server = make_server("127.0.0.1", port, clinic.service.app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield f"http://localhost:{port}/app/launch?{urlencode({'iss': clinic.ehr.url, 'launch': 'p'})}"
    server.shutdown()


def choose(page, contents):
    files = [{"name": "a.dcm", "mimeType": "application/dicom", "buffer": c} for c in contents]
    page.get_by_label("Eclipse DVH export").set_input_files(files)
    page.get_by_role("button", name="Read plan").click()


@pytest.mark.parametrize("width", [360, 1280])
def test_a_plan_gives_a_tier_with_nothing_typed(chromium, launch, width):
    with chromium.new_context(viewport={"width": width, "height": 800}) as context:
        page = context.new_page()
        page.goto(launch)
        expect(page.locator(".verdict")).to_have_attribute("data-tier", "incomplete")
        page.get_by_label("Body volume", exact=True).fill("20000")
        expect(page.get_by_role("button", name="Read plan")).to_be_disabled()
        page.get_by_label("Body volume", exact=True).fill("")
        assert page.evaluate("document.documentElement.scrollWidth") <= width

        choose(page, pelvis(PatientID="999"))
        expect(page.get_by_role("alert")).to_contain_text("record number differs")
        choose(page, pelvis())
        expect(page.get_by_text("If confirmed")).to_contain_text("to high")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.get_by_role("button", name="Confirm these 3 values").dblclick()
        expect(page.locator(".verdict")).to_have_attribute("data-tier", "high")
        expect(page.get_by_role("button", name="Withdraw")).to_have_count(3)
