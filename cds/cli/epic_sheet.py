"""`cds epic-sheet`: what an Epic analyst has to enter."""

from pathlib import Path
from typing import Any

import click

from cds.cli import options
from cds.cli.output import write_or_print
from cds.site import Site
from cds.web.hooks.epic_sheet import epic_sheet


@click.command("epic-sheet")
@click.option("--out", type=Path, metavar="FILE", help="Write the sheet there.")
@click.option("--public-url", metavar="URL", help="The address at which Epic calls the service.")
@options.fhir_server
@options.full_prefetch
@options.site_options
def command(**flags: Any) -> None:
    """Write a set-up sheet for Epic analysts, as Markdown."""
    settings = options.settings_from(flags)
    sheet = epic_sheet(list(Site(settings).models.values()), settings)
    write_or_print(sheet, settings.out)
