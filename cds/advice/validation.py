"""Validates what we write as FHIR. Each resource type's classes are imported only when needed."""

from importlib import import_module
from typing import Any

from pydantic import ValidationError

from cds.core.toml_files import explain


class InvalidResource(ValueError):
    """The message gives the place and cause, but not the value."""


def check_resource(resource: dict[str, Any]) -> None:
    kind = resource["resourceType"]
    try:
        getattr(import_module(f"fhir.resources.R4B.{kind.lower()}"), kind).model_validate(resource)
    except ValidationError as error:
        raise InvalidResource(f"not a valid {kind}: {explain(error)}") from None
