"""Which records could put a patient in a model's population.

A patient who has such a record is a *candidate*. The test errs towards including people: it
ignores dates and values, and the assessment later decides who is really covered.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from cds.chart import resources as fhir
from cds.chart.bundles import Page
from cds.chart.items import wording_of
from cds.chart.references import contained_results
from cds.chart.resource_types import NAMING_FIELDS, codings, is_void, types_holding
from cds.chart.searchsets import is_saved_short, withholds
from cds.exports.scan.record_keys import is_deferred, name_of
from cds.models.model import Model
from cds.terminology.index import CodeTable, Terminology
from cds.terminology.schema import MappingFile


class Criteria:
    def __init__(self, terminology: Terminology, models: Iterable[Model]) -> None:
        names = {
            name
            for model in models
            for name in model.with_relatives(
                finding.concept
                for finding in (
                    *model.definition.population.diagnoses,
                    *model.definition.population.unconfirmed,
                )
            )
        }
        concepts = [terminology.concepts[name] for name in names]
        listed = [(code, c.id) for c in concepts for code in (*c.codes, *c.donor_codes)]
        self.types = frozenset(kind for concept in concepts for kind in types_holding(concept))
        """The resource types that a qualifying record can have."""
        self._table = CodeTable(terminology.systems, listed)
        named = [concept for concept in concepts if concept.entry.names]
        self._categories = {concept.category for concept in named}
        entries = {c.id: c.entry.model_copy(update={"includes": []}) for c in named}
        self._named = MappingFile(systems=terminology.file.systems, concepts=entries)

    def __getstate__(self) -> dict[str, object]:
        """A terminology cannot be sent to a worker, so each makes its own."""
        return {name: value for name, value in vars(self).items() if name != "_by_name"}

    @cached_property
    def _by_name(self) -> Terminology:
        """It has only the qualifying concepts that can be known by their wording."""
        return Terminology(self._named, version="")

    def lists_any(self, codes: Sequence[fhir.Coding], wording: Iterable[str]) -> bool:
        """Whether one of a record's codes qualifies or, for want of one, its wording does."""
        if self._table.find(codes):
            return True
        texts = list(wording)
        return any(self._by_name.named(kind, codes, texts) for kind in self._categories)

    def candidates(self, page: Page, aliases: Mapping[str, str]) -> set[str]:
        """The owner names of those who have a qualifying record here, or may have one."""
        names = {name_of(fhir.subject_of(found), aliases) for found in self._qualifying(page)}
        if page.resource_type == "Bundle" and (is_partial(page) or any(map(is_deferred, names))):
            names.update(fhir.address(patient) for patient in page.patients() if patient.id)
        return names

    def _qualifying(self, page: Page) -> Iterator[fhir.Known]:
        containers = (
            resource
            for resource in page.contents()
            if resource.contained is not fhir.ABSENT
            and isinstance(resource, fhir.Observation | fhir.Clinical)
        )
        for part in (page, *map(contained_results, containers)):
            yield from filter(self._qualifies, part.resources)
            for entry in part.gaps:
                if entry.remains and self._qualifies(entry.remains, entry.fields):
                    yield entry.remains

    def _qualifies(self, resource: fhir.Known, malformed: frozenset[str] = frozenset()) -> bool:
        if fhir.type_of(resource) not in self.types:
            return False
        assert isinstance(resource, fhir.Observation | fhir.Clinical)
        could_be_anything = malformed & NAMING_FIELDS or getattr(
            resource, "medication_reference", None
        )
        is_listed = could_be_anything or self.lists_any(codings(resource), wording_of(resource))
        return bool(is_listed) and not is_void(resource)


def is_partial(page: Page) -> bool:
    """Whether a page may lack records of any patient that it is about."""
    return (
        "next" in page.links
        or is_saved_short([page])
        or any(map(withholds, page.issues))
        or any(not d.remains or isinstance(d.remains, fhir.OperationOutcome) for d in page.gaps)
    )
