"""Reads the TOML of definitions, mappings and settings, and words what is wrong with it."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from cds.core.errors import UserError
from cds.core.file_io import read_text


def is_unset(value: object) -> bool:
    """For `exclude_if`, which keeps a newer key out of the version of a file that lacks it."""
    return not value


class Strict(BaseModel):
    """A table in which a misspelt key is an error rather than a silent default."""

    model_config = ConfigDict(extra="forbid", frozen=True)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UserError(f"{path}: not valid TOML: {error}") from error


def explain(error: ValidationError) -> str:
    """Words the first problem as `key: cause`, without the value, which may be private."""
    problem = error.errors(include_url=False, include_context=False, include_input=False)[0]
    place = ".".join(str(step) for step in problem["loc"])
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        cause = "not a known key"
    return f"{place}: {cause}" if place else cause
