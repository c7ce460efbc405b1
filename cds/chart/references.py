"""Brings every form of FHIR reference to `Type/id`."""

from collections.abc import Mapping
from urllib.parse import unquote

from cds.chart.pages import Page
from cds.chart.resources import Reference


def relative(reference: str) -> str:
    """`https://ehr.example/fhir/Patient/7/_history/2` is `Patient/7`."""
    path = reference.strip().partition("/_history")[0].rstrip("/")
    return "/".join(path.rsplit("/", 2)[-2:])


def resource_of(source: str) -> str | None:
    """Where a fact's source can be searched for and read. A contained one is in its container."""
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


def resolve(reference: Reference | None, aliases: Mapping[str, str]) -> str | None:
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
