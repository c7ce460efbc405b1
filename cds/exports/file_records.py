"""Decodes one record of a file, and says what in it could not be read.

A record is a line of NDJSON or a whole JSON file. It may be a resource, a Bundle, a Binary that
wraps more lines, or an export's note about itself. Decoding never raises: whatever goes wrong
becomes a `Gap`, and the caller decides whether to refuse the file or to go on.
"""

import base64
import binascii
import codecs
import io
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from msgspec import DecodeError, Raw
from msgspec.json import Decoder

from cds.chart.bundles import NotFhir, Page, decoded, read_page
from cds.chart.gaps import Gap, Place
from cds.chart.resources import Element
from cds.chart.searchsets import withholds
from cds.core.limits import MOST_MEMORY, TooHeavy, TooLarge, check_document, weight
from cds.exports.manifests import LISTS_ERRORS, ExportNote, read_note
from cds.exports.sources import Shard, suffix_of

_MOST_ENTRIES = 200_000
_OTHER_FORMATS = {".csv": "CSV", ".fsh": "FHIR Shorthand", ".xml": "XML"}
_starts_with_a_tag = re.compile(rb"\s*<").match


class FatalGap(Gap):
    """A gap for which `cds score` and uploads refuse the file, while `cds screen` goes on."""

    __slots__ = ()


@lru_cache(64)  # A file that is not FHIR has the same gap on every line.
def unreadable(file: str, text: str) -> Gap:
    """The gap for something of which nothing is known, not even whose it is."""
    return FatalGap(text, place=Place(file), is_anyones=True)


def place_of(gap: Gap) -> Place:
    """Every gap that is found in files has a place."""
    assert gap.place
    return gap.place


def in_order(gaps: Iterable[Gap]) -> list[Gap]:
    """The distinct gaps, by file and line."""
    return sorted(set(gaps), key=lambda gap: (gap.place, gap.text, gap.patient))


def lines_with(gaps: Iterable[Gap]) -> int:
    """How many lines the gaps cover. A whole file counts as one."""
    return sum(place_of(gap).size for gap in gaps)


class Contents(NamedTuple):
    """What a record, or a whole file, holds."""

    pages: list[Page]
    notes: list[ExportNote]
    gaps: list[Gap]


def read_record(record: bytes, shard: Shard) -> Contents:
    """Decodes one of a shard's records. The gaps name the file, and the caller adds the line."""
    found = Contents([], [], [])
    for piece in _pieces(record, shard.by_line):
        if isinstance(piece, Page):
            if piece.issues or piece.resource_type == "OperationOutcome":
                found.gaps.extend(_take_server_issues(piece, shard))
            if piece.gaps or piece.resource_type in ("Patient", "Bundle"):
                found.gaps.extend(_entry_gaps(piece, shard.name))
            found.pages.append(piece)
        elif isinstance(piece, ExportNote):
            found.notes.append(piece)
            if piece.lists_errors:
                found.gaps.append(Gap(LISTS_ERRORS, place=Place(shard.name)))
        elif other := _OTHER_FORMATS.get(suffix_of(shard.name)):
            cause = f"it is {other}; only FHIR JSON or NDJSON is read"
            found.gaps.append(unreadable(shard.name, cause))
        else:
            found.gaps.append(unreadable(shard.name, str(piece)))
    return found


def fhir_texts(record: bytes) -> Iterator[bytes]:
    """The JSON of each page in a record that was read without a gap, for those who need it all."""
    record = record.removeprefix(codecs.BOM_UTF8)
    if lines := unwrapped(record):
        for line in io.BytesIO(lines):
            yield from fhir_texts(line)
    elif record and not record.isspace():
        yield record


def holds_records(page: Page) -> bool:
    """False for a page that is only a server's OperationOutcome, or only a list of deletions."""
    if page.resources or page.gaps:
        return True
    return page.resource_type not in ("", "OperationOutcome") and not page.deletions


def _entry_gaps(page: Page, file: str) -> Iterator[Gap]:
    for cause in dict.fromkeys(gap.text for gap in page.gaps):
        yield Gap(f"an entry was not used: {cause}", place=Place(file))
    for patient in page.patients():
        if not patient.id:
            cause = "a Patient has no id, so nothing can refer to it"
            yield FatalGap(cause, place=Place(file))


def _take_server_issues(page: Page, shard: Shard) -> list[Gap]:
    """Moves the issues that are about the files as a whole from the page to a gap.

    A Bundle's warnings stay on it, since they are about that Bundle's patients only.
    """
    if page.resource_type == "Bundle" and not page.failed:
        return []
    has_failed, withheld = page.failed, any(map(withholds, page.issues))
    page.issues = []
    if has_failed:
        return [unreadable(shard.name, "it holds a server's error (an OperationOutcome)")]
    what = "warning that records were withheld" if withheld else "notice"
    cause = f"it holds a server's {what} (an OperationOutcome)"
    return [Gap(cause, place=Place(shard.name), is_anyones=withheld)]


def _pieces(record: bytes, is_line: bool) -> Iterator[Page | ExportNote | NotFhir]:
    """What the record is, or why it cannot be read. A Binary gives a piece for each line in it."""
    record = record.removeprefix(codecs.BOM_UTF8)
    piece = _piece(record, is_line)
    if isinstance(piece, Page) and piece.resource_type == "Binary":
        try:
            if lines := unwrapped(record):
                _check_wrapped(lines, len(record))
                yield from _wrapped_pieces(lines)
                return
        except (NotFhir, TooLarge) as error:
            piece = NotFhir(str(error))
    if piece is not None:
        yield piece


def _piece(record: bytes, is_line: bool) -> Page | ExportNote | NotFhir | None:
    """None for a blank line."""
    try:
        check_document(record)
        if not record or record.isspace():
            return None if is_line else NotFhir("not valid JSON: it is empty")
        if not record.isascii():
            record.decode()
        page = read_page(record, _MOST_ENTRIES)
        page.set_aside.clear()  # `saved_library.py` comes back for these if they are wanted.
    except TooLarge as error:
        return NotFhir(f"{error}; save it as NDJSON, with one resource on each line")
    except UnicodeDecodeError as error:
        return NotFhir(f"it is not UTF-8 text (byte {error.start}); save it as UTF-8")
    except NotFhir as error:
        if _starts_with_a_tag(record):
            return NotFhir("not valid JSON: it is XML or HTML")
        return read_note(record) or error
    if is_line and page.resource_type == "OperationOutcome":
        # As a whole file it is a refusal. Among records, its severity says whether it is one.
        return Page("", issues=page.issues)
    return page


class _Binary(Element):
    resource_type: str = ""
    content_type: str = ""
    data: Raw = Raw(b'""')


_binary = Decoder(_Binary).decode
_text = Decoder(str).decode


def may_wrap_records(content_type: str) -> bool:
    return "ndjson" in content_type.lower()


def unwrapped(record: bytes) -> bytes | None:
    """The NDJSON in a Binary, which is how HAPI serves an export's files.

    Returns None for any other record, including a Binary that holds an attachment.
    """
    binary = decoded(_binary, record)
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
    return _text(text).encode("ascii").translate(None, b" \t\r\n")


def _check_wrapped(lines: bytes, wrapper_bytes: int) -> None:
    """A Binary is one record, so all that is in it is held in memory at once."""
    if lines.count(b"\n") > _MOST_ENTRIES:
        raise TooLarge(f"a Binary holds more than {_MOST_ENTRIES:,} lines")
    if weight(lines) + wrapper_bytes > MOST_MEMORY:
        raise TooHeavy


def _wrapped_pieces(lines: bytes) -> Iterator[Page | ExportNote | NotFhir]:
    for number, line in enumerate(io.BytesIO(lines), start=1):
        for piece in _pieces(line, is_line=True):
            if isinstance(piece, NotFhir):
                yield NotFhir(f"line {number} of a Binary's data: {piece}")
            else:
                yield piece
