"""`cds models`: lists the models, or writes their pages."""

from pathlib import Path
from typing import Any

import click

from cds.advice.model_page import model_page
from cds.cli import options
from cds.core.errors import file_errors
from cds.site import Site


@click.command("models")
@click.option("--pages", type=Path, metavar="DIR", help="Write each model's page there.")
@options.site_options
def command(**flags: Any) -> None:
    """List the models, or write their pages as Markdown."""
    site = Site(options.settings_from(flags))
    folder = site.settings.pages
    for model in site.models.values():
        click.echo(f"{model.id:<18}{model.version:<12}{model.definition.title}")
        if folder:
            with file_errors(folder):
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"{model.id}.md").write_text(model_page(model), encoding="utf-8")
