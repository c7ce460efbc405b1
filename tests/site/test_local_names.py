"""`cds mappings gaps` on names as Epic, Oracle and registries write them, look-alikes included.

The names in `local_names.csv` are invented and model-labelled. A look-alike has no concept.
"""

import csv
from pathlib import Path

import pytest

from cds.terminology.vocabulary import word_lists
from tests.site.test_safe_suggestions import named, result, rows
from tests.support import default_site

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
        assert [row["answer"] for row in sure if row["word"] == case["value"]] == [case["answer"]]


def test_every_rule_is_for_a_concept_and_its_answers():
    concepts, lists = default_site().terminology.concepts, word_lists()
    assert lists.concepts.keys() <= concepts.keys()
    for name, rules in lists.answers.items():
        assert rules.keys() <= concepts[name].answers.keys()
