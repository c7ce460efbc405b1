"""One patient's facts, filed by concept, together with what is known to be absent from them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TypeAlias, cast

from cds.chart import resources as fhir
from cds.chart.corrections import with_corrections
from cds.chart.filing import Filing
from cds.chart.items import Event, Gap, Item, Result
from cds.chart.merges import Person
from cds.chart.pages import Page
from cds.chart.references import resolve
from cds.chart.versions import latest_versions, rivals, without
from cds.terminology.index import PATIENT, Terminology

SearchedPage: TypeAlias = tuple[Page, frozenset[str] | None]
"""A page, and the concepts that it was searched for."""


class Unread(Exception):
    """An assessment needs a part of the record that the chart does not hold."""

    def __init__(self, parts: Iterable[str]) -> None:
        self.parts = frozenset(parts)


def _is_copy(fact: Item, identifiers: list[bytes]) -> bool:
    carried = bytes(fact.resource.identifier) if isinstance(fact, Result) else b""
    return any(b'"%s"' % identifier in carried for identifier in identifiers)


class Chart:
    """Reading a concept whose search is outstanding raises `Unread`.

    So "not fetched" can never pass for "not recorded", whoever fills the chart.
    """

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
        self.outstanding: dict[str, frozenset[str]] = {}
        """The parts of the record that are not here, and the concepts that each would hold."""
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
        self.is_final = is_final
        """Set when there is nobody to ask for more, as with a record read from files."""
        self._aliases = aliases or {}
        self._filing = Filing(terminology, self.person, self._aliases)
        self._pages: list[SearchedPage] = []
        self._seen: dict[tuple[type, str | None], fhir.Known] = {}
        self._stated: dict[str, list[Item]] = defaultdict(list)
        self._copied: dict[str, list[bytes]] = defaultdict(list)
        self._retracted: set[str] = set()
        self._lasting_gaps: list[Gap] = []

    @property
    def patient_id(self) -> str:
        return self.person.id

    @property
    def address(self) -> str:
        return f"Patient/{self.person.id}"

    @property
    def patient(self) -> fhir.Patient:
        self.require(PATIENT)
        return self._filing.patient

    @property
    def gaps(self) -> list[Gap]:
        """Add to them only once every page is in: a newer version has them worked out afresh."""
        return self._filing.gaps

    @gaps.setter
    def gaps(self, gaps: list[Gap]) -> None:  # SHIM
        self._filing.gaps = gaps

    @property
    def unnamed_drugs(self) -> Mapping[str, Sequence[Event]]:
        return self._filing.unnamed_drugs

    def expect(self, part: str, concepts: frozenset[str]) -> None:
        """Notes that a part has yet to be read. Until then, reading its concepts raises Unread."""
        self.outstanding[part] = concepts

    def complete(self, part: str) -> None:
        """Notes that all of a part has been added."""
        self.outstanding.pop(part, None)

    def fail(self, part: str, why: str, *, is_absent: bool = False) -> None:
        """Notes that a part cannot be had. `is_absent` means that the server does not have it."""
        self.failed[part] = why
        if is_absent:
            self.absent.add(part)

    def require(self, concept: str) -> None:
        if self.outstanding:
            parts = [part for part, concepts in self.outstanding.items() if concept in concepts]
            if parts:
                raise Unread(parts)

    def items(self, concept: str) -> Sequence[Item]:
        self.require(concept)
        facts = self._filing.facts.get(concept, ())
        if self._filing.has_revisions and facts and isinstance(facts[0], Result):
            facts = with_corrections(cast(Sequence[Result], facts), self._filing.corrections)
        if copied := self._copied.get(concept):
            gone = self._retracted
            facts = [f for f in facts if not _is_copy(f, copied) and f.source not in gone]
        stated = self._stated.get(concept)
        return [*facts, *stated] if stated else facts

    def results(self, concept: str) -> Sequence[Result]:
        return cast(Sequence[Result], self.items(concept))

    def events(self, concept: str) -> Sequence[Event]:
        return cast(Sequence[Event], self.items(concept))

    def has_any(self, concepts: Iterable[str]) -> bool:
        """A hint for reading ahead. It says nothing about what is still unread."""
        return any(map(self._filing.facts.get, concepts))

    def is_read(self, concept: str) -> bool:
        return not any(concept in concepts for concepts in self.outstanding.values())

    def received(self) -> dict[str, fhir.Known]:
        """By address, every resource on the chart's pages, whether or not it counts."""
        return {fhir.address(r): r for page, _ in self._pages for r in page.contents()}

    def holder_of(self, sources: Iterable[str]) -> str:
        """Which of a merged person's ids the first of these resources is under."""
        if self.person.retired:
            received, ids = self.received(), {f"Patient/{id_}": id_ for id_ in self.person.ids}
            for resource in filter(None, map(received.get, sources)):
                return ids.get(self.address_of(fhir.subject_of(resource)) or "", self.patient_id)
        return self.patient_id

    def filed(self) -> Iterator[Item]:
        """Every fact so far, even of a concept that has not been read in full."""
        return chain(*self._filing.facts.values(), *self._stated.values())

    def address_of(self, reference: fhir.Reference | None) -> str | None:
        return resolve(reference, self._filing.aliases)

    def holds(self, address: str) -> bool:
        return address in self._filing.referenced

    def could_not_read(self, address: str) -> bool:
        """As opposed to its not being in the record at all."""
        return address in self.failed and address not in self.absent

    def look_up(self, addresses: Collection[str]) -> dict[str, fhir.Known]:
        """The relatives or specimens at these addresses, leaving out any that cannot be had."""
        known = self._filing.referenced
        untried = set(addresses).difference(known, self.failed, self.absent)
        if not self.is_final and (readable := [name for name in untried if "?" not in name]):
            raise Unread(readable)
        return {address: known[address] for address in addresses if address in known}

    def reasons(self, treatment: fhir.Treatment) -> list[fhir.CodeableConcept]:
        """What a Procedure or order is recorded as being for."""
        known = self._filing.referenced
        targets = (known.get(self.address_of(r) or "") for r in treatment.reason_reference)
        return [*treatment.reason_code, *(t.code for t in targets if isinstance(t, fhir.Condition))]

    def file(self, concept: str, fact: Item) -> None:
        """Adds a fact that is stated outright, and comes from no page."""
        self._stated[concept].append(fact)

    def add_gap(self, gap: Gap) -> None:
        """Adds a gap that comes from no page, and so outlasts any that are added later."""
        self._lasting_gaps.append(gap)
        self.gaps.append(gap)

    def ignore_copies(self, concept: str, identifier: str, address: str | None) -> None:
        """Leaves out the record's own results that carry this identifier.

        Some servers drop identifiers, so the one at `address` is left out too.
        """
        self._copied[concept].append(identifier.encode())
        if address:
            self._retracted.add(address)

    def identify(self, person: Person) -> None:
        """Says whose records the chart is of, once merges have been followed."""
        if person != self.person:
            self.person = person
            self._refile()

    def add(self, pages: Sequence[SearchedPage]) -> None:
        pages = [searched for searched in pages if not searched[0].is_empty]  # as most searches are
        if not pages:
            return
        self._pages += pages
        if sum(self._changes_a_resource(page) for page, _ in pages):
            self._refile()
        else:
            self._file(pages)

    def _changes_a_resource(self, page: Page) -> bool:
        """Whether the page deletes one, or holds another version of one that has been seen."""
        contents = page.contents()
        own = {(type(resource), resource.id): resource for resource in contents}
        if len(own) == len(contents) and self._seen.keys().isdisjoint(own):
            self._seen |= own
            return bool(page.deletions)
        changed = [r for r in contents if r.id and self._seen.setdefault((type(r), r.id), r) != r]
        return bool(changed or page.deletions)

    def _file(self, pages: Sequence[SearchedPage]) -> None:
        for page, _ in pages:
            self._filing.learn_aliases(page)
        for page, holds in pages:
            self._filing.add(page, holds)

    def _refile(self) -> None:
        self._filing = Filing(self.terminology, self.person, self._aliases)
        self._filing.gaps += self._lasting_gaps
        latest = latest_versions([page for page, _ in self._pages])
        unordered = rivals(latest)
        set_aside = {id(copy) for copies in unordered for copy in copies}
        for page in latest:
            self._filing.learn_aliases(page)
        for page, (_, holds) in zip(latest, self._pages, strict=True):
            self._filing.add(without(page, set_aside), holds)
        # Medications first, so that a drug's copies are compared under its name.
        for copies in sorted(unordered, key=lambda c: not isinstance(c[0], fhir.Referenced)):
            self._filing.add_rivals(copies)
