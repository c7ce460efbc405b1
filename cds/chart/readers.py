"""Each resource type's own way of saying what it is about, and when it happened.

`resource_types.py` says which of these functions reads which type.
"""

from collections.abc import Iterator, Sequence

from cds.chart import resources as fhir
from cds.chart.dates import When, first_day, parse_when
from cds.chart.items import Event

_NOT_YET = {"draft", "preparation", "planned"}
_ASSERTED_DATE = "/condition-assertedDate"

# Extensions whose value refines the resource's own code, from mCODE and PanCareSurPass.
_REFINING = (
    "histology-morphology-behavior",
    "radiotherapy-modality",
    "radiotherapy-technique",
    "procedure-intent",
    "treatment-intent",
    "sct-donor-type",
)


def plain_status(status: str | None) -> str:
    """A status as FHIR spells it: `Entered in Error` gives `entered-in-error`."""
    return "-".join(status.lower().replace("_", " ").split()) if status else ""


def statuses(status: fhir.CodeableConcept | str | None) -> list[str]:
    """Every spelling of a Condition's status, which is coded in R4 and a string in STU3."""
    if isinstance(status, fhir.CodeableConcept):
        texts = [*(coding.code for coding in status.coding), *status.wording()]
        return [plain_status(text) for text in texts if text]
    return [plain_status(status)]


def result_time(result: fhir.Observation) -> When | None:
    """When the sample was taken or, failing that, when the result was issued."""
    text = result.effective_date_time or result.effective_instant
    if not text:
        timing = result.effective_timing
        period = result.effective_period or next(iter(timing.periods() if timing else ()), None)
        text = (period and (period.start or period.end)) or result.issued
    return parse_when(text)


def result_codings(result: fhir.Observation) -> Sequence[fhir.Coding]:
    return [coding for part in (result, *result.component) for coding in part.code.coding]


def refined_codings(resource: fhir.Condition | fhir.Treatment) -> Sequence[fhir.Coding]:
    """Its own code, and those in extensions that narrow it, such as a tumour's histology."""
    if not resource.extension:
        return resource.code.coding
    return [*resource.code.coding, *_refinements(resource.extension)]


def _refinements(extensions: Sequence[fhir.Extension]) -> Iterator[fhir.Coding]:
    pending = list(extensions)
    for extension in pending:
        if extension.value_codeable_concept and extension.url.endswith(_REFINING):
            yield from extension.value_codeable_concept.coding
        pending += extension.extension


def encounter_codings(encounter: fhir.Encounter) -> Sequence[fhir.Coding]:
    types = [coding for kind in encounter.type for coding in kind.coding]
    return [encounter.class_, *types] if encounter.class_ else types


def drug_codings(use: fhir.DrugUse) -> Sequence[fhir.Coding]:
    """There are none if the drug is named only by a reference to a Medication."""
    return use.medication_codeable_concept.coding if use.medication_codeable_concept else ()


def medication_codings(medication: fhir.Medication) -> Sequence[fhir.Coding]:
    parts = [medication.code, *(part.item_codeable_concept for part in medication.ingredient)]
    return [coding for part in parts for coding in part.coding]


def read_condition(condition: fhir.Condition) -> Event:
    """It is dated by its onset, else by when it was first asserted, else by when it was entered."""
    onset = condition.onset_date_time or condition.onset_string
    event = _event(condition, onset, condition.onset_period)
    event.end = None  # An onset period's end is not the illness's.
    event.status = next(iter(statuses(condition.clinical_status)), "")
    if event.when is None:
        asserted = (
            e.value_date_time for e in condition.extension if e.url.endswith(_ASSERTED_DATE)
        )
        event.when, event.dated_by = parse_when(next(asserted, None)), "asserted"
    if event.when is None:
        # STU3's `assertedDate` field is the one that R4 renamed `recordedDate`.
        recorded = condition.recorded_date or condition.asserted_date
        event.when, event.dated_by = parse_when(recorded), "recorded"
    return event


def read_procedure(procedure: fhir.Procedure) -> Event:
    performed = procedure.performed_date_time or procedure.performed_string
    return _event(procedure, performed, procedure.performed_period)


def read_encounter(encounter: fhir.Encounter) -> Event:
    return _event(encounter, None, encounter.period)


def read_administration(dose: fhir.MedicationAdministration) -> Event:
    return _event(dose, dose.effective_date_time, dose.effective_period)


def read_medication_request(order: fhir.MedicationRequest) -> Event:
    timings = [dose.timing for dose in order.dosage_instruction if dose.timing]
    return _order(order, [period for timing in timings for period in timing.periods()])


def read_service_request(order: fhir.ServiceRequest) -> Event:
    if order.occurrence_period:
        return _order(order, [order.occurrence_period])
    if order.occurrence_timing:
        return _order(order, order.occurrence_timing.periods())
    return _order(order, [fhir.Period(order.occurrence_date_time)])


def _event(resource: fhir.Clinical, moment: str | None, period: fhir.Period | None) -> Event:
    """An event that happened at a moment or over a period, as FHIR allows either."""
    status = plain_status(resource.status)
    start, end = (period.start or moment, period.end) if period else (moment, None)
    when, until = parse_when(start), parse_when(end)
    return Event(resource, (), status, when, until, proposed=status in _NOT_YET)


def _order(
    order: fhir.MedicationRequest | fhir.ServiceRequest, planned: Sequence[fhir.Period]
) -> Event:
    event = _event(order, order.authored_on, None)
    event.proposed |= plain_status(order.intent) in ("proposal", "option")
    stretches, ends = [], []
    for period in planned:
        start, end = parse_when(period.start), parse_when(period.end)
        if end:
            # A period that has only an end runs from the day of the order.
            stretches.append((start or event.when or end, end))
            ends.append(end)
        elif start:
            stretches.append((start, start))
    event.schedule = tuple(sorted(stretches, key=lambda stretch: first_day(stretch[0])))
    event.when = event.when or event.due
    event.end = max(ends, key=first_day, default=None)
    return event
