"""Who the patient is, for the top of the page."""

from typing import NamedTuple
from urllib.parse import quote as quote_url

import msgspec
from msgspec import Struct

from cds.assessment.describing import quote
from cds.chart.times import parse_when, readable
from cds.fhir.client import Client
from cds.fhir.http import FetchError


class _Name(Struct):
    use: str | None = None
    text: str | None = None
    family: str | None = None
    given: list[str | None] = []


class _Coding(Struct):
    code: str | None = None


class _Kind(Struct):
    coding: list[_Coding] = []


class _Identifier(Struct):
    value: str | None = None
    type: _Kind | None = None


class _Patient(Struct, rename="camel"):
    id: str
    name: list[_Name] = []
    gender: str | None = None
    birth_date: str | None = None
    identifier: list[_Identifier] = []


class Banner(NamedTuple):
    name: str
    details: list[str]


def read_banner(client: Client, patient_id: str) -> Banner:
    connection, known_as = client.server.connection, f"Patient/{patient_id}"
    url = f"{connection.base}/Patient/{quote_url(patient_id, safe='')}"
    try:
        reply = connection.send("GET", url, client.headers(), client.budget)
        patient = msgspec.json.decode(reply.body, type=_Patient)
    except (FetchError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        patient = None
    if patient is None or patient.id != patient_id:
        return Banner("The patient's name could not be read", [known_as])
    rank = {"official": 0, "usual": 1, "old": 3, "maiden": 3}
    name = min(patient.name, key=lambda n: rank.get(n.use or "", 2), default=_Name())
    written = name.text or " ".join(filter(None, [*name.given, name.family]))
    born = (patient.birth_date or "")[:10]
    details = [f"born {readable(born)}" if parse_when(born) else "", patient.gender or ""]
    details += [
        f"MRN {number.value}"
        for number in patient.identifier
        if number.value and number.type and _Coding("MR") in number.type.coding
    ][:1]
    return Banner(
        quote(written) or "No name recorded", [*map(quote, filter(None, details)), known_as]
    )
