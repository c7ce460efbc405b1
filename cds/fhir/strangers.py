"""Checks that a search for one person was answered with that person's resources."""

from collections.abc import Sequence

from cds.chart.chart import Chart
from cds.chart.omissions import Shortfall
from cds.chart.pages import Page
from cds.chart.references import resolve
from cds.chart.resources import Clinical, Observation, Patient, Reference
from cds.fhir.http import FetchError


class AnotherPatient(FetchError):
    """The server answered about someone else."""


def check_subjects(
    pages: Sequence[Page], kind: str, chart: Chart, patients: Sequence[Patient]
) -> list[Page]:
    """Raises AnotherPatient if only others' resources came: the person's own may be elsewhere.

    If both came, the server's filter cannot be trusted, and a page that says so is returned.
    """
    own = {f"Patient/{patient_id}" for patient_id in chart.person.ids}
    results: list[Observation | Clinical] = []
    for page in pages:
        found = [r for r in page.contents() if isinstance(r, Observation | Clinical)]
        included = set(map(id, page.included))
        results += [r for r in found if id(r) not in included] if included else found
    # Nearly every resource names its patient in the plainest way.
    others = [r for r in results if r.subject and r.subject.reference not in own]
    if not others:
        return []
    aliases = {name: target for page in pages for name, target in page.aliases.items()}
    identifiers = {(i.system, i.value) for patient in patients for i in patient.identifier}
    systems = {system for system, _ in identifiers if system}

    def target(reference: Reference | None) -> str:
        return chart.address_of(reference) or resolve(reference, aliases) or ""

    def is_strangers(resource: Observation | Clinical) -> bool:
        if isinstance(resource, Observation) and not own.isdisjoint(map(target, resource.focus)):
            return False  # a donor's result, which says whose donor they are
        if subject := target(resource.subject):
            return subject.startswith("Patient/") and subject not in own
        named = resource.subject.identifier if resource.subject else None
        return bool(
            named and named.system in systems and (named.system, named.value) not in identifiers
        )

    strangers = sum(map(is_strangers, others))
    if strangers == len(results):
        raise AnotherPatient("the answer is about another patient")
    text = f"The EHR's search for {kind} records also gave another patient's, so it may be wrong."
    return [Page("Bundle", issues=[Shortfall(diagnostics=text)])] if strangers else []
