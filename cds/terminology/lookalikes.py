"""Says what an unmapped code, unit or answer looks like, for `cds mappings gaps` to propose.

Nothing here maps anything: a person confirms each proposal. The rules are strict even so, since a
wrong proposal that is confirmed gives a wrong score. The lists of words are in `names.toml`.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Annotated, NamedTuple, TypeAlias

from pydantic import BeforeValidator

from cds.core.toml_files import Strict, read_toml
from cds.terminology.index import Concept, Terminology, plain_words
from cds.terminology.schema import Category
from cds.terminology.units import plain_spelling

Words: TypeAlias = Annotated[frozenset[str], BeforeValidator(str.split)]

_WORD = re.compile(r"[^\W_]+")


class WordLists(Strict):
    """The contents of `names.toml`, which explains each list."""

    joining: Words
    neutral_in_events: Words
    neutral_in_tests: Words
    other: Words
    no_answer: Words
    negating: Words
    other_for: dict[str, Words]
    names: dict[str, list[str]]


@cache
def _word_lists() -> WordLists:
    return WordLists.model_validate(read_toml(Path(__file__).with_name("names.toml")))


def _words_of(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text.lower()))


# Units

_VOLUME = r"(100)?[dcmun]?l|cc|[dc]?m3"
# Units as `plain_spelling` writes them. Moles and grams are alike, as one factor converts them.
_MEASURED = {
    "number": r"|#|m|mil+|mio|tsd|tausend|[mgt]pt",
    "substance": r"[kdcmunpf]?(g|mol|eq|val)",
    "activity": r"[kmun]?(i?[ue]|kat)",
    "copies": r"copies|copias|kopien",
    "volume": _VOLUME,
    "dose": r"[cm]?gy|rads?",
    "share": r"%|\u2030|prozent|fraction",
    "time": r"(day|week|wk|month|mo|year|yr)s?",
    "cycles": r"cycles|ct|cq",
}
_PER = {"": r"", "volume": _VOLUME, "weight": r"k?g"}
_POWER_OF_TEN = re.compile(r"^10\*\d+")
_GRAMS_PERCENT = re.compile(r"(?<=g)%$")
_BARE_SYMBOL = re.compile(r"(?!log|ln)[^\W\d_][\w/.]*", re.IGNORECASE)


class Dimension(NamedTuple):
    """What a unit measures: `mg/dL` and `mmol/L` are both a substance per volume."""

    measured: str
    per: str


def dimension(unit: str, words: Mapping[str, str]) -> Dimension | None:
    """None for an unfamiliar unit, a logarithm, and text that is no unit, such as `-40%`."""
    top, slash, bottom = _GRAMS_PERCENT.sub("/dl", plain_spelling(unit, words)).partition("/")
    measured, per = _kind(_POWER_OF_TEN.sub("", top), _MEASURED), _kind(bottom, _PER)
    if measured is None or per is None or not (bottom if slash else top):
        return None
    return Dimension(measured, per)


def _kind(text: str, patterns: Mapping[str, str]) -> str | None:
    return next((kind for kind, pattern in patterns.items() if re.fullmatch(pattern, text)), None)


def has_factor(unit: str, concept: Concept, words: Mapping[str, str]) -> bool:
    """Whether one factor can turn the unit into the quantity's own."""
    listed = filter(None, [concept.entry.unit, *concept.entry.units])
    own = {dimension(spelling, words) for spelling in listed} - {None}
    found = dimension(unit, words)
    if own:
        return found in own
    # A site's own quantity, such as a pressure: all that can be checked is the unit's form.
    return found is None and bool(_BARE_SYMBOL.fullmatch(re.sub(r"[][{}]", "", unit)))


# Codes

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
        lists, self.concept = _word_lists(), concept
        self._is_test = concept.is_result or concept.entry.kind == "list"
        neutral = lists.neutral_in_tests if self._is_test else lists.neutral_in_events
        self._neutral = neutral | lists.joining
        # An event's id is not used as a name, since it may be an abbreviation with other meanings.
        short = [concept.entry.title, *lists.names.get(concept.id, ())]
        short += [concept.id] if self._is_test else []
        displays = [name for codes in concept.entry.codes.values() for name in codes.values()]
        # A short name needs all its words: "protein S" is not "protein".
        self._names = {(self._core(name), _words_of(name) - lists.joining) for name in short}
        self._names |= {(self._core(name), self._core(name)) for name in displays}
        self._vocabulary = _words_of(" ".join([*short, *displays]))
        self._properties = set(_PROPERTY.findall(" ".join(concept.codes.values()).lower()))
        self._other = lists.other - self._vocabulary
        self._other_here = lists.other_for.get(concept.id, frozenset())

    def _core(self, name: str) -> frozenset[str]:
        text = _SEMANTIC_TAG.sub(" ", _PROPERTY.sub(" ", name.lower()))
        return _words_of(_METHOD.sub("", text) if self._is_test else text) - self._neutral

    def is_named(self, name: str) -> bool:
        core, words = self._core(name), _words_of(name)
        used = (own for own, needed in self._names if own <= core and needed <= words)
        return bool(core) and core == frozenset().union(*used)

    def is_contradicted(self, name: str) -> bool:
        if not _words_of(name).isdisjoint(self._other | self._other_here):
            return True
        if self._is_test and not self._properties.issuperset(_PROPERTY.findall(name.lower())):
            return True
        core = self._core(name)
        says_something = core & self._vocabulary or any(map(_REAL_WORD.fullmatch, core))
        return bool(says_something) and not self.is_named(name)

    def can_be_in(self, panel: str) -> bool:
        return _words_of(panel).isdisjoint(self._other)


class Lookalikes:
    """A code fits when a concept's own names account for every word of one of its names, and none
    of its other names says anything else.

    So `AST (SGOT)` is AST, while `albumin/globulin` and `hemoglobin A1c` are nothing.
    """

    def __init__(self, concepts: Iterable[Concept], unit_words: Mapping[str, str] = {}) -> None:
        self._namings = list(map(_Naming, concepts))
        self._unit_words = unit_words

    def find(
        self, category: Category | None, names: Collection[str], unit: str, panel: str = ""
    ) -> list[Concept]:
        """The concepts that a code with these names fits, among those of a category.

        For an Observation's component, `panel` is the wording of the Observation itself. A `list`
        is sought among results, as the test whose answers it holds.
        """
        sought = ("result", "list") if category == "result" else (category,)
        return [
            naming.concept
            for naming in self._namings
            if naming.concept.category in sought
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


# Answers

# A bound, a range or a doubt: `<2`, `0-1`, `+/-`, `positive?`, `N/A`.
_NOT_ONE_ANSWER = re.compile(r"[<>\u2264\u2265\u00b1?]|\+ ?/? ?-|\d ?([-\u2013/]|to) ?\d|^n/[ad]$")


def possible_answers(concept: Concept, text: str) -> list[str]:
    """The answers that a site's own code or word could be mapped to.

    It may be in any language, so that is all of them, unless the text is plainly not one answer.
    """
    lists = _word_lists()
    named, rest = _mentioned(concept, text)
    if (
        not plain_words(text)
        or _NOT_ONE_ANSWER.search(text.lower())
        or not rest.isdisjoint(lists.no_answer)
        or len(named) > 1
        # "Not A" is no other answer in particular, unless the answers are yes and no.
        or (named and "no" not in concept.answers and not rest.isdisjoint(lists.negating))
        # As an answer, "0.5% of cells" would lose its number.
        or (concept.entry.kind == "quantity" and any(map(str.isdigit, text)))
    ):
        return []
    return list(concept.answers)


def named_answers(terminology: Terminology, concept: Concept, text: str) -> list[str]:
    """The answer that the text names, if it says nothing else.

    It may add words from the concept's own names, but no others, and never "non" or "not".
    """
    named, rest = _mentioned(concept, text)
    if not named or not possible_answers(concept, text):
        return []
    (answer,), lists = named, _word_lists()
    own = [concept.entry.title, *concept.codes.values()]
    own += [word for word, answers in concept.answer_words.items() if answer in answers]
    for name, entry in terminology.answer_entries(concept.id):
        if name == answer:
            own += [display for codes in entry.codes.values() for display in codes.values()]
    harmless = (_words_of(" ".join(own)) | lists.joining | lists.neutral_in_events) - lists.negating
    return [answer] if rest <= harmless else []


def _mentioned(concept: Concept, text: str) -> tuple[set[str], frozenset[str]]:
    """The answers whose words are in the text, and its other words."""
    rest, answers = f" {plain_words(text)} ", set[str]()
    # The longest go first, so that "not detected" is not also "detected".
    for phrase in sorted(concept.answer_words, key=len, reverse=True):
        # A lone sign or letter inside a text is punctuation, or part of something else.
        if (len(phrase) > 1 or concept.entry.kind == "choice") and f" {phrase} " in rest:
            answers.update(concept.answer_words[phrase])
            rest = rest.replace(f" {phrase} ", " ")
    return answers, _words_of(rest)
