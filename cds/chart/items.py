"""The items that a chart holds: results, which have a value, and events, which only happened.

An item's source is the address of the resource that it came from, such as `Observation/7`.
"""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from msgspec import Struct

from cds.chart.dates import When
from cds.chart.resources import DrugUse, Known, Observation, Valued, address


class Result(Struct, gc=False):
    resource: Observation
    part: Valued
    """The Observation itself, or its component."""
    when: When | None
    person: str | None = None
    """The relative whom it describes, where its `focus` names one."""

    @property
    def source(self) -> str:
        return address(self.resource)

    @property
    def parts(self) -> tuple[Valued, ...]:
        """Each value that it may have: one, unless it is `Disputed`."""
        return (self.part,)


class Disputed(Result, gc=False, kw_only=True):
    """A result whose versions disagree and cannot be put in order, so that any may be true."""

    versions: tuple[Valued, ...]

    @property
    def parts(self) -> tuple[Valued, ...]:
        return self.versions


Stretch: TypeAlias = tuple[When, When]
"""From one time to another, which may be the same."""


class Event(Struct, gc=False):
    """A diagnosis, procedure, stay, order or dose."""

    resource: Known
    concepts: tuple[str, ...]
    status: str
    """The resource's status; for a Condition, its clinical status."""
    when: When | None
    end: When | None = None
    dated_by: Literal["onset", "asserted", "recorded"] = "onset"
    """Which of a Condition's dates `when` is."""
    schedule: tuple[Stretch, ...] = ()
    """For an order, when it is to be carried out, earliest first; `when` is when it was placed."""
    proposed: bool = False
    """Whether it is not yet real, like a draft order or a Procedure in preparation."""

    @property
    def is_over(self) -> bool:
        """For a Condition, whether the patient no longer has it."""
        return self.status in ("resolved", "inactive", "remission")

    @property
    def due(self) -> When | None:
        return self.schedule[0][0] if self.schedule else None

    @property
    def source(self) -> str:
        return address(self.resource)


Item: TypeAlias = Result | Event


def wording_of(resource: Known) -> Iterator[str]:
    """What the record calls a diagnosis, procedure, order or drug."""
    code = getattr(resource, "code", None)
    if isinstance(resource, DrugUse):
        code, reference = resource.medication_codeable_concept, resource.medication_reference
        if reference and reference.display:
            yield reference.display
    if code:
        # The text is what the clinician wrote, and may qualify a code's display: "... ruled out".
        yield from [code.text] if code.text else code.wording()
