"""In Chromium: from the ward list to a planned transplant, its donors, its order, and day 0."""

import pytest
from playwright.sync_api import expect

from tests.support.processes import running

PLANNED = "transplant-planned Demo"


@pytest.fixture(scope="module")
def demo():
    with running("demo", env={"CDS_AS_OF": "2027-01-04"}) as service:
        yield service


def row_on_the_ward(page):
    page.get_by_role("link", name="Ward list").first.click()
    app = page.frame_locator("iframe")
    expect(app.locator("#end")).to_be_attached()
    return app, app.locator("#finished tbody.patient").filter(has_text=PLANNED)


def ebv_card(page):
    return page.get_by_role("article").filter(has_text="EBV reactivation")


@pytest.mark.parametrize("width", [360, 1280])
def test_a_provisional_tier_settles_after_day_zero(chromium, demo, width):
    with chromium.new_context(viewport={"width": width, "height": 800}) as context:
        page = context.new_page()
        page.goto(demo.url)
        page.get_by_role("button", name="Reset").click()

        app, row = row_on_the_ward(page)
        expect(row).to_contain_text("Planned")
        row.get_by_role("link", name=PLANNED).click()
        app.get_by_role("link", name="Compare the 2 candidate donors").click()

        expect(app.locator(".verdict")).to_contain_text("not tested for choosing a donor")
        expect(app.locator("thead th")).to_have_text(["Anna Demo (sibling)", "Tomas Demo (child)"])
        # By Fan 2023, one mismatch gives a logit of -1.31 to 0.22, and three give 0.12 to 1.65. The
        # threshold is at -0.15.
        ebv = app.locator("[data-model=ebv-reactivation] td strong")
        expect(ebv).to_have_text(["Low or high", "High"])
        expect(app.locator("[data-model=aml-relapse] td strong")).to_have_text(["High", "High"])
        expect(app.locator(".differs").filter(has_text="HLA")).to_have_count(1)
        assert app.locator("html").evaluate("page => page.scrollWidth <= innerWidth")
        app.get_by_label("Record as the planned donor: Anna Demo (sibling)").click()
        expect(app.locator("#answer")).to_contain_text("rovisional")

        page.goto(f"{demo.url}/ehr/patients/transplant-planned")
        page.get_by_text("Write an order").click()
        page.locator("[name=order]").select_option("transplant")
        page.locator("[name=planned_for]").fill("2027-01-04")
        page.get_by_role("button", name="Review and sign").click()
        expect(ebv_card(page)).to_contain_text("cell dose")
        expect(page.get_by_role("article").filter(has_text="AML relapse")).to_contain_text(
            "rovisional"
        )
        page.get_by_role("button", name="Sign", exact=True).click()

        page.get_by_role("button", name="Give antithymocyte globulin today").click()
        page.get_by_role("button", name="Record the transplant as performed today").click()
        expect(ebv_card(page)).to_contain_text("cannot be stated yet")
        # With these doses the logit is 0.04.
        page.locator("[name=cd34-dose]").fill("27")
        page.locator("[name=mnc-dose]").fill("9.5")
        page.get_by_role("button", name="File the cell doses").click()
        expect(ebv_card(page)).to_contain_text("High risk of EBV reactivation")
        expect(ebv_card(page)).to_contain_text("Weekly plasma EBV PCR")
        expect(page.locator("main")).not_to_contain_text("rovisional")

        _, row = row_on_the_ward(page)
        expect(row).to_contain_text("High risk of EBV reactivation")
        expect(row).not_to_contain_text("rovisional")
