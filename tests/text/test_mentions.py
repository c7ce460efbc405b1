"""What a mention holds, and where it points."""

from cds.core.values import Interval
from cds.terminology.mapping_files import load_terminology
from cds.text.mentions import find_mentions, readable_inputs

TERMINOLOGY = load_terminology()


def test_a_mention_points_at_its_sentence_and_its_value():
    text = "Cyclin D1+, SOX11+. Ki-67 proliferation index 45%. Margins are clear."
    (mention,) = find_mentions(TERMINOLOGY, text, ["ki67"])
    assert mention[:3] == ("ki67", 45, "")
    assert text[slice(*mention.quote)] == "Ki-67 proliferation index 45%"
    assert text[slice(*mention.place)] == "45%"


def test_each_distinct_value_comes_once_and_in_order():
    text = "A: Ki-67 >90%. B: Ki-67 10-20%. C: Ki-67 5%. Summary: Ki-67 over 90%."
    found = [(m.value, m.comparator) for m in find_mentions(TERMINOLOGY, text, ["ki67"])]
    assert found == [(90, ">"), (Interval(10, 20), ""), (5, "")]


def test_only_the_inputs_asked_for_are_read():
    assert "ki67" in readable_inputs(TERMINOLOGY)
    assert find_mentions(TERMINOLOGY, "Ki-67 45%. Albumin 3.1 g/dL.", ["albumin"]) == []
