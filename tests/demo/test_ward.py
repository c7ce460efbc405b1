"""The demo's ward list, in Chromium."""

import re

import requests
from playwright.sync_api import expect

from cds.demo.patients import PATIENTS


def test_the_list_has_every_covered_patient_and_shows_a_late_result(chromium, doctor):
    with chromium.new_context() as context:
        page = context.new_page()
        page.goto(doctor.url)
        page.get_by_role("link", name="Ward list").click()
        app = page.frame_locator("iframe")
        rows = app.locator("#finished tbody")
        expect(rows).to_have_count(len(PATIENTS) - 1)
        for patient in rows.locator("th").all_inner_texts():
            assert re.search(r"(bed|chair) \d+\s+MRN \d{7}", patient)

        # A sample from the time of the diagnosis is reported today.
        fhir = f"{doctor.url}/fhir/Observation"
        query = {"patient": "lymphoma-high", "code": "29593-1"}
        result = requests.get(fhir, query).json()["entry"][0]["resource"]
        requests.post(fhir, json=result | {"subject": {"reference": "Patient/lymphoma-incomplete"}})
        app.get_by_role("link", name="Mantle cell lymphoma risk", exact=True).click()
        row = rows.filter(has_text="lymphoma-incomplete")
        expect(row).to_contain_text("New: Ki-67")
        expect(rows.filter(has_text="transplant-high")).to_have_count(0)

        row.get_by_role("link").click()
        expect(app.locator(".banner")).to_contain_text("lymphoma-incomplete Demo")


def test_a_standalone_launch_asks_for_no_patient(chromium, doctor):
    with chromium.new_context() as context:
        page = context.new_page()
        page.goto(f"{doctor.url}/app/")
        page.get_by_role("link", name="Sign in to the ward list").click()
        expect(page.locator(".banner")).to_contain_text("All watched patients")
