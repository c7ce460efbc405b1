"""One patient's results and events, by concept, together with what has yet to be read.

A record may arrive in parts. A part is one search, or one referenced resource such as a Medication.
Whoever fetches them tells the chart through `expect`, `add`, `complete` and `fail`. Reading a
concept whose part is still outstanding raises `Unread`, so "not fetched" can never pass for "not
recorded". A part that was fetched for some days only stays outstanding, except to a reader who says
that it needs no others: see `limited_to`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from copy import copy
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar, cast

from msgspec.structs import replace

from cds.chart import resources as fhir
from cds.chart.bundles import Page
from cds.chart.catalogue import Catalogue
from cds.chart.family import Family
from cds.chart.gaps import Gap
from cds.chart.items import Event, Item, Result
from cds.chart.library import Library
from cds.chart.persons import Person, Traits
from cds.chart.readers import plain_status
from cds.chart.references import resolve
from cds.chart.revisions import with_corrections
from cds.chart.versions import latest_versions, rivals
from cds.terminology.index import PATIENT, Terminology

if TYPE_CHECKING:
    from cds.chart.entries import Episode

T = TypeVar("T")
SearchedPage: TypeAlias = tuple[Page, frozenset[str] | None]
"""A page, and the concepts that it was searched for, if it came from a search."""


class DaysKnown(NamedTuple):
    """What an assessment had found when it stopped. Each is an ordinal."""

    earliest_day_zero: int
    latest_day_zero: int
    today: int


class Unread(Exception):
    """An assessment needs a part of the record that the chart does not hold."""

    days_known: DaysKnown | None = None
    """None if the assessment had not got as far as day 0."""

    def __init__(self, parts: Iterable[str]) -> None:
        self.parts = frozenset(parts)


class Chart:
    """`aliases` gives the `Type/id` that other references, such as `urn:uuid:`, stand for."""

    def __init__(
        self,
        terminology: Terminology,
        patient_id: str,
        aliases: Mapping[str, str] | None = None,
        *,
        is_final: bool = False,
    ) -> None:
        self.terminology = terminology
        self.person = Person(patient_id)
        self.is_final = is_final
        """Whether there is nobody to ask for more, as with a record that was read from files."""
        self.outstanding: dict[str, frozenset[str]] = {}
        """The parts that are not here, and the concepts that each would hold."""
        self.days_read: dict[str, tuple[float, float]] = {}
        """For an outstanding part that is here for some days, the first and last, as ordinals."""
        self.failed: dict[str, str] = {}
        """The parts that cannot be had, and why."""
        self.absent: set[str] = set()
        """The addresses of the resources that the server has said it does not have."""
        self.absent_types: set[str] = set()
        """The resource types that the server or export does not offer, such as `Procedure`.

        An assessment that would have read one says so, and is not firm if one could undo it.
        """
        self.withdrawn_entries: set[str] = set()
        """The sources, as `Entry/ID`, of the entries that the store says were withdrawn."""
        self.answered_proposals: list[tuple[str, Episode]] = []
        """The key of each proposal that was rejected or confirmed, and the episode that was for."""
        self.may_have_overrides = True
        """False once the store has said that no card of this patient's is overridden."""
        self.drafts: frozenset[str] = frozenset()
        """At signing, the addresses of the orders that are being signed, and of their drugs."""
        self.family = Family()
        self.library = Library()
        """The notes and Binaries that came in the same files, if the record is from files."""
        self._all_outstanding = self.outstanding
        self._aliases = aliases or {}
        self._catalogue = Catalogue(terminology, self.person, self._aliases)
        self._pages: list[SearchedPage] = []
        self._seen: dict[type, dict[str | None, fhir.Known]] = defaultdict(dict)
        self._stated: dict[str, list[Item]] = defaultdict(list)
        self._ignored_identifiers: dict[str, list[bytes]] = defaultdict(list)
        self._ignored_addresses: set[str] = set()
        self._added_gaps: list[Gap] = []
        self._drugs_ordered: frozenset[str] = frozenset()

    # Reading it

    @property
    def patient_id(self) -> str:
        return self.person.id

    @property
    def address(self) -> str:
        return f"Patient/{self.person.id}"

    @property
    def patient(self) -> fhir.Patient:
        self.require(PATIENT)
        return self._catalogue.patient

    @property
    def gaps(self) -> list[Gap]:
        return self._catalogue.gaps

    @property
    def unnamed_drugs(self) -> Mapping[str, Sequence[Event]]:
        """Orders and doses, by the address of the Medication that would say which drug it is."""
        return self._catalogue.unnamed_drugs

    def require(self, concept: str) -> None:
        """Raises `Unread` if a part that could hold the concept is outstanding."""
        for concepts in self.outstanding.values():
            if concept in concepts:
                raise Unread(part for part, held in self.outstanding.items() if concept in held)

    def is_read(self, concept: str) -> bool:
        return not any(concept in concepts for concepts in self.outstanding.values())

    def limited_to(self, first: float, last: float) -> "Chart":
        """A view for a reader who uses only what is undated or may be on these days."""
        held = {part for part, (a, b) in self.days_read.items() if a <= first and last <= b}
        view = copy(self)
        view.outstanding = {p: c for p, c in self._all_outstanding.items() if p not in held}
        return view

    def items(self, concept: str) -> Sequence[Item]:
        """The concept's items that still count, followed by any that were stated outright."""
        self.require(concept)
        items = self._catalogue.items.get(concept, ())
        if self._catalogue.has_revisions and items and isinstance(items[0], Result):
            items = with_corrections(cast("Sequence[Result]", items), self._catalogue.corrections)
        if identifiers := self._ignored_identifiers.get(concept):
            items = [item for item in items if not self._is_ignored(item, identifiers)]
        stated = self._stated.get(concept)
        return [*items, *stated] if stated else items

    def results(self, concept: str) -> Sequence[Result]:
        return cast("Sequence[Result]", self.items(concept))

    def events(self, concept: str) -> Sequence[Event]:
        return cast("Sequence[Event]", self.items(concept))

    def stated_results(self, concept: str) -> Sequence[Result]:
        """Only those that come from no page, such as entries, so nothing has to be read first."""
        return cast("Sequence[Result]", self._stated.get(concept, ()))

    def has_any(self, concepts: Iterable[str]) -> bool:
        """Whether any has an item so far. It is a hint for fetching ahead, and never raises."""
        return any(map(self._catalogue.items.get, concepts))

    def filed(self) -> Iterator[Item]:
        """Every item so far, even of a concept that has not been read in full."""
        return chain(*self._catalogue.items.values(), *self._stated.values())

    def received(self) -> dict[str, fhir.Known]:
        """Every resource on the chart's pages, by address, whether or not it counts."""
        return {fhir.address(r): r for page, _ in self._pages for r in page.contents()}

    def pages(self) -> list[Page]:
        """The pages as they came, with every version of each resource."""
        return [page for page, _ in self._pages]

    def for_trial(self) -> "Chart":
        """A copy to which entries can be added, to see what they would do, leaving this as is."""
        trial = copy(self)
        trial._stated = _copied(self._stated)
        trial._ignored_identifiers = _copied(self._ignored_identifiers)
        trial.answered_proposals = list(self.answered_proposals)
        return trial

    def holder_of(self, sources: Iterable[str]) -> str:
        """Which of a merged person's ids the first of these resources is recorded under."""
        if self.person.retired:
            received, ids = self.received(), {f"Patient/{id_}": id_ for id_ in self.person.ids}
            for resource in filter(None, map(received.get, sources)):
                return ids.get(self.address_of(fhir.subject_of(resource)) or "", self.patient_id)
        return self.patient_id

    # Following references

    def address_of(self, reference: fhir.Reference | None) -> str | None:
        return resolve(reference, self._catalogue.aliases)

    def holds(self, address: str) -> bool:
        """Whether the referenced resource at this address has arrived."""
        return address in self._catalogue.referenced

    def could_not_read(self, address: str) -> bool:
        """Whether the resource may exist, but fetching it failed."""
        return address in self.failed and address not in self.absent

    def look_up(self, addresses: Collection[str]) -> dict[str, fhir.Known]:
        """The relatives or specimens at these addresses, leaving out any that cannot be had.

        Raises `Unread` for those that could be fetched and have not been tried.
        """
        known = self._catalogue.referenced
        untried = set(addresses).difference(known, self.failed, self.absent)
        if not self.is_final and (readable := [name for name in untried if "?" not in name]):
            raise Unread(readable)
        return {address: known[address] for address in addresses if address in known}

    def reasons(self, treatment: fhir.Treatment) -> list[fhir.CodeableConcept]:
        """What a Procedure or order is recorded as being for."""
        known = self._catalogue.referenced
        targets = (known.get(self.address_of(r) or "") for r in treatment.reason_reference)
        return [*treatment.reason_code, *(t.code for t in targets if isinstance(t, fhir.Condition))]

    # Filling it

    def expect(self, part: str, concepts: frozenset[str]) -> None:
        """Notes that a part has yet to be read. Until it is, its concepts raise `Unread`."""
        self.outstanding[part] = concepts

    def add(self, pages: Sequence[SearchedPage]) -> None:
        """The order in which pages are added makes no difference to what counts."""
        if self.drafts:
            pages = [(self._without_drafts(page), holds) for page, holds in pages]
        pages = [(page, holds) for page, holds in pages if not page.is_empty]
        self._pages += pages
        has_changed = False
        for page, _ in pages:
            has_changed |= self._remember(page)
        if has_changed:
            self._refile()
            return
        for page, _ in pages:
            self._catalogue.learn_aliases(page)
        for page, holds in pages:
            self._catalogue.add(page, holds)

    def add_drafts(self, page: Page) -> None:
        """Adds the orders that are being signed, first. They replace the server's own copies."""
        kinds = self.terminology.concepts_in
        self.add([(page, kinds["order"] | kinds["drug"])])
        self.drafts = frozenset(map(fhir.address, page.contents()))
        self._drugs_ordered = frozenset(map(fhir.address, filter(_may_be_given, page.resources)))

    def _without_drafts(self, page: Page) -> Page:
        """A drug's order that is changed, and not ended, still shows when its treatment began."""
        copies = [r for r in page.contents() if fhir.address(r) in self.drafts]
        rest = page.without(set(map(id, copies)))
        for earlier in filter(_may_be_given, copies):
            if fhir.address(earlier) in self._drugs_ordered:
                rest.resources.append(replace(earlier, id=f"{earlier.id}#before"))
        return rest

    def complete(self, part: str) -> None:
        """Notes that all of a part has been added."""
        self.outstanding.pop(part, None)
        self.days_read.pop(part, None)

    def fail(self, part: str, why: str, *, is_absent: bool = False) -> None:
        """Notes that a part cannot be had. `is_absent` means that the server does not have it."""
        self.failed[part] = why
        if is_absent:
            self.absent.add(part)

    def identify(self, person: Person) -> None:
        """Says whose records the chart is of, once merges have been followed."""
        if person != self.person:
            self.person = person
            self._refile()

    def file(self, concept: str, item: Item) -> None:
        """Adds an item that is stated outright, and comes from no page."""
        self._stated[concept].append(item)

    def add_gap(self, gap: Gap) -> None:
        """Adds a gap that comes from no page."""
        self._added_gaps.append(gap)
        self._catalogue.gaps.append(gap)

    def ignore_copies(self, concept: str, identifier: str, address: str | None) -> None:
        """Leaves out the record's own results that carry this identifier.

        Some servers drop identifiers, so the result at `address` is left out too.
        """
        self._ignored_identifiers[concept].append(b'"%s"' % identifier.encode())
        if address:
            self._ignored_addresses.add(address)

    def _is_ignored(self, item: Item, quoted_identifiers: list[bytes]) -> bool:
        carried = bytes(item.resource.identifier) if isinstance(item, Result) else b""
        is_copy = any(identifier in carried for identifier in quoted_identifiers)
        return is_copy or item.source in self._ignored_addresses

    def _remember(self, page: Page) -> bool:
        """Notes the page's resources as seen. Returns whether it deletes or changes any."""
        has_changed, seen = bool(page.deletions), self._seen
        for resource in page.contents():
            first = seen[type(resource)].setdefault(resource.id, resource)
            if first is not resource and resource.id and first != resource:
                has_changed = True
        return has_changed

    def _refile(self) -> None:
        """Files every page afresh, from the latest version of each resource."""
        self._catalogue = Catalogue(self.terminology, self.person, self._aliases)
        self._catalogue.gaps += self._added_gaps
        latest = latest_versions([page for page, _ in self._pages])
        unordered = rivals(latest)
        set_aside = {id(copy) for copies in unordered for copy in copies}
        for page in latest:
            self._catalogue.learn_aliases(page)
        for page, (_, holds) in zip(latest, self._pages, strict=True):
            self._catalogue.add(page.without(set_aside), holds)
        # Medications go first, so that the copies of an order are compared under its drug's name.
        for copies in sorted(unordered, key=lambda c: not isinstance(c[0], fhir.Referenced)):
            self._catalogue.add_rivals(copies)


def _may_be_given(order: fhir.Known) -> bool:
    if not isinstance(order, fhir.MedicationRequest):
        return False
    return plain_status(order.status) in ("active", "on-hold")


def _copied(lists: Mapping[str, list[T]]) -> dict[str, list[T]]:
    return defaultdict(list, {name: list(held) for name, held in lists.items()})


def traits_of(chart: Chart) -> Traits:
    """Who the chart's Patient is. Nothing is known of one that could not be read."""
    return Traits.of(chart.patient) if chart.is_read(PATIENT) else Traits()
