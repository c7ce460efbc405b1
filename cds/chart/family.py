"""What is known of a patient's relatives, beyond the results in the patient's own record.

A relative is a RelatedPerson, and may be a Patient too, with a record of their own. That record is
kept here, apart from the chart's items, so that it can never count as the patient's.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cds.chart import resources as fhir
from cds.chart.items import Result


class OwnRecord(NamedTuple):
    """What the record of another Patient says that bears on them as a donor."""

    patient: fhir.Patient
    results: Mapping[str, Sequence[Result]]
    """By the donor's concept: their blood group is under the donor's blood group."""
    gaps: tuple[str, ...] = ()


class Family:
    """Whoever reads the record fills this in. What is absent here has not been read yet."""

    def __init__(self) -> None:
        self.relatives: Mapping[str, fhir.RelatedPerson] | None = None
        """By address, all of the patient's RelatedPersons."""
        self.patient_of: dict[str, str | None] = {}
        """For a RelatedPerson's address, that of the Patient who is the same person, if any is."""
        self.records: dict[str, OwnRecord] = {}
        """By the address of its Patient."""
