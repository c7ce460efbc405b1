"""What a site's file can say about a concept, whatever its format."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple, TypeAlias


class Meaning(NamedTuple):
    concept: str
    answer: str | None = None


class NewCode(NamedTuple):
    place: str
    meanings: tuple[Meaning, ...]
    system: str
    code: str
    display: str = ""
    is_written: bool = False
    """Whether suggested orders are to carry this code."""
    equals: tuple[str, str] | None = None
    """The standard system and code that its meanings were taken from."""


class NewWord(NamedTuple):
    place: str
    meaning: Meaning
    word: str


class NewUnit(NamedTuple):
    place: str
    concept: str
    unit: str
    factor: float | None
    """None only asserts that the unit is known already."""
    is_cased: bool = False


Addition: TypeAlias = NewCode | NewWord | NewUnit


def no_such(what: str, name: str, known: Iterable[str]) -> str:
    close = get_close_matches(name.lower(), list(known), n=1)
    return f"there is no {what} {name!r}" + (f" (did you mean {close[0]!r}?)" if close else "")
