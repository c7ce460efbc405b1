"""Times `cds fit` by each paper's method, on simulated tables of inputs.

Any other option, such as `--repeats 1`, is passed on to the command.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.runs import measure
from benchmarks.timing import print_row
from tests.study.fit import simulated
from tests.support.processes import CDS

COHORTS = {
    "ebv-reactivation": simulated.ebv,
    "aml-relapse": simulated.aml,
    "rt-lymphopenia": simulated.lymphopenia,
    "mcl-emipi": simulated.lymphoma,
    "ebola-mortality": simulated.ebola,
}


def fit(model, patients, options):
    with tempfile.TemporaryDirectory() as name:
        inputs, outcomes = simulated.save(Path(name), COHORTS[model](patients))
        run = measure([CDS, "fit", model, inputs, "--outcomes", outcomes, "--out", name, *options])
        metrics = json.loads(Path(name, "metrics.json").read_text())
    # Each cohort's outcome is drawn from its inputs, so a fit must do far better than chance.
    assert (metrics["n"], metrics["auc"] > 0.6) == (patients, True), metrics
    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", nargs="+", choices=COHORTS, default=COHORTS, metavar="MODEL")
    parser.add_argument("--patients", type=int, nargs="+", default=[600, 6000], metavar="N")
    given, options = parser.parse_known_args()
    print_row("Starting model", *(f"{count:,} patients" for count in given.patients))
    print_row("---", *["---"] * len(given.patients))
    for model in given.only:
        runs = (fit(model, count, options) for count in given.patients)
        print_row(f"`{model}`", *(f"{run.wall:.0f} s ({run.cpu:.0f} s of CPU)" for run in runs))


if __name__ == "__main__":
    main()
