"""The mock EHR on a phone, in a time zone whose date is not UTC's."""

import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from cds.demo.patients import PATIENTS
from tests.support.browser import PHONE, scrolls_sideways, serious_violations
from tests.support.processes import running

# Twelve hours behind UTC, or fourteen ahead.
ZONE = "Etc/GMT+12" if datetime.now(UTC).hour < 11 else "Etc/GMT-14"


@pytest.fixture(scope="module")
def demo():
    with running("demo", env={"TZ": ZONE}) as service:
        yield service


@pytest.fixture
def page(chromium, demo):
    with chromium.new_context(viewport=PHONE, timezone_id=ZONE, base_url=demo.url) as context:
        page = context.new_page()
        page.goto("/")
        page.get_by_role("button", name="Reset the demo").click()
        yield page


def today():
    return datetime.now(ZoneInfo(ZONE)).date()


def check(page):
    assert (serious_violations(page), scrolls_sideways(page)) == ([], False), page.url


def type_result(page, test, value):
    page.get_by_text("Add a lab result").click()
    page.locator("[name=test]").select_option(test)
    page.get_by_label("Value, in that unit").fill(value)


def withdraw(page, name):
    page.get_by_text("Withdraw an order or a result").click()
    option = page.locator("[name=item] option").filter(has_text=name)
    page.locator("[name=item]").select_option(option.get_attribute("value"))
    page.get_by_role("button", name="Withdraw").click()


def wait_for_alert(page, text):
    for _ in range(150):
        page.goto("/ehr/alerts")
        if text in page.locator("main").inner_text():
            return
        page.wait_for_timeout(200)
    pytest.fail(f"no alert said: {text}")


def test_two_open_charts_sign_an_order_once(page):
    other = page.context.new_page()
    for tab in (page, other):
        tab.goto("/ehr/patients/radiotherapy-high")
    for tab in (page, other):
        tab.get_by_role("button", name="Accept: Weekly blood count").click()
        expect(tab.get_by_role("table", name="Orders").locator("tr")).to_have_count(1)
    expect(other.get_by_role("status")).to_contain_text("already on order")


def test_an_impossible_result_stays_in_view_and_a_double_click_files_its_correction_once(page):
    page.goto("/ehr/patients/lymphoma-incomplete")
    type_result(page, "ki67", "500")
    page.get_by_role("button", name="Add result").click()
    expect(page.get_by_role("alert")).to_contain_text("Possible values are 0 to 100%")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    value = page.get_by_label("Value, in that unit")
    expect(value).to_have_value("500")
    check(page)

    page.reload()
    value.fill("50")
    page.get_by_role("button", name="Add result").dblclick()
    page.wait_for_url("**/lymphoma-incomplete")
    page.reload()
    page.goto("/")
    page.go_back()
    type_result(page, "ki67", "50")
    page.get_by_role("button", name="Add result").click()
    expect(page.get_by_role("status")).to_contain_text("Not done twice")
    expect(page.locator(".record tr").filter(has_text="Ki-67")).to_have_count(1)
    day = f"{today().day} {today():%b}"
    expect(page.get_by_role("table", name="Results").locator("tr").first).to_contain_text(day)
    expect(page.get_by_role("article")).to_contain_text(f"50%, {day}")


def test_reset_brings_the_alert_again_and_withdrawing_its_result_takes_it_back(page):
    for _ in range(2):
        page.goto("/")
        page.get_by_role("button", name="Reset the demo").click()
        page.wait_for_load_state()
        wait_for_alert(page, "High risk of death from Ebola")
    alert = page.locator(".alerts li")
    expect(alert).to_have_count(1)
    expect(alert).to_contain_text(f"{today().day} {today():%b %Y}")
    expect(page.locator("dt:has-text('lymphopenia') + dd")).to_contain_text("Never for the tier")

    alert.get_by_role("link", name="ebola-pending Demo").click()
    withdraw(page, "Ebola Ct")
    expect(page.get_by_role("article")).to_contain_text("cannot be stated yet")
    wait_for_alert(page, "no longer stands")
    expect(alert.last).to_contain_text("taken back")
    check(page)


def test_a_chart_whose_only_card_is_hidden_leads_to_its_undo(page):
    page.goto("/ehr/patients/radiotherapy-high")
    page.get_by_text("Override", exact=True).click()
    page.get_by_role("button", name="Override this card").click()
    expect(page.locator(".absent")).to_contain_text("Remind me tomorrow")
    check(page)
    page.get_by_role("link", name="undo this").click()
    undo = page.frame_locator("iframe").get_by_role("button", name="Undo")
    undo.click()
    expect(undo).to_have_count(0)
    page.get_by_role("link", name="Back to the chart").click()
    expect(page.get_by_role("article")).to_have_count(1)
    expect(page.locator(".absent")).to_have_count(0)


def test_the_chart_of_a_patient_who_has_died_says_so_under_their_current_name(page):
    story = PATIENTS["lymphoma-high"].story("p", today())
    story.patient["name"] = [{"use": "maiden", "text": "Ada Before"}, {"text": "Ada Now"}]
    story.patient["deceasedBoolean"] = True
    content = json.dumps(story.bundle()).encode()
    file = {"name": "record.json", "mimeType": "application/json", "buffer": content}
    page.get_by_label("FHIR R4 JSON").set_input_files(file)
    page.get_by_role("button", name="Upload").dblclick()
    expect(page.get_by_role("heading", level=1)).to_have_text("Ada Now")
    expect(page.locator(".absent")).to_contain_text("the patient has died")
    check(page)
    page.goto("/")
    expect(page.get_by_role("link", name="Ada Now")).to_have_count(1)


def test_the_record_names_relatives_and_the_navigation_keeps_to_one_line(page):
    page.goto("/ehr/patients/transplant-planned")
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    expect(page.get_by_role("table", name="Anna Demo (sister)")).to_contain_text("Blood group")
    expect(page.get_by_role("table", name="Clinical details")).to_contain_text("CR1")
    assert len({link.bounding_box()["y"] for link in page.locator("nav a").all()}) == 1
    check(page)

    page.locator("[name=order]").select_option("transplant")
    page.get_by_role("button", name="Review and sign").click()
    expect(page.get_by_role("heading", name="Before you sign")).to_be_visible()
    check(page)
    page.get_by_role("button", name="Sign", exact=True).click()
    page.get_by_role("button", name="Record the transplant").click()
    expect(page.get_by_role("button", name="File the cell doses")).to_be_visible()
    check(page)


def test_every_other_page_fits_and_is_accessible(page):
    for path in ("/", "/nowhere", "/ehr/patients/not-covered"):
        page.goto(path)
        check(page)
    for link in ("Request and response", "Back to the chart", "Open the risk app", "Calls"):
        page.get_by_role("link", name=link, exact=True).click()
        page.wait_for_load_state()
        check(page)
    page.goto("/ehr/ward")
    expect(page.frame_locator("iframe").locator("#end")).to_be_attached()
    check(page)
    page.goto("/app/")
    page.get_by_role("link", name="Sign in and choose a patient").click()
    expect(page.get_by_role("heading", name="Choose a patient for the app")).to_be_visible()
    check(page)
