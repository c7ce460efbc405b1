"""`cds audit`: prints the audit trail."""

from typing import Any

import click

from cds.cli import options
from cds.exports.progress import progress_bars
from cds.store.audit_export import trail_blocks
from cds.store.database import required_store


@click.command("audit")
@click.option("--patient", metavar="ID", help="Only this patient's rows.")
@options.database
@options.site_options
def command(**flags: Any) -> None:
    """Print who asked about whom and what was answered, a JSON object per line."""
    settings = options.settings_from(flags)
    with progress_bars(while_printing=True) as progress:
        for block in trail_blocks(required_store(settings), settings.patient):
            click.echo(block.lines, nl=False)
            progress("Writing", block.rows_so_far, block.rows_in_all)
