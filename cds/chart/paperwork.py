"""What export tools save beside the data: the manifest, and the lines of their log."""

from collections.abc import Sequence
from typing import Any

from msgspec.json import Decoder

from cds.chart.pages import decoded
from cds.chart.resources import Element

EMPTY = "The export is empty: it holds no patients."
LISTS_ERRORS = "the manifest lists error files"
LOST_DOWNLOAD = "the log says that a file of the export could not be downloaded"


class _Output(Element):
    type: str | None = None
    count: int | None = None


class _Detail(Element):
    export_url: str | None = None
    file_url: str | None = None
    item_type: str | None = None
    resources: int | None = None
    resource_count: int | None = None
    error_code: Any = None


class Paper(Element):
    # A manifest's fields.
    transaction_time: str | None = None
    request: Any = None
    output: list[_Output] | None = None
    error: list[Any] | None = None
    outcome: list[Any] | None = None
    """The newer name for `error`."""
    # A log line's.
    export_id: str | None = None
    event_id: str | None = None
    event_detail: _Detail | None = None

    @property
    def detail(self) -> _Detail:
        return self.event_detail or _Detail()

    @property
    def kick_off_url(self) -> str | None:
        """The request that started the export."""
        return self.request if isinstance(self.request, str) else self.detail.export_url

    @property
    def lists_errors(self) -> bool:
        return bool(self.error or self.outcome)


_paper = Decoder(Paper, strict=False).decode


def read_paper(document: bytes) -> Paper | None:
    """None if it is neither a manifest nor a line of a log."""
    paper = decoded(_paper, document) or Paper()
    is_manifest = paper.transaction_time and paper.output is not None
    is_logged = paper.event_id and (paper.export_id or paper.event_detail)
    return paper if is_manifest or is_logged else None


def lost_download(papers: Sequence[Paper]) -> Paper | None:
    """A log's word that a file of records could not be fetched, then or on a later try."""
    harmless = {
        paper.detail.file_url
        for paper in papers
        if paper.event_id == "download_complete" or paper.detail.item_type == "attachment"
    }
    failed = (paper for paper in papers if paper.event_id == "download_error")
    return next((paper for paper in failed if paper.detail.file_url not in harmless), None)


def is_empty_export(papers: Sequence[Paper], has_blank_file: bool) -> bool:
    """Whether files in which no record was found are a finished export, and not a failed one.

    `has_blank_file` says that one of them is an NDJSON file with nothing in it.
    """
    for paper in papers:
        counts = [file.count for file in paper.output or ()]
        has_failed = paper.event_id == "status_error" or paper.detail.error_code
        if any([has_failed, paper.detail.resources, paper.detail.resource_count, *counts]):
            return False
    return has_blank_file or any(
        (paper.output == [] and not paper.lists_errors) or paper.detail.resources == 0
        for paper in papers
    )
