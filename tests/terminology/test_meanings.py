"""Whole families of codes: grafts, drugs, morphologies, tests and specimens."""

import re
from itertools import product

import pytest

from cds.terminology.index import plain_words
from tests.support import default_site
from tests.terminology.reading import meanings

PCS_URIS = [
    "http://www.cms.gov/Medicare/Coding/ICD10",
    "http://hl7.org/fhir/sid/icd-10-pcs",
    "http://www.icd10data.com/icd10pcs",
    "https://www.icd10data.com/icd10pcs",
    "urn:oid:2.16.840.1.113883.6.4",
]


def concept(name):
    return default_site().terminology.concepts[name]


def graft_meanings(substance, donor):
    """What the last two characters of an ICD-10-PCS transfusion code say."""
    if donor == "0":
        return {"autologous-transplant"}
    found = {"allogeneic-transplant", "transplant-order"}
    if donor == "3":
        found.add("unrelated-transplant")
    if substance in "UX":
        found.add("unstudied-graft")
    return found


@pytest.mark.parametrize("system", PCS_URIS)
def test_every_stem_cell_transfusion_is_read_by_its_characters(system):
    in_veins = [*product("34", "03", "GXY", "01234"), *product("34", "03", "U", "234")]
    in_arteries = product("56", "03", "GXY", "01")
    expected = {"302" + "".join(c): graft_meanings(*c[2:]) for c in (*in_veins, *in_arteries)}
    assert {code: meanings(system, code) for code in expected} == expected


@pytest.mark.parametrize(
    ("system", "codes", "expected"),
    [
        ("snomed", "427615008 234332000", "allogeneic-transplant unstudied-graft transplant-order"),
        ("snomed", "425563003", "untyped-transplant transplant-order"),
        ("cpt", "38240", "allogeneic-transplant transplant-order"),
        ("cpt", "38241", "autologous-transplant"),
        ("cpt", "38205 38242 38243 58140 58563", ""),
        ("cpt", "58150 58210 58285 58548 58571", "hysterectomy"),
        ("icd-o-3", "9869/3 9877/3 9878/3 9879/3 9911/3 9912/3 9920/3", "aml"),
        ("icd-o-3", "9813/3 9819/3", "all"),
        ("icd-o-3", "9898/1 9875/3 9805/3 9826/3", ""),
        ("icd-10", "B20.0 B20.6 B21.0 B22.2 B23.0 B238", "hiv"),
        ("icd-10-cm", "C91.02", "all all-relapse"),
        ("icd-10-cm", "Z92.21", "past-chemotherapy"),
        ("snomed", "373846009", "adjuvant-rt"),
        ("snomed", "373847000 373808002", ""),
        ("loinc", "113098-8 113091-3 101406-7 114574-7", "ebola-other-rna"),
        ("loinc", "115168-7", "ebola-rna ebola-species ebola-pcr-order"),
        ("snomed", "119297000 122554006 119364003 119361006", "blood-specimen"),
        ("http://hl7.org/fhir/v2/0487", "BLD SER PLAS", "blood-specimen"),
        ("snomed", "119348006 122556008 122560006", ""),
        ("snomed", "123038009", "unstated-specimen"),
        ("null-flavor", "UNK", "unstated-specimen"),
        ("http://terminology.hl7.org/CodeSystem/v2-0004", "I", "inpatient"),
        ("http://terminology.hl7.org/CodeSystem/v2-0004", "O E P", ""),
        ("http://www.genenames.org/geneId", "HGNC:11998 11998", "gene-studied=tp53"),
    ],
)
def test_codes_mean_this_and_nothing_else(system, codes, expected):
    found = {code: meanings(system, code) for code in codes.split()}
    assert found == {code: set(expected.split()) for code in codes.split()}


def test_an_ebv_load_in_log_units_with_no_specimen_is_read():
    assert meanings("loinc", "108216-3") >= {"ebv-dna", "ebv-dna-iu"}


@pytest.mark.parametrize("system", ["null-flavor", "data-absent-reason"])
def test_a_missing_value_is_no_evidence_of_something_else(system):
    assert not default_site().terminology.systems.is_standard(system)


@pytest.mark.parametrize(
    ("text", "answer"),
    [("Mutation detected", "yes"), ("No mutation detected.", "no"), ("Wild-type", "no")],
)
def test_a_tp53_result_is_read_from_its_words(text, answer):
    assert concept("tp53-mutation").answer_words[plain_words(text)] == (answer,)


# An ingredient, a component, a form, a product and a brand of each drug, then any retired product.
DRUGS = {
    "atg-drug": "107044 2282525 2282516 107047 225741",
    "cyclophosphamide": "3002 2644737 1437967 197549 2703028 637543",
    "platinum": "2555 328303 376433 205821 2721598 315046",
    "rituximab": "2472325 316648 1657861 2273517 2105827 242435",
    "lymphoma-drug": "142433 1726096 1805000 2719220 42512 310354",
    "ansuvimab": "2472152 2472153 2472155 2472156 2472157",
    "regn-eb3": "2461338 2571679 2461437 2461536 2461531",
}


@pytest.mark.parametrize("drug", DRUGS)
def test_a_drug_is_known_at_every_level_of_rxnorm(drug):
    assert [code for code in DRUGS[drug].split() if drug not in meanings("rxnorm", code)] == []


@pytest.mark.parametrize("drug", DRUGS)
def test_each_listed_product_has_its_brand_listed_and_is_the_right_kind(drug):
    names = {name.lower() for name in concept(drug).entry.codes["rxnorm"].values()}
    brands = {brand for name in names for brand in re.findall(r"\[([^]]+)\]", name)}
    assert {brand for brand in brands - names if not brand.endswith(" pack")} == set()
    assert [name for name in names if re.search("equine|horse|atgam|ophthal|irrigat", name)] == []


def test_equine_atg_means_nothing():
    codes = ["1204", "91601", "197906", "206289", "308260", "2282514", "2282519"]
    assert [code for code in codes if meanings("rxnorm", code)] == []
