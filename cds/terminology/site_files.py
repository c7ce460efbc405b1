"""Reads a site's own mapping files, in CSV, FHIR ConceptMap or TOML, as lists of additions.

Each format can add codes to a concept. Only TOML can also define new concepts and code systems.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from cds.core.csv_files import Row, read_table
from cds.core.errors import UserError
from cds.core.file_io import read_text
from cds.core.toml_files import Strict, explain, read_toml
from cds.terminology.additions import (
    Addition,
    Meaning,
    NewCode,
    NewCodeUnit,
    NewNames,
    NewUnit,
    NewWord,
    no_such,
)
from cds.terminology.index import (
    ANSWER_SYSTEM,
    INPUT_SYSTEM,
    ORDER_SYSTEM,
    OWN_SYSTEMS,
    PATIENT,
    STRUCTURE_SYSTEM,
    Code,
    Systems,
    Terminology,
)
from cds.terminology.reserved import Reserved, can_join, joined
from cds.terminology.schema import Codes, ConceptEntry, Factor, MappingFile, Searches, SystemEntry

# CSV

COLUMNS = (
    "confirmed", "kind", "concept", "system", "code", "display", "unit", "factor", "answer", "word",
)  # fmt: skip
REMARKS = ("samples", "results", "patients", "seen_units", "note")
"""The columns that `cds mappings gaps` adds for its reader. Only `results` is read here."""

_NEEDED_COLUMN = {"code": "code", "order": "code", "unit": "unit", "answer": "answer"}
"""For each `kind` of row, the column that it must fill in."""
UNDECIDED = "decide"
"""What `cds mappings gaps` writes under `confirmed` where a plain yes would not be safe."""
_YES = ("yes", "y", "true", "1", "x")
_NO = ("", "no", "n", "false", "0", UNDECIDED)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_MANGLED = {
    "a date": re.compile(
        r"(\d{1,4}/\d\d?/\d{1,4}|\d{4}-\d\d-\d\d|\d\d?[.-]\d\d?[.-]\d{4})([ t][\d:]+( [ap]m)?)?"
        rf"|\d\d?[-/. ]+{_MONTH}([-/. ]+\d+)?|{_MONTH}[-/. ]+\d+(, \d+)?",
        re.IGNORECASE,
    ),
    "a number": re.compile(r"\d([.,]\d+)?e\+\d+|\d{1,3}(,\d{3})+|\d{4,}[.,]0+", re.IGNORECASE),
}


def read_csv(path: Path, known: Terminology) -> Iterator[Addition]:
    rows = read_table(path, ["concept"])
    columns = rows[0].cells if rows else {}
    # A misspelt or deleted `confirmed` column must not turn suggestions into mappings.
    for name in columns:
        if name not in COLUMNS + REMARKS and not name.startswith(("note", "comment", "remark")):
            allowed = ", ".join(COLUMNS)
            raise UserError(f"{path}: the column {name!r} is not one of {allowed} or note")
    if "seen_units" in columns and "confirmed" not in columns:
        raise UserError(f"{path}: these are suggestions, so they need their 'confirmed' column")
    for row in rows:
        confirmed = row.cells.get("confirmed", "yes").lower()
        if confirmed not in _YES + _NO:
            raise row.error(f"confirmed is {row['confirmed']!r}: write yes, no or nothing")
        if confirmed in _YES:
            yield from _row_additions(row, known)


def _check_row(row: Row) -> None:
    kind = row["kind"].lower()
    if kind and kind not in _NEEDED_COLUMN:
        raise row.error(f"kind is {row['kind']!r}: write {', '.join(_NEEDED_COLUMN)} or nothing")
    if kind and not row[_NEEDED_COLUMN[kind]]:
        raise row.error(f"a row of kind {kind} needs its {_NEEDED_COLUMN[kind]}")
    if not row["concept"]:
        raise row.error("the row names no concept")
    for column, partner in (("factor", "unit"), ("word", "answer")):
        if row[column] and not row[partner]:
            raise row.error(f"the row has a {column} but no {partner}")
    if not (row["code"] or row["word"]):
        _check_unit_row(row)


def _check_unit_row(row: Row) -> None:
    """A row with no code and no word can only add a unit."""
    if row["answer"]:
        raise row.error("the row has an answer but no code or word that stands for it")
    if row["system"]:
        raise row.error("the row has no code")
    if not row["unit"]:
        raise row.error("the row has no code, unit or word")


def _row_additions(row: Row, known: Terminology) -> Iterator[Addition]:
    _check_row(row)
    name, kind = row["concept"].lower(), row["kind"].lower()
    meaning = Meaning(name, row["answer"].lower() or None)
    if row["code"]:
        concept_kind = known.concepts[name].entry.kind if name in known.concepts else None
        is_written = kind == "order" or (concept_kind == "order" and not kind)
        usual_system = STRUCTURE_SYSTEM if concept_kind == "structure" else ""
        if cause := spreadsheet_damage(row["code"]):
            raise row.error(cause)
        code = row["system"] or usual_system, row["code"], row["display"]
        # `cds mappings gaps` fills in how many results had the code.
        is_seen = bool(re.match("[1-9]", row["results"]))
        yield NewCode(row.place, (meaning,), *code, is_written, is_seen=is_seen)
    if row["word"]:
        yield NewWord(row.place, meaning, row["word"])
    if row["unit"]:
        yield NewUnit(row.place, name, row["unit"], row.number("factor") if row["factor"] else None)
    if row["unit"] and row["code"] and not row["answer"]:
        yield NewCodeUnit(row.place, name, row["system"], row["code"], row["unit"])


def spreadsheet_damage(code: str) -> str:
    """Why a CSV file cannot be trusted with this code. It is empty if it can."""
    for form, pattern in _MANGLED.items():
        if pattern.fullmatch(code):
            return (
                f"the code {code!r} looks as if a spreadsheet turned it into {form}: format "
                "the column as text and enter it again (if it is right, map it in a TOML file)"
            )
    return ""


# ConceptMap


class _MapTarget(BaseModel):
    code: str = ""
    equivalence: Literal[
        "equal", "equivalent", "relatedto", "wider", "subsumes",
        "narrower", "specializes", "inexact", "unmatched", "disjoint",
    ]  # fmt: skip
    depends_on: list[Any] = Field([], alias="dependsOn")
    product: list[Any] = []


class _MapElement(BaseModel):
    code: str = ""
    display: str | None = None
    target: list[_MapTarget] = []


class _MapGroup(BaseModel):
    source: str
    target: str = ""
    element: list[_MapElement]


class _ConceptMap(BaseModel):
    resource_type: Literal["ConceptMap"] = Field(alias="resourceType")
    status: str | None = None
    group: list[_MapGroup]


def read_concept_map(path: Path, known: Terminology) -> Iterator[Addition]:
    try:
        concept_map = _ConceptMap.model_validate(json.loads(read_text(path)))
    except ValidationError as error:
        raise UserError(f"{path}: not an R4 ConceptMap: {explain(error)}") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not valid JSON: {error}") from error
    if concept_map.status == "retired":
        raise UserError(f"{path}: status: the ConceptMap is retired; take it out of the folder")
    meanings = _meanings(known)
    for g, group in enumerate(concept_map.group):
        for e, element in enumerate(group.element):
            for target in element.target:
                if target.equivalence in ("equal", "equivalent"):
                    place = f"{path}: group.{g}.element.{e}"
                    yield from _target_addition(place, group, element, target, known, meanings)


def _target_addition(
    place: str,
    group: _MapGroup,
    element: _MapElement,
    target: _MapTarget,
    known: Terminology,
    meanings: dict[Code, list[Meaning]],
) -> Iterator[NewCode]:
    system, code = known.systems.uri(group.target), target.code.strip()
    if group.source in OWN_SYSTEMS:
        raise UserError(f"{place}: the map runs backwards: the site's codes must be its source")
    if not (system and code):
        raise UserError(f"{place}: the target needs a code, and its group a target system")
    if system not in OWN_SYSTEMS and not known.systems.is_standard(system):
        raise UserError(f"{place}: {no_such('target system', system, OWN_SYSTEMS)}")
    if (system, code) not in meanings:
        if system in OWN_SYSTEMS:
            ours = (listed for other, listed in meanings if other == system)
            raise UserError(f"{place}: {no_such(OWN_SYSTEMS[system], code, ours)}")
        return  # A laboratory's whole dictionary holds many tests that no model uses.
    if target.depends_on or target.product:
        raise UserError(f"{place}: a mapping with dependsOn or product cannot be applied")
    found, display = tuple(meanings[system, code]), element.display or ""
    equals = None if system in OWN_SYSTEMS else (system, code)
    yield NewCode(place, found, group.source, element.code, display, system == ORDER_SYSTEM, equals)


def _meanings(known: Terminology) -> dict[Code, list[Meaning]]:
    """What each code that we know means. A site's code that is mapped to one means the same."""
    meanings: dict[Code, list[Meaning]] = defaultdict(list)
    for name, concept in known.concepts.items():
        entry = concept.entry
        is_order = entry.kind == "order" or entry.order_as
        meanings[ORDER_SYSTEM if is_order else INPUT_SYSTEM, name].append(Meaning(name))
        for code in known.systems.flatten(entry.codes):
            meanings[code].append(Meaning(name))
        for answer, listed in entry.answers.items():
            for code in (*known.systems.flatten(listed.codes), (ANSWER_SYSTEM, answer)):
                meanings[code].append(Meaning(name, answer))
    return meanings


# TOML

S = TypeVar("S", bound=Strict)
_ID = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")


class _CodesAndWords(Strict):
    codes: Codes = {}
    words: list[str] = []


class _AddedKeys(_CodesAndWords):
    names: list[str] = []
    filler: list[str] = []
    units: dict[str, Factor] = {}
    cased_units: dict[str, Factor] = {}
    code_units: Codes = {}
    answers: dict[str, _CodesAndWords] = {}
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
    """Call `define` on every file before `additions`, so that one can add to another's concept."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._content = _parse(_SiteFile, read_toml(path), str(path))
        self.defined: list[str] = []

    def define(self, file: MappingFile, reserved: Reserved) -> None:
        """Puts this file's new systems, new concepts and search settings into `file`."""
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
            sends = [*known.sends, *system.sends]
            changes = {"aliases": aliases, "family": family, "searched_as": searched_as}
            file.systems[same] = known.model_copy(update=changes | {"sends": sends})

    def additions(self, file: MappingFile) -> Iterator[Addition]:
        for name, table in self._content.concepts.items():
            place = self.place(name)
            if name not in file.concepts:
                cause = no_such("concept", name, file.concepts)
                raise UserError(f"{place}: {cause}; a new one needs a `kind` and a `title`")
            entry, keys = file.concepts[name], _AddedKeys.model_fields
            current = entry.model_dump(mode="json")
            for key in table.keys() & current.keys() - keys.keys():
                if table[key] != current[key] and name not in self.defined:
                    cause = f"the concept exists, and a site can only add {', '.join(keys)}"
                    raise UserError(f"{place}.{key}: {cause}")
            added = {k: v for k, v in table.items() if k in keys or k not in current}
            if name in self.defined:  # Its codes and units get the same checks as any others.
                added["names"] = added["filler"] = []  # It has these already.
                added["answers"] = {
                    answer: listed.model_dump(include={"codes", "words"})
                    for answer, listed in entry.answers.items()
                }
            yield from _concept_additions(place, name, _parse(_AddedKeys, added, place))


def _concept_additions(place: str, name: str, added: _AddedKeys) -> Iterator[Addition]:
    yield from _code_and_word_additions(place, Meaning(name), added)
    for answer, names in added.answers.items():
        yield from _code_and_word_additions(
            f"{place}.answers.{answer}", Meaning(name, answer), names
        )
    if added.names or added.filler:
        yield NewNames(place, name, added.names, added.filler)
    for unit, factor in added.units.items():
        yield NewUnit(f"{place}.units", name, unit, factor)
    for unit, factor in added.cased_units.items():
        yield NewUnit(f"{place}.cased_units", name, unit, factor, is_cased=True)
    for system, units in added.code_units.items():
        for code, unit in units.items():
            yield NewCode(f"{place}.code_units", (Meaning(name),), system, code)
            yield NewCodeUnit(f"{place}.code_units", name, system, code, unit)
    if added.order_as:
        yield NewCode(f"{place}.order_as", (Meaning(name),), *added.order_as, is_written=True)


def _code_and_word_additions(
    place: str, meaning: Meaning, names: _CodesAndWords
) -> Iterator[Addition]:
    for system, codes in names.codes.items():
        for code, display in codes.items():
            yield NewCode(f"{place}.codes", (meaning,), system, code, display)
    for word in names.words:
        yield NewWord(f"{place}.words", meaning, word)
