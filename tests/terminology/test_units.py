"""Unit factors against UCUM and chemistry, and unit spellings as laboratories send them."""

import pytest
from ucumvert import PintUcumRegistry

from cds.fhir.stories import LOINC
from cds.settings import Settings
from cds.site import Site
from tests.properties.cases import CASES, EBV, MCL
from tests.support import answer, default_site

# What UCUM cannot say: molar masses, urea as its nitrogen, and customary names.
BEYOND_UCUM = {
    ("albumin", "umol/L"): 0.00665,
    ("albumin", "g%"): 1,
    ("hemoglobin", "mmol/L"): 1.611 * 10,
    ("hemoglobin", "g%"): 10,
    ("bun", "mmol/L"): 2.801,
    ("urea", "mmol/L"): 2.801,
    ("ebola-ct", "Ct"): 1,
    ("ebola-ct", "{Ct_value}"): 1,
    ("ebola-ct", "1"): 1,
}
NITROGEN_IN_UREA = 0.4665
UCUM_NAMES = {"cc": "cm3", "copies/mL": "{copies}/mL", "G/L": "10*9/L", "G/l": "10*9/L"}


def concept(name):
    return default_site().terminology.concepts[name]


def listed_factors():
    return [
        (name, unit)
        for name, entry in default_site().terminology.file.concepts.items()
        for unit in entry.units | entry.cased_units
    ]


@pytest.fixture(scope="module")
def ucum():
    return PintUcumRegistry()


@pytest.mark.parametrize(("name", "unit"), listed_factors())
def test_each_factor_agrees_with_ucum_or_chemistry(ucum, name, unit):
    target = concept(name).entry.unit
    expected = BEYOND_UCUM.get((name, unit))
    if expected is None:
        # An enzyme's international unit is UCUM's U.
        source = unit.replace("[IU]", "U") if target == "U/L" else unit
        source, target = (ucum.from_ucum(UCUM_NAMES.get(x, x)) for x in (source, target))
        expected = (source / target).to("dimensionless").magnitude
        expected *= NITROGEN_IN_UREA if name == "urea" else 1
    assert concept(name).units.find(unit)(7) == pytest.approx(7 * expected, rel=1e-9)


CELL_SPELLINGS = {
    1: [
        "10*9/L", "10^9/L", "10**9/L", "X 10E9/L", "x10E+09/L", "\u00d710\u2079/L", "10*3/uL",
        "x10e3/uL", "x10(3)/mcL", "10^3/\u03bcL", "10^3/\u00b5L", "10\u00b3/mm\u00b3", "K/uL",
        "K/mm^3", "K/cu mm", "k/cumm", "thousand per microliter", "Thousand/uL", "x1000/uL",
        "10*3 cells/uL", "10*3{cells}/uL", "billion per liter", "giga/L", "/nL",
        "K/mm**3", "thousands per cubic millimetre", "Gpt/l", "GPt/L", "Giga/l", "/nl",
    ],
    0.001: ["/uL", "cells/uL", "{cells}/uL", "/mm3", "cells per cubic millimeter", "10^6/L"],
    10: ["10*4/uL"],
}  # fmt: skip
ENZYME_SPELLINGS = {
    1: ["U/L", "IU/L", "[IU]/L", "units/L", "international units per liter", "mIU/mL"],
    60: ["ukat/L", "\u00b5kat/L", "\u03bckat/L", "microkatal per litre"],
}
SPELLINGS = {
    **dict.fromkeys(("lymphocytes", "wbc", "platelets"), CELL_SPELLINGS),
    **dict.fromkeys(("ldh", "alt", "ast", "creatine-kinase"), ENZYME_SPELLINGS),
    "hemoglobin": {10: ["gram per deciliter", "gm/dL", " g / dL "], 1: ["grams per litre"]},
    "albumin": {1: ["gram per deciliter", "g/dL"], 0.1: ["g/L"], 0.00665: ["\u03bcmol/L"]},
    "potassium": {1: ["mEq/L", "mmol/L", "millimole per liter", "milliequivalents per liter"]},
    "bun": {1: ["milligram per deciliter"], 2.801: ["mmol/L"]},
    "crp": {1: ["mg/L", "mcg/mL", "\u00b5g/mL"], 10: ["mg/dL"]},
    "ki67": {1: ["%", "percent"]},
    "cd34-dose": {1: ["x10^6/kg", "10\u2076 cells/kg", "million cells per kilogram"]},
    "mnc-dose": {1: ["x10E8/kg"], 0.01: ["10^6/kg"]},
    "body-volume": {
        1: ["cm3", "cm\u00b3", "cm^3", "cm**3", "cc", "cu. cm", "cubic centimetres"],
        0.001: ["mm^3", "cu mm", "cubic millimeters"],
    },
    "ptv-5500-dmax": {1: ["Gy", "gray"], 0.01: ["cGy"]},
}


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.parametrize("case", [str, str.lower, str.upper], ids=["as-is", "lower", "upper"])
def test_a_unit_is_known_however_it_is_spelt(name, case):
    expected = {case(unit): factor for factor, units in SPELLINGS[name].items() for unit in units}
    found = {unit: (convert := concept(name).units.find(unit)) and convert(1) for unit in expected}
    assert found == expected


@pytest.mark.parametrize("name", ["lymphocytes", "wbc", "platelets"])
def test_a_capital_g_is_a_billion_cells_and_a_small_one_is_grams(name):
    find = concept(name).units.find
    assert [find(unit)(2) for unit in ("G/L", "G/l")] == [2, 2]
    assert [find(unit) for unit in ("g/L", "g/l")] == [None, None]


WRONG = {
    "platelets": ["g/L", "g/l", "fL", "%", "10*3/L", "10*9/uL", "10*6/uL", "10^-9/L", "/L", "K"],
    "wbc": ["mg/dL", "g/L", "/HPF", "10*3/mL", "10*12/L", "100/uL", "10/uL"],
    "lymphocytes": ["%", "/100{WBCs}", "g/L"],
    "lymphocytes-percent": ["10*9/L", "1"],
    "hemoglobin": ["Gpt/l", "%", "pg", "mg/dL", "mmol/mol"],
    "albumin": ["mg/g", "%", "mmol/L"],
    "potassium": ["mg/dL", "mmol/d"],
    "alt": ["U", "U/g", "kat/L"],
    "body-volume": ["cm", "cm^2", "m^3", "mm^30"],
    "cd34-dose": ["10*6", "10*6/L", "%"],
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_unit_is_not_known(name):
    assert [unit for unit in WRONG[name] if concept(name).units.find(unit)] == []


LOW_RISK = {
    "albumin": 4, "ki67": 10, "ldh": 180, "lymphocytes": 2, "marrow-involvement": False,
    "b-symptoms": False,
}  # fmt: skip


@pytest.mark.parametrize(
    ("value", "unit"), [(212, "x10e3/uL"), (212, "K/mm^3"), (212, "G/L"), (212000, "cells/uL")]
)
@pytest.mark.parametrize("as_text", [False, True])
def test_a_count_is_converted_from_a_units_text_alone(value, unit, as_text):
    story = MCL.story(LOW_RISK)
    written = {"valueQuantity": {"value": value, "unit": unit}}
    story.result(
        (LOINC, "777-3"), 0, None, **({"valueString": f"{value} {unit}"} if as_text else written)
    )
    found = MCL.answer(story)
    assert (found["tier"], found["inputs"]["platelets"]["value"]) == ("low", 212)


def test_a_result_in_a_wrong_unit_is_visibly_rejected():
    story = MCL.story(LOW_RISK)
    story.result((LOINC, "777-3"), 0, 212, "g/L")
    found = MCL.answer(story)
    assert (found["status"], found["missing"]) == ("incomplete", ["platelets"])
    assert [(r["input"], r["original"]) for r in found["rejected"]] == [("platelets", "212 g/L")]


@pytest.mark.parametrize(("value", "unit"), [(60, "mg/dL"), (0.6, "g/L"), (9.993, "mmol/L")])
def test_urea_is_read_as_its_nitrogen(value, unit):
    case = CASES["ebola-days-1-2"]
    story = case.story({"age": 40, "ebola-ct@admission": 20})
    story.result((LOINC, "3091-6"), 1, value, unit)
    story.result((LOINC, "1742-6"), 1, 2000, "U/L")
    story.result((LOINC, "2157-6"), 1, 5000, "U/L")
    story.result((LOINC, "1751-7"), 1, 2, "g/dL")
    found = case.answer(story)["inputs"]["bun@days-1-2"]["value"]
    assert found == pytest.approx(60 * NITROGEN_IN_UREA, abs=0.01)


EBV_UNITS = {
    "copies": ["copies/mL", "{copies}/mL", "{Log_copies}/mL", "log10 copies/mL", "{copies}/uL"],
    "iu": ["IU/mL", "[IU]/mL", "{Log_IU}/mL", "log10 IU/mL", "k[IU]/L"],
}


@pytest.mark.parametrize(("own", "other"), [("copies", "iu"), ("iu", "copies")])
def test_ebv_copies_and_iu_know_only_their_own_units(own, other):
    units = concept(f"ebv-dna-{own}").units
    assert list(filter(units.find, EBV_UNITS[own] + EBV_UNITS[other])) == EBV_UNITS[own]


@pytest.fixture(scope="module")
def site():
    limits = {"reactivation-copies": 500, "reactivation-iu": 5000}
    return Site(Settings(site={"ebv-reactivation": limits}))


@pytest.mark.parametrize("code", ["47982-4", "43730-1"], ids=["copies-code", "iu-code"])
@pytest.mark.parametrize(
    ("value", "unit", "reactivated"),
    [
        (500, "copies/mL", False),
        (501, "copies/mL", True),
        (2.6, "{Log_copies}/mL", False),
        (2.8, "{Log_copies}/mL", True),
        (5000, "[IU]/mL", False),
        (5001, "[IU]/mL", True),
        (3.6, "{Log_IU}/mL", False),
        (3.8, "{Log_IU}/mL", True),
    ],
)
def test_an_ebv_load_meets_only_the_limit_in_its_own_unit(site, code, value, unit, reactivated):
    story = EBV.story({"age": 40})
    story.result((LOINC, code), 20, value, unit)
    found = answer(story, EBV.model, 30, site)
    assert (found["status"] == "not-applicable") == reactivated
    assert "rejected" not in found
