"""Tells whether two Patients with the same id, from different sources, are the same person."""

from hashlib import sha256

import msgspec
from msgspec import Struct

from cds.chart.chart import Chart
from cds.chart.resources import HumanName
from cds.terminology.index import PATIENT


class Traits(Struct, frozen=True):
    """What a Patient says of who they are. Names and identifiers are kept only as digests."""

    birth_date: str | None = None
    gender: str | None = None
    name_words: frozenset[str] = frozenset()
    identifiers: frozenset[str] = frozenset()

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


def _have_none_in_common(these: frozenset[str], those: frozenset[str]) -> bool:
    return bool(these and those) and these.isdisjoint(those)


def _is_another_name(these: frozenset[str], those: frozenset[str]) -> bool:
    """One source may leave out a middle or former name, but twins differ both ways."""
    return not (these <= those or those <= these)


def traits_of(chart: Chart) -> Traits:
    """None are known of a Patient that could not be read."""
    if not chart.is_read(PATIENT):
        return Traits()
    patient = chart.patient
    try:
        names = msgspec.json.decode(patient.name, type=tuple[HumanName, ...])
    except ValueError:  # An absent or malformed name says nothing.
        names = ()
    parts = [part for name in names for part in (name.family or name.text, *name.given) if part]
    words = " ".join(parts).replace(",", " ").casefold().split()
    identifiers = [identifier.value for identifier in patient.identifier if identifier.value]
    return Traits(
        patient.birth_date[:10] if patient.birth_date else None,
        patient.gender,
        frozenset(map(_digest, words)),
        frozenset(map(_digest, identifiers)),
    )


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:12]
