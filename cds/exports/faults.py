"""What was wrong with an export, and where."""

from typing import NamedTuple


class Place(NamedTuple):
    file: str
    first: int = 0
    """A line number, or 0 for the file as a whole."""
    last: int = 0

    def __str__(self) -> str:
        if self.last > self.first:
            return f"{self.file}: lines {self.first}-{self.last}"
        return f"{self.file}: line {self.first}" if self.first else self.file


class Fault(NamedTuple):
    place: Place
    cause: str
    is_anyones: bool = False
    """Whether what was lost could belong to any patient."""
    patient: str = ""
    """Kept apart from the cause, so that a log can do without it."""

    @property
    def size(self) -> int:
        return max(self.place.last - self.place.first, 0) + 1

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"
