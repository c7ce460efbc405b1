"""`cds doctor`: checks a site's settings, store, keys and FHIR access."""

from typing import Any

import click

from cds.cli import options
from cds.core.errors import UserError
from cds.core.file_io import printable
from cds.doctor.check_results import CheckResult
from cds.doctor.setup_checks import examine


@click.command("doctor")
@click.option("--patient", metavar="ID", help="Also try and compare searches, for this patient.")
@options.access_options
@options.database
@options.site_options
def command(**flags: Any) -> None:
    """Check the settings, store, keys and FHIR access, and say what to fix."""
    failures = 0
    for result in examine(options.settings_from(flags)):
        click.echo(f"{_mark(result)} {result.subject}: {printable(result.text)}")
        if result.fix:
            click.echo(f"     {result.fix}")
        failures += result.has_failed
    if failures:
        raise UserError(f"{failures} to fix")


def _mark(result: CheckResult) -> str:
    if result.has_failed:
        return click.style("FAIL", fg="red")
    if result.is_advice:
        return click.style("note", fg="yellow")
    return click.style("ok  ", fg="green")
