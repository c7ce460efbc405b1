"""Decodes one FHIR JSON document, which is a Bundle or a single resource, into a `Page`.

Each Bundle entry succeeds or fails on its own. One that cannot be decoded becomes a gap, and the
rest are still read. Resources of types that are not in `RESOURCE_TYPES` are passed over,
except that notes and Binaries are set aside undecoded.
"""

import re
import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Raw, ValidationError
from msgspec.json import Decoder

from cds.chart.gaps import Gap
from cds.chart.resource_types import RESOURCE_TYPES
from cds.chart.resources import ABSENT, Element, Issue, Known, OperationOutcome, Patient
from cds.chart.surrogates import decode_mending
from cds.core.limits import MIB, weight

T = TypeVar("T")
MODIFIER = "modifierExtension"
SET_ASIDE_TYPES = ("DocumentReference", "Binary")
_LOWER_CASE_TYPES = {name.lower() for name in (*RESOURCE_TYPES, "Bundle")}
_TYPE_NAME = re.compile("[A-Z][A-Za-z]+")
_MAX_NESTED_BUNDLES = 4
_HEAVIEST_SALVAGED = 16 * MIB
_NOT_MATCHES = ("include", "outcome")
_MALFORMED = (msgspec.DecodeError, UnicodeDecodeError)


class NotFhir(Exception):
    """The document as a whole cannot be read. The message never quotes it."""


class TooMany(NotFhir):
    """The Bundle has more entries than the caller allows."""


class Deletion(NamedTuple):
    """A Bundle entry which says that a resource is gone, as in a history or an export."""

    url: str
    version: str | None
    at: str | None


class SetAside(NamedTuple):
    """A note or a Binary, which may be large and which no assessment reads."""

    resource_type: str
    id: str | None
    full_url: str | None
    json: bytes | Raw


@dataclass(slots=True)
class Page:
    """All that one document holds. A search's answer may have several pages."""

    resource_type: str
    resources: list[Known] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    """One for each Bundle entry that could not be decoded in full."""
    issues: list[Issue] = field(default_factory=list)
    """What the server reported in OperationOutcomes."""
    aliases: dict[str, str] = field(default_factory=dict)
    """The `Type/id` that each `urn:` full URL stands for."""
    links: dict[str, str] = field(default_factory=dict)
    size: int = 0
    """How many Bundle entries it has, not counting OperationOutcomes."""
    total: int | None = None
    deletions: list[Deletion] = field(default_factory=list)
    included: list[Known] = field(default_factory=list)
    """Those of its contents that a search sent beside its matches, which `total` leaves out."""
    search_gaps: list[Gap] = field(default_factory=list)
    """Our own reasons to think that the search missed something, each as a whole sentence."""
    set_aside: list[SetAside] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        has_gaps = self.gaps or self.search_gaps or self.issues
        return not (self.resources or has_gaps or self.deletions or self.aliases)

    @property
    def failed(self) -> bool:
        """Whether the server says that it could not do what was asked."""
        errors = any((issue.severity or "").lower() in ("error", "fatal") for issue in self.issues)
        return errors or self.resource_type == "OperationOutcome"

    def contents(self) -> list[Known]:
        """Its resources, and what remains of those that could be read only in part."""
        return [*self.resources, *(gap.remains for gap in self.gaps if gap.remains)]

    def patients(self) -> list[Patient]:
        return [resource for resource in self.contents() if type(resource) is Patient]

    def without(self, dropped: Collection[int]) -> "Page":
        """A copy without some contents. They are given by `id()`, as versions share a FHIR id."""
        return replace(
            self,
            resources=[resource for resource in self.resources if id(resource) not in dropped],
            gaps=[gap for gap in self.gaps if id(gap.remains) not in dropped],
        )


class _TypeAndId(Element):
    resource_type: str | None = None
    id: Any = None


class _EntrySearch(Element):
    mode: str | None = None


class _EntryRequest(Element):
    method: str = ""
    url: str = ""


class _SoundEntry(Element, Generic[T]):
    resource: T
    full_url: str | None = None
    request: Raw = ABSENT
    search: _EntrySearch | None = None


class _LooseEntry(Element):
    """A Bundle entry whose fields may have any shape."""

    resource: Raw = ABSENT
    full_url: Any = None
    request: Raw = ABSENT
    response: Any = None
    hook: Raw = ABSENT
    search: Any = None


class _BundleLink(Element):
    relation: str = ""
    url: str = ""


class _Bundle(Element, Generic[T]):
    resource_type: str | None = None
    total: int | str | None = None
    link: list[_BundleLink] | None = None
    entry: list[T] | None = None


_AnyKnown: Any = reduce(or_, (kind.struct for kind in RESOURCE_TYPES.values()))
_known: Callable[[bytes | Raw], Known] = Decoder(_AnyKnown).decode
_sound_bundle = Decoder(_Bundle[_SoundEntry[_AnyKnown]]).decode
_loose_bundle = Decoder(_Bundle[Raw]).decode
_loose_entry = Decoder(_LooseEntry).decode
_request = Decoder(_EntryRequest).decode
_type_and_id = Decoder(_TypeAndId).decode
_fields = Decoder(dict[str, Raw]).decode
_raw_list = Decoder(list[Raw]).decode


def read_page(document: bytes | Raw, most_entries: int = sys.maxsize) -> Page:
    """Raises `NotFhir` if the document is neither a Bundle nor a resource."""
    try:
        return decode_mending(lambda json: _read(json, most_entries, depth=0), document)
    except ValidationError as error:
        raise NotFhir(f"not a FHIR resource: {error}") from error
    except _MALFORMED as error:
        raise NotFhir(f"not valid JSON: {error}") from error
    except RecursionError as error:
        raise NotFhir("nested too deeply") from error


def decoded(decode: Callable[[bytes | Raw], T], raw: bytes | Raw) -> T | None:
    """Decodes a field that was left as raw JSON. Returns None if it is malformed."""
    try:
        return decode_mending(decode, raw)
    except (*_MALFORMED, RecursionError):
        return None


def contained(resources: Raw) -> Page:
    """Decodes a resource's `contained` list. `aliases` then gives each `#id` its `Type/id`."""
    page = Page("Bundle")
    for raw in decoded(_raw_list, resources) or ():
        header = decoded(_type_and_id, raw)
        if header and header.resource_type != "Bundle":
            name = str(header.id).lstrip("#")
            page.aliases[f"#{name}"] = f"{header.resource_type}/{name}"
            decoded(lambda raw: _add_raw(page, raw, None, sys.maxsize, depth=0), raw)
    return page


def _read(document: bytes | Raw, most: int, depth: int) -> Page:
    if depth > _MAX_NESTED_BUNDLES:
        raise RecursionError
    bundle = _as_bundle(document)
    if bundle.resource_type is None:
        return _read(_unwrapped(document), most, depth + 1)
    if bundle.resource_type != "Bundle":
        page = Page(bundle.resource_type, size=1)
        _add_raw(page, document, None, most, depth)
        return page
    entries = bundle.entry or []
    if len(entries) > most:
        raise TooMany("it has too many entries")
    total = str(bundle.total)
    page = Page("Bundle", size=len(entries), total=int(total[:18]) if total.isdecimal() else None)
    page.links = {link.relation.lower(): link.url for link in bundle.link or ()}
    if entries and isinstance(entries[0], _SoundEntry):
        _add_entries(page, entries)
    else:
        for entry in entries:
            _add_loose_entry(page, entry, most, depth)
    return page


def _as_bundle(document: bytes | Raw) -> _Bundle[Any]:
    """Decodes every entry in one pass if it can, as it nearly always can. Else they stay raw."""
    try:
        return _sound_bundle(document)
    except _MALFORMED:
        pass
    try:
        return _loose_bundle(document)
    except ValidationError:
        # Some other resources have a `total`, `link` or `entry` of another shape.
        resource_type = _type_and_id(document).resource_type
        if resource_type == "Bundle":
            raise
        return _Bundle(resource_type)


def _unwrapped(document: bytes | Raw) -> Raw:
    """The resource inside `{response, resource}`, as early CDS Hooks clients send a prefetch."""
    wrapper = _loose_entry(document)
    if wrapper.hook != ABSENT:
        raise NotFhir("not a FHIR resource: it is a CDS Hooks request")
    status = wrapper.response.get("status", 200) if isinstance(wrapper.response, dict) else 200
    if wrapper.resource == ABSENT or not str(status).startswith("2"):
        raise NotFhir("not a FHIR resource: it has no resourceType")
    return wrapper.resource


def _add_entries(page: Page, entries: Iterable[_SoundEntry[Known]]) -> None:
    """Every decoded resource joins a page here. The loop runs thousands of times in one call."""
    for entry in entries:
        resource, url = entry.resource, entry.full_url
        if entry.request is not ABSENT and _add_deletion(page, entry.request, None):
            continue
        if entry.search and entry.search.mode in _NOT_MATCHES:
            page.included.append(resource)
        if type(resource) is OperationOutcome:
            page.issues += resource.issue
            page.size -= 1
            continue
        if url is not None and (not resource.id or url.startswith("urn:")):
            _name(page, resource, url)
        if resource.is_modified():
            text = f"it has a {MODIFIER}, which may change its meaning"
            page.gaps.append(Gap(text, remains=resource, fields=frozenset([MODIFIER])))
        else:
            page.resources.append(resource)


def _add_loose_entry(page: Page, raw: Raw, most: int, depth: int) -> None:
    resources_before, gaps_before = len(page.resources), len(page.gaps)
    try:
        entry = _loose_entry(raw)
        if entry.request != ABSENT and _add_deletion(page, entry.request, entry.response):
            return
        if entry.resource != ABSENT:
            url = entry.full_url if isinstance(entry.full_url, str) else None
            _add_raw(page, entry.resource, url, most, depth)
        elif entry.request == ABSENT:
            page.gaps.append(Gap("it holds no resource"))
    except _MALFORMED:
        page.gaps.append(Gap("it is not a FHIR resource"))
        return
    if isinstance(entry.search, dict) and entry.search.get("mode") in _NOT_MATCHES:
        added = Page("Bundle", page.resources[resources_before:], page.gaps[gaps_before:])
        page.included += added.contents()


def _add_deletion(page: Page, raw_request: Raw, response: object) -> bool:
    """Returns False, and adds nothing, if the entry's request is not a deletion."""
    request = decoded(_request, raw_request)
    if request is None or request.method.upper() != "DELETE":
        return False
    path, is_search, _ = request.url.partition("?")
    if not is_search:
        told = response if isinstance(response, dict) else {}
        version, at = (str(told.get(name, "")) or None for name in ("etag", "lastModified"))
        page.deletions.append(Deletion(path, version and version.strip('W/"'), at))
    elif path.rpartition("/")[2] in RESOURCE_TYPES:
        page.gaps.append(Gap("it deletes whatever a search finds, which is not known here"))
    return True


def _name(page: Page, resource: Known, full_url: str) -> None:
    """A resource with no id takes one from its full URL. A `urn:` becomes an alias for it."""
    resource.id = resource.id or full_url.replace(":", "/").rpartition("/")[2]
    if full_url.startswith("urn:"):
        page.aliases[full_url] = f"{type(resource).__name__}/{resource.id}"


def _add_raw(page: Page, raw: bytes | Raw, full_url: str | None, most: int, depth: int) -> None:
    try:
        _add_entries(page, [_SoundEntry(_known(raw), full_url)])
        return
    except _MALFORMED:
        header = _type_and_id(raw)
    name = header.resource_type
    if name in SET_ASIDE_TYPES:
        own_id = None if header.id is None else str(header.id)
        page.set_aside.append(SetAside(name, own_id, full_url, raw))
    if not name:
        page.gaps.append(Gap("it has no resourceType"))
    elif name == "Bundle":
        _add_inner_page(page, _read(raw, most - page.size, depth + 1))
    elif name in RESOURCE_TYPES:
        _add_malformed(page, name, raw, full_url)
    elif name.lower() in _LOWER_CASE_TYPES or not _TYPE_NAME.fullmatch(name):
        page.gaps.append(Gap("its resourceType is misspelt"))
    elif full_url is not None:
        page.aliases[full_url] = f"{name}/{header.id}"


def _add_inner_page(page: Page, inner: Page) -> None:
    page.size += max(inner.size - 1, 0)
    page.resources += inner.resources
    page.gaps += inner.gaps
    page.set_aside += inner.set_aside
    page.included += inner.included
    page.deletions += inner.deletions
    page.issues += inner.issues
    page.aliases |= inner.aliases
    page.links |= inner.links


def _add_malformed(page: Page, resource_type: str, raw: bytes | Raw, full_url: str | None) -> None:
    """Keeps the fields that can be read, since they show whose gap this is and what it hides."""
    # Salvaging makes several copies of the resource.
    if len(raw) > _HEAVIEST_SALVAGED or weight(bytes(raw)) > _HEAVIEST_SALVAGED:
        page.gaps.append(Gap("it is malformed, and too large to be read in part"))
        return
    remains, malformed = _salvage(resource_type, raw)
    if not malformed:
        _add_entries(page, [_SoundEntry(remains, full_url)])
        return
    if full_url is not None:
        _name(page, remains, full_url)
    text = f"its {' and '.join(malformed)} is malformed"
    fields = [*malformed, MODIFIER] if remains.is_modified() else malformed
    page.gaps.append(Gap(text, remains=remains, fields=frozenset(fields)))


def _salvage(resource_type: str, raw: bytes | Raw) -> tuple[Known, list[str]]:
    """The resource without its malformed fields, and their names. A null counts as absent."""
    tag = {"resourceType": resource_type}
    sound, malformed = {}, []

    def fits(name: str, value: object) -> bool:
        return decoded(_known, msgspec.json.encode({name: value} | tag)) is not None

    for name, value in _fields(raw).items():
        if value == ABSENT:
            continue
        if fits(name, value):
            sound[name] = value
        elif (bare := decoded(_without_nulls, value)) is not None and fits(name, bare):
            sound[name] = bare
        else:
            malformed.append(name)
    return _known(msgspec.json.encode(sound | tag)), malformed


def _without_nulls(raw: bytes | Raw) -> Any:
    def strip(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: strip(inner) for name, inner in value.items() if inner is not None}
        return list(map(strip, value)) if isinstance(value, list) else value

    return strip(msgspec.json.decode(raw))
