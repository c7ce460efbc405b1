"""`cds score`: assesses the patients in FHIR Bundle files."""

from pathlib import Path
from typing import Any

import click

from cds.api import assess_all, read_charts, to_json
from cds.cli import options
from cds.cli.output import warn
from cds.exports.progress import progress_bars, tracked
from cds.site import Site


@click.command("score")
@click.argument("files", nargs=-1, required=True, type=Path, metavar="FILE...")
@options.as_of
@click.option("--json", is_flag=True, help="Print one list, with every patient and model.")
@options.database
@options.ehr_name
@options.site_options
def command(files: tuple[Path, ...], **flags: Any) -> None:
    """Assess the patients in FHIR Bundles."""
    site = Site(options.settings_from(flags))
    with progress_bars() as progress:
        progress("Reading", 0, 0)
        charts = tracked(read_charts(site, *files, warn=warn), "Assessing", 0, progress)
        patients = [assess_all(site, chart) for chart in charts]
    if site.settings.as_json:
        everything = [assessment for assessments in patients for assessment in assessments]
        # As bytes, because JSON is UTF-8 whatever the terminal's encoding is.
        click.echo(to_json(everything).encode())
    else:
        from cds.cli.terminal import print_patients

        with progress_bars(while_printing=True) as progress:
            print_patients(site.models, tracked(patients, "Writing", len(patients), progress))
