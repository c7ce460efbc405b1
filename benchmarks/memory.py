"""Peak memory on inputs just within the limits: `python -m benchmarks.memory [SHAPE...]`.

Each shape is sent as prefetch, as a FHIR server's gzipped reply, eight such replies at once, and
as a file. Linux only.
"""

import gzip
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import requests

from benchmarks.records import padded
from benchmarks.timing import print_row, templates_of
from cds.core.limits import MIB, MOST_MEMORY, weight
from tests.support.ehr import Ehr
from tests.support.heavy import SHAPES, STORY, heavy_bundle, measured, worker_peak
from tests.support.hooks import TODAY, call, fill, is_unreadable
from tests.support.processes import running

MODEL = "mcl-emipi"
REAL = "results of 900 bytes"


def bundle_of(shape, count, with_story=False):
    if shape != REAL:
        return heavy_bundle(shape, count, with_story)
    story = padded(MODEL, count, 0)
    kept = [r for r in story.resources if with_story or r["resourceType"] == "Observation"]
    bundle = {"resourceType": "Bundle", "entry": [{"resource": resource} for resource in kept]}
    return json.dumps(bundle).replace(story.id, STORY.id).encode()


def largest_count(shape):
    """The repeats that bring it close to the limit on memory, on a body's size, or on entries."""
    few = 4 if shape.startswith("long") else 50_000 if shape != REAL else 2_000
    sample = bundle_of(shape, few)
    count = int(few * 0.95 * min(MOST_MEMORY / weight(sample), 64 * MIB / len(sample)))
    return min(count, 199_000) if shape in ("tiny results", "empty entries") else count


def hook_cell(shape, bundle, folder, calls, is_prefetched):
    kind = SHAPES[shape][0] if shape != REAL else "Observation"
    env = {"CDS_DEADLINE": "60", "CDS_AS_OF": str(TODAY), "XDG_DATA_HOME": str(folder)}
    options = "--no-auth", "--full-prefetch"
    with Ehr() as ehr, running("serve", *options, "--fhir-server", ehr.url, env=env) as service:
        templates = templates_of(service)[MODEL]
        key = next(
            name
            for name, query in templates.items()
            if query.startswith(kind) and (kind != "Observation" or "1751-7" in query)
        )
        prefetch = fill(templates, STORY.resources, STORY.id) | {key: "HEAVY"}
        if not is_prefetched:
            del prefetch[key]
            zipped = gzip.compress(bundle, 1)
            ehr.intercept = lambda _: (200, zipped, {"Content-Encoding": "gzip"})
        body = json.dumps(call(STORY.id, fhirServer=ehr.url, prefetch=prefetch)).encode()
        body, url = body.replace(b'"HEAVY"', bundle), f"{service.url}/cds-services/{MODEL}"
        start = time.perf_counter()
        with ThreadPoolExecutor(calls) as pool:
            replies = list(pool.map(lambda _: requests.post(url, body), range(calls)))
        seconds = time.perf_counter() - start
        unread = sum(any(map(is_unreadable, reply.json()["cards"])) for reply in replies)
        return f"{worker_peak(service):.0f} MB, {seconds:.1f} s" + f", {unread} unread" * bool(
            unread
        )


def file_cell(*arguments):
    done = measured(*arguments, "--as-of", TODAY)
    assert "Traceback" not in done.stderr, done.stderr
    return f"{done.peak:.0f} MB, {done.cpu:.1f} s" + f", exit {done.status}" * bool(done.status)


def main(shapes):
    print_row("Shape", "Repeats", "Prefetch", "Reply", "8 replies at once", "`score`", "`screen`")
    print_row(*["---"] * 7)
    for shape in shapes:
        count = largest_count(shape)
        bundle = bundle_of(shape, count)
        with TemporaryDirectory() as name:
            folder, path = Path(name), Path(name) / "record.json"
            path.write_bytes(bundle_of(shape, count, with_story=True))
            ways = [(1, True), (1, False), (8, False)]
            print_row(
                shape,
                f"{count:,}",
                *(hook_cell(shape, bundle, folder, *way) for way in ways),
                file_cell("score", path, "--json"),
                file_cell("screen", path, "--out", folder / "out.csv"),
            )


if __name__ == "__main__":
    main(sys.argv[1:] or [REAL, *SHAPES])
