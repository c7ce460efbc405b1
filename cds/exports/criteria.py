"""The records that can put a patient in a model's population. The assessment has the last word."""

from collections.abc import Iterable, Mapping

from cds.chart import resources as fhir
from cds.chart.contained import contained_results
from cds.chart.events import codings, is_void
from cds.chart.filing import NAMING
from cds.chart.matches import is_saved_short
from cds.chart.omissions import withholds
from cds.chart.pages import Page
from cds.exports.owners import NOBODY, name_of
from cds.models.model import Model
from cds.terminology.index import CodeTable, Terminology


class Criteria:
    def __init__(self, terminology: Terminology, models: Iterable[Model]) -> None:
        names = {
            name
            for model in models
            for name in model.with_relatives(
                finding.concept for finding in model.definition.population.diagnoses
            )
        }
        concepts = [terminology.concepts[name] for name in names]
        listed = [(code, c.id) for c in concepts for code in (*c.codes, *c.donor_codes)]
        self.kinds = frozenset(kind for concept in concepts for kind in concept.resource_types)
        self.codes = frozenset(
            code for pair, _ in listed for _, code in terminology.systems.spellings(*pair)
        )
        self.table = CodeTable(terminology.systems, listed)

    def _qualifies(self, resource: fhir.Known, malformed: frozenset[str] = frozenset()) -> bool:
        if fhir.type_of(resource) not in self.kinds:
            return False
        assert isinstance(resource, fhir.Observation | fhir.Clinical)
        is_unnamed = malformed & NAMING or getattr(resource, "medication_reference", None)
        return bool(is_unnamed or self.table.find(codings(resource))) and not is_void(resource)

    def candidates(self, page: Page, aliases: Mapping[str, str]) -> set[str]:
        """Those who have a qualifying record here, or may have one that cannot be read."""
        holders = (
            resource
            for resource in page.contents()
            if resource.contained is not fhir.ABSENT
            and isinstance(resource, fhir.Observation | fhir.Clinical)
        )
        found: list[fhir.Known] = []
        for part in (page, *map(contained_results, holders)):
            found += filter(self._qualifies, part.resources)
            for entry in part.damaged:
                if entry.remains and self._qualifies(entry.remains, entry.fields):
                    found.append(entry.remains)
        names = {name_of(fhir.subject_of(resource), aliases) for resource in found}
        is_unclear = is_partial(page) or any(name.startswith(NOBODY) for name in names)
        if is_unclear and page.resource_type == "Bundle":
            names.update(fhir.address(patient) for patient in page.patients() if patient.id)
        return names


def is_partial(page: Page) -> bool:
    """Whether a document may lack records of any patient that it is about."""
    return (
        "next" in page.links
        or is_saved_short([page])
        or any(map(withholds, page.issues))
        or any(not d.remains or isinstance(d.remains, fhir.OperationOutcome) for d in page.damaged)
    )
