"""The work of watching one FHIR server: listing its patients, rescoring them and delivering.

Patients are checked in batches, and only those who may have news are then rescored alone. Some skip
the check: those who are new, whom a notification names or whose record failed last time, and
everyone once a day, in case the server's joint searches have a fault that cannot be seen.
"""

import logging
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

from cds.advice.questions import by_question
from cds.alerts.batch_check import BatchCheck
from cds.alerts.channels import WRITTEN_TYPES, Webhook, write_back
from cds.alerts.patient_lists import PatientList, PatientLister
from cds.alerts.recorder import Policy
from cds.alerts.rescorer import Rescorer
from cds.alerts.sender import MessageSender
from cds.alerts.work_done import OUR_FAULT, Done
from cds.alerts.worker_pool import WorkerPool
from cds.auth.ehrs import LinkedEhr
from cds.chart.gaps import Gap
from cds.core.logs import log_fault
from cds.fhir.client import Client, FhirServer
from cds.fhir.http import Budget, FetchError
from cds.fhir.joint_searches import MOST_PATIENTS
from cds.fhir.searches import Plan
from cds.runtime import Runtime
from cds.store import outbox, watchlist
from cds.store.audit import Visit
from cds.store.outbox import OutboxMessage
from cds.store.watchlist import DuePatient
from cds.store.work_queue import Claims, Schedule, Turn, changing

log = logging.getLogger(__name__)

_CHANNELS = ("webhook", "fhir")
_ROUTINE_AT_ONCE = 6
_HANDED_ON_AT_ONCE = 6
_NOTIFIED_AT_ONCE = 16
_NEW_MESSAGES_AT_ONCE = 8
_RETRIES_AT_ONCE = 2
# Nobody is waiting at a screen, so this work may take several times a hook's deadline.
_BATCH_SEARCH_DEADLINES = 3
_PATIENT_DEADLINES = 10
_SEARCH_DEADLINES = 100

_Routine: TypeAlias = tuple[str, ...] | str
"""A batch of patients to check, or one patient to rescore alone."""


class ServerWatch:
    """Each method that does a piece of work returns how it went, or None if it had none to do."""

    def __init__(
        self,
        runtime: Runtime,
        ehr: LinkedEhr,
        server: FhirServer,
        plan: Plan,
        webhook: Webhook | None,
        claims: Claims,
        stopping: threading.Event,
    ) -> None:
        self._runtime, self._store, self._claims = runtime, runtime.store, claims
        self.ehr, self._server, self._webhook = ehr, server, webhook
        self.keys = runtime.server_keys.of(ehr.name, server.connection.base)
        self._lister = PatientLister(self._store, ehr, server, self.keys, plan.models, stopping)
        is_on = {"webhook": webhook is not None, "fhir": ehr.settings.write_alerts}
        channels = [channel for channel in _CHANNELS if is_on[channel]]
        policy = Policy(plan.models, runtime.settings.silent, channels)
        self._rescorer = Rescorer(runtime, plan, policy, runtime.site.assess)
        batch_client = partial(self._client, _BATCH_SEARCH_DEADLINES)
        self._batches = BatchCheck(runtime, plan, policy, batch_client)
        self._handed_on: dict[str, None] = {}
        """The patients whom a check has left to be rescored alone, in the order of their checks."""
        self._queues = {m.id: group[0].id for group in by_question(plan.models) for m in group}
        self._sender = MessageSender(self._store, claims, self._send)
        self._baseline = f"baseline {self.keys.key}"
        self._has_own_baseline = False

    def pools(
        self, schedule: Callable[[], Schedule], count: Callable[[Done], None], wake: threading.Event
    ) -> list[WorkerPool[Any]]:
        """Returns a pool for each kind of work. `count` is told how each piece of it went."""

        def pool(
            threads: int,
            due: Callable[[Schedule], list[Any]],
            work: Callable[[Any, Schedule], Done | None],
        ) -> WorkerPool[Any]:
            def counted(piece: Any) -> bool:
                done = work(piece, schedule())
                # A search that worked is routine, and is left out of the summary.
                if done and done is not Done.SEARCHED:
                    count(done)
                return done is not None

            return WorkerPool(threads, lambda: due(schedule()), counted, wake)

        def check_or_rescore(routine: _Routine, schedule: Schedule) -> Done | None:
            if isinstance(routine, str):
                return self._rescore(routine, schedule)
            for _ in range(self._check(routine, schedule)):
                count(Done.RESCORED)
            wake.set()
            return None

        pools = [
            pool(1, self._poll_search, self._search),
            pool(_NOTIFIED_AT_ONCE, self._notified, self._rescore),
            pool(_ROUTINE_AT_ONCE, self._routine_due, check_or_rescore),
            pool(_HANDED_ON_AT_ONCE, lambda _: list(self._handed_on), self._rescore_handed_on),
        ]
        for channel in _CHANNELS:
            due = partial(outbox.messages_due, self._store, self.keys.key, channel, self._queues)
            pools += [
                pool(_NEW_MESSAGES_AT_ONCE, partial(due, retries=False), self._sender.deliver),
                pool(_RETRIES_AT_ONCE, partial(due, retries=True), self._sender.deliver),
            ]
        return pools

    def why_it_cannot_write(self) -> str | None:
        """Returns why `write_alerts` cannot work, if the server is up and says so itself."""
        if self.ehr.settings.write_alerts:
            with suppress(FetchError):
                offered = self._client(1).capabilities()
                for kind in WRITTEN_TYPES:
                    if offered.supports(kind, "create") is False:
                        return f"write_alerts cannot work: {self.ehr.name} cannot create a {kind}"
        return None

    def _client(self, deadlines: int) -> Client:
        budget = Budget(self._runtime.settings.deadline * deadlines)
        return self.ehr.own_client(self._server, budget)

    def _poll_search(self, schedule: Schedule) -> list[str]:
        """Returns the server's key if its search is due. If not, releases a finished baseline."""
        key = self.keys.key
        if watchlist.search_turn(self._store, key, schedule):
            return [key]
        if self._has_own_baseline and not watchlist.has_baseline_left(self._store, key):
            self._has_own_baseline = False
            self._claims.release(self._baseline)
        return []

    def _search(self, key: str, schedule: Schedule) -> Done | None:
        with self._claims.holding(f"search {key}") as is_ours:
            turn = watchlist.search_turn(self._store, key, schedule) if is_ours else None
            if turn is None:
                return None
            found = self._list_patients()
            error = str(found.gaps[0]) if found.gaps else None
            if error:
                log.error("could not search %s for patients: %s", self.ehr.name, error)
            watchlist.search_done(
                self._store,
                key,
                turn._replace(is_quiet=turn.is_quiet and found.has_failed),
                found.patients,
                error,
                today=self._runtime.site.today(),
                is_baseline=self._claim_baseline(turn),
                is_roster=self._lister.is_roster,
            )
        return Done.SEARCH_FAILED if error else Done.SEARCHED

    def _list_patients(self) -> PatientList:
        try:
            return self._lister.refresh(self._client(_SEARCH_DEADLINES))
        except Exception as bug:
            log_fault("searching for patients", bug)
            return PatientList(set(), [Gap(OUR_FAULT)], has_failed=True)

    def _claim_baseline(self, search: Turn) -> bool:
        """Claims the baseline if this search is to begin it. It lasts only as long as the claim."""
        if not (self._runtime.settings.baseline and search.is_quiet):
            return False
        # If it is taken, that is by a watcher that was killed just as it began one.
        while not (self._has_own_baseline or self._claims.take(self._baseline)):
            time.sleep(0.1)
        self._has_own_baseline = True
        return True

    def patients_left(self, schedule: Schedule) -> int:
        return sum(len(self._patients_due(schedule, urgent=urgent)) for urgent in (True, False))

    def _patients_due(self, schedule: Schedule, *, urgent: bool) -> list[DuePatient]:
        return watchlist.patients_due(
            self._store, self.keys.key, schedule, urgent=urgent, only_found=self._lister.is_roster
        )

    def _notified(self, schedule: Schedule) -> list[str]:
        return [patient.id for patient in self._patients_due(schedule, urgent=True)]

    def _routine_due(self, schedule: Schedule) -> list[_Routine]:
        """Records that failed go last, since they may hang again."""
        alone, together, failed, now = [], [], [], time.time()
        for patient, tried, has_failed in self._patients_due(schedule, urgent=False):
            if patient in self._handed_on or self._claims.is_held(self._check_claim(patient)):
                continue
            if has_failed:
                failed.append(patient)
            elif self._must_be_read_alone(patient, tried, now):
                alone.append(patient)
            else:
                together.append(patient)
        starts = range(0, len(together), MOST_PATIENTS)
        return [*alone, *(tuple(together[n : n + MOST_PATIENTS]) for n in starts), *failed]

    def _must_be_read_alone(self, patient: str, tried: float, now: float) -> bool:
        """Each patient has their own moment in the period, so that these readings are spread."""
        period = self._runtime.settings.read_alone_every
        if not (tried and period):
            return True
        own_moment = zlib.crc32(patient.encode()) % period
        return (tried - own_moment) // period != (now - own_moment) // period

    def _check_claim(self, patient: str) -> str:
        """It is not the claim for a rescoring, so a slow batch holds up no notification."""
        return f"check {self.keys.key} {patient}"

    def _check(self, patients: tuple[str, ...], schedule: Schedule) -> int:
        """Returns how many of the patients were found to have no news."""
        by_claim = {self._check_claim(patient): patient for patient in patients}
        with self._claims.holding(*by_claim) as claimed:
            ours = {by_claim[name] for name in claimed}.difference(self._handed_on)
            turns = watchlist.routine_turns(self._store, self.keys.key, ours, schedule)
            began = time.time()
            # A patient whose moment has come while the batch waited is left due.
            visits = {
                Visit(self.ehr.name, self.keys, patient): turn
                for patient, turn in sorted(turns.items())
                if not self._must_be_read_alone(patient, turn.tried, began)
            }
            return self._batches.check(visits, began, hand_on=self._handed_on.setdefault)

    def _rescore_handed_on(self, patient: str, schedule: Schedule) -> Done | None:
        try:
            return self._rescore(patient, schedule)
        finally:
            self._handed_on.pop(patient, None)

    def _rescore(self, patient: str, schedule: Schedule) -> Done | None:
        visit = Visit(self.ehr.name, self.keys, patient)
        with self._claims.holding(f"patient {visit.server} {patient}") as is_ours:
            turn = watchlist.patient_turn(self._store, visit, schedule) if is_ours else None
            if turn is None or (turn.is_quiet and not self._settle_baseline()):
                return None
            try:
                error = self._rescorer.rescore(visit, self._client(_PATIENT_DEADLINES), turn)
            except Exception as bug:
                # One patient's failure must not stop anybody else's alert, or go unlisted. If
                # the store as a whole is down, this write fails too, and says so.
                with changing(self._store, visit.server) as connection:
                    watchlist.finish_turn(connection, visit, turn, OUR_FAULT)
                log_fault("rescoring a patient", bug)
                error = OUR_FAULT
        return Done.UNREADABLE if error else Done.RESCORED

    def _settle_baseline(self) -> bool:
        """Gives up a baseline whose watcher has gone, as its patients may have turned high since.

        Returns whether we may rescore its patients, which is so unless another watcher holds it.
        """
        if self._has_own_baseline:
            return True
        with self._claims.holding(self._baseline) as is_left:
            if is_left:
                watchlist.abandon_baseline(self._store, self.keys.key)
        return bool(is_left)

    def _send(self, message: OutboxMessage) -> None:
        if message.channel == "webhook" and self._webhook:
            self._webhook.deliver(message)
        elif message.channel == "fhir" and self.ehr.settings.write_alerts:
            model = self._runtime.site.models.get(message.model)
            write_back(self._client(_PATIENT_DEADLINES), model, message)
        else:
            raise FetchError("its channel has been switched off")
