"""Who a page is about: the patient's name, birth date and record number."""

from typing import NamedTuple
from urllib.parse import quote as quote_url

import msgspec
from msgspec import Struct

from cds.chart.dates import parse_when, readable
from cds.fhir.client import Client
from cds.fhir.http import FetchError
from cds.models.phrases import quote

# Which of a patient's names to show, the lowest first. Any other use ranks 2.
_NAME_RANKS = {"official": 0, "usual": 1, "old": 3, "maiden": 3}


class _BannerName(Struct):
    use: str | None = None
    text: str | None = None
    family: str | None = None
    given: list[str | None] = []


class _IdentifierCode(Struct):
    code: str | None = None


class _IdentifierType(Struct):
    coding: list[_IdentifierCode] = []


class _BannerIdentifier(Struct):
    value: str | None = None
    type: _IdentifierType | None = None

    def is_record_number(self) -> bool:
        return bool(self.value and self.type and _IdentifierCode("MR") in self.type.coding)


class _BannerPatient(Struct, rename="camel"):
    """The parts of a Patient resource by which a clinician checks whose page this is."""

    id: str
    name: list[_BannerName] = []
    gender: str | None = None
    birth_date: str | None = None
    identifier: list[_BannerIdentifier] = []

    def full_name(self) -> str:
        name = min(self.name, key=lambda n: _NAME_RANKS.get(n.use or "", 2), default=_BannerName())
        return name.text or " ".join(filter(None, [*name.given, name.family]))

    def details(self) -> list[str]:
        details, born = [], (self.birth_date or "")[:10]
        if parse_when(born):
            details.append(f"born {readable(born)}")
        if self.gender:
            details.append(self.gender)
        if number := next((i.value for i in self.identifier if i.is_record_number()), None):
            details.append(f"MRN {number}")
        return details


class Banner(NamedTuple):
    name: str
    details: list[str]


def read_banner(client: Client, patient_id: str) -> Banner:
    """Fetches who the patient is. If that fails, the banner says so and the page still shows."""
    reference = f"Patient/{patient_id}"
    try:
        reply = client.send("GET", f"Patient/{quote_url(patient_id, safe='')}")
        patient = msgspec.json.decode(reply.body, type=_BannerPatient)
    except (FetchError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        patient = None
    if patient is None or patient.id != patient_id:
        return Banner("The patient's name could not be read", [reference])
    name = quote(patient.full_name()) or "No name recorded"
    return Banner(name, [*map(quote, patient.details()), reference])
