"""Finds whose resources belong in a chart, before the rest of the record is read."""

import logging
from collections.abc import Collection

from cds.chart.merges import Merges, Person, replacements
from cds.chart.resources import subject_of
from cds.fhir.client import Client
from cds.fhir.http import FetchError
from cds.fhir.merges import find_person, linking_to
from cds.fhir.record import PATIENT_PART, Record

log = logging.getLogger(__name__)

# The rest of a call's time is kept for the searches that every patient needs.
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
            record.start_afresh(*find_person(client, patient_id, record.patient_pages, linked))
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
    record.start(frozenset().union(*record.plan.screening.values()))
    while record.is_fetching(PATIENT_PART):
        # Until merges are known, a merged record's resources would look like a stranger's.
        record.wait([PATIENT_PART], file_others=False)
    share = 1 if _looks_retired(record) else _SHARE_OF_THE_DEADLINE
    try:
        return linking.result(client.budget.seconds_left() * share)
    except TimeoutError:
        raise FetchError("the server did not answer in time") from None
    finally:
        linking.cancel()


def _rely_on_prefetch(record: Record, person: Person | None) -> None:
    """With no server to ask, prefetch will do if it shows that the EHR searched every id."""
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
