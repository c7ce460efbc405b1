"""Reads a site's mappings in our own format, which alone can define concepts and systems."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from cds.core.errors import UserError
from cds.core.toml_files import Strict, explain, read_toml
from cds.terminology.additions import Addition, Meaning, NewCode, NewUnit, NewWord, no_such
from cds.terminology.index import PATIENT, Systems
from cds.terminology.reserved import Reserved, can_join, joined
from cds.terminology.schema import Codes, ConceptEntry, Factor, MappingFile, Searches, SystemEntry

S = TypeVar("S", bound=Strict)
_ID = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")


class _Names(Strict):
    codes: Codes = {}
    words: list[str] = []


class _Extension(_Names):
    units: dict[str, Factor] = {}
    cased_units: dict[str, Factor] = {}
    answers: dict[str, _Names] = {}
    order_as: tuple[str, str] | None = None


class _SiteFile(Strict):
    searches: Searches = Searches()
    systems: dict[str, SystemEntry] = {}
    concepts: dict[str, dict[str, Any]] = {}


def _parse(form: type[S], content: dict[str, Any], place: str) -> S:
    try:
        return form.model_validate(content)
    except ValidationError as error:
        raise UserError(f"{place}: {explain(error)}") from error


class SiteToml:
    """Read in two steps, so that any file can add to a concept that another defines."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._content = _parse(_SiteFile, read_toml(path), str(path))
        self.defined: list[str] = []

    def define(self, file: MappingFile, reserved: Reserved) -> None:
        """Puts the new systems and concepts into `file`, and what searches go without."""
        file.searches.without.extend(self._content.searches.without)
        for name, system in self._content.systems.items():
            self._define_system(file, name, system, reserved)
        for name, table in self._content.concepts.items():
            if "kind" not in table:
                continue
            if name not in file.concepts:
                if name == PATIENT or not _ID.fullmatch(name):
                    cause = f"an id is lower-case words joined by hyphens, and not '{PATIENT}'"
                    raise UserError(f"{self.place(name)}: {cause}")
                file.concepts[name] = _parse(ConceptEntry, table, self.place(name))
                self.defined.append(name)
            elif "title" in table and reserved.is_open_name(name):
                own, ours = _parse(ConceptEntry, table, self.place(name)), file.concepts[name]
                moved = reserved.set_aside(name)
                file.concepts[name] = joined(own, ours, moved) if can_join(own, ours) else own
                self.defined.append(name)

    def place(self, name: str) -> str:
        return f"{self._path}: concepts.{name}"

    def _define_system(
        self, file: MappingFile, name: str, system: SystemEntry, reserved: Reserved
    ) -> None:
        systems, is_open = Systems(file), reserved.is_open_spelling(system.uri)
        if is_open:
            system = system.model_copy(update={"uri": systems.uri(system.uri)})
        for alias in (name, *system.aliases):
            if reserved.is_open_spelling(alias) and systems.uri(alias) != system.uri:
                reserved.release_system(alias)
        systems = Systems(file)
        for alias in (name, system.uri, *system.aliases):
            if systems.uri(alias) not in (system.uri, alias) or (
                alias != system.uri and any(alias == e.uri for e in file.systems.values())
            ):
                meant = systems.uri(alias)
                raise UserError(f"{self._path}: systems.{name}: {alias!r} already means {meant}")
        same = next((n for n, entry in file.systems.items() if entry.uri == system.uri), None)
        if same is None:
            file.systems[name] = system.model_copy(update={"local": True})
        else:
            known = file.systems[same]
            aliases = [*known.aliases, name, *system.aliases]
            family = known.family or (system.family if is_open else None)
            searched_as = [*known.searched_as, *system.searched_as]
            changes = {"aliases": aliases, "family": family, "searched_as": searched_as}
            file.systems[same] = known.model_copy(update=changes)

    def additions(self, file: MappingFile) -> Iterator[Addition]:
        for name, table in self._content.concepts.items():
            place = self.place(name)
            if name not in file.concepts:
                cause = no_such("concept", name, file.concepts)
                raise UserError(f"{place}: {cause}; a new one needs a `kind` and a `title`")
            entry, keys = file.concepts[name], _Extension.model_fields
            current = entry.model_dump(mode="json")
            for key in table.keys() & current.keys() - keys.keys():
                if table[key] != current[key] and name not in self.defined:
                    cause = f"the concept exists, and a site can only add {', '.join(keys)}"
                    raise UserError(f"{place}.{key}: {cause}")
            added = {k: v for k, v in table.items() if k in keys or k not in current}
            if name in self.defined:  # Its codes and units get the same checks as any others.
                added["answers"] = {
                    answer: listed.model_dump(include={"codes", "words"})
                    for answer, listed in entry.answers.items()
                }
            yield from _additions(place, name, _parse(_Extension, added, place))


def _additions(place: str, name: str, added: _Extension) -> Iterator[Addition]:
    yield from _names(place, Meaning(name), added)
    for answer, names in added.answers.items():
        yield from _names(f"{place}.answers.{answer}", Meaning(name, answer), names)
    for unit, factor in added.units.items():
        yield NewUnit(f"{place}.units", name, unit, factor)
    for unit, factor in added.cased_units.items():
        yield NewUnit(f"{place}.cased_units", name, unit, factor, is_cased=True)
    if added.order_as:
        yield NewCode(f"{place}.order_as", (Meaning(name),), *added.order_as, is_written=True)


def _names(place: str, meaning: Meaning, names: _Names) -> Iterator[Addition]:
    for system, codes in names.codes.items():
        for code, display in codes.items():
            yield NewCode(f"{place}.codes", (meaning,), system, code, display)
    for word in names.words:
        yield NewWord(f"{place}.words", meaning, word)
