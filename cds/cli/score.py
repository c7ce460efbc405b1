"""`cds score`: assesses the patients in FHIR Bundle files."""

from pathlib import Path
from typing import Any

import click

from cds.chart.files import read_charts
from cds.cli import options
from cds.cli.output import print_json, warn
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
    charts = read_charts(files, site.terminology, warn)
    if site.settings.database:
        from cds.cli.saved_entries import SavedEntries

        entries = SavedEntries(site.settings)
        charts = iter([entries.join(chart) for chart in charts])
        if warning := entries.warning():
            warn(warning)
    patients = [[site.assess(model, chart) for model in site.models.values()] for chart in charts]
    if site.settings.as_json:
        everything = [assessment for assessments in patients for assessment in assessments]
        print_json(everything)
    else:
        from cds.cli.terminal import print_patients

        print_patients(site.models, patients)
