"""Options that commands share, and the step from flags to settings."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from cds.settings import Settings, load_settings

F = TypeVar("F", bound=Callable[..., Any])

as_of = click.option("--as-of", metavar="YYYY-MM-DD", help="Assess as of this day, not today.")
database = click.option("--database", metavar="URL", help="The store, as a SQLAlchemy URL.")
ehr_name = click.option("--ehr-name", metavar="NAME", help="The EHR that the files are from.")
silent = click.option(
    "--silent", multiple=True, metavar="MODEL", help="Assess and record it, but tell nobody."
)
fhir_server = click.option(
    "--fhir-server", multiple=True, metavar="URL", help="A server that may be called."
)
full_prefetch = click.option(
    "--full-prefetch", is_flag=True, help="Ask for the whole record, though a server is listed."
)
port = click.option("--port", type=int, help="The port to listen on (8000).")


def _together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Combines click options into one decorator. `--help` lists them in the order given."""

    def add_options(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


site_options = _together(
    click.option("--config", type=Path, metavar="FILE", help="A TOML settings file."),
    click.option("--timezone", metavar="ZONE", help="The hospital's zone, such as Europe/Rome."),
    click.option("--mappings", multiple=True, metavar="DIR", help="The site's mapping files."),
    click.option("--models", multiple=True, metavar="DIR", help="The site's model files."),
    click.option("--disable", multiple=True, metavar="ID", help="A model to switch off."),
)
study_options = _together(
    click.argument("name", metavar="MODEL"),
    click.argument("path", type=Path),
    click.option(
        "--outcomes", metavar="CSV", help="patient, outcome; also as_of, days, competing."
    ),
)
access_options = _together(
    fhir_server,
    click.option(
        "--trust",
        multiple=True,
        metavar="ISSUER=JWKS",
        help="An issuer, and its keys' URL or file.",
    ),
    click.option("--public-url", metavar="URL", help="This service's address, as clients know it."),
    click.option("--no-auth", is_flag=True, help="Answer any caller."),
)


def settings_from(flags: dict[str, Any]) -> Settings:
    """Only the flags that were typed override the environment and the settings file."""
    context = click.get_current_context()
    given = {
        name: value
        for name, value in flags.items()
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
    }
    return load_settings(given.pop("config", None) or context.find_root().params["config"], given)
