"""Saves a server's `$export` in a folder for `cds screen`, resuming a job that was left."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from cds.access.backend import READ_TYPES
from cds.access.ehrs import Ehrs, LinkedEhr
from cds.chart.export_types import Coverage, LeftOut, counts_by_type
from cds.core.errors import UserError
from cds.exports.export_job import File, Job, UnlistedHost, is_transient
from cds.exports.index import Progress
from cds.exports.kept_jobs import JobFile
from cds.exports.type_probe import probe
from cds.fhir.client import Client, FhirServer
from cds.fhir.http import Budget, FetchError
from cds.settings import Settings

_JOB_SECONDS = 48 * 3600
_RELEASE_SECONDS = 20
_PROBE_SECONDS = 30
_RESUMED_FOR = timedelta(hours=72)
"""An older export would hide too many new results."""
_EXPIRED = (404, 410)
_NOT_OFFERED = (400, 404, 405, 501)
_UNAUTHORIZED = (401, 403)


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


class BulkExport:
    def __init__(
        self,
        ehr: LinkedEhr,
        server: FhirServer,
        group: str | None,
        progress: Progress,
        warn: Callable[[str], None],
    ) -> None:
        self._base, self._group = server.connection.base, group
        self._progress, self._warn = progress, warn
        self._job = Job(ehr, server, _JOB_SECONDS, threading.Event())
        self._new_client: Callable[[], Client] = lambda: ehr.own_client(
            server, Budget(_PROBE_SECONDS)
        )
        self._coverage = Coverage(frozenset(), {}, has_errors=False)
        self._job_file = JobFile(self._base, ehr.settings.client_id, group)
        self._is_kept = False
        """Whether the next run can resume the job."""

    @contextmanager
    def saved(self) -> Iterator[Path]:
        """A folder with all of the manifest's files, or it raises UserError.

        The server's job is deleted once it has been used. Until then it is kept for the next run.
        """
        is_downloaded = False
        try:
            with TemporaryDirectory(prefix="cds-export-") as folder:
                self._save(Path(folder))
                is_downloaded = True
                yield Path(folder)
            self._is_kept = False
        except UserError:
            self._is_kept &= not is_downloaded  # The same files would fail in the same way.
            raise
        finally:
            if self._is_kept:
                self._warn(
                    "The export is kept on the server, and the same command will resume it. "
                    f"To export afresh instead, delete {self._job_file.path}."
                )
            else:
                self._release()

    def left_out(self, resource_type: str, patients: Sequence[str]) -> LeftOut | None:
        """For a type that the saved files lack. None if these patients truly have none."""
        return probe(self._new_client, resource_type, patients, self._coverage)

    def _save(self, folder: Path) -> None:
        self._progress("Exporting", 0, 0)
        try:
            if not self._resumed(folder):
                self._start()
                self._download(self._wait(), folder)
        except FetchError as error:
            cause = f"{self._base}: $export failed: {error}"
            if isinstance(error, UnlistedHost):
                cause += f'. If you trust it, set download_host = ["{error.origin}"]'
            raise UserError(cause) from error

    def _start(self) -> None:
        try:
            ticket = self._job.start(self._group, READ_TYPES)
        except FetchError as error:
            if error.status in _NOT_OFFERED and (advice := self._what_is_offered()):
                raise FetchError(f"{error}. {advice}") from None
            raise
        try:
            self._job_file.write(ticket)
            self._is_kept = True
        except UserError as error:
            self._warn(f"If this export fails, it cannot be resumed: {error}.")

    def _what_is_offered(self) -> str | None:
        """What the CapabilityStatement adds to a refusal."""
        try:
            offered = self._new_client().capabilities()
        except FetchError:
            return None
        if not offered.exports_groups:
            return "It lists no bulk export: give a PATH of FHIR files instead"
        return None if self._group else "It may export only a Group: name one with --group"

    def _resumed(self, folder: Path) -> bool:
        """Whether an earlier run's job gave all of its files."""
        if (kept := self._job_file.read()) is None:
            return False
        self._job.ticket, self._is_kept = kept.ticket, True
        started = f"{kept.started:%Y-%m-%d %H:%M} UTC"
        if abs(datetime.now(UTC) - kept.started) < _RESUMED_FOR:
            self._warn(f"Resuming the export of {started}. It may lack what was charted since.")
            try:
                self._download(self._wait(), folder)
                return True
            except FetchError as error:
                if self._is_kept and error.status not in _EXPIRED:
                    raise
        self._warn(f"The export of {started} has expired or failed. Starting another.")
        self._release()
        for path in folder.iterdir():
            path.unlink()
        return False

    def _wait(self) -> list[File]:
        try:
            return self._job.wait()
        except FetchError as error:
            # A job that the server says has failed is not worth keeping.
            self._is_kept &= is_transient(error) or error.status in _UNAUTHORIZED
            raise

    def _download(self, files: list[File], folder: Path) -> None:
        self._progress("Exporting", 1, 1)
        counts = []
        for number, file in enumerate(files, start=1):
            self._job.download(file, path := folder / f"{file.role}-{number}.ndjson")
            if file.role == "output":
                counts.append((file.resource_type, file.lines if path.stat().st_size else 0))
            self._progress("Downloading", number, len(files))
        if all(file.role != "output" for file in files):
            (folder / "output.ndjson").touch()  # A folder with no output would be no export.
        if errors := sum(file.role == "error" for file in files):
            self._warn(f"The server reported problems with the export. Error files: {errors:,}.")
        assert self._job.ticket
        asked = frozenset(self._job.ticket.types)
        self._coverage = Coverage(asked, counts_by_type(counts), has_errors=bool(errors))

    def _release(self) -> None:
        self._is_kept = False
        self._job_file.remove()
        try:
            self._job.release(_RELEASE_SECONDS)
        except FetchError as error:
            if error.status not in _EXPIRED:
                self._warn(f"The export could not be deleted from the server: {error}.")
