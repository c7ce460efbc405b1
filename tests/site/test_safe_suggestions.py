"""Whatever `cds mappings gaps` proposes can be confirmed without giving anyone a wrong tier."""

import csv
import json

import pytest

from cds.chart.bundles import read_page
from cds.chart.resource_types import types_holding
from cds.chart.values.measurements import read_value
from cds.exports.unmapped.suggestions import Suggestions
from cds.fhir.stories import LOINC, SNOMED
from cds.terminology.dimensions import has_factor
from cds.terminology.index import INPUT_SYSTEM
from tests.support import default_site, shared

LAB = "https://lab.example/codes"


def named(*names, system=LAB, code="X"):
    """A code whose text is the first name, and whose display is the last."""
    return {"text": names[0], "coding": [{"system": system, "code": code, "display": names[-1]}]}


def ours(concept):
    return {"coding": [{"system": INPUT_SYSTEM, "code": concept}]}


def result(code, **fields):
    return {"resourceType": "Observation", "status": "final", "code": code} | fields


def measured(code, unit):
    return result(code, valueQuantity={"value": 30.0, "unit": unit})


def rows(*resources, site=None):
    bundle = {"resourceType": "Bundle", "entry": [{"resource": each} for each in resources]}
    suggestions = Suggestions(site or default_site())
    suggestions.scan(read_page(json.dumps(bundle).encode()), {})
    return list(csv.DictReader(suggestions.csv_lines()))


def proposed(*resources, site=None):
    return [(row["concept"], row["kind"]) for row in rows(*resources, site=site)]


@pytest.mark.parametrize(
    "text",
    [
        *("25-40%", "25 to 40%", "25 - 40 %", "25 +/- 5", "25 +/- 5%", "2/10", "25 per 10 HPF"),
        *("3.1 (hemolysed)", "3.1 g/dL (hemolysed)", "3.1 g/dL H", "3.1 L", "3-4 g/dL", "2+"),
        *("1 200/uL", "1:80", "30% of cells", "3 or more g/L", "2026-03-01", "5 x ULN"),
    ],
)
def test_the_rest_of_a_text_is_no_unit(text):
    concepts = "ki67", "albumin", "platelets", "ldh", "ebola-ct", "mrd-flow", "ebv-dna-copies"
    assert proposed(*(result(ours(name), valueString=text) for name in concepts)) == []


@pytest.mark.parametrize(
    ("concept", "convertible", "not_convertible"),
    [
        ("albumin", ["dg/L", "mg/mL", "g/100mL", "mg%"], ["%", "mg/24h", "mg/g", "{ratio}"]),
        ("lymphocytes", ["Tsd/µl", "10*5/mL"], ["%", "/100 WBC", "/HPF"]),
        ("hemoglobin", ["mg/mL"], ["%", "pg", "mmol/mol"]),
        ("creatine-kinase", ["kU/dL", "E/l"], ["ng/mL", "%", "xULN"]),
        ("crp", ["nmol/L"], ["{titer}", "U/L"]),
        ("cd34-dose", ["10*4/kg"], ["10*6", "/uL", "%"]),
        ("ebv-dna-copies", ["Kopien/ml"], ["IU/mL", "log Kopien/ml", "copies/10*6 cells"]),
        ("ki67", ["\u2030"], ["/10 HPF", "{score}", "-40%"]),
        ("ebola-ct", ["Cq"], ["copies/mL"]),
    ],
)
def test_a_factor_is_asked_for_only_where_one_exists(concept, convertible, not_convertible):
    found = rows(*(measured(ours(concept), unit) for unit in convertible + not_convertible))
    assert {row["unit"] for row in found} == set(convertible)


def test_a_unit_in_a_text():
    assert [row["unit"] for row in rows(result(ours("albumin"), valueString="280 dg/L"))] == [
        "dg/L"
    ]


def test_a_sites_own_quantity_may_have_any_unit_that_looks_like_one(mapped):
    toml = """[concepts.pressure]
    kind = "quantity"
    title = "Pressure"
    unit = "mmHg"
    plausible = [0, 300]"""
    pressure = mapped(toml=toml).terminology.concepts["pressure"]
    units = ["kPa", "cm[H2O]", "-40 mmHg", "/10", "(sitting)", "%", "mg/dL"]
    assert [unit for unit in units if has_factor(unit, pressure, {})] == ["kPa", "cm[H2O]"]


def test_following_the_note_on_urea_gives_urea_nitrogen(mapped):
    (row,) = rows(measured(ours("urea"), "mg/L"))
    factor = float(row["note"].split()[1]) * 0.1
    site = mapped(csv=f"concept,unit,factor\nurea,mg/L,{factor}\n")
    (urea,) = read_page(json.dumps(measured(ours("urea"), "mg/L")).encode()).resources
    (found,) = read_value(site.terminology.concepts["urea"], urea)
    # Nitrogen is 28.01 of urea's 60.06 g/mol.
    assert found == pytest.approx(3 * 28.01 / 60.06, rel=1e-3)


def spellings(text):
    """As text, under a site's code, and under a published one that we do not list."""
    yield {"valueString": text}
    yield {"valueCodeableConcept": named(text)}
    yield {"valueCodeableConcept": named(text, system=SNOMED, code="0")}


@pytest.mark.parametrize(
    ("concept", "texts"),
    [
        (
            "small-cell-histology",
            [
                *("Adenocarcinoma", "Squamous cell carcinoma", "Non-small cell carcinoma"),
                *("No small cell carcinoma", "Squamous cell carcinoma, small cell"),
                *("Small cell carcinoma?", "Plattenepithelkarzinom", "Clear cell carcinoma"),
            ],
        ),
        ("ebola-species", ["Reactive", "Sudan virus not detected", "Marburg", "Zaire or Sudan"]),
        ("ebola-rna", ["Indeterminate", "Invalid", "See note", "Not done", "+/-", "N/A", "***"]),
        ("recipient-ebv", ["Equivocal", "IgG positive, IgM negative", "Pending"]),
        ("donor-relation", ["Mother-in-law", "Stepmother", "Spouse", "Unrelated", "Other"]),
        ("donor-type", ["Not haploidentical", "Cord blood", "Unknown"]),
        ("remission-status", ["CR1/CR2", "CR1 or later", "Not assessed"]),
        ("recipient-abo", ["Mixed field", "A or B"]),
        ("ecog", ["0-1", "<2", "Unable to assess"]),
        ("mrd-flow", ["Positive, 0.5% of cells", "Inadequate sample"]),
    ],
)
def test_a_value_that_is_none_of_the_answers(concept, texts):
    for text in texts:
        for value in spellings(text):
            assert proposed(result(ours(concept), **value)) == [], value


@pytest.mark.parametrize(
    ("concept", "value", "offered"),
    [
        ("small-cell-histology", named("Small cell neuroendocrine carcinoma"), "small-cell"),
        ("b-symptoms", named("Ja"), "yes, no"),
        ("donor-relation", named("Mutter"), "mother, father, sibling, child, collateral"),
    ],
)
def test_a_value_that_may_be_an_answer(concept, value, offered):
    (row,) = rows(result(ours(concept), valueCodeableConcept=value))
    assert f"answer: {offered}. Otherwise leave it" in row["note"]
    assert (row["code"], row["answer"], row["confirmed"]) == ("X", "", "decide")


def test_an_answer_code_that_comes_with_any_text():
    values = [result(ours("b-symptoms"), valueCodeableConcept=named(t)) for t in ("Ja", "No")]
    assert proposed(values[0]) == [("b-symptoms", "answer")]
    assert proposed(*values) == proposed(*reversed(values)) == []


@pytest.mark.parametrize(
    ("names", "unit"),
    [
        (["Hemoglobin S"], "g/dL"),
        (["Plasma hemoglobin"], "mg/dL"),
        (["Hemoglobin", "Hemoglobin F"], "g/dL"),
        (["B lymphocytes"], "/uL"),
        (["Lymphs", "CD4 lymphocytes"], "/uL"),
        (["Lymphocytes, marrow"], "%"),
        (["Lymphs"], ""),
        (["Urea", "Urea nitrogen"], "mg/dL"),
        (["K", "Kell antigen"], ""),
        (["MRD by PCR"], "%"),
        (["Symptoms"], ""),
        (["Disease risk score"], ""),
        (["Age"], "mo"),
        (["CK"], "ng/mL"),
        (["CD34 dose"], "10*6"),
        (["C reactive protein [Titer] in Serum"], ""),
    ],
)
def test_a_test_that_only_sounds_like_an_input(names, unit):
    assert proposed(measured(named(*names), unit)) == []


@pytest.mark.parametrize(
    ("resource_type", "names", "concept"),
    [
        ("Condition", ["Mantle cell lymphoma, NOS"], "mcl"),
        ("Condition", ["MCL"], None),
        ("Condition", ["Disease caused by Marburg virus"], None),
        ("Condition", ["Cervical cancer", "Family history of cervical cancer"], None),
        ("Condition", ["HIV test"], None),
        ("Procedure", ["Haploidentical transplant"], "haploidentical-transplant"),
        ("Procedure", ["Radiotherapy", "Brachytherapy"], None),
        ("ServiceRequest", ["Planned radiotherapy"], "rt-order"),
        ("ServiceRequest", ["Radiotherapy consultation"], None),
        ("Medication", ["Antithymocyte globulin"], "atg-drug"),
        ("Medication", ["Antithymocyte globulin", "Antithymocyte globulin, equine"], None),
    ],
)
def test_events(resource_type, names, concept):
    # An order's row is of kind `code`, so that it counts as ordered but is never written.
    expected = [(concept, "code")] if concept else []
    assert proposed({"resourceType": resource_type, "code": named(*names)}) == expected


def test_a_code_that_is_used_for_other_things_too():
    serum = measured(named("Albumin"), "dg/L")
    assert proposed(serum) == [("albumin", "code"), ("albumin", "unit")]
    urine = measured(named("Albumin, urine"), "mg/dL")
    panel = result(named("Urinalysis", code="U"), component=[measured(named("Albumin"), "g/L")])
    for other in (urine, panel, measured(named("Albumin"), "%")):
        assert proposed(serum, other) == proposed(other, serum) == []


def test_a_published_code_needs_its_full_name():
    full = "Albumin [Mass/volume] in Serum or Plasma"
    assert proposed(measured(named(full, system=LOINC, code="0-0"), "g/L")) == [("albumin", "code")]
    assert proposed(measured(named("Albumin", system=LOINC, code="0-0"), "g/L")) == []


# The reference file's names for our concepts, where they differ by more than hyphens.
LOOKS_LIKE = {
    "lymphocytes_abs": "lymphocytes", "ki67_pct": "ki67", "ebv_vca_igg": "ebv-igg",
    "acute_lymphoblastic": "all", "hsct_allogeneic": "allogeneic-transplant",
    "atg_rabbit": "atg-drug", "cisplatin": "platinum", "sex_at_birth": "sex",
}  # fmt: skip


def test_no_known_lookalike_is_proposed_under_any_name():
    terminology = default_site().terminology
    with shared("reference", "lookalikes.csv").open(encoding="utf-8") as file:
        lookalikes = list(csv.DictReader(file))
    checked = 0
    for row in lookalikes:
        published = {"system": row["system"], "code": row["code"]}
        if row["concept"] == "relation_mother":
            value = named(row["display"], **published)
            assert proposed(result(ours("donor-relation"), valueCodeableConcept=value)) == []
        name = LOOKS_LIKE.get(row["concept"], row["concept"].replace("_", "-"))
        if (concept := terminology.concepts.get(name)) is None:
            continue
        title, display = concept.entry.title, row["display"]
        labelled = named(title, **published)
        codes = [labelled, named(title) | {"coding": named(title)["coding"] + labelled["coding"]}]
        if display:
            codes += [named(display, **published), named(title, display, **published)]
        # Under a site's code, only a name that differs can show the difference.
        if display and display != title:
            codes += [named(display), named(title, display)]
        kind = (types_holding(concept) or ["Observation"])[0].replace("Administration", "")
        for code in codes:
            for unit in ("", *row["unit"].split(";")):
                resource = measured(code, unit) | {"resourceType": kind}
                assert (name, "code") not in proposed(resource), resource
                checked += 1
    assert checked > 500
