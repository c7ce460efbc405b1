"""Says which concept an unmapped code looks like, for `cds mappings gaps` to propose.

Nothing here maps anything: a person confirms each proposal. The rules are strict even so, since a
wrong proposal that is confirmed gives a wrong score. A name fits a concept when it holds all the
terms of one of the concept's names. Each of its other terms is then one of three things:

- harmless, as "serum" is for albumin;
- a sign of something else, as "urine" is, so that the name does not fit after all;
- unknown, so that the fit is in doubt and a person has to decide.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatch
from functools import cache
from itertools import combinations
from typing import NamedTuple

from cds.terminology.dimensions import dimension, has_factor, split_unit
from cds.terminology.index import GRADE_UNIT, Concept, Terminology
from cds.terminology.schema import Category
from cds.terminology.units import plain_spelling
from cds.terminology.vocabulary import (
    NameRule,
    Terms,
    allowed_terms,
    terms_of,
    terms_of_each,
    without_numbers,
    word_lists,
    words_of,
)

# A LOINC name has a property in brackets and a method after "by". SNOMED's ends with a tag.
_PROPERTY = re.compile(r"\[[^][]*\]")
_SEMANTIC_TAG = re.compile(r"\((disorder|finding|procedure|observable entity|product|substance)\)")
_LOINC_NAME = re.compile(r"\] in ")
_YEARS = ("a", "y", "yr", "yrs", "year")
_COUNT_LABELS = ("1", "#", "count", "score", "point", "points", "pts", "cycles", "courses")
_LOINC_CODE = re.compile(r"\d+-\d")
# A shorter word, or one with a digit, may be only a laboratory's mnemonic.
_REAL_WORD = re.compile(r"[^\W\d_]{4,}")
# Where a word starts in a field's name, such as `DonorEBVStatus`. `pLDH` and `IgG` stay whole.
_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")
_MOST_UNKNOWN_TERMS = 3
_LONGEST_NAME = 300


class Likeness(NamedTuple):
    """How well a code's names fit a concept. Of two fits, the lesser is the better."""

    unknown: int = 0
    """How many terms of a name the concept does not account for."""
    doubt: str = ""
    """Why a person has to decide. It is empty if the names leave no doubt."""
    values: str = ""
    """A pattern that each of the code's values must hold."""


class _Name(NamedTuple):
    """One of a code's names, or of a concept's."""

    terms: Terms
    core: Terms
    """The terms that are left without LOINC's property and method, and SNOMED's tag."""
    text: str


def _name(text: str, *, is_test: bool) -> _Name:
    core = _SEMANTIC_TAG.sub(" ", text.lower())
    if is_test and " in " in core.partition(" by ")[0]:
        core = core.partition(" by ")[0]
    return _Name(terms_of(text), terms_of(_PROPERTY.sub(" ", core)), text)


class _Naming:
    """The names of one concept."""

    def __init__(self, concept: Concept) -> None:
        lists, entry, self.concept = word_lists(), concept.entry, concept
        is_drug = entry.kind == "drug"
        self._rule = rule = lists.concepts.get(concept.id) or NameRule(closed=not is_drug)
        self._is_test = concept.is_result or entry.kind == "list"
        self._has_numbers = rule.numbers or is_drug
        kind = "result" if self._is_test else entry.kind
        self._neutral = neutral = terms_of_each(lists.neutral["any"].union(lists.neutral[kind]))
        self._harmless = neutral | allowed_terms(rule)
        # An event's id is not used as a name, since it may be an abbreviation with other meanings.
        short = [entry.title, *rule.names, *([concept.id] if self._is_test else [])]
        displays = [name for codes in entry.codes.values() for name in codes.values()]
        # A short name needs all its words: "protein S" is not "protein".
        names = [*map(terms_of, short), *(self._core_of(name) - neutral for name in displays)]
        self._names = dict.fromkeys(filter(None, names), Likeness())
        for name, values in rule.names_if_values.items():
            self._names[terms_of(name)] = Likeness(values=values.pattern)
        for name, doubt in rule.doubtful.items():
            self._names[terms_of(name)] = Likeness(doubt=doubt)
        self.vocabulary = frozenset[str]().union(*self._names)
        self._properties = set(_PROPERTY.findall(" ".join(concept.codes.values()).lower()))
        other = lists.other if self._is_test else lists.other_in_events
        self._other = terms_of_each(other) - self.vocabulary - allowed_terms(rule)
        self._never = self._other | terms_of_each(rule.never)

    def _core_of(self, display: str) -> Terms:
        core = _name(display, is_test=self._is_test).core
        return core - self._numbered(core) if self.concept.entry.kind == "drug" else core

    def _numbered(self, terms: Terms) -> Terms:
        """The terms that are only a number, or a number joined to a harmless word."""
        if not self._has_numbers:
            return frozenset()
        numbered = terms - without_numbers(terms)
        return frozenset(t for t in numbered if without_numbers(frozenset([t])) <= self._harmless)

    def fit(self, names: Collection[_Name], panel: Terms) -> Likeness | None:
        """The worst fit among the names. Those that fit nothing must be mere mnemonics."""
        if not panel.isdisjoint(self._other) or any(map(self._is_something_else, names)):
            return None
        fits = [(self._fit_of(name), name) for name in names]
        if any(fit is None and self._says_something(name) for fit, name in fits):
            return None
        return max((fit for fit, _ in fits if fit is not None), default=None)

    def _is_something_else(self, name: _Name) -> bool:
        properties = _PROPERTY.findall(name.text.lower()) if self._is_test else ()
        return not (name.terms.isdisjoint(self._never) and self._properties.issuperset(properties))

    def _says_something(self, name: _Name) -> bool:
        core = name.core - self._neutral
        is_ours = not core.isdisjoint(self.vocabulary | self._harmless)
        return is_ours or any(map(_REAL_WORD.fullmatch, core))

    def _fit_of(self, name: _Name) -> Likeness | None:
        held = {own: fit for own, fit in self._names.items() if own <= name.core}
        if not held:
            return None
        rest = name.core - self._harmless.union(*held) - self._numbered(name.core)
        if len(rest) > (0 if self._rule.closed else _MOST_UNKNOWN_TERMS):
            return None
        # A doubtful name counts if it adds something to the sure ones, as "2022" does to "ELN".
        sure = [own for own, fit in held.items() if fit == Likeness()]
        settled = self._harmless.union(*sure) if sure else frozenset()
        fit = max((fit for own, fit in held.items() if not own <= settled), default=Likeness())
        if not rest:
            return fit
        if fit.doubt and not sure:
            return None
        written = [word for word in words_of(name.text) if terms_of(word) & rest] or sorted(rest)
        doubt = f"Its name also says: {', '.join(written)}. {fit.doubt}".strip()
        return Likeness(len(rest), doubt, fit.values)


class Lookalikes:
    """`AST (SGOT)` fits AST, while `albumin/globulin` and `hemoglobin A1c` fit nothing."""

    def __init__(self, concepts: Iterable[Concept], unit_words: Mapping[str, str] = {}) -> None:
        unwanted = word_lists().never_proposed
        self._concepts = [c for c in concepts if not any(fnmatch(c.id, name) for name in unwanted)]
        self._unit_words = unit_words
        self._namings = cache(self._namings_in)

    def _namings_in(self, category: Category | None) -> list[_Naming]:
        sought = ("result", "list") if category == "result" else (category,)
        return [_Naming(concept) for concept in self._concepts if concept.category in sought]

    def unit_in(self, names: Iterable[str]) -> str:
        """The unit that a result's names give, as `Dose (x10^6/kg)` does."""
        units = (split_unit(name[:_LONGEST_NAME], self._unit_words)[1] for name in names)
        given = list(dict.fromkeys(filter(None, units)))
        # Names that disagree about what is counted give a unit that nothing has.
        return " or ".join(given if any(map(GRADE_UNIT.fullmatch, given)) else given[:1])

    def find(
        self, category: Category | None, names: Collection[str], unit: str, panel: str = ""
    ) -> dict[str, Likeness]:
        """The concepts of a category that a code with these names fits, by id.

        For an Observation's component, `panel` is the wording of the Observation itself. A `list`
        is sought among results, as the test whose answers it holds.
        """
        if any(len(name) > _LONGEST_NAME for name in names):
            return {}
        is_test = category == "result"
        if is_test:
            names, unit = self._words_and_unit(names, unit)
        read = [_name(name, is_test=is_test) for name in names]
        terms = frozenset[str]().union(*(name.core for name in read))
        around = terms_of(panel[:_LONGEST_NAME])
        return {
            # A name that says what it counts needs no such hint from its values.
            naming.concept.id: fit._replace(values="") if GRADE_UNIT.fullmatch(unit) else fit
            for naming in self._namings(category)
            if not terms.isdisjoint(naming.vocabulary)
            and (fit := naming.fit(read, around)) is not None
            and self._can_have(naming.concept, unit)
        }

    def _words_and_unit(self, names: Collection[str], unit: str) -> tuple[list[str], str]:
        """A result's names without their unit, and its unit: its own, or else the named one."""
        named = self.unit_in(names)
        bare = (split_unit(name, self._unit_words)[0] for name in names)
        worded = [name if " " in name.strip() else _HUMP.sub(" ", name) for name in bare]
        return worded, named if GRADE_UNIT.search(named) else unit or named

    def _can_have(self, concept: Concept, unit: str) -> bool:
        if not unit or concept.units.find(unit):
            return True
        if GRADE_UNIT.search(unit):
            return concept.entry.match_grades and bool(GRADE_UNIT.fullmatch(unit))
        if concept.entry.kind == "count":
            # A count's unit is never checked again, so an age in months would be read as years.
            spelling = plain_spelling(unit, self._unit_words)
            return spelling in (_YEARS if concept.entry.unit == "years" else _COUNT_LABELS)
        if concept.entry.kind in ("choice", "date", "text"):
            return False
        # The unit tells a count from a percentage. An unfamiliar one may just be the site's own.
        return (
            concept.entry.kind != "quantity"
            or dimension(unit, self._unit_words) is None
            or has_factor(unit, concept, self._unit_words)
        )


def narrowest(concepts: Collection[Concept]) -> list[Concept]:
    """The narrowest of the concepts that a code fits. There are none if they are unrelated."""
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
