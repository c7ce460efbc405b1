"""`cds mappings gaps` on names as Epic, Oracle and registries write them, look-alikes included.

The names in `local_names.csv` are invented and model-labelled. A look-alike has no concept.
"""

import csv
import json
from pathlib import Path

import pytest

from cds.chart.bundles import read_page
from cds.core.csv_files import csv_line
from cds.exports.unmapped.suggestions import Suggestions
from cds.terminology.vocabulary import word_lists
from tests.site.test_safe_suggestions import LAB, named, ours, result, rows
from tests.support import default_site
from tests.support.stories import site_with

with Path(__file__).with_name("local_names.csv").open(encoding="utf-8") as file:
    CASES = list(csv.DictReader(file))


def resource(case, code):
    coded, value = named(case["name"], code=code), case["value"]
    match case["type"]:
        case "Observation" if value.replace(".", "").isdigit():
            return result(
                coded, valueQuantity={"value": float(value), "unit": case["unit"] or None}
            )
        case "Observation":
            return result(coded, valueString=value)
        case "EncounterClass":
            return {"resourceType": "Encounter", "class": coded["coding"][0]}
        case "EncounterType":
            return {"resourceType": "Encounter", "type": [coded]}
    return {"resourceType": case["type"], "code": coded}


@pytest.fixture(scope="module")
def found():
    return rows(*(resource(case, f"C{number}") for number, case in enumerate(CASES)))


@pytest.mark.parametrize("number", range(len(CASES)), ids=[case["name"] for case in CASES])
def test_a_name(found, number):
    case = CASES[number]
    sure = [row for row in found if not row["confirmed"]]
    own = [row["concept"] for row in sure if row["code"] == f"C{number}"]
    assert own == ([case["concept"]] if case["concept"] else [])
    if case["answer"]:
        (samples,) = (row["samples"] for row in sure if row["code"] == f"C{number}")
        assert samples == f"{case['value']} = {case['answer']}"


def test_one_round_is_enough(folder):
    """The rows that need no decision are confirmed as they are, and then nothing is left."""
    resources = [resource(case, f"C{number}") for number, case in enumerate(CASES)]
    found = [row | {"confirmed": row["confirmed"] or "yes"} for row in rows(*resources)]
    text = "".join([csv_line(found[0]), *(csv_line(row.values()) for row in found)])
    again = rows(*resources, site=site_with(mappings=[folder(csv=text)]))
    assert {row["confirmed"] for row in again} == {"decide"}


def test_a_unit_is_taken_from_the_name():
    (row,) = rows(result(named("CD34+ Cell Dose (x10^6/kg)"), valueQuantity={"value": 5.2}))
    assert (row["confirmed"], row["unit"], row["samples"]) == ("", "x10^6/kg", "'5.2")
    (row,) = rows(result(named("CD34+ Cell Dose"), valueQuantity={"value": 5.2}))
    assert (row["confirmed"], row["unit"]) == ("decide", "")


@pytest.mark.parametrize("value", ["Flu/Bu/2GyTBI", "RIC", "Flu/Bu, no TBI?", "Flu/Bu + TLI"])
def test_a_regimen_with_an_unknown_word_gets_no_answer(value):
    found = rows(result(ours("conditioning"), valueString=value))
    assert not any(row["answer"] for row in found)


@pytest.mark.parametrize(
    ("value", "answers"),
    [
        ("Bu/Cy, no TBI", ["chemotherapy"]),
        ("Flu/Cy without total body irradiation", ["chemotherapy"]),
        ("Non-TBI", ["chemotherapy"]),
        ("Flu/Bu, ATG: no, TBI 200", []),
        ("Bu/TBI, no Cy", []),
    ],
)
def test_a_regimen_that_denies_something(value, answers):
    found = rows(result(ours("conditioning"), valueString=value))
    assert [row["answer"] for row in found if row["answer"]] == answers


def test_a_drug_inside_its_order():
    drug = {"resourceType": "Medication", "id": "m", "code": named("Thymoglobulin IVPB")}
    (row,) = rows({"resourceType": "MedicationRequest", "contained": [drug]})
    assert row["concept"] == "atg-drug"


def test_a_code_that_is_mapped_to_the_wrong_kind_of_concept(mapped):
    suggestions = Suggestions(mapped(csv=f"concept,system,code\nallogeneic-transplant,{LAB},X"))
    drug = {"resourceType": "Medication", "code": named("HPC infusion")}
    suggestions.scan(read_page(json.dumps(drug).encode()), {})
    (line,) = suggestions.misplaced()
    assert "X is mapped to allogeneic-transplant, which is read from Procedure" in line


def test_every_rule_is_for_a_concept_and_its_answers():
    concepts, lists = default_site().terminology.concepts, word_lists()
    assert lists.concepts.keys() <= concepts.keys()
    for name, rules in lists.answers.items():
        assert rules.keys() <= concepts[name].answers.keys()
