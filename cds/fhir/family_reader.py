"""Reads the parts of a record that tell of the patient's relatives. See `cds/chart/relatives.py`.

Many servers do not offer these searches. A refusal therefore finds nobody, and only leaves the
donor's inputs missing. But a donor's own record that is known to exist must be read, or is a gap.
"""

from collections.abc import Callable, Iterator
from functools import partial

from cds.chart import resources as fhir
from cds.chart.bundles import Page
from cds.chart.chart import Chart
from cds.chart.relatives import (
    LINK_PART,
    RECORD_PART,
    RELATIVES_PART,
    identifiers_of,
    own_record,
    same_person,
    shared_concepts,
)
from cds.fhir.answer_checks import check_answer, check_subjects
from cds.fhir.client import Client, lacks_the_search
from cds.fhir.http import FetchError
from cds.fhir.search_forms import TypeAbsent, search_patient, search_person
from cds.fhir.searches import RELATIVES, Search, code_lists, code_token
from cds.terminology.index import Terminology

_MOST_IDENTIFIERS = 10


def fetcher(chart: Chart, part: str) -> Callable[[Client], list[Page]]:
    """The function that fetches a part. It runs in another thread, and so is given no chart."""
    if part == RELATIVES_PART:
        return partial(_if_offered, partial(search_person, search=RELATIVES, person=chart.person))
    if part.startswith(RECORD_PART):
        return partial(_record, _searches(chart.terminology), part.partition("/")[2])
    relative = part.removeprefix(LINK_PART)
    identifiers = identifiers_of(chart.look_up([relative]).get(relative))[:_MOST_IDENTIFIERS]
    tokens = ",".join(code_token((each.system or "", each.value or "")) for each in identifiers)
    return partial(_patients, {"link": relative, "identifier": tokens})


def _if_offered(fetch: Callable[[Client], list[Page]], client: Client) -> list[Page]:
    try:
        return fetch(client)
    except FetchError as error:
        if isinstance(error, TypeAbsent) or lacks_the_search(error):
            return []
        raise


def _patients(by: dict[str, str], client: Client) -> list[Page]:
    """Only first pages are read, since a server that ignores the parameter lists everyone."""

    def search(parameter: str, client: Client) -> list[Page]:
        return [client.first_page("Patient", {parameter: by[parameter]})]

    return [page for name in by if by[name] for page in _if_offered(partial(search, name), client)]


def _searches(terminology: Terminology) -> list[Search]:
    """No more of a relative's record is asked for than a model can use."""
    without, systems = terminology.file.searches.without, terminology.systems
    search = partial(Search, "", "Observation", frozenset(), is_counted="_count" not in without)
    if "code" in without:
        return [search()]
    concepts = shared_concepts(terminology)
    panels = [terminology.concepts[name] for concept in concepts for name in concept.entry.panels]
    codes = sorted({code for c in (*concepts, *panels) for code in (*c.codes, *c.donor_codes)})
    tokens = code_lists([form for code in codes for form in systems.to_search(*code)])
    qualified = code_lists([form for code in codes for form in systems.under_each_alias(*code)])
    return [search(listed, qualified) for listed in tokens]


def _record(searches: list[Search], patient_id: str, client: Client) -> list[Page]:
    """The Patient's page comes first."""
    patient = client.read("Patient", patient_id)
    return patient + [
        page for each in searches for page in search_patient(client, each, patient_id)
    ]


def file_family_part(chart: Chart, part: str, pages: list[Page]) -> None:
    """Raises FetchError if the answer is not about the person whom it was asked for."""
    family = chart.family
    if part == RELATIVES_PART:
        relatives = list(_relatives_in(pages, chart))
        chart.add([(Page("Bundle", [*relatives]), None)])
        family.relatives = sorted(set(map(fhir.address, relatives)))
    elif part.startswith(LINK_PART):
        relative = part.removeprefix(LINK_PART)
        patients = [patient for page in pages for patient in page.patients()]
        family.patient_of[relative] = same_person(chart, relative, patients)
    else:
        theirs = Chart(chart.terminology, part.partition("/")[2], is_final=True)
        patient, results = pages[:1], pages[1:]
        check_answer(patient, "Patient", theirs.patient_id)
        check_answer(results, "Observation", theirs.patient_id)
        theirs.add([(page, None) for page in patient])
        doubts = check_subjects(results, "Observation", theirs, patient)
        theirs.add([(page, None) for page in (*results, *doubts)])
        family.records[theirs.address] = own_record(theirs)


def _relatives_in(pages: list[Page], chart: Chart) -> Iterator[fhir.RelatedPerson]:
    own = {f"Patient/{patient_id}" for patient_id in chart.person.ids}
    for page in pages:
        for found in page.resources:
            if isinstance(found, fhir.RelatedPerson) and chart.address_of(found.subject) in own:
                yield found
