"""Finds the patients who may be covered: by diagnosis, or as members of a Group or List."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from cds.chart import resources as fhir
from cds.chart.events import codings, is_void
from cds.chart.omissions import omissions
from cds.chart.pages import Page
from cds.chart.references import resolve
from cds.fhir.client import Client
from cds.fhir.http import FetchError
from cds.fhir.searches import PAGE_SIZE, code_chunks, code_token
from cds.models.model import Model
from cds.settings import Ehr
from cds.store.tables import LONGEST_ID
from cds.terminology.index import Code

_REFUSED = (400, 403, 422, 501)


class Found(NamedTuple):
    patients: set[str]
    troubles: list[str]
    """Why there may be others."""


class _Member(msgspec.Struct):
    entity: fhir.Reference | None = None
    item: fhir.Reference | None = None
    inactive: bool = False
    deleted: bool = False


class _Roster(fhir.Element):
    resource_type: str
    member: list[_Member] = []
    entry: list[_Member] = []


def patient_ids(references: Iterable[fhir.Reference | None]) -> set[str]:
    targets = ((resolve(reference, {}) or "").partition("/") for reference in references)
    return {
        name
        for kind, _, name in targets
        if kind == "Patient" and name.strip(".") and name.isprintable()
    }


def find_patients(client: Client, ehr: Ehr, models: Iterable[Model]) -> Found:
    """One search that fails does not keep those whom the others find from being watched."""
    troubles: list[str] = []
    rosters = (("Group", ehr.group), ("List", ehr.patient_list))
    searches = [_members(client, kind, name) for kind, name in rosters if name]
    patients: set[str] = set()
    for search in searches or _diagnosis_searches(client, list(models)):
        try:
            for reference in search:
                patients |= patient_ids([reference])
        except FetchError as error:
            troubles.append(str(error))
    if too_long := {patient for patient in patients if len(patient.encode()) > LONGEST_ID}:
        troubles.append(f"a patient's id is longer than {LONGEST_ID:,} bytes")
    return Found(patients - too_long, troubles)


def _members(client: Client, kind: str, name: str) -> Iterator[fhir.Reference | None]:
    reply = client.send("GET", f"{kind}/{quote(name, safe='')}")
    try:
        roster = msgspec.json.decode(reply.body, type=_Roster)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise FetchError(f"the {kind} cannot be read") from None
    if roster.resource_type != kind:
        raise FetchError(f"the answer is not a {kind}")
    for member in roster.member + roster.entry:
        if not (member.inactive or member.deleted):
            yield member.entity or member.item


def _diagnosis_searches(
    client: Client, models: list[Model]
) -> list[Iterator[fhir.Reference | None]]:
    terminology = models[0].terminology
    wanted = {f.concept for model in models for f in model.definition.population.diagnoses}
    codes: dict[str, set[Code]] = defaultdict(set)
    for concept in map(terminology.concepts.__getitem__, wanted):
        for kind in concept.resource_types:
            codes[kind] |= {
                c for code in concept.codes for c in terminology.systems.to_search(*code)
            }

    def diagnosed(kind: str) -> Iterator[fhir.Reference | None]:
        withheld: list[str] = []
        for page in _pages(client, kind, sorted(codes[kind])):
            withheld += omissions(page.issues, terminology)
            # A damaged entry may be a diagnosis too. Rescoring its patient will say.
            yield from (getattr(damaged.remains, "subject", None) for damaged in page.damaged)
            for resource in page.resources:
                if isinstance(resource, fhir.Condition | fhir.Observation):
                    found = terminology.tables[type(resource).__name__].find(codings(resource))
                    if not wanted.isdisjoint(found) and not is_void(resource):
                        yield resource.subject
        if withheld:
            raise FetchError(withheld[0])

    return [diagnosed(kind) for kind in sorted(codes) if codes[kind]]


def _pages(client: Client, kind: str, codes: list[Code]) -> list[Page]:
    """Tries ever plainer forms of the search until the server accepts one."""

    def by_code(given: dict[str, str]) -> list[Page]:
        chunks = (tuple(map(code_token, chunk)) for chunk in code_chunks(codes))
        return [page for chunk in chunks for page in client.by_code(kind, given, chunk)]

    for way in (by_code, partial(client.query, kind)):
        for given in ({"_count": str(PAGE_SIZE)}, {}):
            try:
                return way(given)
            except FetchError as error:
                if error.status not in _REFUSED:
                    raise
    raise FetchError(f"the server refuses to search every patient's {kind}: use a Group or List")
