"""Reads a person's record from a server that keeps it under several patient ids."""

import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TypeVar
from urllib.parse import quote

from cds.chart.merges import Merges, Person, replacements
from cds.chart.pages import Page
from cds.fhir.client import Client
from cds.fhir.forms import search_patient
from cds.fhir.http import FetchError
from cds.fhir.searches import Search

T = TypeVar("T")

MOST_MERGED = 20
GONE = (404, 410)
_UNSUPPORTED = (400, 404, 405, 422, 501)
_NOT_ALLOWED = (401, 403)
# A refusal may be a passing one.
PAUSE_SECONDS = 300


def unless_gone(fetch: Callable[[], list[T]]) -> list[T]:
    """A server that has moved everything to the record in use may have deleted the retired one."""
    try:
        return fetch()
    except FetchError as error:
        if error.status in GONE:
            return []
        raise


def find_person(
    client: Client, patient_id: str, own: Sequence[Page], linked: Collection[str]
) -> tuple[Person, list[Page]]:
    """Follows links to their end. `own` holds the Patient, as do the pages that are returned."""
    pages, asked, linked = list(own), {patient_id}, set(linked)
    while True:
        patients = [patient for page in pages for patient in page.patients()]
        merges = Merges(pair for patient in patients for pair in replacements(patient, {}))
        unread = sorted({*merges.linked(patient_id), *linked} - asked - {""})
        if not unread:
            break
        asked.update(unread)
        if len(asked) > MOST_MERGED:
            raise FetchError(f"more than {MOST_MERGED} records are linked")
        for other in unread:
            pages += unless_gone(partial(client.read, "Patient", other))
            # That record may itself have replaced one that only says so on its own side.
            linked.update(unless_gone(partial(linking_to, client, other)))
    person = merges.person(patient_id)
    if person is None or person.id not in {patient.id for patient in patients}:
        raise FetchError("the links lead to no single record in use")
    return person, pages


def linking_to(client: Client, patient_id: str) -> list[str]:
    """The Patients that tell of a merge with this one, where the server can search by link.

    Raises FetchError if the search fails, and is not just refused.
    """
    server, target = client.server, f"Patient/{patient_id}"
    if time.monotonic() < server.link_search_resumes:
        return []
    try:
        page, _ = client.get(f"Patient?link={quote(target)}&_count={MOST_MERGED}")
    except FetchError as error:
        if error.status in _UNSUPPORTED:
            server.link_search_resumes = time.monotonic() + PAUSE_SECONDS
        elif error.status not in _NOT_ALLOWED:
            raise
        return []
    patients = page.patients()
    # A server that ignores the parameter answers with strangers.
    if not all(patient.link for patient in patients):
        server.link_search_resumes = time.monotonic() + PAUSE_SECONDS
    pairs = (pair for patient in patients for pair in replacements(patient, {}))
    return [other for pair in pairs if patient_id in pair for other in pair if other != patient_id]


def search_merged(client: Client, search: Search, person: Person) -> list[Page]:
    pages = search_patient(client, search, person.id)
    for retired in person.retired:
        pages += unless_gone(partial(search_patient, client, search, retired))
    return pages
