"""The schema of a model's definition file. `docs/model-files.md` explains each key.

A model's version digests these fields in this order, so neither rename nor reorder them.
"""

from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from cds.core.toml_files import Strict, is_unset
from cds.models.anchors import AnyAnchor
from cds.models.derivations import AnyDerivation
from cds.models.examples import Example
from cds.models.findings import Finding
from cds.models.scores import AnyScore
from cds.models.scores.bands import Bands
from cds.models.signing import Signing
from cds.models.spans import ALWAYS, Span
from cds.terminology.index import Concept, Terminology

Id: TypeAlias = Annotated[str, Field(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$", max_length=64)]
Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]


class Exclusion(Finding):
    """A finding that puts the patient outside the model."""

    reason: str
    predicted: bool = False
    """Whether this is the outcome that the model predicts, or follows from it."""
    unless: list[Finding] = []


class Notice(Finding):
    """A finding that adds a note to the card, and perhaps a lead before its summary."""

    note: str
    lead: str | None = None
    lead_with: Literal["date", "value", "nothing"] = "date"
    unreadable_lead: str | None = None
    """The lead for a result that cannot be interpreted, and so might be what is looked for."""
    firm: bool = True
    withdraws: list[str] = []
    suggests: list[str] = []
    unless: list[Finding] = []
    always: bool = False
    """Whether it holds without a day 0 too. Its days then count from the qualifying record."""


class AfterOutcome(Strict):
    """The card for a result that shows the predicted event."""

    advice: str = "The risk tier no longer applies. Act on this result."
    suggests: list[str] = []
    shown_for: Annotated[int, Field(ge=0)] = 14


class MutedBy(Strict):
    """Another model of the same question, and its tiers that keep this model from warning."""

    model: str
    tiers: list[str]


class Question(Strict):
    """Models that answer the same question share a card and an alert."""

    id: Id
    title: str
    name: str
    """What the shared card calls this model."""
    muted_by: MutedBy | None = None


class Implied(Finding):
    """A finding that implies, or rules out, one `value` of an input."""

    value: str


class Follows(Strict):
    """The answers that an earlier input's answers imply: a donor who is the mother is female."""

    input: str
    values: dict[str, str]


class Input(Strict):
    """How one input is taken from the record, and what it may be when the record lacks it."""

    label: str | None = None
    pick: Literal["fact", "latest", "closest", "highest", "lowest", "farthest", "age"]
    days: Span = ALWAYS
    center: float = 0
    range: Span | None = None
    held: bool = False
    over_upper_limit: bool = False
    bands: Bands | None = None
    typical: str | float | None = None

    implied: list[Implied] = []
    ruled_out: list[Implied] = []
    follows: Follows | None = None
    patient_gender: bool = False
    derived: AnyDerivation | None = Field(None, exclude_if=is_unset)

    covers: list[str] | None = None
    covers_range: Span | None = None
    outside: str | None = None
    if_unknown: Literal["range", "ask", "assume"] = "range"
    assumption: str | None = None

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if (self.covers is not None or self.covers_range is not None) != bool(self.outside):
            raise ValueError("`covers` or `covers_range` goes with the reason `outside`")
        if (self.if_unknown == "assume") != bool(self.assumption):
            raise ValueError('`if_unknown = "assume"` goes with an `assumption`')
        if self.held and self.range is None:
            raise ValueError("`held` needs a `range`")
        return self

    @property
    def has_window(self) -> bool:
        """Whether it is a result picked from a window of days, and not a fact or the age."""
        return self.pick not in ("fact", "age")

    def levels(self, concept: Concept) -> list[str]:
        """The categories that the score sees this input as. Empty if it sees the number itself."""
        if self.bands:
            return list(dict.fromkeys(band.name for band in self.bands))
        if concept.entry.kind in ("choice", "yes-no"):
            return [a for a in concept.answers if not self.covers or a in self.covers]
        return []


class Population(Strict):
    description: str
    diagnoses: Annotated[list[Finding], Field(min_length=1)]
    last_day: float = ALWAYS[1]
    unconfirmed: list[Finding] = Field([], exclude_if=is_unset)
    """Signs of the diagnosis, such as its name in free text. They count once it is confirmed."""
    confirmed_by: str | None = Field(None, exclude_if=is_unset)
    """The concept to ask for then. Any answer but `no` confirms the diagnosis."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if bool(self.unconfirmed) != bool(self.confirmed_by):
            raise ValueError("`unconfirmed` goes with `confirmed_by`")
        return self

    def concepts_if_unconfirmed(self) -> list[str]:
        signs = [finding.concept for finding in self.unconfirmed]
        return [*signs, self.confirmed_by] if self.confirmed_by else []


class Tier(Strict):
    headline: str
    meaning: str = ""


class Below(Strict):
    """The condition that an input is below a number."""

    input: str
    below: float


class Action(Strict):
    """An order that a card can suggest, and when it does."""

    id: Id
    label: str
    basis: str
    order: str
    tiers: list[str] | None = None
    days: Span = ALWAYS
    when: Below | None = None
    always: bool = False
    recommended: bool = False
    every_days: int | None = None
    fresh_days: int | None = None
    done_by: list[str] = []
    counts_from: float = -60
    measures: list[str] = []
    baseline: list[str] = Field([], exclude_if=is_unset)
    """The inputs that this test gives. It is suggested only at signing, while one is missing."""


class Figures(Strict):
    """What the paper found in one of its cohorts, to show beside a site's own figures."""

    cohort: str
    stage: str | None = None
    patients: int | None = None
    auc: Share | None = None
    auc_interval: Span | None = None
    c_index: Share | None = None
    sensitivity: Share | None = None
    specificity: Share | None = None
    hosmer_lemeshow: Share | None = None
    rates: dict[str, Share] = {}
    """By tier, the share who had the outcome by the horizon."""
    hazard_ratios: dict[str, float] = {}
    """By tier, against the tier below."""


class Evidence(Strict):
    source: str
    citation: str
    url: Annotated[str, Field(pattern=r"^https?://\S+$")]
    line: str
    calibrated_line: str = ""
    """What is still true of `line` once a site has calibrated the model."""
    scale: str = ""
    """What the score is, if not a probability."""
    outcome: str = ""
    horizon: Annotated[int, Field(gt=0)] | None = None
    figures: list[Figures] = []
    details: list[str] = []
    limits: list[str] = []
    departures: list[str] = []


class Definition(Strict):
    id: Id
    version: str
    title: str
    short_title: str
    use: str
    firm: bool = True
    firm_until: float = ALWAYS[1]
    question: Question | None = None
    specimens: dict[str, str] = {}
    """For a result's concept, the list of the specimens in which it counts."""
    population: Population
    anchor: AnyAnchor
    signing: Signing | None = Field(None, exclude_if=is_unset)
    inputs: dict[Id, Input]
    exclusions: list[Exclusion] = []
    notices: list[Notice] = []
    after_outcome: AfterOutcome = AfterOutcome()
    score: AnyScore
    unscaled_note: str | None = None
    tiers: dict[str, Tier]
    """From the lowest risk up."""
    actions: list[Action] = []
    evidence: Evidence
    examples: list[Example] = []

    @property
    def started_by(self) -> list[str]:
        """The orders and drugs whose drafts the model answers for at signing."""
        return self.signing.started_by if self.signing else []

    def levels(self, terminology: Terminology) -> dict[str, list[str]]:
        """Each input's categories, with an empty list for a number."""
        return {name: s.levels(terminology.concepts[name]) for name, s in self.inputs.items()}

    def derivations(self) -> list[AnyDerivation]:
        return [source.derived for source in self.inputs.values() if source.derived]

    def findings(self) -> list[Finding]:
        """Every finding, wherever in the definition it is."""
        found: list[Finding] = [*self.population.diagnoses, *self.anchor.findings()]
        for source in self.inputs.values():
            found += [*source.implied, *source.ruled_out]
        rules: list[Exclusion | Notice] = [*self.exclusions, *self.notices]
        for rule in rules:
            found += [rule, *rule.unless]
        return found
