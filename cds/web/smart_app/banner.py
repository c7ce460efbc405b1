"""Who a page is about: the patient's name, birth date and record number."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from cds.chart.bundles import decoded
from cds.chart.dates import parse_when, readable
from cds.fhir.client import Client
from cds.fhir.http import FetchError
from cds.models.phrases import quote

# Which of a patient's names to show, the lowest first. Any other use ranks 2.
_NAME_RANKS = {"official": 0, "usual": 1, "old": 3, "maiden": 3}
# What a record number is called, the surest first. Epic's sandbox calls it EPI.
_MRN_LABELS = ("MRN", "MEDICAL RECORD NUMBER", "EPI")
_NO_NAME = "No name recorded"


class _NamePeriod(Struct):
    end: str | None = None


class _BannerName(Struct):
    use: str | None = None
    text: str | None = None
    family: str | None = None
    given: list[str | None] = []
    period: _NamePeriod | None = None

    def rank(self) -> tuple[bool, int]:
        """A former name may still be marked official, with only its period to say that it ended."""
        rank = _NAME_RANKS.get(self.use or "", 2)
        return rank > 2 or bool(self.period and self.period.end), rank


class _IdentifierCode(Struct):
    code: str | None = None


class _IdentifierType(Struct):
    coding: list[_IdentifierCode] = []
    text: str | None = None


class _BannerIdentifier(Struct):
    use: str | None = None
    value: str | None = None
    type: _IdentifierType | None = None

    def label(self) -> str:
        """Some servers give the type only as text."""
        kind = self.type or _IdentifierType()
        return "MRN" if _IdentifierCode("MR") in kind.coding else (kind.text or "").upper()


class NamedPatient(Struct, rename="camel"):
    """The parts of a Patient resource by which a clinician checks whose page this is."""

    id: str
    name: list[_BannerName] = []
    gender: str | None = None
    birth_date: str | None = None
    identifier: list[_BannerIdentifier] = []

    def full_name(self) -> str:
        name = min(self.name, key=_BannerName.rank, default=_BannerName())
        return name.text or " ".join(filter(None, [*name.given, name.family]))

    def details(self) -> list[str]:
        born = (self.birth_date or "")[:10]
        details = [f"born {readable(born)}"] if parse_when(born) else []
        return [*details, self.gender] if self.gender else details

    def record_number(self) -> str:
        in_use = {
            i.label(): i.value for i in reversed(self.identifier) if i.value and i.use != "old"
        }
        return next((in_use[label] for label in _MRN_LABELS if label in in_use), "")


_decode = msgspec.json.Decoder(NamedPatient).decode


class Identity(NamedTuple):
    """All of it is chart text."""

    name: str
    details: list[str]
    record_number: str


class Banner(NamedTuple):
    name: str
    details: list[str]
    title: str
    """How a browser's tab names the patient."""


def read_patient(client: Client, patient_id: str) -> NamedPatient:
    """Raises FetchError if the Patient cannot be read."""
    patient = decoded(_decode, client.read_whole("Patient", patient_id))
    if patient is None or patient.id != patient_id:
        raise FetchError("the answer is not the Patient that was asked for")
    return patient


def read_identity(client: Client, patient_id: str) -> Identity:
    """Raises FetchError if the Patient cannot be read."""
    patient = read_patient(client, patient_id)
    name = quote(patient.full_name()) or _NO_NAME
    return Identity(name, list(map(quote, patient.details())), quote(patient.record_number()))


def read_banner(client: Client, patient_id: str) -> Banner:
    """Fetches who the patient is. If that fails, the banner says so and the page still shows.

    The EHR's own id is shown only when nothing else tells this patient from another.
    """
    by_id = f"EHR id {patient_id}"
    try:
        name, details, number = read_identity(client, patient_id)
    except FetchError:
        return Banner("The patient's name could not be read", [by_id], by_id)
    numbers = [f"MRN {number}"] if number else [by_id] if name == _NO_NAME else []
    return Banner(name, [*details, *numbers], ", ".join([name, *numbers]))
