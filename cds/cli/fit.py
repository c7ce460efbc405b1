"""`cds fit`: derives a new definition from a site's own patients."""

import os
from pathlib import Path
from typing import Any

import click

from cds.cli import options
from cds.core.errors import UserError
from cds.exports.progress import progress_bars
from cds.exports.scan.executors import local_processes
from cds.study.request import study_request


@click.command("fit")
@options.study_options
@click.option("--out", metavar="DIR", help="For models/MODEL.toml, report.html and metrics.json.")
@click.option("--method", metavar="NAME", help="l2, elastic-net, staged or clustering.")
@click.option("--balanced/--no-balanced", help="For l2: weigh both outcomes equally.")
@click.option("--screen/--no-screen", help="For l2: keep only inputs with p < 0.1.")
@click.option("--without", multiple=True, metavar="INPUT", help="An input not to offer.")
@click.option("--seed", metavar="N", help="The same seed gives the same files (0).")
@click.option("--folds", metavar="N", help="Of the cross-validation (10).")
@click.option("--repeats", metavar="N", help="Of the cross-validation (5).")
@click.option("--bootstraps", metavar="N", help="For the staged method's optimism (200).")
@options.as_of
@options.site_options
def command(name: str, path: Path, **flags: Any) -> None:
    """Fit a new model on MODEL's inputs, by default as its paper did.

    PATH is FHIR, or a CSV of inputs.
    """
    site, model, outcomes, out = study_request(options.settings_from(flags), name)
    # The refits take a core each, and numpy's own threads would only get in their way.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

    from cds.study.fit.methods import fit_cohort
    from cds.study.reports.fit_report import summary, write_fit

    with local_processes() as run, progress_bars() as progress:
        fit = fit_cohort(site, model, path, outcomes, run, progress)
    click.echo("\n".join(summary(fit)))
    with progress_bars() as progress:
        progress("Writing the report", 0, 0)
        file = write_fit(fit, out)
    click.echo(f"Wrote {out / 'report.html'}, metrics.json and exclusions.csv.")
    if fit.refusal:
        earlier = f" {file} is from an earlier run." if file.exists() else ""
        raise UserError(f"no model was written: {fit.refusal}.{earlier}")
    click.echo(f"Wrote {file}.")
    click.echo(f"Validate it on other patients, then serve it with --models {file.parent}.")
