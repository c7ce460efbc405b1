"""A serology's number counts by its flag or range, and a scale's by its label."""

import json

import pytest

from cds.chart.bundles import read_page
from cds.chart.values.measurements import Rejected, read_value, working
from tests.support import default_site

FLAGS = "http://terminology.hl7.org/CodeSystem/v3-ObservationInterpretation"
THREE_ZONES = "<0.9 negative, 0.9-1.1 equivocal, >1.1 positive"


def observation(value, flag=None, ranges=None):
    fields = value if isinstance(value, dict) else {"valueString": value}
    if isinstance(value, int | float):
        fields = {"valueQuantity": {"value": value, "unit": "U/mL"}}
    if flag:
        fields["interpretation"] = [{"coding": [{"system": FLAGS, "code": flag}]}]
    if ranges:
        fields["referenceRange"] = [{"text": ranges}] if isinstance(ranges, str) else ranges
    return read_page(json.dumps({"resourceType": "Observation"} | fields).encode()).resources[0]


def read(name, *arguments):
    try:
        return read_value(default_site().terminology.concepts[name], observation(*arguments))
    except Rejected:
        return None


def limits(low=None, high=None, unit="U/mL", **more):
    ends = {"low": low, "high": high}
    return {k: {"value": v, "unit": unit} for k, v in ends.items() if v is not None} | more


@pytest.mark.parametrize(
    ("value", "flag", "ranges", "expected"),
    [
        *((312, flag, None, "yes") for flag in ("H", "HH", "A", "POS", "DET", "RR")),
        *((5, flag, None, "no") for flag in ("NEG", "NR", "L")),
        *((312, flag, None, None) for flag in (None, "N", "IND", "E")),
        ("<18.0", "N", None, "no"),
        (312, "H", [limits(high=18)], "yes"),
        (312, None, [limits(0, 17.9)], "yes"),
        (5, "N", [limits(high=18)], "no"),
        (5, "H", [limits(high=18)], None),
        (5, "POS", [limits(high=18)], None),
        (312, "N", [limits(high=18)], None),
        (312, "NEG", "<18", None),
        (312, None, "Negative: <18", "yes"),
        (17.9, None, "Negative: <18", "no"),
        (18, None, "Negative: <18", None),
        ("<18.0 U/mL", None, "0.0-17.9", "no"),
        ("<18.0", "N", [limits(0, 17.9)], "no"),
        ("<18.0", None, "Negative 0-17.9; Equivocal 18.0-21.9; Positive >21.9", "no"),
        ("<0.9", None, "0.0-0.8", "no"),
        *((text, None, "0.0-17.9", None) for text in ("<=18.0", "<18.1", "<22")),
        ("<2", None, "0-1", None),
        ("<1.0", None, "0-0.90 negative, 0.91-1.09 equivocal", None),
        ("Positive (245 U/mL)", None, None, "yes"),
        ("Positive (245 U/mL)", "H", "<18 U/mL", "yes"),
        ("REACTIVE, 1:640", None, None, "yes"),
        ("Negative (<18.0)", None, "0.0-17.9", "no"),
        ("Not detected - 0.2 AI", None, None, "no"),
        ("Negative (245 U/mL)", None, "<18", None),
        ("Positive (245 U/mL)", "NEG", None, None),
        *((text, None, None, None) for text in ("Equivocal (20)", "Weakly positive (20)")),
        *((text, None, None, None) for text in ("Not positive (5)", "Negative <18 Positive >22")),
        (5, "N", None, None),
        *((f"3.2 {unit}", None, [limits(high=17.9)], None) for unit in ("{index}", "AI", "zork")),
        ("3.2 AI", None, "<18.0 U/mL", None),
        ("3.2 AI", None, [{"high": {"value": 17.9, "code": "U/mL"}}], None),
        ("3.2 AI", "POS", [limits(high=17.9)], "yes"),
        (5, None, "<0.9 Index", None),
        (5, None, [limits(high=0.9, unit="1")], None),
        ("1:10", None, [limits(high=17.9)], None),
        ("3.2 {index}", None, [limits(high=0.8, unit="AI")], "yes"),
        ("3.2 [IU]/mL", None, "<18 IU/ml", "no"),
        ("<10", None, "0.0-17.9", "no"),
        ("<18", None, "<18", "no"),
        (">750", None, "<18.00 U/mL", "yes"),
        (">10", None, "<18", None),
        (312, "A", "Negative", "yes"),
        (312, None, "Negative", None),
        (0.5, None, THREE_ZONES, "no"),
        (1.0, None, THREE_ZONES, None),
        (1.0, "H", THREE_ZONES, None),
        (1.2, None, THREE_ZONES, "yes"),
        (1.0, None, "<0.9 negative, 0.9-1.1 equivocal", None),
        (4.0, None, "<0.9 negative, 0.9-1.1 equivocal", "yes"),
        (20, "H", "Negative <18.0 Positive >21.9", None),
        (30, None, "17.9 U/mL or less: Not Detected; 22.0 U/mL or greater: Detected", "yes"),
        (20, None, [limits(high=17.9), limits(18, 21.9, text="Equivocal")], None),
        (30, None, [limits(low=22, type={"text": "Positive"})], "yes"),
        (5, None, [limits(low=22, type={"text": "Positive"})], None),
        (5, "H", [limits(low=22, type={"text": "Positive"})], None),
        (5, "A", ">22 immune", None),
        (312, "N", ">10", None),
        (5, "A", [limits(low=10)], None),
        (312, "POS", ">10", "yes"),
        (312, None, [limits(high=18, unit="mg/dL")], None),
        (312, None, [limits(high=500, text="<18")], None),
        ("20 (equivocal)", "H", "<18", None),
        ("1:640", None, "<1:10", "yes"),
        ("<1:10", None, "Negative: <1:10", "no"),
        ("1:640", None, "<18", None),
        ("1:640", None, None, None),
        *((text, None, "<18", None) for text in ("5-30", "2+", "1/640", "1 200")),
        ({"valueRange": {"low": {"value": 5}, "high": {"value": 30}}}, None, "<18", None),
        ({"valueCodeableConcept": {"coding": [{"code": "42425007"}]}}, None, "<18", None),
        (
            {"valueRatio": {"numerator": {"value": 1}, "denominator": {"value": 80}}},
            "H",
            None,
            "yes",
        ),
    ],
)
def test_a_serology(value, flag, ranges, expected):
    for name in ("recipient-ebv", "donor-ebv"):
        assert read(name, value, flag, ranges) == (expected and (expected,))


def test_high_is_not_positive_for_other_tests():
    assert read("ebola-rna", 41, "H", "<40") is None


def test_the_working():
    concept = default_site().terminology.concepts["recipient-ebv"]
    assert working(concept, observation(312, "H", [limits(high=18)])) == (
        "from a number that is above the negative range, which ends at 18, and flagged high"
    )
    assert working(concept, observation("Positive", "H")) is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 - Restricted in physically strenuous activity", (1,)),
        ("ECOG 1", (1,)),
        ("1.0 points", (1,)),
        ("ECOG PS: 2", (2,)),
        ("Grade 1: Symptomatic but completely ambulatory", (1,)),
        ("0=Fully active", (0,)),
        ("Fully active (0)", (0,)),
        ("(3) Symptomatic, >50% in bed, but not bedbound", (3,)),
        ("2 - Ambulatory and capable of all selfcare. Up and about more than 50% of hours", (2,)),
        ("1-2", (1, 2)),
        ("1 - 2", (1, 2)),
        ("<2", (0, 1)),
        *((text, None) for text in ("0 - Restricted in strenuous activity", "3 Fully active")),
        *((text, None) for text in ("ECOG 1-2", "1 or 2", "1/2", "0 - Not assessed", "KPS 1")),
        *((text, None) for text in ("7 - Other", "1+", "1?", "-1", "ECOG >1", "1.5 - Restricted")),
    ],
)
def test_a_scale(text, expected):
    assert read("ecog", text) == expected
    coded = {"valueCodeableConcept": {"text": text}}
    assert read("ecog", coded) == expected


def test_a_scale_in_other_fields():
    assert read("ecog", {"valueQuantity": {"value": 2, "unit": "1"}}) == (2,)
    # A site's code for an answer is often its place in a list that starts at 1.
    assert read("ecog", {"valueCodeableConcept": {"coding": [{"code": "1"}]}}) is None
