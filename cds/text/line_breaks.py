"""Tells a line that was wrapped from one that ends a sentence or a form's row."""

import re

from cds.text.tokens import END, LINE, Token

_LABEL = re.compile(r"[A-Za-z][^:.,%\r\n]{0,40}:")
_RUNS_ON = re.compile(r"[a-z\d(<>~%/]|(?:TO|AND|OR|OF|BY|IS|WAS)\b")
_BULLET = re.compile(r"[-*\u2022\u2013\u00b7#]|\(?(?:\d{1,2}|[A-Za-z])[.)]\s")


def break_tag(text: str, start: int, end: int, before: Token) -> str | None:
    """The tag of the white space from `start` to `end`, or None if the sentence runs on."""
    if before.has("UNFINISHED"):
        return None
    if text[end : end + 1].isupper() and _LABEL.match(text, end):
        return END
    if before.has(":", "=", ","):
        return None
    if _BULLET.match(text, end) or (_LABEL.match(text, end) and before.numeral):
        return END
    if _RUNS_ON.match(text, end):
        return None
    return END if text.count("\n", start, end) > 1 else LINE
