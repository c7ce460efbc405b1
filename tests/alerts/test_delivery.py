"""Nothing is lost, and any repeat has the same key."""

import base64
import hashlib
import hmac
import json
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from fhir.resources.R4B.flag import Flag
from fhir.resources.R4B.riskassessment import RiskAssessment

from cds.alerts.watcher import Watcher
from cds.demo.patients import PATIENTS
from tests.alerts.killing import KILLED_AT
from tests.support.databases import new_database
from tests.support.hooks import TODAY, demo
from tests.support.processes import CDS, cds, medplum

EBOLA = [("alert", "ebola-mortality")]


def listed(ward):
    return json.loads(cds("alerts", "--database", ward.database, "--json").stdout)


def keys_tried(ward):
    return [seen.headers["Idempotency-Key"] for seen in ward.receiver.seen]


def test_the_webhook_is_signed_with_the_stores_secret(ward):
    ward.admit(demo("ebola-high"))
    ward.watch()
    secret = cds("alerts", "--database", ward.database, "--show-secret").stdout.strip()
    ((headers, body),) = [(seen.headers, seen.body) for seen in ward.receiver.seen]
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    expected = hmac.new(base64.b64decode(secret.removeprefix("whsec_")), signed, hashlib.sha256)
    assert headers["webhook-signature"] == "v1," + base64.b64encode(expected.digest()).decode()
    assert headers["webhook-id"] == headers["Idempotency-Key"]


def test_an_alert_waits_out_a_webhook_outage_and_then_a_fhir_outage(ward):
    ward.admit(demo("ebola-high"))
    ward.is_up = False
    done = cds(*ward.arguments(), "--once")
    assert (done.returncode, "deliveries failed: 1" in done.stderr) == (1, True)
    assert "ebola-high" not in done.stderr
    (message,) = listed(ward)["messages"]
    assert (message["state"], message["error"]) == ("failing", "the server answered HTTP 503")

    ward.is_up, ward.ehr.intercept = True, lambda seen: (500, b"")
    assert ward.watch() == EBOLA
    assert keys_tried(ward) == [message["key"]] * 2
    assert ward.receiver.seen[0].body == ward.receiver.seen[1].body
    after = listed(ward)
    assert ([m["state"] for m in after["messages"]], len(after["unread"])) == (["sent"], 2)
    assert "the patient search" in cds("alerts", "--database", ward.database).stdout


def test_retries_back_off_and_a_correction_never_overtakes_its_alert(ward, monkeypatch):
    monkeypatch.setattr("cds.store.outbox._FIRST_RETRY", 600)
    story = demo("ebola-high")
    ward.admit(story)
    ward.is_up = False
    ward.watch()
    del story.resources[1]
    ward.watch()
    assert len(set(keys_tried(ward))) == 1
    ward.is_up = True
    assert ward.watch(only_due=True) == []
    assert ward.watch() == [*EBOLA, ("correction", "ebola-mortality")]


def test_with_the_store_down_nothing_is_sent_or_forgotten(ward):
    ward.admit(demo("ebola-high"))
    store = ward.service()
    with store.runtime.store.writing() as connection:
        connection.exec_driver_sql("ALTER TABLE outbox RENAME COLUMN body TO broken")
    assert (ward.watch(), ward.tally) == ([], {"records unreadable": 1})
    with store.runtime.store.writing() as connection:
        connection.exec_driver_sql("ALTER TABLE outbox RENAME COLUMN broken TO body")
    assert ward.watch() == EBOLA


@pytest.mark.parametrize(
    ("step", "repeats"),
    [
        ("cds.store.watchlist:search_done:before", 1),
        ("cds.alerts.rescorer:Rescorer.read:after", 1),
        ("cds.store.outbox:enqueue:after", 1),
        ("cds.alerts.channels:Webhook.deliver:before", 1),
        ("cds.alerts.channels:Webhook.deliver:after", 2),
        ("cds.store.outbox:settle:after", 1),
    ],
)
def test_a_kill_at_any_step_loses_nothing(ward, step, repeats, monkeypatch):
    monkeypatch.setattr("cds.store.work_queue.LAPSES_AFTER", 0.3)
    ward.admit(demo("ebola-high"))
    killed = subprocess.run([sys.executable, "-c", KILLED_AT, step, *ward.arguments(), "--once"])
    assert killed.returncode == -signal.SIGKILL
    ward.watch()
    assert list(Counter(keys_tried(ward)).values()) == [repeats]


def test_two_watchers_share_the_work_and_send_each_alert_once(ward):
    ward.admit(*(PATIENTS["ebola-high"].story(f"p{number}", TODAY) for number in range(24)))
    ward.sync()
    watchers = [ward.service() for _ in range(2)]
    began = time.time()
    with ThreadPoolExecutor(2) as pool:
        tallies = list(pool.map(lambda w: Watcher(w.runtime).make_pass(began), watchers))
    assert len(ward.taken) == len({m["assessment"]["patient"] for m in ward.taken}) == 24
    assert sum(tally["patients rescored"] for tally in tallies) == 24


TOKEN = "a-long-shared-secret"
BACKPORT = {"resourceType": "Bundle", "type": "history"}


def status(kind):
    return {
        "resource": {
            "resourceType": "Parameters",
            "parameter": [{"name": "type", "valueCode": kind}],
        }
    }


def notify(ward, method="POST", path="", token=TOKEN, **body):
    service = ward.service(notification_token=TOKEN)
    headers = {"Authorization": f"Bearer {token}"}
    return service.http.open(
        f"/notifications/default{path}", method=method, headers=headers, **body
    )


@pytest.mark.parametrize("style", ["empty", "payload", "id-only", "full-resource", "R4B"])
def test_a_notification_brings_the_rescoring_forward(ward, style):
    story = demo("ebola-incomplete")
    ward.admit(story, demo("ebola-low"))
    ward.watch()
    result = story.state("ebola-ct", 1, 12.0)
    assert ward.watch(only_due=True) == []
    event, r4b = (
        status("event-notification"),
        {"resourceType": "SubscriptionStatus", "type": "event-notification"},
    )
    reply = {
        "empty": lambda: notify(ward),
        "payload": lambda: notify(ward, "PUT", f"/Observation/{result['id']}", json=result),
        "id-only": lambda: notify(
            ward, json=BACKPORT | {"entry": [event, {"fullUrl": "Observation/1"}]}
        ),
        "full-resource": lambda: notify(
            ward, json=BACKPORT | {"entry": [event, {"resource": result}]}
        ),
        "R4B": lambda: notify(ward, json=BACKPORT | {"entry": [{"resource": r4b}]}),
    }[style]()
    assert (reply.status_code, reply.data) == (200, b"")
    assert ward.watch(only_due=True) == EBOLA
    assert ward.tally["patients rescored"] == (1 if style in ("payload", "full-resource") else 2)


def test_heartbeats_and_strangers_cause_no_work(ward):
    ward.admit(demo("ebola-low"))
    ward.watch()
    assert notify(ward, json=BACKPORT | {"entry": [status("heartbeat")]}).status_code == 200
    assert notify(ward, token="a-wrong-shared-secret").status_code == 401
    ward.watch(only_due=True)
    assert not ward.tally


def test_a_running_watcher_polls_and_stops_cleanly(ward):
    arrived = threading.Semaphore(0)
    receive = ward.receiver.intercept
    ward.receiver.intercept = lambda seen: (receive(seen), arrived.release())[0]
    ward.admit(demo("ebola-high"))
    with subprocess.Popen([CDS, *ward.arguments(), "--interval", "1"]) as process:
        try:
            assert arrived.acquire(timeout=60)
            ward.ehr.resources = ward.ehr.resources + demo("ebola-settled").resources
            assert arrived.acquire(timeout=60)
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("bundle", "cause"),
    [
        ({"total": 1}, "fewer results than it said"),
        ({"link": [{"relation": "next", "url": "RiskAssessment?identifier=x"}]}, "in a circle"),
    ],
)
def test_nothing_is_written_until_the_search_for_an_earlier_copy_is_whole(ward, bundle, cause):
    answer = 200, {"resourceType": "Bundle"} | bundle
    ward.ehr.intercept = lambda seen: "identifier" in seen.query and answer
    ward.admit(demo("ebola-high"))
    assert ward.watch(write_alerts=True) == EBOLA
    assert "POST" not in [seen.method for seen in ward.ehr.seen]
    (failing,) = [message for message in listed(ward)["messages"] if message["state"] == "failing"]
    assert (failing["channel"], cause in failing["error"]) == ("fhir", True)


def test_the_ehr_gets_one_risk_assessment_and_flag_which_a_correction_takes_back():
    story, database = demo("ebola-high"), new_database()
    with medplum() as url:

        def put(resource):
            requests.put(f"{url}/{resource['resourceType']}/{resource['id']}", json=resource)

        def written():
            bundles = (requests.get(f"{url}/{kind}").json() for kind in ("RiskAssessment", "Flag"))
            return [entry["resource"] for bundle in bundles for entry in bundle["entry"]]

        arguments = ["watch", "--fhir-server", url, "--write-alerts", "--once"]
        arguments += ["--database", database, "--as-of", str(TODAY)]
        for resource in story.resources:
            put(resource)
        subprocess.run(
            [sys.executable, "-c", KILLED_AT, "cds.store.outbox:settle:before", *arguments]
        )
        assert cds(*arguments).returncode == 0
        risk, flag = written()
        assert RiskAssessment.model_validate(risk).status == "final"
        assert Flag.model_validate(flag).status == "active"
        assert {"reference": f"Observation/{story.resources[-1]['id']}"} in risk["basis"]

        put(story.resources[1] | {"verificationStatus": {"text": "Refuted"}})
        assert cds(*arguments).returncode == 0
        assert [resource["status"] for resource in written()] == ["entered-in-error"] * 2

        put(story.resources[1])
        cds(*arguments)
        put(story.patient | {"deceasedBoolean": True})
        cds(*arguments)
        statuses = sorted(resource["status"] for resource in written())
        assert statuses == ["entered-in-error", "entered-in-error", "final", "inactive"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--webhook", "https://hooks.example"], "--fhir-server"),
        (["--fhir-server", "https://ehr.example"], "--webhook"),
        (["--fhir-server", "https://ehr.example", "--webhook", "http://hooks.example"], "HTTPS"),
    ],
)
def test_a_watcher_with_nowhere_to_read_or_safely_send_does_not_start(arguments, cause):
    done = cds("watch", "--once", *arguments)
    assert (done.returncode, cause in done.stderr) == (1, True)
