"""A program that turns HTML, RTF and PDF into text. `attachments.py` runs it as a child process.

A few kilobytes of any of these formats can take hours or gigabytes to read, and a thread cannot be
stopped. So this process limits its own memory, and exits if one file takes too long. It imports
nothing of ours, which keeps its start quick.

Words that are struck out are left out, and raised digits stay raised, as in 10⁶.

Its input is a MessagePack list of `[format, content]`. For each file it prints one line of JSON:
the text, or null if there is none to be had.
"""

import faulthandler
import re
import sys
from collections.abc import Iterator
from typing import Any

import msgspec

MOST_CHARACTERS = 200_000
MOST_PAGES = 50
SECONDS_FOR_A_FILE = 3
_MOST_MEMORY = 512 * 2**20
_RAISED = str.maketrans(
    "0123456789", "\u2070\u00b9\u00b2\u00b3\u2074\u2075\u2076\u2077\u2078\u2079"
)
_XML_DECLARATION = re.compile(r"\A\s*<\?xml[^>]*>")
_LINE_THROUGH = re.compile(r"text-decoration[\w-]*\s*:[^;]*line-through", re.IGNORECASE)
_CSS_COMMENT = re.compile(r"/\*.*?\*/|<!--|-->", re.DOTALL)
_RTF_PIECE = re.compile(r"\\([a-z]+)(-?\d+)? ?|\\'..|\\.|[{}]|[^\\{}]+", re.DOTALL)
_RTF_UNSEEN = frozenset({"strike", "striked", "deleted", "v"})
_RTF_STYLES = _RTF_UNSEEN | {"super"}
_RTF_RESETS = {"plain": _RTF_STYLES, "nosupersub": {"super"}, "sub": {"super"}}
_RTF_CHARACTERS = ("u", "endash", "emdash", "bullet", "lquote", "rquote", "ldblquote", "rdblquote")


def _from_html(markup: str) -> str:
    from inscriptis.html_engine import Inscriptis
    from inscriptis.model.config import ParserConfig
    from lxml.html import document_fromstring

    page = document_fromstring(_XML_DECLARATION.sub("", markup))
    for element in list(_struck_elements(page)):
        element.clear(keep_tail=True)  # An emptied cell keeps its place in a table.
    for element in page.iter("sup"):
        if (digits := element.text_content().strip()).isdecimal():
            element.clear(keep_tail=True)
            element.text = digits.translate(_RAISED)
    return str(Inscriptis(page, ParserConfig(table_cell_separator=" | ")).get_text())


def _struck_elements(page: Any) -> Iterator[Any]:
    """A style sheet's selector is matched by its last part: the `span.old` of `p > span.old`."""
    selectors = [{"del"}, {"s"}, {"strike"}]
    for rule in _CSS_COMMENT.sub("", "".join(page.xpath("//style/text()"))).split("}"):
        heads, _, styles = rule.rpartition("{")
        if _LINE_THROUGH.search(styles):
            lasts = (re.split(r"[\s>+~{]", head.strip())[-1] for head in heads.lower().split(","))
            selectors += (set(re.findall(r"[.#:\[]?[\w-]+", last)) for last in lasts)
    for element in page.iter("*"):
        classes = (f".{name}" for name in element.get("class", "").lower().split())
        names = {element.tag, f"#{element.get('id', '').lower()}", *classes}
        is_selected = any(selector and selector <= names for selector in selectors)
        if is_selected or _LINE_THROUGH.search(element.get("style", "")):
            yield element


def _from_rtf(markup: str) -> str:
    from striprtf.striprtf import remove_pict_groups, rtf_to_text

    return str(rtf_to_text("".join(_seen_rtf(remove_pict_groups(markup))), errors="replace"))


def _seen_rtf(markup: str) -> Iterator[str]:
    """The markup without the characters that are struck out, deleted or hidden."""
    groups: list[frozenset[str]] = [frozenset()]  # The styles in force in each open group.
    for match in _RTF_PIECE.finditer(markup):
        piece, word = match[0], match[1]
        if piece == "{":
            groups.append(groups[-1])
        elif piece == "}":
            groups = groups[:-1] or groups
        elif word in _RTF_STYLES:
            groups[-1] = groups[-1] - {word} if match[2] == "0" else groups[-1] | {word}
        elif word and word not in _RTF_CHARACTERS:
            groups[-1] = groups[-1].difference(_RTF_RESETS.get(word, ()))
        elif groups[-1] & _RTF_UNSEEN and piece != "\\*":
            continue
        is_raised = "super" in groups[-1] and piece.strip().isdecimal()
        yield piece.translate(_RAISED) if is_raised else piece


def _from_pdf(content: bytes) -> str:
    from pypdfium2 import PdfDocument

    document = PdfDocument(content)
    if len(document) > MOST_PAGES:
        return ""
    return "\n".join(page.get_textpage().get_text_bounded() for page in document)


def _text(kind: str, content: str | bytes) -> str | None:
    try:
        if isinstance(content, bytes):
            text = _from_pdf(content)
        else:
            text = _from_html(content) if kind == "html" else _from_rtf(content)
    except Exception:  # Each library has its own errors, and any of them means a bad file.
        return None
    # RTF writes a character such as an emoji in two halves, which UTF-8 cannot hold.
    return text.encode(errors="replace").decode() if len(text) <= MOST_CHARACTERS else None


def main() -> None:
    if sys.platform == "linux":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_AS)
        most = _MOST_MEMORY if hard == resource.RLIM_INFINITY else min(hard, _MOST_MEMORY)
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core dump would hold chart text.
    for kind, content in msgspec.msgpack.decode(sys.stdin.buffer.read()):
        faulthandler.dump_traceback_later(SECONDS_FOR_A_FILE, exit=True)
        sys.stdout.buffer.write(msgspec.json.encode(_text(kind, content)) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
