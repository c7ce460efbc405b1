"""Saving on a phone, in a zone where it is not the same day as in UTC."""

import threading
from datetime import UTC, datetime
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server

from cds.store.clinician_entries import saved_entries
from cds.store.tables import sessions
from tests.app.smart import Authority, Clinic
from tests.app.test_copies import Writes
from tests.support import stories
from tests.support.browser import PHONE, scrolls_sideways, serious_violations
from tests.support.processes import free_port
from tests.support.stories import EBOLA, EBV, MCL, ebola, lymphoma, transplant

CT = "ebola-ct@admission"
# Each is at least an hour from its own midnight whenever it is chosen.
ZONE = "Pacific/Kiritimati" if datetime.now(UTC).hour >= 11 else "Etc/GMT+12"


class Ward:
    """The service for one patient, and a phone for each user."""

    def __init__(self, chromium, ehr):
        self.chromium, self.authority, self.closing = chromium, Authority(ehr), []

    def admit(self, story, **settings):
        port = free_port()
        self.url = f"http://localhost:{port}"
        self.clinic = Clinic(self.authority, story, public_url=self.url, timezone=ZONE, **settings)
        server = make_server("127.0.0.1", port, self.clinic.service.app, threaded=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.closing.append(server.shutdown)

    def launch(self, model, user="Ada", page=None, **options):
        if page is None:
            context = self.chromium.new_context(viewport=PHONE, timezone_id=ZONE, **options)
            self.closing.append(context.close)
            page = context.new_page()
        self.authority.claims = {"fhirUser": f"Practitioner/{user}", "name": f"{user} Demo"}
        self.authority.grant["appContext"] = model
        page.goto(f"{self.url}/app/launch?{urlencode({'iss': self.clinic.ehr.url, 'launch': 'p'})}")
        return page

    def in_force(self):
        saved = saved_entries(self.clinic.store, [self.clinic.ehr.url], "p")
        return [entry for entry in saved if not entry.withdrawn]


@pytest.fixture
def ward(chromium, ehr):
    ward = Ward(chromium, ehr)
    yield ward
    for close in reversed(ward.closing):
        close()


def field(page, name):
    return page.locator(f"[name='{name}']")


def fill(page, name, text):
    """Opens the field's section if it is collapsed, and waits for the preview."""
    for summary in page.locator(f"details:not([open]):has([name='{name}']) > summary").all():
        summary.click()
    field(page, name).fill(text)
    expect(page.locator("#will-follow")).to_be_visible()


def save(page):
    with page.expect_navigation():
        page.get_by_role("button", name="Save entries").click()


def expect_tier(page, tier):
    expect(page.locator("#answer [data-tier]")).to_have_attribute("data-tier", tier)


def check_page(page):
    assert (serious_violations(page), scrolls_sideways(page)) == ([], False)


def test_two_results_of_the_sites_today_both_stand_and_the_worst_counts(ward, monkeypatch):
    today = datetime.now(ZoneInfo(ZONE)).date()
    assert today != datetime.now(UTC).date()
    monkeypatch.setattr(stories, "DAY_ZERO", today.fromordinal(today.toordinal() - 1))
    ward.admit(ebola(), as_of=None)
    first, second = ward.launch(EBOLA), ward.launch(EBOLA, "Ben")
    fill(second, CT, "30")
    expect(second.locator("#will-follow")).to_contain_text("from unknown to low")
    fill(first, CT, "18")
    save(first)

    save(second)
    expect(second.locator("#preview")).to_contain_text("Nothing was saved")
    expect(second.locator("#will-follow")).to_contain_text("risk stays high")
    expect(second.locator("#will-follow")).to_be_in_viewport()
    check_page(second)
    save(second)
    expect(second.locator("#news")).to_contain_text("Saved, but not used")
    expect_tier(second, "high")
    assert [(e.value, e.refers_to) for e in ward.in_force()] == [(18, str(today)), (30, str(today))]


def test_a_correction_is_previewed_without_the_entry_that_it_replaces(ward):
    story = ebola()
    ward.admit(story, as_of=story.date(1))
    page = ward.launch(EBOLA)
    fill(page, CT, "18")
    save(page)
    page.get_by_role("link", name="Correct", exact=True).click()
    fill(page, CT, "30")
    expect(page.locator("#will-withdraw")).to_contain_text(
        "18 cycles (11 Mar), entered by Ada Demo"
    )
    expect(page.locator("#will-follow")).to_contain_text("changes from high to low")
    expect(page.locator("main")).not_to_contain_text("does not use")
    save(page)
    expect_tier(page, "low")
    check_page(page)


def test_the_message_after_a_save_does_not_come_back(ward):
    ward.admit(lymphoma(ki67=None))
    page = ward.launch(MCL)
    fill(page, "ki67", "45")
    with page.expect_navigation():
        page.get_by_role("button", name="Save entries").dblclick()
    expect(page.locator("#news")).to_contain_text("Saved, and now used: Ki-67: 45%")
    page.get_by_role("link", name="About this model").click()
    for come_back in (page.go_back, page.reload, page.go_back):
        come_back()
        expect_tier(page, "high")
        expect(page.locator("#news")).not_to_contain_text("Saved")
    assert len(ward.in_force()) == 1


def test_another_date_for_a_recorded_transplant_keeps_the_warning(ward):
    ward.admit(transplant())
    page = ward.launch(EBV)
    fill(page, "transplant-date", "2026-03-19")
    expect(page.locator("#will-store")).to_contain_text("not used: day 0 stays 10 Mar 2026")
    save(page)
    expect(page.locator(".verdict.firm")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text("later transplant")


def test_withdrawing_what_a_colleague_has_corrected_says_that_nothing_changed(ward):
    ward.admit(lymphoma(ki67=None))
    first = ward.launch(MCL)
    fill(first, "ki67", "45")
    save(first)
    second = ward.launch(MCL, "Ben")
    second.get_by_role("link", name="Correct", exact=True).click()
    fill(second, "ki67", "15")
    save(second)
    first.get_by_role("button", name="Withdraw").click()
    expect(first.locator("#news")).to_contain_text("Nothing was withdrawn")
    expect(first.locator("#entries")).to_contain_text("Withdrawn by Ben Demo")
    assert [entry.value for entry in ward.in_force()] == [15]


def test_a_value_in_a_collapsed_section_is_shown_even_to_a_hasty_save(ward):
    ward.admit(lymphoma(ki67=None))
    page, held = ward.launch(MCL), []
    fill(page, "platelets", "90")
    page.locator("details:has([name=platelets]) > summary").first.click()
    page.route("**/patient/*", lambda route: held.append(route), times=1)
    with page.expect_request("**/patient/*"):
        field(page, "ki67").fill("10")
        page.get_by_role("button", name="Save entries").click()
    page.wait_for_timeout(50)
    held[0].continue_()
    expect(page.locator("#preview")).to_contain_text("press Save again")
    expect(page.locator("#will-store li", has_text="Platelets: 90")).to_be_in_viewport()
    assert ward.in_force() == []
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert sorted(entry.value for entry in ward.in_force()) == [10, 90]


def test_without_the_script_save_shows_its_preview_first(ward):
    ward.admit(lymphoma(ki67=None))
    page = ward.launch(MCL, java_script_enabled=False)
    field(page, "ki67").fill("45")
    save(page)
    expect(page.locator("#will-follow")).to_be_in_viewport()
    assert ward.in_force() == []
    save(page)
    expect(page.locator("#news")).to_contain_text("Saved, and now used")


def test_neither_typed_values_nor_a_failed_withdrawal_end_with_the_session(ward):
    writes = ward.authority.intercept = Writes(ward.authority.ehr)
    ward.admit(lymphoma(ki67=None), write_entries=True)
    page = ward.launch(MCL)
    fill(page, "ki67", "45")
    save(page)
    writes.fault = "refuses"
    page.get_by_role("button", name="Withdraw").click()
    expect(page.locator("#unsent")).to_be_visible()
    fill(page, "ki67", "12")
    with ward.clinic.store.writing() as connection:
        connection.execute(sessions.delete())
    save(page)
    expect(page.locator("#failure")).to_contain_text("What you typed is kept")
    check_page(page)

    expect(field(ward.launch(MCL, "Ben", page), "ki67")).to_have_value("")
    again = ward.launch(MCL, page=page.context.new_page())
    expect(field(again, "ki67")).to_have_value("12")
    expect(again.locator("#unsent")).to_contain_text("the EHR may still show: Ki-67: 45%")
    check_page(again)
    again.reload()
    expect(again.locator("#will-store")).to_contain_text("Ki-67: 12%")


def test_a_typed_date_opens_the_fields_that_it_needs_and_all_is_saved_together(ward):
    story = lymphoma(ki67=None, diagnosed=False)
    story.condition(stories.MANTLE_CELL, None)
    ward.admit(story)
    page = ward.launch(MCL)
    expect(field(page, "ki67")).to_have_count(0)
    fill(page, "diagnosis-date", "2026-03-10")
    fill(page, "ki67", "45")
    expect(page.locator("#will-store li")).to_have_count(2)
    save(page)
    expect_tier(page, "high")
