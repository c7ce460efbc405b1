"""From the demo's EHR to a tier with nothing typed, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support import ROOT
from tests.support.processes import running

RECORD = ROOT / "tests/app/lymphoma-with-reports.json"


@pytest.fixture(scope="module")
def demo():
    with running("demo", env={"CDS_AS_OF": "2027-01-04"}) as service:
        yield service


@pytest.mark.parametrize("width", [360, 1280])
def test_a_report_gives_a_tier_with_nothing_typed(chromium, demo, width):
    with chromium.new_context(viewport={"width": width, "height": 800}) as context:
        page = context.new_page()
        page.goto(demo.url)
        page.get_by_role("button", name="Reset").click()
        page.get_by_label("FHIR R4 JSON").set_input_files(RECORD)
        page.get_by_role("button", name="Upload").click()
        card = page.get_by_role("article")
        expect(card).to_contain_text("says Ki-67")
        card.locator("a.primary").click()

        app = page.frame_locator("iframe")
        confirm, verdict = app.get_by_label("Confirm Ki-67"), app.locator(".verdict")
        expect(verdict).to_have_attribute("data-tier", "incomplete")
        expect(app.locator(".excerpt mark").first).to_contain_text("45%")
        assert app.locator("html").evaluate("page => page.scrollWidth <= innerWidth")

        app.locator("#f-ki67").fill("10")
        expect(confirm).to_be_disabled()
        app.locator("#f-ki67").fill("")
        app.get_by_label("Reject Ki-67").click()
        expect(app.locator("#news")).to_contain_text("was rejected")
        expect(confirm).to_have_count(0)
        app.get_by_role("button", name="Undo").click()

        # The second half of a double click may land on the next page, and must press nothing.
        app.get_by_label("Confirm Marrow").dispatch_event("click", {"detail": 2})
        confirm.dblclick()
        expect(verdict).to_have_attribute("data-tier", "high")
        expect(app.locator("#news")).to_contain_text("from the pathology report of 30 Nov 2026")
        expect(app.get_by_role("button", name="Withdraw")).to_have_count(1)
        page.get_by_role("link", name="Back to the chart").click()
        expect(card).to_contain_text("high by eMIPI, high by MIPI-c")
        expect(card).to_contain_text("confirmed by")
