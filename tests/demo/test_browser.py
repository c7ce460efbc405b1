"""The clinician's whole loop, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.hooks import demo


@pytest.fixture
def page(chromium, doctor):
    """The patient list. Nothing may break the security policy or be asked of another site."""
    faults, asked = [], []
    with chromium.new_context() as context:
        context.on(
            "console", lambda said: faults.append(said.text) if said.type == "error" else None
        )
        context.on("request", lambda request: asked.append(request.url))
        page = context.new_page()
        page.goto(doctor.url)
        yield page
    assert [fault for fault in faults if "Content Security Policy" in fault] == []
    assert all(url.startswith((f"{doctor.url}/", "data:")) for url in asked)


def test_from_an_incomplete_card_to_a_signed_order_and_an_override(page, doctor):
    page.get_by_role("link", name="radiotherapy-incomplete").click()
    card = page.get_by_role("article")
    expect(card.get_by_role("heading")).to_contain_text("needs lymphocytes")

    card.get_by_role("link", name="Enter what is missing").click()
    app = page.frame_locator("iframe")
    # Below the count at which the demo's bounded patient is high whatever the hemoglobin.
    app.locator("[name=lymphocytes]").fill("0.5")
    expect(app.get_by_text("Save stores")).to_be_visible()
    app.get_by_role("button", name="Save").click()
    expect(app.get_by_text("Entered by Attending physician").last).to_be_visible()

    page.get_by_role("link", name="Back to the chart").click()
    expect(card.get_by_role("heading")).to_contain_text("High risk")
    found = doctor.chart("radiotherapy-incomplete").assessments()["rt-lymphopenia"]
    assert (found["status"], found["inputs"]["lymphocytes"]["value"]) == ("scored", 0.5)

    accept = card.get_by_role("button", name="Accept: Weekly blood count")
    accept.click()
    expect(page.get_by_role("table", name="Orders")).to_contain_text("Active")
    expect(card).to_have_count(1)
    expect(accept).to_have_count(0)

    card.get_by_text("Override", exact=True).click()
    card.get_by_label("Remind me tomorrow").check()
    card.get_by_role("button", name="Override this card").click()
    expect(page.get_by_text("A card was overridden")).to_be_visible()
    expect(card).to_have_count(0)

    page.get_by_role("button", name="Clinical pharmacist").click()
    expect(card.get_by_role("heading")).to_contain_text("High risk")


def test_the_app_opens_in_a_new_tab_on_the_cards_model(page):
    page.get_by_role("link", name="transplant-high").click()
    with page.context.expect_page() as opened:
        card = page.get_by_role("article").filter(has_text="EBV reactivation")
        card.get_by_role("link", name="in a new tab").click()
    expect(opened.value.get_by_role("heading", level=1)).to_contain_text("EBV")
    expect(opened.value.locator("body")).to_contain_text("transplant-high")


def test_the_app_launched_on_its_own_gets_the_patient_who_is_picked(page):
    page.get_by_role("link", name="Launch the app on its own").click()
    page.get_by_role("link", name="Sign in and choose a patient").click()
    page.get_by_role("button", name="ebola-high").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Ebola")
    expect(page.get_by_role("banner")).to_contain_text("ebola-high")


def test_an_uploaded_chart_and_the_other_pages_fit_a_phone(page):
    def fits():
        return page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    page.set_viewport_size({"width": 340, "height": 700})
    assert fits()
    content = json.dumps(demo("transplant-high").bundle()).encode()
    file = {"name": "record.json", "mimeType": "application/json", "buffer": content}
    page.get_by_label("FHIR R4 JSON").set_input_files(file)
    page.get_by_role("button", name="Upload").click()
    expect(page.get_by_role("article")).to_have_count(2)
    assert fits()
    for link in ("Request and response", "Calls"):
        page.get_by_role("link", name=link, exact=True).click()
        expect(page.get_by_role("heading", level=1)).to_contain_text(link)
        assert fits()
