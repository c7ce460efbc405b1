"""Sustained load from 32 connections, at 200 results a call.

Takes the seconds to run for (300), then any options for `cds serve`.
"""

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.records import padded
from benchmarks.timing import bodies_for, serving, templates_of, timed_calls, worker_megabytes

MODEL = "mcl-emipi"
CONNECTIONS = 32


def main(seconds, options):
    # Every call then has its whole record, so that no time is a FHIR server's.
    with serving("--full-prefetch", *options) as service, ThreadPoolExecutor(CONNECTIONS) as pool:
        bodies = bodies_for(
            templates_of(service)[MODEL], [padded(MODEL, 200, s) for s in range(20)]
        )
        url = f"{service.url}/cds-services/{MODEL}"
        clients = [pool.submit(timed_calls, url, bodies, seconds) for _ in range(CONNECTIONS)]
        memory = []
        for _ in range(5):
            time.sleep(seconds / 5)
            memory.append(f"{worker_megabytes(service):.0f}")
        # A wrong or failed answer raises here.
        times = [ms for client in clients for ms in client.result()]
    percentiles = statistics.quantiles(times, n=100)
    print(f"{len(times):,} calls in {seconds} s, none failed")
    median, p99 = percentiles[49], percentiles[98]
    print(f"median {median:.0f} ms, p99 {p99:.0f} ms, longest {max(times):.0f} ms")
    print(f"the worker's memory at each fifth of the run: {', '.join(memory)} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 300, sys.argv[2:])
