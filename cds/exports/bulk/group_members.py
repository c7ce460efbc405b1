"""Lists a Group's patients by `$export`, for a server that offers no other way.

Oracle Health has no search across patients, and no read of a Group (cerner/fhir.cerner.com,
`content/millennium/bulk-data/group-export.md`).
"""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from tempfile import TemporaryDirectory

from cds.auth.ehrs import LinkedEhr
from cds.core.errors import UserError
from cds.exports.bulk.job import STOPPED, ExportFile, ExportJob
from cds.exports.file_records import read_record
from cds.exports.sources import READ_ERRORS, numbered_records, shard_of
from cds.fhir.client import FhirServer
from cds.fhir.http import FetchError

MOST_MEMBERS = 200_000
_JOB_SECONDS = 2 * 3600
_RELEASE_SECONDS = 20
_RELEASE_SECONDS_WHEN_STOPPING = 2
_LOOK_EVERY_SECONDS = 0.1
_NOT_SAVED: tuple[type[Exception], ...] = (UserError, *READ_ERRORS)

_log = logging.getLogger(__name__)


def exported_members(
    ehr: LinkedEhr, server: FhirServer, group: str, stopping: threading.Event
) -> set[str]:
    """Returns the ids of all of the Group's patients, or raises `FetchError`."""
    job = ExportJob(ehr, server, _JOB_SECONDS, stopping)
    members: Future[set[str]] = Future()

    def export() -> None:
        try:
            members.set_result(_members(job, group))
        except Exception as error:
            members.set_exception(error)

    # In a thread of its own, so that a request that hangs does not hold up a stop.
    threading.Thread(target=export, name="group-export", daemon=True).start()
    try:
        while not wait([members], _LOOK_EVERY_SECONDS).done:
            if stopping.is_set():
                raise FetchError(STOPPED)
        return members.result()
    except FetchError as error:
        raise FetchError(f"the Group's export failed: {error}", error.status) from None
    except _NOT_SAVED:
        raise FetchError("the Group's export could not be saved and read under TMPDIR") from None
    finally:
        try:
            job.release(_RELEASE_SECONDS_WHEN_STOPPING if stopping.is_set() else _RELEASE_SECONDS)
        except FetchError as error:
            _log.warning("The Group's export could not be deleted from the server: %s.", error)


def _members(job: ExportJob, group: str) -> set[str]:
    job.start(group, ["Patient"])
    files = job.wait()
    members: set[str] = set()
    with TemporaryDirectory(prefix="cds-export-") as folder:
        path = Path(folder) / "members.ndjson"
        for file in filter(_bears_on_members, files):
            job.download(file, path)
            for member in _patient_ids(path):
                members.add(member)
                if len(members) > MOST_MEMBERS:
                    raise FetchError(f"it has over {MOST_MEMBERS:,} patients")
    if not members and any(file.role == "output" and file.lines != 0 for file in files):
        raise FetchError("it has files, but no Patient in them")
    return members


def _bears_on_members(file: ExportFile) -> bool:
    """A server that refuses or ignores `_type` exports other types too."""
    is_of_patients = file.role == "output" and file.resource_type in ("Patient", None)
    return is_of_patients or file.role == "error"


def _patient_ids(path: Path) -> Iterator[str]:
    shard = shard_of(path, path.name)
    for _line, record in numbered_records(shard):
        pages, _, gaps = read_record(record, shard)
        has_lost_entry = any(not gap.remains for page in pages for gap in page.gaps)
        if has_lost_entry or any(gap.is_anyones for gap in gaps):
            raise FetchError("the server reported an error, or a file is damaged")
        for patient in (patient for page in pages for patient in page.patients()):
            if not patient.id:
                raise FetchError("a Patient has no id")
            yield patient.id
