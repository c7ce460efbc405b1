"""The names by which saved records refer to one another, where many files may use one name."""

from collections.abc import Iterable, Iterator

from cds.chart import resources as fhir
from cds.chart.pages import Page, contained
from cds.chart.references import aliases_of

URN = "urn:uuid:"
_UUID_LENGTH = 36


class Aliases:
    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self.sure: dict[str, str] = {}
        """The address that each name stands for, where it has only one."""
        self.disputed: dict[str, set[str]] = {}
        for name, target in pairs:
            if name in self.disputed:
                self.disputed[name].add(target)
            elif self.sure.setdefault(name, target) != target:
                self.disputed[name] = {self.sure.pop(name), target}

    def meanings(self, name: str) -> set[str]:
        return {self.sure[name]} if name in self.sure else self.disputed.get(name, set())


def alias_pairs(page: Page) -> list[tuple[str, str]]:
    """Each name and its address. Unlike `aliases_of`, it has both where Patients share a name."""
    pairs = list(page.aliases.items())
    for patient in page.patients():
        own = aliases_of(Page("Patient", [patient]))
        pairs += [pair for pair in own.items() if pair[0] not in page.aliases]
    return pairs


def urn_of(resource: fhir.Known) -> str | None:
    """What a Bundle would have called it. References keep that name when it is cut into lines."""
    return URN + resource.id if resource.id and len(resource.id) == _UUID_LENGTH else None


def references_in(resource: fhir.Known) -> Iterator[fhir.Reference]:
    """Those that a chart may follow, from it or from what it contains, but for its own subject."""
    yield from filter(None, _references(resource))
    if resource.contained is not fhir.ABSENT:
        for inner in contained(resource.contained).contents():
            yield from filter(None, [fhir.subject_of(inner), *_references(inner)])


def _references(resource: fhir.Known) -> Iterable[fhir.Reference | None]:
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
    return ()
