"""Finds a patient's relatives, the Patients that they are, and those Patients' own results.

Each question is a part of the record, which is read only once it is asked. A chart from files reads
it on the spot, and one from a server raises `Unread`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from cds.chart import resources as fhir
from cds.chart.chart import Chart, Unread
from cds.chart.family import OwnRecord
from cds.chart.items import Result
from cds.chart.persons import Traits
from cds.terminology.index import Concept, Terminology

RELATIVES_PART = "relatedPersons"
LINK_PART = "link:"
"""With a RelatedPerson's address, the search for the Patient who is the same person."""
RECORD_PART = "record:"
"""With a Patient's address, that Patient and their results."""


def is_family_part(part: str) -> bool:
    return part == RELATIVES_PART or part.startswith((LINK_PART, RECORD_PART))


def read_relatives(chart: Chart) -> list[str]:
    """Fills in `chart.family.relatives`. Like the next two, it returns the parts that failed."""
    return _read(chart, [RELATIVES_PART] if chart.family.relatives is None else [])


def read_links(chart: Chart, relatives: Iterable[str]) -> list[str]:
    known = chart.family.patient_of
    new = (a for a in relatives if a.startswith("RelatedPerson/") and a not in known)
    return _read(chart, [LINK_PART + address for address in new])


def read_records(chart: Chart, people: Iterable[str]) -> list[str]:
    """For each of these relatives who is a Patient."""
    family = chart.family
    addresses = {address for person in people for address in family.addresses_of(person)}
    new = (a for a in addresses if a.startswith("Patient/") and a not in family.records)
    return _read(chart, [RECORD_PART + address for address in sorted(new)])


def _read(chart: Chart, parts: Collection[str]) -> list[str]:
    untried = [part for part in parts if part not in chart.failed]
    if untried and not chart.is_final:
        raise Unread(untried)
    if read_from_files := chart.family.read_from_files:
        for part in untried:
            read_from_files(chart, part)
    return list(filter(chart.could_not_read, parts))


def same_person(chart: Chart, relative: str, patients: Iterable[fhir.Patient]) -> str | None:
    """The address of the only one of `patients` who is this relative, other than the patient.

    Their Patient links to the RelatedPerson, or has one of its identifiers. A family may share an
    insurer's number, so that counts only if their sex, birth date and name do not differ.
    """
    person = chart.look_up([relative]).get(relative)
    others = [p for p in patients if p.id and p.id not in chart.person.ids]
    found = {p.id for p in others if relative in (chart.address_of(x.other) for x in p.link)}
    if not found and isinstance(person, fhir.RelatedPerson):
        found = {patient.id for patient in others if _has_their_identifier(patient, person)}
    return f"Patient/{found.pop()}" if len(found) == 1 else None


def identifiers_of(person: fhir.Known | None) -> list[fhir.Identifier]:
    """Those of a RelatedPerson's identifiers that could be a Patient's too."""
    identifiers = person.identifier if isinstance(person, fhir.RelatedPerson) else ()
    return [identifier for identifier in identifiers if identifier.system and identifier.value]


def _has_their_identifier(patient: fhir.Patient, person: fhir.RelatedPerson) -> bool:
    is_shared = any(identifier in patient.identifier for identifier in identifiers_of(person))
    return is_shared and Traits.of(patient).is_same_person(Traits.of(person)) is not False


def shared_concepts(terminology: Terminology) -> list[Concept]:
    """The donor's concepts that a person's own results give, such as the blood group."""
    return [concept for concept in terminology.concepts.values() if concept.entry.donor_results]


def own_record(theirs: Chart) -> OwnRecord:
    """What a chart says of its own Patient as a donor, leaving out results about others."""
    terminology = theirs.terminology
    wanted = {concept.id for concept in shared_concepts(terminology)}
    results: dict[str, dict[int, Result]] = defaultdict(dict)
    for name in sorted(terminology.concepts_in["result"]):
        for result in theirs.results(name):
            concepts = (
                () if result.person else terminology.donor_table.find(result.part.code.coding)
            )
            for concept in wanted.intersection(concepts):
                results[concept][id(result.part)] = replace(result, person=theirs.address)
    gaps = tuple(gap.text for gap in theirs.gaps if not wanted.isdisjoint(gap.concepts))
    return OwnRecord(
        theirs.patient, {c: list(found.values()) for c, found in results.items()}, gaps
    )
