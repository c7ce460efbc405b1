"""One view of a ward: reads its patients several at a time, and accounts for every one of them."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from functools import partial

from werkzeug.exceptions import HTTPException

from cds.auth.app_launch import WardChoice
from cds.core.allowance import one_allowance
from cds.core.logs import log_fault
from cds.fhir.client import FhirServer
from cds.fhir.http import FetchError
from cds.fhir.searches import Plan
from cds.fhir.server_library import ServerLibrary
from cds.runtime import Runtime
from cds.store import audit
from cds.store.audit import Visit
from cds.store.database import StoreError
from cds.store.watchlist import known_patients
from cds.web.smart_app.app_session import WardSession
from cds.web.smart_app.ward.bedside import BedsideReader, NoRecord, Sighting
from cds.web.smart_app.ward.census import Census, WardMember, take_census
from cds.web.smart_app.ward.ward_libraries import SkimmedLibrary, WholeLibrary
from cds.web.smart_app.ward.ward_rows import WardRow, unread_row, ward_row

MOST_VIEWS = 16
"""How many lists one process reads at a time. Each has a thread that no hook needs."""
PATIENTS_AT_ONCE = 12
LONGEST_SECONDS = 120
_TEXTS_AT_ONCE = 4
SIGNED_OUT = "The EHR no longer accepts your sign-in. Launch the ward list again."
_NOT_AUDITED = "The service's own store is down, so no more patients could be shown."


class WardLane:
    """The threads and connections that all ward lists share for one server. Hooks have others."""

    def __init__(self, base: str) -> None:
        self.server = FhirServer(base)
        self.readers = ThreadPoolExecutor(PATIENTS_AT_ONCE, thread_name_prefix="ward")


class WardRound:
    """`renewed` returns the session with a token that is fit to use, or None if it has ended."""

    def __init__(
        self,
        runtime: Runtime,
        plan: Plan,
        lane: WardLane,
        session: WardSession,
        renewed: Callable[[WardSession], WardSession | None],
    ) -> None:
        self._runtime, self._plan, self._lane = runtime, plan, lane
        self._session, self._renewed = session, renewed
        self._reader = BedsideReader(runtime, plan, lane.server, lambda _: self._session.token)
        self._ends = time.monotonic() + LONGEST_SECONDS
        self.census = Census("")
        self.has_two_sources = False
        self.problems: list[str] = []
        """A sentence for each reason why the list is incomplete."""
        self.left_out: Counter[NoRecord] = Counter()
        self._rows: dict[str, WardRow] = {}
        self._once_read: str | None = None
        """A patient whom the token could read, by whom we can tell whether it still works."""

    def begin(self, *, wants_all: bool) -> None:
        """Finds who is on the ward or, if the user `wants_all`, whom the watcher knows.

        Raises FetchError if the EHR no longer accepts the token.
        """
        runtime, session = self._runtime, self._session
        ehr = runtime.ehrs.by_name[session.ehr].settings
        keys = runtime.server_keys.of(session.ehr, session.server)
        known = known_patients(runtime.store, keys.key)
        ward = WardChoice() if wants_all else session.ward
        # The watcher's patients can stand in only for the rosters that it watches.
        is_watched = ward in (WardChoice(), WardChoice.usual(ehr))
        self.census = take_census(self._reader.client(), ward, known if is_watched else None)
        self.problems = list(self.census.problems)
        self.has_two_sources = bool(known and session.ward.rosters())

    def rows(self) -> list[WardRow]:
        """Those so far, most urgent first. A record that was merged into another has none."""
        retired = {patient for row in self._rows.values() for patient in row.visit.retired}
        return sorted((r for p, r in self._rows.items() if p not in retired), key=WardRow.order)

    def arrivals(self) -> Iterator[list[WardRow]]:
        """Yields rows as they are read. None is given out before it is in the audit trail."""
        read = partial(self._read, SkimmedLibrary)
        try:
            for batch in self._in_turn(self.census.members, read, PATIENTS_AT_ONCE, self.problems):
                self.left_out.update(found for found in batch if isinstance(found, NoRecord))
                rows = {row.visit.patient: row for row in batch if isinstance(row, WardRow)}
                if new := [row for patient, row in rows.items() if patient not in self._rows]:
                    self._keep(new)
                    yield new
        except StoreError:
            self.problems.append(_NOT_AUDITED)
        self._account_for_the_rest()

    def with_more_text(self) -> list[WardMember]:
        """The patients whose reports and notes were too much to skim, most urgent first."""
        return [WardMember(row.visit.patient) for row in self.rows() if row.is_text_unread]

    def read_the_text(self) -> Iterator[None]:
        """Yields after each step. A row that cannot be bettered goes on saying what it lacks."""
        read = partial(self._read, WholeLibrary)
        with suppress(StoreError):
            for batch in self._in_turn(self.with_more_text(), read, _TEXTS_AT_ONCE, []):
                self._keep(
                    [row for row in batch if isinstance(row, WardRow) and self._betters(row)]
                )
                yield

    def _betters(self, row: WardRow) -> bool:
        first = self._rows.get(row.visit.patient)
        return first is not None and set(row.unread) <= set(first.unread)

    def _in_turn(
        self,
        members: Iterable[WardMember],
        read: Callable[[WardMember], WardRow | NoRecord],
        at_once: int,
        problems: list[str],
    ) -> Iterator[list[WardRow | NoRecord]]:
        """Yields what has been read, whenever something has. Stopping early adds to `problems`.

        Few patients are queued at a time, so that lists which are open together take turns.
        """
        waiting = deque(members)
        reading: set[Future[WardRow | NoRecord]] = set()
        try:
            while waiting or reading:
                if waiting and (why := self._why_stop()):
                    problems.append(why)
                    waiting.clear()
                while waiting and len(reading) < at_once:
                    task = partial(copy_context().run, read, waiting.popleft())
                    reading.add(self._lane.readers.submit(task))
                done, reading = wait(reading, return_when=FIRST_COMPLETED)
                yield [future.result() for future in done]
        finally:
            for future in reading:
                future.cancel()

    def _why_stop(self) -> str | None:
        if time.monotonic() > self._ends:
            return f"Not every record could be read within {LONGEST_SECONDS // 60} minutes."
        try:
            session = self._renewed(self._session)
        except HTTPException:
            return "The EHR did not renew your sign-in, so not every record was read."
        self._session = session or self._session
        return None if session else SIGNED_OUT

    def _visit(self, member: WardMember) -> Visit:
        session = self._session
        return self._runtime.visit(
            session.ehr, session.server, member.id, session.user, session.issuer
        )

    def _read(self, library: type[ServerLibrary], member: WardMember) -> WardRow | NoRecord:
        """Runs on one of the lane's threads."""
        token, visit = self._session.token, self._visit(member)
        try:
            with one_allowance():
                found = self._as_row(member, self._reader.read(visit, library))
        except Exception as error:
            log_fault("reading a patient for the ward list", error)
            found = NoRecord.FAILED
        if found is NoRecord.UNAUTHORIZED and token != self._session.token:
            return self._read(library, member)  # A renewal may have revoked the old token.
        if found is NoRecord.FAILED and member.listed_as:
            return unread_row(visit, member.listed_as, self._plan.models)
        return found

    def _as_row(self, member: WardMember, found: Sighting | NoRecord) -> WardRow | NoRecord:
        if isinstance(found, Sighting) or found is NoRecord.NOT_COVERED:
            self._once_read = member.id
        if isinstance(found, NoRecord):
            return found
        row = ward_row(found, self._plan.models)
        # That the watcher knows someone tells of a diagnosis, which their name alone does not.
        is_telling = found.was_denied and not (member.listed_as or row.assessments)
        return NoRecord.FAILED if is_telling else row

    def _keep(self, rows: list[WardRow]) -> None:
        """Audits each row, unless an earlier one for the patient gave the same answers."""
        with self._runtime.store.writing() as connection:
            for row in rows:
                first = self._rows.get(row.visit.patient)
                if first is None or _audited(first) != _audited(row):
                    audit.record(connection, row.visit, "ward-view", _audited(row))
        self._rows |= {row.visit.patient: row for row in rows}

    def _account_for_the_rest(self) -> None:
        left_out = self.left_out
        has_failures = left_out[NoRecord.FAILED] or any(row.unread for row in self._rows.values())
        if left_out[NoRecord.UNAUTHORIZED] or (has_failures and self._once_read):
            status = self._status_of_token()
            if status == 200:
                left_out[NoRecord.REFUSED] += left_out.pop(NoRecord.UNAUTHORIZED, 0)
            elif status == 401 or left_out[NoRecord.UNAUTHORIZED]:
                self.problems = list(dict.fromkeys([*self.problems, SIGNED_OUT]))
        if count := left_out[NoRecord.FAILED]:
            self.problems.append(
                f"{count:,} of the watcher's records could not be read. Such a patient is not "
                "named, since the EHR has not confirmed that you may see them."
            )
        if left_out[NoRecord.REFUSED] and not (self._once_read or self._rows):
            self.problems.append("The EHR did not let you see any of the patients.")

    def _status_of_token(self) -> int | None:
        """Asks again for a Patient whom the token could read."""
        if self._once_read is None:
            return None
        try:
            self._reader.client().read("Patient", self._once_read)
        except FetchError as error:
            return error.status
        return 200


def _audited(row: WardRow) -> dict[str, object]:
    return {
        "assessments": list(map(audit.answered, row.assessments)),
        "unread": [model.id for model in row.unread],
    }
