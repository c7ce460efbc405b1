"""`cds screen`: assesses every covered patient in a Bulk Data export."""

import signal
import sys
from pathlib import Path
from typing import Any

import click

from cds.cli import options
from cds.cli.output import INCOMPLETE_EXIT, warn
from cds.exports.progress import progress_bars
from cds.exports.scan.executors import executor
from cds.exports.screening import checked_output, screen
from cds.site import Site


@click.command("screen")
@click.argument("path", type=Path, required=False)
@options.as_of
@click.option("--out", type=Path, metavar="FILE", help="The .csv or .ndjson file to write.")
@click.option("--fhir-server", multiple=True, metavar="URL", help="Run $export here, for PATH.")
@click.option("--group", metavar="ID", help="Export this Group, not every patient.")
@click.option("--scheduler", metavar="ADDRESS", help="Read the files on this Dask cluster.")
@options.database
@options.ehr_name
@options.site_options
def command(path: Path | None, group: str | None, **flags: Any) -> None:
    """Assess every covered patient in a Bulk Data export.

    Exits with 3 when the output was written but part of the export could not be used.
    """
    if path and (flags["fhir_server"] or group):
        raise click.UsageError("give either PATH or --fhir-server and --group")
    site = Site(options.settings_from(flags))
    out = checked_output(site.settings.out, path)
    with executor(site.settings.scheduler) as run, progress_bars() as progress:
        # Being stopped then also removes the downloads and the unfinished output.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        screening = screen(site, path, out, group=group, run=run, progress=progress, warn=warn)
    click.echo("\n".join(screening.summary()))
    for line in screening.warnings():
        warn(line)
    if not screening.is_complete:
        sys.exit(INCOMPLETE_EXIT)
