"""One pass of the watcher: search for patients, then rescore and deliver for each that is due."""

import logging
import threading
import time
from collections import Counter
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from functools import partial
from itertools import chain

from cds.access.ehrs import LinkedEhr
from cds.advice.questions import by_question
from cds.advice.validation import InvalidResource
from cds.alerts.finding import Found, find_patients
from cds.alerts.recording import Recorder
from cds.alerts.webhook import Webhook, signing_secret
from cds.alerts.writeback import write_back
from cds.errors import UserError
from cds.fhir.client import Client, FhirServer
from cds.fhir.http import Budget, FetchError
from cds.fhir.searches import Plan
from cds.logs import log_fault
from cds.runtime import Runtime
from cds.store import alerts, watchlist
from cds.store.audit import Visit
from cds.store.claims import claim, one_pass_at_a_time
from cds.store.database import StoreError
from cds.store.entries import patients_with_entries
from cds.store.merges import last_seen_as
from cds.store.watchlist import Schedule, Turn

log = logging.getLogger(__name__)

_PATIENTS_AT_ONCE = 6
_RETRIES_AT_ONCE = 2
# Nobody is waiting at a screen, so these are multiples of a hook's deadline.
_PATIENT_DEADLINES = 10
_SEARCH_DEADLINES = 100
_LOOK_EVERY = 1
_OUR_FAULT = "the service failed on it; the log says where"


def watched_servers(runtime: Runtime) -> dict[LinkedEhr, FhirServer]:
    """A server given by flag belongs to the EHR that lists it, so that both key rows alike."""
    named = [runtime.ehrs.by_name[name] for name in runtime.settings.ehr]
    pairs = [
        (next((ehr for ehr in named if ehr.server(url)), runtime.ehrs.owner_of(url)), url)
        for url in runtime.settings.fhir_server
    ] or [(ehr, url) for ehr in named for url in ehr.settings.fhir_server]
    servers = {ehr: server for ehr, url in pairs if (server := ehr.server(url))}
    if not servers or len(servers) < len(pairs):
        raise UserError("name one server for each EHR to watch, with --fhir-server")
    settings = runtime.settings
    is_named = any(ehr in named for ehr in servers)
    if is_named and (settings.group or settings.patient_list or settings.write_alerts):
        raise UserError("for a named EHR, set group, patient_list and write_alerts in its table")
    return servers


class Watcher:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._store, self._settings = runtime, runtime.store, runtime.settings
        self._ehrs = watched_servers(runtime)
        models = [
            model
            for model in runtime.site.models.values()
            if model.definition.firm or model.outcomes
        ]
        self._plan = Plan(models or list(runtime.site.models.values()))
        self._lines = {m.id: group[0].id for group in by_question(models) for m in group}
        """Messages wait their turn behind those of any model that answers the same question."""
        url = self._settings.webhook
        if not url and not all(ehr.settings.write_alerts for ehr in self._ehrs):
            raise UserError("alerts need somewhere to go: give --webhook, or set write_alerts")
        self._webhook = Webhook(url, signing_secret(self._settings, self._store)) if url else None
        self._telling: dict[tuple[str, str], threading.Lock] = {}
        self.stopping = threading.Event()
        for ehr in self._ehrs:
            watchlist.register(self._store, ehr.name)

    def keep_watching(self) -> None:
        while not self.stopping.is_set():
            try:
                if tally := self.make_pass(Schedule(time.time() - self._settings.interval, False)):
                    log.info("%s", describe(tally))
            except StoreError as error:
                log.error("the store is down, so nothing is rescored: %s", error)
            self.stopping.wait(_LOOK_EVERY)

    def make_pass(self, schedule: Schedule) -> Counter[str]:
        """How many of each thing happened. Raises StoreError if the store is down."""
        tally: Counter[str] = Counter()
        with (
            one_pass_at_a_time(self._store),
            ThreadPoolExecutor(_PATIENTS_AT_ONCE) as pool,
            ThreadPoolExecutor(_RETRIES_AT_ONCE) as couriers,
        ):
            for ehr in self._ehrs:
                tally.update(self._pass_over(ehr, schedule, pool, couriers))
        return tally

    def _pass_over(
        self, ehr: LinkedEhr, schedule: Schedule, pool: Executor, couriers: Executor
    ) -> list[str]:
        """What is owed already waits for no FHIR server, and holds up no rescoring."""
        owed = watchlist.patients_owed(self._store, ehr.name, schedule)
        retries = [couriers.submit(self._tell, ehr, schedule, patient) for patient in owed]
        try:
            events = self._search(ehr, schedule)
            due = watchlist.patients_due(self._store, ehr.name, schedule)
            events += chain.from_iterable(pool.map(partial(self._attend, ehr, schedule), due))
            wait(retries, None if schedule.ignores_back_off else _LOOK_EVERY)
        finally:
            # The rest are left to the next pass, which must not wait on a webhook that hangs.
            begun = [retry for retry in retries if not retry.cancel()]
        events += chain.from_iterable(retry.result() for retry in begun)
        self._telling.clear()
        return events

    def _client(self, ehr: LinkedEhr, deadlines: int) -> Client:
        return ehr.own_client(self._ehrs[ehr], Budget(self._settings.deadline * deadlines))

    def _search(self, ehr: LinkedEhr, schedule: Schedule) -> list[str]:
        with claim(self._store, ehr.name, wait=schedule.ignores_back_off) as is_ours:
            turn = watchlist.search_turn(self._store, ehr.name, schedule) if is_ours else None
            if turn is None:
                return []
            patients, troubles = self._find(ehr)
            error = troubles[0] if troubles else None
            if error:
                log.error("could not search %s for patients: %s", ehr.name, error)
            if error and not patients:
                watchlist.search_failed(self._store, ehr.name, turn, error)
            else:
                if not (ehr.settings.group or ehr.settings.patient_list):
                    # A qualifying diagnosis may be recorded nowhere but in a clinician's entry.
                    patients |= patients_with_entries(self._store, ehr.name)
                quiet = self._settings.baseline and turn.is_quiet
                watchlist.search_found(self._store, ehr.name, turn, patients, error, quiet=quiet)
            return ["searches failed"] if error else []

    def _find(self, ehr: LinkedEhr) -> Found:
        try:
            client = self._client(ehr, _SEARCH_DEADLINES)
            return find_patients(client, ehr.settings, self._plan.models)
        except Exception as fault:
            log_fault("searching for patients", fault)
            return Found(set(), [_OUR_FAULT])

    def _attend(self, ehr: LinkedEhr, schedule: Schedule, patient: str) -> list[str]:
        if self.stopping.is_set():
            return []
        visit = Visit(ehr.name, patient)
        events, visit = self._rescore(ehr, visit, schedule)
        if events and not all(m.attempts for m in alerts.undelivered(self._store, visit)):
            events += self._tell(ehr, schedule, visit.patient)
        return events

    def _tell(self, ehr: LinkedEhr, schedule: Schedule, patient: str) -> list[str]:
        """One thread of one watcher at a time, so that a patient's messages go out in order."""
        if self.stopping.is_set():
            return []
        own_turn = self._telling.setdefault((ehr.name, patient), threading.Lock())
        with own_turn, claim(self._store, ehr.name, "tell", patient, wait=True):
            return self._deliver(ehr, Visit(ehr.name, patient), schedule)

    def _rescore(self, ehr: LinkedEhr, visit: Visit, schedule: Schedule) -> tuple[list[str], Visit]:
        """What happened, and to whom: a retired record's news is that of the record in use."""
        with claim(self._store, ehr.name, "rescore", visit.patient) as is_ours:
            turn = watchlist.patient_turn(self._store, visit, schedule) if is_ours else None
            if turn is None:
                return [], visit
            try:
                error, visit = self._assess(ehr, visit, turn)
            except Exception as fault:
                # One patient's trouble must not stop anybody else's alert, or go unlisted. If
                # the store as a whole is down, this write fails too, and ends the pass.
                with self._store.writing() as connection:
                    watchlist.patient_scored(connection, visit, turn, _OUR_FAULT)
                log_fault("rescoring a patient", fault)
                error = _OUR_FAULT
        return ["records unreadable" if error else "patients rescored"], visit

    def _assess(self, ehr: LinkedEhr, visit: Visit, turn: Turn) -> tuple[str | None, Visit]:
        """Stores what is found, and gives the reason if any of the record went unread."""
        outcome = self._runtime.assess(self._plan, visit, self._client(ehr, _PATIENT_DEADLINES), {})
        # An entry that was left out may be all that holds back an alert or its correction.
        gaps = (found.gaps for found in outcome.assessments.values() if not found.firm)
        error = next(chain(*outcome.unread.values(), *gaps), None)
        channels = ["webhook"] * bool(self._webhook) + ["fhir"] * ehr.settings.write_alerts
        with self._store.writing(durable=True) as connection:
            # First, for its row lock: a claim is lost, unnoticed, if its connection is.
            watchlist.patient_scored(connection, visit, turn, error)
            own = visit.of(outcome.person)
            if last_seen_as(connection, own.ehr, own.patient).id != own.patient:
                return error, own  # The record in use has just shown that this one is retired.
            if own.patient != visit.patient:
                watchlist.take_over(self._store, connection, own)
            Recorder(connection, own, channels).record(
                self._plan.models, outcome.assessments, self._settings, is_baseline=turn.is_quiet
            )
        return error, own

    def _deliver(self, ehr: LinkedEhr, visit: Visit, schedule: Schedule) -> list[str]:
        events, held_up = [], set()
        for message in alerts.undelivered(self._store, visit):
            line = message.channel, self._lines.get(message.model, message.model)
            # Another watcher's attempt during this same pass counts as the pass's one attempt.
            is_due = (
                message.tried < schedule.stale
                if schedule.ignores_back_off
                else message.next_try <= time.time()
            )
            if line in held_up or not is_due:
                held_up.add(line)
                continue
            error = None
            try:
                self._send(ehr, message)
            except (FetchError, InvalidResource) as failure:
                error = str(failure)
            except Exception as fault:
                log_fault("delivering a message", fault)
                error = _OUR_FAULT
            if error:
                held_up.add(line)
                log.error("could not deliver %s by %s: %s", message.key, message.channel, error)
            alerts.settle(self._store, message, error)
            events.append("deliveries failed" if error else "messages delivered")
        return events

    def _send(self, ehr: LinkedEhr, message: alerts.Message) -> None:
        model = self._runtime.site.models.get(message.model)
        if message.channel == "webhook" and self._webhook:
            self._webhook.deliver(message)
        elif message.channel == "fhir" and ehr.settings.write_alerts and model:
            write_back(self._client(ehr, _PATIENT_DEADLINES), model, message)
        else:
            raise FetchError("its channel or model has been switched off")


def describe(tally: Counter[str]) -> str:
    return (
        ", ".join(f"{what}: {count:,}" for what, count in sorted(tally.items()))
        or "nothing was due"
    )


def has_failures(tally: Counter[str]) -> bool:
    return bool(tally.keys() - {"patients rescored", "messages delivered"})
