"""Reads numbers in running text, with their powers of ten, ranges and bounds."""

import re
from collections.abc import Sequence

from cds.core.amounts import parse_amount
from cds.text.tokens import BOUND, CODE, END, NUMBER, PERCENT, POWER, SCALED, Numeral, Token

DIGITS = r"(?:\d{1,12}(?:[.,\u00b7]\d{1,6}){0,3}|(?<![\w.%)])\.\d{1,6})"
_TIMES = r"[x\u00d7*\u00b7\u2715\u2217]"
_RAISED = "\u2074\u2075\u2076\u2077\u2078\u2079"
_MARKED = rf"(?:\s?(?:\^|\*\*?|e\+?|exp)\s?[({{]?0?[4-9][)}}]?|\s?\([4-9]\)|\s?[{_RAISED}])"
# A superscript is often lost, so that 10^6 arrives as 106. Only a times sign shows that it was one.
_POWER = rf"(?:{_TIMES}\s{{0,3}}10(?:{_MARKED}|\s?[4-9])|10{_MARKED})(?![.,]?\d)"
_NUMERAL = re.compile(
    rf"(?P<alone>{_POWER})|(?P<digits>{DIGITS})(?:\s{{0,3}}"
    rf"(?:(?P<percent>[%\uff05]|per\s?cent\b)|(?P<power>{_POWER}|e\+?0?[4-9]\b)|(?P<million>million)))?",
    re.IGNORECASE,
)
# What a wrong encoding leaves of a dash, a decimal point or a comparator.
_LOST = r"[?\x00-\x08\x0e-\x1f\x7f-\x9f\xa5\xbf\xe2\u2030\u20ac\ue000-\uf8ff\ufffd-\uffff]"
_GAP = rf"%? {{0,3}}{_LOST}{{1,6}} {{0,3}}"
_LOST_BEFORE = re.compile(rf"(?:\d{_GAP}|{_LOST}|\ufffd )\Z")
_LOST_AFTER = re.compile(rf"{_GAP}\d")
_COMPARATORS = {"UNDER": "<", "AT_MOST": "<=", "OVER": ">", "AT_LEAST": ">="}
_TRAILING = {"OR_LESS": "<=", "OR_MORE": ">="}
_SPELT = ("zero", "one", "two", "three", "four", "five")
_REACH = 8


def read_numeral(text: str, start: int) -> Token | None:
    """The number that starts here. One that could be read in two ways is only a `CODE`."""
    match = _NUMERAL.match(text, start)
    if not match:
        return None
    power = 6 if match["million"] else _exponent(match["alone"] or match["power"] or "0")
    if match["alone"]:
        return Token(start, match.end(), frozenset({POWER}), Numeral(1, 1, power))
    amount = parse_amount(match["digits"].replace("\u00b7", "."))
    is_damaged = _LOST_BEFORE.search(text, max(start - 16, 0), start) or _LOST_AFTER.match(
        text, match.end()
    )
    if is_damaged or not amount or len(amount.numbers) > 1:
        return Token(start, match.end(), frozenset({CODE}))
    tag = PERCENT if match["percent"] else SCALED if power else NUMBER
    number = amount.numbers[0]
    return Token(start, match.end(), frozenset({tag}), Numeral(number, number, power))


def spelt_numeral(word: str, start: int) -> Token | None:
    if word not in _SPELT:
        return None
    number = float(_SPELT.index(word))
    return Token(start, start + len(word), frozenset({NUMBER, word}), Numeral(number, number))


def _exponent(power: str) -> int:
    last = power.rstrip(")}")[-1]
    return _RAISED.index(last) + 4 if last in _RAISED else int(last)


def join_numerals(tokens: Sequence[Token]) -> list[Token]:
    """Makes one token of `10 to 20%`, of `more than 90%` and of `30% or more`."""
    joined: list[Token] = []
    for token in tokens:
        taken, whole = 0, token
        if token.numeral:
            recent = joined[-_REACH:]
            taken, whole = _range(recent, token) or _bound(recent, token) or _headed(recent, token)
        elif joined and (last := joined[-1]).numeral and token.has(*_TRAILING):
            numeral = last.numeral._replace(comparator=_comparator(token, _TRAILING))
            taken, whole = 1, Token(last.start, token.end, last.tags | {BOUND}, numeral)
        joined[len(joined) - taken :] = [whole]
    return joined


def _comparator(token: Token, signs: dict[str, str]) -> str:
    return next((sign for tag, sign in signs.items() if tag in token.tags), "")


def _range(recent: list[Token], token: Token) -> tuple[int, Token] | None:
    """How many tokens before this one are part of its range, and the range as one token."""
    if len(recent) < 3:
        return None
    *earlier, first, link = recent
    if not (first.numeral and token.numeral and _links_range(earlier, link)):
        return None
    low, high = first.numeral, token.numeral
    is_alike = first.has(NUMBER) or (token.tags <= first.tags and low.power == high.power)
    if not is_alike or low.low != low.high or low.low >= high.high:
        return None
    numeral = high._replace(low=low.low, comparator=low.comparator)
    return 2, Token(first.start, token.end, token.tags | (first.tags & {BOUND}), numeral)


def _links_range(earlier: list[Token], link: Token) -> bool:
    """`Rose from 10% to 40%` is two values, but `ranges from 10% to 40%` is one."""
    if link.has("and"):
        return earlier[-1].has("between")
    if link.has("to"):
        is_from = earlier[-1].has("from") and not any(t.has("RANGES") for t in earlier)
        changes = ("CHANGED", "CORRECTED") if is_from else ("CHANGED",)
        return not any(token.has(*changes) for token in earlier)
    return link.has("-", "~", "or")


def _bound(recent: list[Token], token: Token) -> tuple[int, Token] | None:
    taken = 2 if recent[-1].has("ABOUT") else 1
    if not (token.numeral and (sign := _comparator(recent[-taken], _COMPARATORS))):
        return None
    numeral = token.numeral._replace(comparator=sign)
    return taken, Token(recent[-taken].start, token.end, token.tags | {BOUND}, numeral)


def _headed(recent: list[Token], token: Token) -> tuple[int, Token]:
    """Gives the 5.2 of `Dose (x10^6/kg): 5.2` the power in its heading."""
    if token.numeral and token.has(NUMBER):
        for earlier in reversed(recent):
            if earlier.numeral and earlier.has(POWER):
                numeral = token.numeral._replace(power=earlier.numeral.power)
                return 0, token._replace(tags=frozenset({SCALED}), numeral=numeral)
            if earlier.numeral or earlier.has(END):
                break
    return 0, token
