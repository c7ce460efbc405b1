"""Finds whose resources belong in a chart, before the rest of the record is read.

When an EHR merges two patient records, one id is *retired* and the other stays *in use*. The link
may be on either Patient, and resources may stay under the retired id. So we follow links in both
directions, and then search under every id.
"""

import logging
import time
from collections.abc import Collection, Sequence
from functools import partial
from urllib.parse import quote

from cds.chart.bundles import Page
from cds.chart.persons import Merges, Person, replacements
from cds.chart.resources import subject_of
from cds.fhir.client import Client, unless_gone
from cds.fhir.http import TOO_LATE, FetchError
from cds.fhir.record import PATIENT_PART, Record

log = logging.getLogger(__name__)

MOST_MERGED = 20
PAUSE_SECONDS = 300
"""For how long `Patient?link=` is not tried once it is refused. A refusal may be a passing one."""
_UNSUPPORTED = (400, 404, 405, 422, 501)
_NOT_ALLOWED = (401, 403)
# How long to wait for `Patient?link=`. The rest is kept for searches that every patient needs.
_SHARE_OF_THE_DEADLINE = 1 / 3


def identify(record: Record, once_linked: Collection[str] = ()) -> bool:
    """Follows the Patient's merges. Returns whether the server has confirmed every link.

    `once_linked` are the ids that were merged with this one when it was last read. A link may be
    on their side only, where nothing in this patient's own record would lead to it.
    """
    is_confirmed = _follow_links(record, once_linked)
    if record.is_patient_unknown:
        record.give_up_without_patient()
    return is_confirmed and not record.is_patient_unknown


def _follow_links(record: Record, once_linked: Collection[str]) -> bool:
    client, patient_id = record.client, record.chart.patient_id
    linked = list(once_linked)
    try:
        linked += _read_patient(record)
    except FetchError as error:
        if _looks_retired(record) and not linked:
            record.give_up(FetchError(f"it is inactive, and may have been merged: {error}"))
            return False
        log.warning("could not search for merged records: %s", error)
    patients = [patient for page in record.patient_pages for patient in page.patients()]
    pairs = [pair for patient in patients for pair in replacements(patient, {})]
    if not (pairs or linked):
        return True
    try:
        if isinstance(client, Client):
            record.start_afresh(*_find_person(client, patient_id, record.patient_pages, linked))
            return PATIENT_PART not in record.chart.failed
        if pairs:
            _rely_on_prefetch(record, Merges(pairs).person(patient_id))
    except FetchError as error:
        record.give_up(FetchError(f"a record merged with this one is unread: {error}"))
    return False


def _looks_retired(record: Record) -> bool:
    """Whether the Patient is inactive, with no link that says why."""
    patients = (patient for page in record.patient_pages for patient in page.patients())
    return any(patient.active is False and not patient.link for patient in patients)


def _read_patient(record: Record) -> list[str]:
    """Files the Patient, and returns the ids of any others that say they were merged with it.

    Raises FetchError if the search for those fails or is late.
    """
    client, patient_id = record.client, record.chart.patient_id
    record.start([PATIENT_PART])
    if not isinstance(client, Client):
        return []
    if not record.is_fetching(PATIENT_PART):
        # A full prefetch needs no call, unless the record looks like a retired one.
        return linking_to(client, patient_id) if _looks_retired(record) else []
    linking = client.server.pool.submit(linking_to, client, patient_id)
    # Few patients are merged, so the next searches need not wait to find out.
    record.start(record.plan.all_screening)
    while record.is_fetching(PATIENT_PART):
        # Until merges are known, a merged record's resources would look like another patient's.
        record.wait([PATIENT_PART], file_others=False)
    share = 1 if _looks_retired(record) else _SHARE_OF_THE_DEADLINE
    try:
        return linking.result(client.budget.seconds_left() * share)
    except TimeoutError:
        raise FetchError(TOO_LATE) from None
    finally:
        linking.cancel()


def _rely_on_prefetch(record: Record, person: Person | None) -> None:
    """With no server to ask, accepts a prefetch which shows that the EHR searched every id."""
    chart = record.chart
    subjects = {
        chart.address_of(subject_of(resource))
        for page in record.prefetched_pages()
        for resource in page.contents()
    }
    is_in_use = person is not None and person.id == chart.patient_id
    if not (person and is_in_use and all(f"Patient/{old}" in subjects for old in person.retired)):
        raise FetchError(f"it was not prefetched, and {record.client}")
    chart.identify(person)


def _find_person(
    client: Client, patient_id: str, own: Sequence[Page], linked: Collection[str]
) -> tuple[Person, list[Page]]:
    """Follows links to their end. Returns the person, and the pages with all their Patients.

    `own` are the pages with the first Patient, and `linked` are other ids to look at.
    """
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
    """Returns the ids of the Patients that link to this one, if the server can search by link.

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
    # A server that ignores the parameter answers with unrelated patients.
    if not all(patient.link for patient in patients):
        server.link_search_resumes = time.monotonic() + PAUSE_SECONDS
    pairs = (pair for patient in patients for pair in replacements(patient, {}))
    return [other for pair in pairs if patient_id in pair for other in pair if other != patient_id]
