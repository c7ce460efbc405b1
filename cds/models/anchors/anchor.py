"""What every kind of anchor provides, and what it answers with.

An *anchor* is the `[anchor]` table of a definition: the rule for finding day 0, from which all of
the model's windows are counted. A kind subclasses `Anchor`, adds its own keys, and implements the
abstract methods. The others have defaults that suit a simple kind.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from msgspec import Struct
from pydantic import Field

from cds.chart.chart import Chart, Unread
from cds.chart.dates import Calendar, When, readable
from cds.chart.items import Event, Item, wording_of
from cds.chart.timeline import Timeline
from cds.core.toml_files import Strict, is_unset
from cds.models.anchors.history import Dated, Distances, History
from cds.models.findings import Finding
from cds.models.phrases import quote
from cds.terminology.index import Terminology

if TYPE_CHECKING:
    from cds.models.definition import Definition
    from cds.models.model import Model


class NotApplicable(Exception):
    """The model does not cover this patient."""

    def __init__(
        self,
        reason: str,
        absent: Iterable[str] = (),
        *,
        ended: bool = False,
        gaps: Iterable[str] = (),
        sources: Iterable[str] = (),
    ) -> None:
        self.reason = reason
        self.sources = list(sources)
        """The records that show the reason."""
        self.absent = frozenset(absent)
        """The concepts whose absence is the reason. A gap in one could hide a covered patient."""
        self.ended = ended
        """True if the model did apply once: the patient has since died or left, for example."""
        self.gaps = tuple(gaps)


class DayZero(Struct, frozen=True):
    """What an anchor found."""

    day: int | None
    """As an ordinal. None if the patient qualifies, but the record does not say when."""
    calendar: Calendar
    sources: Sequence[str]
    when: When | None = None
    """The recorded date that gives `day`."""
    slack: int = 0
    """How many days earlier than `day` it can be, if it is dated only to a month or year."""
    qualified_on: int | None = None
    """With no `day`, the day of the record that qualifies the patient."""
    events: Sequence[Event] = ()
    """The records of the treatment, stay or diagnosis that it rests on."""
    asks: str | None = None
    """An input without which it is not sure that the model applies."""
    planned: bool = False
    """True if day 0 is still to come, so that today stands in for it."""
    provisional: bool = False
    """True for a plan of which so much can still change that its tier is never firm."""
    planned_for: str | None = None
    previous: int | None = None
    """The day of the episode before this one. What was planned before then was planned for that."""
    label: str | None = None
    """What day 0 is, if it is not what the anchor's own label says."""
    episode_starts: float = -math.inf
    """Facts from before this many days after day 0 belong to an earlier episode."""
    after: str | None = None
    """For an illness that has come back, the source that records the time before."""
    is_assumed: bool = False
    """True if `day` is only the day on which something was written down."""
    firm: bool = True
    lead: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def counted_from(self) -> int | None:
        """The day that the model's period starts on, if any is known."""
        return self.day or self.qualified_on


def day_zero_at(history: History, start: Dated, others: Iterable[Item] = ()) -> DayZero:
    """Day 0 is the day of `start`. `others` are further records that it rests on."""
    others = list(others)
    sources = dict.fromkeys([start.source, *sorted(item.source for item in others)])
    events = [item for item in (start.item, *others) if isinstance(item, Event)]
    calendar = history.calendar.at(start.when)
    return DayZero(start.day, calendar, list(sources), start.when, events=events)


def day_zero_unknown(history: History, items: Sequence[Item], asks: str) -> DayZero:
    """These items qualify the patient but give no day 0, so the card asks for the input `asks`."""
    first = history.earliest(items)
    return DayZero(
        None,
        history.calendar.at(first.when if first else None),
        sorted({item.source for item in items}),
        qualified_on=first.day if first else None,
        events=[item for item in items if isinstance(item, Event)],
        asks=asks,
    )


def sign_text(timeline: Timeline, sign: Item) -> str:
    """Such as `"HPC infusion" on 10 Dec 2026 (MedicationAdministration/4)`."""
    concepts = sign.concepts if isinstance(sign, Event) else ()
    titles = (timeline.concept(name).entry.title for name in concepts)
    name = next(wording_of(sign.resource), None) or next(titles, "")
    day = timeline.date(sign.when)
    return f'"{quote(name)}"{f" on {readable(day)}" if day else ""} ({sign.source})'


class BaselineEnd(NamedTuple):
    """The last day whose results still describe the patient at day 0.

    Vague dates can leave it anywhere from `earliest` to `latest`.
    """

    earliest: float = math.inf
    latest: float = math.inf
    gaps: tuple[str, ...] = ()
    """What could not be read, and might have ended the baseline sooner."""


NO_BASELINE_END = BaselineEnd()


class DateDoubt(NamedTuple):
    """What a check of day 0 against the rest of the record found."""

    note: str | None = None
    """Why day 0 has to be confirmed, if it has."""
    gaps: tuple[str, ...] = ()


class DonorRule(NamedTuple):
    """How to tell which relative was the donor."""

    relation: str
    """The concept that says how the donor is related to the patient."""
    named_by: Sequence[str]
    """The facts whose `focus` says who the donor is, the most telling first."""


class Anchor(Strict):
    label: str
    description: str
    date: str
    """The concept that states day 0 outright, and that a clinician can enter."""
    also_ask: list[str] = []
    """The inputs to ask for, beside the date, while there is no day 0."""
    episode_within: float = math.inf
    """How far day 0 may move, in days, while entries and overrides still belong to it."""
    signs: list[str] = Field([], exclude_if=is_unset)
    """Events that suggest day 0 without showing it. With only these, the card asks."""
    advance_signs: list[str] = Field([], exclude_if=is_unset)
    """The same, for events that come before day 0, such as a charge for planning."""

    concept_kinds: ClassVar[dict[str, str]] = {}
    """For each of the kind's keys that names a concept, the kind of concept that it must be."""
    can_recur: ClassVar[bool] = True
    """Whether a later record can start a new episode, as a second transplant does."""
    reads_all_encounters: ClassVar[bool] = False

    # What the kind reads. Searches, prefetch templates and forms are made from these.

    @abstractmethod
    def concepts(self) -> list[str]:
        """The concepts that are searched, for every patient, to find day 0."""

    def later_concepts(self) -> list[str]:
        """The concepts that are needed only once a patient may be covered."""
        return []

    def plan_concepts(self) -> list[str]:
        """The concepts that only `planned` reads."""
        return []

    def code_lists(self) -> list[str]:
        """The concepts that are only compared with, and never searched for."""
        return []

    def date_concepts(self) -> list[str]:
        """The dates that a record can state outright. They appear in `History.stated`."""
        return [self.date]

    def findings(self) -> list[Finding]:
        return []

    def needed_inputs(self) -> list[str]:
        """The inputs that the definition must have for this anchor to work."""
        return []

    def donor_rule(self) -> DonorRule | None:
        return None

    def mistakes(self, definition: "Definition", terminology: Terminology) -> Iterator[str]:
        """The mistakes in the table. Every concept that it names is already known to exist."""
        for key, kind in {"date": "date", **self.concept_kinds}.items():
            name = getattr(self, key)
            if terminology.concepts[name].entry.kind != kind:
                yield f"anchor.{key}: '{name}' is not a concept of kind {kind}"

    # Finding day 0.

    def check_possible(self, from_today: Timeline) -> None:
        """Raises `NotApplicable` if there can be no day 0, whatever the diagnosis is.

        This spares fetching the diagnoses of a patient who plainly has no anchor.
        """

    def signs_seen(self, from_today: Timeline) -> list[Event]:
        """The events whose own date may be day 0."""
        return _events_if_readable(from_today, self.signs)

    def any_signs_seen(self, from_today: Timeline) -> list[Event]:
        return self.signs_seen(from_today) or _events_if_readable(from_today, self.advance_signs)

    def is_surely_for_another(self, chart: Chart, order: Event) -> bool:
        """Whether an order shows by itself that it is not for what the model means."""
        return False

    @abstractmethod
    def day_zero(self, history: History) -> DayZero:
        """Raises `NotApplicable` if the record has nothing to anchor on."""

    @abstractmethod
    def compared_dates(self, from_today: Timeline, diagnoses: Sequence[Item]) -> list[When]:
        """The dates that `day_zero` compares. They decide how a partial date is tried."""

    @abstractmethod
    def distances(self) -> Distances:
        """The numbers of days that `day_zero` compares those dates by."""

    # Before day 0. This is for a kind whose plan must never take the place of what has been done.

    def takes_plans(self) -> bool:
        return False

    def may_be_planned(self, from_today: Timeline) -> bool:
        """Whether to go on although `check_possible` has found nothing that was done."""
        return False

    def planned(self, from_today: Timeline) -> DayZero | None:
        """The day 0 of a plan that nothing on record has fulfilled."""
        return None

    def not_yet_known(self) -> list[str]:
        """The inputs that a provisional assessment does not ask for."""
        return []

    def assumed_while_planned(self) -> dict[str, str]:
        """The inputs that a provisional assessment assumes to be covered, each with its note."""
        return {}

    # Once day 0 is known. `timeline` counts its days from there.

    def date_doubt(self, timeline: Timeline, day_zero: DayZero) -> DateDoubt:
        return DateDoubt()

    def baseline_end(self, timeline: Timeline, last_day_read: float) -> BaselineEnd:
        """When results stop counting, if that can be before an input's window closes."""
        return NO_BASELINE_END

    # For the calculator and the model's page.

    def stand_in_events(self) -> list[str]:
        """The events that an invented chart needs on day 0, beside the stated dates."""
        return []

    def page_paragraphs(self, model: "Model") -> list[str]:
        """Markdown for the rules that the definition's own `description` does not cover."""
        return []


def _events_if_readable(from_today: Timeline, concepts: Iterable[str]) -> list[Event]:
    """A sign only raises a question, so one that cannot be fetched is done without."""
    events = []
    for concept in concepts:
        try:
            events += from_today.happened(concept)
        except Unread as unread:
            if not unread.parts <= from_today.chart.failed.keys():
                raise
    return events
