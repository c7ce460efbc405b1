"""Merges a site's file that says `extend = "ID"` into the built-in definition of that id.

It works on the TOML as read, before any schema, by these rules:

1. `remove` lists the keys to take out of the built-in, such as `"actions.weekly-test"`.
2. Tables merge key by key, at any depth. A table with another `kind` replaces the built-in's.
3. An action or a stage merges into the one with the same `id`, or else is added.
4. Notices, exclusions and examples are added to the built-in's.
5. Any other value, lists included, replaces the built-in's.
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple, TypeAlias

Table: TypeAlias = dict[str, Any]

_MERGED_BY_ID = ("actions", "score.stages")
_ADDED_TO = ("notices", "exclusions", "examples")
_CHANGED_HERE = "This site has changed the published score."


class ModelExtension(NamedTuple):
    """What a site's file did to the built-in definition, for the model's page."""

    of: str
    changed: list[str]
    removed: list[str]
    changes_score: bool
    """If so, the built-in's examples and its tiers' meanings are dropped."""


def extended(built_in: Table, own: Table) -> tuple[Table, ModelExtension]:
    """The whole definition. Raises ValueError, whose message starts with the key at fault."""
    changes = {key: value for key, value in own.items() if key not in ("extend", "remove")}
    removed = own.get("remove", [])
    if not (isinstance(removed, list) and all(isinstance(path, str) for path in removed)):
        raise ValueError('remove: it must be a list of keys, such as ["actions.ID"]')
    kept = deepcopy(built_in)
    for path in removed:
        _remove(kept, path)
    _forget_baselines(kept, _merged(kept, changes, "").get("inputs", {}))
    _forget_actions(kept, _action_ids(built_in) - _action_ids(_merged(kept, changes, "")))
    changes_score = _scoring(_merged(kept, changes, "")) != _scoring(built_in)
    if changes_score:
        _forget_claims(kept, changes)
    if changes.get("id", built_in["id"]) != built_in["id"]:
        _tell_apart(kept, changes["id"])
    whole = _merged(kept, changes, "")
    _order_tiers(whole, kept, changes)
    changed = [path for path in _paths(changes, "") if path != "id"]
    return whole, ModelExtension(built_in["id"], changed, removed, changes_score)


def name_of(item: Any) -> str | None:
    """What `remove` and error messages call a table in a list: its id, concept or name."""
    if not isinstance(item, dict):
        return None
    return next((item[key] for key in ("id", "concept", "name") if key in item), None)


def _remove(table: Table, path: str) -> None:
    """Several notices or exclusions can share a concept, and then all of them go."""
    *steps, last = path.split(".")
    holders: list[Any] = [table]
    for step in steps:
        holders = [child for holder in holders for child in _children(holder, step)]
    holders = [holder for holder in holders if _children(holder, last)]
    if not holders:
        raise ValueError(f"remove: the built-in model has no '{path}'")
    for holder in holders:
        if isinstance(holder, dict):
            del holder[last]
        else:
            holder[:] = [item for item in holder if name_of(item) != last]


def _children(holder: Any, name: str) -> list[Any]:
    if isinstance(holder, list):
        return [item for item in holder if name_of(item) == name]
    return [holder[name]] if isinstance(holder, dict) and name in holder else []


def _merged(base: Table, changes: Table, prefix: str) -> Table:
    if "kind" in base and changes.get("kind", base["kind"]) != base["kind"]:
        return changes
    merged = dict(base)
    for key, new in changes.items():
        old, path = base.get(key), prefix + key
        if isinstance(old, dict) and isinstance(new, dict):
            merged[key] = _merged(old, new, f"{path}.")
        elif path in _MERGED_BY_ID:
            merged[key] = _merged_by_id(old or [], _tables(new, path), path)
        elif path in _ADDED_TO:
            merged[key] = [*(old or []), *_tables(new, path)]
        else:
            merged[key] = new
    return merged


def _tables(value: Any, path: str) -> list[Table]:
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        raise ValueError(f"{path}: it must be a list of tables, each under [[{path}]]")
    if not value:
        raise ValueError(f'{path}: an empty list changes nothing; use remove = ["{path}"]')
    return value


def _merged_by_id(base: list[Table], changes: list[Table], path: str) -> list[Table]:
    by_id = {name_of(item): item for item in base}
    ids = [item.get("id") for item in changes]
    for name, item in zip(ids, changes, strict=True):
        if not isinstance(name, str):
            raise ValueError(f"{path}: each needs the `id` of the one that it changes or adds")
        if ids.count(name) > 1:
            raise ValueError(f"{path}: '{name}' is given twice")
        by_id[name] = _merged(by_id.get(name, {}), item, f"{path}.{name}.")
    return list(by_id.values())


def _order_tiers(whole: Table, kept: Table, changes: Table) -> None:
    """The last tier is the one that warns, so a new tier must not simply land at the end."""
    own, inherited = changes.get("tiers"), kept.get("tiers", {})
    if not isinstance(own, dict) or own.keys() <= inherited.keys():
        return
    if unplaced := [name for name in inherited if name not in own]:
        raise ValueError(
            f"tiers: the built-in model has no tier '{min(own.keys() - inherited.keys())}'; "
            "to add a tier, list them all from the lowest risk up "
            f"(an empty [tiers.{unplaced[0]}] will do)"
        )
    whole["tiers"] = {name: whole["tiers"][name] for name in own}


def _action_ids(definition: Table) -> set[str | None]:
    return {name_of(action) for action in definition.get("actions", [])}


def _forget_baselines(kept: Table, inputs: Any) -> None:
    """The built-in's baseline tests are no longer suggested for an input that the site removed."""
    for action in list(kept.get("actions", [])):
        if "baseline" in action and isinstance(inputs, dict):
            action["baseline"] = [name for name in action["baseline"] if name in inputs]
            if not action["baseline"]:
                kept["actions"].remove(action)


def _forget_actions(kept: Table, gone: set[str | None]) -> None:
    """The built-in's notices no longer withdraw or suggest an action that the site has removed."""
    for table in (*kept.get("notices", []), kept.get("after_outcome", {})):
        for key in ("withdraws", "suggests"):
            if key in table:
                table[key] = [name for name in table[key] if name not in gone]


def _forget_claims(kept: Table, changes: Table) -> None:
    """What the paper found in a tier, such as "25% within a year", is not true of another tier."""
    kept["examples"] = []
    for tier in kept.get("tiers", {}).values():
        tier["meaning"] = ""
    for stage in kept.get("score", {}).get("stages", []):
        stage["meaning"] = dict.fromkeys(stage.get("meaning", ()), "")
    evidence = kept.get("evidence", {})
    evidence.pop("figures", None)
    for key in ("line", "calibrated_line"):
        evidence[key] = f"{_CHANGED_HERE} {evidence.get(key, '')}".strip()
    kind = kept.get("score", {}).get("kind")
    if isinstance(score := changes.get("score"), dict) and score.get("kind", kind) != kind:
        evidence.pop("scale", None)


def _tell_apart(kept: Table, new_id: object) -> None:
    """A model that is added beside the built-in must not have the same name on a card."""
    for table, key in ((kept, "title"), (kept, "short_title"), (kept.get("question", {}), "name")):
        if key in table:
            table[key] = f"{table[key]} ({new_id})"


def _scoring(definition: Table) -> Any:
    """The parts of a definition that decide what its examples score."""
    return definition.get("score"), _without_windows(definition.get("inputs"))


def _without_windows(inputs: Any) -> Any:
    """An example's values are placed inside each window, so windows and labels do not matter."""
    if not isinstance(inputs, dict):
        return inputs
    return {k: _without_windows(v) for k, v in inputs.items() if k not in ("days", "label")}


def _paths(changes: Table, prefix: str) -> Iterator[str]:
    """The dotted path of each value that the site's file gives."""
    for key, value in changes.items():
        path = prefix + key
        if isinstance(value, dict):
            yield from _paths(value, f"{path}.")
        elif path in _MERGED_BY_ID + _ADDED_TO and isinstance(value, list):
            yield from (f"{path}.{name_of(item)}" for item in value)
        else:
            yield path
