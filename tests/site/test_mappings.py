import pytest

from cds.advice.cards import CardWriter
from cds.core.errors import UserError
from cds.fhir.searches import Plan
from tests.support import answer, assessment, default_site
from tests.support.processes import cds
from tests.support.stories import MCL, lymphoma, site_with

LAB = "https://lab.example/codes"
HEADER = "concept,system,code,unit,factor,answer,word\n"
INPUT, ANSWER, ORDER = (f"urn:riskhooks:{name}" for name in ("input", "answer", "order"))


def group(system, code, target, equivalence="equivalent", **more):
    element = {"code": code, "target": [{"code": target, "equivalence": equivalence} | more]}
    return {"source": LAB, "target": system, "element": [element]}


def concept_map(*groups):
    return {"resourceType": "ConceptMap", "status": "active", "group": list(groups)}


FORMS = {
    "csv": f"{HEADER}albumin,{LAB},ALB\nb-symptoms,{LAB},J,,,yes\ntp53-order,{LAB},T1\n",
    "toml": f"""
        systems.lab.uri = "{LAB}"
        concepts.albumin.codes.lab.ALB = ""
        concepts.b-symptoms.answers.yes.codes.lab.J = ""
        concepts.tp53-order.order_as = ["lab", "T1"]
    """,
    "json": concept_map(
        group(INPUT, "ALB", "albumin"), group(ANSWER, "J", "yes"), group(ORDER, "T1", "tp53-order")
    ),
}


def local_story(value=28, unit="g/L"):
    story = lymphoma(albumin=None, b_symptoms=None)
    story.result((LAB, "ALB"), 0, value, unit)
    story.state("b-symptoms", 0, (LAB, "J"))
    return story


@pytest.mark.parametrize("form", FORMS)
def test_each_format_adds_codes_answers_and_order_codes(mapped, form):
    site, story = mapped(**{form: FORMS[form]}), local_story()
    found = answer(story, MCL, 10, site)
    assert answer(story, MCL, 10)["status"] == "incomplete"
    assert found["tier"] == "high"
    assert (found["inputs"]["albumin"]["value"], found["inputs"]["b-symptoms"]["value"]) == (2.8, 1)
    assert found["mappings_version"] != default_site().terminology.version
    queries = " ".join(Plan([site.models[MCL]]).prefetch().values())
    assert f"{LAB}|ALB" in queries
    assert "http://loinc.org|1751-7" in queries

    card = CardWriter(site.models[MCL]).card(assessment(story, MCL, 10, site))
    order = card["suggestions"][0]["actions"][0]["resource"]
    assert order["code"]["coding"][0] == {"system": LAB, "code": "T1"}
    story.order((LAB, "T1"), 5)
    assert [due["action"] for due in answer(story, MCL, 10, site)["actions"]] == ["referral"]


def test_units_and_words(mapped):
    site = mapped(csv=f"{HEADER}albumin,{LAB},ALB,dg/L,0.01\nmarrow-involvement,,,,,yes,befallen\n")
    story = lymphoma(albumin=None, marrow_involvement=None)
    story.result((LAB, "ALB"), 0, 280, "dg/L")
    story.state("marrow-involvement", 0, None, valueString="Befallen")
    inputs = answer(story, MCL, 10, site)["inputs"]
    assert (inputs["albumin"]["value"], inputs["marrow-involvement"]["value"]) == (2.8, True)


@pytest.mark.parametrize(
    "equivalence",
    ["equal", "unmatched", "disjoint", "inexact", "wider", "narrower", "relatedto", "subsumes"],
)
def test_only_an_exact_equivalent_of_a_standard_code_maps(mapped, equivalence):
    site = mapped(json=concept_map(group("http://loinc.org", "ALB", "1751-7", equivalence)))
    assert ("albumin" in answer(local_story(), MCL, 10, site)["inputs"]) == (equivalence == "equal")


def test_a_file_can_add_to_a_concept_that_a_later_one_defines(mapped):
    new = '[concepts.x]\nkind = "quantity"\ntitle = "X"\nunit = "g"\nplausible = [0, 9]'
    site = mapped(csv=f"{HEADER}x,{LAB},X1\n", toml=new)
    assert (LAB, "X1") in site.terminology.concepts["x"].codes


def test_a_sites_system_does_not_pass_for_a_standard_one(mapped):
    assert not mapped(toml=FORMS["toml"]).terminology.systems.is_standard(LAB)


MISSPELT = (
    "http://loinc.com", "http://www.loinc.org", "http://lonic.org", "http://snomed.org/sct",
    "http://www.nlm.nih.gov/research/umls/rxnrom", "http://hl7.org/fhir/sid/icd10cm",
    "urn:riskhooks:inputs",
)  # fmt: skip
MALFORMED = "htp://lab.example", "http:/lab.example", "urn:oid:1..2", "urn:oid:", f"<{LAB}>"


@pytest.mark.parametrize(
    "system",
    [
        *("http://hl7.org/fhir/sid/icd-9-cm", "http://snomed.info/sct/731000124108", "urn:lab"),
        *("http://terminology.hl7.org/CodeSystem/v3-RoleClass", "urn:oid:2.16.840.1.113883.6.2"),
        *("http://www.ama-assn.org/go/hcpcs", "https://fhir.cerner.com/ec2458f2/codeSet/72"),
    ],
)
def test_a_system_that_only_resembles_a_listed_one(mapped, system):
    site = mapped(csv=f"{HEADER}albumin,{system},A")
    assert (system, "A") in site.terminology.concepts["albumin"].codes


def test_a_misspelling_that_the_server_really_sends(mapped):
    site = mapped(csv=f"{HEADER}albumin,{MISSPELT[0]},A", toml=f'systems.x.uri = "{MISSPELT[0]}"')
    assert (MISSPELT[0], "A") in site.terminology.concepts["albumin"].codes


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (f"albumen,{LAB},A", "line 2: there is no concept 'albumen' .did you mean 'albumin'"),
        (f"sex,{LAB},A,,,woman", "sex has no answer 'woman'"),
        ("albumin,,,dg/L,0", "factor must be above 0"),
        ("albumin,,,dg/L,ten", "not a plain number"),
        ("albumin,,,dg/L", "needs a factor"),
        ("albumin,,,grams per liter,1", "already has the factor 0.1"),
        ("albumin,,,dg/L,0.01\nalbumin,,,DG/L,0.1", "line 3: .* already has the factor 0.01"),
        ("sex,,,g,1", "not a quantity"),
        ("ldh,loinc,1751-7", "already means albumin"),
        ("aml,icd-10,c8310", "already means mcl"),
        (f"alt,{LAB},A\nast,{LAB},A", "line 3: .* already means alt"),
        (f"yes-no,{LAB},A,,,yes\natg,{LAB},A,,,no", "line 3: 'A' also means the answer 'yes'"),
        ("atg,,,,,no,Positive", "also means the answer 'yes'"),
        (f"tp53-order,{LAB},A\ntp53-order,{LAB},B", "line 3: .* already has the order code 'A'"),
        ("albumin,,A", "neither a URI"),
        *((f"albumin,{system},A", "line 2: .* misspelling of") for system in MISSPELT),
        *((f"albumin,{system},A", "not a well-formed URI") for system in MALFORMED),
        (f"albumin,{LAB},{LAB}|A", "starts with its system"),
        ("mcl,icd-10-cm,C83.1*", "not one code"),
        ("albumin,loinc,1751-7 2862-1", "not one code"),
        ("allogeneic-transplant,rxnorm,1", "rxnorm codes drugs, but .* kind procedure"),
        ("albumin,icd-10-cm,R77.0", "icd-10-cm codes diagnoses"),
        (f"yes-no,{LAB},A", "needs one of them: yes, no"),
        (f"any-encounter,{LAB},A", "takes no codes"),
        (f"albumin,{LAB},A,,,yes", "has no answer 'yes'"),
        ("albumin,,,g/L,,yes", "an answer but no code or word"),
        ("atg,,,,,no,<5", "never as a word"),
        (f"albumin,{LAB},", "has no code"),
        *((f"albumin,{LAB},{code}", "into a date") for code in ("Jul-51", "7/1/1751", "3-Feb")),
        (f"albumin,{LAB},1.2E+10", "into a number"),
    ],
)
def test_a_mistake_in_a_csv(mapped, rows, message):
    with pytest.raises(UserError, match=f"local.csv: .*{message}"):
        mapped(csv=HEADER + rows)


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        ("xlsx", "", "not a kind of file"),
        ("toml", "", "the file is empty"),
        ("csv", f"confirm,concept,system,code\nno,alt,{LAB},A", "column 'confirm'"),
        ("csv", f"confirmed,concept,system,code\nmaybe,alt,{LAB},A", "write yes, no"),
        ("csv", f"kind,concept,system,code\nanswer,sex,{LAB},A", "needs its answer"),
        ("toml", "concepts.albumen.units.x = 1", "concepts.albumen: there is no concept"),
        ("toml", "concepts.albumin.plausible = [0, 70]", "albumin.plausible: the concept exists"),
        ("toml", 'concepts.albumin.words = ["alb"]', "only an answer can have words"),
        ("toml", "concepts.albumin.code = 1", "code: not a known key"),
        ("toml", "concepts.albumin.units.x = -1", "units.x: .* greater than 0"),
        ("toml", 'concepts.albumin.order_as = ["loinc", "1751-7"]', "not an order"),
        ("toml", f'systems.loinc.uri = "{LAB}"', "already means http://loinc.org"),
        ("toml", 'concepts.x = {kind="list", title="X", includes=["x"]}', "loop"),
        ("json", "{", "not valid JSON"),
        ("json", {"resourceType": "ValueSet"}, "not an R4 ConceptMap"),
        ("json", concept_map(group(INPUT, "A", "albumen")), "group.0.element.0: there is no input"),
        ("json", concept_map(group(INPUT + "s", "A", "albumin")), "no target system"),
        ("json", concept_map(group(INPUT, "A", "albumin", dependsOn=[{}])), "dependsOn"),
    ],
)
def test_a_mistake_in_any_file(mapped, suffix, content, message):
    with pytest.raises(UserError, match=f"local.{suffix}: .*{message}"):
        mapped(**{suffix: content})


def test_an_empty_folder_is_a_mistake(tmp_path):
    with pytest.raises(UserError, match="holds no file"):
        site_with(mappings=[tmp_path])


def test_a_missing_folder_is_one_message(folder, tmp_path):
    done = cds("models", "--mappings", folder(csv=FORMS["csv"]), "--mappings", tmp_path / "gone")
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert "gone: cannot be read as a folder" in done.stderr
