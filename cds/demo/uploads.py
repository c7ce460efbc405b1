"""Turns an uploaded file into resources that the mock EHR can hold beside its own.

The file is read as `cds score` reads it, which decides which versions count and whose each resource
is. What is left to do here is to give everything new ids, and to refuse what a FHIR server cannot
hold, such as a result with no patient. No search would find that, and it could change a tier.
"""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from uuid import uuid4

import msgspec

from cds.chart import resources as fhir
from cds.chart.bundles import Page, read_page
from cds.chart.references import resolve
from cds.chart.resource_types import ITEM_TYPES, RESOURCE_TYPES
from cds.chart.searchsets import is_saved_short, withholds
from cds.core.allowance import current_allowance
from cds.core.errors import UserError
from cds.core.limits import MIB, weight
from cds.demo.fhir_server import FHIR_ID
from cds.demo.resource_store import address, dig, owner
from cds.exports.file_records import fhir_texts, place_of
from cds.exports.people import People
from cds.exports.reader import RefusedFile, read_file
from cds.exports.sources import READ_ERRORS, cause_of, numbered_records, opened, shard_of
from cds.fhir.stories import Json

MAX_MEGABYTES = 20
MAX_BYTES = MAX_MEGABYTES * MIB
TOO_LARGE = f"the file is larger than the limit of {MAX_MEGABYTES} MB"
_DEEPEST = 60


class Upload(NamedTuple):
    resources: list[Json]
    patients: list[str]
    strangers: int
    """How many resources were left out, because their patient is not in the file."""


class _Uploaded(NamedTuple):
    """A resource in full, which the mock EHR serves, beside the reader's view of it."""

    resource: Json
    decoded: fhir.Known | None
    """None for a type that no chart reads."""
    page: Page


def read_upload(content: bytes, prefix: str) -> Upload:
    """Every id and reference gains `prefix`, so nothing can join or replace another record."""
    text = _unzipped(content)
    pages = _pages_in(text)
    people = People(pages)
    uploaded = list(_latest_resources(text, pages, people))
    if not people.patients:
        raise UserError("it holds no Patient resource")

    held: dict[str, Json] = {}
    for found in uploaded:
        original = _with_id_and_subject(found, people)
        resource = _Renamer(prefix).renamed(original, people.aliases_for(found.page))
        if held.setdefault(address(resource), resource) != resource:
            raise UserError(f"it holds two different versions of {address(original)}; keep one")
    kept = [resource for resource in held.values() if not _is_stranger(resource, held)]
    patients = [resource["id"] for resource in kept if resource["resourceType"] == "Patient"]
    return Upload(kept, patients, len(held) - len(kept))


def _unzipped(content: bytes) -> bytes:
    """The file's text, once it is known to be within the limits on size and memory."""
    try:
        with opened(shard_of(content, "")) as file:
            text = file.read(MAX_BYTES + 1)
        if max(len(content), len(text)) > MAX_BYTES:
            raise UserError(TOO_LARGE)
        # The mock EHR keeps plain objects, and a renamed copy of them.
        current_allowance().take(2 * weight(text), may_wait=lambda: False)
    except READ_ERRORS as error:
        raise UserError(cause_of(error)) from None
    return text


def _pages_in(text: bytes) -> list[Page]:
    """Refuses a file that is known to be incomplete, which the mock EHR would serve as whole."""
    try:
        pages, notes, gaps = read_file(text)
    except RefusedFile as error:
        line = place_of(error.gap).first
        raise UserError(f"line {line}: {error.gap.text}" if line else error.gap.text) from None
    if notes:
        raise UserError("it holds an export's manifest or log; upload only the records")
    if any("next" in page.links or is_saved_short([page]) for page in pages):
        raise UserError("it is one page of a longer search; put every page's entries in one Bundle")
    issues = [issue for page in pages for issue in page.issues]
    if any(gap.is_anyones for gap in gaps) or any(map(withholds, issues)):
        raise UserError("it holds a server's warning that records were withheld")
    return pages


def _latest_resources(text: bytes, pages: list[Page], people: People) -> Iterator[_Uploaded]:
    """The JSON of each resource that is neither deleted nor superseded.

    A page lists its resources and its gaps in the order of their entries, and so can be walked in
    step with its JSON.
    """
    latest = {id(resource) for page in people.pages for resource in page.contents()}
    records = numbered_records(shard_of(text, ""))
    documents = (document for _, record in records for document in fhir_texts(record))
    for document, page in zip(documents, pages, strict=True):
        resources, gaps = iter(page.resources), iter(page.gaps)
        for number, entry in enumerate(_bundle_entries(_parsed(document)), start=1):
            alone = read_page(msgspec.json.encode({"resourceType": "Bundle", "entry": [entry]}))
            if alone.gaps:
                gap = next(gaps)
                if gap.remains is None or id(gap.remains) in latest:
                    raise UserError(f"{_describe(entry, number)} cannot be read: {gap.text}")
            elif alone.resources:
                if id(decoded := next(resources)) in latest:
                    yield _Uploaded(entry["resource"], decoded, page)
            elif _is_of_another_type(entry, alone):
                yield _Uploaded(entry["resource"], None, page)


def _describe(entry: Any, number: int) -> str:
    name = dig(entry, "resource", "id")
    return f"entry {number} (id {name})" if name else f"entry {number}"


def _is_of_another_type(entry: Any, alone: Page) -> bool:
    """Whether an entry holds a resource that no chart reads, such as a Practitioner."""
    kind = dig(entry, "resource", "resourceType")
    return bool(kind) and kind not in RESOURCE_TYPES and not alone.deletions


def _parsed(document: bytes) -> Any:
    try:
        return msgspec.json.decode(document)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"not valid JSON: {error}") from None


def _bundle_entries(document: Json) -> Iterator[Any]:
    """The entries of a Bundle and of the Bundles in it. Any other resource is one entry."""
    if "resourceType" not in document:  # It is a prefetched value in its wrapper.
        yield from _bundle_entries(document["resource"])
    elif document["resourceType"] != "Bundle":
        yield {"resource": document}
    else:
        for entry in document.get("entry") or ():
            inner = entry.get("resource") if isinstance(entry, dict) else None
            if isinstance(inner, dict) and inner.get("resourceType") == "Bundle":
                yield from _bundle_entries(inner)
            else:
                yield entry


def _with_id_and_subject(found: _Uploaded, people: People) -> Json:
    """Writes into the JSON the id and the patient that the reader worked out."""
    resource, decoded = found.resource, found.decoded
    own_id = decoded.id if decoded else resource.get("id")
    completed: Json = resource | {"id": str(own_id or uuid4())}
    if decoded and resource["resourceType"] in ITEM_TYPES:
        if not (subject := people.owner_of(decoded)):
            raise UserError(f"the subject of {address(completed)} names no Patient in the file")
        completed["subject"] = resource["subject"] | {"reference": subject}
    return completed


def _is_stranger(resource: Json, held: dict[str, Json]) -> bool:
    whose = owner(resource) or ""
    return whose.startswith("Patient/") and whose not in held


class _Renamer(NamedTuple):
    prefix: str

    def renamed(self, resource: Json, aliases: Mapping[str, str]) -> Json:
        """A copy with a new id, in which each reference is a new `Type/id`."""
        copy: Json = self._copy(resource, aliases, depth=0)
        return copy | {"id": self._id(resource["id"])}

    def _id(self, original: str) -> str:
        if FHIR_ID.fullmatch(self.prefix + original):
            return self.prefix + original
        return self.prefix + hashlib.sha256(original.encode()).hexdigest()[:32]

    def _copy(self, element: Any, aliases: Mapping[str, str], depth: int) -> Any:
        if depth > _DEEPEST:
            raise UserError("it is nested too deeply")
        if isinstance(element, list):
            return [self._copy(part, aliases, depth + 1) for part in element]
        if not isinstance(element, dict):
            return element
        copy = {name: self._copy(value, aliases, depth + 1) for name, value in element.items()}
        for name in ("reference", "url"):
            text = copy.get(name)
            target = resolve(fhir.Reference(text), aliases) if isinstance(text, str) else None
            # An attachment points to its Binary by `url`. Any other URL is not a reference.
            if target and (name == "reference" or target.startswith("Binary/")):
                kind, _, original = target.partition("/")
                copy[name] = f"{kind}/{self._id(original)}"
        return copy
