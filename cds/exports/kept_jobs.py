"""Remembers an unfinished `$export` job between runs, in a file that only its user can read."""

import hashlib
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
from platformdirs import user_data_path

from cds.core.errors import file_errors
from cds.exports.export_job import Ticket
from cds.exports.output import replacing


class KeptJob(NamedTuple):
    ticket: Ticket
    started: datetime


class JobFile:
    """There is one for each server, client and Group. It holds no token and no patient data."""

    def __init__(self, base: str, client_id: str | None, group: str | None) -> None:
        name = hashlib.sha256(msgspec.json.encode([base, client_id, group])).hexdigest()[:16]
        self.path = user_data_path("riskhooks") / "exports" / f"{name}.json"

    def read(self) -> KeptJob | None:
        with suppress(OSError, msgspec.DecodeError, UnicodeDecodeError):
            return msgspec.json.decode(self.path.read_bytes(), type=KeptJob)
        return None

    def write(self, ticket: Ticket) -> None:
        with file_errors(self.path.parent):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(self.path) as file:
            file.write(msgspec.json.encode(KeptJob(ticket, datetime.now(UTC))).decode())

    def remove(self) -> None:
        with suppress(OSError):
            self.path.unlink()
