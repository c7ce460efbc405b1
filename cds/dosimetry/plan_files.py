"""Opens a plan's files, gzipped or not, within the limits that docs/dosimetry.md states."""

import gzip
import io
import time
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, NamedTuple

from cds.core.allowance import current_allowance
from cds.core.limits import LARGEST_DOCUMENT, MIB, TooLarge
from cds.dosimetry.treatment_plan import PlanError

_GZIP = b"\x1f\x8b"
_HEAD_BYTES = 2**18
_CHUNK_BYTES = 4 * MIB
_HELD_PER_BYTE = 2  # The byte itself, and the text or the dose that is decoded from it.
_SECONDS_TO_WAIT_FOR_MEMORY = 10


class PlanFile(NamedTuple):
    name: str
    """What messages call it."""
    open: Callable[[], AbstractContextManager[IO[bytes]]]

    def head(self) -> bytes:
        """The start of the content, which is enough to tell what it is and whose."""
        return self._content(_HEAD_BYTES, lambda _: None)

    def whole(self) -> bytes:
        content = self._content(LARGEST_DOCUMENT + 1, self.reserve)
        if len(content) > LARGEST_DOCUMENT:
            raise self.error(f"it is larger than {LARGEST_DOCUMENT // MIB} MiB, unzipped")
        return content

    def reserve(self, size: int) -> None:
        """Counts bytes that are about to be decoded against the memory that one plan may take."""
        deadline = time.monotonic() + _SECONDS_TO_WAIT_FOR_MEMORY
        try:
            current_allowance().take(_HELD_PER_BYTE * size, lambda: time.monotonic() < deadline)
        except TooLarge as error:
            raise self.error(str(error)) from error

    def error(self, cause: str) -> PlanError:
        return PlanError(f"{self.name}: {cause}")

    def _content(self, most: int, reserve: Callable[[int], None]) -> bytes:
        content = io.BytesIO()
        try:
            with self.open() as file:
                file.seek(0)
                is_zipped = file.read(len(_GZIP)) == _GZIP
                file.seek(0)
                read = gzip.GzipFile(fileobj=file).read if is_zipped else file.read
                while most and (chunk := read(min(most, _CHUNK_BYTES))):
                    reserve(len(chunk))
                    most -= content.write(chunk)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise self.error("the gzip file is damaged or cut short") from error
        except OSError as error:
            raise self.error(error.strerror or str(error)) from error
        return content.getvalue()


def file_at(path: Path) -> PlanFile:
    return PlanFile(str(path), lambda: path.open("rb"))


def is_dicom(head: bytes) -> bool:
    """Older systems leave out the preamble, and start with a tag of group 2 or group 8."""
    return head[128:132] == b"DICM" or (head[:2] in (b"\x02\0", b"\x08\0") and head[3:4] == b"\0")
