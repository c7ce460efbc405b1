"""Which structure gives which input, and whose a plan is."""

import json

import pytest

from cds.core.errors import UserError
from cds.dosimetry.plan_inputs import PlanInputs
from cds.dosimetry.plan_owner import KnownName, KnownPatient, check_owner
from cds.dosimetry.treatment_plan import PlanError, PlanPatient
from cds.terminology.export import fhir_resources
from cds.terminology.mapping_files import load_terminology
from tests.dosimetry.plans import PELVIS, export, pelvis, plans_in
from tests.support import default_site

FIGURES = 2000, "56.0"


def values(*contents, terminology=None):
    inputs = PlanInputs(terminology or default_site().terminology)
    found = inputs.values(plans_in(*contents)[0])
    return {each.input: each.why_not or (each.value, each.structure) for each in found}


def mapped(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    return load_terminology([tmp_path])


def test_the_built_in_names_give_all_three_inputs():
    assert values(*pelvis()) == {
        "body-volume": (1200, "BODY"),
        "gtv-n-volume": (1.2, "GTVn"),
        "ptv-5500-dmax": (54.4, "PTV_5500"),
    }


def test_a_name_that_only_looks_right_gives_nothing():
    names = "External", "Body-PTV", "GTV", "GTVp", "GTVn1", "PTV", "PTV!_5500", "PTV_5500^old"
    found = values(export(dict.fromkeys(names, FIGURES)))
    assert all(said.startswith("No structure is named") for said in found.values())


def test_an_absent_or_empty_nodal_volume_is_not_zero():
    absent = values(export({"Body": FIGURES}))["gtv-n-volume"]
    empty = values(export(PELVIS | {"GTVn": ("0.0", "N/A")}))["gtv-n-volume"]
    assert absent.startswith("No structure is named GTVn or GTV_N. It is not taken as 0.")
    assert empty.startswith("The structure GTVn is empty. It is not taken as 0.")


def test_two_matches_give_nothing_unless_one_is_empty():
    both = values(export(PELVIS | {"gtv_n": FIGURES}))["gtv-n-volume"]
    assert both == "More than one structure could be meant: GTVn and gtv_n."
    assert values(export(PELVIS | {"gtv_n": ("0.0", "N/A")}))["gtv-n-volume"] == (12.4, "GTVn")


def test_a_bound_or_an_implausible_dose_is_not_a_value():
    found = values(export().replace("Cover.[%]: 100.0", "Cover.[%]: 90.0"))
    assert found["body-volume"] == (24310.5, "Body")
    assert "only 90.0% of it is inside the dose grid" in found["ptv-5500-dmax"]
    assert "plausible" in values(export({"PTV_5500": (61, "2.3")}))["ptv-5500-dmax"]


TARGET = {"code": "nodal-gtv", "equivalence": "equivalent"}
GROUP = {
    "source": "urn:riskhooks:structure",
    "target": "urn:riskhooks:input",
    "element": [{"code": "LK gesamt", "target": [TARGET]}],
}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "concept,code\nnodal-gtv,LK gesamt\n"),
        ("a.csv", "concept;system;code\nnodal-gtv;structure;LK gesamt\n"),
        ("a.toml", 'concepts.nodal-gtv.codes.structure."LK gesamt" = ""'),
        ("a.json", json.dumps({"resourceType": "ConceptMap", "group": [GROUP]})),
    ],
)
def test_a_site_adds_a_name_in_any_format_and_it_is_exported(tmp_path, name, content):
    terminology = mapped(tmp_path, name, content)
    found = values(export({"lk Gesamt": FIGURES}), terminology=terminology)
    assert found["gtv-n-volume"] == (2000, "lk Gesamt")
    (exported,) = (r for r in fhir_resources(terminology, "") if r["id"] == "nodal-gtv")
    assert {"code": "LK gesamt"} in exported["compose"]["include"][0]["concept"]


def test_an_accent_matches_however_it_is_encoded(tmp_path):
    terminology = mapped(tmp_path, "a.csv", "concept,code\nbody-outline,Ko\u0308rper\n")
    found = values(export({"KÖRPER": FIGURES}), terminology=terminology)
    assert found["body-volume"] == (2000, "KÖRPER")


def test_a_site_can_replace_the_built_in_names(tmp_path):
    toml = '[concepts.body-outline]\nkind = "structure"\ntitle = "Body"\ncodes.structure.Skin = ""'
    found = values(export(PELVIS | {"Skin": FIGURES}), terminology=mapped(tmp_path, "a.toml", toml))
    assert found["body-volume"] == (2000, "Skin")


def test_a_site_that_uses_a_structures_id_for_something_else_keeps_both(tmp_path):
    terminology = mapped(tmp_path, "a.toml", '[concepts.nodal-gtv]\nkind = "yes-no"\ntitle = "N"')
    assert values(export(), terminology=terminology)["gtv-n-volume"] == (12.4, "GTVn")


NEW_INPUT = """
[concepts.node-dose]
kind = "quantity"
title = "Nodal dose"
unit = "Gy"
plausible = [1, 100]
from_plan = { structure = "nodal-gtv", measure = "dmax" }
"""


def test_a_site_can_take_another_input_from_a_plan(tmp_path):
    terminology = mapped(tmp_path, "a.toml", NEW_INPUT)
    assert values(export(), terminology=terminology)["node-dose"] == (57.1, "GTVn")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "concept,system,code\nbody-volume,structure,Skin", "map it to body-outline"),
        ("a.csv", "concept,code\nnodal-gtv,X\nboost-ptv,X", "already means nodal-gtv"),
        ("a.toml", NEW_INPUT.replace("nodal-gtv", "albumin"), "no structure 'albumin'"),
        ("a.toml", NEW_INPUT.replace('"Gy"', '"cGy"'), "a quantity in Gy"),
    ],
)
def test_a_mapping_that_cannot_work_is_refused(tmp_path, name, content, cause):
    with pytest.raises(UserError, match=cause):
        mapped(tmp_path, name, content)


NAMES = [KnownName("O'Démo-Test", ["Zoë", "Ann"], ""), KnownName("", [], "Zoe Former")]
KNOWN = KnownPatient(["e7x", "001-2345"], NAMES, "1975-12-01")


@pytest.mark.parametrize(
    "plan",
    [
        ("12345", "ODEMO TEST^ZOE", "19751201"),
        ("0012345", "O\u2019Demo-Test, Zoe A.", ""),
        ("0012345", "ODemoTest^Zoe^Ann", ""),
        ("E7X", "Former^Zoe", ""),
        ("0012345", "", "19751201"),
    ],
)
def test_a_plan_is_the_patients_if_its_id_and_another_detail_agree(plan):
    assert len(check_owner(PlanPatient(*plan), KNOWN)) >= 2


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        (("", "Former^Zoe", "19751201"), "does not say whose it is"),
        (("000", "Former^Zoe", "19751201"), "does not say whose it is"),
        (("12345", "^", ""), "no name or birth date"),
        (("1234", "Former^Zoe", "19751201"), "record number differs"),
        (("12345", "Former^Ann", "19751201"), "name differs"),
        (("12345", "Former", ""), "name differs"),
        (("12345", "Former^Zoe", "19750112"), "birth date differs"),
        (("9", "Anonymous", "19000101"), "record number, name and birth date differ"),
    ],
)
def test_any_other_plan_is_refused(plan, cause):
    with pytest.raises(PlanError, match=cause):
        check_owner(PlanPatient(*plan), KNOWN)


def test_a_year_of_birth_can_refuse_a_plan_but_not_vouch_for_it():
    known = KNOWN._replace(birth_date="1975")
    with pytest.raises(PlanError, match="birth date differs"):
        check_owner(PlanPatient("12345", "Former^Zoe", "19761201"), known)
    with pytest.raises(PlanError, match="no name or birth date"):
        check_owner(PlanPatient("12345", "", "19751201"), known)
