"""What a site is handed: the FHIR terminology and the Epic sheet."""

import json

from fhir.resources.R4B.codesystem import CodeSystem
from fhir.resources.R4B.valueset import ValueSet

from cds.advice.override_reasons import OVERRIDE_REASONS
from tests.support.hooks import Service, demo
from tests.support.processes import cds


def test_the_export_is_valid_and_defines_every_code_of_ours(tmp_path):
    assert cds("mappings", "export", "--out", tmp_path).returncode == 0
    defined, used = set(), set()
    for path in tmp_path.iterdir():
        resource = json.loads(path.read_text())
        if resource["resourceType"] == "CodeSystem":
            system = CodeSystem.model_validate(resource)
            defined |= {(system.url, concept.code) for concept in system.concept}
        else:
            parts = ValueSet.model_validate(resource).compose.include
            used |= {(part.system, concept.code) for part in parts for concept in part.concept}
    assert {code for code in used if code[0].startswith("urn:riskhooks")} == defined
    assert {("urn:riskhooks:input", "albumin"), ("http://loinc.org", "1751-7")} <= used


def test_the_epic_sheet_agrees_with_the_service(folder):
    local = folder(csv="concept,system,code\nalt,urn:oid:1.2,A\ntp53-order,urn:oid:1.2,LAB9")
    sheet = cds("epic-sheet", "--mappings", local, "--public-url", "https://cds.example").stdout
    service = Service(mappings=[local])
    for entry in service.http.get("/cds-services").json["services"]:
        assert f"`https://cds.example/cds-services/{entry['id']}`" in sheet
        section = sheet.split(f"### {entry['id']}\n")[1].split("###")[0]
        assert section.count("```") == 2 * len(entry["prefetch"])
        for key, query in entry["prefetch"].items():
            assert f"`{key}`\n\n```\n{query}\n```" in section
    cards = service.cards_for(demo("lymphoma-high"))
    topics = [card["source"]["topic"]["code"] for card in cards]
    assert topics
    for code in ("LAB9", *topics, *(reason.code for reason in OVERRIDE_REASONS)):
        assert f"`{code}`" in sheet
