"""Opens saved files, gzipped or not, and cuts them into records without filling memory.

A *record* is one JSON text: a line of an NDJSON file, or the whole of any other file.
A *shard* is a run of one file's records that can be read apart from the rest. It is the whole
file, unless `split` has cut a large one up for several processes.
"""

import codecs
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, cast

from isal import igzip, isal_zlib
from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from cds.chart.bundles import decoded
from cds.core.errors import UserError, file_errors
from cds.core.folders import files_under
from cds.core.limits import LARGEST_DOCUMENT, MIB, TooLarge

SHARD_BYTES = 32 * MIB
READ_ERRORS: tuple[type[Exception], ...] = (OSError, EOFError, cast(Any, isal_zlib.error), TooLarge)
"""What opening or reading a shard can raise. `cause_of` words them for the user."""

_GZIP_MAGIC = b"\x1f\x8b"
_BLOCK_BYTES = 2**18
# FHIR shrinks 10 to 50 times. A file that expands far more is likely to exhaust memory.
_MOST_EXPANSION = 200
_ANY_EXPANSION_UP_TO = 64 * MIB
_LONGEST_FIRST_LINE = 32 * MIB
_MOST_BLANK_LINES = 10_000
_any_json = Decoder(Raw).decode


class Shard(Struct, frozen=True):
    """The records that start between two offsets of a file, or all of them if `end` is None."""

    source: str | bytes
    """The file's absolute path, or its content if that is in memory."""
    name: str
    """What messages call the file."""
    size: int
    by_line: bool = False
    """Whether each line is a record."""
    is_zipped: bool = False
    start: int = 0
    end: int | None = None


def files_in(path: Path) -> list[Path]:
    """Every file in a folder and its subfolders that may hold FHIR, or else the path itself."""
    if not path.is_dir():
        return [path]
    return [file for file in files_under(path) if not _is_attachment(file)]


def _is_attachment(path: Path) -> bool:
    """Export tools save the documents that resources point to in a folder of their own."""
    may_be_fhir = is_named_ndjson(path.name) or suffix_of(path.name) == ".json"
    return path.parent.name == "attachments" and not may_be_fhir


@lru_cache(64)
def suffix_of(name: str) -> str:
    """For example, `.ndjson` for `Patient.NDJSON.gz`."""
    return Path(name.lower().removesuffix(".gz")).suffix


def is_named_ndjson(name: str) -> bool:
    return suffix_of(name) in (".ndjson", ".jsonl")


def shard_of(file: Path | bytes, name: str) -> Shard:
    """The whole of a file, whose first bytes are read to find out how it is laid out."""
    source = _source_of(file) if isinstance(file, Path) else file
    shard = Shard(source, name, 0, by_line=is_named_ndjson(name))
    # Whatever fails here fails again, and is reported, when the shard is read.
    with suppress(*READ_ERRORS):
        with opened(shard) as raw:
            is_zipped = raw.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
            shard = replace(shard, is_zipped=is_zipped, size=raw.seek(0, io.SEEK_END))
        with opened(shard) as text:
            shard = replace(shard, by_line=_holds_lines(text, name))
    return shard


def _source_of(path: Path) -> str | bytes:
    """A pipe can be read only once, so its content is kept in memory."""
    if not (path.is_fifo() or path.is_char_device()):
        return str(path.absolute())
    with file_errors(path), path.open("rb") as pipe:
        content = read_to_limit(pipe)
    if len(content) > LARGEST_DOCUMENT:
        raise UserError(f"{path}: it is larger than {LARGEST_DOCUMENT // MIB} MiB")
    return content


def _holds_lines(file: io.BufferedIOBase, name: str) -> bool:
    """Tools often save NDJSON as `.json`, and an indented document as `.ndjson`."""
    lines = islice(iter(lambda: file.readline(_LONGEST_FIRST_LINE), b""), _MOST_BLANK_LINES)
    texts = filter(None, (line.removeprefix(codecs.BOM_UTF8).strip() for line in lines))
    first = next(texts, b"")
    if is_named_ndjson(name):
        return first != b"{"
    return decoded(_any_json, first) is not None and any(texts)


def split(whole: Shard) -> list[Shard]:
    """Cuts a plain NDJSON file into shards. Any other file can be read only from its start."""
    if whole.is_zipped or not (whole.by_line and whole.size):
        return [whole]
    return [
        replace(
            whole, size=min(SHARD_BYTES, whole.size - start), start=start, end=start + SHARD_BYTES
        )
        for start in range(0, whole.size, SHARD_BYTES)
    ]


@contextmanager
def opened(shard: Shard) -> Iterator[io.BufferedIOBase]:
    """The shard's whole file, unzipped."""
    source = shard.source
    with (
        io.BytesIO(source)
        if isinstance(source, bytes)
        else io.BufferedReader(io.FileIO(source), _BLOCK_BYTES)
    ) as file:
        if shard.is_zipped:
            with igzip.IGzipFile(fileobj=file) as unzipped:  # type: ignore[no-untyped-call]
                yield io.BufferedReader(_LimitedExpansion(unzipped, shard.size), _BLOCK_BYTES)
        else:
            yield file


class _LimitedExpansion(io.RawIOBase):
    """A gzip stream that raises `TooLarge` once it has expanded implausibly far."""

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


def cause_of(error: Exception) -> str:
    """Words one of the `READ_ERRORS` without quoting the file."""
    if isinstance(error, TooLarge):
        return str(error)
    return getattr(error, "strerror", None) or "its gzip data is damaged or cut short"


def record_blocks(shard: Shard) -> Iterator[list[bytes]]:
    """A shard's records, a few hundred at a time. Only the last of a block can be long."""
    with opened(shard) as file:
        if not shard.by_line:
            yield [read_to_limit(file)]
        elif shard.end is None:
            yield from _line_blocks(file, sys.maxsize)
        else:
            if shard.start:
                # A line that starts before this shard belongs to the previous one.
                file.seek(shard.start - 1)
                _skip_line(file, shard.end - file.tell())
            yield from _line_blocks(file, shard.end - file.tell())


def numbered_records(whole: Shard) -> Iterator[tuple[int, bytes]]:
    """Each line with its number, or the file's one document with 0. Blank lines may be left out."""
    first = 1 if whole.by_line else 0
    for block in record_blocks(whole):
        if not (whole.by_line and all(map(bytes.isspace, block))):
            yield from enumerate(block, first)
        first += len(block)


def read_to_limit(file: io.BufferedIOBase) -> bytes:
    """The rest of the file, or just enough of it to show that it is too large."""
    with io.BytesIO() as content:
        while content.tell() <= LARGEST_DOCUMENT and (block := file.read(_BLOCK_BYTES)):
            content.write(block)
        return content.getvalue()


def _line_blocks(file: io.BufferedIOBase, size: int) -> Iterator[list[bytes]]:
    """The lines that start in the next `size` bytes."""
    while size > 0 and (block := file.read1(min(_BLOCK_BYTES, size))):
        size -= len(block)
        lines = io.BytesIO(block).readlines()
        if not block.endswith(b"\n"):
            start = lines.pop()
            try:
                lines.append(_finish_line(start, file))
            except READ_ERRORS:
                yield lines
                raise
            size -= len(lines[-1]) - len(start)
        yield lines


def _finish_line(start: bytes, file: io.BufferedIOBase) -> bytes:
    """The line that begins with `start`, or just enough of it to show that it is too large."""
    with io.BytesIO() as line:
        piece = start
        while line.write(piece) and not piece.endswith(b"\n"):
            if line.tell() > LARGEST_DOCUMENT:
                _skip_line(file, sys.maxsize)
                break
            piece = file.readline(_BLOCK_BYTES)
        return line.getvalue()


def _skip_line(file: io.BufferedIOBase, most: int) -> None:
    """Passes over the rest of a line, or `most` bytes of it."""
    while piece := file.readline(min(_BLOCK_BYTES, most)):
        most -= len(piece)
        if piece.endswith(b"\n"):
            break
