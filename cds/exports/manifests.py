"""What an export says about itself: its manifest, and the log of the tool that saved it.

A *note* is a manifest or one line of such a log. Notes tell which server the files came from,
whether the export finished, and whether a resource type that the files lack was left out or
simply has no records.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import parse_qs

from msgspec.json import Decoder

from cds.chart.bundles import decoded
from cds.chart.resource_types import REQUIRED_TYPES
from cds.chart.resources import Element
from cds.core.errors import UserError
from cds.fhir.addresses import parse_address, repaired

LISTS_ERRORS = "the manifest lists error files"

_KICK_OFF = re.compile(r"([^?#]+?)(?:/Group/[^/?]+|/Patient(?:/[^/?]+)?)?/(?:\$|%24)export\b")
# The Bulk Data guide lets a server add the resources that the requested ones refer to.
_SENT_ALONG = frozenset(
    ["Practitioner", "PractitionerRole", "Organization", "Location", "Provenance"]
)
# An export with fewer resources than this may well have none of some type.
_TOO_MANY_TO_LACK_A_TYPE = 1000


class _OutputFile(Element):
    type: str | None = None
    count: int | None = None


class _EventDetail(Element):
    export_url: str | None = None
    file_url: str | None = None
    item_type: str | None = None
    resources: int | None = None
    resource_count: int | None = None
    error_code: Any = None


class ExportNote(Element):
    # The fields of a manifest.
    transaction_time: str | None = None
    request: Any = None
    output: list[_OutputFile] | None = None
    error: list[Any] | None = None
    outcome: list[Any] | None = None
    """The newer name for `error`."""

    # The fields of a line in a log.
    export_id: str | None = None
    event_id: str | None = None
    event_detail: _EventDetail | None = None

    @property
    def detail(self) -> _EventDetail:
        return self.event_detail or _EventDetail()

    @property
    def kick_off_url(self) -> str | None:
        """The request that started the export."""
        return self.request if isinstance(self.request, str) else self.detail.export_url

    @property
    def lists_errors(self) -> bool:
        return bool(self.error or self.outcome)

    @property
    def tells_of_failure(self) -> bool:
        return self.event_id == "status_error" or bool(self.detail.error_code)

    @property
    def tells_of_records(self) -> bool:
        counts = [file.count for file in self.output or ()]
        return any([self.detail.resources, self.detail.resource_count, *counts])

    @property
    def tells_of_no_records(self) -> bool:
        return (self.output == [] and not self.lists_errors) or self.detail.resources == 0


_note = Decoder(ExportNote, strict=False).decode


def read_note(record: bytes) -> ExportNote | None:
    """None if the record is neither a manifest nor a line of a log."""
    note = decoded(_note, record) or ExportNote()
    is_manifest = note.transaction_time and note.output is not None
    is_logged = note.event_id and (note.export_id or note.event_detail)
    return note if is_manifest or is_logged else None


def has_lost_download(log: Sequence[ExportNote]) -> bool:
    """Whether a file of records failed to download, and did not succeed on another try."""
    harmless = {
        note.detail.file_url
        for note in log
        if note.event_id == "download_complete" or note.detail.item_type == "attachment"
    }
    return any(
        note.event_id == "download_error" and note.detail.file_url not in harmless for note in log
    )


def exporting_server(name: str, notes: Iterable[ExportNote]) -> str | None:
    """The base URL of the server that made the export, or None if no note gives it.

    Raises `UserError` if the notes name several servers, since an id may then mean two people.
    """
    matches = (_KICK_OFF.match(repaired(note.kick_off_url or "")) for note in notes)
    bases = {parse_address(match[1]): match[1] for match in matches if match}
    bases.pop(None, None)
    if len(bases) > 1:
        servers = " and ".join(sorted(bases.values()))
        raise UserError(f"{name}: it holds exports of {servers}; give each a folder of its own")
    return next(iter(bases.values()), None)


class LeftOutType(NamedTuple):
    """A resource type that the files lack, although the patients may have such records."""

    resource_type: str
    why: str
    is_gap: bool = True
    """False if nothing shows that the server has any. The user then gets only a warning."""

    def __str__(self) -> str:
        return f"it has no {self.resource_type}, {self.why}"


@dataclass(frozen=True, slots=True)
class ExportScope:
    """What an export's request and manifest say about its resource types."""

    asked: frozenset[str]
    """The request's `_type`. It is empty if the server chose the types."""
    listed: Mapping[str, int | None]
    """The types that have files, with the number of resources where the manifest gives it."""
    has_errors: bool

    def left_out(self, resource_type: str) -> LeftOutType | None:
        """Judges a type of which the files hold nothing. None means that there truly is none."""
        if resource_type in self.listed:
            is_empty = self.listed[resource_type] == 0
            return (
                None if is_empty else LeftOutType(resource_type, "though the manifest lists some")
            )
        if self.asked and resource_type not in self.asked:
            return LeftOutType(resource_type, "which its request did not ask for")
        # A server must refuse a `_type` that it cannot honour, or else report it as an error.
        if self.asked and self.listed.keys() <= self.asked | _SENT_ALONG and not self.has_errors:
            return None
        return LeftOutType(resource_type, "and the server may not export that type", is_gap=False)

    def left_out_of_files(
        self, lacking: Iterable[str], blank_files: Collection[str], resources: int
    ) -> Iterator[LeftOutType]:
        """Judges the types that saved files lack, where there is no server to ask.

        An empty file that is named after a type, such as `Procedure.ndjson`, says that there are
        no such records, unless the manifest counts some.
        """
        is_in_doubt = self.has_errors or bool(self.asked) or resources >= _TOO_MANY_TO_LACK_A_TYPE
        for kind in lacking:
            has_blank_file = any(kind.lower() in name.lower() for name in blank_files)
            if has_blank_file and not self.listed.get(kind):
                continue
            # Every server exports the indispensable types, unless it is told not to.
            is_suspect = is_in_doubt and kind not in REQUIRED_TYPES
            if (found := self.left_out(kind)) and (found.is_gap or is_suspect):
                yield found


def scope_of(notes: Sequence[ExportNote]) -> ExportScope | None:
    """None unless a note gives the request. Several requests are taken as one export."""
    queries = [url.partition("?")[2] for note in notes if (url := note.kick_off_url)]
    if not queries:
        return None
    lists = [",".join(parse_qs(query).get("_type", ())) for query in queries]
    asked = {name.strip() for names in lists for name in names.split(",")} if all(lists) else set()
    files = ((file.type, file.count) for note in notes for file in note.output or ())
    has_errors = any(note.lists_errors for note in notes)
    return ExportScope(frozenset(asked), counts_by_type(files), has_errors)


def counts_by_type(files: Iterable[tuple[str | None, int | None]]) -> dict[str, int | None]:
    """Adds up the files' counts. A type's total is None if any of its files has no count."""
    counts: dict[str, int | None] = {}
    for kind, count in files:
        if kind:
            so_far = counts.get(kind, 0)
            counts[kind] = None if count is None or so_far is None else so_far + count
    return counts
