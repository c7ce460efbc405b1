"""The patient's form and the calculator, in Chromium at 360 px."""

import json
import re
import threading
from contextlib import ExitStack
from urllib.parse import urlencode

import pypdfium2
import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server

from cds.store.clinician_entries import saved_entries
from tests.app.smart import Authority, Clinic
from tests.support.browser import PHONE, scrolls_sideways, serious_violations
from tests.support.processes import free_port, running
from tests.support.stories import EBOLA, MCL, MILD, RT, SEVERE, ebola, lymphoma, record_all

SMALL_TARGETS = """[...document.querySelectorAll(
    '#values :is(button, select, summary, input:not([type=checkbox]), .tick), .tools a')]
  .filter(e => e.checkVisibility() && Math.min(e.offsetWidth, e.offsetHeight) < 44)
  .map(e => e.outerHTML)"""
IS_UNCOVERED = """e => {
  const box = e.getBoundingClientRect();
  const isOnTop = y => e.contains(document.elementFromPoint(box.x + 9, y));
  return isOnTop(box.top + 2) && isOnTop(box.bottom - 2);
}"""


@pytest.fixture
def page(chromium):
    with chromium.new_context(viewport=PHONE, has_touch=True) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        yield page
    assert faults == []


@pytest.fixture
def serve(ehr):
    """Starts the service on these patients' records."""

    def start(*stories, **settings):
        port = free_port()
        clinic = Clinic(Authority(ehr), *stories, public_url=f"http://localhost:{port}", **settings)
        clinic.url = f"http://localhost:{port}/app"
        server = make_server("127.0.0.1", port, clinic.service.app, threaded=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        return clinic

    with ExitStack() as stack:
        yield start


def launch_url(clinic, model, patient="p"):
    clinic.authority.grant["appContext"] = model
    query = {"iss": clinic.ehr.url} | ({"launch": patient} if patient else {})
    return f"{clinic.url}/launch?{urlencode(query)}"


def field(page, name):
    return page.locator(f"[name='{name}']")


def settle(page):
    expect(page.locator("body")).not_to_have_class(re.compile("stale"))


def save(page):
    settle(page)
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#news")).to_contain_text("Saved")


def is_sound(page):
    assert (serious_violations(page), page.evaluate(SMALL_TARGETS)) == ([], [])
    return not scrolls_sideways(page)


def test_a_unit_carries_across_stages_and_the_hints_follow_it(page, serve):
    page.goto(f"{serve().url}/calculator/{EBOLA}")
    field(page, "bun@days-3-4").fill("30")
    field(page, "bun@days-5-6.unit").select_option("mmol/L")
    for stage in ("days-1-2", "days-3-4"):
        expect(field(page, f"bun@{stage}.unit")).to_have_value("mmol/L")
    expect(field(page, "bun@days-1-2")).to_have_accessible_description(re.compile("142.8 mmol/L"))
    expect(page.get_by_role("row", name="BUN, days 3-4")).to_contain_text("84.03 mg/dL")
    page.get_by_label("Not detected").first.check()
    expect(page.get_by_text("It counts as a negative test")).to_be_visible()
    assert is_sound(page)


def test_a_unit_carries_across_stages_without_the_script(chromium, serve):
    with chromium.new_context(viewport=PHONE, java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(f"{serve().url}/calculator/{EBOLA}")
        field(page, "bun@days-1-2.unit").select_option("mmol/L")
        field(page, "bun@days-3-4").fill("30")
        field(page, "bun@days-3-4").press("Enter")
        expect(page.get_by_role("row", name="BUN, days 3-4")).to_contain_text("84.03 mg/dL")


def test_an_upper_limit_has_the_chosen_unit_and_takes_the_blame_itself(page, serve):
    page.goto(f"{serve().url}/calculator/{MCL}")
    field(page, "ldh").fill("7")
    field(page, "ldh.unit").select_option("ukat/L")
    limit = page.get_by_label("upper limit µkat/L")
    limit.fill("2500")
    expect(limit).to_have_attribute("aria-invalid", "true")
    expect(limit).to_have_accessible_description(re.compile("upper limit of 2500 µkat/L"))
    assert field(page, "ldh").get_attribute("aria-invalid") is None
    assert is_sound(page)


def test_a_questioned_value_is_scored_once_it_is_confirmed(page, serve):
    page.goto(f"{serve().url}/calculator/{RT}")
    field(page, "lymphocytes").fill("800")
    sure = page.get_by_label("800 x10^9/L is right")
    expect(page.locator("#status")).to_have_text("No result: check Lymphocytes.")
    assert is_sound(page)
    sure.check()
    expect(page.locator(".verdict")).to_be_visible()
    expect(sure).to_be_focused()
    field(page, "lymphocytes").fill("900")
    expect(page.get_by_label("900 x10^9/L is right")).not_to_be_checked()


def test_the_calculator_survives_back_and_reload_but_opens_blank(page, serve):
    url = f"{serve().url}/calculator/{MCL}"
    page.goto(url)
    field(page, "age").fill("60")
    field(page, "albumin.unit").select_option("g/L")
    field(page, "albumin").fill("25")

    def is_kept():
        expect(page.locator(".verdict")).to_have_attribute("data-tier", "high")
        return (field(page, "albumin").input_value(), page.url) == ("25", url)

    page.reload()
    assert is_kept()
    for go_back in (page.go_back, page.get_by_role("link", name="Back to the calculator").click):
        page.get_by_role("link", name="About this model").click()
        page.wait_for_url("**/models/**")
        go_back()
        assert is_kept()

    clear, calculate = (page.get_by_role("button", name=name) for name in ("Clear", "Calculate"))
    assert calculate.bounding_box()["y"] - clear.bounding_box()["y"] > 300
    clear.dblclick()
    expect(field(page, "albumin")).to_have_value("")
    page.get_by_role("button", name="Undo clear").click()
    assert is_kept()

    page.get_by_role("link", name="riskhooks").click()
    page.locator(f"a[href$='/calculator/{MCL}']").click()
    expect(page.locator("#clear")).to_be_visible()
    assert field(page, "albumin").input_value() == ""
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_typed_values_stay_with_their_patient_until_they_are_saved(page, serve, ehr):
    other = json.dumps(lymphoma(ki67=None).resources).replace('"p"', '"q"')
    ehr.resources += json.loads(other.replace("Patient/p", "Patient/q").replace("p-", "q-"))
    clinic, ki67 = serve(lymphoma(ki67=None)), field(page, "ki67")
    page.goto(launch_url(clinic, MCL))
    mine = page.url
    ki67.fill("45")
    page.get_by_role("link", name="About this model").click()
    page.get_by_role("link", name="Back to the patient").click()
    expect(page.locator("#answer")).to_contain_text("What-if")
    assert ki67.input_value() == "45"
    assert is_sound(page)

    page.goto(launch_url(clinic, MCL, "q"))
    assert ki67.input_value() == ""
    page.goto(mine)
    expect(ki67).to_have_value("45")
    save(page)
    assert ki67.input_value() == ""
    page.go_back()
    assert ki67.input_value() == ""


@pytest.mark.parametrize("height", [PHONE["height"], 420, 2000], ids=["phone", "keyboard", "tall"])
def test_the_field_being_typed_in_stays_still_and_in_view(page, serve, height):
    story = ebola()
    page.set_viewport_size(PHONE | {"height": height})
    page.goto(launch_url(serve(story, as_of=story.date(1)), EBOLA))
    steps = {"ebola-ct@admission": ["1", "18", "", "35"], "albumin@days-1-2": ["35", "2", ""]}
    for name, values in steps.items():
        typed_in = field(page, name)
        typed_in.tap()
        before = typed_in.bounding_box()
        for value in values:
            page.keyboard.press("Control+a")
            page.keyboard.press("Delete")
            page.keyboard.type(value)
            settle(page)
            assert typed_in.bounding_box() == pytest.approx(before, abs=1), value
            assert typed_in.evaluate(IS_UNCOVERED), value
            expect(page.locator("#status")).to_be_in_viewport(ratio=0.99)


def test_a_days_results_take_two_taps_and_an_enter_between_them(page, serve):
    story = ebola(**MILD)
    clinic = serve(story, as_of=story.date(4))
    page.goto(launch_url(clinic, EBOLA))
    expect(page.locator(".course")).to_be_in_viewport(ratio=1)
    assert is_sound(page)
    first = field(page, "ebola-ct@days-3-4")
    expect(first).to_have_attribute("inputmode", "decimal")
    first.tap()
    page.keyboard.type("19.5\n112\n6.1\n190\n\n")
    expect(page.locator("#status")).to_contain_text("High risk")
    assert saved_entries(clinic.store, [clinic.ehr.url], "p") == []
    save(page)
    saved = saved_entries(clinic.store, [clinic.ehr.url], "p")
    assert {each.input: each.value for each in saved} == {
        "ebola-ct": 19.5, "bun": 112, "potassium": 6.1, "crp": 190,
    }  # fmt: skip
    assert {each.refers_to for each in saved} == {str(story.date(4))}


def test_a_typed_date_opens_fields_without_disturbing_it(page, serve):
    page.goto(launch_url(serve(lymphoma(diagnosed=None, ki67=None)), MCL))
    day = field(page, "diagnosis-date")
    day.focus()
    day.fill("2026-03-10")
    before = day.bounding_box()
    expect(field(page, "ki67")).to_be_visible()
    expect(day).to_be_focused()
    assert day.bounding_box() == pytest.approx(before, abs=1)
    page.keyboard.press("Enter")
    page.keyboard.type("45")
    page.reload()
    expect(page.locator(".verdict")).to_have_attribute("data-tier", "high")
    expect(field(page, "ki67")).to_have_value("45")


def test_a_stages_date_follows_day_zero_until_it_is_typed(page, serve):
    story = ebola(stays=())
    page.goto(launch_url(serve(story, as_of=story.date(4)), EBOLA))
    admitted, dated = field(page, "admission"), field(page, "dated.admission")
    admitted.fill(str(story.date(0)))
    expect(field(page, "crp@days-3-4")).to_be_visible()
    expect(dated).to_have_value(str(story.date(0)))
    admitted.fill(str(story.date(2)))
    expect(dated).to_have_value(str(story.date(4)))
    expect(field(page, "crp@days-3-4")).to_have_count(0)
    dated.fill(str(story.date(2)))
    field(page, "ebola-ct@admission").fill("15")
    expect(page.locator("#status")).to_contain_text("High risk")
    assert dated.input_value() == str(story.date(2))


def test_correct_goes_to_its_field_in_another_sites_frame(page, serve):
    story = record_all(ebola(**SEVERE), 3, SEVERE)
    clinic = serve(story, as_of=story.date(4))
    chart = f'<iframe name="app" width="340" height="700" src="{launch_url(clinic, EBOLA)}">'
    reply = 200, chart.encode(), {"Content-Type": "text/html"}
    clinic.authority.intercept = lambda seen: seen.target == "/chart" and reply
    page.goto(f"{clinic.ehr.origin}/chart")
    app = page.frame("app")
    app.get_by_text("Admission and days 1-2").click()
    albumin = field(app, "albumin@days-1-2")
    albumin.fill("1.2")
    app.goto(app.url)
    expect(albumin).to_have_value("1.2")
    save(app)
    app.get_by_role("link", name="Correct").click()
    expect(albumin).to_be_focused()
    assert albumin.evaluate(IS_UNCOVERED)
    albumin.fill("1.3")
    app.get_by_role("link", name="About this model").click()
    app.get_by_role("link", name="Back to the patient").click()
    expect(app.locator("#will-withdraw")).to_contain_text("1.2")
    assert albumin.input_value() == "1.3"


def test_every_tab_and_printed_page_names_the_patient(page, serve):
    story = record_all(ebola(**SEVERE), 3, SEVERE)
    story.resources[0]["name"] = [{"text": "Ann Lee"}]
    page.goto(launch_url(serve(story, as_of=story.date(4)), EBOLA, patient=None))
    for link in ("About this model", "Choose another patient"):
        assert page.title().startswith("Ann Lee: ")
        sheets = [
            each.get_textpage().get_text_bounded() for each in pypdfium2.PdfDocument(page.pdf())
        ]
        assert len(sheets) > 1
        assert all("Ann Lee" in sheet for sheet in sheets)
        assert is_sound(page)
        session = page.url.split("/")[5][:40]
        page.get_by_role("link", name=link).click()
    expect(page).not_to_have_url(re.compile(session))
    expect(page.locator(".verdict")).to_be_visible()


def test_the_services_own_address_leads_to_the_start_page(page):
    with running("serve", "--no-auth", "--workers", 1) as service:
        page.goto(service.url)
        expect(page.get_by_role("heading", name="Calculators")).to_be_visible()
        expect(page.get_by_role("main")).to_contain_text("/cds-services")
        assert is_sound(page)
