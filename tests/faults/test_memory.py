"""What would exhaust memory is refused plainly, and what is within the limits fits in 500 MB."""

import gzip
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from isal import igzip

from cds.core import allowance
from cds.core.allowance import SHARED, SMALL_CALL, Allowance, Busy
from cds.core.csv_files import read_table
from cds.core.errors import UserError
from cds.core.limits import MIB, MOST_MEMORY, TooHeavy, weight
from cds.core.toml_files import read_toml
from cds.exports.scan import selection
from cds.fhir.http import Budget, Connection, FetchError
from tests.screening import binary, cohort_of, export_of, ndjson
from tests.support.heavy import STORY, heavy_bundle, measured, worker_peak
from tests.support.hooks import TODAY, assessments, call, demo, is_unreadable
from tests.support.processes import CDS, running

MCL = "mcl-emipi"
ZIPPED = {"Content-Encoding": "gzip"}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's memory figures")


def conditions_are(ehr, bundle):
    zipped = gzip.compress(bundle, 1)
    ehr.resources = STORY.resources
    ehr.intercept = lambda seen: (200, zipped, ZIPPED) if seen.kind == "Condition" else None


@linux_only
def test_replies_at_once_just_within_the_limit_and_far_past_it(ehr):
    env = {"CDS_DEADLINE": "60", "CDS_AS_OF": str(TODAY)}
    with running("serve", "--no-auth", "--fhir-server", ehr.url, env=env) as service:

        def cards(_):
            body = call(STORY.id, fhirServer=ehr.url)
            return requests.post(f"{service.url}/cds-services/{MCL}", json=body).json()["cards"]

        with ThreadPoolExecutor(3) as pool:
            conditions_are(ehr, heavy_bundle("empty codings", 14_000_000))
            for (card,) in pool.map(cards, range(3)):
                assert is_unreadable(card)
                assert "300 MiB of memory" in card["detail"]
            diagnosis = next(r for r in STORY.resources if r["resourceType"] == "Condition")
            bundle = json.loads(heavy_bundle("empty codings", 1))
            bundle["entry"][0]["resource"]["extension"] = "MANY"
            bundle["entry"].append({"resource": diagnosis})
            many = b"[" + b"{}," * 1_500_000 + b"{}]"
            conditions_are(ehr, json.dumps(bundle).encode().replace(b'"MANY"', many))
            for found in pool.map(cards, range(3)):
                assert assessments(found)[MCL]["tier"] == "high"
        assert worker_peak(service) < 500


def test_heavy_prefetch_gives_the_card(service):
    body = json.dumps(call("p", prefetch={"conditions": "X"})).encode()
    body = body.replace(b'"X"', heavy_bundle("empty codings", 2_000_000))
    (card,) = service.http.post(f"/cds-services/{MCL}", data=body).json["cards"]
    assert is_unreadable(card)
    assert "300 MiB of memory" in card["detail"]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (MCL, lambda: call("p", prefetch=dict.fromkeys(map(str, range(1001))))),
        (MCL, lambda: call("p") | {"context": {"padding": " " * MIB}}),
        (f"{MCL}/feedback", lambda: {"feedback": [], "padding": " " * 2 * MIB}),
        (f"{MCL}/feedback", lambda: {"feedback": [{}] * 2_000_000}),
    ],
)
def test_requests_past_a_limit(service, path, body):
    assert service.http.post(f"/cds-services/{path}", json=body()).status_code == 413


def test_a_string_longer_than_fhir_allows_is_a_gap(service):
    story = demo("lymphoma-high")
    next(r for r in story.resources if "1751-7" in str(r))["valueString"] = "a" * (MIB + 1)
    (gap,) = assessments(service.cards_for(story, MCL))[MCL]["gaps"]
    assert "valueString is malformed" in gap


def test_error_bodies_are_cut_and_plain_documents_are_small(ehr):
    bomb, connection = gzip.compress(b" " * 8 * MIB), Connection(ehr.origin)
    ehr.intercept = lambda seen: (int(seen.kind), bomb, ZIPPED)
    with pytest.raises(FetchError) as caught:
        connection.send("GET", f"{ehr.url}/400", {}, Budget(30))
    assert (caught.value.status, len(caught.value.body) <= MIB) == (400, True)
    with pytest.raises(FetchError, match="larger than 2 MiB"):
        connection.send("GET", f"{ehr.url}/200", {"Accept": "application/json"}, Budget(30))
    connection.close()


@pytest.mark.parametrize(
    ("character", "width"), [("a", 1), ("µ", 1), ("\u2265", 2), ("\U0001f600", 4)]
)
@pytest.mark.parametrize("escaped", [True, False])
def test_one_wide_character_widens_a_whole_string(character, width, escaped):
    text = character + "a" * 100_000
    document = json.dumps(text, ensure_ascii=escaped).encode()
    assert weight(document) == len(document) * (1 + width)
    assert weight(document) == pytest.approx(len(document) + sys.getsizeof(text), rel=0.01)


def test_calls_share_the_memory(monkeypatch):
    monkeypatch.setattr(allowance, "_held", type(allowance._held)())
    large, other, late, small = (Allowance() for _ in range(4))
    large.take(SHARED, bool)
    other.take(SHARED, bool)
    large.take(MOST_MEMORY - SHARED, bool)
    with pytest.raises(TooHeavy):
        large.take(1, bool)
    with pytest.raises(Busy):
        late.take(SMALL_CALL + 1, bool)
    small.take(SMALL_CALL, bool)
    is_waiting = threading.Event()
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(other.take, SHARED, lambda: is_waiting.set() or True)
        assert is_waiting.wait(30)
        del large
        waiter.result(30)


FILES = {
    "spaces": lambda: b" " * 200 * MIB,
    "blank lines": lambda: b"\n" * 200 * MIB,
    "heavy": lambda: heavy_bundle("empty components", 10_000_000, with_story=True),
    "wrapped": lambda: ndjson([binary(heavy_bundle("empty components", 300_000) * 6)]),
}


@linux_only
@pytest.mark.parametrize("command", ["score", "screen"])
@pytest.mark.parametrize("name", FILES)
def test_small_zipped_files_that_hold_too_much(tmp_path, name, command):
    export = export_of(tmp_path, a_ndjson_gz=igzip.compress(FILES[name](), 3))
    out = ["--out", tmp_path / "out.csv"] if command == "screen" else []
    done = measured(command, export / "a.ndjson.gz", *out)
    assert (done.status, done.peak < 500, done.stderr[:6]) == (1, True, "Error:")
    assert "Traceback" not in done.stderr


def test_the_lines_after_one_that_is_too_long_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr("cds.core.limits.LARGEST_DOCUMENT", MIB)
    monkeypatch.setattr("cds.exports.sources.LARGEST_DOCUMENT", MIB)
    monkeypatch.setattr("cds.exports.sources.SHARD_BYTES", MIB)
    cohort = cohort_of(
        export_of(tmp_path, a_ndjson=b"x" * 3 * MIB + b"\n" + ndjson(STORY.resources))
    )
    (fault,) = cohort.gaps
    assert str(fault).startswith("a.ndjson: line 1: it is larger than 1 MiB")
    assert cohort.ids == [STORY.id]


def test_a_patient_with_too_many_records_is_listed_and_the_rest_assessed(tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "MOST_FOR_A_PATIENT", MIB)
    heavy = [entry["resource"] for entry in json.loads(heavy_bundle("tiny results", 2000))["entry"]]
    other = demo("ebola-high")
    cohort = cohort_of(export_of(tmp_path, a_ndjson=[*heavy, *STORY.resources, *other.resources]))
    (fault,) = cohort.gaps
    assert (fault.patient, cohort.ids) == (STORY.id, [other.id])
    assert "MiB of memory" in fault.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: "patient\n" + "p\n" * 100_001, "100,000 rows"),
        (lambda: "patient," + ",".join(map(str, range(999))) + "\n" + "p\n" * 2001, "cells"),
        (lambda: "patient\n" + "\n" * 2 * MIB, "lines"),
        (lambda: "patient\n" + "a," * MIB, "a line of more than"),
        (lambda: "patient\n" + "a," * 20_000, "columns"),
        (lambda: " " * (32 * MIB + 1), "larger than 32 MiB"),
    ],
)
def test_tables_past_a_limit(tmp_path, content, cause):
    (tmp_path / "a.csv").write_text(content())
    with pytest.raises(UserError, match=cause):
        read_table(tmp_path / "a.csv", ["patient"])


@pytest.mark.parametrize(
    ("item", "times", "cause"), [("{},", 300_000, "too large"), ("[", 5000, "not valid TOML")]
)
def test_toml_past_a_limit(tmp_path, item, times, cause):
    (tmp_path / "a.toml").write_text(f"a = [{item * times}]")
    with pytest.raises(UserError, match=cause):
        read_toml(tmp_path / "a.toml")


@linux_only
def test_many_calls_at_once_are_answered_under_a_cap_on_address_space(ehr):
    ehr.resources, env = STORY.resources, {"CDS_DEADLINE": "60", "CDS_AS_OF": str(TODAY)}
    capped = ["-c", 'ulimit -v 1000000 && exec "$0" "$@"', CDS]
    arguments = [*capped, "serve", "--no-auth", "--fhir-server", ehr.url]
    with running(*arguments, program="sh", env=env) as service, ThreadPoolExecutor(16) as pool:
        url, body = f"{service.url}/cds-services/all-models", call(STORY.id, fhirServer=ehr.url)
        replies = list(pool.map(lambda _: requests.post(url, json=body).json(), range(64)))
    assert all(MCL in assessments(reply["cards"]) for reply in replies)
