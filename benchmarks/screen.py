"""`cds screen` against a plain `json.loads` loop, on shuffled exports that are then removed."""

import argparse
import json
import os
import random
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from isal import igzip

from benchmarks.records import SUBJECTS, padded
from benchmarks.runs import measure
from benchmarks.timing import print_row
from cds.fhir.stories import SNOMED
from tests.support.hooks import TODAY
from tests.support.processes import CDS

PER_PATIENT, FILES = 100, 8
LOOP = """
import gzip, json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).iterdir():
    for line in (gzip.open if path.suffix == ".gz" else open)(path, "rb"):
        json.loads(line)
"""
OPTIONAL = (
    "referenceRange", "identifier", "meta", "category", "issued", "encounter", "clinicalStatus",
    "class", "valueQuantity",
)  # fmt: skip


def line_of(resource):
    return json.dumps(resource, separators=(",", ":")).encode() + b"\n"


def resized(resource, size):
    """Drops optional fields, or adds identifiers, until the resource is about `size` bytes."""
    for name in OPTIONAL:
        if len(line_of(resource)) > size + 25:
            resource.pop(name, None)
    while len(line_of(resource)) < size - 25 and resource["resourceType"] != "Patient":
        others = resource.setdefault("identifier", [])
        others.append({"system": "urn:example:lab", "value": f"{len(others):012}"})
    return resource


def template(model, covered, line_bytes=None):
    """One patient's lines, with `patient-0` wherever the id goes."""
    story = padded(model, 84, 0, None if covered else "not-covered")
    while len(story.resources) < PER_PATIENT:
        story.stay(-900, -899) if covered else story.condition((SNOMED, "38341003"), -900)
        story.stay(-800, -799)
    return [line_of(resized(r, line_bytes) if line_bytes else r) for r in story.resources]


def generate(folder, resources, zipped=False, line_bytes=None):
    """Every hundredth patient is covered, and keeps their own lines' length.

    Returns how many are covered, and the bytes of JSON.
    """
    covered = [template(model, True) for model in SUBJECTS]
    other = template("mcl-emipi", False, line_bytes)
    patients, rng, size = resources // PER_PATIENT, random.Random(0), 0
    order = list(range(patients * PER_PATIENT))
    rng.shuffle(order)
    with ExitStack() as stack:
        opener, suffix = (igzip.open, ".gz") if zipped else (open, "")
        files = [
            stack.enter_context(opener(folder / f"{n}.ndjson{suffix}", "wb")) for n in range(FILES)
        ]
        for start in range(0, len(order), 1000):
            lines = []
            for number in order[start : start + 1000]:
                patient, line = divmod(number, PER_PATIENT)
                story = other if patient % 100 else covered[patient // 100 % len(covered)]
                lines.append(story[line].replace(b"patient-0", b"patient-%d" % patient))
            size += files[start // 1000 % FILES].write(b"".join(lines))
    return len(range(0, patients, 100)), size


def compare(given, line_bytes):
    with tempfile.TemporaryDirectory() as scratch:
        export, out = Path(scratch) / "export", Path(scratch) / "out.ndjson"
        export.mkdir()
        covered, size = generate(export, given.resources, given.gzip, line_bytes)
        environment = os.environ | {"XDG_DATA_HOME": scratch}
        ours, loop = (
            min(measure(command, environment) for _ in range(given.runs))
            for command in (
                [CDS, "screen", export, "--as-of", TODAY, "--out", out],
                [sys.executable, "-c", LOOP, export],
            )
        )
        found = {json.loads(line)["patient"] for line in out.read_text().splitlines()}
        assert len(found) == covered, len(found)
    print_row(
        f"{given.resources:,}{', gzipped' * given.gzip}",
        f"{size / given.resources:,.0f}",
        f"{ours.wall:.2f} s",
        f"{ours.cpu:.2f} s",
        f"{ours.megabytes:.0f} MB",
        f"{loop.wall:.2f} s",
        f"{ours.wall / loop.wall:.2f}",
        f"{ours.cpu / loop.cpu:.2f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resources", type=int, default=1_000_000)
    parser.add_argument("--line-bytes", type=int, nargs="+", default=[None], metavar="N")
    parser.add_argument("--gzip", action="store_true")
    parser.add_argument("--runs", type=int, default=3, help="the fastest is reported")
    given = parser.parse_args()
    columns = "Resources", "Bytes a line", "Wall", "CPU", "Memory", "Loop", "Ratio", "Ratio of CPU"
    print_row(*columns)
    print_row(*["---"] * len(columns))
    for line_bytes in given.line_bytes:
        compare(given, line_bytes)


if __name__ == "__main__":
    main()
