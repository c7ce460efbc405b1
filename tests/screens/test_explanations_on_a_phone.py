"""What the patient's page gives as the reason for a tier, in Chromium on a phone."""

import json
import re
from datetime import date

import pytest
from playwright.sync_api import expect

from cds.fhir.stories import Story
from tests.support.browser import PHONE, scrolls_sideways, serious_violations
from tests.support.processes import running
from tests.support.stories import SEVERE, ebola, lymphoma, record, record_all

TODAY = date(2026, 3, 14)
INTERNALS = re.compile(r"Entry/|Practitioner/|\b260385009\b|second-hand|Both tiers|, admission\)")


@pytest.fixture(scope="module")
def demo():
    with running("demo", env={"CDS_AS_OF": TODAY.isoformat()}) as service:
        yield service


@pytest.fixture
def page(chromium):
    with chromium.new_context(viewport=PHONE) as context:
        yield context.new_page()


def open_app(page, demo, patient, topic):
    """`patient` is a demo patient's id, or a story to upload. Returns the text of the card."""
    if isinstance(patient, Story):
        page.goto(demo.url)
        content = {"name": "p.json", "mimeType": "application/json"}
        page.get_by_label("FHIR R4 JSON").set_input_files(content | {"buffer": encoded(patient)})
        page.get_by_role("button", name="Upload").click()
    else:
        page.goto(f"{demo.url}/ehr/patients/{patient}")
    card = page.get_by_role("article").filter(has_text=topic)
    text = card.inner_text()
    page.goto(demo.url + card.get_by_role("link", name="in a new tab").get_attribute("href"))
    return text


def encoded(story):
    return json.dumps(story.bundle()).encode()


def test_the_input_that_decided_a_tier_is_named_first(page, demo):
    open_app(page, demo, "transplant-incomplete", "EBV")
    page.locator("#f-hla-mismatches").fill("2")
    main = page.locator("main")
    expect(main).to_contain_text("Decided by HLA-A, -B and -DR mismatches (2; low if 1)")
    expect(main).to_contain_text("is 0.09 over the threshold")
    # Fan 2023's typical patient scores 0.52, and the threshold is 0.4623.
    expect(main).to_contain_text("every reference value is already at high risk")
    assert (serious_violations(page), scrolls_sideways(page)) == ([], False)


@pytest.mark.parametrize(
    ("patient", "topic", "field", "bound", "reason"),
    [
        ("radiotherapy-incomplete", "lymphopenia", "lymphocytes", ">2", "lymphocytes (>2"),
        ("ebola-incomplete", "Ebola", "ebola-ct@admission", "<15", "Ct at admission (<15"),
    ],
)
def test_a_bound_that_settles_a_tier_is_its_reason(
    page, demo, patient, topic, field, bound, reason
):
    open_app(page, demo, patient, topic)
    page.locator(f"[id='f-{field}']").fill(bound)
    expect(page.locator("main")).to_contain_text(f"Decided by {reason}")
    expect(page.locator("main")).not_to_contain_text("Missing, but")


@pytest.mark.parametrize(
    ("patient", "topic", "reason"),
    [
        ("transplant-low", "AML", "ELN risk (favorable; high if intermediate or adverse)"),
        ("lymphoma-intermediate", "lymphoma", "LDH (310 U/L; low if under the upper limit)"),
    ],
)
def test_a_low_or_middle_tier_has_a_reason_too(page, demo, patient, topic, reason):
    open_app(page, demo, patient, topic)
    expect(page.locator("main")).to_contain_text(reason)


def test_a_blank_input_has_a_range_and_a_tier_for_each_answer(page, demo):
    card = open_app(page, demo, "transplant-incomplete", "AML")
    for text in (card, page.locator("main").text_content()):
        assert "Low if favorable; high if intermediate or adverse" in text
        assert "spans the threshold" in text


def test_a_later_stage_stays_in_view_while_an_earlier_high_one_stands(page, demo):
    story = ebola(**SEVERE)
    record_all(story, 3, {"bun": 20})
    card = open_app(page, demo, story, "Ebola")
    assert "CRP" in card.partition("Accept")[0]
    expect(page.locator("#workings")).to_contain_text("20 mg/dL")


@pytest.mark.parametrize(
    ("patient", "topic", "says"),
    [
        ("transplant-low", "AML", "negative"),
        ("ebola-settled", "Ebola", "6100 U/L, scored as 5,000 U/L"),
        ("radiotherapy-high", "lymphopenia", "Not a warning"),
    ],
)
def test_a_clinician_reads_none_of_our_internals(page, demo, patient, topic, says):
    card = open_app(page, demo, patient, topic)
    expect(page.locator("main")).to_contain_text(says)
    assert not INTERNALS.search(card + page.locator("body").inner_text())


def test_a_result_outside_its_window_is_missing_with_the_windows_dates(page, demo):
    story = lymphoma(ki67=None)
    record(story, "ki67", -61, 45)
    # Day 0 is 10 March, and Ki-67 counts from 60 days before it to 60 days after.
    assert "9 Jan to 9 May" in open_app(page, demo, story, "lymphoma")
    expect(page.locator("main")).to_contain_text("9 Jan 2026")
