"""`cds calibrate`: makes a model's score a probability for a site's own patients."""

from pathlib import Path
from typing import Any

import click

from cds.cli import options
from cds.exports.progress import progress_bars
from cds.study.request import study_request


@click.command("calibrate")
@options.study_options
@click.option("--out", metavar="DIR", help="For MODEL.toml; give it to `--models` afterwards.")
@click.option("--threshold", metavar="P", help="The probability from which the tier is high.")
@options.as_of
@options.site_options
def command(name: str, path: Path, **flags: Any) -> None:
    """Fit a model's intercept, slope and threshold to local outcomes."""
    site, model, outcomes, out = study_request(options.settings_from(flags), name)

    from cds.study.local_calibration import calibrate, check_calibratable, scaled_cohort
    from cds.study.reports.report_files import write_definition

    check_calibratable(model)
    with progress_bars() as progress:
        cohort, scaling = scaled_cohort(site, model, path, outcomes, progress)
    click.echo("\n".join([*cohort.account(), *cohort.cautions(), *scaling]))
    definition, remarks = calibrate(cohort, site.settings.threshold, scaling)
    file = out / f"{model.id}.toml"
    write_definition(definition, file, site.terminology)
    click.echo("\n".join(remarks))
    click.echo(f"Wrote {file}. Validate it on other patients, then serve it with --models {out}.")
