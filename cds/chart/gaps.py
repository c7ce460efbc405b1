"""A gap is a piece of a record that could not be read.

It may be a malformed Bundle entry, a line of an export, or results that a server withheld. A gap
is never dropped silently: an assessment that could have depended on it says so.
"""

from dataclasses import dataclass
from typing import NamedTuple

from cds.chart.resources import Known


class Place(NamedTuple):
    """A file, or a run of its lines."""

    file: str
    first: int = 0
    """The first line's number, or 0 for the file as a whole."""
    last: int = 0

    @property
    def size(self) -> int:
        """How many lines it covers. A whole file counts as one."""
        return max(self.last - self.first, 0) + 1

    def __str__(self) -> str:
        if self.last > self.first:
            return f"{self.file}: lines {self.first}-{self.last}"
        return f"{self.file}: line {self.first}" if self.first else self.file


@dataclass(frozen=True, slots=True)
class Gap:
    """Whoever finds a gap fills in the fields that they know. Code reads those, never `text`."""

    text: str
    """What went wrong, in words for the user. It never quotes a patient's values."""
    concepts: frozenset[str] = frozenset()
    """On a chart, the concepts that the lost piece could have held."""
    place: Place | None = None
    """Where it is, if the record came from files."""
    patient: str = ""
    """The id of the patient concerned. It is kept out of `text` so that logs can leave it out."""
    is_anyones: bool = False
    """Whether the lost piece could belong to any patient in the files."""
    remains: Known | None = None
    """For a Bundle entry, the resource without its unreadable fields, if that much was read."""
    fields: frozenset[str] = frozenset()
    """The JSON names of those unreadable fields."""
    spares_screening: bool = False
    """For a search, whether its answer can still show that a model does not cover the patient."""

    def __str__(self) -> str:
        return f"{self.place}: {self.text}" if self.place else self.text
