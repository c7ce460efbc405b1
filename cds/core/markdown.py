"""Writes GitHub Flavored Markdown in which text stays text."""

import re
from collections.abc import Iterable, Sequence

_SPECIAL = re.compile(r"[\\`*_\[\]|~$<>&@\r\n]|://|www\.", re.IGNORECASE)
# Bare addresses turn into links whatever is escaped, so a zero-width space breaks them up.
_REPLACEMENTS = {
    "<": "&lt;", ">": "&gt;", "&": "&amp;", "\r": " ", "\n": " ",
    "@": "@\u200b", "://": ":\u200b//", "www.": "www\u200b.",
}  # fmt: skip


def escape(text: str) -> str:
    return _SPECIAL.sub(lambda found: _REPLACEMENTS.get(found[0].lower(), "\\" + found[0]), text)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown already."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join([f"| {' | '.join(cells)} |" for cells in lines])


def bullets(items: Iterable[str]) -> str:
    return "\n".join([f"- {item}" for item in items])


def blocks(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def listed(items: Sequence[str], joiner: str = "and") -> str:
    return f"{', '.join(items[:-1])} {joiner} {items[-1]}" if len(items) > 1 else "".join(items)
