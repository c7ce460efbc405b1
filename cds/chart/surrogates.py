"""Reads JSON in which half of a character is left, as when a system cuts a text inside an emoji.

JSON allows such a lone surrogate escape, but our decoder refuses the whole document for it.
"""

import re
from collections.abc import Callable
from typing import TypeVar

from msgspec import DecodeError, Raw, ValidationError

T = TypeVar("T")

_HIGH, _LOW = rb"u[dD][89abAB][0-9a-fA-F]{2}", rb"u[dD][c-fC-F][0-9a-fA-F]{2}"
# An odd run of backslashes starts an escape. An even run is only backslashes.
_LONE = re.compile(
    rb"(\\(?<!\\\\)(?:\\\\)*+)(?:%s(?!\\%s)|(?<!\\%s\\)%s)" % (_HIGH, _LOW, _HIGH, _LOW)
)
_MOST_MENDED = 10_000


def decode_mending(decode: Callable[[bytes | Raw], T], json: bytes | Raw) -> T:
    """If decoding fails, tries again with the mark of a lost character for each lone surrogate."""
    try:
        return decode(json)
    except ValidationError:
        raise
    except DecodeError:
        mended, count = _LONE.subn(rb"\1ufffd", bytes(json), _MOST_MENDED)
        if not count:
            raise
    return decode(mended)
