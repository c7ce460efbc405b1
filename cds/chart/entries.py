"""Values that clinicians have saved in the app, and how they join a chart.

An entry belongs to one episode, such as a transplant or a stay. It may also have been copied to the
EHR as an Observation, in which case the copy is ignored and the entry itself counts.
"""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cds.chart.chart import Chart
from cds.chart.dates import parse_when, readable
from cds.chart.gaps import Gap
from cds.chart.items import Result
from cds.chart.resources import Observation
from cds.chart.stated_values import Stated, stated_observation
from cds.terminology.index import DONOR, Concept

ENTRY_SYSTEM = "urn:riskhooks:entry"
_TEXTS = "DiagnosticReport/", "DocumentReference/", "Observation/"
_SOURCE_SYSTEM = "urn:riskhooks:source"
_LONGEST_WAIT = 365  # After this many days, what was entered for a plan no longer counts.
_NOT_USED = (
    "Values that were entered for a patient with this id were not used, "
    "because they may be from another server."
)


class Episode(Struct, frozen=True, omit_defaults=True):
    """One transplant, stay, diagnosis or course, as it was known at some moment."""

    family: str
    """Shared by models with the same kind of day 0, such as the two transplant models."""
    day: int | None
    sources: tuple[str, ...]
    after: str | None = None
    """For an illness that has come back, the source of the record that ended the time before."""
    is_plan: bool = False
    """True if the transplant was only planned. `day` is then the day on which that was so."""
    previous: int | None = None
    """The day of the transplant before this one."""
    donor: str | None = None
    """Of a plan: the relative who was then to be the donor."""

    def is_same(self, other: "Episode", within: float) -> bool:
        """Compares day 0, to `within` days. If either has none, they must share a source."""
        if (self.family, self.after) != (other.family, other.after):
            return False
        if self.day and other.day and (self.is_plan or other.is_plan):
            # A plan is for the next transplant, however its date moves.
            first, last = sorted((self.day, other.day))
            is_one_between = first <= max(self.previous or 0, other.previous or 0)
            return not is_one_between and last - first <= _LONGEST_WAIT
        if self.day and other.day:
            return abs(self.day - other.day) <= within
        return not set(self.sources).isdisjoint(other.sources)


class SourceDocument(Struct, frozen=True):
    """The report or note in which a proposal was found. It holds none of the document's text."""

    address: str
    """It is empty for a file that was uploaded, such as a radiotherapy plan, which is not kept."""
    date: str | None
    name: str
    """What kind of document it is, in our own words, such as `pathology report`."""
    proposal: str
    """The key of the proposal that it gave."""

    @property
    def title(self) -> str:
        """For example, `pathology report of 30 Nov 2026`."""
        return f"{self.name} of {readable(self.date)}" if self.date else self.name


class Entry(Struct, frozen=True):
    id: str
    input: str
    value: str | float
    """An answer's code, an ISO date, the donor's address, or a number in `unit`."""
    refers_to: str
    """The ISO date that the value describes."""
    episode: Episode
    author: str
    made: float
    unit: str | None = None
    comparator: str | None = None
    upper_limit: float | None = None
    withdrawn: float | None = None
    withdrawn_by: str | None = None
    """A user or, if it was withdrawn because its document was retracted, that document."""
    copy: str | None = None
    """The address of the Observation that was written to the EHR for it."""
    up_to: float | None = None
    document: SourceDocument | None = None
    """Where the value was found, if it was confirmed from a proposal and not typed."""
    author_name: str | None = None
    """What the EHR called the author when the entry was saved."""
    is_replaced: bool = False
    """True if it was withdrawn in favor of another entry."""
    has_stale_copy: bool | None = None
    """True from its withdrawal until its copy in the EHR, if there is one, is withdrawn too.
    None if it is in force, or was withdrawn before revision 0009 of the store."""

    @property
    def source(self) -> str:
        return f"Entry/{self.id}"

    @property
    def stated(self) -> Stated:
        return Stated(self.value, self.unit, self.comparator, self.upper_limit, self.up_to)

    @property
    def documents(self) -> tuple[str, ...]:
        """The address of the document that it was confirmed from, if there is one."""
        return (self.document.address,) if self.document and self.document.address else ()

    @property
    def is_retracted(self) -> bool:
        return self.withdrawn_by in self.documents

    def origin(self, author: str) -> str:
        """`author` is their reference or their name."""
        if self.document:
            return f"confirmed by {author} from the {self.document.title}"
        return f"entered by {author}"

    def as_withdrawn(self, now: float, by: str | None, *, may_have_copy: bool = False) -> "Entry":
        """A copy may exist without a known address, if the EHR's answer to the write was lost."""
        is_copied = may_have_copy or bool(self.copy)
        return replace(self, withdrawn=now, withdrawn_by=by, has_stale_copy=is_copied)


class Entered(Result, gc=False, kw_only=True):
    """An entry as a result on a chart."""

    entry: Entry

    @property
    def source(self) -> str:
        return self.entry.source


def is_for_a_plan(result: Result) -> bool:
    """Whether it is an entry that was made while the transplant was only planned."""
    return isinstance(result, Entered) and result.entry.episode.is_plan


def planned_donor(result: Result) -> str | None:
    """For an entry about "the donor" of a planned transplant: who that was at the time."""
    return result.entry.episode.donor if isinstance(result, Entered) and not result.person else None


def as_observation(entry: Entry, concept: Concept, patient_id: str) -> dict[str, Any]:
    """The entry as a FHIR Observation. The same one is scored here and sent to the EHR."""
    observation = stated_observation(concept, entry.stated, entry.refers_to)
    if entry.input == DONOR:
        # The value is a relative's address, which FHIR says as a yes about that relative.
        observation = {key: x for key, x in observation.items() if not key.startswith("value")}
        observation |= {"valueBoolean": True, "focus": [{"reference": entry.value}]}
    if entry.document:
        observation["derivedFrom"] = [_reference_to(entry.document)]
    return observation | {
        "identifier": [{"system": ENTRY_SYSTEM, "value": entry.id}],
        "status": "entered-in-error" if entry.withdrawn else "final",
        "subject": {"reference": f"Patient/{patient_id}"},
        "issued": datetime.fromtimestamp(entry.made, UTC).isoformat(timespec="seconds"),
        "performer": [{"reference": entry.author}],
    }


def _reference_to(document: SourceDocument) -> dict[str, Any]:
    """R4 lets `derivedFrom` point to a note or an Observation, but not to a DiagnosticReport.

    A server would refuse such a reference, so any other address is given as an identifier.
    """
    if not document.address:
        return {"display": document.title}
    if document.address.startswith(("DocumentReference/", "Observation/")):
        return {"reference": document.address, "display": document.title}
    identifier = {"system": _SOURCE_SYSTEM, "value": document.address}
    return {"identifier": identifier, "display": document.title}


def documents_in_use(entries: Iterable[Entry]) -> set[str]:
    """The reports and notes that the entries in force were confirmed from.

    A date can also come from an event, such as an infusion, which the chart reads for itself.
    """
    addresses = (address for entry in entries if not entry.withdrawn for address in entry.documents)
    return {address for address in addresses if address.startswith(_TEXTS)}


def after_retraction(entry: Entry, retracted: Collection[str], now: float) -> Entry:
    """Withdraws an entry whose document is among the `retracted`.

    The clinician vouched for what the document says, and not for its being this patient's.
    """
    if entry.document and entry.document.address in retracted and not entry.withdrawn:
        return entry.as_withdrawn(now, entry.document.address)
    return entry


def add_entries(chart: Chart, entries: Iterable[Entry]) -> None:
    """Pass withdrawn entries too, so that their copies in the EHR are ignored as well."""
    for entry in entries:
        chart.ignore_copies(entry.input, entry.id, entry.copy)
        if entry.withdrawn:
            chart.withdrawn_entries.add(entry.source)
        concept = chart.terminology.concepts.get(entry.input)
        if concept and not entry.withdrawn:
            content = msgspec.json.encode(as_observation(entry, concept, chart.patient_id))
            stated = msgspec.json.decode(content, type=Observation)
            person = str(entry.value) if entry.input == DONOR else None
            when = parse_when(entry.refers_to)
            chart.file(entry.input, Entered(stated, stated, when, person, entry=entry))
            if entry.document:
                chart.answered_proposals.append((entry.document.proposal, entry.episode))


def leave_out_entries(chart: Chart, doubtful: Iterable[Entry], own: Iterable[Entry]) -> None:
    """`doubtful` entries may be for another server's patient with the same id.

    They leave a gap, until the same input is among this patient's `own` entries.
    """
    in_force = {entry.input for entry in doubtful if not entry.withdrawn}
    if inputs := in_force - {entry.input for entry in own if not entry.withdrawn}:
        chart.add_gap(Gap(_NOT_USED, frozenset(inputs)))
