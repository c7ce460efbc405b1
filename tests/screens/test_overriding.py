"""Seeing and undoing overrides on a phone, from the mock EHR's chart."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, scrolls_sideways, serious_violations
from tests.support.processes import running

CHART = "/ehr/patients/radiotherapy-high"


@pytest.fixture(scope="module")
def demo():
    with running("demo", env={"CDS_TIMEZONE": "Pacific/Kiritimati"}) as service:
        yield service


@pytest.fixture
def page(chromium, demo):
    with chromium.new_context(viewport=PHONE, base_url=demo.url) as context:
        page = context.new_page()
        page.goto("/")
        page.get_by_role("button", name="Reset the demo").click()
        yield page


def override(page, reason, comment=""):
    page.get_by_text("Override", exact=True).click()
    page.get_by_label(reason).check()
    page.get_by_label("Comment").fill(comment)
    page.get_by_role("button", name="Override this card").click()
    expect(page.get_by_role("article")).to_have_count(0)


def open_the_app(page):
    """By the chart's link, and then alone in the tab, as an EHR on a phone would show it."""
    page.goto(CHART)
    page.get_by_role("link", name="undo this").first.click()
    expect(page.frame_locator("iframe").get_by_role("heading", level=1)).to_be_visible()
    page.goto(page.frames[1].url)


def test_two_overrides_are_said_at_the_top_and_undo_says_whether_the_card_is_back(page):
    page.goto(CHART)
    override(page, "Remind me tomorrow", "<i>After</i> the count " + "x" * 900)
    page.get_by_role("button", name="Clinical pharmacist").click()
    override(page, "Acknowledged", "Weekly counts are booked")
    open_the_app(page)  # The mock EHR gives the app no name but its own user's.
    page.goto(CHART)
    page.get_by_role("button", name="physician").click()
    open_the_app(page)

    notice = page.get_by_role("region", name="This card is hidden")
    expect(notice).to_contain_text("<i>After</i> the count")
    expect(notice).to_contain_text("Weekly counts are booked")
    expect(notice).to_contain_text(re.compile(r"For you only, until .*, 0[5-8]:\d\d \+14"))
    expect(notice).to_contain_text(
        re.compile("By Attending physician.*By Clinical pharmacist", re.S)
    )
    expect(notice.get_by_text("High risk")).to_be_in_viewport()
    expect(notice.get_by_role("button", name="Undo all")).to_be_in_viewport()
    assert (serious_violations(page), scrolls_sideways(page)) == ([], False)

    notice.get_by_role("button", name="Undo only this").last.click()
    expect(page.get_by_role("alert")).to_contain_text("still hidden")
    notice.get_by_role("button", name="Undo", exact=True).click()
    expect(page.get_by_text("The card is no longer hidden from you")).to_be_in_viewport()
    expect(notice).to_have_count(0)
    page.goto(CHART)
    expect(page.get_by_role("article")).to_have_count(1)


def test_an_override_at_signing_is_seen_and_undone_in_the_app(page):
    def review_cisplatin():
        page.goto(CHART)
        page.get_by_text("Write an order").click()
        page.locator("[name=order]").select_option("cisplatin")
        page.get_by_role("button", name="Review and sign").click()

    review_cisplatin()
    override(page, "Acknowledged", "Count seen today")
    page.goto(CHART)
    page.get_by_role("link", name="See or correct the inputs", exact=True).click()
    notice = page.frame_locator("iframe").get_by_role(
        "region", name="The card at signing is hidden"
    )
    expect(notice).to_contain_text("Count seen today")
    assert (serious_violations(page), scrolls_sideways(page)) == ([], False)
    notice.get_by_role("button", name="Undo").click()
    expect(notice).to_have_count(0)
    review_cisplatin()
    expect(page.get_by_role("article")).to_have_count(1)
