"""Runs a Bulk Data `$export`: starts the job, waits for it, saves its files and releases it."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, TypeVar
from urllib.parse import quote

import msgspec
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from cds.access.backend import READ_TYPES, BackendClient
from cds.access.ehrs import Ehrs, LinkedEhr
from cds.chart.documents import GZIP_MAGIC, holds_lines, unwrapped
from cds.chart.pages import NotFhir, read_page
from cds.chart.resources import Element
from cds.errors import UserError
from cds.fhir.addresses import parse_address, repaired
from cds.fhir.client import Client, FhirServer
from cds.fhir.http import MAX_REDIRECTS, REDIRECTS, Budget, Connection, FetchError, Reply, joined
from cds.population.sources import UNREADABLE, opened
from cds.settings import Settings

T = TypeVar("T")

_JOB_SECONDS = 48 * 3600
_REQUEST_SECONDS = 300
_DOWNLOAD_SECONDS = 6 * 3600
_RELEASE_SECONDS = 20
_LONGEST_BACKOFF = 60
_ATTEMPTS = 5
_TRANSIENT_STATUSES = (408, 502, 503, 504)
_TRANSIENT_ISSUES = {"transient", "lock-error", "no-store", "timeout", "throttled"}
_BAD_FILE: tuple[type[Exception], ...] = (*UNREADABLE, NotFhir)


class _File(Element):
    url: str
    count: int | None = None


class _Link(Element):
    relation: str
    url: str


class _Manifest(Element):
    output: list[_File]
    requires_access_token: bool = False
    error: list[_File] | None = None
    outcome: list[_File] | None = None
    """The newer name for `error`."""
    deleted: list[_File] | None = None
    link: list[_Link] | None = None


class _Refused(FetchError):
    """Trying again would not help."""


def chosen_server(settings: Settings) -> tuple[LinkedEhr, FhirServer]:
    ehrs = list(Ehrs(settings).by_name.values())
    if settings.ehr and "ehr_name" in settings.model_fields_set:
        ehrs = [ehr for ehr in ehrs if ehr.name == settings.ehr_name]
    found = [
        (ehr, server)
        for ehr in ehrs
        for url in settings.fhir_server or ehr.settings.fhir_server
        if (server := ehr.server(url))
    ]
    # `--fhir-server` may pick out a server of an EHR that the settings file describes.
    found = [(ehr, server) for ehr, server in found if ehr.name in settings.ehr] or found
    if len(found) != 1:
        raise UserError("name a PATH, or one server to export from (--fhir-server, --ehr-name)")
    return found[0]


def run_export(
    ehr: LinkedEhr,
    server: FhirServer,
    group: str | None,
    folder: Path,
    progress: Callable[[str, int, int], None],
    warn: Callable[[str], None],
) -> None:
    """Saves the manifest's files in `folder`: all of them, or it raises UserError."""
    job, status_url = _Job(ehr, server), None
    try:
        progress("Exporting", 0, 0)
        status_url = job.start(group)
        files = job.wait(status_url)
        progress("Exporting", 1, 1)
        for number, (kind, file, needs_token) in enumerate(files, start=1):
            path = folder / f"{kind}-{number}.ndjson"
            job.patiently(partial(job.download, file, needs_token, path))
            progress("Downloading", number, len(files))
        if all(kind != "output" for kind, _, _ in files):
            (folder / "output.ndjson").touch()  # A folder with no output would be no export.
        if errors := sum(kind == "error" for kind, _, _ in files):
            warn(f"The server reported problems with the export. Error files: {errors:,}.")
    except FetchError as error:
        raise UserError(f"{server.connection.base}: $export failed: {error}") from error
    finally:
        try:
            if status_url:
                job.client(_RELEASE_SECONDS).send("DELETE", status_url)
        except FetchError as error:
            warn(f"The export could not be deleted from the server: {error}.")


class _Job:
    def __init__(self, ehr: LinkedEhr, server: FhirServer) -> None:
        self._ehr, self._server = ehr, server
        self._deadline = Budget(_JOB_SECONDS)
        # Epic's jobs and files lie beside the FHIR base, not under it.
        self._origin = FhirServer(server.connection.address.origin)

    def client(self, seconds: float = _REQUEST_SECONDS) -> Client:
        return replace(self._ehr.own_client(self._server, Budget(seconds)), server=self._origin)

    def _get(self, url: str, headers: dict[str, str]) -> Reply:
        target = parse_address(repaired(url))
        if not (target and self._origin.connection.address.holds(target)):
            raise FetchError("the server pointed to an address that is not listed")
        return self.patiently(lambda: self.client().send("GET", url, headers=headers))

    def start(self, group: str | None) -> str:
        level = f"Group/{quote(group, safe='')}" if group else "Patient"
        url = f"{self._server.connection.base}/{level}/$export"
        headers = {"Prefer": "respond-async"}
        try:
            reply = self._get(f"{url}?_type={','.join(READ_TYPES)}", headers)
        except FetchError as error:
            if error.status not in (400, 422):
                raise
            # It refuses `_type`, or one of the types: take all that it has.
            reply = self._get(url, headers)
        if reply.status != 202 or "Content-Location" not in reply.headers:
            raise FetchError("the server did not start a job")
        return joined(reply.url, reply.headers["Content-Location"])

    def wait(self, url: str) -> list[tuple[str, _File, bool]]:
        """Each file's kind, where it is, and whether it needs the token."""
        files, seen, polls = [], {url}, 0
        while True:
            reply = self._get(url, {"Accept": "application/json"})
            if reply.status == 202:
                self._pause(reply.headers.get("Retry-After"), polls)
                polls += 1
                continue
            try:
                manifest = msgspec.json.decode(reply.body, type=_Manifest)
            except (msgspec.DecodeError, UnicodeDecodeError):
                raise FetchError("the server's answer is not a manifest") from None
            errors = [*(manifest.error or ()), *(manifest.outcome or ())]
            lists = {"output": manifest.output, "deleted": manifest.deleted or [], "error": errors}
            for kind, listed in lists.items():
                for file in listed:
                    file.url = joined(reply.url, file.url)
                    files.append((kind, file, manifest.requires_access_token))
            following = [link.url for link in manifest.link or () if link.relation == "next"]
            if not following:
                return files
            if (url := joined(reply.url, following[0])) in seen:
                raise FetchError("the manifest's pages go round in a circle")
            seen.add(url)

    def patiently(self, attempt: Callable[[], T]) -> T:
        """A server that says "slow down" is waited for; other passing faults get a few tries."""
        tries = failures = 0
        while True:
            try:
                return attempt()
            except FetchError as error:
                failures += error.status != 429
                if failures >= _ATTEMPTS or not _is_transient(error):
                    raise
                self._pause(error.headers.get("Retry-After"), tries)
                tries += 1

    def _pause(self, retry_after: str | None, tries: int) -> None:
        seconds: float = min(2**tries, _LONGEST_BACKOFF)
        if retry_after:
            with suppress(InvalidHeader):
                seconds = max(Retry().parse_retry_after(retry_after), 0.1)
        time.sleep(min(seconds, self._deadline.seconds_left()))
        self._deadline.seconds_left()

    def download(self, file: _File, needs_token: bool, path: Path) -> None:
        url = file.url
        for _ in range(MAX_REDIRECTS + 1):
            reply = self._save(repaired(url), needs_token, path)
            if reply.status not in REDIRECTS:
                break
            url = joined(url, reply.headers.get("Location", ""))
        if reply.status != 200:
            cause = f"a download was answered with HTTP {reply.status}"
            raise FetchError(cause, reply.status, reply.body, reply.headers)
        _unwrap(path)
        with path.open("rb") as saved:
            is_zipped = saved.peek(2).startswith(GZIP_MAGIC)  # Then its own checksum vouches.
            if file.count and not is_zipped and sum(1 for _ in saved) < file.count:
                raise FetchError("a file has fewer lines than the manifest says")

    def _save(self, url: str, needs_token: bool, path: Path) -> Reply:
        """The token goes to the FHIR server's origin, never to a host that only stores files."""
        target, own = parse_address(url), self._server.connection.address
        hosts = filter(None, map(parse_address, self._ehr.settings.download_host))
        if target is None:
            raise _Refused("the server pointed to an address that is not a plain URL")
        if target.origin != own.origin and not any(host.holds(target) for host in hosts):
            raise _Refused(f"its files are at {target.origin}; list that under download_host")
        headers = {"Accept": "application/fhir+ndjson", "Accept-Encoding": "gzip"}
        client = self.client()
        token = client.token(client.budget) if needs_token and target.origin == own.origin else None
        with closing(Connection(target.origin)) as connection, path.open("wb") as file:
            sink = partial(_write, file)
            for is_last in (False, True):
                bearer = {"Authorization": f"Bearer {token}"} if token else {}
                reply = connection.download(url, headers | bearer, Budget(_DOWNLOAD_SECONDS), sink)
                if is_last or not (reply.status == 401 and token):
                    break
                assert isinstance(client, BackendClient)
                client.credentials.forget(token)
                token = client.token(Budget(_REQUEST_SECONDS))
        return reply


def _unwrap(path: Path) -> None:
    """Replaces a Binary by the lines in it, which can then be counted, and read in shards."""
    try:
        with opened(str(path)) as saved:
            if holds_lines(saved):
                return
        with opened(str(path)) as saved:
            lines = unwrapped(saved.read())
    except _BAD_FILE:
        return  # It fails again, and is reported, when the file is read.
    if lines:
        with path.open("wb") as file:
            _write(file, lines)


def _write(file: IO[bytes], chunk: bytes) -> None:
    """A full disk must not pass for a fault of the server's."""
    try:
        file.write(chunk)
    except OSError as error:
        raise UserError(f"{file.name}: {error.strerror}; set TMPDIR to a larger disk") from error


def _is_transient(error: FetchError) -> bool:
    if error.status is None:
        return not isinstance(error, _Refused)
    with suppress(NotFhir):
        if any(issue.code in _TRANSIENT_ISSUES for issue in read_page(error.body).issues):
            return True
    return error.status == 429 or error.status in _TRANSIENT_STATUSES
