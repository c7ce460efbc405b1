"""Decides which copy of a resource counts, whatever order the copies came in."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple, TypeVar

import msgspec

from cds.chart import resources as fhir
from cds.chart.events import plain_status, statuses
from cds.chart.pages import Deletion, Page, decoded
from cds.chart.references import relative
from cds.chart.times import parse_when

T = TypeVar("T")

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


class _Meta(fhir.Element):
    version_id: str | int | None = None
    last_updated: str | None = None


_meta = msgspec.json.Decoder(_Meta | None).decode


class Stamp(NamedTuple):
    """What a copy says of its own place in its resource's history. Any part may be unknown."""

    number: int | None
    updated: datetime | None
    step: int | None = None

    def follows(self, other: "Stamp") -> bool:
        """False also where nothing tells, or where the number and the time contradict."""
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
    return _STEP_OF.get(plain_status(status))


def stamp_of(resource: fhir.Known) -> Stamp:
    meta = decoded(_meta, resource.meta) or _Meta()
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
    """All that we read of it but its `meta`, however the file was laid out."""
    fields = msgspec.json.decode(msgspec.json.encode(resource), type=dict[str, msgspec.Raw])
    del fields["meta"]
    return msgspec.json.format(msgspec.json.encode(fields), indent=-1)


def _was_moved(old: fhir.Known, new: fhir.Known) -> bool:
    """Whether `new`, which is another patient's, is `old` put right and not just the same id."""
    before, after = stamp_of(old)._replace(step=None), stamp_of(new)._replace(step=None)
    if not (after.follows(before) and isinstance(old, fhir.Observation | fhir.Clinical)):
        return False
    if before.number is not None and after.number is not None:
        return after.number > before.number
    moved = msgspec.structs.replace(old, subject=fhir.subject_of(new))
    return content_of(moved) == content_of(new)


def _is_deleted(resource: fhir.Known, deletions: Sequence[Deletion]) -> bool:
    """Unless this copy is known to be from after each deletion, when it was made again."""
    stamp = stamp_of(resource)._replace(step=None)
    return not all(stamp.follows(_stamp(gone.version, gone.at)) for gone in deletions)


def latest_versions(
    pages: Sequence[Page], owner: Callable[[fhir.Known, Page], Hashable] = lambda *_: None
) -> list[Page]:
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
        if len(found) == 1 and key not in deletions:
            continue
        owned: dict[Hashable, list[fhir.Known]] = defaultdict(list)
        for resource, page in found:
            if not _is_deleted(resource, deletions.get(key, ())):
                owned[owner(resource, page)].append(resource)
        last = [resource for own in owned.values() for resource in newest(own, stamp_of)]
        stamped = [r for r in last if r.meta != fhir.ABSENT] if len(owned) > 1 else []
        moved = {id(old) for old in stamped if any(_was_moved(old, new) for new in stamped)}
        dropped |= {id(resource) for resource, _ in found} - (set(map(id, last)) - moved)
    return [without(page, dropped) for page in pages] if dropped else list(pages)


def without(page: Page, dropped: set[int]) -> Page:
    """`dropped` holds the resources' Python identities, since their FHIR ids are alike."""
    return replace(
        page,
        resources=[resource for resource in page.resources if id(resource) not in dropped],
        damaged=[entry for entry in page.damaged if id(entry.remains) not in dropped],
    )


def rivals(pages: Sequence[Page]) -> list[list[fhir.Known]]:
    """For each resource of which the pages hold several sound copies, those copies."""
    copies: dict[tuple[type, str], list[fhir.Known]] = defaultdict(list)
    for page in pages:
        for resource in page.resources:
            if resource.id:
                copies[type(resource), resource.id].append(resource)
    return [sorted(found, key=content_of) for found in copies.values() if len(found) > 1]
