"""Says which concepts an unmapped code's names look like. A person decides whether they are."""

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import combinations

from cds.terminology.dimensions import dimension, has_factor
from cds.terminology.index import Concept, Terminology
from cds.terminology.names import load_names, words_of
from cds.terminology.units import plain_spelling

# A LOINC name has a property in brackets and a method after "by". SNOMED's ends with a tag.
_PROPERTY = re.compile(r"\[[^][]*\]")
_METHOD = re.compile(r" by .*")
_SEMANTIC_TAG = re.compile(r"\((disorder|finding|procedure|observable entity|product|substance)\)")
_LOINC_NAME = re.compile(r"\] in ")
_YEARS = ("a", "y", "yr", "yrs", "year")
_COUNT_LABELS = ("1", "#", "count", "score", "point", "points", "pts")
_LOINC_CODE = re.compile(r"\d+-\d")
# A shorter word, or one with a digit, may be only a laboratory's mnemonic.
_REAL_WORD = re.compile(r"[^\W\d_]{4,}")


class _Naming:
    """The names of one concept. A name's *core* is its words, less those that change nothing."""

    def __init__(self, concept: Concept) -> None:
        lists, self.concept = load_names(), concept
        self._is_test = concept.is_result or concept.entry.kind == "list"
        neutral = lists.neutral_in_tests if self._is_test else lists.neutral_in_events
        self._neutral = neutral | lists.joining
        # An event's id can be an abbreviation of something else too: MCL is also a knee ligament.
        short = [concept.entry.title, *lists.names.get(concept.id, ())]
        short += [concept.id] if self._is_test else []
        displays = [name for codes in concept.entry.codes.values() for name in codes.values()]
        # A short name needs all its words: "B symptoms" is not "symptoms".
        self._names = {(self._core(name), words_of(name) - lists.joining) for name in short}
        self._names |= {(self._core(name), self._core(name)) for name in displays}
        self._vocabulary = words_of(" ".join([*short, *displays]))
        self._properties = set(_PROPERTY.findall(" ".join(concept.codes.values()).lower()))
        self._other = lists.other - self._vocabulary
        self._other_here = lists.other_for.get(concept.id, frozenset())

    def _core(self, name: str) -> frozenset[str]:
        text = _SEMANTIC_TAG.sub(" ", _PROPERTY.sub(" ", name.lower()))
        return words_of(_METHOD.sub("", text) if self._is_test else text) - self._neutral

    def is_named(self, name: str) -> bool:
        core, words = self._core(name), words_of(name)
        used = (own for own, needed in self._names if own <= core and needed <= words)
        return bool(core) and core == frozenset().union(*used)

    def is_contradicted(self, name: str) -> bool:
        if not words_of(name).isdisjoint(self._other | self._other_here):
            return True
        if self._is_test and not self._properties.issuperset(_PROPERTY.findall(name.lower())):
            return True
        core = self._core(name)
        says_something = core & self._vocabulary or any(map(_REAL_WORD.fullmatch, core))
        return bool(says_something) and not self.is_named(name)

    def can_be_in(self, panel: str) -> bool:
        return words_of(panel).isdisjoint(self._other)


class Lookalikes:
    """A code fits when a concept's own names account for every word of one of its names, and none
    of its other names says anything else.

    So `AST (SGOT)` is AST, while `albumin/globulin` and `hemoglobin A1c` are nothing.
    """

    def __init__(self, concepts: Iterable[Concept], unit_words: Mapping[str, str] = {}) -> None:
        self._namings = list(map(_Naming, concepts))
        self._unit_words = unit_words

    def find(
        self, resource_type: str, names: Collection[str], unit: str, panel: str = ""
    ) -> list[Concept]:
        """`panel` is the wording of the Observation, for one of its components."""
        return [
            naming.concept
            for naming in self._namings
            if resource_type in (naming.concept.resource_types or ("Observation",))
            and any(map(naming.is_named, names))
            and not any(map(naming.is_contradicted, names))
            and naming.can_be_in(panel)
            and self._can_have(naming.concept, unit)
        ]

    def _can_have(self, concept: Concept, unit: str) -> bool:
        if not unit or concept.units.find(unit):
            return True
        if concept.entry.kind == "count":
            # A count's unit is never checked again, so an age in months would be read as years.
            spelling = plain_spelling(unit, self._unit_words)
            return spelling in (_YEARS if concept.entry.unit == "years" else _COUNT_LABELS)
        # The unit tells a count from a percentage. An unfamiliar one may just be the site's own.
        return (
            concept.entry.kind != "quantity"
            or dimension(unit, self._unit_words) is None
            or has_factor(unit, concept, self._unit_words)
        )


def narrowest(concepts: Collection[Concept]) -> list[Concept]:
    """Of the concepts that a code fits, those to map it to: none, if they are different things."""
    ids = {concept.id for concept in concepts}
    kept = [concept for concept in concepts if ids.isdisjoint(concept.entry.includes)]
    are_rivals = any(a.codes.keys().isdisjoint(b.codes) for a, b in combinations(kept, 2))
    return [] if are_rivals else kept


def is_published(terminology: Terminology, system: str, code: str) -> bool:
    """Whether a standard defines the code. athenahealth sends its own numbers as if LOINC's."""
    systems = terminology.systems
    is_loinc = systems.uri(system) == systems.uri("loinc")
    return systems.is_standard(system) and not (is_loinc and not _LOINC_CODE.fullmatch(code))


def is_official(display: str) -> bool:
    """Whether this has the form of LOINC's or SNOMED's full name, and not of a site's label."""
    return bool(_LOINC_NAME.search(display) or _SEMANTIC_TAG.search(display))
