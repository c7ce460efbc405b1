"""Each resource type's own way of saying what happened, when, and whether it counts."""

from collections.abc import Iterator, Sequence

from cds.chart import resources as fhir
from cds.chart.items import Event
from cds.chart.times import When, first_day, parse_when

_VOID = {"entered-in-error", "cancelled", "canceled", "registered", "not-done", "revoked"}
_UNCONFIRMED = {"refuted", "provisional", "differential", "unconfirmed"}
_NOT_YET = {"draft", "preparation", "planned"}
_ASSERTED_DATE = "/condition-assertedDate"

# Extensions whose value refines the resource's own code (mCODE and PanCareSurPass).
_REFINING = (
    "histology-morphology-behavior",
    "radiotherapy-modality",
    "radiotherapy-technique",
    "procedure-intent",
    "treatment-intent",
    "sct-donor-type",
)


def plain_status(status: str | None) -> str:
    return "-".join(status.lower().replace("_", " ").split()) if status else ""


def statuses(status: fhir.CodeableConcept | str | None) -> list[str]:
    if isinstance(status, fhir.CodeableConcept):
        texts = [*(coding.code for coding in status.coding), *status.wording()]
        return [plain_status(text) for text in texts if text]
    return [plain_status(status)]


def is_void(resource: fhir.Observation | fhir.Clinical) -> bool:
    """Whether the record itself says that this did not happen or is not so."""
    if resource.status and plain_status(resource.status) in _VOID:
        return True
    match resource:
        case fhir.Condition():
            stated = {
                *statuses(resource.verification_status),
                *statuses(resource.clinical_status),
            }
            return not stated.isdisjoint(_VOID | _UNCONFIRMED)
        case fhir.ServiceRequest() | fhir.MedicationRequest():
            return bool(resource.do_not_perform)
        case fhir.Procedure():
            return bool(resource.not_done)
        case fhir.MedicationAdministration():
            return bool(resource.not_given)
    return False


def result_time(result: fhir.Observation) -> When | None:
    text = result.effective_date_time or result.effective_instant
    if not text:
        timing = result.effective_timing
        period = result.effective_period or next(iter(timing.periods() if timing else ()), None)
        text = (period and (period.start or period.end)) or result.issued
    return parse_when(text)


def _refinements(extensions: Sequence[fhir.Extension]) -> Iterator[fhir.Coding]:
    pending = list(extensions)
    for extension in pending:
        if extension.value_codeable_concept and extension.url.endswith(_REFINING):
            yield from extension.value_codeable_concept.coding
        pending += extension.extension


def codings(resource: fhir.Known) -> Sequence[fhir.Coding]:
    match resource:
        case fhir.Condition() | fhir.Treatment():
            if resource.extension:
                return [*resource.code.coding, *_refinements(resource.extension)]
            return resource.code.coding
        case fhir.Observation():
            return [c for part in (resource, *resource.component) for c in part.code.coding]
        case fhir.Encounter():
            types = [coding for kind in resource.type for coding in kind.coding]
            return [resource.class_, *types] if resource.class_ else types
        case fhir.DrugUse() if resource.medication_codeable_concept:
            return resource.medication_codeable_concept.coding
        case fhir.Medication():
            parts = [resource.code, *(i.item_codeable_concept for i in resource.ingredient)]
            return [coding for part in parts for coding in part.coding]
        case fhir.Substance():
            return resource.code.coding
    return ()


def _span(moment: str | None, period: fhir.Period | None) -> tuple[When | None, When | None]:
    if period is None:
        return parse_when(moment), None
    return parse_when(period.start or moment), parse_when(period.end)


def _date_condition(event: Event, condition: fhir.Condition) -> None:
    """By its onset; else by when it was first asserted; else by when it was written down."""
    onset = condition.onset_date_time or condition.onset_string
    event.when = _span(onset, condition.onset_period)[0]
    if event.when is None:
        asserted = (
            e.value_date_time for e in condition.extension if e.url.endswith(_ASSERTED_DATE)
        )
        event.when, event.dated_by = parse_when(next(asserted, None)), "asserted"
    if event.when is None:
        # STU3's `assertedDate` field is the one that R4 renamed `recordedDate`.
        recorded = condition.recorded_date or condition.asserted_date
        event.when, event.dated_by = parse_when(recorded), "recorded"


def _planned_periods(order: fhir.MedicationRequest | fhir.ServiceRequest) -> list[fhir.Period]:
    if isinstance(order, fhir.MedicationRequest):
        return [
            p for dose in order.dosage_instruction if dose.timing for p in dose.timing.periods()
        ]
    if order.occurrence_period:
        return [order.occurrence_period]
    if order.occurrence_timing:
        return order.occurrence_timing.periods()
    return [fhir.Period(order.occurrence_date_time)]


def _date_order(event: Event, order: fhir.MedicationRequest | fhir.ServiceRequest) -> None:
    placed = parse_when(order.authored_on)
    spans = [_span(None, period) for period in _planned_periods(order)]
    # A period that has only an end runs from the day of the order.
    stretches = [
        (begins, end or begins)
        for start, end in spans
        if (begins := start or (end and (placed or end)))
    ]
    event.schedule = tuple(sorted(stretches, key=lambda stretch: first_day(stretch[0])))
    event.when = placed or event.due
    event.end = max((end for _, end in spans if end), key=first_day, default=None)


def as_event(resource: fhir.Known, concepts: tuple[str, ...]) -> Event:
    assert isinstance(resource, fhir.Clinical)
    status = plain_status(resource.status)
    event = Event(resource, concepts, status, None, proposed=status in _NOT_YET)
    match resource:
        case fhir.Condition():
            event.status = next(iter(statuses(resource.clinical_status)), "")
            _date_condition(event, resource)
        case fhir.Procedure():
            performed = resource.performed_date_time or resource.performed_string
            event.when, event.end = _span(performed, resource.performed_period)
        case fhir.Encounter():
            event.when, event.end = _span(None, resource.period)
        case fhir.MedicationAdministration():
            event.when, event.end = _span(resource.effective_date_time, resource.effective_period)
        case fhir.MedicationRequest() | fhir.ServiceRequest():
            _date_order(event, resource)
            event.proposed |= plain_status(resource.intent) in ("proposal", "option")
    return event
