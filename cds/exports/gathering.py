"""Collects from an export all that some patients' charts depend on, and little else.

It decides nothing about them: every version, deletion and merged record is handed on.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import get_args

from cds.chart import resources as fhir
from cds.chart.aliases import URN, references_in, urn_of
from cds.chart.charting import gaps_for_a_stranger
from cds.chart.holding import Holding
from cds.chart.merges import Merges
from cds.chart.pages import Page
from cds.chart.people import People
from cds.core.limits import MIB
from cds.exports.compacting import compact
from cds.exports.criteria import is_partial
from cds.exports.faults import Place
from cds.exports.index import Index
from cds.exports.owners import (
    NOBODY,
    PATIENT,
    deleted_address,
    id_in,
    name_of,
    own_aliases,
    owner_of,
)
from cds.terminology.index import Terminology

MOST_FOR_A_PATIENT = 160 * MIB
_REFERENCED = {kind.__name__ for kind in get_args(fhir.Referenced)}


class Gathering:
    def __init__(self, index: Index, terminology: Terminology, also: Collection[str]) -> None:
        self._index, self._terminology = index, terminology
        self.subjects = index.explain(index.deferred)
        links = [
            (old, new)
            for old_name, new_name in index.links
            for old in self.addresses(old_name)
            for new in self.addresses(new_name) or [old]
        ]
        self.linked = {address for pair in links for address in pair}
        """The addresses of all the Patients in merges, wanted or not."""
        merges = Merges(links)
        named = (address for name in index.candidates for address in self.addresses(name))
        self._wanted = {
            other
            for address in (*named, *(PATIENT + patient_id for patient_id in also))
            for other in merges.linked(address)
        }
        self.strays: dict[int, Place] = {}
        """Where each resource was that names no single patient, by its Python identity."""

        self.unexported: set[str] = set()
        """The addresses that records refer to, of a type such as Specimen that the export lacks."""

        self.oversized: set[str] = set()
        """The subjects whose records take too much memory. Only some of them were kept."""

        self._holdings: dict[str, Holding] = defaultdict(Holding)
        self._loose = Page("")
        self._compound: dict[Place, list[Page]] = {}
        """What is kept of Bundles and Binaries. A later look at one can only keep more."""
        self._finished: set[Place] = set()
        self._aliases: set[tuple[str, str]] = set()
        self._sought = self._wanted | self.linked | index.deleted_patients
        """The addresses, or URNs, whose every copy and deletion is needed."""
        self._with_meta: set[str] = set()
        self._unexplained: set[str] = set()

    def addresses(self, name: str) -> set[str]:
        """Those of the Patients whom a subject's name may mean."""
        meanings = self.subjects.meanings(name) if name.startswith(NOBODY) else {name}
        return {address for address in meanings if address.startswith(PATIENT)}

    def people(self) -> People:
        self._collect()
        lacking = tuple(f"{kind}/" for kind in _REFERENCED - self._index.types())
        self.unexported = {address for address in self._sought if address.startswith(lacking)}
        self._finished, self._sought, self._with_meta = set(), set(), set()  # They are large.
        self._holdings.clear()
        compound = (page for _, pages in sorted(self._compound.items()) for page in pages)
        return People([*compound, self._loose], self._aliases)

    def _collect(self) -> None:
        indirect = (n for n in self._index.deferred if self._is_wanted(n) or self._is_unclear(n))
        owners, step = [*self._wanted, *indirect], "Collecting"
        # A wanted Patient's copies come with all else that they own.
        asked = self._wanted - self._index.deleted_patients
        # Each round brings the other copies of what the last one found, and what that refers to.
        while (new := self._sought - asked) or owners:
            asked |= new
            ids = filter(None, map(_id_of, new))
            for place, pages, weight in self._index.pages_of(owners, ids, self._finished, step):
                self._take(place, pages, weight)
            self._explain_references()
            owners, step = [], "Following references"

    def _is_wanted(self, name: str) -> bool:
        if name.startswith(NOBODY):
            return not self._wanted.isdisjoint(self.subjects.meanings(name))
        return name in self._wanted

    def _is_unclear(self, name: str) -> bool:
        return name.startswith(NOBODY) and name not in self.subjects.sure

    def _take(self, place: Place, pages: list[Page], estimate: int) -> None:
        kept = [self._needed_part(place, page, estimate) for page in pages]
        is_whole = all(_size(part) == _size(page) for part, page in zip(kept, pages, strict=True))
        if is_whole:
            self._finished.add(place)
        if len(pages) == 1 and pages[0].resource_type != "Bundle":
            self._loose.resources += kept[0].resources
            self._loose.damaged += kept[0].damaged
        else:
            self._compound[place] = [p for p in kept if _size(p) or p.links or is_partial(p)]

    def _needed_part(self, place: Place, page: Page, estimate: int) -> Page:
        aliases, is_bundle = own_aliases(page), page.resource_type == "Bundle"
        owned = [(resource, owner_of(resource, aliases) or NOBODY) for resource in page.contents()]
        is_ours = any(self._is_wanted(owner) for _, owner in owned)
        is_shared = not (is_bundle and page.patients())
        kept, counted = set(), set()
        for resource, owner in owned:
            if owner in self.oversized:
                continue
            if isinstance(resource, fhir.Patient):
                is_read = self._is_sought(resource)
            elif not self._is_unclear(owner):
                is_read = self._is_wanted(owner)
            elif is_shared:
                is_read = self._is_anyones(resource, page, place) or self._is_wanted(owner)
            else:
                is_read = is_ours
            if is_read:
                self._seek_for(resource, aliases)
            if is_read or self._bears_on_others(resource, page):
                kept.add(id(resource))
                compact(resource)
                self._hand_on(owner, self.subjects.meanings(owner))
                if not isinstance(resource, fhir.Medication | fhir.Substance):
                    self._holdings[owner].add(resource, 0 if owner in counted else estimate)
                    counted.add(owner)
        self.oversized.update(o for o in counted if self._holdings[o].exceeds(MOST_FOR_A_PATIENT))
        return replace(
            page,
            resources=[resource for resource in page.resources if id(resource) in kept],
            damaged=[d for d in page.damaged if d.remains is None or id(d.remains) in kept],
            deletions=[d for d in page.deletions if self._is_deletion_sought(deleted_address(d))],
        )

    def _is_anyones(self, resource: fhir.Known, page: Page, place: Place) -> bool:
        """Whether a resource that names no single patient could be read for one."""
        if isinstance(resource, fhir.Referenced):
            return self._is_sought(resource)
        if page.resource_type == "Bundle":
            return True
        if gaps_for_a_stranger(People([page]), self._terminology):
            self.strays[id(resource)] = place
            return True
        return self._is_sought(resource) or resource.contained is not fhir.ABSENT

    def _bears_on_others(self, resource: fhir.Known, page: Page) -> bool:
        """Whether a resource that is in none of our charts can change what is."""
        if isinstance(resource, fhir.Patient):
            return page.resource_type == "Bundle"  # It says whose Bundle this is.
        # Another patient's copy may be the later one. Without `meta`, they only share an id.
        has_meta = resource.meta is not fhir.ABSENT or fhir.address(resource) in self._with_meta
        return has_meta and self._is_sought(resource)

    def _is_sought(self, resource: fhir.Known) -> bool:
        return fhir.address(resource) in self._sought or urn_of(resource) in self._sought

    def _is_deletion_sought(self, address: str) -> bool:
        return address in self._sought or URN + id_in(address) in self._sought

    def _seek_for(self, resource: fhir.Known, aliases: Mapping[str, str]) -> None:
        if resource.id:
            self._sought.add(address := fhir.address(resource))
            if resource.meta is not fhir.ABSENT:
                self._with_meta.add(address)
        for reference in references_in(resource):
            name = name_of(reference, aliases)
            (self._unexplained if name.startswith(NOBODY) else self._sought).add(name)

    def _explain_references(self) -> None:
        names, self._unexplained = self._unexplained, set()
        explained = self._index.explain(names)
        for name in names:
            self._hand_on(name, explained.meanings(name))
            self._sought |= explained.meanings(name)
            if name.startswith(NOBODY + URN):
                self._sought.add(name.removeprefix(NOBODY))

    def _hand_on(self, name: str, meanings: Iterable[str]) -> None:
        self._aliases.update((name.removeprefix(NOBODY), target) for target in meanings)


def _id_of(sought: str) -> str:
    return sought.removeprefix(URN) if sought.startswith(URN) else id_in(sought)


def _size(page: Page) -> int:
    return len(page.resources) + len(page.damaged) + len(page.deletions)
