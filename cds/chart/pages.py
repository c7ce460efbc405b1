"""Decodes one FHIR JSON document, a Bundle or a single resource, each entry failing on its own."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar, get_args

import msgspec
from msgspec import Raw, ValidationError
from msgspec.json import Decoder

from cds.chart.resources import (
    ABSENT,
    Element,
    Issue,
    Known,
    Observation,
    OperationOutcome,
    Patient,
    is_modified,
)
from cds.core.limits import MIB, weight

T = TypeVar("T")
_TYPES: dict[str, type[Known]] = {kind.__name__: kind for kind in get_args(Known)}
_FOLDED_TYPES = {name.lower() for name in (*_TYPES, "Bundle")}
_TYPE_NAME = re.compile("[A-Z][A-Za-z]+")
_MAX_NESTED_BUNDLES = 4
_HEAVIEST_SALVAGED = 16 * MIB
_NOT_MATCHES = ("include", "outcome")
MODIFIER = "modifierExtension"
_MALFORMED = (msgspec.DecodeError, UnicodeDecodeError)


class NotFhir(Exception):
    """The document as a whole cannot be read. The message never quotes it."""


class TooMany(NotFhir):
    """The Bundle has more entries than its reader allows."""


@dataclass(slots=True)
class Damaged:
    """An entry that could not be decoded, and whatever is left of it without its bad fields."""

    fault: str
    remains: Known | None = None
    fields: frozenset[str] = frozenset()


class Deletion(NamedTuple):
    """A Bundle's word that a resource is gone, as in a history or an export's `deleted` files."""

    url: str
    version: str | None
    at: str | None


@dataclass(slots=True)
class Page:
    resource_type: str
    resources: list[Known] = field(default_factory=list)
    damaged: list[Damaged] = field(default_factory=list)
    issues: list[Issue] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)
    """`urn:` full URLs, and the `Type/id` that each stands for."""
    links: dict[str, str] = field(default_factory=dict)
    size: int = 0
    """How many entries it has, OperationOutcomes aside."""
    total: int | None = None
    deletions: list[Deletion] = field(default_factory=list)
    included: list[Known] = field(default_factory=list)
    """Those of its contents that a search sent beside its matches, which `total` leaves out."""

    @property
    def is_empty(self) -> bool:
        return not (self.resources or self.damaged or self.issues or self.deletions or self.aliases)

    def contents(self) -> list[Known]:
        """Its resources, and what is left of the damaged ones."""
        return [*self.resources, *(entry.remains for entry in self.damaged if entry.remains)]

    def patients(self) -> list[Patient]:
        return [resource for resource in self.contents() if type(resource) is Patient]

    @property
    def failed(self) -> bool:
        """Whether the server says that it could not do what was asked."""
        errors = any((issue.severity or "").lower() in ("error", "fatal") for issue in self.issues)
        return errors or self.resource_type == "OperationOutcome"


class _Header(Element):
    resource_type: str | None = None
    id: Any = None


class _Search(Element):
    mode: str | None = None


class _Entry(Element, Generic[T]):
    resource: T
    full_url: str | None = None
    request: Raw = ABSENT
    search: _Search | None = None


class _Request(Element):
    method: str = ""
    url: str = ""


class _Link(Element):
    relation: str = ""
    url: str = ""


class _Bundle(Element, Generic[T]):
    resource_type: str | None = None
    total: int | str | None = None
    link: list[_Link] | None = None
    entry: list[T] | None = None


class _LooseEntry(Element):
    resource: Raw = ABSENT
    full_url: Any = None
    request: Raw = ABSENT
    response: Any = None
    hook: Raw = ABSENT
    search: Any = None


_whole_bundle = Decoder(_Bundle[_Entry[Known]]).decode
_loose_bundle = Decoder(_Bundle[Raw]).decode
_loose_entry = Decoder(_LooseEntry).decode
_request = Decoder(_Request).decode
_header = Decoder(_Header).decode
_known = Decoder(Known).decode
_fields = Decoder(dict[str, Raw]).decode
_items = Decoder(list[Raw]).decode


def read_page(document: bytes | Raw, most_entries: int = sys.maxsize) -> Page:
    try:
        return _read(document, most_entries, depth=0)
    except ValidationError as error:
        raise NotFhir(f"not a FHIR resource: {error}") from error
    except _MALFORMED as error:
        raise NotFhir(f"not valid JSON: {error}") from error
    except RecursionError as error:
        raise NotFhir("nested too deeply") from error


def _read(document: bytes | Raw, most: int, depth: int) -> Page:
    if depth > _MAX_NESTED_BUNDLES:
        raise RecursionError
    # A search's answer nearly always decodes in one pass; other Bundles go entry by entry.
    bundle: _Bundle[Any]
    try:
        bundle = _whole_bundle(document)
    except _MALFORMED:
        try:
            bundle = _loose_bundle(document)
        except ValidationError:
            # Other resources have a `total`, `link` or `entry` of another shape.
            bundle = _Bundle(_header(document).resource_type)
            if bundle.resource_type == "Bundle":
                raise
    if bundle.resource_type is None:
        return _unwrap(document, most, depth)
    page = Page(bundle.resource_type)
    if bundle.resource_type != "Bundle":
        page.size = 1
        _add_raw(page, document, None, most, depth)
        return page
    page.size = len(bundle.entry or ())
    if page.size > most:
        raise TooMany("it has too many entries")
    total = str(bundle.total)
    page.total = int(total[:18]) if total.isdecimal() else None
    page.links = {link.relation.lower(): link.url for link in bundle.link or ()}
    for entry in bundle.entry or ():
        if isinstance(entry, _Entry):
            resource, url = entry.resource, entry.full_url
            if entry.request is not ABSENT and _add_deletion(page, entry.request, None):
                continue
            if entry.search and entry.search.mode in _NOT_MATCHES:
                page.included.append(resource)
            if (
                type(resource) is Observation
                and resource.id
                and not (resource.modifier_extension or resource.component)
                and not (url and url[:4] == "urn:")
            ):
                page.resources.append(resource)  # nearly all are these, and need nothing more
            else:
                _add(page, resource, url)
            continue
        try:
            loose = _loose_entry(entry)
            if loose.request != ABSENT and _add_deletion(page, loose.request, loose.response):
                continue
            if loose.resource != ABSENT:
                sound, damaged = len(page.resources), len(page.damaged)
                _add_raw(page, loose.resource, loose.full_url, most, depth)
                if isinstance(loose.search, dict) and loose.search.get("mode") in _NOT_MATCHES:
                    added = Page("Bundle", page.resources[sound:], page.damaged[damaged:])
                    page.included += added.contents()
            elif loose.request == ABSENT:
                page.damaged.append(Damaged("it holds no resource"))
        except _MALFORMED:
            page.damaged.append(Damaged("it is not a FHIR resource"))
    return page


def _add_deletion(page: Page, raw_request: Raw, response: object) -> bool:
    """False if the entry's request is anything but a deletion."""
    request = decoded(_request, raw_request)
    if request is None or request.method.upper() != "DELETE":
        return False
    path, is_search, _ = request.url.partition("?")
    if not is_search:
        told = response if isinstance(response, dict) else {}
        version, at = (str(told.get(name, "")) or None for name in ("etag", "lastModified"))
        page.deletions.append(Deletion(path, version and version.strip('W/"'), at))
    elif path.rpartition("/")[2] in _TYPES:
        page.damaged.append(Damaged("it deletes whatever a search finds, which is not known here"))
    return True


def _unwrap(document: bytes | Raw, most: int, depth: int) -> Page:
    """Early CDS Hooks clients wrap each prefetched value as `{response, resource}`."""
    wrapper = _loose_entry(document)
    if wrapper.hook != ABSENT:
        raise NotFhir("not a FHIR resource: it is a CDS Hooks request")
    status = wrapper.response.get("status", 200) if isinstance(wrapper.response, dict) else 200
    if wrapper.resource == ABSENT or not str(status).startswith("2"):
        raise NotFhir("not a FHIR resource: it has no resourceType")
    return _read(wrapper.resource, most, depth + 1)


def _name(page: Page, resource: Known, full_url: object) -> None:
    if isinstance(full_url, str):
        resource.id = resource.id or full_url.replace(":", "/").rpartition("/")[2]
        if full_url.startswith("urn:"):
            page.aliases[full_url] = f"{type(resource).__name__}/{resource.id}"


def _add(page: Page, resource: Known, full_url: object) -> None:
    if isinstance(resource, OperationOutcome):
        page.issues += resource.issue
        page.size -= 1
        return
    _name(page, resource, full_url)
    if is_modified(resource):
        fault = f"it has a {MODIFIER}, which may change its meaning"
        page.damaged.append(Damaged(fault, resource, frozenset([MODIFIER])))
    else:
        page.resources.append(resource)


def _add_raw(page: Page, raw: bytes | Raw, full_url: object, most: int, depth: int) -> None:
    try:
        return _add(page, _known(raw), full_url)
    except _MALFORMED:
        header = _header(raw)
    if not header.resource_type:
        page.damaged.append(Damaged("it has no resourceType"))
    elif header.resource_type == "Bundle":
        inner = _read(raw, most - page.size, depth + 1)
        page.size += max(inner.size - 1, 0)
        page.resources += inner.resources
        page.damaged += inner.damaged
        page.included += inner.included
        page.deletions += inner.deletions
        page.issues += inner.issues
        page.aliases |= inner.aliases
        page.links |= inner.links
    elif header.resource_type in _TYPES and not _can_salvage(raw):
        page.damaged.append(Damaged("it is malformed, and too large to be read in part"))
    elif header.resource_type in _TYPES:
        remains, bad = _salvage(header.resource_type, raw)
        if bad:
            _name(page, remains, full_url)
            fault = f"its {' and '.join(bad)} is malformed"
            modifier = [MODIFIER] if is_modified(remains) else []
            page.damaged.append(Damaged(fault, remains, frozenset(bad + modifier)))
        else:
            _add(page, remains, full_url)
    elif header.resource_type.lower() in _FOLDED_TYPES or not _TYPE_NAME.fullmatch(
        header.resource_type
    ):
        page.damaged.append(Damaged("its resourceType is misspelt"))
    elif isinstance(full_url, str):
        page.aliases[full_url] = f"{header.resource_type}/{header.id}"
    return None


def _can_salvage(raw: bytes | Raw) -> bool:
    """Salvaging makes several copies of a resource."""
    return len(raw) <= _HEAVIEST_SALVAGED and weight(bytes(raw)) <= _HEAVIEST_SALVAGED


def _salvage(resource_type: str, raw: bytes | Raw) -> tuple[Known, list[str]]:
    """The resource without its malformed fields, and their names. A null counts as absent."""
    tag = {"resourceType": resource_type}
    sound, bad = {}, []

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
            bad.append(name)
    return _known(msgspec.json.encode(sound | tag)), bad


def _without_nulls(raw: bytes | Raw) -> Any:
    def strip(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: strip(inner) for name, inner in value.items() if inner is not None}
        return list(map(strip, value)) if isinstance(value, list) else value

    return strip(msgspec.json.decode(raw))


def decoded(decode: Callable[[bytes | Raw], T], raw: bytes | Raw) -> T | None:
    """A part of a document that was left undecoded; None if it turns out to be malformed."""
    try:
        return decode(raw)
    except (*_MALFORMED, RecursionError):
        return None


def contained(resources: Raw) -> Page:
    """A resource's `contained` list. Under `aliases`, each `#id` has its `Type/id`."""
    page = Page("Bundle")
    for raw in decoded(_items, resources) or ():
        header = decoded(_header, raw)
        if header and header.resource_type != "Bundle":
            name = str(header.id).lstrip("#")
            page.aliases[f"#{name}"] = f"{header.resource_type}/{name}"
            decoded(lambda raw: _add_raw(page, raw, None, sys.maxsize, depth=0), raw)
    return page
