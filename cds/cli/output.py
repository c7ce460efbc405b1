"""Where commands' text goes: to a file or to the terminal."""

from pathlib import Path

import click
import msgspec

from cds.core.errors import file_errors


def write_or_print(text: str, out: Path | None) -> None:
    if out is None:
        click.echo(text, nl=False)
        return
    with file_errors(out):
        out.write_text(text, encoding="utf-8")


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def printable(line: str) -> str:
    """Chart text must not reach the terminal as control codes."""
    return "".join(filter(str.isprintable, line))


def warn(line: str) -> None:
    click.echo(printable(line), err=True)
