"""Matches patterns such as `MARKER !STOP{8} [PERCENT]` against tokens.

A set of tokens is an integer with one bit for each. A step of a pattern moves a whole set along at
once, so nothing backtracks, and a pattern's cost does not depend on what the text says.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Self

from cds.text.tokens import ANY, END, LINE, Token

_STEP = re.compile(r"([!~]?)([^{}?]+)(?:(\?)|\{(\d{1,2})\})?")


class Step(NamedTuple):
    tags: frozenset[str]
    is_excluding: bool
    repeats: int | None
    """The step takes from none to this many tokens. With None it takes exactly one."""


class TagIndex:
    """Which of some tokens have each tag."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self.everything = (1 << len(tokens)) - 1
        self._by_tag: dict[str, int] = defaultdict(int, {ANY: self.everything})
        self._by_tags: dict[frozenset[str], int] = {}
        for position, token in enumerate(tokens):
            for tag in token.tags:
                self._by_tag[tag] |= 1 << position

    def positions(self, among: int, tag: str) -> list[int]:
        """The positions of those of a set's tokens that have the tag."""
        bits = reversed(f"{among & self._by_tag[tag]:b}")
        return [position for position, bit in enumerate(bits) if bit == "1"]

    def fitting(self, step: Step) -> int:
        found = self._by_tags.get(step.tags)
        if found is None:
            found = 0
            for tag in step.tags:
                found |= self._by_tag.get(tag, 0)
            self._by_tags[step.tags] = found
        return self.everything & ~found if step.is_excluding else found

    def reached(self, steps: Sequence[Step], *, forwards: bool) -> int:
        """The tokens that come next after some run of tokens that fits the steps."""
        reached = self.everything
        for step in steps:
            fitting, moved = self.fitting(step), reached
            for _ in range(step.repeats or 1):
                moved = (moved & fitting) << 1 if forwards else (moved & fitting) >> 1
                reached = moved if step.repeats is None else reached | moved
                if not moved:
                    break
            if not reached:
                break
        return reached


class TokenPattern(NamedTuple):
    """The step in brackets is the `subject`: the token that a match is about."""

    before: tuple[Step, ...]
    subject: Step
    after: tuple[Step, ...]

    @classmethod
    def parse(cls, written: str, names: Mapping[str, Collection[str]]) -> Self:
        """`names` gives the tags that each upper-case name stands for."""
        parts = re.split(r"[\[\]]", written)
        if len(parts) != 3 or len(parts[1].split()) != 1:
            raise ValueError(f"'{written}' needs exactly one step in brackets")
        before, subject, after = (tuple(_step(s, names) for s in part.split()) for part in parts)
        return cls(before, subject[0], after)

    def subjects(self, index: TagIndex, among: int) -> int:
        found = among & index.fitting(self.subject)
        if found:
            found &= index.reached(self.before, forwards=True)
        if found:
            found &= index.reached(self.after[::-1], forwards=False)
        return found


def tags_of(choices: str, names: Mapping[str, Collection[str]]) -> frozenset[str]:
    """The tags that `MARKER|of` stands for."""
    tags: set[str] = set()
    for choice in choices.split("|"):
        if choice != choice.lower() and choice not in names:
            raise ValueError(f"there is no word list or group '{choice}'")
        tags.update(names.get(choice, [choice]))
    return frozenset(tags)


def _step(written: str, names: Mapping[str, Collection[str]]) -> Step:
    match = _STEP.fullmatch(written)
    if not match:
        raise ValueError(f"'{written}' is not a step")
    sign, choices, optional, most = match.groups()
    tags = tags_of(choices, names) | ({END, LINE} if sign == "!" else set())
    return Step(tags, bool(sign), 1 if optional else int(most) if most else None)
