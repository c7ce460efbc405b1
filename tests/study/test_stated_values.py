"""The calculator and a table of the same inputs give the same answer."""

import csv
import random
import re
import tomllib

import msgspec
import pytest
import tomli_w

from cds.advice.model_page import model_page
from cds.assessment.assess import assess
from cds.core.errors import UserError
from cds.models.loader import BUILT_IN
from cds.settings import Settings
from cds.site import Site
from cds.study.cohort.input_table import InputTable
from cds.study.cohort.members import load_cohort
from cds.web.smart_app.calculator import calculate
from tests.study.by_hand import UPPER_LIMIT, Reader, calculate_sure_of_units, draw_patient
from tests.support import default_site
from tests.support.stories import AML, EBOLA, EBV, MCL, RT

OWN_CONCEPTS = """
[concepts.our-disease]
kind = "condition"
title = "Our disease"

[concepts.our-grade]
kind = "count"
title = "Our grade"
plausible = [1, 4]
"""
DIAGNOSES = [
    (MCL, [{"concept": "mcl", "status": ["active"]}]),
    (MCL, [{"concept": "mcl", "status": ["relapse", "recurrence"]}]),
    (MCL, [{"concept": "mcl", "mentions": ["blastoid", "pleomorphic"], "status": ["active"]}]),
    (MCL, [{"concept": "our-disease"}]),
    (MCL, [{"concept": "hysterectomy", "status": ["stopped"], "days": [-900, -400]}]),
    (AML, [{"concept": "aml", "status": ["remission"]}]),
    (EBV, [{"concept": "aml", "status": ["remission"]}, {"concept": "all", "days": [-90, -30]}]),
    (RT, [{"concept": "cervical-cancer", "days": [-200, -14], "mentions": ["squamous"]}]),
    (RT, [{"concept": "aids"}, {"concept": "our-disease"}]),
    (RT, [{"concept": "our-grade", "above": 2}]),
    (RT, [{"concept": "our-grade", "below": 2.5}]),
    (RT, [{"concept": "crp", "above": 10, "below": 11}]),
    (RT, [{"concept": "crp", "below": 3, "days": [-30, -7]}]),
    (RT, [{"concept": "crp"}]),
    (RT, [{"concept": "eln-risk"}]),
    (RT, [{"concept": "eln-risk", "answer": "adverse"}]),
    (RT, [{"concept": "ebv-dna-iu", "answer": "no"}]),
    (RT, [{"concept": "diagnosis-date"}]),
    (RT, [{"concept": "atg-drug"}]),
    (RT, [{"concept": "rt-order", "status": ["completed"]}]),
    (RT, [{"concept": "inpatient"}]),
    (EBOLA, [{"concept": "ebola-rna", "answer": "yes"}]),
    (EBOLA, [{"concept": "ebola", "status": ["active"], "days": [-2, 0]}]),
]


def with_diagnoses(folder, name, diagnoses):
    definition = tomllib.loads((BUILT_IN / f"{name}.toml").read_text())
    definition["population"]["diagnoses"] = diagnoses
    for kind, text in (("models", tomli_w.dumps(definition)), ("mappings", OWN_CONCEPTS)):
        (folder / kind).mkdir()
        (folder / kind / "ours.toml").write_text(text)
    return Site(Settings(models=[folder / "models"], mappings=[folder / "mappings"]))


def with_gaps(model, patient, rng):
    """Some values are left out, and some numbers become bounds."""
    kept = {name: value for name, value in patient.items() if rng.random() < 0.85}
    for name in kept:
        if model.concept(model.slots[name].input).entry.kind == "quantity" and rng.random() < 0.1:
            kept[name] = f"{rng.choice(['<=', '>='])}{kept[name]}"
    return kept


def gist(found):
    """The calculator has no assessment while it asks for the diagnosis."""
    if found is None or found.status == "incomplete":
        return "incomplete"
    if found.status == "not-applicable":
        return None
    return found.status, found.tier, found.stage, found.score, found.score_range, found.missing


def both_ways(folder, site, model, patients):
    limits = {
        f"{n}-upper-limit": UPPER_LIMIT for n, s in model.inputs.items() if s.over_upper_limit
    }
    with (folder / "inputs.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["patient", *model.slots, *limits])
        writer.writeheader()
        writer.writerows({"patient": i} | patient | limits for i, patient in enumerate(patients))
    outcomes = "".join(f"{i},0\n" for i in range(len(patients)))
    (folder / "outcomes.csv").write_text(f"patient,outcome\n{outcomes}")
    cohort = load_cohort(site, model, folder / "inputs.csv", folder / "outcomes.csv")
    tabled = {int(patient.id): gist(patient.assessment) for patient in cohort.patients}
    for i, patient in enumerate(patients):
        form = {name: str(value) for name, value in patient.items()}
        form |= {f"{name}.limit": str(UPPER_LIMIT) for name in patient}
        typed = calculate_sure_of_units(model, form)
        assert not typed.typed.errors
        yield gist(typed.found), tabled.get(i)


def check_agreement(folder, site, name, count):
    model, rng = site.models[name], random.Random(1)
    whole = [draw_patient(model, rng) for _ in range(count)]
    patients = whole + [with_gaps(model, patient, rng) for patient in whole]
    typed, tabled = zip(*both_ways(folder, site, model, patients), strict=True)
    assert typed == tabled
    # Two wrong answers could agree, so most patients must get the tier of the printed formula.
    scored = [(p, found) for p, found in zip(whole, typed, strict=False) if type(found) is tuple]
    assert len(scored) > count / 2
    page = model_page(model)
    assert [found[1] for _, found in scored] == [Reader(page, p).answer()[1] for p, _ in scored]


@pytest.mark.parametrize("name", default_site().models)
def test_a_built_in_model(tmp_path, name):
    check_agreement(tmp_path, default_site(), name, 60)


@pytest.mark.parametrize(("name", "diagnoses"), DIAGNOSES, ids=str)
def test_a_sites_own_diagnosis(tmp_path, name, diagnoses):
    check_agreement(tmp_path, with_diagnoses(tmp_path, name, diagnoses), name, 15)


def spelled(model, name, value, rng):
    """One of the ways in which a person might write the value, in a form or a cell alike."""
    kind = model.concept(model.slots[name].input).entry.kind
    if kind == "yes-no":
        return rng.choice({"yes": ["yes", "Y", "1", "TRUE"], "no": ["no", "N", "0.0", "f"]}[value])
    if kind == "count":
        return rng.choice([f"{value:.0f}", f" {value:.1f}"])
    if kind == "quantity":
        bound = rng.choice(["<", "<= ", "\u2264", ">", "=>", "\u2265 ", "GT ", "below ", "="])
        return rng.choices([f"{value}", f" {value:.4f} ", f"{bound}{value}"], [3, 1, 1])[0]
    return value


def whole_answer(found):
    """All that an assessment says but its dates and sources, which the calculator makes up."""
    inputs = {
        name: msgspec.structs.replace(value, date=None, sources=[], derived=bool(value.derived))
        for name, value in (found.inputs | found.narrowed).items()
    }
    notes = [re.sub(r" on \d+ \w+ \d{4}", "", note) for note in found.notes]
    return gist(found), found.deciding, notes, found.rejected, found.firm, inputs


@pytest.mark.parametrize("name", default_site().models)
def test_the_same_text_gives_the_same_assessment(tmp_path, name):
    model, rng, compared = default_site().models[name], random.Random(2), 0
    limited = [slot for slot, source in model.inputs.items() if source.over_upper_limit]
    forms = {}
    for number in range(40):
        drawn = draw_patient(model, rng).items()
        form = {slot: spelled(model, slot, x, rng) for slot, x in drawn if rng.random() < 0.95}
        forms[f"p{number}"] = form | {f"{s}.limit": str(rng.randint(200, 300)) for s in limited}
    with (tmp_path / "inputs.csv").open("w", encoding="utf-8", newline="") as file:
        columns = [*model.slots, *(f"{slot}.limit" for slot in limited)]
        writer = csv.writer(file)
        writer.writerow(["patient", *(c.replace(".limit", "-upper-limit") for c in columns)])
        writer.writerows([patient, *map(form.get, columns)] for patient, form in forms.items())
    table = InputTable(tmp_path / "inputs.csv", model)
    for patient, form in forms.items():
        tabled = assess(model, table.chart(patient, table.rows[patient][0]), table.as_of)
        typed = calculate_sure_of_units(model, form)
        assert not typed.typed.errors
        if typed.found:
            assert whole_answer(typed.found) == whole_answer(tabled), form
            compared += bool(tabled.tier)
    assert compared > 10


@pytest.mark.parametrize("text", ["1 200", "1,2,3", "\u22125", "1,250", "<1.000,5"])
def test_neither_guesses_at_an_unclear_number(table, text):
    model = default_site().models[MCL]
    assert "Enter a number" in calculate(model, {"platelets": text}).typed.errors["platelets"]
    inputs = InputTable(table("in.csv", "patient,platelets", f'a,"{text}"'), model)
    with pytest.raises(UserError, match=r"line 2: platelets .* is (ambiguous|not a plain number)"):
        inputs.chart("a", inputs.rows["a"][0])


@pytest.mark.parametrize("age", ["60.5", "1e300", "-1"])
def test_a_count_that_cannot_be_one_is_rejected_and_never_rounded(table, age):
    model = default_site().models[MCL]
    assert "age" in calculate(model, {"age": age}).typed.errors
    inputs = InputTable(table("in.csv", "patient,age", f"a,{age}"), model)
    found = assess(model, inputs.chart("a", inputs.rows["a"][0]), inputs.as_of)
    assert ([r.input for r in found.rejected], found.gaps) == (["age"], [])


def test_a_diagnosis_that_is_an_input_is_never_made_up(tmp_path):
    site = with_diagnoses(tmp_path, MCL, [{"concept": "ki67", "above": 20}])
    # Low albumin alone is high risk.
    patients = [{"age": 60, "albumin": 2.5} | more for more in ({"ki67": 21}, {"ki67": 20}, {})]
    above, at, blank = both_ways(tmp_path, site, site.models[MCL], patients)
    assert [found[1] for found in above] == ["high", "high"]
    assert (at, blank) == ((None, None), ("incomplete", None))


def test_neither_of_two_leukemias_is_implied():
    model = default_site().models[EBV]
    patient = draw_patient(model, random.Random(2)) | {"age": 1, "hla-mismatches": 1}
    patient |= {"donor-ebv": "yes", "leukemia-type": ""}
    found = calculate(model, {name: str(value) for name, value in patient.items()}).found
    assert (found.status, found.missing) == ("bounded", ["leukemia-type"])


@pytest.mark.parametrize("patient", ["12/2020", "a?b", "Müller, J.", "50%25", "#7", "x" * 80])
def test_a_tables_patient_can_have_any_id(table, patient):
    inputs = table("in.csv", "patient,age,albumin", f'"{patient}",60,2.5')
    outcomes = table("out.csv", "patient,outcome", f'"{patient}",1')
    (found,) = load_cohort(default_site(), default_site().models[MCL], inputs, outcomes).patients
    assert (found.id, found.assessment.tier, found.assessment.gaps) == (patient, "high", [])
