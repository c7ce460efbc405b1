"""Follows FHIR references: to an address, to a contained resource, and to an order's drugs.

An address is `Type/id`. An alias is any other name that a record gives a resource, such as
`urn:uuid:...` or `Patient?identifier=...`. A contained resource lives inside another, its holder,
which refers to it as `#id`.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import unquote

from msgspec.structs import asdict

from cds.chart import resources as fhir
from cds.chart.bundles import Page, contained
from cds.chart.readers import result_time
from cds.chart.resource_types import codings, is_void
from cds.terminology.index import CodeTable

_NO_ADDRESS = "An order's Medication"


def relative(reference: str) -> str:
    """`https://ehr.example/fhir/Patient/7/_history/2` is `Patient/7`."""
    path = reference.strip().partition("/_history")[0].rstrip("/")
    return "/".join(path.rsplit("/", 2)[-2:])


def resource_of(source: str) -> str | None:
    """The address at which an item's source can be fetched again: its holder's, if contained."""
    address = source.partition("#")[0]
    kind, _, resource_id = address.partition("/")
    return address if kind not in ("Entry", "Patient") and resource_id != "(no id)" else None


def aliases_of(page: Page) -> dict[str, str]:
    """The other names by which a page's resources may be referred to."""
    aliases = dict(page.aliases)
    for patient in page.patients():
        if patient.id:
            names = [f"urn:uuid:{patient.id}", patient.id]
            for identifier in patient.identifier:
                names.append(f"Patient?identifier={identifier.system}|{identifier.value}")
            aliases |= {name: f"Patient/{patient.id}" for name in names if name not in aliases}
    return aliases


def resolve(reference: fhir.Reference | None, aliases: Mapping[str, str]) -> str | None:
    """`Type/id`, or None when the record does not say what is meant."""
    if reference is None:
        return None
    text = reference.reference
    if not text:
        named = reference.identifier
        return aliases.get(f"Patient?identifier={named.system}|{named.value}") if named else None
    if "?" in text or "/" not in text:
        return aliases.get(unquote(text))
    target = relative(text)
    kind, _, resource_id = target.partition("/")
    return target if resource_id and kind[:1].isupper() else None


def contained_resource(holder: fhir.Known, reference: str) -> fhir.Known | None:
    """What `#id` refers to, if it is sound and of a type that we read."""
    found = (r for r in contained(holder.contained).resources if r.id)
    return next((r for r in found if f"#{str(r.id).lstrip('#')}" == reference), None)


def contained_results(holder: fhir.Observation | fhir.Clinical) -> Page:
    """The holder's Observations. Each takes its patient, time and specimen if it gives none."""
    inside, page = contained(holder.contained), Page("Bundle")
    if is_void(holder):
        return page
    for resource in inside.resources:
        if isinstance(resource, fhir.Observation):
            page.resources.append(_completed(resource, holder))
    for gap in inside.gaps:
        if isinstance(gap.remains, fhir.Observation):
            remains = _completed(gap.remains, holder)
            page.gaps.append(replace(gap, remains=remains))
    return page


def _completed(
    inner: fhir.Observation, holder: fhir.Observation | fhir.Clinical
) -> fhir.Observation:
    result = fhir.ContainedObservation(**asdict(inner), container=fhir.address(holder))
    result.id = (inner.id or "").lstrip("#")
    # Its own `#id` references point into the holder's list.
    result.contained = holder.contained
    result.subject = inner.subject or holder.subject
    if isinstance(holder, fhir.Observation | fhir.DiagnosticReport) and not result_time(inner):
        result.effective_date_time = holder.effective_date_time
        result.effective_period, result.issued = holder.effective_period, holder.issued
    if isinstance(holder, fhir.Observation):
        result.focus = inner.focus or holder.focus
        result.specimen = inner.specimen or holder.specimen
        if not result_time(inner):
            result.effective_instant = holder.effective_instant
    elif isinstance(holder, fhir.DiagnosticReport) and len(holder.specimen) == 1:
        result.specimen = inner.specimen or holder.specimen[0]
    return result


class Drugs(NamedTuple):
    """The drugs that an order or dose is known to hold so far."""

    concepts: tuple[str, ...]
    awaited: set[str]
    """The addresses of the Medications and Substances that could add to them."""


def drugs_in(
    use: fhir.DrugUse, table: CodeTable, known: Mapping[str, fhir.Known], aliases: Mapping[str, str]
) -> Drugs:
    """Follows an order's or a dose's reference to its Medication, and on to the ingredients.

    `known` holds the resources that have been read so far, by address.
    """
    found: list[str] = []
    awaited: set[str] = set()
    followed: set[tuple[int, str]] = set()
    # Each reference goes with the resource in whose `contained` list a `#id` is to be found.
    pending: list[tuple[fhir.Reference | None, fhir.Known]] = [(use.medication_reference, use)]
    for reference, holder in pending:
        text = reference.reference if reference else None
        if not text or (id(holder), text) in followed:
            continue
        followed.add((id(holder), text))
        if text.startswith("#"):
            address, product = text, contained_resource(holder, text)
        else:
            address = resolve(reference, aliases) or text
            product = known.get(address)
            holder = product or holder
        if not isinstance(product, fhir.Medication | fhir.Substance):
            is_readable = address.startswith(("Medication/", "Substance/"))
            awaited.add(address if is_readable else _NO_ADDRESS)
            continue
        found += table.find(codings(product))
        # A product whose own code we know needs no look at what it is made of.
        if isinstance(product, fhir.Medication) and not table.find(product.code.coding):
            pending += [(ingredient.item_reference, holder) for ingredient in product.ingredient]
    return Drugs(tuple(dict.fromkeys(found)), awaited)
