"""Reads a saved file, gzipped or not, in pieces of a bounded size."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from isal import igzip, isal_zlib

from cds.core.limits import LARGEST_DOCUMENT, MIB, TooLarge

GZIP_MAGIC = b"\x1f\x8b"
UNREADABLE: tuple[type[Exception], ...] = (OSError, EOFError, cast(Any, isal_zlib.error), TooLarge)
_BLOCK_BYTES = 2**18
# Records shrink some 10 to 50 times. Far more is likelier a file that would exhaust memory.
_MOST_EXPANSION = 200
_ANY_EXPANSION_UP_TO = 64 * MIB


class _Unzipped(io.RawIOBase):
    def __init__(self, unzipped: igzip.IGzipFile, zipped_bytes: int) -> None:
        self._source: Any = unzipped
        self._room = max(zipped_bytes * _MOST_EXPANSION, _ANY_EXPANSION_UP_TO)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._source.readinto(memoryview(buffer)[:_BLOCK_BYTES])
        self._room -= size
        if self._room < 0:
            cause = f"it unzips to over {_MOST_EXPANSION} times its size"
            raise TooLarge(f"{cause}; if that is right, unzip it first")
        return size


@contextmanager
def opened(path: str | Path) -> Iterator[io.BufferedIOBase]:
    with io.BufferedReader(io.FileIO(path), _BLOCK_BYTES) as file:
        if file.peek(2).startswith(GZIP_MAGIC):
            with igzip.IGzipFile(fileobj=file) as unzipped:  # type: ignore[no-untyped-call]
                size = os.fstat(file.fileno()).st_size
                yield io.BufferedReader(_Unzipped(unzipped, size), _BLOCK_BYTES)
        else:
            yield file


def cause_of(error: Exception) -> str:
    """Words one of the `UNREADABLE` errors without quoting the file."""
    if isinstance(error, TooLarge):
        return str(error)
    return getattr(error, "strerror", None) or "its gzip data is damaged or cut short"


def whole(file: io.BufferedIOBase) -> bytes:
    """The rest of the file, or enough of it to show that it is too large."""
    with io.BytesIO() as content:
        while content.tell() <= LARGEST_DOCUMENT and (block := file.read(_BLOCK_BYTES)):
            content.write(block)
        return content.getvalue()


def skip_line(file: io.BufferedIOBase, most: int = sys.maxsize) -> int:
    """Passes over the rest of a line, or `most` bytes of it, and returns how many it took."""
    taken = 0
    while piece := file.readline(min(_BLOCK_BYTES, most - taken)):
        taken += len(piece)
        if piece.endswith(b"\n"):
            break
    return taken


def line_blocks(file: io.BufferedIOBase, size: int = sys.maxsize) -> Iterator[list[bytes]]:
    """The lines that start in the next `size` bytes. One too large is cut short."""
    while size > 0 and (block := file.read1(min(_BLOCK_BYTES, size))):
        size -= len(block)
        lines = io.BytesIO(block).readlines()
        if not block.endswith(b"\n"):
            start = lines.pop()
            try:
                lines.append(_finished(start, file))
            except UNREADABLE:
                yield lines
                raise
            size -= len(lines[-1]) - len(start)
        yield lines


def _finished(start: bytes, file: io.BufferedIOBase) -> bytes:
    with io.BytesIO() as line:
        piece = start
        while line.write(piece) and not piece.endswith(b"\n"):
            if line.tell() > LARGEST_DOCUMENT:
                skip_line(file)
                break
            piece = file.readline(_BLOCK_BYTES)
        return line.getvalue()
