"""`cds screen` against a plain `json.loads` loop, on a shuffled export that is then removed."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from isal import igzip

from benchmarks.records import SUBJECTS, padded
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


def template(model, covered):
    """One patient's lines, with `patient-0` wherever the id goes."""
    story = padded(model, 84, 0, None if covered else "not-covered")
    while len(story.resources) < PER_PATIENT:
        story.stay(-900, -899) if covered else story.condition((SNOMED, "38341003"), -900)
        story.stay(-800, -799)
    return [json.dumps(r, separators=(",", ":")).encode() + b"\n" for r in story.resources]


def generate(folder, resources, zipped):
    """Every hundredth patient is covered. Returns how many are, and the bytes of JSON."""
    covered = [template(model, True) for model in SUBJECTS]
    other = template("mcl-emipi", False)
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


def measure(command, environment):
    """Wall seconds, CPU seconds, and the peak in MB of all its processes' resident sets summed."""
    before, start, peak = os.times(), time.perf_counter(), 0
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    watched = psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in [watched, *watched.children()]))
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
    assert process.returncode == 0
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4]), peak / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resources", type=int, default=1_000_000)
    parser.add_argument("--gzip", action="store_true")
    parser.add_argument("--runs", type=int, default=3, help="the fastest is reported")
    parser.add_argument("--no-loop", action="store_true", help="measure only cds screen")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        export, out = Path(scratch) / "export", Path(scratch) / "out.ndjson"
        export.mkdir()
        covered, size = generate(export, given.resources, given.gzip)
        print(f"{given.resources:,} resources, {size / 1e6:,.0f} MB, {covered:,} covered patients")
        commands = {"cds screen": [CDS, "screen", export, "--as-of", str(TODAY), "--out", out]}
        if not given.no_loop:
            commands["json.loads"] = [sys.executable, "-c", LOOP, export]
        environment = os.environ | {"XDG_DATA_HOME": scratch}
        for name, command in commands.items():
            wall, cpu, peak = min(measure(command, environment) for _ in range(given.runs))
            print(f"{name}: {wall:.2f} s wall, {cpu:.2f} s CPU, {peak:.0f} MB", flush=True)
        found = {json.loads(line)["patient"] for line in out.read_text().splitlines()}
        assert len(found) == covered, len(found)


if __name__ == "__main__":
    main()
