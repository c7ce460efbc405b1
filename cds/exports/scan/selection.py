"""Fetches from an export all that some patients' charts depend on, and little else.

It starts with the records of the *wanted* patients: the candidates, and everyone merged with one.
Each further round fetches what the last one made *sought*: the other versions and the deletions of
those resources, and whatever they refer to. A Patient who may be a wanted patient's donor becomes
wanted too. It never chooses between versions. `People` does that.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from cds.chart import resources as fhir
from cds.chart.bundles import Deletion, Page
from cds.chart.gaps import Place
from cds.chart.persons import Merges
from cds.chart.references import relative
from cds.core.limits import MIB
from cds.exports.charts import gives_everyone_a_gap
from cds.exports.memory import MemoryMeter, compact
from cds.exports.people import URN, Aliases, People, bundle_aliases, references_in, urn_of
from cds.exports.scan.criteria import is_partial
from cds.exports.scan.record_index import RecordIndex
from cds.exports.scan.record_keys import NOBODY, PATIENT, id_in, is_deferred, name_of, owner_name
from cds.terminology.index import Terminology

MOST_FOR_A_PATIENT = 160 * MIB


class Selection(NamedTuple):
    people: People
    subjects: Aliases
    """What each deferred name that is used as a subject stands for."""
    linked: set[str]
    """The addresses of all the Patients in merges, whether or not they are wanted."""
    unowned: dict[int, Place]
    """Where each resource was that names no single patient, by the object's `id()`."""
    oversized: set[str]
    """The owner names whose records take too much memory, and so were not all kept."""


def select(index: RecordIndex, terminology: Terminology, also: Collection[str]) -> Selection:
    """Selects the records of the index's candidates, and of the patient ids in `also`."""
    subjects = index.explain(index.mentions.deferred)
    links = [
        (old, new)
        for old_name, new_name in index.mentions.links
        for old in patients_named(old_name, subjects)
        for new in patients_named(new_name, subjects) or [old]
    ]
    merges, linked = Merges(links), {address for pair in links for address in pair}
    named = [address for name in index.candidates for address in patients_named(name, subjects)]
    named += [PATIENT + patient_id for patient_id in also]
    wanted = {other for address in named for other in merges.linked(address)}
    selector = _Selector(index, terminology, subjects, wanted, linked)
    selector.collect()
    return Selection(selector.people(), subjects, linked, selector.unowned, selector.oversized)


def patients_named(name: str, subjects: Aliases) -> set[str]:
    """The addresses of the Patients whom an owner name may mean."""
    meanings = subjects.meanings(name) if is_deferred(name) else {name}
    return {address for address in meanings if address.startswith(PATIENT)}


class _Selector:
    def __init__(
        self,
        index: RecordIndex,
        terminology: Terminology,
        subjects: Aliases,
        wanted: set[str],
        linked: set[str],
    ) -> None:
        self._index, self._terminology = index, terminology
        self._subjects, self._wanted = subjects, wanted
        self.unowned: dict[int, Place] = {}
        self.oversized: set[str] = set()

        self._loose = Page("")
        self._compound: dict[Place, list[Page]] = {}
        """What is kept of each Bundle and Binary. Fetching one again can only keep more of it."""
        self._aliases: set[tuple[str, str]] = set()

        self._sought = wanted | linked | index.mentions.deleted_patients
        """The addresses and URNs of which every copy and deletion is needed."""
        self._with_meta: set[str] = set()
        """The sought addresses of which a copy that has a `meta` was kept."""
        self._unexplained: set[str] = set()
        """The deferred names that this round's resources refer to."""
        self._relatives: set[str] = set()
        """The names of those whom this round's resources describe, and who may be donors."""
        self._linking: dict[str, list[str]] = defaultdict(list)
        for name, patient in index.mentions.relatives:
            self._linking[name].append(patient)
        self._finished: set[Place] = set()
        """The records that were kept whole, and need not be fetched again."""
        self._meters: dict[str, MemoryMeter] = defaultdict(MemoryMeter)

    def collect(self) -> None:
        mentions = self._index.mentions
        indirect = (n for n in mentions.deferred if self._is_wanted(n) or self._is_unclear(n))
        owners, step = [*self._wanted, *indirect], "Collecting"
        # The copies of a wanted Patient come with all else that they own. A deletion has no owner.
        asked = self._wanted - mentions.deleted_patients
        while (new := self._sought - asked) or owners:
            asked |= new
            ids = filter(None, map(_id_of, new))
            for place, pages, weight in self._index.fetch(owners, ids, self._finished, step):
                self._take(place, pages, weight)
            self._explain_references()
            owners, step = self._want_relatives(), "Following references"
        for large in (self._finished, self._sought, self._with_meta, self._meters):
            large.clear()

    def _want_relatives(self) -> list[str]:
        """Returns the owner names of the Patients who have just become wanted."""
        names, self._relatives = self._relatives, set()
        explained = self._index.explain(set(filter(is_deferred, names)))
        new = {a for name in names for a in patients_named(name, explained)} - self._wanted
        self._wanted |= new
        self._sought |= new
        deferred = self._index.mentions.deferred if new else ()
        return [*new, *(name for name in deferred if new & self._subjects.meanings(name))]

    def people(self) -> People:
        compound = (page for _, pages in sorted(self._compound.items()) for page in pages)
        return People([*compound, self._loose], self._aliases)

    def _is_wanted(self, name: str) -> bool:
        if is_deferred(name):
            return not self._wanted.isdisjoint(self._subjects.meanings(name))
        return name in self._wanted

    def _is_unclear(self, name: str) -> bool:
        """Whether an owner name means nobody, or more than one resource."""
        return is_deferred(name) and name not in self._subjects.sure

    def _is_sought(self, resource: fhir.Known) -> bool:
        return fhir.address(resource) in self._sought or urn_of(resource) in self._sought

    def _deletes_sought(self, deletion: Deletion) -> bool:
        address = relative(deletion.url)
        return address in self._sought or URN + id_in(address) in self._sought

    def _take(self, place: Place, pages: list[Page], estimate: int) -> None:
        kept = [self._needed_part(place, page, estimate) for page in pages]
        if all(_size(part) == _size(page) for part, page in zip(kept, pages, strict=True)):
            self._finished.add(place)
        if len(pages) == 1 and pages[0].resource_type != "Bundle":
            self._loose.resources += kept[0].resources
            self._loose.gaps += kept[0].gaps
        else:
            self._compound[place] = [p for p in kept if _size(p) or p.links or is_partial(p)]

    def _needed_part(self, place: Place, page: Page, estimate: int) -> Page:
        """The page without what cannot affect a wanted patient's chart."""
        needed = self._needed_resources(place, page)
        self._keep(needed, estimate)
        if len(needed) == _size(page) == len(page.resources):
            return page
        part = page.without(set(map(id, page.contents())) - {id(r) for r, _ in needed})
        part.deletions = list(filter(self._deletes_sought, page.deletions))
        return part

    def _needed_resources(self, place: Place, page: Page) -> list[tuple[fhir.Known, str]]:
        """Returns each with its owner's name, and seeks what those that a chart reads lead to."""
        aliases = bundle_aliases(page)
        owned = [(r, owner_name(r, aliases) or NOBODY) for r in page.contents()]
        is_own_bundle = _is_own_bundle(page)
        is_wanted_bundle = is_own_bundle and any(self._is_wanted(owner) for _, owner in owned)
        needed = []
        for resource, owner in owned:
            if owner in self.oversized:
                continue
            if isinstance(resource, fhir.Patient):
                is_read = self._is_sought(resource)
            elif not self._is_unclear(owner):
                is_read = self._is_wanted(owner)
            elif is_own_bundle:
                is_read = is_wanted_bundle
            else:
                is_read = self._take_if_anyones(resource, page, place) or self._is_wanted(owner)
            if is_read:
                self._seek_for(resource, aliases)
            if is_read or self._bears_on_others(resource, page):
                needed.append((resource, owner))
        return needed

    def _keep(self, needed: list[tuple[fhir.Known, str]], estimate: int) -> None:
        """Counts the resources against their owners' memory. `estimate` is for the whole record."""
        counted = set()
        for resource, owner in needed:
            compact(resource)
            self._keep_alias(owner, self._subjects.meanings(owner))
            # Drugs are shared by all the patients, so they count against nobody.
            if not isinstance(resource, fhir.Medication | fhir.Substance):
                self._meters[owner].add(resource, 0 if owner in counted else estimate)
                counted.add(owner)
        self.oversized.update(o for o in counted if self._meters[o].exceeds(MOST_FOR_A_PATIENT))

    def _take_if_anyones(self, resource: fhir.Known, page: Page, place: Place) -> bool:
        """Whether a resource that names no single patient could be read for one.

        If it would give every chart a gap, its place is noted for the report.
        """
        if isinstance(resource, fhir.Referenced):
            return self._is_sought(resource)
        if page.resource_type == "Bundle":
            return True
        if gives_everyone_a_gap(page, self._terminology):
            self.unowned[id(resource)] = place
            return True
        return self._is_sought(resource) or resource.contained is not fhir.ABSENT

    def _bears_on_others(self, resource: fhir.Known, page: Page) -> bool:
        """Whether a resource that is in no wanted chart can change what is in one."""
        if isinstance(resource, fhir.Patient):
            return page.resource_type == "Bundle"  # It says whose Bundle this is.
        # Another patient's copy may be the later version. Without `meta`, they only share an id.
        has_meta = resource.meta is not fhir.ABSENT or fhir.address(resource) in self._with_meta
        return has_meta and self._is_sought(resource)

    def _seek_for(self, resource: fhir.Known, aliases: Mapping[str, str]) -> None:
        """Has the next round fetch this resource's other copies, and what it refers to."""
        if resource.id:
            self._sought.add(address := fhir.address(resource))
            if resource.meta is not fhir.ABSENT:
                self._with_meta.add(address)
        for reference in references_in(resource):
            name = name_of(reference, aliases)
            if is_deferred(name):
                self._unexplained.add(name)
            else:
                self._sought.add(name)
        if isinstance(resource, fhir.Observation):
            self._relatives.update(name_of(reference, aliases) for reference in resource.focus)
        elif isinstance(resource, fhir.RelatedPerson):
            self._relatives.update(name_of(each, aliases) for each in references_in(resource))
            for name in (fhir.address(resource), f"{NOBODY}{urn_of(resource)}"):
                self._relatives.update(self._linking.get(name, ()))

    def _explain_references(self) -> None:
        names, self._unexplained = self._unexplained, set()
        explained = self._index.explain(names)
        for name in names:
            self._keep_alias(name, explained.meanings(name))
            self._sought |= explained.meanings(name)
            if name.startswith(NOBODY + URN):
                self._sought.add(name.removeprefix(NOBODY))

    def _keep_alias(self, name: str, meanings: Iterable[str]) -> None:
        """`People` needs what an alias means, but may not get the record that says so."""
        self._aliases.update((name.removeprefix(NOBODY), address) for address in meanings)


def _is_own_bundle(page: Page) -> bool:
    """Whether what names nobody in a page is read only for that page's patients."""
    return page.resource_type == "Bundle" and bool(page.patients())


def _id_of(sought: str) -> str:
    return sought.removeprefix(URN) if sought.startswith(URN) else id_in(sought)


def _size(page: Page) -> int:
    return len(page.resources) + len(page.gaps) + len(page.deletions)
