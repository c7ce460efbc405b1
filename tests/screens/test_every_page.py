"""Each page of the app suits a phone, and axe-core finds nothing serious on it."""

import pytest
from playwright.sync_api import expect

from tests.dosimetry.plans import export
from tests.support import default_site
from tests.support.browser import PHONE, scrolls_sideways, serious_violations
from tests.support.processes import running

MODELS = list(default_site().models)
PUBLIC = [
    "/app/",
    "/app/calculator",
    "/app/no-such-page",
    *(f"/app/{page}/{model}" for page in ("calculator", "models") for model in MODELS),
]
PATIENTS = [
    "transplant-high", "transplant-as-charted", "transplant-planned", "ebola-high",
    "lymphoma-as-charted", "radiotherapy-incomplete",
]  # fmt: skip


@pytest.fixture(scope="module")
def demo():
    with running("demo") as service:
        yield service


@pytest.fixture
def page(chromium, demo):
    with chromium.new_context(viewport=PHONE, base_url=demo.url) as context:
        yield context.new_page()


def faults(page):
    """With every folded section open."""
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    return serious_violations(page) + ["it scrolls sideways"] * scrolls_sideways(page)


def open_ward(page):
    page.goto("/ehr/ward?tab")
    expect(page.locator("#end")).to_be_attached()


@pytest.mark.parametrize("path", PUBLIC)
def test_a_page_that_needs_no_patient(page, path):
    page.goto(path)
    assert faults(page) == []


def test_the_ward_list(page):
    open_ward(page)
    assert faults(page) == []


@pytest.mark.parametrize("patient", PATIENTS)
def test_a_patients_pages(page, patient):
    open_ward(page)
    page.locator("#finished").get_by_role("link", name=f"{patient} Demo").click()
    assert faults(page) == []
    onward = "Compare the" if patient == "transplant-planned" else "About this model"
    page.get_by_role("link", name=onward).first.click()
    expect(page.locator("#values")).to_have_count(0)
    assert patient in page.title()
    assert faults(page) == []


def test_the_page_for_a_radiotherapy_plan(page):
    open_ward(page)
    page.locator("#finished").get_by_role("link", name="radiotherapy-high Demo").click()
    page.get_by_text("Read dosimetry from the radiotherapy plan").click()
    plan = export(patient="radiotherapy-high", name="Demo, radiotherapy-high").encode()
    page.locator("#plan-files").set_input_files(
        {"name": "plan.txt", "mimeType": "text/plain", "buffer": plan}
    )
    page.get_by_role("button", name="Read plan").click()
    expect(page.locator("main")).to_contain_text("PTV_5500")
    assert faults(page) == []
