"""What a mention holds, where it points, and that no text breaks the reader."""

import random
import subprocess
import sys

import pytest

from cds.core.values import Interval
from cds.text import mentions
from cds.text.mentions import find_mentions, readable_inputs
from cds.text.pattern_files import grammar, pattern_file
from cds.text.token_patterns import TokenPattern
from tests.support import ROOT
from tests.text.labels import TERMINOLOGY, labels_found

INPUTS = sorted(readable_inputs(TERMINOLOGY))


def test_a_mention_points_at_its_sentence_and_its_value():
    text = "Cyclin D1+, SOX11+. Ki-67 proliferation index 45%. Margins are clear."
    (mention,) = find_mentions(TERMINOLOGY, text, ["ki67"])
    assert mention[:3] == ("ki67", 45, "")
    assert text[slice(*mention.quote)] == "Ki-67 proliferation index 45%"
    assert text[slice(*mention.place)] == "45%"


def test_a_long_sentence_is_cut_around_the_name_and_the_value():
    text = "CD5 positive, " * 40 + "Ki-67 index 45%, " + "CD10 negative, " * 40
    (mention,) = find_mentions(TERMINOLOGY, text, ["ki67"])
    quote = text[slice(*mention.quote)]
    assert "Ki-67 index 45%" in quote
    assert len(quote) <= 200


def test_each_distinct_value_comes_once_and_in_order():
    text = "A: Ki-67 >90%. B: Ki-67 10-20%. ECOG 1. C: Ki-67 5%. Summary: Ki-67 over 90%."
    found = [(m.value, m.comparator) for m in find_mentions(TERMINOLOGY, text, INPUTS)]
    assert found == [(90, ">"), (Interval(10, 20), ""), (1, ""), (5, "")]


def test_only_the_inputs_asked_for_are_read():
    assert find_mentions(TERMINOLOGY, "Ki-67 45%. Albumin 3.1 g/dL.", ["albumin", "ecog"]) == []


def test_a_sentence_reads_the_same_wherever_a_block_ends(monkeypatch):
    monkeypatch.setattr(mentions, "_BLOCK", 1000)
    for padding in range(950, 1005):
        text = " " * padding + "No B symptoms. Ki-67 is under 15%."
        found = find_mentions(TERMINOLOGY, text, ["b-symptoms", "ki67"])
        assert [(m.value, text[slice(*m.place)]) for m in found] == [
            ("no", "B symptoms"),
            (15, "under 15%"),
        ]


@pytest.mark.parametrize("filler", ["1", "1,", " ", "\n", "|", "-", "(", "a", "1% and ", "ki "])
def test_a_value_is_found_after_a_long_run_of_anything(filler):
    assert labels_found("ki67", filler * (15_000 // len(filler)) + ".\n\nKi-67 45%") == [45]


def test_shuffled_text_gives_only_values_that_the_input_can_have():
    words = (ROOT / "tests/text/examples.txt").read_text("utf-8").split()
    words += ["\n", "\t", "\r", "\x00", "\ud800", "\u0130", "\u0663", "1e9", "x10^6", "[ ]"] * 40
    chance = random.Random(1)
    text = "".join(chance.choice(words) + chance.choice(["", " ", " "]) for _ in range(6000))
    found = find_mentions(TERMINOLOGY, text, INPUTS, title="Marrow flow cytometry")
    assert found
    for mention in found:
        concept = TERMINOLOGY.concepts[mention.input]
        assert 0 <= mention.quote[0] <= mention.place[0] < mention.place[1] <= mention.quote[1]
        if isinstance(mention.value, float):
            assert concept.entry.plausible[0] <= mention.value <= concept.entry.plausible[1]


@pytest.mark.parametrize("concept", INPUTS)
def test_every_rule_gives_something_that_its_concept_has(concept):
    entry = TERMINOLOGY.concepts[concept]
    allowed = {"nothing", *entry.answers, *(["number"] if entry.entry.plausible else [])}
    assert {gives for rule in grammar(concept).rules for gives in rule.gives.values()} <= allowed
    unit = pattern_file(concept).unit
    assert unit is None or entry.units.find(unit)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("of the", "one step in brackets"),
        ("[MISSPELT]", "no word list"),
        ("a{x} [b]", "not a step"),
    ],
)
def test_a_faulty_pattern_is_refused(written, cause):
    with pytest.raises(ValueError, match=cause):
        TokenPattern.parse(written, {})


def test_nothing_is_loaded_until_there_is_text_to_read():
    script = "import sys, cds.text.mentions; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT).split()
    assert [name for name in loaded if name.startswith("cds.text.")] == ["cds.text.mentions"]
