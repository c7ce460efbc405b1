"""Decides which copy of a resource counts, whatever order the copies came in.

Copies have the same type and id. They are put in order by `meta.versionId` and `meta.lastUpdated`
or, failing those, by status. Copies that still cannot be ordered are rivals, and all of them stay.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from datetime import datetime
from typing import NamedTuple, TypeAlias, TypeVar

import msgspec

from cds.chart import resources as fhir
from cds.chart.bundles import Deletion, Page, decoded
from cds.chart.dates import parse_when
from cds.chart.readers import plain_status, statuses
from cds.chart.references import relative

T = TypeVar("T")
Owner: TypeAlias = Callable[[fhir.Known, Page], Hashable]
"""Tells whose a resource is, given the page that it is on."""

# A resource only ever moves down this list, so its status orders copies that `meta` does not.
_LIFE = (
    ("registered", "draft", "planned", "preparation"),
    ("preliminary", "in-progress", "active", "provisional", "differential", "unconfirmed"),
    ("final", "completed", "finished", "stopped", "confirmed", "refuted"),
    ("amended", "corrected"),
    ("entered-in-error", "cancelled", "canceled", "revoked"),
)
_STEP_OF = {status: step for step, names in enumerate(_LIFE) for status in names}
PRELIMINARY, FINAL, CORRECTED = (_STEP_OF[name] for name in ("preliminary", "final", "corrected"))
_RETRACTED = _STEP_OF["entered-in-error"]


class _VersionMeta(fhir.Element):
    version_id: str | int | None = None
    last_updated: str | None = None


_meta = msgspec.json.Decoder(_VersionMeta | None).decode


class Stamp(NamedTuple):
    """What a copy says of its own place in its resource's history. Any part may be unknown."""

    number: int | None
    updated: datetime | None
    step: int | None = None
    """The position of its status in `_LIFE`."""

    def follows(self, other: "Stamp") -> bool:
        """Whether this copy is known to be later. Its number and its time must not contradict."""
        signs = {_compared(self.number, other.number), _compared(self.updated, other.updated)}
        if signs != {0}:
            return -1 not in signs
        if other.step is None:
            return self.step == _RETRACTED
        return _compared(self.step, other.step) > 0


def _compared(first: int | datetime | None, second: int | datetime | None) -> int:
    if first is None or second is None or first == second:
        return 0
    return 1 if first > second else -1  # type: ignore[operator]


def _stamp(version: object, updated: str | None, step: int | None = None) -> Stamp:
    number, moment = str(version), parse_when(updated)
    return Stamp(
        int(number) if number.isdecimal() and len(number) < 30 else None,
        moment if isinstance(moment, datetime) else None,
        step,
    )


def step_of(status: str | None) -> int | None:
    """How far on in a resource's life this status is, such as `PRELIMINARY` or `FINAL`."""
    return _STEP_OF.get(plain_status(status))


def stamp_of(resource: fhir.Known) -> Stamp:
    meta = decoded(_meta, resource.meta) or _VersionMeta()
    status = getattr(resource, "status", None)
    if isinstance(resource, fhir.Condition):
        status = next(iter(statuses(resource.verification_status)), None)
    return _stamp(meta.version_id, meta.last_updated, step_of(status))


def newest(copies: Sequence[T], stamp: Callable[[T], Stamp]) -> list[T]:
    """The copies that no other follows. There are several where they cannot be put in order."""
    stamps = list(map(stamp, copies))
    distinct = sorted(set(stamps), key=lambda s: (s.number or 0, str(s.updated)), reverse=True)
    last = {s for s in distinct if not any(other.follows(s) for other in distinct)}
    return [copy for copy, own in zip(copies, stamps, strict=True) if own in last or not last]


def content_of(resource: fhir.Known) -> bytes:
    """The resource without its `meta`, as bytes that do not depend on the file's layout."""
    fields = msgspec.json.decode(msgspec.json.encode(resource), type=dict[str, msgspec.Raw])
    del fields["meta"]
    return msgspec.json.format(msgspec.json.encode(fields), indent=-1)


def _was_moved(old: fhir.Known, new: fhir.Known) -> bool:
    """Whether `new` is `old` moved to the right patient, and not an unrelated use of its id."""
    before, after = stamp_of(old)._replace(step=None), stamp_of(new)._replace(step=None)
    if not (after.follows(before) and isinstance(old, fhir.Observation | fhir.Clinical)):
        return False
    if before.number is not None and after.number is not None:
        return after.number > before.number
    moved = msgspec.structs.replace(old, subject=fhir.subject_of(new))
    return content_of(moved) == content_of(new)


def _is_deleted(resource: fhir.Known, deletions: Sequence[Deletion]) -> bool:
    """A deletion removes every copy, except one that is known to have been made after it."""
    stamp = stamp_of(resource)._replace(step=None)
    return not all(stamp.follows(_stamp(gone.version, gone.at)) for gone in deletions)


def latest_versions(pages: Sequence[Page], owner: Owner = lambda *_: None) -> list[Page]:
    """The pages without what is deleted or superseded. Copies that cannot be ordered all stay.

    Unrelated files can use one id twice, so copies are compared within each `owner`.
    """
    copies: dict[tuple[str, str], list[tuple[fhir.Known, Page]]] = defaultdict(list)
    deletions: dict[tuple[str, ...], list[Deletion]] = defaultdict(list)
    for page in pages:
        for resource in page.contents():
            if resource.id:
                copies[type(resource).__name__, resource.id].append((resource, page))
        for deletion in page.deletions:
            deletions[tuple(relative(deletion.url).split("/"))].append(deletion)
    dropped: set[int] = set()
    for key, found in copies.items():
        if len(found) > 1 or key in deletions:
            kept = _current(found, deletions.get(key, ()), owner)
            dropped |= {id(resource) for resource, _ in found} - set(map(id, kept))
    return [page.without(dropped) for page in pages] if dropped else list(pages)


def _current(
    copies: Sequence[tuple[fhir.Known, Page]], deletions: Sequence[Deletion], owner: Owner
) -> list[fhir.Known]:
    """Of the copies with one address, each owner's newest, unless it has moved to another owner."""
    owned: dict[Hashable, list[fhir.Known]] = defaultdict(list)
    for resource, page in copies:
        if not _is_deleted(resource, deletions):
            owned[owner(resource, page)].append(resource)
    latest = [resource for own in owned.values() for resource in newest(own, stamp_of)]
    if len(owned) == 1:
        return latest
    stamped = [resource for resource in latest if resource.meta != fhir.ABSENT]
    moved = {id(old) for old in stamped if any(_was_moved(old, new) for new in stamped)}
    return [resource for resource in latest if id(resource) not in moved]


def rivals(pages: Sequence[Page]) -> list[list[fhir.Known]]:
    """For each resource of which the pages hold several sound copies, those copies."""
    copies: dict[tuple[type, str], list[fhir.Known]] = defaultdict(list)
    for page in pages:
        for resource in page.resources:
            if resource.id:
                copies[type(resource), resource.id].append(resource)
    return [sorted(found, key=content_of) for found in copies.values() if len(found) > 1]
