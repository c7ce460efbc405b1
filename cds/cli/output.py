"""Where commands' text goes: to a file or to the terminal."""

from pathlib import Path

import click
import msgspec

from cds.core.file_io import printable, write_file

INCOMPLETE_EXIT = 3
"""The exit code when a file was written, but part of the input could not be used."""


def write_or_print(text: str, out: Path | None) -> None:
    if out is None:
        click.echo(text, nl=False)
    else:
        write_file(out, text)


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def warn(line: str) -> None:
    click.echo(printable(line), err=True)
