"""The `cds` command. Each subcommand is a module, imported only when it runs."""

import gc
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import click

from cds.core.errors import UserError
from cds.core.process import limit_thread_memory

_COMMANDS = {
    "alerts": "List alerts, and the records that cannot be read.",
    "audit": "Print who asked about whom, and what was answered.",
    "calibrate": "Fit a model's probabilities to local outcomes.",
    "demo": "Run the service and a mock EHR, with invented patients.",
    "demo-bundle": "Write the demo patients as a FHIR transaction Bundle.",
    "doctor": "Check the settings, store, keys and FHIR access.",
    "dosimetry": "Give the volumes and doses in a radiotherapy plan.",
    "epic-sheet": "Write a set-up sheet for Epic analysts.",
    "fit": "Fit a new model on another model's inputs.",
    "mappings": "List or export the terminology, or find what is unmapped.",
    "models": "List the models, test them, or write their pages.",
    "report": "Count the cards shown, accepted and overridden.",
    "score": "Assess the patients in FHIR Bundles.",
    "screen": "Assess every covered patient in a Bulk Data export.",
    "serve": "Run the CDS Hooks service.",
    "validate": "Check a model against local outcomes.",
    "watch": "Alert when a patient enters a firm high tier.",
}
"""Each command's line in `cds --help`, which then need not import them all."""


def _load(module: str) -> ModuleType:
    """Imports a command's module, and tells the garbage collector to ignore what that creates.

    Those objects live until the command ends. Walking them, during the import and again at exit,
    would take a third of a short command's time.
    """
    if module not in sys.modules:
        gc.disable()
        try:
            import_module(module)
            gc.freeze()
        finally:
            gc.enable()
    return sys.modules[module]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = f"cds.cli.{cmd_name.replace('-', '_')}"
        return _load(module).command if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        limit_thread_memory()
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands)
@click.version_option(package_name="riskhooks")
@click.option("--config", type=Path, envvar="CDS_CONFIG", metavar="FILE", help="A settings file.")
def main(config: Path | None) -> None:
    """Published prognostic models as CDS Hooks services. Research-grade: not a medical device."""
