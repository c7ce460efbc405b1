"""What comes with an export, what it is wrapped in, and when it is empty."""

import gzip
import json

import pytest

from cds.core.errors import UserError
from cds.exports.reader import read_dataset
from tests.screening import agreed, binary, cohort_of, export_of, ndjson, screen, tiers
from tests.support import default_site
from tests.support.hooks import demo
from tests.support.processes import cds

STORY = demo("lymphoma-high")
LINES = ndjson(STORY.resources)


def manifest(*counts, **more):
    output = [{"type": "Patient", "url": "https://ehr.example/1", "count": n} for n in counts]
    return [{"transactionTime": "2026-01-01T00:00:00Z", "output": output, **more}]


def event(name, **detail):
    return {"exportId": "1", "eventId": name, "eventDetail": detail}


def scored(export):
    return list(read_dataset(sorted(export.iterdir()), default_site().terminology))


def test_paperwork_and_attachments_are_passed_over(tmp_path):
    log = [
        {"eventId": "kickoff", "eventDetail": {"errorCode": None}},
        event("download_error", fileUrl="retried"),
        event("download_complete", fileUrl="retried", resourceCount=9),
        event("download_request", fileUrl="note", itemType="attachment"),
        event("download_error", fileUrl="note"),
    ]
    attachments = [
        binary(b"%PDF", "application/pdf"),
        binary(b'{"pulse": 60}\n', "application/x-ndjson"),
        binary(ndjson([STORY.patient | {"gender": "other"}]), "application/fhir+json"),
    ]
    export = export_of(
        tmp_path,
        a_ndjson=LINES,
        b_ndjson=attachments,
        log_ndjson=log,
        manifest_json=json.dumps(manifest(9)[0], indent=2).encode(),
    )
    found = agreed(export)[STORY.id, "mcl-emipi"]
    assert (found.tier, list(found.gaps)) == ("high", [])
    (export / "attachments").mkdir()
    (export / "attachments" / "note.pdf").write_bytes(b"%PDF")
    assert cohort_of(export).gaps == []


def test_a_download_that_failed_is_not_passed_over(tmp_path):
    export = export_of(tmp_path, a_ndjson=LINES, log_ndjson=[event("download_error", fileUrl="2")])
    (chart,) = cohort_of(export)
    assert "log.ndjson" in chart.gaps[0].text
    with pytest.raises(UserError, match=r"log\.ndjson: .* could not be downloaded"):
        scored(export)


@pytest.mark.parametrize(
    "files",
    [
        {"a_json": json.dumps(binary(LINES), indent=2).encode()},
        {"a_ndjson": json.dumps(binary(LINES), indent=2).encode()},
        {"a": gzip.compress(ndjson([binary(LINES, "application/ndjson; charset=utf-8")]))},
        {"a_ndjson": [binary(b"", "image/png"), *(binary(ndjson([r])) for r in STORY.resources)]},
        {"a_json": b"\n" + LINES},
    ],
)
def test_records_are_found_whatever_holds_them(tmp_path, files):
    assert tiers(export_of(tmp_path, **files)) == {STORY.id: "high"}


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (binary(b"") | {"data": "%%"}, "not base64"),
        (binary(b""), "has no data"),
        (binary(LINES[:-9]), f"line {len(STORY.resources)} of a Binary's data"),
    ],
)
def test_a_binary_that_cannot_be_read_is_a_loss(tmp_path, broken, cause):
    export = export_of(tmp_path, a_ndjson=LINES, b_json=[broken])
    (fault,) = cohort_of(export).gaps
    assert fault.is_anyones
    assert cause in fault.text
    with pytest.raises(UserError, match=cause):
        scored(export)


@pytest.mark.parametrize(
    "files",
    [
        {"Patient_ndjson": b"", "Condition_ndjson_gz": gzip.compress(b"\n")},
        {"manifest_json": manifest()},
        {"manifest_json": manifest(0), "Patient_ndjson": b""},
        {"log_ndjson": [event("kickoff"), event("export_complete", resources=0)]},
    ],
)
def test_an_empty_export_has_no_patients(tmp_path, files):
    export = export_of(tmp_path, **files)
    cohort = cohort_of(export)
    assert (list(cohort), cohort.gaps, scored(export)) == ([], [], [])


def test_the_commands_say_that_an_export_is_empty(tmp_path):
    export = export_of(tmp_path, Patient_ndjson=b"")
    found = screen(tmp_path, export, name="out.csv")
    assert (found.status, len(found.text.splitlines())) == (0, 1)
    done = cds("score", export / "Patient.ndjson", "--json")
    assert (done.returncode, json.loads(done.stdout)) == (0, [])
    assert "The export is empty" in found.stdout
    assert "The export is empty" in done.stderr


@pytest.mark.parametrize(
    "files",
    [
        {"notes_txt": b""},
        {"manifest_json": manifest(None)},
        {"manifest_json": manifest(5), "Patient_ndjson": b""},
        {"manifest_json": manifest(error=[{"url": "https://ehr.example/2"}])},
        {"log_ndjson": [event("kickoff")]},
        {"log_ndjson": [event("status_error")], "Patient_ndjson": b""},
        {"Patient_ndjson": b"", "Condition_ndjson": b"<html>"},
        {"Patient_ndjson": b"", "Observation_ndjson": demo("not-covered").resources[1:]},
        {"Binary_ndjson": [binary(b"%PDF", "application/pdf")]},
    ],
)
def test_a_failed_export_does_not_pass_for_an_empty_one(tmp_path, files):
    export = export_of(tmp_path, **files)
    for read in (cohort_of, scored):
        with pytest.raises(UserError, match=r"no Patient|no FHIR record|not valid JSON"):
            read(export)


def test_an_empty_folder_is_no_export(tmp_path):
    with pytest.raises(UserError, match="no FHIR record"):
        cohort_of(export_of(tmp_path))


def test_a_small_file_may_not_unzip_to_fill_memory(tmp_path):
    export = export_of(tmp_path, a_json_gz=gzip.compress(b" " * 2**20) * 70)
    with pytest.raises(UserError, match="unzip it first"):
        scored(export)
