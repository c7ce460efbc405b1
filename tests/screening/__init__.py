"""Writes exports, and runs `cds screen` on them."""

import base64
import json
from types import SimpleNamespace

from cds.assessment.assess import assess
from cds.exports.reader import read_dataset
from cds.exports.scan.scanned_export import scan_export
from tests.support import default_site
from tests.support.hooks import TODAY
from tests.support.processes import cds
from tests.test_cases import CASES, EXPECTED


def ndjson(resources, **style):
    return "".join(json.dumps(resource, **style) + "\n" for resource in resources).encode()


def export_of(folder, **files):
    """`a_ndjson=...` writes `a.ndjson`, from bytes or a list of resources."""
    export = folder / "export"
    export.mkdir()
    for name, content in files.items():
        data = content if isinstance(content, bytes) else ndjson(content)
        (export / name.replace("_", ".")).write_bytes(data)
    return export


def case_lines():
    """Every acceptance case as lines. Those that need their Bundle's full URLs stay Bundles."""
    lines = []
    for case in EXPECTED:
        bundle = json.loads((CASES / case).read_text())
        resources = [entry["resource"] for entry in bundle["entry"]]
        lines += [bundle] if "urn:uuid" in json.dumps(resources) else resources
    return lines


def screen(folder, *arguments, name="out.ndjson"):
    out = folder / name
    done = cds("screen", *arguments, "--as-of", TODAY, "--out", out)
    assert "Traceback" not in done.stderr, done.stderr
    text = out.read_text() if out.exists() else None
    report = folder / f"{name}.faults.txt"
    return SimpleNamespace(
        status=done.returncode,
        stdout=done.stdout,
        stderr=done.stderr,
        text=text,
        rows=list(map(json.loads, text.splitlines())) if text and "ndjson" in name else [],
        report=report.read_text() if report.exists() else None,
    )


def bundle(*resources):
    return {"resourceType": "Bundle", "entry": [{"resource": resource} for resource in resources]}


def deletion(*resources):
    requests = [{"method": "DELETE", "url": f"{r['resourceType']}/{r['id']}"} for r in resources]
    return {"resourceType": "Bundle", "entry": [{"request": request} for request in requests]}


def version(resource, number, **changes):
    return resource | {"meta": {"versionId": str(number)}} | changes


def link(kind, patient_id):
    return {"type": kind, "other": {"reference": f"Patient/{patient_id}"}}


def binary(content, content_type="application/fhir+ndjson"):
    data = base64.b64encode(content).decode()
    return {"resourceType": "Binary", "id": "b", "contentType": content_type, "data": data}


def cohort_of(export):
    site = default_site()
    return scan_export(export, site.terminology, site.models.values())


def _covered(charts):
    models = default_site().models.values()
    found = (assess(model, chart, TODAY) for chart in charts for model in models)
    return {(a.patient, a.model): a for a in found if a.status != "not-applicable"}


def agreed(export):
    """The assessments by patient and model, which `score` and `screen` must both give."""
    scored = _covered(read_dataset(sorted(export.iterdir()), default_site().terminology))
    assert _covered(cohort_of(export)) == scored
    return scored


def tiers(export, model="mcl-emipi"):
    return {found.patient: found.tier for found in agreed(export).values() if found.model == model}
