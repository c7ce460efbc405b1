"""What the benchmarks share: a service to time, request bodies, and a light client."""

import http.client
import json
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import requests

from tests.support.hooks import TODAY, call, fill
from tests.support.processes import running


@contextmanager
def serving(*arguments, **options):
    """`cds serve` with default settings, a new SQLite store, and the stories' own day."""
    with tempfile.TemporaryDirectory() as folder:
        store = f"sqlite:///{folder}/store.db"
        arguments = arguments if "--trust" in arguments else ("--no-auth", *arguments)
        with running(
            "serve", "--as-of", TODAY, "--database", store, *arguments, **options
        ) as service:
            service.database = store
            yield service


def templates_of(service, headers=None):
    services = requests.get(f"{service.url}/cds-services", headers=headers).json()["services"]
    return {entry["id"]: entry.get("prefetch", {}) for entry in services}


def bodies_for(templates, stories):
    calls = (
        call(story.id, prefetch=fill(templates, story.resources, story.id)) for story in stories
    )
    return [json.dumps(body, separators=(",", ":")).encode() for body in calls]


def timed_calls(url, bodies, seconds, headers=dict, expect=b"riskhooks.assessment"):
    """Each call's milliseconds, over one kept-alive connection. Every answer is checked."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc)
    times, until = [], time.perf_counter() + seconds
    while len(times) < 4 or time.perf_counter() < until:
        sent = {"Content-Type": "application/json", **headers()}
        start = time.perf_counter()
        connection.request("POST", parts.path, bodies[len(times) % len(bodies)], sent)
        content = connection.getresponse().read()
        times.append((time.perf_counter() - start) * 1000)
        assert expect in content, content[:500]
        assert b"could not be read" not in content
    connection.close()
    return times[1:]


def median_ms(url, bodies, seconds=1.5, **options):
    return statistics.median(timed_calls(url, bodies, seconds, **options))


def worker_megabytes(service):
    """The resident memory of the service's largest process. Linux only."""
    pid = service.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    workers = [
        c for c in children if "resource_tracker" not in Path(f"/proc/{c}/cmdline").read_text()
    ]
    return max(int(Path(f"/proc/{c}/statm").read_text().split()[1]) for c in workers) * 4096 / 1e6


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
