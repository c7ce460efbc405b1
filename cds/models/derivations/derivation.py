"""What every kind of derivation provides, what it is given, and what it answers with.

A derived value counts at once, so a derivation never picks the likeliest answer. If the evidence
allows several, it returns all of them.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

from msgspec import Struct

from cds.chart.dates import When
from cds.chart.items import Item
from cds.chart.timeline import Timeline
from cds.core.toml_files import Strict
from cds.core.values import Values
from cds.models.findings import UnusableResult
from cds.terminology.index import Terminology

if TYPE_CHECKING:
    from cds.models.model import Model

_Finding = TypeVar("_Finding")


class Derived(Struct, frozen=True):
    values: Values = ()
    """Every answer or count that the evidence allows. With none, the evidence says nothing."""
    sources: Sequence[str] = ()
    when: When | None = None
    working: str | None = None
    """How the values follow from the evidence, or why none does, as a phrase for the card."""
    unusable: Sequence[UnusableResult] = ()
    gaps: tuple[str, ...] = ()


class Clues(NamedTuple):
    """What a derivation may look at."""

    timeline: Timeline
    """The chart from day 0. For an input about the donor, `timeline.donor` says who that is."""
    diagnoses: Sequence[Item]
    """The items that qualify the patient for the model."""
    input: str
    """The concept to derive."""
    stated: Callable[[str], Derived]
    """Gives what the record states of one of the derivation's `concepts`, read as a fact."""
    shared: dict[Hashable, object]
    """What other derivations have found on this timeline."""

    def once(self, key: Hashable, find: Callable[[], _Finding]) -> _Finding:
        """Saves repeating what several derivations need, such as comparing two typings."""
        if key not in self.shared:
            self.shared[key] = find()
        return cast("_Finding", self.shared[key])


class Derivation(Strict):
    """An input's `derived` table. A kind adds `kind: Literal[...]` and its own keys."""

    @abstractmethod
    def concepts(self) -> list[str]:
        """The concepts that it reads. They are searched for only for a covered patient."""

    def mistakes(self, name: str, terminology: Terminology) -> Iterator[str]:
        """The mistakes in the table of the input `name`. Its concepts are known to exist."""
        return iter(())

    @abstractmethod
    def derive(self, clues: Clues) -> Derived:
        """May raise `Unread`. It is called only once day 0 is known."""

    @abstractmethod
    def page_text(self, model: "Model") -> str:
        """A phrase of Markdown for the model's page that completes "else derived from ..."."""
