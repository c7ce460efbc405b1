"""Follows `Patient.link`, so that the records of one person are read as one."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from cds.chart import resources as fhir
from cds.chart.events import plain_status
from cds.chart.references import resolve


class Person(NamedTuple):
    id: str
    """That of the record in use."""
    retired: tuple[str, ...] = ()
    """The ids of the records that were merged into it."""

    @property
    def ids(self) -> tuple[str, ...]:
        return self.id, *self.retired


def replacements(patient: fhir.Patient, aliases: Mapping[str, str]) -> list[tuple[str, str]]:
    """Each merge that a Patient tells of, as the retired id and the id that replaced it.

    `seealso` and `refer` link records that both stay in use, so they are no merge.
    """
    pairs = []
    for link in patient.link:
        kind, _, other = (resolve(link.other, aliases) or "").partition("/")
        if patient.id is None or other == patient.id or kind not in ("Patient", ""):
            continue
        if plain_status(link.type) == "replaced-by":
            pairs.append((patient.id, other))  # empty if the link does not say which record
        elif plain_status(link.type) == "replaces" and other:
            pairs.append((other, patient.id))
    return pairs


def broken_merge(patient_id: str, person: Person | None) -> str:
    """Why a retired record cannot be read as part of the one in use."""
    if person is None:
        return f"Patient/{patient_id} is merged, but its links lead to no single record in use."
    return f"Patient/{patient_id} was merged into Patient/{person.id}, which is not in the record."


class Merges:
    """Either side of a merge may be the only one to tell of it."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._newer: dict[str, set[str]] = defaultdict(set)
        self._older: dict[str, set[str]] = defaultdict(set)
        for retired, replacement in pairs:
            self._newer[retired].add(replacement)
            self._older[replacement].add(retired)

    def person(self, patient_id: str) -> Person | None:
        """None where the links lead to no record in use, or to several."""
        if patient_id not in self._newer and patient_id not in self._older:
            return Person(patient_id)
        linked = self.linked(patient_id)
        in_use = [name for name in linked if name not in self._newer]
        if len(in_use) != 1 or not in_use[0]:
            return None
        return Person(in_use[0], tuple(sorted(linked - {in_use[0]})))

    def linked(self, patient_id: str) -> set[str]:
        """Every id that any chain of links reaches from this one, itself included."""
        found, pending = {patient_id}, [patient_id]
        for name in filter(None, pending):
            new = (self._newer.get(name, set()) | self._older.get(name, set())) - found
            found |= new
            pending += new
        return found
