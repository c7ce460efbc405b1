"""Reads definition files into models."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from cds.core.errors import UserError
from cds.core.toml_files import explain, read_toml
from cds.models.checks import first_fault
from cds.models.definition import Definition
from cds.models.model import Model
from cds.models.site import bind
from cds.terminology.folders import site_files
from cds.terminology.index import Terminology

BUILT_IN = Path(__file__).parent / "definitions"
ALL_MODELS = "all-models"


def _with_our_concepts(content: Any, terminology: Terminology) -> Any:
    """A built-in definition, following any concept whose name a site has taken."""
    if isinstance(content, dict):
        return {key: _with_our_concepts(value, terminology) for key, value in content.items()}
    if isinstance(content, list):
        return [_with_our_concepts(value, terminology) for value in content]
    return terminology.built_in(content) if isinstance(content, str) else content


def read_definition(path: Path, terminology: Terminology) -> Definition:
    content = read_toml(path)
    if path.parent == BUILT_IN:
        content = _with_our_concepts(content, terminology)
    try:
        definition = Definition.model_validate(content)
    except ValidationError as error:
        raise UserError(f"{path}: {explain(error)}") from error
    if definition.id == ALL_MODELS:
        raise UserError(f"{path}: id: '{ALL_MODELS}' names the service that runs every model")
    if fault := first_fault(definition, terminology):
        raise UserError(f"{path}: {fault}")
    return definition


def load_models(
    terminology: Terminology,
    site: Mapping[str, Mapping[str, float]],
    folders: Sequence[Path] = (),
    disabled: Collection[str] = (),
) -> dict[str, Model]:
    """`site` holds each model's site settings, under its id; `folders`, the site's definitions."""
    found = _read_all(sorted(BUILT_IN.glob("*.toml")), terminology)
    found |= _read_all(site_files(folders, [".toml"]), terminology)
    if unknown := sorted(site.keys() - found.keys()):
        raise UserError(f"settings: site.{unknown[0]}: there is no such model")
    if unknown := sorted(set(disabled) - found.keys()):
        raise UserError(
            f"disable: there is no model '{unknown[0]}' (there are: {', '.join(found)})"
        )
    models: dict[str, Model] = {}
    topics: dict[str, str] = {}
    for name, (path, definition) in found.items():
        if name in disabled:
            continue
        # An EHR remembers overrides against a card's topic code, which has no hyphens.
        if (other := topics.setdefault(name.replace("-", ""), name)) != name:
            raise UserError(f"{path}: id: '{name}' differs from '{other}' only in its hyphens")
        models[name] = bind_model(path, definition, terminology, site.get(name, {}))
    for name, (path, definition) in found.items():
        deference = definition.question and definition.question.muted_by
        if deference and deference.model not in found.keys() - {name}:
            raise UserError(
                f"{path}: question.muted_by: there is no other model '{deference.model}'"
            )
    if not models:
        raise UserError("disable: every model is switched off, so nothing could be assessed")
    return models


def _read_all(paths: list[Path], terminology: Terminology) -> dict[str, tuple[Path, Definition]]:
    found: dict[str, tuple[Path, Definition]] = {}
    for path in paths:
        definition = read_definition(path, terminology)
        if definition.id in found:
            first = found[definition.id][0]
            raise UserError(f"{path}: id: '{definition.id}' is defined in {first} too")
        found[definition.id] = path, definition
    return found


def bind_model(
    path: Path, definition: Definition, terminology: Terminology, settings: Mapping[str, float]
) -> Model:
    try:
        bound = bind(definition, settings)
    except ValueError as error:
        raise UserError(f"settings: site.{definition.id}: {error}") from error
    digest = hashlib.sha256(bound.model_dump_json().encode()).hexdigest()[:8]
    try:
        return Model(bound, terminology, f"{definition.version}+{digest}", definition)
    except KeyError as error:
        raise UserError(f"{path}: score: the `typical` values have no code for {error}") from error
    except (ValueError, ArithmeticError) as error:
        raise UserError(f"{path}: score: {error}") from error
