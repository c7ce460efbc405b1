"""Reads a *roster*: a List or a Group that names patients.

A roster is named by its id. A List may instead be named by an identifier, as `system|value`, which
is how Epic offers its patient lists.
"""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from cds.chart import resources as fhir
from cds.chart.bundles import decoded
from cds.chart.references import resolve
from cds.chart.searchsets import withholds
from cds.fhir.client import Client
from cds.fhir.http import FetchError

_NEVER_PATIENTS = ("Practitioner/", "PractitionerRole/", "RelatedPerson/", "Device/")
# The reasons for an empty List (https://hl7.org/fhir/R4/valueset-list-empty-reason.html) which
# mean that it may have members after all.
_NOT_REALLY_EMPTY = {"withheld", "unavailable"}


class RosterContents(NamedTuple):
    title: str | None
    members: dict[str, str | None]
    """The id of each active member, in order, with any name that the roster gives them."""
    doubts: list[str]
    """Each reason to think that it has other members too, as a clause."""


class _Member(msgspec.Struct):
    entity: fhir.Reference | None = None
    item: fhir.Reference | None = None
    inactive: bool = False
    deleted: bool = False


class _ListOrGroup(fhir.Element):
    resource_type: str
    identifier: tuple[fhir.Identifier, ...] = ()
    title: str | None = None
    name: str | None = None
    status: str | None = None
    active: bool = True
    quantity: int = 0
    empty_reason: fhir.CodeableConcept = fhir.UNCODED
    member: list[_Member] = []
    entry: list[_Member] = []


_decode = msgspec.json.Decoder(_ListOrGroup).decode


def patient_ids(references: Iterable[fhir.Reference | None]) -> set[str]:
    """Returns the ids of the Patients among these references."""
    return set(filter(None, map(_patient_id, references)))


def _patient_id(reference: fhir.Reference | None) -> str | None:
    kind, _, name = (resolve(reference, {}) or "").partition("/")
    return name if kind == "Patient" and name.strip(".") and name.isprintable() else None


def read_roster(client: Client, kind: str, name: str) -> RosterContents:
    """`kind` is `List` or `Group`. Raises FetchError if the roster cannot be read."""
    if kind == "List" and "|" in name:
        return _found_by_identifier(client, name)
    return _roster(_checked(client.read_whole(kind, name), kind))


def _checked(document: bytes, kind: str) -> _ListOrGroup:
    resource = decoded(_decode, document)
    if resource is None:
        raise FetchError(f"the {kind} cannot be read")
    if resource.resource_type != kind:
        raise FetchError(f"the answer is not a {kind}")
    return resource


def _found_by_identifier(client: Client, token: str) -> RosterContents:
    """A server may ignore `identifier`, so a List that shows other identifiers is passed over."""
    system, _, value = token.partition("|")
    pages, found = client.search_whole("List", {"code": "patients", "identifier": token})
    lists = [_checked(msgspec.json.encode(resource), "List") for resource in found]
    matching = [
        each
        for each in lists
        if any(i.value == value and system in ("", i.system) for i in each.identifier)
        or (len(lists) == 1 and not each.identifier)
    ]
    if not matching:
        raise FetchError("the server has no List with that identifier")
    # A long List may come in parts, one on each page.
    parts = list(map(_roster, matching))
    doubts = [doubt for part in parts for doubt in part.doubts]
    is_withheld = any(withholds(issue) for page in pages for issue in page.issues)
    if is_withheld or len(lists) < (pages[0].total or 0):
        doubts.append("the EHR left part of it out")
    members = {patient: name for part in parts for patient, name in part.members.items()}
    return RosterContents(parts[0].title, members, doubts)


def _roster(resource: _ListOrGroup) -> RosterContents:
    everyone = resource.member + resource.entry
    members: dict[str, str | None] = {}
    unclear = 0
    for member in everyone:
        if member.inactive or member.deleted:
            continue
        reference = member.entity or member.item
        if reference and (patient := _patient_id(reference)):
            members[patient] = reference.display
        elif not (resolve(reference, {}) or "").startswith(_NEVER_PATIENTS):
            unclear += 1
    is_withheld = any(c.code in _NOT_REALLY_EMPTY for c in resource.empty_reason.coding)
    doubts = []
    if unclear:
        doubts.append(f"{unclear} of its entries could not be matched to a patient's record")
    if is_withheld or resource.quantity > len(everyone):
        doubts.append("the EHR left part of it out")
    if not resource.active or resource.status in ("retired", "entered-in-error"):
        doubts.append("the EHR says that it is no longer in use")
    return RosterContents(resource.title or resource.name, members, doubts)
