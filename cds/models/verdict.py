"""What every evaluator is given, and what it answers."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from msgspec import Struct

from cds.core.values import Values


class Slot(NamedTuple):
    """One value that a score needs: an input, in a stage's window if the model has stages."""

    name: str
    input: str
    days: tuple[float, float] | None = None
    stage: str | None = None


class Driver(Struct):
    inputs: tuple[str, ...]
    effect: float
    """On the linear predictor, against having these inputs at their typical values."""


class StageResult(Struct, omit_defaults=True):
    stage: str
    score_range: tuple[float, float]
    tier: str | None = None


@dataclass(slots=True)
class Verdict:
    tier: str | None
    """None while the missing inputs could still change it."""
    slots: list[str]
    score_range: tuple[float, float] | None = None
    influence: Mapping[str, float] = field(default_factory=dict)
    """For each unknown input, how much it can move the answer."""
    drivers: list[Driver] = field(default_factory=list)
    borderline: bool = False
    stage: str | None = None
    course: list[StageResult] = field(default_factory=list)
    open_stage: str | None = None
    """A later stage that has results but no settled tier."""
    rule: dict[str, str] = field(default_factory=dict)
    worse_if_typical: list[str] = field(default_factory=list)


class Uncovered(Exception):
    """The inputs are a combination for which the model has no code."""

    def __init__(self, slots: tuple[str, ...]) -> None:
        self.slots = slots


class Evaluator(Protocol):
    slots: list[Slot]

    def evaluate(self, values: Mapping[str, Values], recorded: Collection[str]) -> Verdict:
        """`values` has numbers, or the names of choices and bands, for every slot.

        `recorded` names the slots for which the record has a result, exact or not.
        """
        ...
