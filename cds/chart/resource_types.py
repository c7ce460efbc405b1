"""The one table of the FHIR resource types that are read.

Decoding, filing on a chart, searches, prefetch templates, scopes and the reading of exports all
follow this table. To read another type, write its struct in `resources.py`, its readers in
`readers.py`, and an entry here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from cds.chart import readers
from cds.chart import resources as fhir
from cds.chart.items import Event
from cds.terminology.index import CodeTable, Concept, Terminology
from cds.terminology.schema import Category

_VOID_STATUSES = {"entered-in-error", "cancelled", "canceled", "registered", "not-done", "revoked"}
_UNCONFIRMED = {"refuted", "provisional", "differential", "unconfirmed"}

NAMING_FIELDS = {"code", "component", "class", "medicationCodeableConcept", "medicationReference"}
"""If one of these fields is malformed, there is no telling what the resource was about."""


@dataclass(frozen=True, slots=True)
class ResourceType:
    struct: type[fhir.Known]
    holds: Category | None = None
    """The category of the concepts that it is filed under, if it becomes an item on a chart."""
    search_key: str | None = None
    """The prefetch key of the search for all of a patient's resources of this type."""
    is_required: bool = False
    """Whether no model can say anything without it, so that a source which lacks it is refused."""
    codings: Callable[[Any], Sequence[fhir.Coding]] = lambda _: ()
    """Gives the codings that say what a resource is about."""
    is_denied: Callable[[Any], bool | None] = lambda _: False
    """Tells whether a field other than `status` says that it did not happen, or is not so."""
    read_event: Callable[[Any], Event] | None = None
    """Gives a resource's status and dates as an event."""

    @property
    def name(self) -> str:
        return self.struct.__name__

    @property
    def is_referenced(self) -> bool:
        """Whether it is read by its address when another resource refers to it."""
        return issubclass(self.struct, fhir.Referenced)

    @property
    def is_fetched(self) -> bool:
        """Whether we ever ask a server for it, and so need a scope for it."""
        return bool(self.holds or self.search_key or self.is_referenced)


def _is_ruled_out(condition: fhir.Condition) -> bool:
    stated = {
        *readers.statuses(condition.verification_status),
        *readers.statuses(condition.clinical_status),
    }
    return not stated.isdisjoint(_VOID_STATUSES | _UNCONFIRMED)


_TABLE = (
    ResourceType(fhir.Patient, search_key="patient", is_required=True),
    ResourceType(
        fhir.Condition,
        holds="condition",
        search_key="conditions",
        is_required=True,
        codings=readers.refined_codings,
        is_denied=_is_ruled_out,
        read_event=readers.read_condition,
    ),
    ResourceType(
        fhir.Procedure,
        holds="procedure",
        search_key="procedures",
        codings=readers.refined_codings,
        is_denied=attrgetter("not_done"),
        read_event=readers.read_procedure,
    ),
    # Observations are too many to fetch whole, so they are searched by code, under several keys.
    ResourceType(
        fhir.Observation, holds="result", is_required=True, codings=readers.result_codings
    ),
    ResourceType(
        fhir.Encounter,
        holds="encounter",
        search_key="encounters",
        codings=readers.encounter_codings,
        read_event=readers.read_encounter,
    ),
    ResourceType(
        fhir.ServiceRequest,
        holds="order",
        search_key="serviceRequests",
        codings=readers.refined_codings,
        is_denied=attrgetter("do_not_perform"),
        read_event=readers.read_service_request,
    ),
    ResourceType(
        fhir.MedicationRequest,
        holds="drug",
        search_key="medicationRequests",
        codings=readers.drug_codings,
        is_denied=attrgetter("do_not_perform"),
        read_event=readers.read_medication_request,
    ),
    ResourceType(
        fhir.MedicationAdministration,
        holds="drug",
        search_key="medicationAdministrations",
        codings=readers.drug_codings,
        is_denied=attrgetter("not_given"),
        read_event=readers.read_administration,
    ),
    ResourceType(fhir.Medication, codings=readers.medication_codings),
    ResourceType(fhir.Substance, codings=attrgetter("code.coding")),
    ResourceType(fhir.RelatedPerson),
    ResourceType(fhir.Specimen),
    ResourceType(fhir.DiagnosticReport),
    ResourceType(fhir.OperationOutcome),
)

RESOURCE_TYPES = {kind.name: kind for kind in _TABLE}
REQUIRED_TYPES = tuple(kind.name for kind in _TABLE if kind.is_required)
REFERENCED_TYPES = frozenset(kind.name for kind in _TABLE if kind.is_referenced)
FETCHED_TYPES = tuple(kind.name for kind in _TABLE if kind.is_fetched)
TEXT_TYPES = ("DiagnosticReport", "DocumentReference", "Binary")
"""The types that are fetched only for proposals. Everything else works without their scopes."""
ITEM_TYPES = frozenset(kind.name for kind in _TABLE if kind.holds)
"""The types that become results or events. Each is searched for by patient."""

_BY_STRUCT = {kind.struct: kind for kind in _TABLE}
_BY_STRUCT[fhir.ContainedObservation] = RESOURCE_TYPES["Observation"]
_HOLDERS = {
    category: tuple(sorted(kind.name for kind in _TABLE if kind.holds == category))
    for category in {kind.holds for kind in _TABLE}
}


def resource_type(resource: fhir.Known) -> ResourceType:
    return _BY_STRUCT[type(resource)]


def types_holding(concept: Concept) -> tuple[str, ...]:
    """The names of the types in which a record can hold the concept. A `list` is in none."""
    return _HOLDERS.get(concept.category, ())


def codings(resource: fhir.Known) -> Sequence[fhir.Coding]:
    """The codings that say what a resource is about."""
    return _BY_STRUCT[type(resource)].codings(resource)


def is_void(resource: fhir.Observation | fhir.Clinical) -> bool:
    """Whether the record itself says that this did not happen, or is not so."""
    if readers.plain_status(resource.status) in _VOID_STATUSES:
        return True
    return bool(_BY_STRUCT[type(resource)].is_denied(resource))


def as_event(resource: fhir.Known, concepts: tuple[str, ...]) -> Event:
    """The event that a resource records, given the concepts that its codes mean."""
    read_event = resource_type(resource).read_event
    assert read_event
    event = read_event(resource)
    event.concepts = concepts
    return event


def concepts_in(terminology: Terminology, type_name: str) -> frozenset[str]:
    """The concepts that resources of this type can hold. Any name may be given."""
    kind = RESOURCE_TYPES.get(type_name)
    return terminology.concepts_in[kind.holds] if kind and kind.holds else frozenset()


def code_table(terminology: Terminology, type_name: str) -> CodeTable:
    """The table that says what codes mean in one of the `ITEM_TYPES`."""
    category = RESOURCE_TYPES[type_name].holds
    assert category
    return terminology.tables[category]
