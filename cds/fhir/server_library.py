"""Reports, notes and attachments from a FHIR server, or reports from a hook's prefetch.

They are asked for only after the assessments are made, in whatever time is left. None of them
joins the chart, so whatever goes wrong here is no gap and changes no tier.
"""

import re
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias, TypeVar

from msgspec import Raw

from cds.chart.bundles import Page
from cds.chart.documents import NARRATIVE_RESULT, decode_binary, file_in, void_addresses, with_notes
from cds.chart.library import Followed, Holdings, Library
from cds.chart.resources import ABSENT
from cds.chart.searchsets import is_short, withholds
from cds.core.limits import MIB
from cds.fhir.client import Client, checked_page
from cds.fhir.http import TOO_LATE, Budget, FetchError
from cds.fhir.record import Record
from cds.fhir.search_forms import search_person
from cds.fhir.searches import Search, code_token
from cds.models.model import Model
from cds.text.attachments import LARGEST_FILE, AttachedFile
from cds.text.mentions import readable_inputs

T = TypeVar("T")
_Requests: TypeAlias = Mapping[str, Callable[[Client], T]]

REPORTS = Search("diagnosticReports", "DiagnosticReport", frozenset())
NOTES = Search("documentReferences", "DocumentReference", frozenset())
_NAMES = {
    "DiagnosticReport": "Reports",
    "DocumentReference": "Notes",
    "Observation": "Narrative results",
}

# The last moments before a deadline are kept for weighing proposals and writing the card.
_SECONDS_KEPT = 0.3
_MOST_SEARCH_BYTES = 32 * MIB
_LARGEST_BINARY = LARGEST_FILE * 3 // 2  # As FHIR JSON, its content is in base64.
_AT_ONCE = 8
_BINARY_URL = re.compile(r"(?:https?://[^?#]*/|/|/[^?#]*/)?Binary/[\w.~=-]+(?:/_history/[\w.-]+)?")


def is_binary_url(url: str) -> bool:
    """Any other URL could be an operation, which a document must not be able to make us run."""
    return bool(_BINARY_URL.fullmatch(url))


def report_prefetch(models: Sequence[Model]) -> dict[str, str]:
    """The optional prefetch template for reports, if text can give any of the models an input."""
    terminology = models[0].terminology
    if all(readable_inputs(terminology).isdisjoint(model.inputs) for model in models):
        return {}
    is_counted = "_count" not in terminology.file.searches.without
    return {REPORTS.key: replace(REPORTS, is_counted=is_counted).template}


class ServerLibrary(Library):
    """`prefetched` is the hook's value for `REPORTS`, if it has one."""

    most_followed = 40

    def __init__(
        self, record: Record, prefetched: Raw | None, seconds: float, *, with_notes: bool
    ) -> None:
        """Text takes `seconds` at most, and never passes the deadline of the record's client."""
        self._record, self._prefetched, self._with_notes = record, prefetched, with_notes
        if isinstance(record.client, Client):
            seconds = min(seconds, _seconds_left(record.client))
        self._ends = time.monotonic() + seconds - min(_SECONDS_KEPT, seconds / 4)

    def seconds_left(self) -> float:
        return self._ends - time.monotonic()

    def holdings(self) -> Holdings:
        """With no server to ask, a prefetch that leaves the reports out is no failure."""
        answers: dict[str, list[Page] | FetchError] = {}
        if self._prefetched is not None:
            answers[REPORTS.resource_type] = _decoded_prefetch(self._prefetched)
        if isinstance(self._record.client, Client):
            searches = self._searches(
                has_reports=self._is_whole(answers.get(REPORTS.resource_type))
            )
            person = self._record.chart.person
            asks = {
                s.resource_type: partial(search_person, search=s, person=person) for s in searches
            }
            # Some time is kept for the attachments, in case one search hangs.
            answers |= self._send(asks, self.seconds_left() * 2 / 3, _MOST_SEARCH_BYTES)
        pages = [
            with_notes(p) for found in answers.values() if isinstance(found, list) for p in found
        ]
        failures = (_failure(kind, found) for kind, found in answers.items())
        return Holdings(pages, list(filter(None, failures)))

    def _is_whole(self, reports: list[Page] | FetchError | None) -> bool:
        """A prefetch is for one id, and so lacks the reports of the records merged with it."""
        if reports is None or self._record.chart.person.retired:
            return False
        return _failure(REPORTS.resource_type, reports) is None

    def _searches(self, *, has_reports: bool) -> list[Search]:
        terminology = self._record.chart.terminology
        without = terminology.file.searches.without
        searches = [*([] if has_reports else [REPORTS]), *([NOTES] if self._with_notes else [])]
        # If the site's server cannot search by code, the chart has every Observation already.
        if "code" not in without and (codes := terminology.concepts[NARRATIVE_RESULT].codes):
            tokens = tuple(map(code_token, codes))
            searches.append(Search("narratives", "Observation", frozenset(), tokens, (tokens,)))
        return [replace(search, is_counted="_count" not in without) for search in searches]

    def follow(self, references: Sequence[str]) -> Followed:
        """Only a Binary or an Observation is asked for, and `Connection` keeps to its server."""
        results = [name for name in references if name.startswith("Observation/")]
        asks: dict[str, Callable[[Client], AttachedFile | list[Page] | None]] = {}
        for name in references:
            if name in results:
                asks[name] = partial(_read, name)
            elif is_binary_url(name):
                asks[name] = partial(self._download, name)
        answers = self._send(asks, self.seconds_left() * 2 / 3, _LARGEST_BINARY)
        pages = [page for found in answers.values() if isinstance(found, list) for page in found]
        return Followed(pages, {u: f for u, f in answers.items() if isinstance(f, AttachedFile)})

    def _download(self, url: str, client: Client) -> AttachedFile | None:
        """A server may answer with the Binary resource, or with the bare content."""
        reply = client.send("GET", url)
        if binary := reply.body.lstrip().startswith(b"{") and decode_binary(reply.body):
            return file_in(binary, self._record.chart.person)
        content_type = reply.headers.get("Content-Type", "")
        is_other_json = reply.body.lstrip().startswith(b'{"')
        return None if is_other_json else AttachedFile(content_type, reply.body)

    def fetch(self, parts: Collection[str]) -> bool:
        awaited = set(parts).difference(self._record.chart.failed)
        self._record.start(awaited)
        self._record.wait(awaited)
        return bool(awaited)

    def _send(self, asks: _Requests[T], seconds: float, most: int) -> dict[str, T | FetchError]:
        client = self._record.client
        return _send_all(client, asks, seconds, most) if isinstance(client, Client) else {}


def _send_all(
    client: Client, asks: _Requests[T], seconds: float, most_bytes: int
) -> dict[str, T | FetchError]:
    """Sends a few at a time, in order, so that text cannot take all of a server's connections."""
    answers: dict[str, T | FetchError] = dict.fromkeys(asks, FetchError(TOO_LATE))
    waiting = [(name, Budget(seconds, most_bytes=most_bytes)) for name in reversed(list(asks))]

    def work() -> None:
        with suppress(IndexError):
            while True:
                name, budget = waiting.pop()
                try:
                    answers[name] = asks[name](replace(client, budget=budget))
                except FetchError as error:
                    answers[name] = error

    if not asks or not client.server.calls.acquire(blocking=False):
        return answers
    try:
        workers: list[Future[None]] = [
            client.server.pool.submit(work) for _ in range(min(_AT_ONCE, len(asks)))
        ]
        for worker in wait(workers, max(seconds, 0)).done:
            worker.result()
    finally:
        client.server.calls.release()
    return dict(answers)


def _seconds_left(client: Client) -> float:
    try:
        return client.budget.seconds_left()
    except FetchError:
        return 0


def _read(address: str, client: Client) -> list[Page]:
    return client.read(*address.split("/", 1))


def _decoded_prefetch(raw: Raw) -> list[Page] | FetchError:
    try:
        return [] if raw == ABSENT else [checked_page(raw)]
    except FetchError as error:
        return error


def _failure(kind: str, answer: list[Page] | FetchError) -> str | None:
    if isinstance(answer, FetchError):
        return f"{_NAMES[kind]} could not be read, so nothing is proposed from them: {answer}."
    is_cut_short = answer and (answer[-1].links.get("next") or is_short(answer, kind))
    is_withheld = any(page.gaps or any(map(withholds, page.issues)) for page in answer)
    return (
        f"Some {_NAMES[kind].lower()} could not be read." if is_cut_short or is_withheld else None
    )


def retracted(record: Record, addresses: Iterable[str]) -> set[str]:
    """Those of these documents that the server says are void. One that is unreadable is not."""
    client = record.client
    if not isinstance(client, Client):
        return set()
    asks = {address: partial(_read, address) for address in addresses}
    answers = _send_all(client, asks, _seconds_left(client) / 5, _MOST_SEARCH_BYTES).values()
    return void_addresses([with_notes(p) for a in answers if isinstance(a, list) for p in a])
