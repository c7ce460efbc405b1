"""The text of attached files: plain, HTML, RTF, and PDF that has a text layer.

A file that is past a limit gives no text at all, since a part of one could lack its addendum.
"""

import base64
import codecs
import re
import sys
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from cds.core.limits import MIB
from cds.core.turns import end_turn
from cds.text import converter
from cds.text.converter import MOST_CHARACTERS

LARGEST_FILE = 5 * MIB
_FORMATS = {
    "text/plain": "plain", "text/markdown": "plain", "text/html": "html",
    "application/xhtml+xml": "html", "text/rtf": "rtf", "application/rtf": "rtf",
    "text/richtext": "rtf", "application/pdf": "pdf",
    # These say nothing, so the content has to.
    "": "plain", "application/octet-stream": "plain",
}  # fmt: skip
_CHARSET = re.compile(r'charset="?([\w-]{1,40})', re.IGNORECASE)
_HTML_START = re.compile(r"\s{0,200}<(?:!doctype html|html|body|div|p|table|span)[\s>]", re.I)
# Markdown's mark for struck-out words, and HTML's in a text that is otherwise plain.
_STRUCK = re.compile(r"(?<!~)~~(?![\s~])[^~\n]++(?<!\s)~~|<(del|s|strike)>[^<]*+</\1>", re.I)
_CONVERTERS = threading.BoundedSemaphore(2)


class AttachedFile(NamedTuple):
    content_type: str
    content: bytes | str
    """A string is text that the record holds as it is, and that may yet be RTF or HTML."""

    @classmethod
    def from_base64(cls, content_type: str, data: str) -> "AttachedFile | None":
        """None if the data is malformed or too long."""
        if len(data) > 2 * LARGEST_FILE:
            return None
        try:
            return cls(content_type, base64.b64decode("".join(data.split()), validate=True))
        except ValueError:
            return None


def format_of(content_type: str) -> str | None:
    """`plain`, `html`, `rtf` or `pdf`. None for a type that is not read, such as an image."""
    return _FORMATS.get(content_type.partition(";")[0].strip().lower())


def texts_of(files: Sequence[AttachedFile], seconds: float) -> list[str | None]:
    """Each file's text, or None if it has none that can be read within the limits and the time."""
    opened = list(map(_opened, files))
    marked_up = [file for file in opened if file and file[0] != "plain"]
    converted = iter(_converted(marked_up, seconds))
    texts = (file and (str(file[1]) if file[0] == "plain" else next(converted)) for file in opened)
    return [_tidied(text) if text else None for text in texts]


def _tidied(text: str) -> str | None:
    text = text.rstrip("\0")  # These are padding. Anywhere else, one shows that it is not text.
    if len(text) > MOST_CHARACTERS or not text.strip() or "\0" in text:
        return None
    return _STRUCK.sub("", text).replace("\r\n", "\n").replace("\r", "\n")


def _opened(file: AttachedFile) -> tuple[str, str | bytes] | None:
    """Its format, and its content, decoded unless it is a PDF. EHRs mislabel what they attach."""
    content, kind = file.content, format_of(file.content_type)
    if kind is None or len(content) > LARGEST_FILE:
        return None
    if isinstance(content, bytes):
        if kind == "pdf" or content.startswith(b"%PDF-"):
            return "pdf", content
        content = _decoded(content, file.content_type)
    if content.lstrip().startswith("{\\rtf"):
        return "rtf", content
    return "html" if _HTML_START.match(content) else kind, content


def _decoded(content: bytes, content_type: str) -> str:
    """Text that is not UTF-8 and names no other encoding is nearly always from Windows."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    named = _CHARSET.search(content_type)
    charset = named[1].lower() if named else ""
    # Windows gives its own encoding this name, so browsers read it as that too.
    charset = "windows-1252" if charset == "iso-8859-1" else charset
    is_usual = charset.startswith(("utf-16", "iso-8859-", "windows-"))
    try:
        return content.decode(charset if is_usual else "utf-8-sig")
    except (LookupError, ValueError):
        return content.decode("cp1252", errors="replace")


def _converted(files: list[tuple[str, str | bytes]], seconds: float) -> list[str | None]:
    """A file that stops the converter costs only itself: a new converter goes on with the rest."""
    texts: list[str | None] = []
    ends = time.monotonic() + seconds
    if files and seconds > 0 and _CONVERTERS.acquire(timeout=seconds):
        try:
            while len(texts) < len(files) and (left := ends - time.monotonic()) > 0:
                texts += [*_run_converter(files[len(texts) :], left), None]
        finally:
            _CONVERTERS.release()
    return (texts + [None] * len(files))[: len(files)]


def _run_converter(files: list[tuple[str, str | bytes]], seconds: float) -> list[str | None]:
    """The texts of as many of the files as it got through."""
    import subprocess

    end_turn()
    try:
        output = subprocess.run(
            [sys.executable, "-P", converter.__file__],
            input=msgspec.msgpack.encode(files),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # The libraries' warnings can quote a file.
            timeout=seconds,
        ).stdout
    except subprocess.TimeoutExpired as late:
        output = late.stdout or b""
    *lines, _unfinished = output.split(b"\n")
    return [msgspec.json.decode(line) for line in lines]
