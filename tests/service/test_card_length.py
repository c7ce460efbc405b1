"""Every card of every invented patient is short, and in a clinician's words.

docs/cards.md states the budget. A word is anything between spaces with a letter or digit in it.
"""

import re
import statistics
from datetime import date

import pytest

import cds
from cds.advice.cards import PatientCards
from cds.demo.patients import PATIENTS
from tests.support import ROOT, default_site, shared
from tests.support.hooks import TODAY, demo

USUAL_WORDS, MOST_WORDS, MOST_ROWS, MOST_ASKS = 105, 130, 3, 3
APP = "https://app.example/launch"
OURS = re.compile(
    r"\b(Observation|Condition|Procedure|RelatedPerson|Entry|Practitioner|Patient|Specimen)/"
    r"|(?<![.\d])\d{7,}|second-hand|secondary source|Both tiers|Every tier|@"
)


def records(source):
    if source == "demo":
        return [(name, demo(name).bundle(), TODAY) for name in PATIENTS]
    if source == "cases":
        paths = (ROOT / "tests/cases").glob("*/*.json")
        return [(path.name, path, TODAY) for path in paths if path.name != "expected.json"]
    return [(path.name, path, date(2027, 1, 4)) for path in shared("records").glob("*.json")]


@pytest.fixture(scope="module", params=["cases", "demo", "records"])
def cards(request):
    """Each card with its record's name: from `all-models` and each model alone, app or none."""
    site = default_site()
    writer, written = PatientCards(site.models.values()), []
    for name, record, day in records(request.param):
        for chart in cds.read_charts(site, record):
            found = {site.models[a.model]: a for a in cds.assess_all(site, chart, as_of=day)}
            for apart, app in (((), APP), ((), None), (site.models, APP)):
                written += [(name, each.card) for each in writer.cards(found, apart, None, app)]
    assert len(written) > 20
    return written


def assessments_of(card):
    extension = card["extension"]
    return extension.get("riskhooks.assessments", [extension["riskhooks.assessment"]])


def word_count(card):
    text = f"{card['summary']} {card['detail']}"
    return sum(any(map(str.isalnum, word)) for word in text.split())


def table_lines(card):
    return [line for line in card["detail"].splitlines() if line.startswith("|")]


def test_a_card_has_about_100_words(cards):
    assert [(name, word_count(c)) for name, c in cards if word_count(c) > MOST_WORDS] == []
    assert statistics.median(word_count(card) for _, card in cards) <= USUAL_WORDS


def test_a_card_has_one_short_table_and_a_tier_has_its_reason_there(cards):
    for name, card in cards:
        lines = table_lines(card)
        assert sum(line.startswith("| ---") for line in lines) <= 1, name
        assert len(lines[2:]) <= MOST_ROWS, name
        if any(found.tier for found in assessments_of(card)):
            assert [line for line in lines[2:] if "**missing**" not in line], name


def test_a_card_asks_for_three_things_at_most_and_for_doubts_first(cards):
    models = default_site().models
    for name, card in cards:
        # What cannot change the tier is only mentioned, and the chart's own words ask nothing.
        lines = [re.sub(r'"[^"]*"', "", line) for line in card["detail"].splitlines()]
        asking = [x for x in lines if "**" in x or "If confirmed" in x or "?" in x]
        text = " ".join([card["summary"], *asking]).lower()
        asked = set()
        for found in (each for each in assessments_of(card) if not each.tier):
            label = {n: models[found.model].label(n.partition("@")[0]) for n in found.missing}
            own = {n for n in found.missing if label[n].lower() in text}
            assert own >= set(found.doubts[:MOST_ASKS]), name
            assert own.isdisjoint(found.not_yet_known) or not found.deciding, name
            asked |= own
        assert len(asked) <= MOST_ASKS, name


def test_no_card_or_order_shows_a_code_an_id_or_a_note_on_our_sources(cards):
    for name, card in cards:
        texts = [card["summary"], card["detail"]]
        for suggestion in card.get("suggestions", ()):
            (action,) = suggestion["actions"]
            texts += [action["description"], *(n["text"] for n in action["resource"]["note"])]
        assert OURS.findall(" ".join(texts)) == [], name


def test_only_a_card_with_a_link_points_to_the_app(cards):
    for name, card in cards:
        assert "links" in card or not re.search(r"\bapp\b", card["detail"]), name
    assert any("In the app: " in card["detail"] for _, card in cards)
    assert any("Not shown: " in card["detail"] for _, card in cards)


def test_no_note_and_no_gap_is_lost_to_brevity(cards):
    for name, card in cards:
        text = card["detail"].replace("\\", "")
        for found in assessments_of(card):
            assert all(note[-20:] in text for note in found.notes if "/" not in note), name
            assert not found.gaps or "could have changed the answer" in text, name
            is_top = found.tier == default_site().models[found.model].top_tier
            if is_top and card["indicator"] != "warning":
                assert "not a warning" in text.lower(), name
