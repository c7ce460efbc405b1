"""A planned transplant's candidate donors, side by side."""

import pytest
from bs4 import BeautifulSoup

from cds.fhir.stories import LOINC
from tests.app.smart import Clinic, asked_for, tier, words
from tests.support.stories import ALLOGENEIC, AML, EBV, logistic, record, relative, transplant

OF_THE_DONOR = ["type", "relation", "sex", "ebv", "abo"]
TYPINGS = {
    None: ("A*02:01, A*24:02", "B*07:02, B*44:02", "DRB1*04:01, DRB1*15:01"),
    "son": ("A*01:01, A*02:01", "B*07:02, B*08:01", "DRB1*03:01, DRB1*15:01"),
    "sister": ("A*02:01, A*24:02", "B*07:02, B*08:01", "DRB1*04:01, DRB1*15:01"),
}
TYPINGS["brother"] = TYPINGS[None]
FAMILY = {"son": ("SON", "Abe", "a"), "sister": ("SIS", "Zoe", "b"), "brother": ("BRO", "Max", "a")}


def add_typing(story, name, focus=None):
    for code, text in zip(("57290-9", "57291-7", "57293-3"), TYPINGS[name], strict=True):
        story.result((LOINC, code), -40, None, valueString=text, focus=focus)


def with_candidates(*names, **inputs):
    unknown = [
        *(f"donor_{name}" for name in OF_THE_DONOR),
        "hla_mismatches",
        "mnc_dose",
        "cd34_dose",
    ]
    story = transplant(procedure=None, **dict.fromkeys([*unknown, "atg"]) | inputs)
    story.order(ALLOGENEIC, -5, occurrenceDateTime=story.time(30))
    add_typing(story, None)
    for name in names:
        role, given, group = FAMILY[name]
        focus = relative(story, name, role)
        story.resources[-1]["name"] = [{"given": [given], "family": "Demo"}]
        add_typing(story, name, focus)
        record(story, "donor-ebv", -30, True, focus=focus)
        record(story, "donor-abo", -30, group, focus=focus)
    return story


class Compared:
    def __init__(self, tab):
        self.reply = tab.http.get(tab.url.partition("?")[0] + "/donors")
        self.page = BeautifulSoup(self.reply.text, "html.parser")
        self.names = [cell.find(string=True).strip() for cell in self.page.select("thead th")]

    def row(self, label):
        group = next(g for g in self.page.select("tbody") if g.th and g.th.text.startswith(label))
        return [" ".join(cell.text.split()) for cell in group.select("td")]

    def differences(self):
        return [g.th.find(string=True).strip() for g in self.page.select("tbody.differs")]


def test_each_candidate_has_their_own_ranges_and_nobody_is_ranked(authority):
    tab = Clinic(authority, with_candidates("sister", "son")).open(EBV)
    assert "Compare the 2 candidate donors" in words(tab.reply)
    compared = Compared(tab)
    assert compared.names == ["Abe Demo (child)", "Zoe Demo (sibling)"]
    assert "not tested for choosing a donor" in words(compared.reply)

    # Fan 2023: two or more mismatches add 1.2037, and a woman's graft in a man takes off 0.2270.
    common = -2.4510 + 0.0250 * 50 - 0.0726 + 0.5347 + 0.1605
    doses = -0.0170 * 27.52 + 0.0395 * 0.67, -0.0170 * 4.15 + 0.0395 * 29.35
    son, sister = compared.row("EBV")
    for cell, tiers, term in ((son, "High ", 1.2037), (sister, "Low or high ", -0.2270)):
        low, high = (logistic(common + term + dose) for dose in doses)
        assert cell.startswith(f"{tiers}Score {low:.2f} to {high:.2f}")
    # Fan 2025: group B into group A is a bidirectional mismatch, which is coded 2.
    matched = -2.9641 + 0.5677 * 2 + 0.0690 * 2 + 0.4583 + 0.4061 * 2
    son, sister = compared.row("AML")
    assert f"Score {logistic(matched):.2f}" in son
    assert f"Score {logistic(matched - 0.1623 * 2):.2f}" in sister
    assert compared.differences() == [
        "Donor blood group", "HLA-A, -B and -DR mismatches", "Donor relation", "Donor sex"
    ]  # fmt: skip


def test_a_matched_sibling_is_shown_as_outside_the_models(authority):
    compared = Compared(Clinic(authority, with_candidates("son", "brother")).open(AML))
    assert compared.row("AML")[1].startswith("Does not apply The donor is not haploidentical")
    assert "RelatedPerson/" not in words(compared.reply)


def test_what_is_recorded_of_an_unnamed_donor_goes_to_nobody(authority):
    story = with_candidates("son", "sister")
    story.resources = [r for r in story.resources if "donor-abo" not in str(r.get("code"))]
    record(story, "donor-abo", -20, "o")
    assert Compared(Clinic(authority, story).open(AML)).row("Donor blood") == ["Not known"] * 2


def test_unless_the_record_says_whom_it_means(authority):
    story = with_candidates("son", "sister", donor_relation="child", hla_mismatches=2)
    compared = Compared(Clinic(authority, story).open(EBV))
    assert compared.row("Donor relation") == ["Child", "Sibling"]
    assert [cell[0] for cell in compared.row("HLA")] == ["2", "1"]


@pytest.mark.parametrize(("name", "then"), [("son", "high"), ("sister", "incomplete")])
def test_recording_a_donor_gives_the_card_that_their_column_showed(authority, name, then):
    tab = Clinic(authority, with_candidates("son", "sister")).open(EBV)
    assert tier(tab.save({"donor-identity": f"RelatedPerson/{name}"})) == then
    compared = Compared(tab)
    assert [FAMILY[name][1] in h.text for h in compared.page.select("th:has(small)")] == [True]
    assert [cell.split(" Score")[0] for cell in compared.row("EBV")] == ["High", "Low or high"]


def test_a_value_typed_with_the_donor_is_that_donors(authority):
    tab = Clinic(authority, with_candidates("son", "sister")).open(AML)
    tab.save({"donor-identity": "RelatedPerson/son", "donor-abo": "ab"})
    assert Compared(tab).row("Donor blood") == ["AB", "B"]


def test_a_donor_who_rules_the_model_out_can_be_changed_again(authority):
    tab = Clinic(authority, with_candidates("son", "brother")).open(AML)
    assert tier(tab.save({"donor-identity": "RelatedPerson/brother"})) == "not-applicable"
    assert "donor-identity" in asked_for(tab.reply)
    assert tier(tab.save({"donor-identity": "RelatedPerson/son"})) == "high"


def test_there_is_nothing_to_compare_after_the_transplant(authority):
    story = with_candidates("son", "sister")
    story.procedure(ALLOGENEIC, 0)
    tab = Clinic(authority, story).open(EBV)
    assert "Compare" not in words(tab.reply)
    assert Compared(tab).names == []


def test_a_record_that_cannot_be_read_is_not_taken_for_having_no_donors(authority):
    tab = Clinic(authority, with_candidates("son", "sister")).open(EBV)
    authority.intercept = lambda seen: (500, {}) if "ServiceRequest" in seen.target else None
    assert "could not be read" in words(Compared(tab).reply)


def test_a_name_stays_text(authority):
    story = with_candidates("son", "sister")
    next(r for r in story.resources if r["id"] == "son")["name"] = [{"text": "<b>Abe</b>"}]
    assert not Compared(Clinic(authority, story).open(EBV)).page.select("b")


@pytest.mark.parametrize(("days", "then"), [(30, "high"), (400, None)])
def test_a_planned_date_can_be_entered(authority, days, then):
    story = transplant(procedure=None)
    tab = Clinic(authority, story).open(AML)
    assert tier(tab.reply) == "not-applicable"
    assert tier(tab.save({"transplant-date": str(story.date(days))})) == then
