"""A mapping that needs a malformed code or system loads only if the server is known to send it."""

import json

import pytest

from cds.chart.bundles import read_page
from cds.core.csv_files import csv_line
from cds.core.errors import UserError
from cds.exports.unmapped.suggestions import Suggestions
from cds.fhir.stories import LOINC, SNOMED
from cds.terminology.mapping_files import load_terminology
from tests.site.test_safe_suggestions import LAB, measured, named, rows
from tests.support import answer, default_site
from tests.support.stories import MCL, lymphoma
from tests.terminology.reading import meanings

HEADER = "concept,system,code\n"


def scanned(site, *resources):
    suggestions = Suggestions(site)
    for resource in resources:
        suggestions.scan(read_page(json.dumps(resource).encode()), {})
    return suggestions


@pytest.mark.parametrize(
    ("concept", "system", "code", "cause"),
    [
        ("albumin", LOINC, "ALB", "form of a code in LOINC"),
        ("albumin", LOINC, "1751-8", "check digit"),
        ("albumin", "urn:oid:2.16.840.1.113883.6.1", "1571-7", "check digit"),
        ("albumin", SNOMED, "abc", "form of a code in SNOMED"),
        ("aml", SNOMED, "91861008", "check digit"),
        ("aml", SNOMED, "19861009", "check digit"),
        ("mcl", "icd-10-cm", "202.80", "form of a code in ICD-10-CM"),
        ("mcl", "icd-10", "C83.1*", "not one code"),
        ("rituximab", "rxnorm", "J9312", "form of a code in RxNorm"),
        ("rituximab", "atc", "LO1FA01", "form of a code in ATC"),
        ("tbi", "cpt", "7741", "form of a code in CPT"),
        ("tbi", "rxnorm", "1234", "rxnorm codes drugs"),
        ("albumin", LAB, f"{LAB}|A", "starts with its system"),
        ("albumin", "http://loinc.com", "A", "misspelling"),
        ("albumin", "urn:oid:1..2", "A", "well-formed"),
        ("albumin", "Main Lab", "A", "neither a URI"),
    ],
)
def test_the_refusal_gives_the_line_that_lifts_it(folder, concept, system, code, cause):
    row = f"{HEADER}{concept},{system},{code}"
    with pytest.raises(UserError, match=f"line 2: .*{cause}") as refusal:
        load_terminology([folder(csv=row)])
    line = str(refusal.value).partition(".toml mapping file: ")[2]
    assert concept in meanings(system, code, load_terminology([folder(csv=row, toml=line)]))


def test_the_line_is_for_its_own_codes_alone(folder):
    line = f'systems.loinc = {{ uri = "{LOINC}", sends = ["ALB"] }}'
    with pytest.raises(UserError, match=r'sends = \["ALB", "LD"\]'):
        load_terminology([folder(csv=f"{HEADER}albumin,loinc,ALB\nldh,loinc,LD", toml=line)])


@pytest.mark.parametrize(
    ("system", "code"),
    [(LOINC, "ALB"), (LOINC, "7941"), ("http://loinc.com", "A"), ("Main Lab", "A")],
)
def test_a_proposed_row_loads_and_matches(mapped, system, code):
    story = lymphoma(albumin=None)
    result = story.result((system, code), 0, 2.8, "g/dL")
    result["code"] = named("Albumin", system=system, code=code)
    (row,) = rows(result)
    site = mapped(csv=csv_line(row) + csv_line((row | {"confirmed": "yes"}).values()))
    assert answer(story, MCL, 10, site)["inputs"]["albumin"]["value"] == 2.8


def test_a_row_that_would_be_refused_is_not_proposed():
    suggestions = scanned(default_site(), measured(named("Albumin", code="MAR-1"), "g/dL"))
    (line,) = suggestions.withheld()
    assert not suggestions.found
    assert "MAR-1, so map it in a TOML file" in line


def test_a_bare_number_under_loinc_loads_and_is_reported_until_it_is_seen(mapped):
    site = mapped(csv=f"{HEADER}albumin,loinc,7941")
    (line,) = scanned(site).irregular.unseen()
    assert line.startswith("May never match: a code for albumin")
    sent = measured(named("Albumin", system=LOINC, code="7941"), "g/dL")
    assert not list(scanned(site, sent).irregular.unseen())


def test_every_built_in_code_is_well_formed():
    assert list(scanned(default_site()).irregular.unseen()) == []
