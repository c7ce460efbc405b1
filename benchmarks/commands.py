"""Times the `cds` commands at a usual size and at ten times that: `python -m benchmarks.commands`.

`screen`, `serve`, `watch`, `dosimetry`, `validate` and `fit` have benchmarks of their own.
"""

import json
import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.records import SUBJECTS, padded
from benchmarks.runs import measure
from benchmarks.screen import generate, line_of
from benchmarks.stores import CALLS_PER_PATIENT, used_store
from benchmarks.timing import print_row
from cds.demo.patients import PATIENTS
from cds.study.simulation import simulate
from tests.operations.test_doctor import METADATA
from tests.support import ROOT
from tests.support.ehr import Ehr
from tests.support.hooks import TODAY
from tests.support.processes import CDS, running

SCALES = 1, 10
DEFINITIONS = sorted((ROOT / "cds/models/definitions").glob("*.toml"))


class Case(NamedTuple):
    command: str
    usual_size: str
    arguments: list
    words: str
    """What the command must print."""
    times: int = 1
    """How often it must print that."""


def with_a_store(folder, scale):
    rows = 100_000 * scale
    store = ["--database", used_store(folder / "store.db", rows)]
    yield Case("audit", "100,000 rows", store, "\n", rows)
    yield Case("audit --patient patient-7", "100,000 rows", store, "patient-7", CALLS_PER_PATIENT)
    yield Case("report", "100,000 cards", store, "cards shown", len(DEFINITIONS))
    yield Case("alerts", "1,000 alerts", store, "webhook", rows // 100)


def with_records(folder, scale):
    models, day, patients = list(SUBJECTS), ["--as-of", TODAY], 20 * scale
    stories = [padded(models[seed % len(models)], 100, seed) for seed in range(patients)]
    records = folder / "records.ndjson"
    records.write_bytes(b"".join(line_of(r) for story in stories for r in story.resources))
    yield Case("score", "20 patients", [records, *day], "Patient patient-", patients)
    yield Case("score --json", "20 patients", [records, *day], '"patient-7"', len(DEFINITIONS))

    (export := folder / "export").mkdir()
    generate(export, 20_000 * scale)
    yield Case("mappings gaps", "20,000 resources", [export, *day], f"Patients: {200 * scale:,}.")

    simulate(folder, 600 * scale, seed=1)
    cohort = folder / "simulated-inputs.csv", "--outcomes", folder / "simulated-outcomes.csv"
    arguments = ["rt-lymphopenia", *cohort, "--out", folder / "calibrated"]
    yield Case("calibrate", "600 patients", arguments, f"of {600 * scale:,} patients.")

    story = padded("mcl-emipi", 200 * scale, 0)
    with Ehr() as ehr:
        ehr.resources = story.resources
        ehr.intercept = lambda seen: METADATA if seen.kind == "metadata" else None
        server = "--fhir-server", ehr.url, "--no-auth", "--timezone", "UTC"
        found = f"they agree on {200 * scale} resources"
        yield Case("doctor", "200 results", [*server, "--patient", story.id], found)


def with_site_files(folder, scale):
    """The models are copies of the built-in ones, and the codes are a site's own."""
    (own := folder / "models").mkdir()
    for number in range(scale - 1):
        for file in DEFINITIONS:
            name = f"{file.stem}-{number}"
            text = file.read_text().replace(f'id = "{file.stem}"', f"id = {json.dumps(name)}")
            (own / f"{name}.toml").write_text(text)
    models, count = ["--models", own] if scale > 1 else [], len(DEFINITIONS) * scale
    size = f"{len(DEFINITIONS)} models"
    yield Case("models", size, models, "\n", count)
    yield Case("models --test", size, models, "passed", count)
    yield Case("models --pages", size, [folder / "pages", *models], "\n", count)
    assert len(list((folder / "pages").iterdir())) == count
    address = "https://cds.example"
    yield Case(
        "epic-sheet", size, ["--public-url", address, *models], f"{address}/cds-services/all"
    )

    (mappings := folder / "mappings").mkdir()
    rows = (f"albumin,urn:example:lab,{number}\n" for number in range(500 * scale))
    (mappings / "labs.csv").write_text("concept,system,code\n" + "".join(rows))
    codes, size = ["--mappings", mappings], "500 local codes"
    yield Case("mappings list albumin", size, codes, "[site]", 500 * scale)
    yield Case("mappings export", size, [*codes, "--out", folder / "sets"], "Wrote")
    assert any(f'"{500 * scale - 1}"' in file.read_text() for file in folder.glob("sets/*albumin*"))


def of_one_size(folder, scale):
    if scale == 1:
        yield Case("--version", "", [], "version")
        yield Case("--help", "", [], "demo-bundle")
        yield Case("demo-bundle", "", [], '"resourceType": "Patient"', len(PATIENTS))


def checked_run(case, folder):
    environment = os.environ | {"XDG_DATA_HOME": folder}
    with tempfile.TemporaryFile("w+") as output:
        run = measure([CDS, *case.command.split(), *case.arguments], environment, output)
        output.seek(0)
        times = sum(line.count(case.words) for line in output)
    assert times == case.times, (case, times)
    return run


def demo_start():
    start = time.perf_counter()
    with running("demo"):
        return time.perf_counter() - start


def main():
    print_row("Command", "Usual size", "Time", "At ten times", "CPU then", "Memory then")
    print_row(*["---"] * 6)
    for cases in (with_a_store, with_records, with_site_files, of_one_size):
        runs = {}
        for scale in SCALES:
            with tempfile.TemporaryDirectory() as folder:
                for case in cases(Path(folder), scale):
                    row = case.command, case.usual_size
                    runs.setdefault(row, []).append(checked_run(case, folder))
        for (name, size), (usual, *larger) in runs.items():
            cells = ["", "", ""]
            for run in larger:
                cells = f"{run.wall:.1f} s", f"{run.cpu:.1f} s", f"{run.megabytes:.0f} MB"
            print_row(f"`{name}`", size, f"{usual.wall:.1f} s", *cells)
    print_row("`demo`, until it answers", "", f"{demo_start():.1f} s", "", "", "")


if __name__ == "__main__":
    main()
