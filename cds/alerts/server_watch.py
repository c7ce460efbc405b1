"""The work of watching one FHIR server: searching, rescoring and delivering."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from cds.access.ehrs import LinkedEhr
from cds.advice.questions import by_question
from cds.alerts.delivery import OUR_FAULT, Courier
from cds.alerts.finding import Finder, Found
from cds.alerts.lanes import Lane
from cds.alerts.recording import Policy
from cds.alerts.rescoring import Rescorer
from cds.alerts.webhook import Webhook
from cds.alerts.writeback import write_back
from cds.core.logs import log_fault
from cds.fhir.client import Client, FhirServer
from cds.fhir.http import Budget, FetchError
from cds.fhir.searches import Plan
from cds.runtime import Runtime
from cds.store import outbox, watchlist
from cds.store.audit import Visit
from cds.store.work_queue import Claims, Schedule, Turn, changing

log = logging.getLogger(__name__)

_PATIENTS_AT_ONCE = 6
_NOTIFIED_AT_ONCE = 16
_NEW_MESSAGES_AT_ONCE = 8
_RETRIES_AT_ONCE = 2
# Nobody is waiting at a screen, so these are multiples of a hook's deadline.
_PATIENT_DEADLINES = 10
_SEARCH_DEADLINES = 100


class ServerWatch:
    """Each method that does a piece of work gives what to count it as, or None if it did none."""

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
        self.home = runtime.homes.of(ehr.name, server.connection.base)
        self._finder = Finder(self._store, ehr, server, self.home, plan.models, stopping)
        channels = ["webhook"] * bool(webhook) + ["fhir"] * ehr.settings.write_alerts
        self._rescorer = Rescorer(
            runtime, plan, Policy(plan.models, runtime.settings.silent, channels)
        )
        self._lines = {m.id: group[0].id for group in by_question(plan.models) for m in group}
        self._courier = Courier(self._store, claims, self._send)
        self._baseline = f"baseline {self.home.key}"
        self._has_own_baseline = False

    def lanes(
        self, schedule: Callable[[], Schedule], count: Callable[[str], None], wake: threading.Event
    ) -> list[Lane[Any]]:
        def lane(
            threads: int,
            due: Callable[[Schedule], list[Any]],
            work: Callable[[Any, Schedule], str | None],
        ) -> Lane[Any]:
            def counted(item: Any) -> bool:
                event = work(item, schedule())
                if event:
                    count(event)
                return event is not None

            return Lane(threads, lambda: due(schedule()), counted, wake)

        lanes = [
            lane(1, self._search_due, self._search),
            lane(_NOTIFIED_AT_ONCE, partial(self._patients_due, urgent=True), self._rescore),
            lane(_PATIENTS_AT_ONCE, partial(self._patients_due, urgent=False), self._rescore),
        ]
        for channel in ("webhook", "fhir"):
            for threads, retries in ((_NEW_MESSAGES_AT_ONCE, False), (_RETRIES_AT_ONCE, True)):
                due = partial(
                    outbox.messages_due,
                    self._store,
                    self.home.key,
                    channel,
                    self._lines,
                    retries=retries,
                )
                lanes.append(lane(threads, due, self._courier.deliver))
        return lanes

    def why_it_cannot_write(self) -> str | None:
        """For `write_alerts`, if the server itself says so. One that is down says nothing."""
        if self.ehr.settings.write_alerts:
            with suppress(FetchError):
                offered = self._client(1).capabilities()
                for kind in ("RiskAssessment", "Flag"):
                    if offered.supports(kind, "create") is False:
                        return f"write_alerts cannot work: {self.ehr.name} cannot create a {kind}"
        return None

    def _client(self, deadlines: int) -> Client:
        budget = Budget(self._runtime.settings.deadline * deadlines)
        return self.ehr.own_client(self._server, budget)

    def _search_due(self, schedule: Schedule) -> list[str]:
        key = self.home.key
        if watchlist.search_turn(self._store, key, schedule):
            return [key]
        if self._has_own_baseline and not watchlist.has_baseline_left(self._store, key):
            self._has_own_baseline = False
            self._claims.release(self._baseline)
        return []

    def _search(self, key: str, schedule: Schedule) -> str | None:
        with self._claims.holding(f"search {key}") as is_ours:
            turn = watchlist.search_turn(self._store, key, schedule) if is_ours else None
            if turn is None:
                return None
            found = self._find()
            error = found.troubles[0] if found.troubles else None
            if error:
                log.error("could not search %s for patients: %s", self.ehr.name, error)
            watchlist.search_done(
                self._store,
                key,
                turn._replace(is_quiet=turn.is_quiet and found.has_failed),
                found.patients,
                error,
                today=self._runtime.site.today(),
                is_baseline=self._begins_baseline(turn),
                is_roster=self._finder.is_roster,
            )
        return "searches failed" if error else ""

    def _find(self) -> Found:
        try:
            return self._finder.find(self._client(_SEARCH_DEADLINES))
        except Exception as fault:
            log_fault("searching for patients", fault)
            return Found(set(), [OUR_FAULT], has_failed=True)

    def _begins_baseline(self, search: Turn) -> bool:
        """The baseline lasts only as long as the watcher that began it holds this claim."""
        if not (self._runtime.settings.baseline and search.is_quiet):
            return False
        # If it is taken, that is by a watcher that was killed just as it began one.
        while not (self._has_own_baseline or self._claims.take(self._baseline)):
            time.sleep(0.1)
        self._has_own_baseline = True
        return True

    def _patients_due(self, schedule: Schedule, *, urgent: bool) -> list[str]:
        return watchlist.patients_due(
            self._store, self.home.key, schedule, urgent=urgent, only_found=self._finder.is_roster
        )

    def _rescore(self, patient: str, schedule: Schedule) -> str | None:
        visit = Visit(self.ehr.name, self.home, patient)
        with self._claims.holding(f"patient {visit.server} {patient}") as is_ours:
            turn = watchlist.patient_turn(self._store, visit, schedule) if is_ours else None
            if turn is None or (turn.is_quiet and not self._may_score_baseline()):
                return None
            try:
                error = self._rescorer.rescore(visit, self._client(_PATIENT_DEADLINES), turn)
            except Exception as fault:
                # One patient's trouble must not stop anybody else's alert, or go unlisted. If
                # the store as a whole is down, this write fails too, and says so.
                with changing(self._store, visit.server) as connection:
                    watchlist.finish_turn(connection, visit, turn, OUR_FAULT)
                log_fault("rescoring a patient", fault)
                error = OUR_FAULT
        return "records unreadable" if error else "patients rescored"

    def _may_score_baseline(self) -> bool:
        """One whose watcher has gone is given up, as its patients may have turned high since."""
        if self._has_own_baseline:
            return True
        with self._claims.holding(self._baseline) as is_left:
            if is_left:
                watchlist.abandon_baseline(self._store, self.home.key)
        return is_left

    def _send(self, message: outbox.OutboxMessage) -> None:
        if message.channel == "webhook" and self._webhook:
            self._webhook.deliver(message)
        elif message.channel == "fhir" and self.ehr.settings.write_alerts:
            model = self._runtime.site.models.get(message.model)
            write_back(self._client(_PATIENT_DEADLINES), model, message)
        else:
            raise FetchError("its channel has been switched off")
