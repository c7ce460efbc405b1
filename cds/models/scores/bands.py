"""Bands: named stretches that cut a number into categories, or a score into tiers.

`[{ name = "low", below = 30 }, { name = "high" }]` makes 29.9 low and 30 high. With `up_to = 30`
in place of `below`, 30 is low.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, TypeAlias

from pydantic import AfterValidator, Field

from cds.core.toml_files import Strict
from cds.core.values import Values, between, ends

# A model's page shows numbers in full: a cubic term magnifies whatever is rounded away.
PAGE_DIGITS = 10
_MOST_DECIMALS = 6


class Band(Strict):
    """A band starts where the one before it ends. The last band has no end."""

    name: str
    below: float | None = None
    up_to: float | None = None

    @property
    def limit(self) -> float | None:
        return self.up_to if self.below is None else self.below

    def reaches(self, number: float) -> bool:
        """Whether the number lies in this band or in a lower one."""
        if self.below is not None:
            return number < self.below
        return self.up_to is None or number <= self.up_to


def _ascending(bands: list[Band]) -> list[Band]:
    *closed, last = bands
    if last.limit is not None or any((b.below is None) == (b.up_to is None) for b in closed):
        raise ValueError("each band but the last needs either `below` or `up_to`")
    if limits_of(bands) != sorted(limits_of(bands)):
        raise ValueError("bands must be listed from the lowest up")
    return bands


Bands: TypeAlias = Annotated[list[Band], Field(min_length=2), AfterValidator(_ascending)]


def limits_of(bands: Sequence[Band]) -> list[float]:
    """The numbers at which one band gives way to the next."""
    return [band.limit for band in bands if band.limit is not None]


def bands_of(values: Values, bands: Sequence[Band]) -> tuple[str, ...]:
    """The names of the bands that the values touch, from the lowest up."""
    names: dict[str, None] = {}
    for low, high in map(ends, values):
        for band in bands:
            if band.reaches(low):
                names[band.name] = None
                if band.reaches(high):
                    break
    return tuple(names)


def settled_band(low: float, high: float, bands: Sequence[Band]) -> str | None:
    """The band that holds every number from `low` to `high`, or None if they span several."""
    names = bands_of(between(low, high), bands)
    return names[0] if len(names) == 1 else None


def band_starts(bands: Sequence[Band], name: str = "{}", digits: int = 6) -> str:
    """Where each band after the first starts: `high from 0.4623`. `name` formats a band's name."""
    starts = []
    for before, band in pairwise(bands):
        word = "above" if before.below is None else "from"
        starts.append(f"{name.format(band.name)} {word} {before.limit:.{digits}g}")
    return ", ".join(starts)


def bands_in_full(bands: Sequence[Band]) -> str:
    """Every band as Markdown, with its exact limit, for a model's page."""
    return f"`{bands[0].name}`, then {band_starts(bands, '`{}`', PAGE_DIGITS)}"


def score_figure(scores: Sequence[float], decimals: int, bands: Sequence[Band] = ()) -> str:
    """A score, or the two ends of its range, as a card prints it.

    Decimals are added where rounding would reach 0 or 1, or cross into another band: with a limit
    at 5.7, the score 5.698 is not printed as 5.70.
    """
    return " to ".join(dict.fromkeys(_figure(score, decimals, bands) for score in scores))


def _figure(score: float, decimals: int, bands: Sequence[Band]) -> str:
    def misleads(rounded: float) -> bool:
        looks_certain = (rounded == 0 and score != 0) or score < rounded == 1
        return looks_certain or any(band.reaches(rounded) != band.reaches(score) for band in bands)

    while decimals < _MOST_DECIMALS and misleads(round(score, decimals)):
        decimals += 1
    return f"{score:.{decimals}f}"
