"""What a pass of `cds watch --once` costs when nothing has changed, with the server 50 ms away.

`python -m benchmarks.watching [--database postgresql] [--results 200] [PATIENTS ...]`
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import subprocess
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from benchmarks.records import SUBJECTS, padded
from benchmarks.timing import print_row
from cds.demo.fhir_server import search
from tests.support.databases import new_database
from tests.support.hooks import TODAY
from tests.support.processes import CDS, free_port

ROUND_TRIP = 0.05
RECORDS = 50
"""How many different records there are. Each patient has a copy of one, under their own ids."""
WITH_ORDERS = 7
"""One record in this many has an order and a prescription, which no model reads."""
LOCAL = "urn:example:orders"


class StandIn:
    """A FHIR server and webhook that searches each record once, and then only joins bytes."""

    def __init__(self, results, patients, takes_lists):
        models = list(SUBJECTS)
        self._stories = [padded(models[n % len(models)], results, n) for n in range(RECORDS)]
        for story in self._stories[::WITH_ORDERS]:
            story.order((LOCAL, "diet"), 0)
            story.prescribed((LOCAL, "mouthwash"), 0)
        self._ids = [f"{number:08}" for number in range(patients)]
        self._record_of = random.Random(0).choices(range(RECORDS), k=patients)
        self._takes_lists = takes_lists
        self._entries = cache(self._entries)
        self.requests, self.bytes = multiprocessing.RawValue("q"), multiprocessing.RawValue("q")

    def _entries(self, record, kind, codes):
        story = self._stories[record]
        found = search(story.resources, kind, {"code": codes} if codes else {}).get("entry", ())
        texts = (json.dumps(entry, separators=(",", ":")) for entry in found)
        return [text.replace(story.id, "@" * 8).encode() for text in texts]

    def _answer(self, target):
        parts = urlsplit(target)
        kind, _, read = parts.path.removeprefix("/fhir/").partition("/")
        query = dict(parse_qsl(parts.query))
        listed = read or query.get("patient") or query.get("_id") or query.get("link")
        if listed and "," in listed and not self._takes_lists:
            return 400, b""
        patients = [] if "link" in query else listed.split(",") if listed else self._ids
        found = [
            (patient, entry)
            for patient in patients
            for entry in self._entries(self._record_of[int(patient)], kind, query.get("code"))
        ]
        start = int(query.get("start", 0))
        end = start + int(query.get("_count", 100))
        by_patient = defaultdict(list)
        for patient, entry in found[start:end]:
            by_patient[patient].append(entry)
        entries = (b",".join(own).replace(b"@" * 8, p.encode()) for p, own in by_patient.items())
        if read:
            return 200, next(entries).removeprefix(b'{"resource":')[:-1]
        bundle = {"resourceType": "Bundle", "type": "searchset", "total": len(found)}
        if end < len(found):
            following = f"{target.partition('&start=')[0]}&start={end}"
            bundle["link"] = [{"relation": "next", "url": following}]
        return 200, b'%s,"entry":[%s]}' % (json.dumps(bundle).encode()[:-1], b",".join(entries))

    async def _converse(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                method, target, _ = head.decode().split(" ", 2)
                status, body = 200, b""
                if method == "POST":
                    await reader.readexactly(int(head.partition(b"Content-Length:")[2].split()[0]))
                else:
                    status, body = self._answer(target)
                    self.requests.value += 1
                    self.bytes.value += len(body)
                    await asyncio.sleep(ROUND_TRIP)
                writer.write(b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n" % (status, len(body)))
                writer.write(body)
        writer.close()

    async def _serve(self, port):
        server = await asyncio.start_server(self._converse, "127.0.0.1", port, backlog=512)
        await server.serve_forever()

    @contextmanager
    def running(self):
        """It has its own process, so that it shares no interpreter lock with what is timed."""
        port = free_port()
        fork = multiprocessing.get_context("fork")
        process = fork.Process(target=lambda: asyncio.run(self._serve(port)))
        process.start()
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def one_pass(origin, database, *options):
    arguments = ["--fhir-server", f"{origin}/fhir", "--webhook", origin, "--database", database]
    began = time.perf_counter()
    command = [CDS, "watch", "--once", "--as-of", str(TODAY), *arguments, *options]
    watcher = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    log = watcher.stderr.read()
    _, status, usage = os.wait4(watcher.pid, 0)
    assert status == 0, log[-2000:]
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3)


def measure(options, patients, *, takes_lists):
    """The first pass sends the alerts, and has no row. The second takes the fingerprints."""
    with StandIn(options.results, 0, takes_lists).running() as origin:
        database = new_database(options.database)
        start_up = [one_pass(origin, database) for _ in range(2)][-1]
    server = StandIn(options.results, patients, takes_lists)
    database = new_database(options.database)
    passes = {"Assessed again": [], "Unchanged": []}
    if takes_lists and patients == min(options.patients):
        passes["Each alone"] = ["--read-alone-every", "0"]
    with server.running() as origin:
        one_pass(origin, database)
        for name, flags in passes.items():
            server.requests.value = server.bytes.value = 0
            cost = one_pass(origin, database, *flags)
            print_row(
                name if takes_lists else f"{name}, lists refused",
                f"{patients:,}",
                f"{server.requests.value / patients:.1f}",
                f"{server.bytes.value / patients / 1000:.0f} kB",
                f"{(cost.cpu_seconds - start_up.cpu_seconds) / patients * 1000:.1f} ms",
                f"{cost.seconds:.0f} s",
                f"{cost.megabytes:.0f} MB",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patients", nargs="*", type=int, default=[1000, 10_000])
    parser.add_argument("--database", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument("--results", type=int, default=200, help="Observations in each record")
    options = parser.parse_args()
    columns = ["Pass", "Patients", "Requests each", "Bytes each", "CPU each", "Time", "Memory"]
    print_row(*columns)
    print_row(*["---"] * len(columns))
    for patients in options.patients:
        measure(options, patients, takes_lists=True)
    measure(options, min(options.patients), takes_lists=False)


if __name__ == "__main__":
    main()
