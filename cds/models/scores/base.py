"""What every kind of score provides, so that no other code has to ask which kind it has.

A kind is a subclass of `Score`. Its pydantic fields are the keys of its `[score]` table, and one of
them is `kind`, a `Literal` with its name. It must write the abstract methods. The others have
defaults that suit a score with one formula and no stages.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

from pydantic import Field

from cds.core.toml_files import Strict
from cds.models.mistakes import unknown
from cds.models.scores.bands import Band, band_starts
from cds.models.scores.terms import Formula, Term
from cds.models.scores.verdict import Evaluator
from cds.terminology.index import Terminology

if TYPE_CHECKING:
    from cds.models.definition import Definition
    from cds.models.model import Model
    from cds.models.scores.staged import Stage

Scale: TypeAlias = Literal["probability", "logistic-score", "relative-odds", "index", "tier-rank"]
"""What a score's number means, which decides the figures that `cds validate` can give.

A `logistic-score` lies between 0 and 1 but is not a probability. An `index` only ranks patients.
With `tier-rank`, not even a number does: they are ranked by their tiers.
"""
Axis: TypeAlias = Literal["zero-to-one", "logarithmic", "linear"]
FitMethod: TypeAlias = Literal["l2", "elastic-net", "staged", "clustering"]


class Calibration(Strict):
    """Makes a score a local probability: the logistic function of `intercept + slope * logit`."""

    patients: Annotated[int, Field(gt=0)]
    events: Annotated[int, Field(gt=0)]
    intercept: Annotated[float, Field(allow_inf_nan=False)] = 0
    slope: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1


class Recalibration(NamedTuple):
    """What `cds calibrate` found for a score, or for one of its stages."""

    calibration: Calibration
    bands: list[Band]
    meaning: dict[str, str]
    """By tier, what became of the local patients in it."""


class Score(Strict):
    """The `[score]` table of a definition. A `stage` argument is None unless it has stages."""

    shows_input_bands: ClassVar[bool] = False
    """Whether a card gives an input's band beside its value, as in `Ki-67 (10%, low)`."""

    # Loading and scoring.

    @abstractmethod
    def formulas(self) -> Sequence[Formula]:
        """Every formula in the score. Their terms are checked, and offered to `cds fit`."""

    @abstractmethod
    def evaluator(self, model: "Model") -> Evaluator:
        """The score made ready for patients. It may raise ValueError to refuse the definition.

        The model is still being built: its `slots` come from the evaluator, so are not there yet.
        """

    def mistakes(self, definition: "Definition", terminology: Terminology) -> Iterator[str]:
        """Yields `place: cause` for what the schema cannot see. Only the first is asked for."""
        for formula in self.formulas():
            yield from formula.term_mistakes(definition, terminology)
        for term in self.all_terms():
            if term.site_scaled and (why := self.why_not_site_scaled()):
                yield f"{term.place}: {why}"
        yield from unknown("score", "tier", self.tier_names(), definition.tiers)

    def misordered_tiers(self, definition: "Definition") -> Iterator[str]:
        """The last tier is the one that warns, so tiers must rise as the score's bands do."""
        for formula in self.formulas():
            names = list(dict.fromkeys(band.name for band in formula.bands))
            tiers = [tier for tier in definition.tiers if tier in names]
            if set(tiers) == set(names) and tiers != names:
                yield f"tiers: list them from the lowest risk up, as in `bands`: {', '.join(names)}"

    def tier_names(self) -> list[str]:
        """Every tier that the score can give."""
        return [band.name for formula in self.formulas() for band in formula.bands]

    def stages_by_id(self) -> dict[str, "Stage"]:
        return {}

    def all_terms(self) -> list[Term]:
        return [term for formula in self.formulas() for term in formula.terms]

    def why_not_site_scaled(self) -> str | None:
        """None if a term may take its mean and standard deviation from a site's settings."""
        return "only a logistic or odds score can be `site_scaled`"

    def with_terms(self, terms: list[Term]) -> Self:
        """A copy with other terms. It is asked only of a score that can be site-scaled."""
        return self.model_copy(update={"terms": terms})

    # What a card, the app and the model's page say.

    @abstractmethod
    def score_line(
        self, model: "Model", scores: Sequence[float], stage: str | None, in_brief: bool
    ) -> str:
        """A sentence that gives the score, or the two ends of its range, and the bands.

        `in_brief` asks for no more decimals than a card's reader needs.
        """

    @abstractmethod
    def page_section(self, model: "Model") -> str:
        """Markdown that tells a reader all that they need to work out the score."""

    def meaning(self, model: "Model", tier: str, scores: Sequence[float], stage: str | None) -> str:
        """What a card's summary says after the tier, such as `25% within a year`."""
        return model.definition.tiers[tier].meaning

    def borderline_notes(self) -> Sequence[str]:
        """The notes by which its verdicts say why a tier is borderline."""
        return ()

    def conditions(self, model: "Model", rule: Mapping[str, str]) -> list[str]:
        """What the app lists under "The rule that gave" the tier."""
        return []

    def score_bands(self, stage: str | None) -> Sequence[Band]:
        """The bands that the app's gauge draws the score among."""
        return self.formulas()[0].bands

    def axis(self) -> Axis:
        """How that gauge spaces the score."""
        return "linear"

    # What `cds validate`, `cds calibrate` and `cds fit` need.

    @abstractmethod
    def scale(self, definition: "Definition", stage: str | None) -> Scale:
        """What the score's number means."""

    def tier_bands(self, stage: str | None) -> Sequence[Band]:
        """The bands that give the tier. There are none if the tier is not a band of the score."""
        return self.score_bands(stage)

    def factors(self) -> list[str]:
        """The inputs that the score uses as categories, outside its formulas."""
        return []

    def usual_method(self) -> FitMethod:
        """How `cds fit` derives a model from this one, unless the definition says otherwise."""
        return "l2"

    def calibration_of(self, stage: str | None) -> Calibration | None:
        """What makes the score, or that stage's, a local probability."""
        return None

    def why_not_calibrate(self, model_id: str) -> str | None:
        """None if `cds calibrate` can refit the score. Such a kind also writes `calibrated`."""
        return (
            f"{model_id} has no logit, so it has no intercept or slope to calibrate. "
            "`cds validate` shows each tier's local outcomes, and `cds fit` derives a new model."
        )

    def calibrated(
        self, definition: "Definition", found: Mapping[str | None, Recalibration]
    ) -> dict[str, Any]:
        """The definition's keys that change, given what was found for each stage that was refit."""
        raise NotImplementedError


def score_sentence(name: str, figure: str, remark: str, bands: Sequence[Band]) -> str:
    """The usual form of a score line: `Score 0.52 (not a probability; high from 0.4623).`"""
    return f"{name} {figure} ({'; '.join(filter(None, [remark, band_starts(bands)]))})."


def percent_range(probabilities: Sequence[float]) -> str:
    """One probability, or the two ends of a range, in whole percent: `12% to 31%`."""
    return " to ".join(dict.fromkeys(map(_whole_percent, probabilities)))


def _whole_percent(probability: float) -> str:
    """No model is sure enough to say 0% or 100%."""
    if probability < 0.01:
        return "under 1%"
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"
