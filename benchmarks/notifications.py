"""The time from a notification to its alert, while the watcher is in the middle of a pass."""

import json
import queue
import statistics
import subprocess
import time

import requests

from benchmarks.fetching import SlowEhr
from benchmarks.timing import print_row
from cds.demo.patients import PATIENTS
from tests.support.databases import new_database
from tests.support.ehr import Ehr
from tests.support.hooks import TODAY
from tests.support.processes import CDS, running

WATCHED, NOTIFIED = 1000, 30
TOKEN = "a-long-shared-secret"


def delays(database):
    """In seconds, for patients who each turn high with one new result."""
    waiting = [PATIENTS["ebola-incomplete"].story(f"n{n}", TODAY) for n in range(NOTIFIED)]
    others = [PATIENTS["ebola-low"].story(f"p{n}", TODAY) for n in range(WATCHED - NOTIFIED)]
    alerted = queue.SimpleQueue()
    with SlowEhr([*others, *waiting]) as ehr, Ehr() as receiver:
        receiver.intercept = lambda seen: alerted.put(json.loads(seen.body)) or (200, b"")
        common = ["--fhir-server", ehr.url, "--database", database, "--as-of", str(TODAY)]
        # With this interval, each pass begins as soon as the last one ends.
        watch = [CDS, "watch", "--webhook", receiver.origin, "--interval", "1", *common]
        token = {"CDS_NOTIFICATION_TOKEN": TOKEN}
        with (
            running("serve", "--no-auth", *common, env=token) as service,
            subprocess.Popen(watch, stderr=subprocess.DEVNULL) as watcher,
        ):
            try:
                while len(ehr.seen) < WATCHED:
                    time.sleep(0.1)
                for story in waiting:
                    result = story.state("ebola-ct", 1, 12.0)
                    ehr.forget(story.id)
                    began = time.perf_counter()
                    requests.post(
                        f"{service.url}/notifications/default",
                        json=result,
                        headers={"Authorization": f"Bearer {TOKEN}"},
                    ).raise_for_status()
                    assert alerted.get(timeout=60)["assessment"]["patient"] == story.id
                    yield time.perf_counter() - began
                    time.sleep(0.33)
            finally:
                watcher.terminate()


def main():
    print_row("Store", "Median", "Slowest")
    print_row("---", "---", "---")
    for kind in ("sqlite", "postgresql"):
        times = list(delays(new_database(kind)))
        print_row(kind, f"{statistics.median(times):.2f} s", f"{max(times):.2f} s")


if __name__ == "__main__":
    main()
