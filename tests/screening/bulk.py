"""A stand-in Bulk Data server, with a second one as its file host."""

import gzip
import json

from tests.screening import ndjson, screen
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

    def run(self, *arguments, keeps_job=False, **settings):
        key, config = self.folder / "key.json", self.folder / "cds.toml"
        key.write_text(json.dumps(Issuer().jwk(private=True)))
        settings |= {"client_id": "c", "client_key": str(key), "token_url": f"{self.ehr.url}/token"}
        config.write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))
        found = screen(self.folder, "--fhir-server", self.ehr.url, "--config", config, *arguments)
        last = self.ehr.seen[-1]
        assert ((last.method, last.target) != ("DELETE", "/job")) == keeps_job
        assert len(self.job_files()) == keeps_job
        assert not list((self.folder / "tmp").iterdir())
        assert "secret" not in found.stderr
        return found

    def job_files(self):
        return list(self.folder.glob("data/riskhooks/exports/*"))

    def kick_offs(self):
        return [seen.target for seen in self.ehr.seen if "$export" in seen.target]

    def tokens(self, target):
        return [s.headers.get("Authorization") for s in self.ehr.seen if s.target == target]
