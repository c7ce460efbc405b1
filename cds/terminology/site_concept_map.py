"""Reads a site's mappings from a FHIR R4 ConceptMap."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from cds.core.errors import UserError
from cds.core.toml_files import explain, read_text
from cds.terminology.additions import Addition, Meaning, NewCode, no_such
from cds.terminology.index import ANSWER_SYSTEM, INPUT_SYSTEM, ORDER_SYSTEM, Code, Terminology

_OURS = {INPUT_SYSTEM: "input", ANSWER_SYSTEM: "answer", ORDER_SYSTEM: "order"}


class _Target(BaseModel):
    code: str = ""
    equivalence: Literal[
        "equal", "equivalent", "relatedto", "wider", "subsumes",
        "narrower", "specializes", "inexact", "unmatched", "disjoint",
    ]  # fmt: skip
    depends_on: list[Any] = Field([], alias="dependsOn")
    product: list[Any] = []


class _Element(BaseModel):
    code: str = ""
    display: str | None = None
    target: list[_Target] = []


class _Group(BaseModel):
    source: str
    target: str = ""
    element: list[_Element]


class _ConceptMap(BaseModel):
    resource_type: Literal["ConceptMap"] = Field(alias="resourceType")
    status: str | None = None
    group: list[_Group]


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
                    yield from _addition(place, group, element, target, known, meanings)


def _addition(
    place: str,
    group: _Group,
    element: _Element,
    target: _Target,
    known: Terminology,
    meanings: dict[Code, list[Meaning]],
) -> Iterator[NewCode]:
    system, code = known.systems.uri(group.target), target.code.strip()
    if group.source in _OURS:
        raise UserError(f"{place}: the map runs backwards: the site's codes must be its source")
    if not (system and code):
        raise UserError(f"{place}: the target needs a code, and its group a target system")
    if system not in _OURS and not known.systems.is_standard(system):
        raise UserError(f"{place}: {no_such('target system', system, _OURS)}")
    if (system, code) not in meanings:
        if system in _OURS:
            ours = (listed for other, listed in meanings if other == system)
            raise UserError(f"{place}: {no_such(_OURS[system], code, ours)}")
        return  # A laboratory's whole dictionary holds many tests that no model uses.
    if target.depends_on or target.product:
        raise UserError(f"{place}: a mapping with dependsOn or product cannot be applied")
    found, display = tuple(meanings[system, code]), element.display or ""
    equals = None if system in _OURS else (system, code)
    yield NewCode(place, found, group.source, element.code, display, system == ORDER_SYSTEM, equals)


def _meanings(known: Terminology) -> dict[Code, list[Meaning]]:
    """Where each code is listed, which is where its local equivalent belongs too."""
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
