"""Applies one input's rules to a short stretch of text."""

from collections.abc import Iterator, Sequence

from cds.core.values import Interval, Value, tidy
from cds.terminology.index import Concept
from cds.text.pairings import with_pairings
from cds.text.pattern_files import Grammar, TextRule
from cds.text.token_patterns import TagIndex, TokenPattern
from cds.text.tokens import Numeral, Token

NUMBER_RULE, EMPTY_RULE = "number", "nothing"


class Passage:
    def __init__(self, grammar: Grammar, text: str, title: str) -> None:
        self._rules = grammar.rules
        self._title = TagIndex(grammar.lexicon.tokens(title))
        self.tokens = with_pairings(text, grammar.lexicon.tokens(text))
        self._index = TagIndex(self.tokens)

    def decisions(self) -> Iterator[tuple[int, str]]:
        """Each deciding token's position, and what it gives. The first rule to match it decides."""
        undecided = self._index.everything
        for rule in self._rules:
            found = self._subjects(rule.match, undecided)
            found &= ~self._subjects(rule.unless, found)
            if rule.context and not self._suits_title(rule):
                found = self._subjects(rule.context, found)
            undecided &= ~found
            for tag, gives in rule.gives.items():
                if gives != EMPTY_RULE:
                    yield from ((at, gives) for at in self._index.positions(found, tag))

    def _suits_title(self, rule: TextRule) -> bool:
        return bool(rule.title and rule.title.subjects(self._title, self._title.everything))

    def _subjects(self, patterns: Sequence[TokenPattern], among: int) -> int:
        found = 0
        for pattern in patterns:
            found |= pattern.subjects(self._index, among)
        return found


def stated_by(
    token: Token, gives: str, concept: Concept, unit: str | None
) -> tuple[Value, str] | None:
    """The value and comparator that a deciding token states, if the concept can have that value."""
    if gives != NUMBER_RULE:
        return gives, ""
    return _converted(token.numeral, concept, unit) if token.numeral else None


def _converted(numeral: Numeral, concept: Concept, unit: str | None) -> tuple[Value, str] | None:
    conversion = concept.units.find(unit) if unit else float
    if not (conversion and concept.entry.plausible):
        return None
    low, high = (tidy(conversion(n * 10**numeral.power)) for n in (numeral.low, numeral.high))
    least, most = concept.entry.plausible
    is_whole = low.is_integer() and high.is_integer()
    if low < least or high > most or (concept.entry.kind == "count" and not is_whole):
        return None
    if numeral.comparator:
        # `Up to 10-15%` allows anything up to 15.
        return high if numeral.comparator.startswith("<") else low, numeral.comparator
    return low if low == high else Interval(low, high), ""
