"""`cds screen`: assesses every covered patient in a Bulk Data export."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from cds.chart.chart import Chart
from cds.chart.paperwork import EMPTY
from cds.cli import options
from cds.cli.output import printable, warn
from cds.core.errors import UserError
from cds.exports import output, workers
from cds.exports.cohort import Cohort, charts_in
from cds.exports.index import Progress
from cds.exports.origin import exporting_server
from cds.exports.screening import Screening
from cds.site import Site

FAULTS_EXIT = 3
_FORMATS = {
    ".csv": (output.CSV_HEADER, output.csv_row),
    ".ndjson": ("", output.ndjson_row),
    ".jsonl": ("", output.ndjson_row),
}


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
    settings, out = site.settings, _destination(site.settings.out, path)
    header, row = _FORMATS[out.suffix.lower()]
    report = out.with_name(f"{out.name}.faults.txt")
    with ExitStack() as stack:
        address = settings.scheduler
        run = stack.enter_context(
            workers.dask_workers(address) if address else workers.local_workers()
        )
        # So that being stopped also removes the downloads and the unfinished output.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        file = stack.enter_context(output.replacing(out))
        progress = stack.enter_context(_progress())
        probe = None
        if path is None:
            from cds.exports.bulk_export import BulkExport, chosen_server

            ehr, server = chosen_server(settings)
            group = group or settings.group or ehr.settings.group
            export = BulkExport(ehr, server, group, progress, warn)
            path, probe = stack.enter_context(export.saved()), export.left_out
            exported_by: str | None = server.connection.base
        else:
            exported_by = exporting_server(path)
        from cds.cli.saved_entries import SavedEntries

        entries = SavedEntries(settings, exported_by)
        cohort = charts_in(
            path,
            site.terminology,
            site.models.values(),
            # An entry, such as the type of leukemia, can itself qualify a patient.
            also=entries.patients,
            run=run,
            progress=progress,
            probe=probe,
        )
        screening = Screening(site, cohort.faults)
        file.write(header)
        charts = map(entries.join, _counted(cohort, progress))
        file.writelines(map(row, screening.assess(charts)))
        if has_faults := bool(screening.faults or screening.doubtful):
            with output.replacing(report) as details:
                details.writelines(f"{printable(line)}\n" for line in screening.details())
        else:
            report.unlink(missing_ok=True)

    click.echo(f"Files: {len(cohort.export.files):,}. Records: {cohort.index.records:,}.")
    if cohort.index.is_empty():
        click.echo(EMPTY)
    if entries.charts_joined:
        click.echo(f"Patients with saved entries: {entries.charts_joined:,}.")
    if warning := entries.warning():
        warn(warning)
    click.echo("\n".join([*screening.summary(), f"Wrote {out}."]))
    for line in cohort.type_warnings():
        warn(line)
    if has_faults:
        for line in [*screening.warnings(), f"Each is listed in {report}."]:
            warn(line)
        sys.exit(FAULTS_EXIT)


def _destination(out: Path | None, source: Path | None) -> Path:
    if out is None or out.suffix.lower() not in _FORMATS:
        raise UserError("name a .csv or .ndjson file to write with --out")
    if source and out.resolve().is_relative_to(source.resolve()):
        raise UserError(f"{out}: it would become part of the export; write it somewhere else")
    return out


def _counted(cohort: Cohort, progress: Progress) -> Iterator[Chart]:
    for done, chart in enumerate(cohort, start=1):
        yield chart
        progress("Assessing", done, len(cohort.ids))


@contextmanager
def _progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich import console, progress

    with progress.Progress(console=console.Console(stderr=True), transient=True) as bars:
        steps: dict[str, progress.TaskID] = {}

        def show(step: str, done: int, total: int) -> None:
            if step not in steps:
                steps[step] = bars.add_task(step, total=None)
            bars.update(steps[step], completed=done, total=total or None)

        yield show
