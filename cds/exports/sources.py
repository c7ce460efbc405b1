"""An export's files, cut into shards that can be read apart, whatever the files are called."""

import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

from msgspec import Struct

from cds.chart.documents import holds_lines, is_named_ndjson, suffix_of
from cds.chart.streams import UNREADABLE, line_blocks, opened, skip_line, whole
from cds.core.errors import UserError
from cds.terminology.folders import files_under

SHARD_BYTES = 32 * 2**20


class Shard(Struct, frozen=True):
    """The lines that start in a range of a file's bytes; with no `end`, all from `start` on."""

    path: str
    name: str
    """Its path within the export, for messages."""
    by_line: bool
    size: int
    start: int = 0
    end: int | None = None


def blocks(shard: Shard) -> Iterator[list[bytes]]:
    """A shard's records, a few at a time: lines, or the one document that the file is."""
    with opened(shard.path) as file:
        if not shard.by_line:
            yield [whole(file)]
        elif shard.end is None:
            yield from line_blocks(file)
        else:
            if shard.start:
                file.seek(shard.start - 1)
                skip_line(file, shard.end - file.tell())
            yield from line_blocks(file, shard.end - file.tell())


def _shards(path: Path, name: str) -> list[Shard]:
    place, size, is_plain, by_line = str(path.absolute()), 0, False, is_named_ndjson(name)
    # Whatever fails here fails again, and is reported, when the shard is read.
    with suppress(*UNREADABLE), opened(place) as file:
        size, is_plain = path.stat().st_size, isinstance(getattr(file, "raw", None), io.FileIO)
        by_line = holds_lines(file, name)
    if not (by_line and is_plain and size):
        return [Shard(place, name, by_line, size)]
    return [
        Shard(place, name, True, min(SHARD_BYTES, size - start), start, start + SHARD_BYTES)
        for start in range(0, size, SHARD_BYTES)
    ]


class Export:
    """A file, or a folder of Bundles, resources and NDJSON, gzipped or not."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise UserError(f"{path}: there is no such file or folder")
        self.path = path
        root = path if path.is_dir() else path.parent
        self.files = (
            list(filterfalse(_is_attachment, files_under(path))) if path.is_dir() else [path]
        )
        self._stamps = list(map(_stamp, self.files))
        self.shards = [s for f in self.files for s in _shards(f, f.relative_to(root).as_posix())]

    def check_unchanged(self) -> None:
        """Files are read more than once, and what was learnt of one must still hold."""
        for path, stamp in zip(self.files, self._stamps, strict=True):
            if _stamp(path) != stamp:
                raise UserError(f"{path}: it changed while it was being read; run this again")


def _is_attachment(path: Path) -> bool:
    """Export tools save the documents that resources point to in a folder of their own."""
    may_be_fhir = is_named_ndjson(path.name) or suffix_of(path.name) == ".json"
    return path.parent.name == "attachments" and not may_be_fhir


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None
