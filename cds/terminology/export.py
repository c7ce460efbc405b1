"""Writes the terminology as FHIR: our own CodeSystems, and ValueSets of codes and of answers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from cds.terminology.index import ANSWER_SYSTEM, OWN_SYSTEMS, STRUCTURE_SYSTEM, Code, Terminology

Resource: TypeAlias = dict[str, Any]
_DEFINED_HERE = OWN_SYSTEMS | {STRUCTURE_SYSTEM: "structure"}


def fhir_resources(terminology: Terminology, notice: str) -> Iterator[Resource]:
    """`notice` holds the licence terms of the code systems that the ValueSets draw on."""
    sets: dict[str, tuple[str, dict[Code, str]]] = {}
    for name, concept in terminology.concepts.items():
        answers = {(ANSWER_SYSTEM, answer): title for answer, title in concept.answers.items()}
        for _, listed in terminology.answer_entries(name):
            answers |= terminology.systems.flatten(listed.codes)
        sets[name] = concept.entry.title, concept.codes
        sets[f"{name}.answers"] = f"{concept.entry.title}: answers", answers

    own: dict[Code, str] = {}
    for _, codes in sets.values():
        for code, display in codes.items():
            if code[0] in _DEFINED_HERE:
                # An answer's code is shared by questions that each word it in their own way.
                own[code] = code[1] if code[0] == ANSWER_SYSTEM else display
    for system, listed_codes in _by_system(own).items():
        name = _DEFINED_HERE[system]
        yield _header("CodeSystem", name, system, f"riskhooks {name} codes", terminology) | {
            "caseSensitive": system != STRUCTURE_SYSTEM,
            "content": "complete",
            "count": len(listed_codes),
            "concept": listed_codes,
        }
    for name, (title, codes) in sets.items():
        by_system = _by_system({code: own.get(code, display) for code, display in codes.items()})
        if include := [{"system": system, "concept": c} for system, c in by_system.items()]:
            header = _header("ValueSet", name, f"urn:riskhooks:valueset:{name}", title, terminology)
            yield header | {"copyright": notice, "compose": {"include": include}}


def _header(kind: str, name: str, url: str, title: str, terminology: Terminology) -> Resource:
    return {
        "resourceType": kind,
        "id": name,
        "url": url,
        "version": terminology.version,
        "name": "Riskhooks" + "".join(filter(str.isalnum, name.title())),
        "title": title,
        "status": "active",
    }


def _by_system(codes: Mapping[Code, str]) -> dict[str, list[dict[str, str]]]:
    grouped = defaultdict(list)
    for (system, code), display in sorted(codes.items()):
        grouped[system].append({"code": code} | ({"display": display} if display.strip() else {}))
    return grouped
