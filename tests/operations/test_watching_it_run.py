"""Readiness, metrics and logs."""

import json
import os
import signal
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import event

from tests.support.databases import new_database, postgres
from tests.support.hooks import TODAY, Service, call, demo, is_unreadable
from tests.support.processes import cds, running


def samples(text):
    found = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return {(s.name, *sorted(s.labels.values())): s.value for s in found}


def test_metrics_add_up_across_workers_and_logs_are_json(ehr):
    story, database = demo("ebola-high"), new_database()
    ehr.resources = story.resources
    ehr.intercept = lambda seen: (
        (500, b"") if "lost-patient" in seen.target or seen.method == "POST" else None
    )
    common = ["--database", database, "--as-of", TODAY, "--fhir-server", ehr.url]
    cds("watch", "--once", "--webhook", f"{ehr.origin}/hook", *common)
    with running(
        "serve", "--no-auth", "--workers", 2, *common, env={"CDS_DEADLINE": "30"}
    ) as server:

        def open_chart(patient, **headers):
            body = call(patient, fhirServer=ehr.url)
            return requests.post(
                f"{server.url}/cds-services/ebola-mortality", json=body, headers=headers
            )

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(open_chart, [story.id] * 40))
        lost = open_chart("lost-patient", **{"X-Request-Id": "0123456789abcdef"})
        renamed = requests.post(
            f"{server.url}/cds-services/lost-patient", headers={"X-Request-Id": "Jo"}
        )
        pages = [samples(requests.get(f"{server.url}/metrics").text) for _ in range(6)]
        lines = [json.loads(line) for line in server.output().splitlines()]

    for page in pages:
        assert page["cds_assessments_total", "ebola-mortality", "high", "scored"] == 40
        assert page["cds_assessments_total", "", "ebola-mortality", "unread"] == 1
        assert page["cds_request_seconds_count", "/cds-services/ebola-mortality", "200"] == 41
        assert page["cds_request_seconds_count", "/cds-services/<name>", "404"] == 1
        assert page["cds_fhir_failures_total", "Condition"] == 1
        assert page["cds_alert_backlog",] == 1
    assert (lost.headers["X-Request-Id"], len(renamed.headers["X-Request-Id"])) == (
        "0123456789abcdef",
        32,
    )
    about_it = [line["message"] for line in lines if line.get("request_id") == "0123456789abcdef"]
    assert ("could not read" in about_it[0], about_it[-1]) == (True, "request")
    assert "lost-patient" not in json.dumps(lines)


def test_a_service_without_its_store_is_alive_but_not_ready():
    service = Service(database=new_database("postgresql"))

    def probes():
        up = samples(service.http.get("/metrics").text)["cds_store_up",]
        return service.http.get("/healthz").status_code, service.http.get("/readyz").status_code, up

    postgres().stop()
    try:
        assert probes() == (200, 503, 0)
    finally:
        postgres().start()
    assert probes() == (200, 200, 1)


def test_workers_do_not_outlive_a_killed_server():
    with running("serve", "--no-auth", "--database", new_database()) as server:
        server.process.kill()
        for _ in range(3000):
            try:
                requests.get(f"{server.url}/healthz")
            except requests.ConnectionError:
                return
        raise AssertionError("a worker still answers")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can signal a thread by its id")
def test_a_worker_stops_whichever_of_its_threads_catches_the_signal():
    with running("serve", "--no-auth", "--database", new_database()) as server:
        children = psutil.Process(server.process.pid).children()
        (worker,) = (child for child in children if "--multiprocessing-fork" in child.cmdline())
        thread = min(thread.id for thread in worker.threads() if thread.id != worker.pid)
        os.kill(thread, signal.SIGTERM)
        assert psutil.wait_procs([worker], timeout=30) == ([worker], [])


@pytest.mark.parametrize("failure", ["locked", "read-only", "deleted"])
def test_readiness_and_metrics_tell_of_a_store_that_cannot_be_written(failure, monkeypatch):
    monkeypatch.setattr("cds.store.database._TIMEOUT", 0.05)
    service = Service(as_of=TODAY)
    engine = service.runtime.store.engine
    with closing(sqlite3.connect(engine.url.database)) as other:
        if failure == "locked":
            other.execute("BEGIN IMMEDIATE")
        elif failure == "read-only":
            service.runtime.store.close()
            event.listen(engine, "connect", lambda new, _: new.execute("PRAGMA query_only = ON"))
        else:
            Path(engine.url.database).unlink()
        (card,) = service.cards_for(demo("ebola-high"), "ebola-mortality")
        assert is_unreadable(card)
        assert service.http.get("/readyz").status_code == 503
        page = samples(service.http.get("/metrics").text)
    assert page["cds_store_up",] == 0
    assert [key[1:] for key in page if key[0] == "cds_assessments_total"] == [
        ("", "ebola-mortality", "unread")
    ]
