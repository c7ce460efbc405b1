"""Times `cds validate` on simulated cohorts: `python -m benchmarks.validate [PATIENTS...]`."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.runs import measure
from benchmarks.timing import print_row
from cds.study.simulation import simulate
from tests.support.processes import CDS

FORMS = {"From a table": "simulated-inputs.csv", "From NDJSON": "simulated-records.ndjson"}


def validate(folder, data):
    """Returns the run, and the AUC that it found."""
    options = "--outcomes", folder / "simulated-outcomes.csv", "--out", folder / "out"
    run = measure([CDS, "validate", "rt-lymphopenia", folder / data, *options])
    return run, json.loads((folder / "out/metrics.json").read_text())["auc"]


def main(sizes):
    print_row("Patients", *FORMS)
    print_row("---", *["---"] * len(FORMS))
    for patients in sizes:
        with TemporaryDirectory() as name:
            simulate(Path(name), patients, seed=1)
            runs, aucs = zip(*(validate(Path(name), data) for data in FORMS.values()), strict=True)
        # Both forms hold the same patients, whose outcomes are drawn from their inputs.
        assert aucs[0] == aucs[1] > 0.6, aucs
        print_row(f"{patients:,}", *(f"{run.wall:.1f} s, {run.megabytes:.0f} MB" for run in runs))


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [1000, 10_000])
