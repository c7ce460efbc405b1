"""Saves a server's `$export` in a folder, for `cds screen`."""

import threading
from collections.abc import Callable
from pathlib import Path

from cds.access.backend import READ_TYPES
from cds.access.ehrs import Ehrs, LinkedEhr
from cds.errors import UserError
from cds.fhir.client import FhirServer
from cds.fhir.http import FetchError
from cds.population.export_job import Job
from cds.settings import Settings

_JOB_SECONDS = 48 * 3600
_RELEASE_SECONDS = 20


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
    job = Job(ehr, server, _JOB_SECONDS, threading.Event())
    try:
        progress("Exporting", 0, 0)
        job.start(group, READ_TYPES)
        files = job.wait()
        progress("Exporting", 1, 1)
        for number, file in enumerate(files, start=1):
            job.download(file, folder / f"{file.role}-{number}.ndjson")
            progress("Downloading", number, len(files))
        if all(file.role != "output" for file in files):
            (folder / "output.ndjson").touch()  # A folder with no output would be no export.
        if errors := sum(file.role == "error" for file in files):
            warn(f"The server reported problems with the export. Error files: {errors:,}.")
    except FetchError as error:
        raise UserError(f"{server.connection.base}: $export failed: {error}") from error
    finally:
        try:
            job.release(_RELEASE_SECONDS)
        except FetchError as error:
            warn(f"The export could not be deleted from the server: {error}.")
