"""`cds screen` runs `$export` against a stand-in server."""

import json
from email.utils import formatdate

import pytest

from tests.screening import binary, deletion, ndjson
from tests.screening.bulk import LINES
from tests.support.ehr import outcome
from tests.support.hooks import demo


def test_a_slow_and_unsteady_server(bulk):
    now = {"Retry-After": "0"}
    bulk.answers["$export"].insert(0, (429, b"", now))
    bulk.answers["job"][:0] = [
        (202, b"", {"Retry-After": formatdate(0, usegmt=True)}),
        (429, b"", now),
        (500, outcome(code="transient"), now),
    ]
    bulk.answers["1"][:0] = [(200, LINES[:99], {"Content-Length": 999, "Connection": "close"})]
    bulk.answers["1"][:0] = [(401, b"")]
    bulk.answers["token"].append((200, {"access_token": "secret2"}))
    found = bulk.run("--group", "g 1")
    assert (found.status, found.rows[0]["tier"]) == (0, "high")
    start = bulk.ehr.seen[1]
    assert start.target.startswith("/fhir/Group/g%201/$export?_type=")
    assert start.headers["Prefer"] == "respond-async"
    assert bulk.tokens("/files/1") == ["Bearer secret", "Bearer secret2", "Bearer secret2"]


def test_error_files_are_reported_and_no_token_is_sent_unasked(bulk):
    bulk.manifest |= {"requiresAccessToken": False, "link": [{"relation": "next", "url": "more"}]}
    bulk.answers["more"] = [(200, {"output": [], "error": [{"url": "/files/2"}]})]
    bulk.answers["2"] = [(200, ndjson([outcome()]))]
    found = bulk.run()
    assert found.status == 3
    assert "error-2.ndjson: line 1: it holds a server's error" in found.stderr
    assert found.rows[0]["gaps"]
    assert bulk.tokens("/files/1") == [None]


def test_another_origin_must_be_listed_and_gets_no_token(bulk):
    bulk.answers["1"] = [(307, b"", {"Location": f"{bulk.host.origin}/blob?signature=secret"})]
    found = bulk.run(keeps_job=True)
    assert (found.status, found.text, bulk.host.seen) == (1, None, [])
    assert f'download_host = ["{bulk.host.origin}"]' in found.stderr
    (kept,) = bulk.job_files()
    assert kept.stat().st_mode & 0o077 == 0
    assert "secret" not in kept.read_text()
    assert bulk.run(download_host=bulk.host.origin).rows[0]["tier"] == "high"
    assert "Authorization" not in bulk.host.seen[0].headers
    assert len(bulk.kick_offs()) == 1


@pytest.mark.parametrize(
    ("path", "answer"), [("1", (404, b"")), ("job", (500, outcome())), ("job", (200, b"<html>"))]
)
def test_nothing_is_assessed_from_part_of_an_export(bulk, path, answer):
    bulk.answers[path] = [answer]
    found = bulk.run(keeps_job=path == "1")
    assert (found.status, found.text) == (1, None)


def test_deleted_files_are_downloaded_and_applied(bulk):
    bulk.manifest["deleted"] = [{"url": "/files/2"}]
    bulk.answers["2"] = [(200, ndjson([deletion(demo("lymphoma-high").patient)]))]
    found = bulk.run()
    assert (found.status, found.text) == (0, "")


@pytest.mark.parametrize("indent", [None, 2])
def test_files_that_are_wrapped_in_a_binary(bulk, indent):
    bulk.manifest["output"][0]["count"] = LINES.count(b"\n")
    bulk.answers["1"] = [(200, json.dumps(binary(LINES), indent=indent).encode())]
    found = bulk.run()
    assert (found.status, found.rows[0]["tier"]) == (0, "high")


def test_a_finished_export_with_no_output(bulk):
    bulk.manifest["output"] = []
    found = bulk.run()
    assert (found.status, found.text) == (0, "")
    assert "The export is empty" in found.stdout


@pytest.mark.parametrize("name", ["error", "outcome"])
def test_an_export_with_only_errors_has_failed(bulk, name):
    bulk.manifest |= {"output": [], name: [{"url": "/files/2"}]}
    bulk.answers["2"] = [(200, ndjson([outcome()]))]
    found = bulk.run()
    assert (found.status, found.text) == (1, None)
    assert "server's error" in found.stderr
