"""`cds demo-bundle`: the invented patients, for loading into a test server."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from cds.cli import options
from cds.cli.output import write_or_print
from cds.demo.patients import transaction


@click.command("demo-bundle")
@click.option("--out", type=Path, metavar="FILE", help="Write here, not to standard output.")
@click.option("--as-of", metavar="YYYY-MM-DD", help="Date the records for this day, not today.")
def command(**flags: Any) -> None:
    """Write the demo patients as a FHIR transaction Bundle."""
    settings = options.settings_from(flags)
    today = settings.as_of or datetime.now(UTC).astimezone(settings.timezone).date()
    write_or_print(json.dumps(transaction(today), indent=2) + "\n", settings.out)
