"""Two real replicas on one PostgreSQL, behind the proxy that the Compose file uses."""

import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
import requests

from tests.support import ROOT
from tests.support.databases import new_database
from tests.support.hooks import TODAY, assessments, call, demo
from tests.support.processes import free_port, running, wait_until_up
from tests.support.tokens import PUBLIC_URL, Issuer

HOOK = "/cds-services/ebola-mortality"
ISSUER, STORY = Issuer(), demo("ebola-high")


@pytest.fixture
def replicas(ehr, tmp_path):
    ehr.resources = STORY.resources
    arguments = ["serve", "--database", new_database("postgresql"), "--as-of", TODAY]
    arguments += ["--fhir-server", ehr.url, "--public-url", PUBLIC_URL, "--timezone", "UTC"]
    arguments += ["--trust", f"{ISSUER.name}={ISSUER.key_file(tmp_path)}"]
    with ExitStack() as stack:
        yield [
            stack.enter_context(running(*arguments, env={"CDS_DEADLINE": "30"})) for _ in range(2)
        ]


def open_chart(url, ehr, headers=None):
    body = call(STORY.id, fhirServer=ehr.url)
    return requests.post(url + HOOK, json=body, headers=headers or ISSUER.headers(HOOK))


def test_replay_protection_and_dismissals_hold_across_replicas(replicas, ehr):
    first, second = (replica.url for replica in replicas)
    headers = ISSUER.headers(HOOK)
    (card,) = open_chart(first, ehr, headers).json()["cards"]
    assert open_chart(second, ehr, headers).status_code == 401

    item = {
        "card": card["uuid"],
        "outcome": "overridden",
        "outcomeTimestamp": "2026-06-15T10:00:00Z",
    }
    path = f"{HOOK}/feedback"
    requests.post(second + path, json={"feedback": [item]}, headers=ISSUER.headers(path))
    assert open_chart(first, ehr).json() == open_chart(second, ehr).json() == {"cards": []}


def test_a_stopping_replica_finishes_what_it_has_begun(replicas, ehr):
    replica, begun = replicas[0], threading.Event()

    def answer_once_it_stops_listening(seen):
        begun.set()
        while requests_are_accepted(replica.url):
            pass

    ehr.intercept = answer_once_it_stops_listening
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(open_chart, replica.url, ehr)
        assert begun.wait(30)
        replica.process.terminate()
        assert assessments(reply.result().json()["cards"])["ebola-mortality"]["tier"] == "high"
    assert replica.process.wait(30) == 0


def requests_are_accepted(url):
    try:
        return requests.get(f"{url}/healthz", timeout=1).ok
    except requests.RequestException:
        return False


@contextmanager
def proxy(replicas, folder):
    if not shutil.which("nginx"):
        assert not os.environ.get("CI"), "CI needs nginx"
        pytest.skip("needs nginx")
    port, site = free_port(), (ROOT / "docker" / "proxy.conf").read_text()
    for number, replica in enumerate(replicas, 1):
        site = site.replace(f"replica-{number}:8000", replica.url.removeprefix("http://"))
    spools = "".join(
        f"{kind}_temp_path spool;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    site = site.replace("listen 8080", f"listen 127.0.0.1:{port}")
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ {spools} {site} }}"
    )
    with subprocess.Popen(["nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf"]) as process:
        try:
            wait_until_up(f"http://127.0.0.1:{port}", process)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def test_behind_the_proxy_a_graceful_stop_drops_no_request(replicas, ehr, tmp_path):
    with proxy(replicas, tmp_path) as url, ThreadPoolExecutor(6) as pool:
        assert requests.get(f"{url}/metrics").status_code == 404
        replies = [pool.submit(open_chart, url, ehr) for _ in range(150)]
        replies[30].result()
        replicas[0].process.terminate()
        assert [len(assessments(r.result().json()["cards"])) for r in replies] == [1] * 150
    assert replicas[0].process.wait(30) == 0
