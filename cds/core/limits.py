"""How much memory reading something may take. docs/limits.md gives the limits and the method."""

import re

MIB = 2**20
MOST_MEMORY = 300 * MIB
"""The most that one call, one document, or one patient's records may take."""
LARGEST_DOCUMENT = 128 * MIB
"""The most bytes in a JSON file or in one line of NDJSON, after unzipping."""
HELD_PER_BYTE = 2
"""The least that a byte of a document costs: the byte itself, and the text decoded from it."""

# A mark is a byte of JSON that makes the decoder allocate something: `{` an object, `[` an array,
# and `,` one more member of either. These are the most bytes that each can cost.
_PER_OBJECT, _PER_ARRAY, _PER_ITEM = 128, 80, 56
# Any array may be a `coding`, which becomes a result on the chart and costs far more. A usual
# record has one array in 160 bytes, and the fields that we never decode leave room for those.
# Arrays beyond that number are charged in full.
_USUAL_BYTES_PER_ARRAY, _PER_FURTHER_ARRAY = 160, 1200
_MOST_PER_BYTE = 5 + _PER_ARRAY + _PER_FURTHER_ARRAY
# Backslashes and the bytes that start a wide UTF-8 character are kept too, for `_character_width`.
_NOT_MARKS = bytes(set(range(256)) - set(b"{[,\\") - set(range(0xC4, 0x100)))
_has_wide_escape = re.compile(rb"\\u(?!00)").search
_has_widest_escape = re.compile(rb"\\u[dD][89abAB]").search
_WIDEST_STARTS = range(0xF0, 0xF5)


class TooLarge(Exception):
    """Input is past a limit. The message is a clause such as "it is larger than 32 MiB".

    It never quotes the input, so it is safe to log.
    """


class TooHeavy(TooLarge):
    """Input would take more than `MOST_MEMORY` once it was decoded."""

    def __init__(self) -> None:
        super().__init__(f"reading it would take more than {MOST_MEMORY // MIB} MiB of memory")


def weight(document: bytes) -> int:
    """Estimates, on the high side, the bytes that JSON and its decoded form take together.

    Size alone says little: `{},` is three bytes, and can decode to 160.
    """
    marks = document.translate(None, _NOT_MARKS)
    objects, arrays, items = map(marks.count, b"{[,")
    parts = objects * _PER_OBJECT + arrays * _PER_ARRAY + items * _PER_ITEM
    parts += max(arrays - len(document) // _USUAL_BYTES_PER_ARRAY, 0) * _PER_FURTHER_ARRAY
    return parts + len(document) * (1 + _character_width(document, marks))


def _character_width(document: bytes, marks: bytes) -> int:
    """Python stores each character of a string in as many bytes as its widest one needs."""
    has_escapes = b"\\" in marks and _has_wide_escape(document)
    if marks.isascii() and not has_escapes:
        return 1
    is_widest = any(start in marks for start in _WIDEST_STARTS)
    return 4 if is_widest or (has_escapes and _has_widest_escape(document)) else 2


def check_document(document: bytes) -> None:
    """Raises `TooLarge` unless the JSON document can be decoded within the limits."""
    if len(document) > LARGEST_DOCUMENT:
        raise TooLarge(f"it is larger than {LARGEST_DOCUMENT // MIB} MiB")
    if len(document) * _MOST_PER_BYTE > MOST_MEMORY and weight(document) > MOST_MEMORY:
        raise TooHeavy
