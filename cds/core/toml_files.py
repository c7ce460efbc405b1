"""What definition files, mapping files and settings have in common: strict TOML."""

import io
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from cds.core.errors import UserError, file_errors
from cds.core.limits import MIB, TooLarge, weight

_LARGEST_TEXT = 32 * MIB
# Checking a parsed file against its schema takes several times the memory that parsing does.
_HEAVIEST_SETTINGS = 40 * MIB
_PER_TOML_KEY = 128


class Strict(BaseModel):
    """A table in which a misspelt key is an error rather than a silent default."""

    model_config = ConfigDict(extra="forbid", frozen=True)


def _check_settings(content: bytes) -> None:
    if weight(content) + content.count(b"=") * _PER_TOML_KEY > _HEAVIEST_SETTINGS:
        raise TooLarge("it is too large to read; split it into several files")


def read_text(path: Path, check: Callable[[bytes], None] = _check_settings) -> str:
    """`check` raises TooLarge for content that would take too much memory to parse."""
    try:
        with file_errors(path), path.open("rb") as file:
            content = file.read(_LARGEST_TEXT + 1)
        if len(content) > _LARGEST_TEXT:
            raise TooLarge(f"it is larger than {_LARGEST_TEXT // MIB} MiB")
        check(content)
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except TooLarge as error:
        raise UserError(f"{path}: {error}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"{path}: not valid TOML: {error}") from error


def explain(error: ValidationError) -> str:
    """The first fault's place and cause, without the offending value, which may be private."""
    fault = error.errors(include_url=False, include_context=False, include_input=False)[0]
    place = ".".join(str(step) for step in fault["loc"])
    cause = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        cause = "not a known key"
    return f"{place}: {cause}" if place else cause
