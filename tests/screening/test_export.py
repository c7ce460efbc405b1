"""`$export` against a stand-in server, with a second one as its file host."""

import gzip
import json
import tempfile
from email.utils import formatdate

import pytest

from tests.screening import binary, deletion, ndjson, screen
from tests.support.ehr import Ehr, outcome
from tests.support.hooks import demo
from tests.support.tokens import Issuer

LINES = ndjson(demo("lymphoma-high").resources)


class Bulk:
    """Each path has a list of answers, whose last is repeated."""

    def __init__(self, ehr, host, folder):
        self.ehr, self.host, self.folder = ehr, host, folder
        self.manifest = {"requiresAccessToken": True, "output": [{"url": f"{ehr.origin}/files/1"}]}
        self.answers = {
            "$export": [(202, b"", {"Content-Location": f"{ehr.origin}/job"})],
            "job": [(200, self.manifest)],
            "1": [(200, LINES)],
            "token": [(200, {"access_token": "secret"})],
        }
        ehr.intercept = self.answer
        host.intercept = lambda _: (200, gzip.compress(LINES), {"Content-Encoding": "gzip"})

    def answer(self, seen):
        if seen.method == "DELETE":
            return 202, b""
        answers = self.answers[seen.target.partition("?")[0].rpartition("/")[2]]
        return answers.pop(0) if len(answers) > 1 else answers[0]

    def run(self, *arguments, **settings):
        key, config = self.folder / "key.json", self.folder / "cds.toml"
        key.write_text(json.dumps(Issuer().jwk(private=True)))
        settings |= {"client_id": "c", "client_key": str(key), "token_url": f"{self.ehr.url}/token"}
        config.write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))
        found = screen(self.folder, "--fhir-server", self.ehr.url, "--config", config, *arguments)
        assert (self.ehr.seen[-1].method, self.ehr.seen[-1].target) == ("DELETE", "/job")
        assert not list((self.folder / "tmp").iterdir())
        assert "secret" not in found.stderr
        return found

    def tokens(self, target):
        return [s.headers.get("Authorization") for s in self.ehr.seen if s.target == target]


@pytest.fixture
def bulk(ehr, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    tempfile.gettempdir()  # This process keeps its own.
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    with Ehr() as host:
        yield Bulk(ehr, host, tmp_path)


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
    found = bulk.run()
    assert (found.status, found.text, bulk.host.seen) == (1, None, [])
    assert "download_host" in found.stderr
    assert bulk.run(download_host=bulk.host.origin).rows[0]["tier"] == "high"
    assert "Authorization" not in bulk.host.seen[0].headers


@pytest.mark.parametrize(
    ("path", "answer"), [("1", (404, b"")), ("job", (500, outcome())), ("job", (200, b"<html>"))]
)
def test_nothing_is_assessed_from_part_of_an_export(bulk, path, answer):
    bulk.answers[path] = [answer]
    found = bulk.run()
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
