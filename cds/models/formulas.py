"""The `[score]` table of a definition file: coefficients or rules, and tiers."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import AfterValidator, Field, model_validator

from cds.core.toml_files import Strict
from cds.core.values import Values, ends


def _in_order(pair: tuple[float, float]) -> tuple[float, float]:
    if not pair[0] <= pair[1]:
        raise ValueError("the first number must not be above the second")
    return pair


Span: TypeAlias = Annotated[tuple[float, float], AfterValidator(_in_order)]
"""Two numbers, both included; `inf` leaves an end open."""

ALWAYS = (-math.inf, math.inf)


class Band(Strict):
    """A named stretch of numbers, from where the band before ends. The last one has no end."""

    name: str
    below: float | None = None
    up_to: float | None = None

    def reaches(self, number: float) -> bool:
        if self.below is not None:
            return number < self.below
        return self.up_to is None or number <= self.up_to


def _ascending(bands: list[Band]) -> list[Band]:
    limits = [[x for x in (band.below, band.up_to) if x is not None] for band in bands]
    if [len(limit) for limit in limits] != [1] * (len(bands) - 1) + [0]:
        raise ValueError("each band but the last needs either `below` or `up_to`")
    if limits[:-1] != sorted(limits[:-1]):
        raise ValueError("bands must be listed from the lowest up")
    return bands


Bands: TypeAlias = Annotated[list[Band], Field(min_length=2), AfterValidator(_ascending)]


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


class Term(Strict):
    """A coefficient times one of: a transformed number, or the code of one or two categories."""

    inputs: Annotated[list[str], Field(min_length=1, max_length=2)]
    coefficient: float | None = None
    odds_ratio: Annotated[float, Field(gt=0)] | None = None
    codes: dict[str, float] | dict[str, dict[str, float]] | None = None
    center: float = 0
    scale: float = 1
    transform: Literal["none", "absolute", "positive-cube", "log10"] = "none"
    site_scaled: bool = False

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if (self.coefficient is None) == (self.odds_ratio is None):
            raise ValueError("a term needs either `coefficient` or `odds_ratio`")
        nested = any(isinstance(row, dict) for row in (self.codes or {}).values())
        if nested != (len(self.inputs) == 2):
            raise ValueError("two inputs need a table of `codes` for each value of the first")
        if self.scale == 0:
            raise ValueError("`scale` cannot be 0")
        return self


class Formula(Strict):
    intercept: float = 0
    terms: Annotated[list[Term], Field(min_length=1)]
    bands: Bands


class Borderline(Strict):
    """Another reading of the paper, which moves every logit by `shift`."""

    shift: float
    note: str


class Calibration(Strict):
    """Makes a score a local probability: the logistic of `intercept + slope * logit`."""

    patients: Annotated[int, Field(gt=0)]
    events: Annotated[int, Field(gt=0)]
    intercept: Annotated[float, Field(allow_inf_nan=False)] = 0
    slope: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1


class Logistic(Formula):
    kind: Literal["logistic"]
    calibration: Calibration | None = None
    decimals: int | None = None
    borderline: Borderline | None = None


class Odds(Formula):
    """The odds relative to a patient with every input's `typical` value."""

    kind: Literal["odds"]


class Stage(Formula):
    id: str
    label: str
    days: Span
    previous: float = 0
    needs_one_of: Annotated[list[str], Field(min_length=1)]
    meaning: dict[str, str]
    calibration: Calibration | None = None
    """Of this stage's own score: the next stage still takes the logit as it was."""


class Staged(Strict):
    kind: Literal["staged"]
    stages: Annotated[list[Stage], Field(min_length=1)]


class Index(Formula):
    """A linear score whose band the rules can ask for, under its id."""

    id: str
    label: str


class Rule(Strict):
    tier: str
    when: dict[str, str]


class Rules(Strict):
    kind: Literal["rules"]
    index: Index | None = None
    rules: Annotated[list[Rule], Field(min_length=1)]
    otherwise: str


Score: TypeAlias = Annotated[Logistic | Odds | Staged | Rules, Field(discriminator="kind")]
