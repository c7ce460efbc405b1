"""`cds doctor`: checks a site's settings, store, keys and FHIR access."""

from typing import Any

import click

from cds.cli import options
from cds.cli.output import printable
from cds.core.errors import UserError
from cds.doctor import examine


@click.command("doctor")
@click.option("--patient", metavar="ID", help="Also try and compare searches, for this patient.")
@options.access_options
@options.database
@options.site_options
def command(**flags: Any) -> None:
    """Check the settings, store, keys and FHIR access, and say what to fix."""
    faults = 0
    for subject, text, fix, is_advice in examine(options.settings_from(flags)):
        mark, colour = (
            ("note", "yellow") if is_advice else ("FAIL", "red") if fix else ("ok", "green")
        )
        click.echo(f"{click.style(mark.ljust(4), fg=colour)} {subject}: {printable(text)}")
        if fix:
            faults += not is_advice
            click.echo(f"     {fix}")
    if faults:
        raise UserError(f"{faults} to fix")
