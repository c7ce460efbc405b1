"""Where the reports, notes and attachments that are not on a chart come from.

Text is read only for a covered patient's missing inputs, so none of it is fetched or decoded until
a library is asked. `exports/saved_library.py` reads files, and `fhir/server_library.py` a server.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from cds.chart.bundles import Page
from cds.text.attachments import AttachedFile, texts_of


class Holdings(NamedTuple):
    pages: Sequence[Page] = ()
    """Reports, narrative Observations and decoded notes, whose patient has yet to be checked."""
    failures: Sequence[str] = ()
    """A sentence for each thing that could not be read. It quotes nothing."""


class Followed(NamedTuple):
    """What some references led to. Whatever could not be had is left out."""

    pages: Sequence[Page] = ()
    files: Mapping[str, AttachedFile] = {}
    """By the attachment's URL."""


class Library:
    """This one holds nothing, so that only the chart's own pages are read."""

    most_followed = 200
    """How many attachments and results are followed for one patient."""

    def holdings(self) -> Holdings:
        return Holdings()

    def follow(self, references: Sequence[str]) -> Followed:
        """Each reference is an attachment's URL, or the address of a report's result."""
        return Followed()

    def texts(self, files: Sequence[AttachedFile], seconds: float) -> list[str | None]:
        """Each file's text, or None for one that could not be read in that time."""
        return texts_of(files, seconds)

    def fetch(self, parts: Collection[str]) -> bool:
        """Adds to the chart some of the parts that it lacks. Returns False if none can be had."""
        return False

    def seconds_left(self) -> float:
        """How long the reading of text may still take."""
        return 60
