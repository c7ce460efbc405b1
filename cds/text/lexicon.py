"""Cuts text into tokens, and tags each with the word lists that hold it.

The longest listed phrase wins, so listing `remission induction` keeps it from being read as
`remission`. Inside a phrase, spaces, hyphens and line breaks are all alike and all optional between
a word and a number: `ki 67` matches `Ki67` and `KI-67`. A phrase with a capital matches by case.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from cds.text.line_breaks import break_tag
from cds.text.numerals import DIGITS, join_numerals, read_numeral, spelt_numeral
from cds.text.tokens import CELL, CODE, END, Token

# Each character becomes one character, so that offsets hold.
_PLAIN = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212\u00ad", "-")
    | dict.fromkeys("\u223c\uff5e\u2248", "~")
    | dict.fromkeys('"\u201c\u201d\u200b\ufeff_', " ")
    | dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\f\v\x85\u2028\u2029", "\n")
    | dict(zip("[]\uff08\uff09\uff1a\uff0c\uff1c\uff1e\u207a\t", "()():,<>+|", strict=True))
)
_EMPTY_BOX = re.compile(r"\[ \]|^_{2,4}(?= +[^ xX])", re.MULTILINE)
_PIECE = re.compile(rf"[^\W\d]+|{DIGITS}|[\r\n]\s*|\.{{4,}}|[^\s']")
_CODE = re.compile(r"[^\W\d]{1,12}(?:\d{1,6}|-\d{1,3}(?![\d.,-]{0,6}\s?%))[^\W_]{0,12}")
_MARKS = {".": END, "!": END, "|": CELL, "....": CELL}
_LONGEST_ACRONYM = 5


@dataclass(slots=True)
class _Branch:
    """The phrases that start with the same pieces. `tags` is keyed by exact spelling, or by ''."""

    following: dict[str, "_Branch"] = field(default_factory=dict)
    tags: dict[str, frozenset[str]] = field(default_factory=dict)


def _spellings(phrase: str) -> Iterator[list[str]]:
    """The pieces of each form of a phrase such as `first|1st complete? remission`."""
    choices = [
        [*word[:-1].split("|"), ""] if word.endswith("?") and word != "?" else word.split("|")
        for word in phrase.split()
    ]
    for words in product(*choices):
        yield [piece for piece in _PIECE.findall(" ".join(words)) if piece != "-"]


class Lexicon:
    def __init__(self, lists: Mapping[str, Sequence[str]]) -> None:
        self._root = _Branch()
        for name, phrases in lists.items():
            for pieces in (pieces for phrase in phrases for pieces in _spellings(phrase)):
                self._add(name, pieces)

    def _add(self, name: str, pieces: list[str]) -> None:
        branch = self._root
        for piece in pieces:
            branch = branch.following.setdefault(piece.lower(), _Branch())
        written = "".join(pieces)
        key = "" if written == written.lower() else written
        branch.tags[key] = branch.tags.get(key, frozenset()) | {name, "_".join(pieces).lower()}

    def tokens(self, text: str) -> list[Token]:
        text = _EMPTY_BOX.sub(lambda box: "\u2610".ljust(len(box[0])), text).translate(_PLAIN)
        pieces = list(_PIECE.finditer(text))
        tokens = [Token(0, 0, frozenset({END}))]
        for index, piece in enumerate(pieces):
            if piece.start() < tokens[-1].end:
                continue
            if piece[0].isspace():
                if tag := break_tag(text, *piece.span(), tokens[-1]):
                    tokens.append(Token(*piece.span(), frozenset({tag})))
            elif token := self._phrase(pieces, index) or _unlisted(text, piece):
                tokens.append(token)
        return join_numerals([*tokens, Token(len(text), len(text), frozenset({END}))])

    def _phrase(self, pieces: list[re.Match[str]], first: int) -> Token | None:
        branch, found, written, skipped = self._root, None, "", 0
        for index in range(first, len(pieces)):
            piece = pieces[index][0]
            if written and skipped < 2 and (piece == "-" or piece.isspace()):
                skipped += 1
                continue
            if not (following := branch.following.get(piece.lower())):
                break
            branch, written, skipped = following, written + piece, 0
            if tags := branch.tags.get("", frozenset()).union(branch.tags.get(written, ())):
                found = Token(pieces[first].start(), pieces[index].end(), tags)
        return found


def _unlisted(text: str, piece: re.Match[str]) -> Token | None:
    """The token that starts at a piece of no phrase. A hyphen that joins two words is none."""
    word, (start, end) = piece[0], piece.span()
    if numeral := read_numeral(text, start) or spelt_numeral(word.lower(), start):
        return numeral
    if code := _CODE.match(text, start):
        return Token(start, code.end(), frozenset({CODE}))
    if word == "-" and text[start - 1 : start].isalnum() and text[end : end + 1].isalpha():
        return None
    if 1 < len(word) <= _LONGEST_ACRONYM and not word[1:].islower():
        return Token(start, end, frozenset({CODE, word.lower()}))
    return Token(start, end, frozenset({_MARKS.get(word[:4], word.lower())}))
