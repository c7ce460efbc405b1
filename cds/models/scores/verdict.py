"""What a score is given, and what it answers.

A *slot* is one value that a score needs. It is usually just an input, such as `age`. In a score
with stages, an input has a slot for each stage that reads it, such as `bun@days-3-4`.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from msgspec import Struct

from cds.core.values import Values

if TYPE_CHECKING:
    from cds.models.scores.what_if import Hypothetical


class Slot(NamedTuple):
    name: str
    input: str
    days: tuple[float, float] | None = None
    """The stage's window, which replaces the input's own."""
    stage: str | None = None


class Driver(Struct):
    """How far one or two inputs move the sum, against having their typical values."""

    inputs: tuple[str, ...]
    effect: float


class StageResult(Struct, omit_defaults=True):
    stage: str
    score_range: tuple[float, float]
    tier: str | None = None


@dataclass(slots=True)
class Verdict:
    """What a score makes of one patient's values."""

    tier: str | None
    """None while the missing inputs could still change it."""
    slots: list[str]
    """The slots that the answer rests on."""
    score_range: tuple[float, float] | None = None
    """The lowest and highest score possible, which are equal when every input is known."""
    influence: Mapping[str, float] = field(default_factory=dict)
    """For each unknown slot, how much it can move the answer. The most is asked for first."""
    drivers: list[Driver] = field(default_factory=list)
    borderline: bool = False
    """Whether another reading of the paper could give another tier. Such a tier is not firm."""
    stage: str | None = None
    course: list[StageResult] = field(default_factory=list)
    """The result of each stage that has begun."""
    later_slots: Sequence[str] = ()
    """The slots of later stages that have begun but are not settled, the most decisive first."""
    rule: dict[str, str] = field(default_factory=dict)
    """The conditions of the rule that gave the tier."""
    leading_notes: Sequence[str] = ()
    """Sentences about the tier that go before the card's other notes."""
    notes: Sequence[str] = ()
    """Sentences about the tier that go after the notes on the inputs."""


class Uncovered(Exception):
    """The values of these slots are a combination for which the model has no code."""

    def __init__(self, slots: tuple[str, ...]) -> None:
        self.slots = slots


class Evaluator(Protocol):
    """A score made ready for one model. It is built once, and then asked about each patient."""

    slots: list[Slot]

    def evaluate(self, values: Mapping[str, Values], recorded: Collection[str]) -> Verdict:
        """`values` holds all that each slot could be: numbers, or names of answers or bands.

        `recorded` names the slots for which the record has a result, exact or not.
        """
        ...

    def what_if(self, values: Mapping[str, Values], recorded: Collection[str]) -> "Hypothetical":
        """The same patient, ready to be asked which tiers `evaluate` gives with other values."""
        ...
