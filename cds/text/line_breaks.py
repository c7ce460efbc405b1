"""Tells a line that was wrapped from one that ends a sentence or a form's row."""

import re

from cds.text.tokens import END, LINE, Token

_NEW_ROW = re.compile(
    r"[A-Z][^:.,%\r\n]{0,40}:|[a-z][a-z ]{0,16}:"  # A label.
    r"|\|? ?[^|\r\n]{1,80}\|"  # A table's first cell.
    r"|\(?(?:\d{1,2}|[A-Za-z])[.)] +[A-Za-z]"  # A numbered item.
)
_BULLET = re.compile(r"[-*\u2022\u00b7#\u2610-\u2612]")
_RUNS_ON = re.compile(r"[a-z(<>~%/]|(?:TO|AND|OR|OF|BY|IS|WAS)\b|\d(?! [a-z]{3})")


def break_tag(text: str, start: int, end: int, before: Token) -> str | None:
    """The tag of the white space from `start` to `end`, or None if the sentence runs on."""
    if before.has("UNFINISHED"):
        return None
    if _NEW_ROW.match(text, end):
        return END
    if before.has(":", "=", ",") or _RUNS_ON.match(text, end):
        return None
    return END if _BULLET.match(text, end) or text.count("\n", start, end) > 1 else LINE
