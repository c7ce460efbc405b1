"""`cds models`: lists the models, runs their worked examples, or writes their pages."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from cds.advice.model_page import model_page
from cds.assessment.example_runs import mismatches
from cds.cli import options
from cds.core.file_io import make_folder, write_file
from cds.models.model import Model
from cds.site import Site


@click.command("models")
@click.option("--pages", type=Path, metavar="DIR", help="Write each model's page there.")
@click.option("--test", is_flag=True, help="Run the worked examples, and exit 1 on a mismatch.")
@options.site_options
def command(test: bool, **flags: Any) -> None:
    """List the models, test them against their examples, or write their pages as Markdown."""
    site = Site(options.settings_from(flags))
    models = site.models.values()
    if folder := site.settings.pages:
        make_folder(folder)
        for model in models:
            write_file(folder / f"{model.id}.md", model_page(model))
    if not test:
        for model in models:
            click.echo(f"{model.id:<17} {model.version:<11} {model.definition.title}")
    elif not _examples_hold(models):
        raise SystemExit(1)


def _examples_hold(models: Iterable[Model]) -> bool:
    """Prints a line for each model, and under it the examples that it gets wrong."""
    all_hold = True
    for model in models:
        wrong, count = mismatches(model), len(model.definition.examples)
        if wrong:
            all_hold, result = False, f"FAILED {len(wrong)} of {count} examples in {model.path}"
        elif count:
            result = f"passed {count} of {count} examples"
        elif model.extension and model.extension.changes_score:
            result = "no examples: the built-in's do not apply, as the score or its inputs changed"
        else:
            result = "no examples"
        click.echo(f"{model.id:<17} {result}")
        for example, expected, got in wrong:
            click.echo(f"  {example}\n    expected: {expected}\n    got:      {got}")
    return all_hold
