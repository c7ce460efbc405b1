"""The candidate predictors that a starting model offers to a fit.

Each is coded as the model's definition codes it, so a fit learns new coefficients for the same
transforms, bands and categories.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product
from pathlib import Path

from cds.models.loader import bind_model
from cds.models.model import Model
from cds.models.phrases import inline
from cds.models.scores.linear import Linear
from cds.models.scores.terms import Formula, Term
from cds.models.site_settings import scaled_inputs
from cds.study.fit.level_wording import level_text


@dataclass(frozen=True, eq=False)
class Predictor:
    """One column of a fit, which is the sum of `terms`.

    Only a spline has more than one term. They keep their proportions, so its shape is not refitted.
    """

    model: Model
    terms: Sequence[Term]
    stage: str | None = None

    @property
    def inputs(self) -> list[str]:
        return self.terms[0].inputs

    @cached_property
    def slots(self) -> list[str]:
        return [self._slot(name) for name in self.inputs]

    @property
    def name(self) -> str:
        first, *others = map(self.model.label, self.inputs)
        return " with ".join([first, *map(inline, others)])

    @property
    def label(self) -> str:
        return f"{self.name} (curve)" if len(self.terms) > 1 else self.name

    @property
    def levels(self) -> list[list[str]]:
        """Each input's categories. A number has none."""
        return [_levels(self.model, name) for name in self.inputs]

    @property
    def limits_population(self) -> bool:
        """Whether some combination has no code, which puts a patient outside the model."""
        return not all(map(self._covers, product(*self.levels)))

    @property
    def coding(self) -> str:
        """Words what a coefficient multiplies, such as `log10(x + 1)` or `no = 0; yes = 1`."""
        term = self.terms[0]
        if term.codes:
            names = self.categories(lambda *x: self.value(dict(zip(self.slots, x, strict=True))))
            return "; ".join(f"{text} = {code:g}" for code, text in sorted(names.items()))
        if len(self.terms) > 1:
            return "cubic spline with knots at " + ", ".join(f"{t.center:g}" for t in self.terms)
        sign = "+" if term.center < 0 else "-"
        text = f"x {sign} {abs(term.center):g}" if term.center else "x"
        if term.scale != 1:
            text = f"({text}) / {term.scale:g}"
        return text if term.transform == "none" else f"{term.transform}({text})"

    def categories(self, worth: Callable[..., float]) -> dict[float, str]:
        """Lists the categories, or pairs of them, under the number that `worth` gives to each."""
        names: dict[float, list[str]] = {}
        for levels in filter(self._covers, product(*self.levels)):
            named = zip(self.inputs, levels, strict=True)
            text = "/".join(level_text(self.model, name, level) for name, level in named)
            names.setdefault(worth(*levels), []).append(text)
        return {value: ", ".join(texts) for value, texts in names.items()}

    def _covers(self, levels: Sequence[str]) -> bool:
        row = (self.terms[0].codes or {}).get(levels[0])
        return not isinstance(row, dict) or levels[1] in row

    def _slot(self, name: str) -> str:
        staged = f"{name}@{self.stage}"
        return staged if staged in self.model.slots else name

    @cached_property
    def _linear(self) -> Linear:
        return Linear(self.terms, self.model.inputs, self._slot)

    def value(self, values: Mapping[str, str | float]) -> float:
        """Returns one patient's value of the column, or NaN unless every input is known exactly."""
        if not all(slot in values for slot in self.slots):
            return math.nan
        return self._linear.evaluate({slot: (values[slot],) for slot in self.slots}).low

    def weighted(self, weight: float) -> list[Term]:
        return [_with_coefficient(term, weight * term.weight) for term in self.terms]


def _levels(model: Model, name: str) -> list[str]:
    return model.inputs[name].levels(model.concept(name))


def _with_coefficient(term: Term, value: float) -> Term:
    return term.model_copy(update={"coefficient": value, "odds_ratio": None, "site_scaled": False})


def with_every_input(model: Model, settings: Mapping[str, float]) -> Model:
    """Returns the model with its site-scaled inputs switched on, so that they are candidates too.

    They are off until a site gives their means and deviations. A fit uses them in their own units,
    so any figures will do.
    """
    unscaled = {f"{n}-{part}": 1.0 for n in scaled_inputs(model.unbound) for part in ("mean", "sd")}
    return bind_model(Path(model.id), model.unbound, model.terminology, {**settings, **unscaled})


def candidates_of(model: Model) -> list[list[Predictor]]:
    """Returns a list of candidates for each stage, or a single list if there are no stages."""
    score = model.unbound.score
    of_formulas = [_of_formula(model, formula) for formula in score.formulas()]
    if model.stages:
        return of_formulas
    of_factors = [_of_factor(model, name) for name in model.inputs if name in score.factors()]
    return [list(chain(*of_formulas, *of_factors))]


def _of_formula(model: Model, formula: Formula) -> list[Predictor]:
    """Makes a candidate of each term, except that the terms of one input's spline stay together."""
    groups: dict[object, list[Term]] = {}
    for position, term in enumerate(formula.terms):
        is_spline = term.transform == "positive-cube" and term.weight != 0
        groups.setdefault(term.inputs[0] if is_spline else position, []).append(term)
    return [
        Predictor(
            model,
            [_with_coefficient(first, 1.0)]
            + [_with_coefficient(term, term.weight / first.weight) for term in rest],
            formula.stage_id,
        )
        for first, *rest in groups.values()
    ]


def _of_factor(model: Model, name: str) -> list[Predictor]:
    """Codes an input that only rules use: a 0-or-1 column for each level but the typical one."""
    levels = _levels(model, name)
    reference = model.inputs[name].typical or levels[0]
    codings = ({x: float(x == level) for x in levels} for level in levels if level != reference)
    return [Predictor(model, [Term(inputs=[name], coefficient=1, codes=c)]) for c in codings]


def dichotomies_of(model: Model) -> tuple[list[Predictor], list[str]]:
    """Returns a candidate for each scored input with two categories, and the others' names."""
    names = [name for name in model.inputs if name in model.scored]
    pairs = [n for n in names if len(_levels(model, n)) == 2]
    candidates = [candidate for name in pairs for candidate in _of_factor(model, name)]
    return candidates, [name for name in names if name not in pairs]
