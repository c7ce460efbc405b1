"""`cds validate`: checks a model against a site's own outcomes."""

from pathlib import Path
from typing import Any

import click

from cds.cli import options
from cds.core.errors import UserError
from cds.exports.progress import progress_bars
from cds.study.request import study_request


@click.command("validate")
@options.study_options
@click.option("--out", metavar="DIR", help="For report.html, metrics.json and exclusions.csv.")
@options.as_of
@options.site_options
def command(name: str, path: Path, **flags: Any) -> None:
    """Check a model against local outcomes. PATH is FHIR, or a CSV of inputs."""
    site, model, outcomes, out = study_request(options.settings_from(flags), name)

    from cds.study.cohort.members import load_cohort

    with progress_bars() as progress:
        cohort = load_cohort(site, model, path, outcomes, progress)
        progress("Working out the figures", 0, 0)

        from cds.study.reports.validation_report import shortage, write_validation
        from cds.study.validation.performance import measure

        source = f"Data: {path.resolve().name}, with the outcomes in {outcomes.name}."
        if not cohort.is_table:
            day = f"{site.as_of():%Y-%m-%d}"
            source += f" Records are read up to each patient's as-of date, else {day}."
        metrics = measure(cohort)
        write_validation(cohort, metrics, source, out)
    click.echo("\n".join(cohort.account()))
    if not cohort.patients:
        raise UserError(f"{path}: no patient could be assessed; see {out / 'exclusions.csv'}")
    if metrics.auc is not None:
        click.echo(f"AUC {metrics.auc:.3f}; {metrics.events:,} had the outcome.")
    if too_few := shortage(metrics):
        click.echo(too_few)
    click.echo(f"Wrote {out / 'report.html'}, metrics.json and exclusions.csv.")
