"""A site's files keep loading, and keep their meaning, as the built-in mappings grow."""

import json

import pytest

from cds.core.errors import UserError
from cds.terminology.mapping_files import load_terminology
from tests.terminology.reading import meanings

LOCAL = "https://lab.example/codes"
WHO = "http://hl7.org/fhir/sid/icd-10"
GM = "http://fhir.de/CodeSystem/bfarm/icd-10-gm"
OLD_GM = "http://fhir.de/CodeSystem/dimdi/icd-10-gm"
PCS = "http://hl7.org/fhir/sid/icd-10-pcs"
HEADER = "concept,system,code,unit,factor,answer,word\n"


@pytest.fixture
def load(tmp_path):
    """Loads site files, given as `suffix=content`."""

    def write_and_load(**files):
        for suffix, content in files.items():
            (tmp_path / f"local.{suffix}").write_text(content, encoding="utf-8")
        return load_terminology([tmp_path])

    return write_and_load


@pytest.mark.parametrize(
    ("concept", "system", "code"),
    [
        ("allogeneic-transplant", "cpt", "38240"),
        ("untyped-transplant", "cpt", "38240"),
        ("allogeneic-transplant", PCS, "30243Y2"),
        ("haploidentical-transplant", PCS, "30243U2"),
        ("aids", "icd-10", "B20.6"),
        ("mcl", GM, "C83.1"),
        ("aml-relapse", GM, "C92.00"),
        ("ebola-rna", "loinc", "113098-8"),
        ("tp53", "loinc", "69548-6"),
        ("platinum", "rxnorm", "328303"),
    ],
)
def test_a_site_can_map_a_code_that_is_built_in_but_not_reserved(load, concept, system, code):
    terminology = load(csv=f"{HEADER}{concept},{system},{code}\n")
    assert meanings(system, code, terminology) >= {concept} | meanings(system, code)


def test_a_site_still_cannot_contradict_itself(load):
    with pytest.raises(UserError, match="already means untyped-transplant"):
        load(csv=f"{HEADER}untyped-transplant,cpt,38240\nhysterectomy,cpt,38240\n")


def test_a_concept_map_can_reach_two_meanings_through_a_code_that_is_not_reserved(load):
    groups = [
        {
            "source": LOCAL,
            "target": system,
            "element": [{"code": "T", "target": [{"code": code, "equivalence": "equivalent"}]}],
        }
        for system, code in (("snomed", "234336002"), ("cpt", "38240"))
    ]
    terminology = load(json=json.dumps({"resourceType": "ConceptMap", "group": groups}))
    procedures = {"untyped-transplant", "allogeneic-transplant"}
    assert meanings(LOCAL, "T", terminology) == procedures | {"transplant-order"}


@pytest.mark.parametrize("unit", ["G/l", "Gpt/l"])
def test_a_site_can_list_a_built_in_unit(load, unit):
    terminology = load(
        csv=f"{HEADER}wbc,,,{unit},1\n", toml=f'concepts.platelets.cased_units."{unit}" = 1'
    )
    assert [terminology.concepts[n].units.find(unit)(4) for n in ("wbc", "platelets")] == [4, 4]


@pytest.mark.parametrize("name", ["icd-10-gm", "hgnc", "patient-class"])
def test_a_site_keeps_a_short_name_for_its_own_system(load, name):
    terminology = load(toml=f'systems.{name}.uri = "{LOCAL}"\nconcepts.mcl.codes.{name}.M = ""')
    assert meanings(LOCAL, "M", terminology) == {"mcl"}
    for system, code in (("icd-10-gm", "Z94.80"), ("hgnc", "11998"), ("patient-class", "I")):
        uri = load_terminology().systems.uri(system)
        assert meanings(uri, code, terminology) == meanings(uri, code) != set()
        assert meanings(LOCAL, code, terminology) == set()


@pytest.mark.parametrize("uri", [GM, OLD_GM, PCS])
@pytest.mark.parametrize("name", ["own", "icd-10-gm"])
def test_a_site_can_define_a_built_in_system(load, name, uri):
    terminology = load(toml=f'systems.{name}.uri = "{uri}"\nconcepts.ptld.codes.{name}.X1 = ""')
    assert meanings(uri, "X1", terminology) == {"ptld"}


@pytest.mark.parametrize(
    "toml",
    [
        f'systems.gm = {{ uri = "{GM}", aliases = ["{OLD_GM}"], family = "icd-10" }}',
        f'systems.icd-10 = {{ uri = "{WHO}", aliases = ["{GM}", "{OLD_GM}"] }}',
    ],
    ids=["in the family", "as an alias"],
)
def test_a_site_can_give_an_edition_the_us_codes(load, toml):
    terminology = load(toml=toml)
    for system in (GM, OLD_GM):
        assert meanings(system, "C92.02", terminology) == {"aml", "aml-relapse"}


def test_a_site_can_add_an_edition(load):
    terminology = load(toml=f'systems.own = {{ uri = "{LOCAL}", edition.of = "icd-10" }}')
    assert meanings(LOCAL, "C92.02", terminology) == {"aml"}


def test_a_site_concept_of_the_same_name_and_kind_is_joined_with_ours(load):
    terminology = load(
        toml=f"""
        [concepts.tp53-mutation]
        kind = "yes-no"
        title = "p53"
        codes."{LOCAL}".P = ""
        answers.yes.words = ["mutiert"]
        """
    )
    concept = terminology.concepts[terminology.built_in("tp53-mutation")]
    assert (concept.id, concept.entry.title) == ("tp53-mutation", "p53")
    assert concept.answer_words["mutiert"] == concept.answer_words["mutated"] == ("yes",)
    assert concept.id in meanings(LOCAL, "P", terminology)
    assert concept.id in meanings("loinc", "21739-8", terminology)


@pytest.mark.parametrize(
    ("name", "system", "code"),
    [("variant", "loinc", "69548-6"), ("unstudied-graft", PCS, "30243U2")],
)
def test_a_site_concept_of_another_kind_takes_the_name(load, name, system, code):
    terminology = load(
        toml=f"""
        [concepts.{name}]
        kind = "choice"
        title = "Own"
        codes."{LOCAL}".V = ""
        answers = {{ a = {{}}, b = {{}} }}
        """
    )
    assert list(terminology.concepts[name].answers) == ["a", "b"]
    assert meanings(LOCAL, "V", terminology) == {name}
    expected = meanings(system, code) - {name} | {terminology.built_in(name)}
    assert name not in expected
    assert meanings(system, code, terminology) == expected


def test_a_site_word_can_be_the_opposite_answer_of_a_concept_that_is_not_reserved(load):
    terminology = load(csv=f"{HEADER}yes-no,,,,,yes,WT\n")
    assert terminology.concepts["atg"].answer_words["wt"] == ("yes",)
