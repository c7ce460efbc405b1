"""What only the production server can show."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import islice

import pytest
import requests

from cds.fhir.client import CALLS_AT_ONCE
from tests.support.ehr import Ehr
from tests.support.hooks import TODAY, assessments, call, demo, fill, is_unreadable
from tests.support.processes import running

MCL = "mcl-emipi"
STORY = demo("lymphoma-high")
LIMIT = 64 * 2**20


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    store = tmp_path_factory.mktemp("served") / "store.db"
    env = {"CDS_DEADLINE": "60", "CDS_AS_OF": str(TODAY), "CDS_DATABASE": f"sqlite:///{store}"}
    options = "--no-auth", "--full-prefetch", "--workers", 1
    with Ehr() as ehr, running("serve", *options, "--fhir-server", ehr.url, env=env) as service:
        ehr.resources = STORY.resources
        services = requests.get(f"{service.url}/cds-services").json()["services"]
        templates = next(entry["prefetch"] for entry in services if entry["id"] == MCL)
        service.ehr, service.prefetch = ehr, fill(templates, STORY.resources, STORY.id)
        service.post = lambda **body: requests.post(
            f"{service.url}/cds-services/{MCL}", timeout=90, **body
        )
        yield service


def tier(reply):
    return assessments(reply.json()["cards"])[MCL]["tier"]


def test_a_hung_server_starves_nobody_and_the_service_recovers(served):
    ehr, release = served.ehr, threading.Event()
    fetching = call(STORY.id, fhirServer=ehr.url, fhirAuthorization={"access_token": "s3cret"})
    fetching["prefetch"] = {k: v for k, v in served.prefetch.items() if k != "conditions"}
    for _ in range(2):
        release.clear()
        ehr.intercept = lambda seen: release.wait(60) and (500, b"")
        with ThreadPoolExecutor(CALLS_AT_ONCE + 8) as pool:
            calls = [pool.submit(served.post, json=fetching) for _ in range(CALLS_AT_ONCE + 8)]
            try:
                assert len(list(islice(as_completed(calls, 50), 8))) == 8
                assert tier(served.post(json=call(STORY.id, prefetch=served.prefetch))) == "high"
                assert sum(not waiting.done() for waiting in calls) == CALLS_AT_ONCE
            finally:
                release.set()
        for finished in calls:
            (card,) = finished.result().json()["cards"]
            assert is_unreadable(card)
    ehr.intercept = lambda seen: None
    assert tier(served.post(json=fetching)) == "high"
    assert not any(secret in served.output() for secret in ("s3cret", STORY.id))


def test_a_chunked_body_is_read_whole(served):
    body = json.dumps(call(STORY.id, prefetch=served.prefetch)).encode()
    assert tier(served.post(data=iter([body[:100], body[100:]]))) == "high"


def test_a_chunked_body_past_the_limit_is_refused_not_cut(served):
    body = json.dumps(call(STORY.id, prefetch=served.prefetch)).encode().ljust(LIMIT + 1)
    assert served.post(data=iter([body])).status_code == 413
