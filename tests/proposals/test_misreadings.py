"""Documents whose markup, encoding, date or subject could give a misleading proposal."""

import json

import pytest

import cds
from cds.advice.cards import CardWriter
from cds.chart.bundles import NotFhir, read_page
from tests.support import default_site
from tests.support.documents import (
    PATHOLOGY,
    SENTENCE,
    inline,
    scored,
    values,
    without,
    without_ki67,
)
from tests.support.hooks import TODAY

FOUND = [("ki67", 45)]


def with_file(content, content_type):
    story = without_ki67()
    story.report(PATHOLOGY, 0, None, presentedForm=[inline(content, content_type)])
    return scored(story.bundle())


def card_of(story):
    site = default_site()
    (chart,) = cds.read_charts(site, story.bundle())
    found = cds.assess(site, chart, "mcl-emipi", as_of=TODAY)
    return CardWriter(site.models["mcl-emipi"]).card(found)["detail"]


def test_struck_out_text_is_not_read():
    html = """<?xml version="1.0" encoding="UTF-8"?>
        <style><!-- b {color: red} p > span.Old, #x {text-decoration: line-through} --></style>
        <p>Ki-67 <del>11%</del> 45%.<p><s>Ki-67 12%.</s><p><STRIKE>Ki-67 <b>13%</b>.</STRIKE>
        <p style="color:red; text-decoration-line: underline line-through">Ki-67 14%.
        <p><span class="a Old">Ki-67 15%.</span><p id=x>Ki-67 16%."""
    rtf = r"""{\rtf1\ansi Ki-67 {\strike 11%} 45%.\par\strike Ki-67 {\b 12%}.\strike0\par
        \striked1 Ki-67 13\'25.\plain\par{\deleted Ki-67 14%.}\par Ki-67 46%.\par}"""
    assert values(with_file(html.encode(), "text/html")) == FOUND
    assert values(with_file(rtf.encode(), "text/rtf")) == [*FOUND, ("ki67", 46)]
    assert values(with_file(b"Ki-67 ~~15%~~ <del>16%</del> 45%", "text/markdown")) == FOUND


def test_windows_text_that_is_labelled_latin_1():
    (proposal,) = with_file(b"Ki-67 20\x9640%", "text/plain; charset=ISO-8859-1")["proposed"]
    assert proposal["range"] == [20, 40]


def test_a_quote_from_a_table_has_its_headings():
    table = b"<table><tr><th>p53<th>Ki-67<tr><td>5%<td>45%</table>"
    (proposal,) = with_file(table, "text/html")["proposed"]
    assert proposal["quote"] == "p53 | Ki-67 / 5% | 45%"


@pytest.mark.parametrize(
    "markup",
    ["<p>CD34+ dose 3.8 x10<sup>6</sup>/kg", r"{\rtf1 CD34+ dose 3.8 x10{\super 6}/kg}"],
)
def test_a_quote_keeps_its_power_of_ten(markup):
    story = without("transplant-high", "78002-3")
    story.note(None, 0, markup)
    (proposal,) = scored(story.bundle(), model="ebv-reactivation")["proposed"]
    assert (proposal["value"], proposal["quote"]) == (3.8, "CD34+ dose 3.8 x10\u2076/kg")


@pytest.mark.parametrize(
    ("title", "said", "is_doubted"),
    [
        ("Report", "Left breast core biopsy: invasive ductal carcinoma. ER 95%. Ki-67 45%.", True),
        ("Breast carcinoma panel", "Ki-67 45%.", True),
        ("Report", "Known MCL. Breast: carcinoma. Ki-67 45%.", True),
        ("Report", "Past carcinoma. Node: mantle cell lymphoma. Ki-67 45%.", False),
        ("Report", "Negative for carcinoma. Ki-67 45%.", False),
        ("Report", "Ki-67 45%.", False),
    ],
)
def test_the_card_says_when_a_value_may_be_of_another_tumor(title, said, is_doubted):
    story = without_ki67()
    story.report(None, 0, said)["code"] = {"text": title}
    assert values(scored(story.bundle())) == FOUND
    assert ("may be of another tumor" in card_of(story)) == is_doubted


@pytest.mark.parametrize(
    ("filed", "period", "day"),
    [
        (0, {"start": -2000, "end": -2000}, None),
        (0, {"start": -2000}, None),
        (20, {"start": 1, "end": 1}, 1),
        (3, {"start": -90, "end": 10}, 3),
        (-80, {"start": -90, "end": 10}, None),
        (3, {"start": -5}, 3),
        (26, {"start": 1, "end": 1}, None),  # It was filed after the as-of day.
    ],
)
def test_a_note_is_dated_within_the_care_that_it_describes(filed, period, day):
    story = without_ki67()
    context = {"period": {end: story.time(at) for end, at in period.items()}}
    story.note(None, filed, SENTENCE, context=context)
    dates = [each["date"] for each in scored(story.bundle()).get("proposed", ())]
    assert dates == ([] if day is None else [story.date(day).isoformat()])


def test_a_month_inside_the_window_is_read_and_stays_a_month():
    story = without_ki67()
    story.report(PATHOLOGY, "2026-04", SENTENCE)
    assert scored(story.bundle())["proposed"][0]["date"] == "2026-04"
    assert "The pathology report of Apr 2026 says Ki-67 45%. If confirmed: high" in card_of(story)


@pytest.mark.parametrize(("date", "is_told"), [(None, True), ("2026-03", True), ("2025", False)])
def test_a_report_that_may_be_in_the_window_is_told_of(date, is_told):
    story = without_ki67()
    story.report(PATHOLOGY, date, SENTENCE)
    assert values(scored(story.bundle())) == []
    assert ("for want of an exact date" in card_of(story)) == is_told


def test_a_report_that_has_only_its_narrative():
    story = without_ki67()
    div = f'<div xmlns="http://www.w3.org/1999/xhtml"><p>{SENTENCE}</p></div>'
    story.report(PATHOLOGY, 0, None, text={"status": "generated", "div": div})
    assert values(scored(story.bundle())) == FOUND


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("a\ud83d", "a\ufffd"),
        ("\ude00\ud83d\U0001f600", "\ufffd\ufffd\U0001f600"),
        ("\\ud83d \\\ud83d", "\\ud83d \\\ufffd"),
    ],
)
def test_only_a_lone_surrogate_is_replaced(written, read):
    document = json.dumps({"resourceType": "Observation", "valueString": written}).encode()
    assert read_page(document).resources[0].value_string == read
    with pytest.raises(NotFhir):
        read_page(document[:-1])


def test_a_file_with_half_a_character_is_read():
    story = without_ki67()
    story.report(PATHOLOGY, 0, f"{SENTENCE} \ud83d")
    story.note(None, 1, "Ki-67 46%.", description="\ud83d")
    assert values(scored(json.dumps(story.bundle()).encode())) == [*FOUND, ("ki67", 46)]
