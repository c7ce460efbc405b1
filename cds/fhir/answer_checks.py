"""Checks that an answer holds what was asked for: the right type, about the right person.

An answer about someone else would be filtered down to nothing, and so pass for a clean record.
"""

from collections.abc import Mapping, Sequence

from cds.chart.bundles import NotFhir, Page, read_page
from cds.chart.chart import Chart
from cds.chart.gaps import Gap
from cds.chart.persons import replacements
from cds.chart.references import resolve
from cds.chart.resources import Clinical, Observation, Patient, Reference, Referenced
from cds.chart.searchsets import found_by_search
from cds.fhir.http import GONE, FetchError

_OF_A_PATIENT = (Observation, Clinical)
_NO_SUCH_RESOURCE = ("not-found", "deleted")
_NOT_FOR_THIS_USER = ("forbidden", "suppressed")
_ABOUT_ANOTHER = "the answer is about another patient"


class AnotherPatient(FetchError):
    """The server answered about someone else."""


def check_answer(pages: Sequence[Page], kind: str, patient_id: str) -> None:
    """Raises FetchError if the pages hold another type than `kind`, or the wrong Patient."""
    for page in pages:
        if page.resource_type not in ("Bundle", kind) or _holds_only_other_types(page, kind):
            raise FetchError("the answer is a resource of another type")
        if kind == "Patient" and is_another_patient(page, patient_id):
            raise AnotherPatient(_ABOUT_ANOTHER)


def _holds_only_other_types(page: Page, kind: str) -> bool:
    """This happens when a prefetch template was entered in the EHR under the wrong key."""
    if not page.resources or any(type(resource).__name__ == kind for resource in page.resources):
        return False
    return not all(isinstance(resource, Patient | Referenced) for resource in page.resources)


def is_another_patient(page: Page, patient_id: str) -> bool:
    """Whether the page's Patient is neither the one asked for, nor one that has replaced it."""
    patients = page.patients()
    ids = {patient.id for patient in patients}
    ids.update(retired for patient in patients for retired, _ in replacements(patient, {}))
    return bool(ids) and ids.isdisjoint((patient_id, None))


def denies_the_patient(error: FetchError) -> bool:
    """Whether a failed read of a Patient shows that the server does not know that patient."""
    is_plain = isinstance(error, AnotherPatient) or error.status in GONE
    return is_plain or _reports(error, _NO_SUCH_RESOURCE)


def refuses_the_patient(error: FetchError) -> bool:
    """Whether a failed read of a Patient means that this user may not see them.

    A server may say that it has no such patient, so as not to give away that it has
    (https://hl7.org/fhir/R4/security.html#AccessDenied).
    """
    return error.status in (403, *GONE) or _reports(error, _NOT_FOR_THIS_USER + _NO_SUCH_RESOURCE)


def _reports(error: FetchError, issue_codes: tuple[str, ...]) -> bool:
    try:
        return any(issue.code in issue_codes for issue in read_page(error.body).issues)
    except NotFhir:
        return False


def check_subjects(
    pages: Sequence[Page], kind: str, chart: Chart, patient_pages: Sequence[Page]
) -> list[Page]:
    """Checks whose resources a search returned, and returns any page to file along with them.

    - If all are the chart's person's, there is nothing to add.
    - If some are another patient's, the server's filter is in doubt. The page tells of that gap.
    - If all are another patient's, it raises AnotherPatient: the person's own may be elsewhere.
    """
    own = {f"Patient/{patient_id}" for patient_id in chart.person.ids}
    results = [r for page in pages for r in found_by_search(page) if isinstance(r, _OF_A_PATIENT)]
    # Nearly every resource names its patient in the plainest way, and needs no closer look.
    unclear = [r for r in results if r.subject and r.subject.reference not in own]
    if not unclear:
        return []
    aliases = {name: target for page in pages for name, target in page.aliases.items()}
    of_others = sum(map(_Subjects(chart, own, aliases, patient_pages).is_anothers, unclear))
    if of_others == len(results):
        raise AnotherPatient(_ABOUT_ANOTHER)
    text = f"The EHR's search for {kind} records also gave another patient's, so it may be wrong."
    return [Page("Bundle", search_gaps=[Gap(text)])] if of_others else []


class _Subjects:
    """Resolves the less usual ways to name a patient: by full URL, `urn:` alias or identifier."""

    def __init__(
        self, chart: Chart, own: set[str], aliases: Mapping[str, str], patient_pages: Sequence[Page]
    ) -> None:
        self._chart, self._own, self._aliases = chart, own, aliases
        patients = [patient for page in patient_pages for patient in page.patients()]
        self._identifiers = {(i.system, i.value) for p in patients for i in p.identifier}
        self._systems = {system for system, _ in self._identifiers if system}

    def is_anothers(self, resource: Observation | Clinical) -> bool:
        """Whether the resource is known to be about another patient."""
        focus = resource.focus if isinstance(resource, Observation) else ()
        if not self._own.isdisjoint(map(self._address, focus)):
            return False  # It is a donor's result, which says whose donor they are.
        if subject := self._address(resource.subject):
            return subject not in self._own
        named = resource.subject.identifier if resource.subject else None
        if named is None or named.system not in self._systems:
            return False
        return (named.system, named.value) not in self._identifiers

    def _address(self, reference: Reference | None) -> str:
        return self._chart.address_of(reference) or resolve(reference, self._aliases) or ""
