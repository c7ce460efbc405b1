"""Two ways to read a ward patient's reports and notes, for what they propose.

Text can cost many times what the rest of a record does, and no tier should wait for it. So every
patient's is first skimmed. Those with more are read again once all the rows have been shown.
"""

import threading
import time
from collections.abc import Sequence

from cds.fhir.server_library import ServerLibrary
from cds.text.attachments import AttachedFile

# A process runs only two converters, and one must stay free for hooks.
_ONE_CONVERTER = threading.Lock()


class SkimmedLibrary(ServerLibrary):
    """Follows few attachments, and reads only a little plain text."""

    most_followed = 3
    _MOST_BYTES = 20_000

    def texts(self, files: Sequence[AttachedFile], seconds: float) -> list[str | None]:
        is_short = sum(len(file.content) for file in files) <= self._MOST_BYTES
        return super().texts(files, 0) if is_short else [None] * len(files)


class WholeLibrary(ServerLibrary):
    """Reads all that the patient's own page does."""

    def texts(self, files: Sequence[AttachedFile], seconds: float) -> list[str | None]:
        ends = time.monotonic() + seconds
        if not _ONE_CONVERTER.acquire(timeout=max(seconds, 0)):
            return super().texts(files, 0)
        try:
            return super().texts(files, ends - time.monotonic())
        finally:
            _ONE_CONVERTER.release()
