"""Saves a server's `$export` in a folder for `cds screen`, and asks what the export left out.

An export can take hours, and some servers allow only one a day. So a job whose files could not be
downloaded is kept on the server, and the next run resumes it.
"""

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec
from platformdirs import user_data_path

from cds.auth.ehrs import Ehrs, LinkedEhr
from cds.chart.resource_types import FETCHED_TYPES
from cds.chart.searchsets import withholds
from cds.core.errors import UserError, file_errors
from cds.core.file_io import atomic_write
from cds.exports.bulk.job import ExportFile, ExportJob, StartedJob, UnlistedHost, is_transient
from cds.exports.manifests import ExportScope, LeftOutType, counts_by_type
from cds.exports.progress import Progress
from cds.fhir.client import Client, FhirServer
from cds.fhir.http import GONE, Budget, FetchError
from cds.settings import Settings

_JOB_SECONDS = 48 * 3600
_RELEASE_SECONDS = 20
_PROBE_SECONDS = 30
_RESUMED_FOR = timedelta(hours=72)
"""An older export would hide too many new results."""
_MOST_PROBED_PATIENTS = 200
_NOT_OFFERED = (400, 404, 405, 501)
_UNAUTHORIZED = (401, 403)


def chosen_server(settings: Settings) -> tuple[LinkedEhr, FhirServer]:
    """The one server that the settings single out to export from."""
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
        self._job = ExportJob(ehr, server, _JOB_SECONDS, threading.Event())
        self._new_client: Callable[[], Client] = lambda: ehr.own_client(
            server, Budget(_PROBE_SECONDS)
        )
        self._scope = ExportScope(frozenset(), {}, has_errors=False)
        self._job_file = _JobFile(self._base, ehr.settings.client_id, group)
        self._is_kept = False
        """Whether the next run can resume the job."""

    @contextmanager
    def saved(self) -> Iterator[Path]:
        """Gives a temporary folder with all of the export's files, or raises `UserError`.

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

    def left_out(self, resource_type: str, patients: Sequence[str]) -> LeftOutType | None:
        """Judges a type that the saved files lack. None means that these patients truly have none.

        Servers may hold more than they export, so their searches count for more than the manifest.
        Oracle refuses a `_type` of MedicationAdministration or ServiceRequest
        (cerner/fhir.cerner.com, `content/millennium/bulk-data/group-export.md`), and HAPI one
        outside the patient compartment, such as Medication (its `BulkDataExportProvider`).
        """
        if self._scope.listed.get(resource_type) == 0:
            return None
        with suppress(FetchError):  # Many servers have no search across patients.
            if not self._finds_any(resource_type, {"_count": "1"}):
                return None
        try:
            for patient in patients[:_MOST_PROBED_PATIENTS]:
                if self._finds_any(resource_type, {"patient": patient}):
                    return LeftOutType(
                        resource_type, "though a search shows that the server holds some"
                    )
            if len(patients) <= _MOST_PROBED_PATIENTS:
                return None
        except FetchError:
            with suppress(FetchError):
                if self._new_client().capabilities().omits(resource_type):
                    return LeftOutType(resource_type, "which the server does not offer")
        found = self._scope.left_out(resource_type)
        return found and found._replace(is_gap=True)

    def _finds_any(self, resource_type: str, parameters: dict[str, str]) -> bool:
        page = self._new_client().first_page(resource_type, parameters)
        if page.gaps or any(type(found).__name__ == resource_type for found in page.resources):
            return True
        return bool(page.total or "next" in page.links or any(map(withholds, page.issues)))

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
            job = self._job.start(self._group, FETCHED_TYPES)
        except FetchError as error:
            if error.status in _NOT_OFFERED and (advice := self._what_is_offered()):
                raise FetchError(f"{error}. {advice}") from None
            raise
        try:
            self._job_file.write(job)
            self._is_kept = True
        except UserError as error:
            self._warn(f"If this export fails, it cannot be resumed: {error}.")

    def _what_is_offered(self) -> str | None:
        """Advice for the user, from the CapabilityStatement, after a refusal to export."""
        try:
            offered = self._new_client().capabilities()
        except FetchError:
            return None
        if not offered.exports_groups:
            return "It lists no bulk export: give a PATH of FHIR files instead"
        return None if self._group else "It may export only a Group: name one with --group"

    def _resumed(self, folder: Path) -> bool:
        """Downloads the files of an earlier run's job. False if there is none that can be used."""
        if (kept := self._job_file.read()) is None:
            return False
        self._job.started, self._is_kept = kept.job, True
        started = f"{kept.since:%Y-%m-%d %H:%M} UTC"
        if abs(datetime.now(UTC) - kept.since) < _RESUMED_FOR:
            self._warn(f"Resuming the export of {started}. It may lack what was charted since.")
            try:
                self._download(self._wait(), folder)
                return True
            except FetchError as error:
                if self._is_kept and error.status not in GONE:
                    raise
        self._warn(f"The export of {started} has expired or failed. Starting another.")
        self._release()
        for path in folder.iterdir():
            path.unlink()
        return False

    def _wait(self) -> list[ExportFile]:
        try:
            return self._job.wait()
        except FetchError as error:
            # A job that the server says has failed is not worth keeping.
            self._is_kept &= is_transient(error) or error.status in _UNAUTHORIZED
            raise

    def _download(self, files: list[ExportFile], folder: Path) -> None:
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
        assert self._job.started
        asked = frozenset(self._job.started.types)
        self._scope = ExportScope(asked, counts_by_type(counts), has_errors=bool(errors))

    def _release(self) -> None:
        self._is_kept = False
        self._job_file.remove()
        try:
            self._job.release(_RELEASE_SECONDS)
        except FetchError as error:
            if error.status not in GONE:
                self._warn(f"The export could not be deleted from the server: {error}.")


class _KeptJob(NamedTuple):
    job: StartedJob
    since: datetime


class _JobFile:
    """Remembers an unfinished job between runs, in a file that only its user can read.

    There is one for each server, client and Group. It holds no token and no patient data.
    """

    def __init__(self, base: str, client_id: str | None, group: str | None) -> None:
        name = hashlib.sha256(msgspec.json.encode([base, client_id, group])).hexdigest()[:16]
        self.path = user_data_path("riskhooks") / "exports" / f"{name}.json"

    def read(self) -> _KeptJob | None:
        with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
            return msgspec.json.decode(self.path.read_bytes(), type=_KeptJob)
        return None

    def write(self, job: StartedJob) -> None:
        with file_errors(self.path.parent):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(self.path, private=True) as file:
            file.write(msgspec.json.encode(_KeptJob(job, datetime.now(UTC))).decode())

    def remove(self) -> None:
        with suppress(OSError):
            self.path.unlink()
