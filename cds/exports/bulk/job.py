"""One Bulk Data `$export` job: starts it, waits for it, saves its files and releases it.

The client asks the server to start a job, polls the status URL that it is given until that answers
with a *manifest*, and downloads the files that the manifest lists.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Literal, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from cds.auth.credentials import BackendClient
from cds.auth.ehrs import LinkedEhr
from cds.chart.bundles import NotFhir, decoded, read_page
from cds.chart.resources import Element
from cds.core.errors import UserError
from cds.core.limits import MIB
from cds.exports.file_records import unwrapped
from cds.exports.sources import READ_ERRORS, record_blocks, shard_of
from cds.fhir.addresses import parse_address, repaired
from cds.fhir.client import Client, FhirServer
from cds.fhir.http import MAX_REDIRECTS, REDIRECTS, Budget, Connection, FetchError, Reply, joined

T = TypeVar("T")

STOPPED = "it was stopped"
_REQUEST_SECONDS = 300
_DOWNLOAD_SECONDS = 6 * 3600
_LONGEST_BACKOFF = 60
_ATTEMPTS = 5
_LARGEST_MANIFEST = 32 * MIB
_MOST_FILES = 100_000
_MOST_MANIFEST_PAGES = 5_000
_TRANSIENT_STATUSES = (408, 502, 503, 504)
_TRANSIENT_ISSUES = {"transient", "lock-error", "no-store", "timeout", "throttled"}
# Epic's words for a Group's second export in a day (smart-on-fhir/cumulus, notes on Epic).
_TOO_SOON = b"requested this Group too recently"
_BAD_FILE: tuple[type[Exception], ...] = (*READ_ERRORS, NotFhir)


class _ListedFile(Element):
    url: str
    type: str | None = None
    count: int | None = None


class _ManifestLink(Element):
    relation: str
    url: str


class _Manifest(Element):
    output: list[_ListedFile]
    requires_access_token: bool | Literal["true", "false"] = False
    """Epic's sandbox has sent it as a string."""
    error: list[_ListedFile] | None = None
    outcome: list[_ListedFile] | None = None
    """The newer name for `error`."""
    deleted: list[_ListedFile] | None = None
    link: list[_ManifestLink] | None = None


_manifest = msgspec.json.Decoder(_Manifest).decode


class ExportFile(NamedTuple):
    """A file that a manifest lists."""

    role: str
    """The manifest's list that it is in: `output`, `deleted` or `error`."""
    resource_type: str | None
    url: str
    lines: int | None
    needs_token: bool


class StartedJob(NamedTuple):
    """What a server gave for a job that it started."""

    status_url: str
    types: tuple[str, ...]
    """The types that it agreed to export. It is empty if the server refused `_type`."""


class _Refused(FetchError):
    """A failure that trying again would not mend."""


class UnlistedHost(_Refused):
    """The files are on a host that the settings do not allow downloads from."""

    def __init__(self, origin: str) -> None:
        host = origin.partition("://")[2]
        super().__init__(f"its files are on {host}, which download_host does not list")
        self.origin = origin


class ExportJob:
    """Every step raises FetchError when `seconds` have passed, or `stopping` is set."""

    def __init__(
        self, ehr: LinkedEhr, server: FhirServer, seconds: float, stopping: threading.Event
    ) -> None:
        self._ehr, self._server = ehr, server
        self._deadline, self._stopping = Budget(seconds), stopping
        # Epic's jobs and files lie beside the FHIR base, not under it.
        self._origin = FhirServer(server.connection.address.origin)
        self.started: StartedJob | None = None
        """Set by `start`, or to that of an earlier job, to resume it."""

    def _client(self, budget: Budget) -> Client:
        return replace(self._ehr.own_client(self._server, budget), server=self._origin)

    def _budget(self, seconds: float) -> Budget:
        return Budget(min(seconds, self._seconds_left()), _LARGEST_MANIFEST)

    def _seconds_left(self) -> float:
        if self._stopping.is_set():
            raise _Refused(STOPPED)
        return self._deadline.seconds_left()

    def _get(self, url: str, headers: dict[str, str]) -> Reply:
        target = parse_address(repaired(url))
        if not (target and self._origin.connection.address.holds(target)):
            raise _Refused("the server pointed to an address that is not listed")
        return self._with_retries(
            lambda: self._client(self._budget(_REQUEST_SECONDS)).send("GET", url, headers=headers)
        )

    def start(self, group: str | None, types: Sequence[str]) -> StartedJob:
        level = f"Group/{quote(group, safe='')}" if group else "Patient"
        url = f"{self._server.connection.base}/{level}/$export"
        headers = {"Prefer": "respond-async"}
        try:
            reply = self._get(f"{url}?_type={','.join(types)}", headers)
        except FetchError as error:
            if error.status not in (400, 422):
                raise
            # The server refuses `_type`, or one of the types, so take all that it has.
            reply, types = self._get(url, headers), ()
        if reply.status != 202 or "Content-Location" not in reply.headers:
            raise FetchError("the server did not start a job")
        self.started = StartedJob(
            joined(reply.url, reply.headers["Content-Location"]), tuple(types)
        )
        return self.started

    def wait(self) -> list[ExportFile]:
        """Polls until the job has finished, and returns all the files that its manifest lists."""
        assert self.started
        url = self.started.status_url
        files: list[ExportFile] = []
        seen, polls = {url}, 0
        while True:
            reply = self._get(url, {"Accept": "application/json"})
            if reply.status == 202:
                self._pause(reply.headers.get("Retry-After"), polls)
                polls += 1
                continue
            if (manifest := decoded(_manifest, reply.body)) is None:
                raise _Refused("the server's answer is not a manifest")
            files += _files_in(manifest, reply.url, room=_MOST_FILES - len(files))
            following = [link.url for link in manifest.link or () if link.relation == "next"]
            if not following:
                return files
            url = joined(reply.url, following[0])
            if url in seen or len(seen) >= _MOST_MANIFEST_PAGES:
                raise _Refused("the manifest's pages do not end")
            seen.add(url)

    def release(self, seconds: float) -> None:
        """Cancels the job, or lets the server delete its files. It works after a stop too."""
        started, self.started = self.started, None
        if started:
            self._client(Budget(seconds)).send("DELETE", started.status_url)

    def _with_retries(self, attempt: Callable[[], T]) -> T:
        """Retries a transient failure a few times, and HTTP 429 for as long as the job may take."""
        tries = failures = 0
        while True:
            try:
                return attempt()
            except FetchError as error:
                if _TOO_SOON in error.body:
                    raise _Refused(
                        "this Group was exported too recently: by default, the server allows "
                        "one export in 24 hours"
                    ) from None
                failures += error.status != 429
                if failures >= _ATTEMPTS or not is_transient(error):
                    raise
                self._pause(error.headers.get("Retry-After"), tries)
                tries += 1

    def _pause(self, retry_after: str | None, tries: int) -> None:
        seconds: float = min(2**tries, _LONGEST_BACKOFF)
        if retry_after:
            with suppress(InvalidHeader):
                seconds = max(Retry().parse_retry_after(retry_after), 0.1)
        self._stopping.wait(min(seconds, self._seconds_left()))
        self._seconds_left()

    def download(self, file: ExportFile, path: Path) -> None:
        self._with_retries(partial(self._download_once, file, path))

    def _download_once(self, file: ExportFile, path: Path) -> None:
        url = file.url
        for _ in range(MAX_REDIRECTS + 1):
            reply = self._save(repaired(url), file.needs_token, path)
            if reply.status not in REDIRECTS:
                break
            url = joined(url, reply.headers.get("Location", ""))
        if reply.status != 200:
            cause = f"a download was answered with HTTP {reply.status}"
            raise FetchError(cause, reply.status, reply.body, reply.headers)
        _unwrap(path)
        if file.lines and not _has_lines(path, file.lines):
            raise FetchError("a file has fewer lines than the manifest says")

    def _save(self, url: str, needs_token: bool, path: Path) -> Reply:
        """The token goes to the FHIR server's origin, never to a host that only stores files."""
        target, own = parse_address(url), self._server.connection.address
        hosts = filter(None, map(parse_address, self._ehr.settings.download_host))
        if target is None:
            raise _Refused("the server pointed to an address that is not a plain URL")
        if target.origin != own.origin and not any(host.holds(target) for host in hosts):
            raise UnlistedHost(target.origin)
        headers = {"Accept": "application/fhir+ndjson", "Accept-Encoding": "gzip"}
        is_sent_credentials = needs_token and target.origin == own.origin
        with closing(Connection(target.origin)) as connection, path.open("wb") as file:

            def sink(chunk: bytes) -> None:
                self._seconds_left()
                _write(file, chunk)

            for is_last in (False, True):
                client = self._client(self._budget(_REQUEST_SECONDS))
                proof = client.authorization() if is_sent_credentials else {}
                budget = self._budget(_DOWNLOAD_SECONDS)
                reply = connection.download(url, headers | proof, budget, sink)
                was_refused = proof and reply.status == 401
                if is_last or not (was_refused and isinstance(client, BackendClient)):
                    break
                client.credentials.forget(proof["Authorization"].removeprefix("Bearer "))
        return reply


def _files_in(manifest: _Manifest, url: str, room: int) -> list[ExportFile]:
    errors = [*(manifest.error or ()), *(manifest.outcome or ())]
    lists = {"output": manifest.output, "deleted": manifest.deleted or [], "error": errors}
    if sum(map(len, lists.values())) > room:
        raise _Refused(f"the manifest lists over {_MOST_FILES:,} files")
    needs_token = manifest.requires_access_token in (True, "true")
    return [
        ExportFile(role, file.type, joined(url, file.url), file.count, needs_token)
        for role, listed in lists.items()
        for file in listed
    ]


def _has_lines(path: Path, wanted: int) -> bool:
    if shard_of(path, path.name).is_zipped:
        return True  # If it was cut short, its checksum will show that when it is read.
    with path.open("rb") as saved:
        lines, last = 0, b"\n"
        while block := saved.read(MIB):
            lines, last = lines + block.count(b"\n"), block[-1:]
    return lines + (last != b"\n") >= wanted


def _unwrap(path: Path) -> None:
    """Replaces a Binary by the lines in it, which can then be counted, and read in shards."""
    shard = shard_of(path, name="")  # The file's name is ours, and says nothing of its content.
    if shard.by_line:
        return
    try:
        [[document]] = record_blocks(shard)
        lines = unwrapped(document)
    except _BAD_FILE:
        return  # It fails again, and is reported, when the file is read.
    if lines:
        with path.open("wb") as file:
            _write(file, lines)


def _write(file: IO[bytes], chunk: bytes) -> None:
    """A full disk must not pass for a failure of the server."""
    try:
        file.write(chunk)
    except OSError as error:
        raise UserError(f"{file.name}: {error.strerror}; set TMPDIR to a larger disk") from error


def is_transient(error: FetchError) -> bool:
    if error.status is None:
        return not isinstance(error, _Refused)
    with suppress(NotFhir):
        if any(issue.code in _TRANSIENT_ISSUES for issue in read_page(error.body).issues):
            return True
    return error.status == 429 or error.status in _TRANSIENT_STATUSES
