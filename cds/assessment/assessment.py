"""An assessment, as every interface reports it. `docs/assessments.md` describes its JSON."""

from typing import Literal, TypeAlias

from msgspec import Struct

from cds.core.values import Values
from cds.models.scores.verdict import Driver, StageResult

Status: TypeAlias = Literal["scored", "bounded", "incomplete", "not-applicable"]


class _Json(Struct, omit_defaults=True):
    """A part of the JSON, which leaves out the fields that have their default value."""


class InputValue(_Json):
    text: str
    value: str | float | bool | None = None
    sources: list[str] = []
    comparator: str | None = None
    unit: str | None = None
    band: str | None = None
    upper_limit: float | None = None
    date: str | None = None
    original: str | None = None
    """The value and unit as the chart has them."""
    converted: bool = False
    """Whether the number used differs from the original: another unit, or held at a limit."""
    derived: str | None = None
    author_name: str | None = None
    """For an entry: the name of the user whose reference is in `derived`, if the EHR gave one."""
    scored_as: Values = ()
    """What the score took it as, where `value` and `band` do not say: all that a value which is
    not exact could be, or a ratio to `upper_limit`."""


class PredictedEvent(InputValue, kw_only=True):
    """The latest result that shows what the model predicts."""

    event: str
    """What has happened, in a sentence."""
    input: str
    days_ago: int
    is_recent: bool
    """Whether it still has a card."""


class Diagnosis(_Json):
    """The patient's own record of the disease, which draft orders give as their reason."""

    source: str
    title: str | None = None
    only_text: bool = False
    """True if it has no code that shows the disease, so that a clinician has to confirm it."""


class Rejection(_Json):
    input: str
    source: str
    reason: str
    original: str | None = None
    date: str | None = None
    is_code: bool = False
    """Whether `original` is a bare code, with no words for it."""


class AnchorDate(_Json):
    day: int | None = None
    """The as-of day, counted from the anchor or, with none, from the qualifying record."""
    date: str | None = None
    sources: list[str] = []
    planned: bool = False
    planned_for: str | None = None
    """The date that a plan names. Today still counts as day 0."""
    previous: str | None = None
    """The date of the patient's last transplant before this one."""
    label: str | None = None
    """What day 0 is, where it is not the model's usual anchor."""
    after: str | None = None
    """For an illness that has come back, the record of the time before."""
    episode_starts: int | None = None
    """After an earlier episode, the first day whose facts belong to this one."""


class Due(_Json):
    """An action of the model's that is worth suggesting now."""

    action: str
    last_done: int | None = None
    """How many days ago."""
    period: tuple[str, str] | None = None


class Proposal(_Json, kw_only=True):
    """What a report or note says of a missing input. It counts only once it is confirmed."""

    input: str
    value: str | float | bool | None = None
    comparator: str | None = None
    range: tuple[float, float] | None = None
    """The ends of an interval, which has no `value`."""
    unit: str | None = None
    text: str
    """The value in our own words, such as `45%`."""
    quote: str
    source: str
    date: str
    document: str
    """What kind of document the source is, in our own words, such as `pathology report`."""
    if_confirmed: str
    """The tier that confirming only this would give, or else the status."""


class Assessment(_Json):
    model: str
    patient: str
    status: Status
    as_of: str
    model_version: str
    mappings_version: str
    tier: str | None = None
    firm: bool = False
    provisional: bool = False
    """True while the transplant is only planned. The tier is then never firm."""
    at_signing: bool = False
    """True if it counts draft orders as planned."""
    borderline: bool = False
    stage: str | None = None
    score: float | None = None
    score_range: tuple[float, float] | None = None
    reason: str | None = None
    reason_sources: list[str] = []
    """The records that show the reason, in a study. Elsewhere they are in `reason` itself."""
    ended: bool = False
    """Not applicable any more: by death, discharge, the period's end, or the predicted event."""
    outcome: PredictedEvent | None = None
    missing: list[str] = []
    deciding: list[str] = []
    """Those of `missing` that can change the tier or whether the model applies."""
    doubts: list[str] = []
    """Those of `deciding` on which it depends whether the model applies."""
    not_yet_known: list[str] = []
    """Those of `missing` that cannot be known before day 0. They are left out of `deciding`."""
    anchor: AnchorDate | None = None
    diagnosis: Diagnosis | None = None
    donor: str | None = None
    """The relative whose results were used."""
    candidates: dict[str, str] = {}
    """By address, a description of each relative who has results."""
    settled_by_donor: list[str] = []
    """Those of `deciding` that are open only because the donor may be any of several."""
    merged: list[str] = []
    """The retired patient ids whose records were read with this one."""
    inputs: dict[str, InputValue] = {}
    narrowed: dict[str, InputValue] = {}
    """Missing inputs about which the record does say something, such as a bound."""
    later_inputs: dict[str, InputValue] = {}
    later_missing: list[str] = []
    """What later stages have and lack, while they are not settled and this stage's tier stands."""
    baseline_ended: int | None = None
    """The day on which treatment began, if no later result can supply a missing input."""
    proposed: list[Proposal] = []
    """Added afterwards by `proposals.py`. `assess` reads no text, and leaves this empty."""
    if_all_confirmed: str | None = None
    """The tier that several proposals give together, if no two of them are for one input."""
    rejected: list[Rejection] = []
    drivers: list[Driver] = []
    rule: dict[str, str] = {}
    course: list[StageResult] = []
    lead: str | None = None
    lead_sources: list[str] = []
    notes: list[str] = []
    gaps: list[str] = []
    """What could not be read, and could have changed the answer."""
    absent_types: list[str] = []
    """The resource types that the model reads and the EHR does not provide."""
    actions: list[Due] = []

    @property
    def lacks_inputs(self) -> bool:
        return bool(self.missing or self.narrowed)
