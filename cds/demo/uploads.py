"""Turns an uploaded Bundle into resources that the mock EHR can hold beside its own.

Whatever a search would silently miss is refused here, since it could change a tier.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote
from uuid import uuid4

import msgspec

from cds.chart.matches import is_saved_short
from cds.chart.pages import NotFhir, read_page
from cds.chart.references import relative
from cds.chart.story import Json
from cds.core.allowance import current_allowance
from cds.core.errors import UserError
from cds.core.limits import TooLarge, weight
from cds.demo.elements import address, dig, each, owner
from cds.demo.fhir_server import FHIR_ID
from cds.terminology.index import RESOURCE_TYPES

MAX_MEGABYTES = 20
MAX_BYTES = MAX_MEGABYTES * 2**20
TOO_LARGE = f"the file is larger than the limit of {MAX_MEGABYTES} MB"
_DEEPEST = 60
_SEARCHED_BY_PATIENT = {kind for kinds in RESOURCE_TYPES.values() for kind in kinds}
_LITERAL = re.compile(r"[A-Z][A-Za-z]+/[^?]+")


class Upload(NamedTuple):
    resources: list[Json]
    patients: list[str]
    strangers: int
    """How many resources were left out, as being about a patient who is not in the file."""


class _Entry(NamedTuple):
    resource: Json
    full_url: str


def read_upload(content: bytes, prefix: str) -> Upload:
    """Every id and reference gains `prefix`, so nothing can join or replace another record."""
    entries = list(_entries(_document(content)))
    if not any(entry.resource["resourceType"] == "Patient" for entry in entries):
        raise UserError("it holds no Patient resource")
    renamer = _Renamer(entries, prefix)
    held: dict[str, Json] = {}
    for original, _ in entries:
        resource = renamer.renamed(original)
        if held.setdefault(address(resource), resource) != resource:
            raise UserError(f"it holds two different versions of {address(original)}; keep one")
        is_placed = _LITERAL.fullmatch(owner(resource) or "")
        if resource["resourceType"] in _SEARCHED_BY_PATIENT and not is_placed:
            raise UserError(f"the subject of {address(original)} names no Patient in the file")
    kept = [r for r in held.values() if not _is_stranger(r, held)]
    patients = [r["id"] for r in kept if r["resourceType"] == "Patient"]
    return Upload(kept, patients, len(held) - len(kept))


def _is_stranger(resource: Json, held: dict[str, Json]) -> bool:
    whose = owner(resource) or ""
    return whose.startswith("Patient/") and whose not in held


def _document(content: bytes) -> Any:
    if len(content) > MAX_BYTES:
        raise UserError(TOO_LARGE)
    try:
        # The mock EHR keeps plain objects, and a renamed copy of them.
        current_allowance().take(2 * weight(content), may_wait=lambda: False)
    except TooLarge as error:
        raise UserError(str(error)) from None
    try:
        text = content.decode("utf-8-sig").strip()
    except UnicodeDecodeError as error:
        raise UserError(
            f"it is not UTF-8 text (byte {error.start}); unpack it, or save it as UTF-8"
        ) from None
    if not text:
        raise UserError("it is empty")
    if text.startswith("<"):
        raise UserError("it is XML or HTML; only FHIR JSON is read")
    try:
        page, document = read_page(text.encode()), msgspec.json.decode(text)
    except (NotFhir, msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"{error}. Upload one FHIR Bundle, in JSON") from None
    if page.failed:
        raise UserError("it holds a server's error (an OperationOutcome), not a record")
    if "next" in page.links or is_saved_short([page]):
        raise UserError("it is one page of a longer search; put every page's entries in one Bundle")
    if page.damaged:
        raise UserError(f"{_first_damaged(document)} cannot be read: {page.damaged[0].fault}")
    return document


def _first_damaged(document: Any) -> str:
    entries = document.get("entry")
    for number, entry in enumerate(entries if isinstance(entries, list) else (), 1):
        if read_page(msgspec.json.encode({"resourceType": "Bundle", "entry": [entry]})).damaged:
            named = dig(entry, "resource", "id")
            return f"entry {number} (id {named})" if named else f"entry {number}"
    return "it"


def _entries(resource: Any, full_url: Any = None) -> Iterator[_Entry]:
    kind = dig(resource, "resourceType")
    if kind == "Bundle":
        for entry in each(resource, "entry"):
            yield from _entries(entry.get("resource"), entry.get("fullUrl"))
    elif isinstance(kind, str) and kind != "OperationOutcome":
        url = full_url if isinstance(full_url, str) else ""
        named = resource.get("id") or re.split("[/:]", relative(url))[-1] or uuid4()
        yield _Entry(resource | {"id": str(named)}, url)


class _Renamer:
    def __init__(self, entries: list[_Entry], prefix: str) -> None:
        self._prefix = prefix
        self._targets: dict[str, set[str]] = {}
        """For each name that a reference may use, the resources that go by it."""
        for resource, full_url in entries:
            kind, own_id = resource["resourceType"], resource["id"]
            names = [full_url, *(_by_identifier(kind, i) for i in each(resource, "identifier"))]
            if kind == "Patient":
                names += [own_id, f"urn:uuid:{own_id}"]
            for name in filter(None, names):
                self._targets.setdefault(name, set()).add(address(resource))

    def renamed(self, resource: Json) -> Json:
        subject = resource.get("subject")
        if isinstance(subject, dict) and not subject.get("reference"):
            named = _by_identifier("Patient", subject.get("identifier"))
            resource = resource | {"subject": subject | {"reference": named}}
        copy: Json = self._copy(resource, depth=0)
        return copy | {"id": self._id(resource["id"])}

    def _id(self, original: str) -> str:
        if FHIR_ID.fullmatch(self._prefix + original):
            return self._prefix + original
        return self._prefix + hashlib.sha256(original.encode()).hexdigest()[:32]

    def _reference(self, text: str) -> str:
        targets = self._targets.get(text) or self._targets.get(unquote(text)) or {relative(text)}
        if len(targets) > 1:
            raise UserError(f"the reference {text} could mean {' or '.join(sorted(targets)[:2])}")
        (target,) = targets
        if not _LITERAL.fullmatch(target):
            return text
        kind, _, original = target.partition("/")
        return f"{kind}/{self._id(original)}"

    def _copy(self, element: Any, depth: int) -> Any:
        if depth > _DEEPEST:
            raise UserError("it is nested too deeply")
        if isinstance(element, list):
            return [self._copy(item, depth + 1) for item in element]
        if not isinstance(element, dict):
            return element
        copy = {name: self._copy(value, depth + 1) for name, value in element.items()}
        if isinstance(copy.get("reference"), str):
            copy["reference"] = self._reference(copy["reference"])
        return copy


def _by_identifier(kind: str, identifier: Any) -> str:
    return f"{kind}?identifier={dig(identifier, 'system')}|{dig(identifier, 'value')}"
