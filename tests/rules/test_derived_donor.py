"""The donor's inputs, worked out from RelatedPersons, typings and a donor's own record."""

import json

import pytest
from click.testing import CliRunner

from cds.cli import main
from cds.fhir.stories import LOINC, coded
from cds.models.phrases import inline
from tests.support import answer
from tests.support.ehr import Ehr, outcome
from tests.support.hooks import Service, assessments
from tests.support.stories import (
    ALLOGENEIC,
    AML,
    EBV,
    EBV_IGG,
    OPEN,
    OUT,
    relative,
    says,
    transplant,
    used,
)

A, B, DR, ABO = ((LOINC, code) for code in ("57290-9", "57291-7", "57293-3", "883-9"))
DONOR_CODES = [(LOINC, code) for code in ("96613-5", "96618-4", "96662-2")]
MARK = coded(("http://terminology.hl7.org/CodeSystem/v3-ParticipationType", "DON"))
OWN = "A*02:01, A*24:02", "B*07:02, B*44:02", "DRB1*15:01, DRB1*04:01"
HALF = "A*02:01, A*11:01", "B*07:02, B*44:02", "DRB1*15:01, DRB1*07:01"
NONE = "A*01:01, A*11:01", "B*08:01, B*35:01", "DRB1*03:01, DRB1*07:01"
UNSTATED = dict.fromkeys(
    ["donor_type", "donor_relation", "donor_sex", "hla_mismatches", "donor_abo", "donor_ebv"]
)


def typed(story, typing, day=-40, codes=(A, B, DR), **changes):
    for code, text in zip(codes, typing, strict=False):
        story.result(code, day, None, valueString=text, **changes)


def patient(**inputs):
    story = transplant(**UNSTATED | inputs)
    typed(story, OWN)
    return story


def add_relative(story, role, typing=(), name="d", is_marked=False, **fields):
    """`role` is a code if it is in capitals, and otherwise a text."""
    focus = relative(story, name, role if role.isupper() else None)
    person = story.resources[-1]
    person.setdefault("relationship", [{"text": role}]).extend([MARK] * is_marked)
    person.update(fields)
    typed(story, typing, focus=focus)
    return focus


def with_donor(role, typing=(), **fields):
    story = patient()
    add_relative(story, role, typing, **fields)
    return story


def donor_type(story):
    found = answer(story, AML, 10)
    return OUT if found["status"] == OUT else used(story, AML, "donor-type")


@pytest.mark.parametrize(
    ("role", "typing", "expected"),
    [
        *[(role, (), "haploidentical") for role in ("MTH", "SON", "Daughter", "PRN", "Dad (ICE)")],
        *[(role, HALF, "haploidentical") for role in ("BRO", "Half-sister", "COUSN", "GRMTH")],
        ("SIS", ("A2, A11", "B7, B12", "DR15, DR7"), "haploidentical"),
        ("SIS", OWN, OUT),
        ("SIS", ("A2, A24", "B7, B44", "DR15, DR4"), None),
        ("SIS", HALF[:2], None),
        ("SIS", NONE, None),
        ("SIS", (), None),
        ("FTH", OWN, None),
        ("FTH", NONE, None),
        ("FAMMEMB", HALF, None),
        *[(role, HALF, OUT) for role in ("STPFTH", "ADOPTM", "SONINLAW", "WIFE", "Step-son")],
        ("ITWIN", (), OUT),
    ],
)
def test_the_type_of_a_marked_donor(role, typing, expected):
    assert donor_type(with_donor(role, typing, is_marked=True)) == expected


def test_wording_can_undo_a_code():
    story = with_donor("FTH", is_marked=True)
    story.resources[-1]["relationship"][0]["text"] = "Adoptive father"
    assert donor_type(story) == OUT


def test_a_spouse_who_merely_has_results_rules_nobody_out():
    found = answer(with_donor("WIFE", NONE), AML, 10)
    assert (found["status"], found["missing"][0]) == (OPEN, "donor-type")
    assert says(found, "the donor? The record does not settle that")


@pytest.mark.parametrize(
    ("role", "is_donor"),
    [
        ("Son", False),
        ("Son (donor)", True),
        ("Son, potential donor", False),
        ("Son, donor, backup", False),
    ],
)
def test_a_contact_is_the_donor_only_if_marked(role, is_donor):
    assert used(with_donor(role), EBV, "donor-relation") == ("child" if is_donor else None)


@pytest.mark.parametrize(
    ("role", "gender", "relation", "sex"),
    [
        ("SONC", None, "child", "male"),
        ("SIB", "female", "sibling", "female"),
        ("PRN", "female", "mother", "female"),
        ("PRN", "unknown", None, None),
        ("Nephew", None, "collateral", "male"),
        ("BRO", "female", "sibling", None),
    ],
)
def test_relation_and_sex(role, gender, relation, sex):
    story = with_donor(role, HALF, gender=gender)
    assert [used(story, EBV, name) for name in ("donor-relation", "donor-sex")] == [relation, sex]


def test_a_stated_relation_gives_the_sex_and_with_a_typing_the_type():
    story = patient()
    story.state("donor-relation", -5, None, valueString="Son")
    assert (donor_type(story), used(story, EBV, "donor-sex")) == (None, "male")
    typed(story, HALF[:1], codes=DONOR_CODES)
    assert donor_type(story) == "haploidentical"


def test_the_count_shows_its_sources_and_working():
    found = answer(with_donor("BRO", HALF), EBV, 10)["inputs"]["hla-mismatches"]
    assert (found["value"], len(found["sources"])) == (2, 6)
    assert found["derived"].startswith("A and DR mismatched, B matched: the patient has A*02:01")


def test_a_count_that_is_open_within_its_band_is_a_bound():
    story = with_donor("SON", [HALF[0], "B*07:02", HALF[2]])
    found = answer(story, EBV, 10)["inputs"]["hla-mismatches"]
    assert (found["text"], found["comparator"], found["value"]) == ("2 or 3", ">=", 2)


def test_a_stated_value_wins_and_the_card_says_that_they_disagree():
    story = patient(hla_mismatches=1, donor_sex="female")
    add_relative(story, "BRO", HALF, is_marked=True)
    found = answer(story, EBV, 10)
    assert [found["inputs"][name]["value"] for name in ("hla-mismatches", "donor-sex")] == [
        1,
        "female",
    ]
    assert says(found, "gives 2: A and DR mismatched")
    assert says(found, "gives male")


@pytest.mark.parametrize(
    ("grade", "typing", "expected"), [("5/10", (), 3), ("8/10", (), None), ("8/10", HALF, 2)]
)
def test_a_match_grade(grade, typing, expected):
    story = with_donor("SON", typing, is_marked=True)
    story.state("hla-mismatches", -5, None, valueString=grade)
    assert used(story, EBV, "hla-mismatches") == expected


def test_the_patients_typing_after_the_transplant_is_the_donors_blood():
    story = with_donor("BRO", HALF)
    typed(story, HALF, day=5)
    assert used(story, EBV, "hla-mismatches") == 2
    only_after = transplant(**UNSTATED)
    typed(only_after, HALF, day=5)
    add_relative(only_after, "BRO", HALF)
    assert (donor_type(only_after), used(only_after, EBV, "hla-mismatches")) == (None, None)


def as_two_results(story):
    for code, text in zip(DONOR_CODES, HALF, strict=True):
        for allele in text.split(", "):
            story.result(code, -40, None, valueString=allele.partition("*")[2])


def as_a_donors_panel(story):
    parts = [
        {"code": coded(code), "valueString": allele}
        for code, text in zip((A, B, DR), HALF, strict=True)
        for allele in text.split(", ")
    ]
    story.result((LOINC, "51938-9"), -40, None, component=parts)


def as_gl_strings(story):
    focus = add_relative(story, "SON")
    for text in (*HALF, "CYP2C19*1, CYP2C19*2"):
        code = "hla#3.53.0#HLA-" * (text[0] != "C") + text.replace(", ", "+HLA-")
        value = coded(("http://glstring.org", code.replace("+HLA-C", "+C")))
        story.result((LOINC, "84413-4"), -40, None, valueCodeableConcept=value, focus=focus)


@pytest.mark.parametrize("chart", [as_two_results, as_a_donors_panel, as_gl_strings])
def test_ways_to_chart_a_donors_typing(chart):
    story = patient(donor_type="haploidentical")
    chart(story)
    story.result((LOINC, "77641-9"), -30, None, valueString="A1, A3")  # antibodies
    assert used(story, EBV, "hla-mismatches") == 2
    assert "rejected" not in answer(story, EBV, 10)


@pytest.mark.parametrize(("results", "text"), [(1, "0 or 1"), (2, "0")])
def test_a_lone_allele_is_homozygous_only_if_it_is_reported_twice(results, text):
    story = transplant(**UNSTATED | {"donor_type": "haploidentical"})
    typed(story, ["A*02:01, A*02:01", *OWN[1:]])
    typed(story, OWN[1:], codes=DONOR_CODES[1:])
    for _ in range(results):
        lone = story.result(DONOR_CODES[0], -40, None, valueString="A*02:01")
        lone["code"]["coding"] += coded((LOINC, "51938-9"))["coding"]
    assert answer(story, EBV, 10)["inputs"]["hla-mismatches"]["text"] == text


def test_an_unreadable_typing_is_listed():
    found = answer(with_donor("SON", ["See scanned report"]), EBV, 10)
    assert [each["reason"] for each in found["rejected"]] == ["it is not written as an HLA typing"]


def test_several_typed_relatives_give_a_set_until_one_is_marked():
    story = with_donor("SIS", OWN, name="sister")
    add_relative(story, "SON", HALF)
    found = answer(story, EBV, 10)
    assert (found["status"], found["missing"][0]) == (OPEN, "donor-identity")
    next(r for r in story.resources if r["id"] == "d")["relationship"].append(MARK)
    assert used(story, EBV, "hla-mismatches") == 2


def test_a_mark_may_be_from_an_earlier_transplant():
    story = with_donor("FTH", is_marked=True)
    story.procedure(ALLOGENEIC, -400)
    assert donor_type(story) is None


def test_a_typing_between_two_transplants_may_be_the_first_donors():
    story = transplant(**UNSTATED)
    story.procedure(ALLOGENEIC, -400)
    typed(story, OWN, day=-430)
    typed(story, HALF, day=-50)
    add_relative(story, "BRO", HALF)
    assert used(story, EBV, "hla-mismatches") == 2


def test_the_card_says_when_the_donor_is_only_inferred():
    assert says(answer(with_donor("SON", HALF), EBV, 10), "is taken to be the donor")
    assert not says(answer(with_donor("SON", HALF, is_marked=True), EBV, 10), "is taken to be")


# Who may be ruled out.


@pytest.mark.parametrize(("role", "typing"), [("SIS", OWN), ("ITWIN", ["A2"]), ("WIFE", NONE)])
@pytest.mark.parametrize("relation", [None, "sibling"])
def test_a_relative_who_may_not_have_donated_rules_nobody_out(role, typing, relation):
    story = patient(donor_relation=relation)
    add_relative(story, role, typing)
    for model in (EBV, AML):
        found = answer(story, model, 10)
        assert (found["status"], "donor-type" in found["missing"]) == (OPEN, True)
        assert says(found, "the donor?")
        assert not says(found, "is taken to be")


def test_two_matched_sisters_rule_nobody_out():
    story = with_donor("SIS", OWN)
    add_relative(story, "SIS", OWN, name="other")
    assert answer(story, AML, 10)["missing"][:2] == ["donor-identity", "donor-type"]


@pytest.mark.parametrize(
    ("role", "fields", "expected"),
    [("SIS", {}, OUT), ("SIS", {"active": False}, None), ("Sister, potential donor", {}, None)],
)
def test_a_typing_under_a_donors_code_names_the_donor(role, fields, expected):
    story = patient()
    typed(story, OWN, codes=DONOR_CODES, focus=add_relative(story, role, **fields))
    assert donor_type(story) == expected


def test_what_is_recorded_of_the_donor_rules_out_whoever_else_has_results():
    story = patient(donor_relation="sibling")
    typed(story, OWN, codes=DONOR_CODES)
    story.result(EBV_IGG, -30, True, focus=add_relative(story, "SIS"))
    assert donor_type(story) == OUT


def test_the_reason_gives_the_working_and_the_sources():
    reason = answer(with_donor("SIS", OWN, is_marked=True), AML, 10)["reason"]
    assert "sibling, and matches at HLA-A, B and DR" in reason
    assert ("RelatedPerson/d" in reason, reason.count("Observation/")) == (True, 6)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("hla-mismatches", "3/6"),
        ("hla-mismatches", "9/10"),
        ("hla-mismatches", "1"),
        ("donor-sex", "male"),
        ("donor-relation", "Brother"),
        ("donor-relation", "Father"),
    ],
)
def test_a_statement_against_a_marked_match_leaves_the_card_asking(name, text):
    story = with_donor("SIS", OWN, is_marked=True)
    story.state(name, -5, None, valueString=text)
    assert donor_type(story) is None


def test_a_transplant_that_is_called_haploidentical_is_not_ruled_out():
    story = with_donor("SIS", OWN, is_marked=True)
    procedure = next(r for r in story.resources if r["resourceType"] == "Procedure")
    procedure["code"]["text"] = "Haploidentical transplant"
    assert donor_type(story) is None


@pytest.mark.parametrize(("role", "sex"), [("SIS", "male"), ("Sister (declined to donate)", None)])
def test_the_only_candidate_is_not_the_donor_if_the_record_says_otherwise(role, sex):
    story = patient(donor_sex=sex)
    add_relative(story, role, HALF)
    found = answer(story, EBV, 10)
    assert (found["missing"][0], found.get("donor")) == ("donor-identity", None)
    assert "hla-mismatches" in found["missing"]


@pytest.mark.parametrize(
    ("code", "own", "theirs", "expected"),
    [
        ("84413-4", "HLA-C*07:02+HLA-C*05:01", "HLA-C*07:02+HLA-C*07:01", None),
        ("84413-4", "DPB1*04:01, DPB1*02:01", "DPB1*04:02, DPB1*02:01", None),
        ("51937-1", "Cw7, Cw5, DQ2", "Cw7, Cw4, DQ2", None),
        ("57299-0", "06:02, 03:01", "06:02, 02:01", None),
        ("77636-9", "C*07:02, C*05:01", "05:01:01G, 07:02", OUT),
        ("77636-9", "C*07:02, C*05:01", "Cw5, Cw7", OUT),
        ("51937-1", "C*07:02, C*05:01", "DQB1*06:02, DQB1*02:01", OUT),
    ],
)
def test_a_difference_at_any_locus_is_no_full_match(code, own, theirs, expected):
    story = patient()
    focus = add_relative(story, "SIS", OWN, is_marked=True)
    typed(story, [own], codes=[(LOINC, code)])
    typed(story, [theirs], codes=[(LOINC, code)], focus=focus)
    assert donor_type(story) == expected


@pytest.mark.parametrize(
    ("text", "is_half"),
    [
        *[(text, True) for text in ("5/10", "3/6", "5/6", "7/10", "2")],
        *[(text, False) for text in ("9/10", "10/10", "2/6 match", "2/10", "0", "5")],
    ],
)
def test_a_stated_half_match_makes_a_sibling_haploidentical(text, is_half):
    story = with_donor("SIS", is_marked=True)
    story.state("hla-mismatches", -5, None, valueString=text)
    assert donor_type(story) == ("haploidentical" if is_half else None)


@pytest.mark.parametrize(("text", "expected"), [("5/10", "haploidentical"), ("3", None)])
def test_a_grade_bears_out_a_stated_relation_but_a_bare_count_does_not(text, expected):
    story = patient(donor_relation="sibling")
    story.state("hla-mismatches", -5, None, valueString=text)
    assert donor_type(story) == expected


@pytest.mark.parametrize(
    ("code", "kind", "relation", "sex"),
    [
        ("MTH", "haploidentical", "mother", "female"),
        ("NCH", "haploidentical", "child", None),
        ("BRO", None, "sibling", "male"),
        ("SCH", OUT, None, None),
        ("EXF", None, None, None),
    ],
)
def test_the_relationship_codes_of_hl7_v2(code, kind, relation, sex):
    roles = [coded(("http://terminology.hl7.org/CodeSystem/v2-0063", code)), MARK]
    story = with_donor("SIB", relationship=roles)
    found = answer(story, EBV, 10)
    values = [
        found.get("inputs", {}).get(n, {}).get("value") for n in ("donor-relation", "donor-sex")
    ]
    assert (donor_type(story), *values) == (kind, relation, sex)
    assert says(found, "is not recognised") == (code == "EXF")


def test_no_mismatch_is_said_to_be_scored_as_one():
    story = patient(donor_type="haploidentical")
    add_relative(story, "SIS", OWN)
    assert says(answer(story, EBV, 10), "0 (studied: 1 to 3, so it is scored as the nearest group")


def test_a_possessive_loses_its_capital_inside_a_sentence():
    assert inline("Donor's identity") == "donor's identity"


# A donor who is a Patient too.

MRN = [{"system": "urn:mrn", "value": "77"}]


def with_second_patient(way, typing=HALF):
    story = patient(donor_relation="child" if way == "focus" else None)
    theirs = {"resourceType": "Patient", "id": "two", "gender": "female", "identifier": MRN}
    story.resources.append(theirs)
    if way == "focus":
        story.result(EBV_IGG, -30, True, focus=[{"reference": "Patient/two"}])
    else:
        fields = {"identifier": MRN} if way == "identifier" else {}
        add_relative(story, "CHILD", is_marked=way != "contact", **fields)
    if way in ("link", "contact"):
        theirs["link"] = [{"other": {"reference": "RelatedPerson/d"}, "type": "seealso"}]
    subject = {"reference": "Patient/two"}
    typed(story, typing, subject=subject)
    story.result(ABO, -3, "o", subject=subject)
    story.result(ABO, -2, "b", subject=subject, focus=[{"reference": "Patient/p"}])
    return story


def from_bundle(story, _):
    return {model: answer(story, model, 10) for model in (EBV, AML)}


def from_export(story, folder):
    (folder / "export").mkdir()
    (folder / "export/all.ndjson").write_text("\n".join(map(json.dumps, story.resources)))
    out = folder / "out.ndjson"
    command = ["screen", str(folder / "export"), "--as-of", str(story.date(10)), "--out", str(out)]
    CliRunner().invoke(main, command, catch_exceptions=False)
    return {found["model"]: found for found in map(json.loads, out.read_text().splitlines())}


def from_server(story, _, intercept=lambda seen: None):
    with Ehr() as ehr:
        ehr.resources, ehr.intercept = story.resources, intercept
        service = Service(fhir_server=[ehr.url], as_of=story.date(10))
        return assessments(service.cards(story.id, fhirServer=ehr.url))


@pytest.mark.parametrize("read", [from_bundle, from_export, from_server])
@pytest.mark.parametrize("way", ["focus", "link", "identifier", "contact"])
def test_a_second_patients_results_are_the_donors_and_only_theirs(way, read, tmp_path):
    found = read(with_second_patient(way), tmp_path)
    inputs = found[EBV]["inputs"] | found[AML]["inputs"]
    expected = {
        "donor-type": "haploidentical", "hla-mismatches": 2, "donor-relation": "child",
        "donor-sex": "female", "donor-abo": "o", "recipient-abo": "a",
    }  # fmt: skip
    assert {name: inputs[name]["value"] for name in expected} == expected
    assert "gaps" not in found[EBV]


def test_a_contact_who_is_a_patient_but_was_never_typed_is_no_donor():
    story = with_second_patient("contact", typing=())
    assert (donor_type(story), used(story, AML, "donor-abo")) == (None, None)


def test_a_shared_identifier_does_not_make_two_people_one():
    story = with_second_patient("identifier")
    next(r for r in story.resources if r["id"] == "d")["gender"] = "male"
    assert used(story, AML, "donor-abo") is None


def test_the_patients_other_record_is_no_donor():
    story = with_second_patient("focus")
    story.patient["link"] = [{"other": {"reference": "Patient/two"}, "type": "seealso"}]
    assert used(story, AML, "donor-abo") is None


@pytest.mark.parametrize("failure", ["forbidden", "answers with the patient's"])
def test_a_donor_who_cannot_be_read_is_a_gap(failure):
    story = with_second_patient("link")
    own = [r for r in story.resources if r.get("subject") == {"reference": "Patient/p"}]
    entries = [{"resource": r} for r in own if r["resourceType"] == "Observation"]
    wrong = {"resourceType": "Bundle", "type": "searchset", "entry": entries}

    def intercept(seen):
        if seen.query.get("patient") != "two":
            return None
        return (403, outcome()) if failure == "forbidden" else (200, wrong)

    found = from_server(story, None, intercept)[EBV]
    assert "hla-mismatches" in found["missing"]
    assert "A relative's record could not be read" in found["gaps"][0]


def test_a_matched_sister_rules_nobody_out_while_other_relatives_are_unread():
    def intercept(seen):
        return (500, outcome()) if seen.query and seen.kind == "RelatedPerson" else None

    found = from_server(with_donor("SIS", OWN), None, intercept)[AML]
    assert (found["missing"][0], len(found["gaps"])) == ("donor-type", 1)


def test_a_server_that_refuses_to_search_relatives_still_gives_the_typed_one():
    def intercept(seen):
        return (
            (400, outcome()) if seen.query and seen.kind in ("RelatedPerson", "Patient") else None
        )

    found = from_server(with_donor("SON", HALF), None, intercept)[EBV]
    assert (found["inputs"]["donor-type"]["value"], found.get("gaps")) == ("haploidentical", None)
