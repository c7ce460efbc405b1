"""The orders that a clinician is about to sign, as the record would hold them once signed."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from cds.chart import resources as fhir
from cds.chart.bundles import Page, contained
from cds.chart.chart import Chart
from cds.chart.dates import first_day, parse_when
from cds.chart.gaps import Gap
from cds.chart.items import wording_of
from cds.chart.readers import plain_status, read_medication_request
from cds.chart.references import aliases_of, resolve
from cds.chart.resource_types import codings, concepts_in, is_void
from cds.terminology.index import plain_words

_ORDERS = (fhir.ServiceRequest, fhir.MedicationRequest)
_KEPT = (*_ORDERS, fhir.Medication, fhir.Substance)
_UNSIGNED = ("draft", "unknown", "")


def as_signed(bundle: Page, patient_id: str, now: str) -> Page:
    """Keeps only the orders and their drugs, so nothing in the Bundle can count as done or given.

    `now` is a FHIR date or dateTime. The Bundle's own resources are changed.
    """
    aliases = aliases_of(bundle)
    page = replace(
        bundle,
        resources=[resource for resource in bundle.resources if isinstance(resource, _KEPT)],
        gaps=[gap for gap in bundle.gaps if gap.remains is None or isinstance(gap.remains, _KEPT)],
        aliases=aliases,
        deletions=[],
    )
    if bundle.failed:
        page.gaps.append(Gap("the EHR reported an error in its place"))
    orders = (resource for resource in page.contents() if isinstance(resource, _ORDERS))
    for number, order in enumerate(orders, 1):
        order.id = order.id or f"(draft {number})"
        # A draft may be incomplete, and the call says whose chart it was written in.
        if resolve(order.subject, aliases) is None:
            order.subject = fhir.Reference(f"Patient/{patient_id}")
        _sign(order, now)
    return page


def _sign(order: fhir.ServiceRequest | fhir.MedicationRequest, now: str) -> None:
    """An order that is signed again after a change keeps its status and its dates."""
    order.intent = "order"
    if plain_status(order.status) not in _UNSIGNED:
        order.authored_on = order.authored_on or now
        return
    order.status, order.authored_on = "active", now
    if isinstance(order, fhir.MedicationRequest):
        due, today = read_medication_request(order).due, parse_when(now[:10])
        # No dose has been given under a new order, whatever start it names.
        if due and today and first_day(due) < first_day(today):
            order.dosage_instruction = ()


def unread_concepts(chart: Chart) -> set[str]:
    """What the drafts that could not be read may be for. The chart must hold nothing else yet."""
    terminology = chart.terminology
    unread = set[str]().union(*(gap.concepts for gap in chart.gaps))
    if any(unread_drugs(chart)):
        unread |= terminology.concepts_in["drug"]
    for order in filter(partial(_is_placed, chart), chart.received().values()):
        products = _products(chart, order)
        coded = [coding for each in (order, *products) for coding in codings(each)]
        texts = [text for each in (order, *products) for text in wording_of(each)]
        if not (coded or texts):
            unread |= concepts_in(terminology, fhir.type_of(order))
        is_standard = any(terminology.systems.is_standard(coding.system) for coding in coded)
        if isinstance(order, fhir.DrugUse) and not is_standard:
            unread.update(_drugs_named_in(chart, texts))
    return unread


def unread_drugs(chart: Chart) -> Iterator[str]:
    """The addresses of the Medications that drafts refer to, and that have not been read."""
    for address, uses in chart.unnamed_drugs.items():
        if any(use.status == "active" for use in uses):
            yield address


def _is_placed(chart: Chart, order: fhir.Known) -> bool:
    """Whether it is an order for this patient that signing puts in force."""
    if not isinstance(order, _ORDERS) or is_void(order):
        return False
    return (
        plain_status(order.status) == "active" and chart.address_of(order.subject) == chart.address
    )


def _products(chart: Chart, order: fhir.Known) -> list[fhir.Known]:
    """The Medication that an order refers to, if it is here."""
    reference = order.medication_reference if isinstance(order, fhir.DrugUse) else None
    if reference is None:
        return []
    address = chart.address_of(reference) or ""
    return (
        list(chart.look_up([address]).values())
        if chart.holds(address)
        else contained(order.contained).resources
    )


def _drugs_named_in(chart: Chart, texts: list[str]) -> Iterator[str]:
    """A name is never taken for a code. It only shows that an uncoded order may matter."""
    words = set(plain_words(" ".join(texts)).split())
    for name in chart.terminology.concepts_in["drug"]:
        displays = chart.terminology.concepts[name].codes.values()
        if not words.isdisjoint(display.lower() for display in displays):
            yield name
