"""Loads the word lists and rules for one input. docs/text-patterns.md explains each key."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from cds.core.errors import UserError
from cds.core.toml_files import Strict, explain, read_toml
from cds.terminology.mapping_files import BUILT_IN
from cds.text.lexicon import Lexicon
from cds.text.token_patterns import TokenPattern, tags_of
from cds.text.tokens import ANY, BUILT_IN_TAGS

FOLDER = BUILT_IN / "text"


class RuleEntry(Strict):
    gives: str | dict[str, str]
    """An answer's id, `number`, `nothing`, or an answer's id for each of several word lists."""
    match: list[str]
    unless: list[str] = []
    context: list[str] = []
    title: str | None = None
    """A pattern that, if the report's name matches it, stands in for `context`."""


class PatternFile(Strict):
    uses: list[str] = []
    triggers: str = ""
    unit: str | None = None
    tumors: str = ""
    """The names of other tumors that such a value could be of, with commas between them."""
    words: dict[str, str] = {}
    groups: dict[str, str] = {}
    rules: list[RuleEntry] = []


class TextRule(NamedTuple):
    gives: dict[str, str]
    """What the rule gives for a token with each tag."""
    match: list[TokenPattern]
    unless: list[TokenPattern]
    context: list[TokenPattern]
    title: TokenPattern | None


class Grammar(NamedTuple):
    """An input's file and the shared files that it uses, ready to match."""

    lexicon: Lexicon
    rules: list[TextRule]


@cache
def inputs_with_patterns() -> frozenset[str]:
    return frozenset(path.stem for path in FOLDER.glob("*.toml"))


@cache
def pattern_file(name: str) -> PatternFile:
    path = _path(name)
    try:
        return PatternFile.model_validate(read_toml(path))
    except ValidationError as error:
        raise UserError(f"{path}: {explain(error)}") from error


@cache
def grammar(name: str) -> Grammar:
    own = pattern_file(name)
    files = [*(pattern_file(f"shared/{used}") for used in own.uses), own]
    lists: dict[str, list[str]] = {}
    for file in files:
        for list_name, phrases in file.words.items():
            lists.setdefault(list_name, []).extend(filter(str.strip, phrases.split(",")))
    names = {tag: frozenset({tag}) for tag in (*BUILT_IN_TAGS, *lists)}
    try:
        for group, choices in (item for file in files for item in file.groups.items()):
            names[group] = tags_of(choices, names)
        rules = [_rule(entry, names) for file in files for entry in file.rules]
    except ValueError as error:
        raise UserError(f"{_path(name)}: {error}") from error
    return Grammar(Lexicon(lists), rules)


def _path(name: str) -> Path:
    return FOLDER / f"{name}.toml"


def _rule(entry: RuleEntry, names: dict[str, frozenset[str]]) -> TextRule:
    return TextRule(
        {ANY: entry.gives} if isinstance(entry.gives, str) else entry.gives,
        [TokenPattern.parse(written, names) for written in entry.match],
        [TokenPattern.parse(written, names) for written in entry.unless],
        [TokenPattern.parse(written, names) for written in entry.context],
        TokenPattern.parse(entry.title, names) if entry.title else None,
    )
