"""Public sample records. No model covers any of their patients."""

import gzip
import json
import re
from collections import Counter

import pytest

from cds.chart.values.measurements import Rejected, read_value
from cds.core.errors import UserError
from cds.exports.charts import charts_of
from cds.exports.people import joined
from cds.exports.reader import read_dataset, read_file
from tests.support import shared
from tests.support.hooks import assessments, is_unreadable
from tests.support.stories import lymphoma

DATA = shared("data")
FILES = sorted(
    path
    for folder in ("ebola", "ig-examples", "synthea", "vendors")
    for path in (DATA / folder).rglob("*")
    if path.is_file() and path.suffix != ".md"
)

# From each unit to the model's. Urea nitrogen is 28.014 g/mol.
COUNTS = dict.fromkeys(["10*3/uL", "x10*9/L", "X 10E9/L", "billion per liter"], 1)
ENZYMES = {"U/L": 1, "IU/L": 1}
FACTORS = {
    "albumin": {"g/dL": 1, "gram per deciliter": 1, "g/L": 0.1},
    "hemoglobin": {"g/dL": 10, "g/dl": 10, "gram per deciliter": 10, "g/L": 1},
    "bun": {"mg/dL": 1, "mg/dl": 1, "mmol/L": 2.8014},
    "potassium": {"mmol/L": 1, "mEq/L": 1},
    "lymphocytes-percent": {"%": 1},
    "crp": {"mg/L": 1},
    **dict.fromkeys(["alt", "ast", "ldh", "creatine-kinase"], ENZYMES),
    **dict.fromkeys(["lymphocytes", "platelets", "wbc"], COUNTS),
}


def cause_of_refusal(path):
    if path.suffix in (".csv", ".fsh"):
        return "CSV|FHIR Shorthand"
    if "cds-hooks" in path.parts:
        return "CDS Hooks request|no resourceType|not valid JSON"
    return "server's error" if re.search(r"http40\d", path.name) else None


def text_of(path):
    return (
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    ).decode()


def observations(node):
    if isinstance(node, dict) and node.get("resourceType") == "Observation":
        yield node
    elif isinstance(node, dict) and node.get("resourceType") == "Bundle":
        for entry in node.get("entry", ()):
            yield from observations(entry.get("resource"))


def expected_labs(path, codes):
    """Each lab in the file, by plain JSON and the factors above. None stands for a rejection."""
    texts = text_of(path).splitlines() if path.suffix == ".ndjson" else [text_of(path)]
    for result in (r for text in texts for r in observations(json.loads(text))):
        for part in (result, *result.get("component", ())):
            codings = part.get("code", {}).get("coding", ())
            for name in {codes.get((c.get("system"), c.get("code"))) for c in codings} - {None}:
                if quantity := part.get("valueQuantity"):
                    yield name, quantity["value"] * FACTORS[name][quantity["unit"]]
                elif "valueString" in part:
                    yield name, None


def labs_read(page, terminology):
    for result in (r for r in page.resources if type(r).__name__ == "Observation"):
        for part in (result, *result.component):
            for name in FACTORS.keys() & terminology.tables["result"].find(part.code.coding):
                try:
                    yield from ((name, v) for v in read_value(terminology.concepts[name], part))
                except Rejected:
                    yield name, None


def test_every_file_is_read_rightly_or_refused_by_name(service):
    site, labs = service.site, Counter()
    codes = {code: name for name in FACTORS for code in site.terminology.concepts[name].codes}
    for path in FILES:
        if cause := cause_of_refusal(path):
            with pytest.raises(UserError, match=f"{re.escape(path.name)}: .*({cause})"):
                read_file(path)
            continue
        pages = read_file(path).pages
        page = joined(pages)
        found = sorted(labs_read(page, site.terminology), key=lambda lab: (lab[0], lab[1] or 0))
        expected = sorted(expected_labs(path, codes), key=lambda lab: (lab[0], lab[1] or 0))
        assert found == [
            (name, value and pytest.approx(value, rel=1e-3)) for name, value in expected
        ], path
        labs.update(value is not None for _, value in found)
        subjects = (getattr(r, "subject", None) for r in page.resources)
        ids = {re.split("[/:]", s.reference)[-1] for s in subjects if s and s.reference}
        for chart in charts_of(
            pages, ids | {p.id for p in page.patients() if p.id}, site.terminology
        ):
            statuses = {site.assess(model, chart).status for model in site.models.values()}
            assert statuses == {"not-applicable"}, path
    assert labs[True] > 200
    assert labs[False] == 2


def test_a_bulk_export_is_read_as_one_record(service):
    paths = sorted((DATA / "synthea" / "bulk-cumulus").iterdir())
    lines = [json.loads(line) for path in paths for line in text_of(path).splitlines()]
    charts = read_dataset(paths, service.site.terminology)
    assert {c.patient_id for c in charts} == {
        r["id"] for r in lines if r["resourceType"] == "Patient"
    }


@pytest.mark.parametrize(
    ("name", "is_withheld"), [("epic-r4-lin", True), ("epic-r4-lopez", True), ("athena", False)]
)
def test_a_vendors_own_condition_search_as_prefetch(service, name, is_withheld):
    conditions = json.loads(text_of(DATA / "vendors" / name / "Condition-search.json"))
    for entry in conditions["entry"]:
        entry["resource"]["subject"] = {"reference": "Patient/p"}
    cards = service.cards("p", prefetch=service.prefetch(lymphoma()) | {"conditions": conditions})
    assert not assessments(cards)
    assert list(map(is_unreadable, cards)) == [True] * is_withheld


def test_a_bad_line_of_ndjson_is_named(tmp_path):
    path = tmp_path / "export.ndjson"
    path.write_text('{"resourceType": "Patient", "id": "p"}\n\n{"resourceType": ')
    with pytest.raises(UserError, match="line 3"):
        read_file(path)
