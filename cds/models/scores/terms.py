"""Formulas and their terms: the schema, its checks, and its table on a model's page.

A *formula* is an intercept plus a sum of terms, with the bands that cut up its result. A *term*
is a coefficient times a coded value: either a transformed number, or the code of a category.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, Self, cast

from pydantic import Field, model_validator

from cds.core.markdown import escape, listed, table
from cds.core.toml_files import Strict
from cds.models.mistakes import unknown
from cds.models.scores.bands import PAGE_DIGITS, Bands
from cds.terminology.index import Terminology

if TYPE_CHECKING:
    from cds.models.definition import Definition, Input
    from cds.models.model import Model

HOW_TO_SUM = (
    "A sum adds up each coefficient times its coded value, and the intercept if there is one."
)


class Transform(NamedTuple):
    apply: Callable[[float], float]
    written: str
    """A format for the model's page."""


# Each must be monotonic on either side of 0, or `linear.py` would miss a sum's extremes.
TRANSFORMS = {
    "none": Transform(float, "{}"),
    "absolute": Transform(abs, "abs({})"),
    "positive-cube": Transform(lambda x: max(x, 0) ** 3, "max({}, 0)^3"),
    "log10": Transform(lambda x: math.log10(max(x, 1e-12)), "log10({})"),
}


class Term(Strict):
    """With `codes`, the coded value is looked up. Without, it is a transform of the number."""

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

    @property
    def weight(self) -> float:
        """The coefficient, whether the file gives it outright or as an odds ratio."""
        return math.log(self.odds_ratio) if self.odds_ratio else cast(float, self.coefficient)

    @property
    def place(self) -> str:
        """How an error message points to this term."""
        return f"score, the term of {' and '.join(self.inputs)}"

    def mistakes(
        self, inputs: Mapping[str, "Input"], levels: Mapping[str, list[str]]
    ) -> Iterator[str]:
        """`levels` has each input's categories, and an empty list for a number."""
        yield from unknown("score", "input", self.inputs, inputs)
        for name in self.inputs:
            if bool(levels[name]) != bool(self.codes):
                yield f"{self.place}: categories need `codes`, and numbers take none"
            elif not self.site_scaled:
                yield from _unusable(name, inputs[name], levels[name])
        if self.codes:
            first = levels[self.inputs[0]]
            yield from unknown(self.place, "code for", first, self.codes)
            yield from unknown(self.place, "band or answer", self.codes, first)
            for row in self.codes.values():
                if isinstance(row, dict):
                    yield from unknown(self.place, "band or answer", row, levels[self.inputs[1]])

    def label(self, model: "Model") -> str:
        return escape(listed([model.label(name) for name in self.inputs]))

    def coding(self) -> str:
        """What the coefficient multiplies, as Markdown in which `x` is the input's number."""
        if self.codes:
            return ", ".join(f"{levels} = {in_full(code)}" for levels, code in self._coded())
        x = "x"
        if self.center:
            x = f"x {'-' if self.center > 0 else '+'} {in_full(abs(self.center))}"
        if self.scale != 1:
            numerator = f"({x})" if self.center else x
            x = f"{numerator} / {in_full(self.scale)}"
        whose = ", by the site's mean and standard deviation" if self.site_scaled else ""
        return TRANSFORMS[self.transform].written.format(x) + whose

    def _coded(self) -> Iterator[tuple[str, float]]:
        for first, row in (self.codes or {}).items():
            if isinstance(row, dict):
                yield from ((f"`{first}` with `{second}`", code) for second, code in row.items())
            else:
                yield f"`{first}`", row


def _unusable(name: str, source: "Input", levels: list[str]) -> Iterator[str]:
    """What an input lacks that every term needs of it."""
    has_typical = source.typical in levels if levels else isinstance(source.typical, float)
    if not has_typical:
        wanted = f"one of {', '.join(levels)}" if levels else "a number"
        yield f"inputs.{name}: it needs a `typical` value ({wanted}), to measure its effect against"
    elif not levels and source.range is None:
        yield f"inputs.{name}: it needs the `range` that it may have when missing"


class Formula(Strict):
    intercept: float = 0
    terms: Annotated[list[Term], Field(min_length=1)]
    bands: Bands

    @property
    def stage_id(self) -> str | None:
        """The stage that this is the formula of, in a score that has stages."""
        return None

    def term_inputs(self) -> list[str]:
        return list(dict.fromkeys(name for term in self.terms for name in term.inputs))

    def term_mistakes(self, definition: "Definition", terminology: Terminology) -> Iterator[str]:
        levels = definition.levels(terminology)
        for term in self.terms:
            yield from term.mistakes(definition.inputs, levels)
        # A count is tried at every whole number, but any other number only at its turning points.
        uses = Counter(term.inputs[0] for term in self.terms if not term.codes)
        for name, count in uses.items():
            if count > 1 and terminology.concepts[name].entry.kind != "count":
                yield (
                    f"score: '{name}' is in several terms, so its range could not be found exactly"
                )

    def term_table(self, model: "Model", previous: float = 0) -> str:
        """The terms as Markdown. `previous` is the coefficient of the stage before, if any."""
        rows = [("Intercept", in_full(self.intercept), "", "")] if self.intercept else []
        if previous:
            rows.append(("The stage before", in_full(previous), "its sum, not its score", ""))
        for term in self.terms:
            ratio = in_full(term.odds_ratio) if term.odds_ratio else ""
            rows.append((term.label(model), in_full(term.weight), term.coding(), ratio))
        header = ("Term", "Coefficient", "Coding", "From a ratio of")
        columns = 4 if any(term.odds_ratio for term in self.terms) else 3
        return table(header[:columns], (row[:columns] for row in rows))


def in_full(number: float) -> str:
    """A number for a model's page, from which a reader must be able to work out the score."""
    return f"{number:.{PAGE_DIGITS}g}"
