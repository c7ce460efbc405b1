"""What is known of a patient's relatives, beyond the results in the patient's own record.

A relative is a RelatedPerson, and may be a Patient too, with a record of their own. That record is
kept here, apart from the chart's items, so that it can never count as the patient's.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from cds.chart import resources as fhir
from cds.chart.items import Result

if TYPE_CHECKING:
    from cds.chart.chart import Chart


class OwnRecord(NamedTuple):
    """What the record of another Patient says that bears on them as a donor."""

    patient: fhir.Patient
    results: Mapping[str, Sequence[Result]]
    """By the donor's concept: their blood group is under the donor's blood group."""
    gaps: tuple[str, ...] = ()


class Family:
    """What is absent here has not been read yet. `relatives.py` has the functions that read it."""

    def __init__(self) -> None:
        self.relatives: Sequence[str] | None = None
        """The addresses of all of the patient's RelatedPersons."""
        self.patient_of: dict[str, str | None] = {}
        """For a RelatedPerson's address, that of the Patient who is the same person, if any is."""
        self.records: dict[str, OwnRecord] = {}
        """By the address of its Patient."""
        self.read_from_files: Callable[[Chart, str], None] | None = None
        """For a chart that was made from files, fills in the part with the given name."""

    def addresses_of(self, person: str | None) -> list[str]:
        """A relative's address, and that of their Patient if they have one."""
        return list(filter(None, [person, self.patient_of.get(person or "")]))

    def known_as(self, address: str) -> str:
        """One address for each person: their RelatedPerson's, if they have one."""
        relatives = (name for name, patient in self.patient_of.items() if patient == address)
        return min(relatives, default=address)

    def results(self, person: str | None, concept: str) -> list[Result]:
        """The results in a relative's own record."""
        if not self.records:
            return []
        records = filter(None, map(self.records.get, self.addresses_of(person)))
        return [result for record in records for result in record.results.get(concept, ())]

    def sources(self) -> set[str]:
        """The address of each relative, and of each result in their own records."""
        filed = (found for record in self.records.values() for found in record.results.values())
        return {*(self.relatives or ()), *(result.source for found in filed for result in found)}
