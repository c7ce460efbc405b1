"""Checks that a search for one person was answered with that person's resources."""

from collections.abc import Sequence

from cds.chart.chart import Chart
from cds.chart.matches import found_by_search
from cds.chart.omissions import Shortfall
from cds.chart.pages import Page
from cds.chart.references import resolve
from cds.chart.resources import Clinical, Observation, Reference
from cds.fhir.http import FetchError

_OF_A_PATIENT = (Observation, Clinical)


class AnotherPatient(FetchError):
    """The server answered about someone else."""


def check_subjects(
    pages: Sequence[Page], kind: str, chart: Chart, patient_pages: Sequence[Page]
) -> list[Page]:
    """Raises AnotherPatient if only others' resources came: the person's own may be elsewhere.

    If both came, the server's filter cannot be trusted, and a page that says so is returned.
    """
    own = {f"Patient/{patient_id}" for patient_id in chart.person.ids}
    results = [r for page in pages for r in found_by_search(page) if isinstance(r, _OF_A_PATIENT)]
    # Nearly every resource names its patient in the plainest way.
    others = [r for r in results if r.subject and r.subject.reference not in own]
    if not others:
        return []
    aliases = {name: target for page in pages for name, target in page.aliases.items()}
    patients = [patient for page in patient_pages for patient in page.patients()]
    identifiers = {(i.system, i.value) for patient in patients for i in patient.identifier}
    systems = {system for system, _ in identifiers if system}

    def target(reference: Reference | None) -> str:
        return chart.address_of(reference) or resolve(reference, aliases) or ""

    def is_strangers(resource: Observation | Clinical) -> bool:
        if isinstance(resource, Observation) and not own.isdisjoint(map(target, resource.focus)):
            return False  # a donor's result, which says whose donor they are
        if subject := target(resource.subject):
            return subject not in own
        named = resource.subject.identifier if resource.subject else None
        return bool(
            named and named.system in systems and (named.system, named.value) not in identifiers
        )

    strangers = sum(map(is_strangers, others))
    if strangers == len(results):
        raise AnotherPatient("the answer is about another patient")
    text = f"The EHR's search for {kind} records also gave another patient's, so it may be wrong."
    return [Page("Bundle", issues=[Shortfall(diagnostics=text)])] if strangers else []
