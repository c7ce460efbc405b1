"""Tells which Patient records are of one person.

On one server, `Patient.link` says that a record was merged into another, which retires its id.
Between two sources, the same id may be two people, so their traits are compared.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cds.chart import resources as fhir
from cds.chart.readers import plain_status
from cds.chart.references import resolve


class Person(NamedTuple):
    id: str
    """The id of the record that is in use."""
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
    """The merges that a set of Patients tells of. Either side may be the only one to tell."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._newer: dict[str, set[str]] = defaultdict(set)
        self._older: dict[str, set[str]] = defaultdict(set)
        for retired, replacement in pairs:
            self._newer[retired].add(replacement)
            self._older[replacement].add(retired)

    def person(self, patient_id: str) -> Person | None:
        """The person who has this id. None if its links lead to no record in use, or to several."""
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


class Traits(Struct, frozen=True):
    """What a Patient says of who they are. Names and identifiers are kept only as digests."""

    birth_date: str | None = None
    gender: str | None = None
    name_words: frozenset[str] = frozenset()
    identifiers: frozenset[str] = frozenset()

    @classmethod
    def of(cls, patient: fhir.Patient | fhir.RelatedPerson) -> "Traits":
        names = names_of(patient)
        parts = [part for name in names for part in (name.family or name.text, *name.given) if part]
        words = " ".join(parts).replace(",", " ").casefold().split()
        identifiers = [identifier.value for identifier in patient.identifier if identifier.value]
        return cls(
            patient.birth_date[:10] if patient.birth_date else None,
            patient.gender,
            frozenset(map(_digest, words)),
            frozenset(map(_digest, identifiers)),
        )

    def is_same_person(self, other: "Traits") -> bool | None:
        """False if any trait disagrees. None if the two have too little in common to tell."""
        born, other_born = self.birth_date or "", other.birth_date or ""
        disagreements = (
            # A date may be only a year, or a year and month.
            not (born.startswith(other_born) or other_born.startswith(born)),
            {self.gender, other.gender} == {"male", "female"},
            _is_another_name(self.name_words, other.name_words),
            _have_none_in_common(self.identifiers, other.identifiers),
        )
        if any(disagreements):
            return False
        shares_an_identifier = not self.identifiers.isdisjoint(other.identifiers)
        return True if shares_an_identifier or (born and born == other_born) else None


def names_of(person: fhir.Patient | fhir.RelatedPerson) -> tuple[fhir.HumanName, ...]:
    if isinstance(person, fhir.RelatedPerson):
        return person.name
    try:
        return msgspec.json.decode(person.name, type=tuple[fhir.HumanName, ...])
    except ValueError:  # An absent or malformed name says nothing.
        return ()


def _have_none_in_common(these: frozenset[str], those: frozenset[str]) -> bool:
    return bool(these and those) and these.isdisjoint(those)


def _is_another_name(these: frozenset[str], those: frozenset[str]) -> bool:
    """One source may leave out a middle name, so each must have a word that the other lacks."""
    return not (these <= those or those <= these)


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:12]


def agreed_patient(copies: Sequence[fhir.Patient]) -> tuple[fhir.Patient, bool]:
    """A Patient with only what all the copies agree on, and whether they disagree on anything.

    So a patient whom only one copy says has died is still assessed.
    """
    names = ("gender", "birth_date", "deceased_boolean", "deceased_date_time")
    disputed = [name for name in names if len({getattr(p, name) or None for p in copies}) > 1]
    return replace(copies[0], **dict.fromkeys(disputed)), bool(disputed)
