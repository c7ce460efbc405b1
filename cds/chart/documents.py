"""Tells what a saved file holds, and decodes one record of it: a line, or the whole file."""

import base64
import binascii
import codecs
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec import DecodeError, Raw
from msgspec.json import Decoder

from cds.chart.pages import NotFhir, Page, decoded, read_page
from cds.chart.paperwork import Paper, read_paper
from cds.chart.resources import Element
from cds.core.limits import MIB, MOST_MEMORY, TooHeavy, TooLarge, check_document, weight

_LONGEST_FIRST_LINE = 32 * MIB
_MOST_BLANK_LINES = 10_000
_MOST_ENTRIES = 200_000
_WHITESPACE = b" \t\r\n"


class _Binary(Element):
    resource_type: str = ""
    content_type: str = ""
    data: Raw = Raw(b'""')


_binary = Decoder(_Binary).decode
_text = Decoder(str).decode
_any_json = Decoder(Raw).decode


def suffix_of(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def is_named_ndjson(name: str) -> bool:
    return suffix_of(name) in (".ndjson", ".jsonl")


def holds_lines(file: io.BufferedIOBase, name: str = "") -> bool:
    """Whether it has a record on each line, and is not one document, whatever it is called."""
    lines = islice(iter(lambda: file.readline(_LONGEST_FIRST_LINE), b""), _MOST_BLANK_LINES)
    texts = filter(None, (line.removeprefix(codecs.BOM_UTF8).strip() for line in lines))
    first = next(texts, b"")
    if is_named_ndjson(name):
        return first != b"{"
    return decoded(_any_json, first) is not None and any(texts)


def may_wrap_records(content_type: str) -> bool:
    return "ndjson" in content_type.lower()


def unwrapped(document: bytes) -> bytes | None:
    """The NDJSON in a Binary, as HAPI serves an export. None for an attachment, or no Binary."""
    binary = decoded(_binary, document)
    if not (binary and binary.resource_type == "Binary" and may_wrap_records(binary.content_type)):
        return None
    try:
        lines = base64.b64decode(_without_spaces(binary.data), validate=True)
    except (binascii.Error, DecodeError, ValueError):
        raise NotFhir("a Binary's data is not base64") from None
    if "fhir" not in binary.content_type.lower() and b'"resourceType"' not in lines:
        return None
    if not lines:
        raise NotFhir("a Binary that should hold records has no data")
    return lines


def _without_spaces(text: Raw) -> bytes:
    return _text(text).encode("ascii").translate(None, _WHITESPACE)


def read_pieces(record: bytes, is_line: bool) -> Iterator[Page | Paper | NotFhir]:
    """What the record is, or why it cannot be read. A Binary gives a piece for each line in it."""
    piece = _piece(record, is_line)
    if isinstance(piece, Page) and piece.resource_type == "Binary":
        try:
            if lines := unwrapped(record.removeprefix(codecs.BOM_UTF8)):
                _check_wrapped(lines, len(record))
                yield from _wrapped_pieces(lines)
                return
        except (NotFhir, TooLarge) as error:
            piece = NotFhir(str(error))
    if piece is not None:
        yield piece


def _check_wrapped(lines: bytes, wrapper_bytes: int) -> None:
    """A Binary is one record, so all that is in it is held at once."""
    if lines.count(b"\n") > _MOST_ENTRIES:
        raise TooLarge(f"a Binary holds more than {_MOST_ENTRIES:,} lines")
    if weight(lines) + wrapper_bytes > MOST_MEMORY:
        raise TooHeavy


def _wrapped_pieces(lines: bytes) -> Iterator[Page | Paper | NotFhir]:
    for number, line in enumerate(io.BytesIO(lines), start=1):
        for piece in read_pieces(line, is_line=True):
            is_fault = isinstance(piece, NotFhir)
            yield NotFhir(f"line {number} of a Binary's data: {piece}") if is_fault else piece


def _piece(record: bytes, is_line: bool) -> Page | Paper | NotFhir | None:
    content = record.removeprefix(codecs.BOM_UTF8)
    try:
        check_document(content)
        if is_line and (not content or content.isspace()):
            return None
        if not content.isascii():
            content.decode()
        page = read_page(content, _MOST_ENTRIES)
    except TooLarge as error:
        return NotFhir(f"{error}; save it as NDJSON, with one resource on each line")
    except UnicodeDecodeError as error:
        return NotFhir(f"it is not UTF-8 text (byte {error.start}); save it as UTF-8")
    except NotFhir as error:
        return read_paper(content) or error
    if is_line and page.resource_type == "OperationOutcome":
        # Among records it is a remark on them. Only as a whole answer does it mean a refusal.
        return Page("", issues=page.issues)
    return page


def holds_records(page: Page) -> bool:
    """False for a server's remarks, and for a list of deletions."""
    if page.resources or page.damaged:
        return True
    return page.resource_type not in ("", "OperationOutcome") and not page.deletions
