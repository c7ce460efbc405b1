"""Reads the built-in definition files and a site's own, and makes models of them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from cds.core.errors import UserError
from cds.core.folders import site_files
from cds.core.toml_files import explain, read_toml
from cds.models.checks import first_mistake
from cds.models.definition import Definition
from cds.models.extension import ModelExtension, Table, extended, name_of
from cds.models.model import Model
from cds.models.site_settings import bind
from cds.terminology.index import Terminology

BUILT_IN = Path(__file__).parent / "definitions"
ALL_MODELS = "all-models"
ORDER_REVIEW = "order-review"


class _DefinitionFile(NamedTuple):
    path: Path
    definition: Definition
    extension: ModelExtension | None


def load_models(
    terminology: Terminology,
    site: Mapping[str, Mapping[str, float]],
    folders: Sequence[Path] = (),
    disabled: Collection[str] = (),
) -> dict[str, Model]:
    """`site` holds each model's settings under its id. `folders` hold the site's definitions."""
    files = _read_all(_built_in_paths().values(), terminology)
    files |= _read_all(site_files(folders, [".toml"]), terminology)
    if unknown := sorted(site.keys() - files.keys()):
        raise UserError(f"settings: site.{unknown[0]}: there is no such model")
    if unknown := sorted(set(disabled) - files.keys()):
        raise UserError(
            f"disable: there is no model '{unknown[0]}' (there are: {', '.join(files)})"
        )
    enabled = {name: file for name, file in files.items() if name not in disabled}
    if not enabled:
        raise UserError("disable: every model is switched off, so nothing could be assessed")
    _check_topics(enabled)
    _check_muting(files)
    return {
        name: bind_model(path, definition, terminology, site.get(name, {}), extension)
        for name, (path, definition, extension) in enabled.items()
    }


def shadowing_copies(models: Iterable[Model]) -> list[str]:
    """A warning for each site file that replaces a built-in model without extending it."""
    built_in = _built_in_paths()
    return [
        f"{model.path} is a full copy that replaces the built-in model {model.id}, so it will miss "
        f'our later fixes. To keep them, write `extend = "{model.id}"` and give only the keys that '
        "differ. If `cds calibrate` or `cds fit` wrote it, run that again after each upgrade."
        for model in models
        if built_in.get(model.id, model.path) != model.path and model.extension is None
    ]


def read_definition(path: Path, terminology: Terminology) -> Definition:
    return _read(path, terminology).definition


def bind_model(
    path: Path,
    definition: Definition,
    terminology: Terminology,
    settings: Mapping[str, float],
    extension: ModelExtension | None = None,
) -> Model:
    """The model of a definition that was read from `path`, with the site's settings for it."""
    try:
        bound = bind(definition, settings)
    except ValueError as error:
        raise UserError(f"settings: site.{definition.id}: {error}") from error
    try:
        model = Model(bound, definition, terminology, path, extension)
    except KeyError as error:
        raise UserError(f"{path}: score: the `typical` values have no code for {error}") from error
    except (ValueError, ArithmeticError) as error:
        raise UserError(f"{path}: score: {error}") from error
    # An example names slots, which only a model knows.
    for example in definition.examples:
        if mistake := next(example.mistakes(model.as_written), None):
            raise UserError(f"{path}: {mistake}")
    return model


def _built_in_paths() -> dict[str, Path]:
    """By id, which is each file's name."""
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}


def _read_all(paths: Iterable[Path], terminology: Terminology) -> dict[str, _DefinitionFile]:
    files: dict[str, _DefinitionFile] = {}
    for path in paths:
        file = _read(path, terminology)
        name = file.definition.id
        if name in files:
            raise UserError(f"{path}: id: '{name}' is defined in {files[name].path} too")
        files[name] = file
    return files


def _read(path: Path, terminology: Terminology) -> _DefinitionFile:
    content, extension = _content(path, terminology), None
    if "extend" in content:
        content, extension = _with_built_in(path, content, terminology)
    try:
        definition = Definition.model_validate(content)
    except ValidationError as error:
        hint = _list_item(content, error) + _new_input(error) if extension else ""
        raise UserError(f"{path}: {explain(error)}{hint}") from error
    if definition.id == ALL_MODELS:
        raise UserError(f"{path}: id: '{ALL_MODELS}' names the service that runs every model")
    if definition.id == ORDER_REVIEW:
        raise UserError(f"{path}: id: '{ORDER_REVIEW}' names the service that answers at signing")
    mistake = first_mistake(definition, terminology)
    if extension:
        # Merging can put tiers in an order that the site's file does not show.
        mistake = mistake or next(definition.score.misordered_tiers(definition), None)
    if mistake:
        raise UserError(f"{path}: {mistake}")
    return _DefinitionFile(path, definition, extension)


def _content(path: Path, terminology: Terminology) -> Table:
    content = read_toml(path)
    if path.parent == BUILT_IN:
        content = _with_our_concepts(content, terminology)
    return content


def _with_our_concepts(content: Any, terminology: Terminology) -> Any:
    """Where a site has taken the name of one of our concepts, a built-in model still means ours."""
    if isinstance(content, dict):
        return {key: _with_our_concepts(value, terminology) for key, value in content.items()}
    if isinstance(content, list):
        return [_with_our_concepts(value, terminology) for value in content]
    return terminology.built_in(content) if isinstance(content, str) else content


def _with_built_in(
    path: Path, own: Table, terminology: Terminology
) -> tuple[Table, ModelExtension]:
    name, built_in = str(own["extend"]), _built_in_paths()
    if name not in built_in:
        known = ", ".join(built_in)
        raise UserError(f"{path}: extend: there is no built-in model '{name}' (there are: {known})")
    try:
        return extended(_content(built_in[name], terminology), own)
    except ValueError as error:
        raise UserError(f"{path}: {error}") from error


def _list_item(content: Table, error: ValidationError) -> str:
    """Names the item at fault. Its number alone misleads, as it counts the built-in's items too."""
    place: list[str] = []
    held: Any = content
    for step in error.errors()[0]["loc"]:
        place.append(str(step))
        if isinstance(step, int) and isinstance(held, list) and step < len(held):
            name = name_of(held[step])
            return f" ({'.'.join(place)} is '{name}')" if name else ""
        if isinstance(held, dict):
            # The place also holds a table's `kind`, which is not a key of the table.
            held = held.get(step, held)
    return ""


def _new_input(error: ValidationError) -> str:
    """A misspelt input is taken for a new one, which then lacks the keys that every input needs."""
    first = error.errors()[0]
    if first["type"] == "missing" and first["loc"][0] == "inputs":
        return f" (the built-in model has no input '{first['loc'][1]}', so this adds one)"
    return ""


def _check_topics(files: Mapping[str, _DefinitionFile]) -> None:
    """An EHR remembers overrides against a card's topic code, which is the id without hyphens."""
    topics: dict[str, str] = {}
    for name, file in files.items():
        if (other := topics.setdefault(name.replace("-", ""), name)) != name:
            raise UserError(f"{file.path}: id: '{name}' differs from '{other}' only in its hyphens")


def _check_muting(files: Mapping[str, _DefinitionFile]) -> None:
    for name, (path, definition, _) in files.items():
        muted_by = definition.question and definition.question.muted_by
        if muted_by and muted_by.model not in files.keys() - {name}:
            raise UserError(
                f"{path}: question.muted_by: there is no other model '{muted_by.model}'"
            )
