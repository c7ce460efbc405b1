"""Tells a resource type that an export left out from one of which there are no records."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import parse_qs

from cds.chart.paperwork import Paper
from cds.core.errors import UserError

NEVER_ABSENT = ("Patient", "Condition", "Observation")
"""No model can say anything without these, so a source that lacks one cannot be read."""
# The Bulk Data guide lets a server add the resources that the requested ones refer to.
_SENT_ALONG = frozenset(
    ["Practitioner", "PractitionerRole", "Organization", "Location", "Provenance"]
)
# A smaller export may well have no record of some type.
_TOO_MANY_TO_LACK_A_TYPE = 1000


class LeftOut(NamedTuple):
    resource_type: str
    why: str
    is_fault: bool = True
    """False if nothing shows that the server has any."""

    def __str__(self) -> str:
        return f"it has no {self.resource_type}, {self.why}"


@dataclass(frozen=True, slots=True)
class Coverage:
    """What an export's request and manifest say about its types."""

    asked: frozenset[str]
    """The request's `_type`. Empty if the server chose."""
    listed: Mapping[str, int | None]
    """The types that have files, and how many resources, where that is given."""
    has_errors: bool

    def left_out(self, resource_type: str) -> LeftOut | None:
        """For a type of which the files hold nothing. None if there is truly none."""
        if resource_type in self.listed:
            is_empty = self.listed[resource_type] == 0
            return None if is_empty else LeftOut(resource_type, "though the manifest lists some")
        if self.asked and resource_type not in self.asked:
            return LeftOut(resource_type, "which its request did not ask for")
        # A server must refuse a `_type` that it cannot honour, or else report it as an error.
        if self.asked and self.listed.keys() <= self.asked | _SENT_ALONG and not self.has_errors:
            return None
        return LeftOut(resource_type, "and the server may not export that type", is_fault=False)


def coverage_of(papers: Sequence[Paper]) -> Coverage | None:
    """None unless a manifest or a log gives the request. Several make up one export."""
    queries = [url.partition("?")[2] for paper in papers if (url := paper.kick_off_url)]
    if not queries:
        return None
    each = [",".join(parse_qs(query).get("_type", ())) for query in queries]
    asked = {name.strip() for names in each for name in names.split(",")} if all(each) else set()
    files = ((file.type, file.count) for paper in papers for file in paper.output or ())
    has_errors = any(paper.lists_errors for paper in papers)
    return Coverage(frozenset(asked), counts_by_type(files), has_errors)


def counts_by_type(files: Iterable[tuple[str | None, int | None]]) -> dict[str, int | None]:
    counts: dict[str, int | None] = {}
    for kind, count in files:
        if kind:
            so_far = counts.get(kind, 0)
            counts[kind] = None if count is None or so_far is None else so_far + count
    return counts


def left_out_of_files(
    coverage: Coverage, lacking: Iterable[str], blank_files: Collection[str], records: int
) -> Iterator[LeftOut]:
    """An empty file that is named after a type says that there is none, unless a count differs."""
    is_in_doubt = coverage.has_errors or bool(coverage.asked) or records >= _TOO_MANY_TO_LACK_A_TYPE
    for kind in sorted(lacking):
        has_blank_file = any(kind.lower() in name.lower() for name in blank_files)
        if has_blank_file and not coverage.listed.get(kind):
            continue
        # Every server exports the indispensable types, unless it is told not to.
        is_suspect = is_in_doubt and kind not in NEVER_ABSENT
        if (found := coverage.left_out(kind)) and (found.is_fault or is_suspect):
            yield found


def check_usable(source: object, left_out: Iterable[LeftOut]) -> None:
    for found in left_out:
        if found.resource_type in NEVER_ABSENT:
            raise UserError(f"{source}: {found}; nobody can be assessed without that type")
