"""Loads the built-in mapping files and a site's own, and checks them against each other."""

import hashlib
import json
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from cds.core.errors import UserError
from cds.core.toml_files import explain, read_toml
from cds.terminology.index import Terminology
from cds.terminology.schema import MappingFile

# A wheel carries the folder inside the package; a checkout keeps it beside the package.
_PACKAGE = Path(__file__).parents[1]
BUILT_IN = (_PACKAGE if (_PACKAGE / "mappings").is_dir() else _PACKAGE.parent) / "mappings"


def load_terminology(folders: Sequence[Path] = ()) -> Terminology:
    """`folders` hold a site's own mapping files."""
    merged: dict[str, Any] = {}
    for path in sorted(BUILT_IN.glob("*.toml")):
        for section, content in read_toml(path).items():
            merged.setdefault(section, {}).update(content)
    try:
        file = MappingFile.model_validate(merged)
    except ValidationError as error:
        raise UserError(f"{BUILT_IN}: {explain(error)}") from error
    _check_references(file, {name: f"{BUILT_IN}: concepts.{name}" for name in file.concepts})
    return _with_site_files(file, folders) if folders else Terminology(file, _version(merged))


def _version(content: dict[str, Any]) -> str:
    """The `mappings_version` of an assessment, which changes whenever any mapping does."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def _with_site_files(file: MappingFile, folders: Sequence[Path]) -> Terminology:
    # Imported here, so that a site with no files of its own starts sooner.
    from cds.core.folders import site_files
    from cds.terminology.additions import Merge
    from cds.terminology.reserved import Reserved
    from cds.terminology.site_files import SiteToml, read_concept_map, read_csv

    readers = {".csv": read_csv, ".tsv": read_csv, ".json": read_concept_map}
    paths = site_files(folders, (".toml", *readers))
    tomls = {path: SiteToml(path) for path in paths if path.suffix.lower() == ".toml"}
    reserved = Reserved(file)
    for toml in tomls.values():
        toml.define(file, reserved)
    _check_references(file, {name: t.place(name) for t in tomls.values() for name in t.defined})
    base = Terminology(file, version="")
    merge = Merge(base, reserved)
    for path in paths:
        if path in tomls:
            additions = tomls[path].additions(file)
        else:
            additions = readers[path.suffix.lower()](path, base)
        for addition in additions:
            merge.add(addition)
    content = merge.file.model_dump(mode="json", exclude_defaults=True)
    terminology = Terminology(merge.file, _version(content))
    merge.check_answers(terminology)
    return terminology


def _check_references(file: MappingFile, places: dict[str, str]) -> None:
    """`places` says where each of the concepts to check is defined."""
    needs = {}
    for name, place in places.items():
        entry = file.concepts[name]
        share = (entry.share.percent, entry.share.of) if entry.share else ()
        inherited = [entry.answers_from] if entry.answers_from else []
        needs[name] = [
            *entry.includes, *entry.also, *entry.panels, *entry.donor_results, *share, *inherited
        ]  # fmt: skip
        if unknown := [other for other in needs[name] if other not in file.concepts]:
            raise UserError(f"{place}: there is no concept '{unknown[0]}'")
        if entry.from_plan:
            structure = file.concepts.get(entry.from_plan.structure)
            if structure is None or structure.kind != "structure":
                raise UserError(f"{place}: there is no structure '{entry.from_plan.structure}'")
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        loop = error.args[1]
        cause = f"concepts refer to each other in a loop: {' -> '.join(loop)}"
        raise UserError(f"{places[loop[0]]}: {cause}") from error
