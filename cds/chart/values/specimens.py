"""Tells what a result was measured in, going by the Specimen that it refers to.

Some inputs count only in certain specimens, such as blood. A concept of the kind `list` names them.
"""

from collections.abc import Iterable

from cds.chart import resources as fhir
from cds.chart.chart import Chart
from cds.chart.items import Result
from cds.chart.references import contained_resource
from cds.terminology.index import OTHER_SPECIMEN, UNSTATED_SPECIMEN, Concept, plain_words


def _address(chart: Chart, result: Result) -> str | None:
    address = chart.address_of(result.resource.specimen)
    return address if address and address.startswith("Specimen/") else None


def look_up_specimens(chart: Chart, results: Iterable[Result]) -> None:
    """Raises `Unread` for all of these results' Specimens at once, until each has been tried."""
    chart.look_up({address for result in results if (address := _address(chart, result))})


def unread_specimens(chart: Chart) -> list[str]:
    """A sentence for each Specimen that was asked for and could not be had."""
    return [
        f"{address} could not be read, so its result counts only if it is positive."
        for address in chart.failed
        if address.startswith("Specimen/") and chart.could_not_read(address)
    ]


def is_from(chart: Chart, result: Result, specimens: Concept) -> bool | None:
    """Whether the result is from one of `specimens`.

    A result that states no specimen is taken to be. Returns None if it states one that cannot be
    made out.
    """
    reference = result.resource.specimen
    if reference is None:
        return True
    address = _address(chart, result)
    if address:
        specimen = chart.look_up([address]).get(address)
    else:
        specimen = contained_resource(result.resource, reference.reference or "")
    if isinstance(specimen, fhir.Specimen) and (specimen.type.coding or specimen.type.text):
        return _is_listed(chart, specimen.type, specimens)
    # A reference's display is often only an accession number, so it counts only if it is known.
    named = _is_listed(chart, fhir.CodeableConcept(text=reference.display), specimens)
    is_unread = address and chart.could_not_read(address)
    return True if named is None and not is_unread else named


def _is_listed(chart: Chart, given: fhir.CodeableConcept, specimens: Concept) -> bool | None:
    """Goes by a listed code first, then by wording. A site's unknown code gives None."""
    terminology = chart.terminology
    listed = terminology.tables["list"].find(given.coding)
    texts = list(map(plain_words, given.wording()))

    def mentions(name: str) -> bool:
        words = map(plain_words, terminology.concepts[name].entry.words)
        return any(f" {word} " in f" {text} " for word in words for text in texts)

    if specimens.id in listed:
        return True
    if mentions(OTHER_SPECIMEN):
        return False
    if mentions(specimens.id) or UNSTATED_SPECIMEN in listed:
        return True
    if any(terminology.systems.is_standard(coding.system) for coding in given.coding):
        return False
    unstated = map(plain_words, terminology.concepts[UNSTATED_SPECIMEN].entry.words)
    return True if texts and set(texts) <= set(unstated) else None
