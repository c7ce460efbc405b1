"""Which server a saved export came from."""

import json

import pytest

from cds.core.errors import UserError
from cds.exports import manifests
from cds.exports.reader import read_file
from tests.screening import export_of

BASE = "https://ehr.example/r4/tenant"
PATIENT = [{"resourceType": "Patient", "id": "p"}]


def exporting_server(export):
    notes = [note for file in export.iterdir() for note in read_file(file).notes]
    return manifests.exporting_server(str(export), notes)


def manifest(request):
    fields = {"transactionTime": "2026-06-01T00:00:00Z", "request": request, "output": []}
    return json.dumps(fields, indent=2).encode()


@pytest.mark.parametrize(
    "rest",
    ["$export", "Patient/$export?_type=Patient", "Patient/7/$export", "Group/a.1/%24export?x=/$"],
)
def test_each_level_of_export(tmp_path, rest):
    export = export_of(tmp_path, a_ndjson=PATIENT, status_json=manifest(f"{BASE}/{rest}"))
    assert exporting_server(export) == BASE


def test_a_tools_log(tmp_path):
    line = {"exportId": "1", "eventId": "kickoff", "eventDetail": {"exportUrl": f"{BASE}/$export"}}
    assert exporting_server(export_of(tmp_path, log_ndjson=[line])) == BASE


@pytest.mark.parametrize("request_", [None, "", "/Patient/$export", {"url": 1}])
def test_nothing_tells(tmp_path, request_):
    export = export_of(tmp_path, a_ndjson=PATIENT, manifest_json=manifest(request_))
    assert exporting_server(export) is None


def test_two_servers_in_one_folder(tmp_path):
    first, second = manifest(f"{BASE}/$export"), manifest(f"{BASE}2/$export")
    with pytest.raises(UserError, match="a folder of its own"):
        exporting_server(export_of(tmp_path, a_json=first, b_json=second))
