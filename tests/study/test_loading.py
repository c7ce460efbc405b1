"""Who gets into a cohort, with which values, and what is said of everyone else."""

import gzip
import json
from datetime import date

import pytest

from cds.core.errors import UserError
from cds.fhir.stories import LOINC, RXNORM, SNOMED, Story
from cds.settings import Settings
from cds.site import Site
from cds.study.cohort.members import load_cohort
from cds.study.cohort.outcomes import read_outcomes
from cds.study.reports.report_files import write_definition
from tests.support import default_site

RT = "rt-lymphopenia"
HEADER = "patient,age,ecog,lymphocytes,hemoglobin,concurrent-chemotherapy"
TYPICAL = "50,1,1.74,118,yes"


def load(model, data, outcomes, site=None):
    site = site or default_site()
    return load_cohort(site, site.models[model], data, outcomes)


def one(table, model, cells):
    data = table("in.csv", ["patient", *cells], ["a", *cells.values()])
    return load(model, data, table("out.csv", "patient,outcome", "a,1"))


def irradiated(name):
    story = Story(name, date(2024, 3, 1))
    story.condition((SNOMED, "363354003"), -40)
    story.procedure((SNOMED, "33195004"), 0)
    story.result((LOINC, "89247-1"), -7, 1)
    story.result((LOINC, "731-0"), -5, 1.74, "10*9/L")
    story.result((LOINC, "718-7"), -5, 11.8, "g/dL")
    story.given((RXNORM, "309311"), 7)
    return story


def export(folder, *stories):
    folder.mkdir()
    for number, story in enumerate(stories):
        content = gzip.compress(json.dumps(story.bundle()).encode())
        (folder / f"{number}.json.gz").write_bytes(content)
    return folder


def test_a_table_and_fhir_give_the_same_patients(simulated):
    def seen(data):
        patients = load(RT, data, simulated.outcomes).patients
        return [(p.id, p.age, p.values, p.assessment.tier, p.assessment.score) for p in patients]

    assert len(seen(simulated.table)) == 400
    assert seen(simulated.table) == seen(simulated.fhir)


def test_everyone_is_accounted_for(table):
    same = [f"{name},{TYPICAL}" for name in ("ok", "twice", "twice", "torn", "blank", "alone")]
    others = ["child,12,1,1.74,118,1", "open,50,1,,118,1", "sure,50,1,0.6,NA,1"]
    data = table("in.csv", HEADER, *same, *others, f"two,{TYPICAL}", "two,50,1,1.1,118,1")
    outcomes = table(
        "out.csv",
        "patient,outcome",
        *("Patient/ok,1.0", "twice,yes", "twice,1", "torn,0", "torn,1", "blank,", "ghost,1"),
        *("child,0", "open,0", "sure,1", "two,0"),
    )
    cohort = load(RT, data, outcomes)
    assert [(p.id, p.outcome, p.assessment.score) for p in cohort.scored] == [
        ("ok", True, 1),
        ("twice", True, 1),
    ]
    assert {e.patient: e.kind for e in cohort.exclusions} == {
        "torn": "conflicting",
        "two": "conflicting",
        "blank": "no-outcome",
        "alone": "no-outcome",
        "ghost": "no-record",
        "child": "not-applicable",
        "open": "incomplete",
        "sure": "bounded",
    }
    assert cohort.repeats == 2


def test_a_table_is_rejected_and_held_like_a_record(table):
    chemistry = {"bun@days-1-2": 20, "alt": 9000, "ast": ">2000", "potassium@days-1-2": 133}
    cohort = one(table, "ebola-mortality", {"age": 30, "ebola-ct@admission": 0} | chemistry)
    (patient,) = cohort.patients
    assert patient.values == {
        "age": 30, "bun@days-1-2": 20, "alt@days-1-2": 2000, "ast@days-1-2": 2000,
    }  # fmt: skip
    assert len(patient.assessment.rejected) == 2


def test_a_column_that_could_be_several_stages_is_refused(table):
    with pytest.raises(UserError, match="'bun' needs its stage"):
        one(table, "ebola-mortality", {"age": 30, "bun": 20})


def test_a_row_implies_no_input(table):
    (patient,) = one(table, "ebv-reactivation", {"age": 30, "sex": "F"}).patients
    assert patient.assessment.status == "incomplete"
    assert {"donor-type", "atg", "leukemia-type"} <= set(patient.assessment.missing)
    assert (patient.sex, patient.values) == ("female", {"age": 30, "sex": "female"})


@pytest.mark.parametrize(("limit", "band"), [(250, "high"), (400, "normal"), ("", None)])
def test_ldh_is_judged_by_its_own_limit(table, limit, band):
    cohort = one(table, "mcl-emipi", {"age": 60, "LDH": 300, "LDH upper limit": limit})
    assert cohort.patients[0].values.get("ldh") == band


def test_the_outcome_removes_nobody_and_nothing_after_as_of_counts(table, tmp_path):
    died = irradiated("died")
    died.result((LOINC, "731-0"), 20, 0.1, "10*9/L")
    died.patient["deceasedDateTime"] = "2024-04-20"
    folder = export(tmp_path / "fhir", died, irradiated("early"), irradiated("default"))
    rows = "died,1,2026-01-01", "early,0,2024-03-07", "default,0,"
    outcomes = table("out.csv", "patient,outcome,as_of", *rows)

    def with_chemotherapy(as_of):
        patients = load(RT, folder, outcomes, Site(Settings(as_of=as_of))).patients
        assert len(patients) == 3
        return {p.id for p in patients if "concurrent-chemotherapy" in p.values}

    assert with_chemotherapy("2024-03-07") == {"died"}
    assert with_chemotherapy("2024-03-08") == {"died", "default"}


def test_two_people_with_one_id_are_not_merged(table, tmp_path):
    other = irradiated("a")
    other.patient["birthDate"] = "1950-01-01"
    folder = export(tmp_path / "fhir", irradiated("a"), other, irradiated("b"))
    cohort = load(RT, folder, table("out.csv", "patient,outcome", "a,1"))
    assert [e[:2] for e in cohort.exclusions] == [("a", "conflicting"), ("b", "no-outcome")]


def test_a_broken_record_stops_it_but_a_stray_spreadsheet_does_not(table, tmp_path):
    folder = export(tmp_path / "fhir", irradiated("a"))
    outcomes = table("fhir/outcomes.csv", "patient,outcome", "a,1")
    assert [p.assessment.gaps for p in load(RT, folder, outcomes).scored] == [[]]
    (folder / "labs.ndjson").write_text('{"resourceType": "Observ')
    with pytest.raises(UserError, match=r"labs\.ndjson: line 1"):
        load(RT, folder, outcomes)


def test_outcomes_as_a_spreadsheet_saves_them(table):
    lines = "\ufeffPatient;OUTCOME;As of;Days;Competing event", "a;Yes;01.02.2024;10,5;", ";;;;"
    found, _ = read_outcomes(table("o.csv", *lines, "b;FALSE;25.03.2024;3;1,0"), None)
    assert [(o.happened, o.as_of, o.days, o.competing) for (o,) in found.values()] == [
        (True, date(2024, 2, 1), 10.5, False),
        (False, date(2024, 3, 25), 3, True),
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,1,01/02/2024,,", "day or the month first"),
        ("a,1,45321,,", "not a date"),
        ("a,1,2024-02-01 14:00,,", "no time zone"),
        ("a,2,,,", "neither 0 nor 1"),
        ("a,1,,-3,", "negative"),
        ("a,1,,3,1", "whichever came first"),
        (",1,,,", "patient is blank"),
    ],
)
def test_a_doubtful_outcome_gets_a_message(table, row, cause):
    with pytest.raises(UserError, match=f"o.csv: line 2: .*{cause}"):
        read_outcomes(table("o.csv", "patient,outcome,as_of,days,competing", row), None)


def test_a_point_among_decimal_commas_is_not_read_as_one(table):
    data = table("in.csv", "patient;age;albumin;creatine-kinase", "a;30;2,5;1.200")
    with pytest.raises(UserError, match=r"line 2: creatine_kinase '1\.200' is ambiguous"):
        load("ebola-mortality", data, table("out.csv", "patient,outcome", "a,1"))


def test_written_definitions_load_as_the_same_models(tmp_path):
    models = default_site().models
    for name, model in models.items():
        write_definition(model.unbound, tmp_path / f"{name}.toml")
    again = Site(Settings(models=[tmp_path])).models
    assert [m.version for m in again.values()] == [m.version for m in models.values()]


def test_a_definition_that_would_not_load_leaves_the_old_file(tmp_path):
    file = tmp_path / "model.toml"
    file.write_text("old")
    with pytest.raises(UserError, match="not written"):
        write_definition(default_site().models[RT].unbound.model_copy(update={"tiers": {}}), file)
    assert [(f.name, f.read_text()) for f in tmp_path.iterdir()] == [("model.toml", "old")]
