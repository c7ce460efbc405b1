"""Works out who is in a set of saved pages, which resources count, and whom each one names."""

from collections import ChainMap, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import cast

from cds.chart import resources as fhir
from cds.chart.aliases import Aliases, alias_pairs, urn_of
from cds.chart.merges import Merges, Person, replacements
from cds.chart.pages import Page
from cds.chart.references import resolve
from cds.chart.versions import latest_versions

_DISPUTED = "(disputed)"


class People:
    """A Bundle is a page with a scope of its own. All other resources share the last page, so it
    does not matter which file or line each was in.

    `aliases` adds the names that pages left out of these would have explained.
    """

    def __init__(self, pages: Sequence[Page], aliases: Iterable[tuple[str, str]] = ()) -> None:
        given = [page for page in pages if page.resource_type == "Bundle"]
        given.append(joined(page for page in pages if page.resource_type != "Bundle"))
        self.named = [{patient.id for patient in page.patients()} for page in given[:-1]] + [set()]
        """For each page, the patients whose own Bundle it is. With none, it is everyone's."""
        names = Aliases(chain(aliases, *map(alias_pairs, given)))
        self.aliases = _by_urn(given) | names.sure
        self.local_aliases = [_settled_by(page, names) for page in given[:-1]] + [{}]
        """For each page, what it means by the names that other pages use for something else."""

        self.patients: dict[str | None, list[fhir.Patient]] = defaultdict(list)
        """The latest copies of each Patient who has not been deleted."""
        pairs = []
        for position, page in enumerate(latest_versions(list(map(_of_patients, given)))):
            for patient in page.patients():
                self.patients[patient.id].append(patient)
                pairs += replacements(patient, self.aliases_in(position))
        self.patients = dict(self.patients)
        self.merges = Merges(pairs)
        if names.disputed:
            self._settle(given, names.disputed)
        self.pages = [replace(page, deletions=[]) for page in latest_versions(given, self._owner)]
        """Without what is deleted or superseded."""

    def aliases_in(self, position: int) -> Mapping[str, str]:
        local = self.local_aliases[position]
        return ChainMap(local, self.aliases) if local else self.aliases

    def person(self, patient_id: str) -> Person | None:
        """None for a retired id whose links lead to no single Patient that is here."""
        person = self.merges.person(patient_id)
        is_found = person and (person.id == patient_id or person.id in self.patients)
        return person if is_found else None

    def namesakes(self, patient_id: str) -> tuple[fhir.Patient, fhir.Patient] | None:
        """Two Patients with this id who are not one person, and neither of which is the later."""
        copies = self.patients.get(patient_id, [])
        for other in copies[1:]:
            if (other.birth_date, other.gender) != (copies[0].birth_date, copies[0].gender):
                return copies[0], other
        return None

    def _owner(self, resource: fhir.Known, page: Page) -> Hashable:
        if isinstance(resource, fhir.Patient):
            return None
        # A Medication names no patient, and two patients' own Bundles may each have its id.
        return resolve(fhir.subject_of(resource), self.aliases) or id(page)

    def _settle(self, pages: Sequence[Page], disputed: Mapping[str, set[str]]) -> None:
        """Rewrites each subject that has several meanings, which no one chart could know."""
        for name, targets in disputed.items():
            people = {self.person(target.removeprefix("Patient/")) for target in targets}
            if len(people) == 1 and (person := people.pop()):
                self.aliases[name] = f"Patient/{person.id}"
        marks = dict.fromkeys(disputed, _DISPUTED)
        for position, page in enumerate(pages):
            for resource in page.contents():
                if resolve(subject := fhir.subject_of(resource), marks) == _DISPUTED:
                    target = resolve(subject, self.aliases_in(position))
                    field = "patient" if isinstance(resource, fhir.RelatedPerson) else "subject"
                    setattr(resource, field, fhir.Reference(target) if target else None)


def joined(pages: Iterable[Page]) -> Page:
    """One page for resources that came in no Bundle."""
    whole = Page("")
    for page in pages:
        whole.resources += page.resources
        whole.damaged += page.damaged
        whole.issues += page.issues
    return whole


def _of_patients(page: Page) -> Page:
    return Page("", cast(list[fhir.Known], page.patients()), deletions=page.deletions)


def _by_urn(pages: Sequence[Page]) -> dict[str, str]:
    kinds = fhir.Referenced | fhir.Encounter | fhir.Condition
    targets = (r for page in pages for r in page.contents() if isinstance(r, kinds))
    return Aliases((urn, fhir.address(r)) for r in targets if (urn := urn_of(r))).sure


def _settled_by(page: Page, names: Aliases) -> dict[str, str]:
    own = Aliases(alias_pairs(page)).sure if names.disputed else {}
    return {name: target for name, target in own.items() if name in names.disputed}
