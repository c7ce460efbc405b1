"""`cds watch`: automated alerts."""

import signal
import time
from typing import Any

import click

from cds.alerts.watcher import Watcher, describe, has_failures
from cds.cli import options
from cds.core.errors import UserError
from cds.core.logs import start_logging
from cds.exports.progress import progress_bars
from cds.runtime import Runtime


@click.command("watch")
@click.option("--fhir-server", multiple=True, metavar="URL", help="A server to watch.")
@click.option("--webhook", metavar="URL", help="Where to POST each alert.")
@click.option("--once", is_flag=True, help="Make one pass, try all that is undelivered, and stop.")
@click.option("--baseline", is_flag=True, help="Record quietly whoever is high at the first pass.")
@click.option("--interval", type=float, metavar="SECONDS", help="How often to rescore (300).")
@click.option(
    "--read-alone-every",
    type=int,
    metavar="SECONDS",
    help="How often to read each patient outside a batch (86400). 0 turns batches off.",
)
@click.option("--group", metavar="ID", help="Watch this Group's members instead of searching.")
@click.option(
    "--patient-list", metavar="ID", help="Watch this List's members instead of searching."
)
@click.option("--write-alerts", is_flag=True, help="Also write a RiskAssessment and a Flag.")
@options.silent
@options.database
@options.as_of
@options.site_options
def command(**flags: Any) -> None:
    """Alert when a patient enters a firm high tier."""
    started, settings = time.time(), options.settings_from(flags)
    if any(ehr.signs_in() for ehr in settings.ehrs().values()):
        settings.require_timezone()
    start_logging()
    runtime = Runtime(settings, only_watches=True)
    runtime.log_store()
    watcher = Watcher(runtime)
    if not settings.once:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: watcher.stopping.set())
        watcher.keep_watching()
        return
    with progress_bars() as progress:
        tally = watcher.make_pass(since=started, progress=progress)
    if has_failures(tally):
        raise UserError(f"{describe(tally)}. See `cds alerts`.")
    click.echo(describe(tally))
