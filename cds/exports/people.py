"""Who is in a set of saved pages, which versions of their resources count, and whose each one is.

An *address* is a resource's `Type/id`. An *alias* is any other name that a reference may use for
it, such as `urn:uuid:...` or `Patient?identifier=...`. Unrelated files may use the same alias for
different resources, and it is then *disputed*.

Nothing that is decided here depends on the order of files or lines.
"""

from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import cast

from cds.chart import resources as fhir
from cds.chart.bundles import Page, contained
from cds.chart.persons import Merges, Person, replacements
from cds.chart.references import aliases_of, resolve
from cds.chart.relatives import identifiers_of
from cds.chart.versions import latest_versions

URN = "urn:uuid:"
_UUID_LENGTH = 36
_DISPUTED = "(disputed)"


class Aliases:
    """Sorts pairs of an alias and an address into the sure and the disputed."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self.sure: dict[str, str] = {}
        self.disputed: dict[str, set[str]] = {}
        for name, address in pairs:
            if name in self.disputed:
                self.disputed[name].add(address)
            elif self.sure.setdefault(name, address) != address:
                self.disputed[name] = {self.sure.pop(name), address}

    def meanings(self, name: str) -> set[str]:
        return {self.sure[name]} if name in self.sure else self.disputed.get(name, set())


class People:
    """The people in some pages, and the pages without what was deleted or superseded.

    Each Bundle stays a page of its own, because it can say what its aliases mean. All the other
    resources, the *loose* ones, are joined into the last page, so that it does not matter which
    file or line each was in. A page's *position* is its index in `pages`.

    `aliases` adds what pages that were left out of these would have said.
    """

    def __init__(self, pages: Sequence[Page], aliases: Iterable[tuple[str, str]] = ()) -> None:
        bundles = [page for page in pages if page.resource_type == "Bundle"]
        given = [*bundles, joined(page for page in pages if page.resource_type != "Bundle")]
        self.loose_position = len(bundles)
        self._positions = {id(page): position for position, page in enumerate(bundles)}
        self.bundle_patients = [{patient.id for patient in page.patients()} for page in bundles]
        """For each page, the patients whose own Bundle it is. A page with none is everyone's."""
        self.bundle_patients.append(set())

        names = Aliases(chain(aliases, *map(alias_pairs, given)))
        self.aliases = _aliases_by_urn(given) | names.sure
        self.local_aliases = [_settled_by(page, names) for page in bundles] + [{}]
        """For each page, what it means by the disputed aliases."""

        self.patients: dict[str | None, list[fhir.Patient]] = {}
        """By id, the latest copies of each Patient who has not been deleted."""
        self._linking: dict[str | None, list[str | None]] = {}
        """By address, the ids of the Patients who link to it."""
        links = []
        for position, page in enumerate(latest_versions(list(map(_only_patients, given)))):
            for patient in page.patients():
                self.patients.setdefault(patient.id, []).append(patient)
                links += replacements(patient, self.aliases_in(position))
                for link in patient.link:
                    other = resolve(link.other, self.aliases_in(position))
                    self._linking.setdefault(other, []).append(patient.id)
        self.merges = Merges(links)
        if names.disputed:
            self._rewrite_subjects(given, names.disputed)
        self.pages = [replace(page, deletions=[]) for page in latest_versions(given, self._scope)]

    def aliases_in(self, position: int) -> Mapping[str, str]:
        """The aliases that apply in the page at this position."""
        local = self.local_aliases[position]
        return ChainMap(local, self.aliases) if local else self.aliases

    def aliases_for(self, given: Page) -> Mapping[str, str]:
        """The aliases that apply in one of the pages that this was made from."""
        return self.aliases_in(self._position_of(given))

    def owner_of(self, resource: fhir.Known) -> str | None:
        """The address of the resource's subject, or a Patient's own. None if that is unknown."""
        if isinstance(resource, fhir.Patient):
            return fhir.address(resource)
        return resolve(fhir.subject_of(resource), self.aliases)

    def person(self, patient_id: str) -> Person | None:
        """None for a retired id whose links lead to no single Patient that is here."""
        person = self.merges.person(patient_id)
        is_found = person and (person.id == patient_id or person.id in self.patients)
        return person if is_found else None

    def namesakes(self, patient_id: str) -> tuple[fhir.Patient, fhir.Patient] | None:
        """Two Patients with this id who are different people, if neither is the later version."""
        copies = self.patients.get(patient_id, [])
        for other in copies[1:]:
            if (other.birth_date, other.gender) != (copies[0].birth_date, copies[0].gender):
                return copies[0], other
        return None

    def who_may_be(self, address: str, relative: fhir.Known | None) -> list[fhir.Patient]:
        """The Patients who link to this RelatedPerson, or alone have one of its identifiers."""
        named = (resolve(each, self.aliases) or "" for each in _by_identifier(relative))
        ids = [*self._linking.get(address, ()), *(a.removeprefix("Patient/") for a in named)]
        return [patient for patient_id in ids for patient in self.patients.get(patient_id, ())]

    def referenced_addresses(self) -> set[str]:
        """The addresses that the pages' resources refer to, other than their subjects."""
        addresses = (
            resolve(reference, self.aliases_in(position))
            for position, page in enumerate(self.pages)
            for resource in page.contents()
            for reference in references_in(resource)
        )
        return set(filter(None, addresses))

    def _scope(self, resource: fhir.Known, page: Page) -> Hashable:
        """Copies with one id are versions of one resource only if they have the same scope."""
        if owner := self.owner_of(resource):
            return owner
        # A Medication names no patient, and two patients' own Bundles may each use its id.
        position = self._position_of(page)
        return position if self.bundle_patients[position] else None

    def _position_of(self, given: Page) -> int:
        return self._positions.get(id(given), self.loose_position)

    def _rewrite_subjects(self, pages: Sequence[Page], disputed: Mapping[str, set[str]]) -> None:
        """Replaces each subject that is a disputed alias by an address, or else by nothing.

        A chart sees only one person's resources, so it could not tell that there is a dispute.
        """
        for name, addresses in disputed.items():
            # Merged records often share an identifier, which then still means one person.
            people = {self.person(address.removeprefix("Patient/")) for address in addresses}
            if len(people) == 1 and (person := people.pop()):
                self.aliases[name] = f"Patient/{person.id}"
        marks = dict.fromkeys(disputed, _DISPUTED)
        for position, page in enumerate(pages):
            for resource in page.contents():
                if resolve(subject := fhir.subject_of(resource), marks) == _DISPUTED:
                    address = resolve(subject, self.aliases_in(position))
                    settled = fhir.Reference(address) if address else None
                    resource.subject = settled  # type: ignore[union-attr]


def joined(pages: Iterable[Page]) -> Page:
    """One page for the resources that came in no Bundle."""
    whole = Page("")
    for page in pages:
        whole.resources += page.resources
        whole.gaps += page.gaps
        whole.issues += page.issues
    return whole


def alias_pairs(page: Page) -> list[tuple[str, str]]:
    """Each alias on a page, with its address. An alias that two Patients share comes twice."""
    pairs = list(page.aliases.items())
    for patient in page.patients():
        own = aliases_of(Page("Patient", [patient]))
        pairs += [(name, address) for name, address in own.items() if name not in page.aliases]
    return pairs


def bundle_aliases(page: Page) -> dict[str, str]:
    """The aliases that a Bundle settles for its own entries. A loose resource settles none."""
    return Aliases(alias_pairs(page)).sure if page.resource_type == "Bundle" else {}


def urn_of(resource: fhir.Known) -> str | None:
    """The `urn:uuid:` that a Bundle would have used for a resource whose id is a UUID.

    When a tool cuts a Bundle into lines, the references keep those names.
    """
    return URN + resource.id if resource.id and len(resource.id) == _UUID_LENGTH else None


def references_in(resource: fhir.Known) -> Iterator[fhir.Reference]:
    """The references that a chart may follow from a resource, other than to its own subject."""
    yield from filter(None, _own_references(resource))
    if resource.contained is not fhir.ABSENT:
        for inner in contained(resource.contained).contents():
            yield from filter(None, [fhir.subject_of(inner), *_own_references(inner)])


def _own_references(resource: fhir.Known) -> Iterable[fhir.Reference | None]:
    match resource:
        case fhir.Observation():
            return *resource.focus, resource.specimen
        case fhir.DiagnosticReport():
            return resource.specimen
        case fhir.Condition():
            return [resource.encounter]
        case fhir.Encounter():
            return [resource.part_of]
        case fhir.Treatment():
            return resource.reason_reference
        case fhir.DrugUse():
            return [resource.medication_reference]
        case fhir.Medication():
            return [ingredient.item_reference for ingredient in resource.ingredient]
        case fhir.Patient():
            return [link.other for link in resource.link]
        case fhir.RelatedPerson():
            return _by_identifier(resource)
    return ()


def _by_identifier(relative: fhir.Known | None) -> list[fhir.Reference]:
    return [fhir.Reference(identifier=identifier) for identifier in identifiers_of(relative)]


def _only_patients(page: Page) -> Page:
    return Page("", cast(list[fhir.Known], page.patients()), deletions=page.deletions)


def _aliases_by_urn(pages: Sequence[Page]) -> dict[str, str]:
    kinds = fhir.Referenced | fhir.Encounter | fhir.Condition
    targets = (r for page in pages for r in page.contents() if isinstance(r, kinds))
    return Aliases((urn, fhir.address(r)) for r in targets if (urn := urn_of(r))).sure


def _settled_by(bundle: Page, names: Aliases) -> dict[str, str]:
    own = bundle_aliases(bundle) if names.disputed else {}
    return {name: address for name, address in own.items() if name in names.disputed}
