"""Finds which drugs an order or dose holds, through its Medication and that one's ingredients."""

from collections.abc import Mapping
from typing import NamedTuple

from cds.chart import resources as fhir
from cds.chart.contained import contained_resource
from cds.chart.events import codings
from cds.chart.references import resolve
from cds.terminology.index import CodeTable

_NO_ADDRESS = "An order's Medication"


class Drugs(NamedTuple):
    concepts: tuple[str, ...]
    awaited: set[str]
    """The addresses of the Medications and Substances that could add to them."""


def drugs_in(
    use: fhir.DrugUse, table: CodeTable, known: Mapping[str, fhir.Known], aliases: Mapping[str, str]
) -> Drugs:
    """`known` holds the resources that have been read so far, by address."""
    found: list[str] = []
    awaited: set[str] = set()
    followed: set[tuple[int, str]] = set()
    # Each reference goes with the resource in whose `contained` list a `#id` is to be found.
    pending: list[tuple[fhir.Reference | None, fhir.Observation | fhir.Resource]] = [
        (use.medication_reference, use)
    ]
    for reference, holder in pending:
        text = reference.reference if reference else None
        if not text or (id(holder), text) in followed:
            continue
        followed.add((id(holder), text))
        if text.startswith("#"):
            address, item = text, contained_resource(holder, text)
        else:
            address = resolve(reference, aliases) or text
            item = known.get(address)
            holder = item or holder
        if not isinstance(item, fhir.Medication | fhir.Substance):
            is_readable = address.startswith(("Medication/", "Substance/"))
            awaited.add(address if is_readable else _NO_ADDRESS)
            continue
        found += table.find(codings(item))
        # A product whose own code we know needs no look at what it is made of.
        if isinstance(item, fhir.Medication) and not table.find(item.code.coding):
            pending += [(ingredient.item_reference, holder) for ingredient in item.ingredient]
    return Drugs(tuple(dict.fromkeys(found)), awaited)
