"""The words in which records name things, from `names.toml`, for `cds mappings gaps`.

A name's *terms* are its words in one spelling, in no order: "Pre-BMT disease status" and
"Status of disease prior to HSCT" have the same terms.
"""

import re
import string
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, TypeAlias

from pydantic import BeforeValidator

from cds.core.toml_files import Strict, read_toml

Terms: TypeAlias = frozenset[str]
Words: TypeAlias = Annotated[frozenset[str], BeforeValidator(str.split)]
Phrases: TypeAlias = Annotated[list[str], BeforeValidator(lambda text: text.split(","))]

_WORD = re.compile(r"[^\W_]+")
_LONGEST_SYNONYM = 6


class NameRule(Strict):
    """How a concept or an answer is named. `names.toml` explains each key."""

    names: Phrases = []
    names_if_values: dict[str, re.Pattern[str]] = {}
    doubtful: dict[str, str] = {}
    also: Words = frozenset()
    never: Words = frozenset()
    groups: Words = frozenset()
    numbers: bool = False
    closed: bool = False


class WordLists(Strict):
    """The contents of `names.toml`, which explains each list."""

    never_proposed: Words
    read_as_variants: Words
    joining: Words
    neutral: dict[str, Words]
    other: Words
    other_in_events: Words
    no_answer: Words
    negating: Words
    synonyms: dict[str, Phrases]
    groups: dict[str, Words]
    concepts: dict[str, NameRule]
    answers: dict[str, dict[str, NameRule]]


@cache
def word_lists() -> WordLists:
    return WordLists.model_validate(read_toml(Path(__file__).with_name("names.toml")))


def words_of(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _stems(text: str) -> tuple[str, ...]:
    """The words, without a plural's ending."""
    words = words_of(text)
    return tuple(word.removesuffix("s") if len(word) > len("aids") else word for word in words)


@cache
def _synonyms() -> dict[tuple[str, ...], tuple[str, ...]]:
    listed = word_lists().synonyms.items()
    return {_stems(phrase): _stems(usual) for usual, phrases in listed for phrase in phrases}


@lru_cache(2**14)
def terms_of(text: str) -> Terms:
    """Of two synonyms that start at one word, the longer is taken."""
    stems, synonyms, terms, start = _stems(text), _synonyms(), set[str](), 0
    while start < len(stems):
        phrases = (stems[start : start + length] for length in range(_LONGEST_SYNONYM, 1, -1))
        phrase = next(filter(synonyms.__contains__, phrases), stems[start : start + 1])
        terms.update(synonyms.get(phrase, phrase))
        start += len(phrase)
    return frozenset(terms - word_lists().joining)


@cache
def terms_of_each(texts: frozenset[str]) -> Terms:
    return frozenset[str]().union(*map(terms_of, texts))


def allowed_terms(rule: NameRule) -> Terms:
    """The terms that may stand beside one of the rule's names and leave its meaning the same."""
    groups = word_lists().groups
    return terms_of_each(rule.also.union(*(groups[name] for name in rule.groups)))


def without_numbers(terms: Terms) -> Terms:
    """Leaves out doses and stages: `70` goes, `70mg` becomes `mg`, and `bu4` becomes `bu`."""
    return frozenset(term.strip(string.digits) for term in terms) - {""}
