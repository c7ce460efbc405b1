"""Writes GitHub Flavored Markdown, and escapes text so that it cannot become markup or a link."""

import re
from collections.abc import Iterable, Sequence

_SPECIAL = re.compile(r"[\\`*_\[\]|~$<>&@\r\n]|://|[wW]{3}\.")
# Bare addresses turn into links whatever is escaped, so a zero-width space breaks them up.
_REPLACEMENTS = {
    "<": "&lt;", ">": "&gt;", "&": "&amp;", "\r": " ", "\n": " ",
    "@": "@\u200b", "://": ":\u200b//", "www.": "www\u200b.",
}  # fmt: skip


def escape(text: str) -> str:
    return _SPECIAL.sub(lambda found: _REPLACEMENTS.get(found[0].lower(), "\\" + found[0]), text)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are not escaped here, so they may hold Markdown."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join([f"| {' | '.join(cells)} |" for cells in lines])


def bullets(items: Iterable[str]) -> str:
    return "\n".join([f"- {item}" for item in items])


def blocks(*parts: str) -> str:
    """Joins paragraphs, tables and lists with blank lines, leaving out those that are empty."""
    return "\n\n".join(filter(None, parts))


def listed(items: Sequence[str], joiner: str = "and") -> str:
    """The items as a sentence lists them: `a, b and c`."""
    return f"{', '.join(items[:-1])} {joiner} {items[-1]}" if len(items) > 1 else "".join(items)
