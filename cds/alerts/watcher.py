"""The watcher's main loop: it starts whatever work is due, for one pass or until it is stopped."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection

from cds.alerts.channels import Webhook, signing_secret
from cds.alerts.server_watch import ServerWatch
from cds.alerts.work_done import Done
from cds.alerts.worker_pool import WorkerPool
from cds.auth.ehrs import LinkedEhr
from cds.core.errors import UserError
from cds.exports.progress import Progress, no_progress
from cds.fhir.client import FhirServer
from cds.fhir.searches import Plan
from cds.runtime import Runtime
from cds.store import watchlist
from cds.store.database import StoreError
from cds.store.server_keys import WATCHERS_TABLES, advice_on, is_name
from cds.store.work_queue import Claims, Schedule

log = logging.getLogger(__name__)

_LOOK_EVERY = 0.2
_SHOW_EVERY = 1
_PAUSE_WHILE_THE_STORE_IS_DOWN = 1
_LONGEST_WIND_DOWN = 10
_MOST_UNLOGGED = 10_000


def servers_to_watch(runtime: Runtime) -> list[tuple[LinkedEhr, FhirServer]]:
    """Returns the servers given by flag or, if none is, every server in the settings."""
    settings = runtime.settings
    named = [runtime.ehrs.by_name[name] for name in settings.ehr]
    if settings.fhir_server:
        pairs = [(_ehr_listing(runtime, named, url), url) for url in settings.fhir_server]
    else:
        pairs = [(ehr, url) for ehr in named for url in ehr.settings.fhir_server]
    # A server that is listed under several addresses is watched at the first.
    by_key: dict[str, tuple[LinkedEhr, FhirServer]] = {}
    for ehr, url in pairs:
        if server := ehr.server(url):
            by_key.setdefault(runtime.server_keys.of(ehr.name, url).key, (ehr, server))
    if not by_key:
        raise UserError("name the server to watch, with --fhir-server")
    is_named = any(ehr in named for ehr, _ in by_key.values())
    if is_named and (settings.group or settings.patient_list or settings.write_alerts):
        raise UserError("for a named EHR, set group, patient_list and write_alerts in its table")
    return list(by_key.values())


def _ehr_listing(runtime: Runtime, named: list[LinkedEhr], url: str) -> LinkedEhr:
    """A server given by flag belongs to the EHR that lists it, whose credentials it needs."""
    return next((ehr for ehr in named if ehr.server(url)), runtime.ehrs.owner_of(url))


class Watcher:
    def __init__(self, runtime: Runtime) -> None:
        self._store, self._settings = runtime.store, runtime.settings
        servers, url = servers_to_watch(runtime), self._settings.webhook
        if not url and not all(ehr.settings.write_alerts for ehr, _ in servers):
            raise UserError("alerts need somewhere to go: give --webhook, or set write_alerts")
        webhook = Webhook(url, signing_secret(self._settings, self._store)) if url else None
        every_model = list(runtime.site.models.values())
        # A model that is never firm, and looks for no event, can give no alert.
        plan = Plan([m for m in every_model if m.definition.firm or m.outcomes] or every_model)
        self.stopping = threading.Event()
        self._claims, self._wake = Claims(self._store), threading.Event()
        self._counted: list[Done] = []
        self._watches = [
            ServerWatch(runtime, ehr, server, plan, webhook, self._claims, self.stopping)
            for ehr, server in servers
        ]
        for watch in self._watches:
            self._take_over_former_rows(runtime, watch)
            if cause := watch.why_it_cannot_write():
                if not webhook:
                    raise UserError(f"{cause}: use --webhook instead")
                log.error("%s", cause)
        self._check_for_unplaced_alerts(runtime.server_keys.unclaimed)
        with self._store.writing() as connection:
            self.register(connection)

    def _take_over_former_rows(self, runtime: Runtime, watch: ServerWatch) -> None:
        former = list(watch.keys.former)
        # Rows under a bare name are from a watcher that could watch only one of its servers.
        is_only_one = sum(other.ehr is watch.ehr for other in self._watches) == 1
        if is_only_one and watch.ehr.name not in former:
            former.append(watch.ehr.name)
        runtime.refile(watch.keys.key, former, WATCHERS_TABLES)

    def _check_for_unplaced_alerts(self, unclaimed: Collection[str]) -> None:
        """Watching a server afresh would repeat every alert that is stored under another key."""
        known = watchlist.watched_servers(self._store)
        if self._settings.baseline or all(watch.keys.key in known for watch in self._watches):
            return
        if unplaced := sorted(filter(is_name, known.intersection(unclaimed))):
            raise UserError(f"{advice_on(unplaced[0])}. If they are not, start with --baseline")
        if others := sorted(known.difference(watch.keys.key for watch in self._watches)):
            log.warning(
                "a server is new to this store, which has watched %s. If they are one, stop and "
                "set also_known_as, or its alerts will be repeated",
                others[0],
            )

    def register(self, connection: Connection) -> None:
        for watch in self._watches:
            watchlist.register(self._store, connection, watch.keys.key, watch.ehr.name)

    def keep_watching(self) -> None:
        """Runs until `stopping` is set. A summary is logged whenever the work runs out."""

        def schedule() -> Schedule:
            # Everyone falls due together, when an interval begins, and so fills whole batches.
            now = time.time()
            return Schedule(now - now % self._settings.interval, ignores_back_off=False)

        with self._pools(schedule) as pools:
            while not self.stopping.is_set():
                try:
                    is_idle = not self._start_due(pools)
                    is_time_to_log = is_idle or len(self._counted) > _MOST_UNLOGGED
                    if is_time_to_log and (tally := self._take_tally()):
                        log.info("%s", describe(tally))
                except StoreError as error:
                    log.error("the store is down, so nothing is rescored or sent: %s", error)
                    self.stopping.wait(_PAUSE_WHILE_THE_STORE_IS_DOWN)
                self._wake.wait(_LOOK_EVERY)

    def make_pass(
        self,
        since: float | None = None,
        *,
        ignores_back_off: bool = True,
        progress: Progress = no_progress,
    ) -> Counter[str]:
        """Does all the work not tried `since` then (by default, now), and counts how it went.

        Raises StoreError if the store is down.
        """
        # This uses the monotonic clock, so that a step of the wall clock cannot prolong the pass.
        began = time.monotonic() - (0 if since is None else time.time() - since)

        def schedule() -> Schedule:
            return Schedule(time.time() - (time.monotonic() - began), ignores_back_off)

        next_shown = 0.0
        with self._pools(schedule) as pools:
            # It asks twice, since one pool may have left work for another that was just asked.
            while (self._start_due(pools) or self._start_due(pools)) and not self.stopping.is_set():
                if progress is not no_progress and time.monotonic() >= next_shown:
                    self._show(progress, schedule())
                    next_shown = time.monotonic() + _SHOW_EVERY
                self._wake.wait(_LOOK_EVERY)
        return self._take_tally()

    def _show(self, progress: Progress, schedule: Schedule) -> None:
        done = sum(map(self._counted.count, (Done.RESCORED, Done.UNREADABLE)))
        left = sum(watch.patients_left(schedule) for watch in self._watches)
        progress("Rescoring", done, done + left)

    def _start_due(self, pools: list[WorkerPool[Any]]) -> bool:
        """Starts whatever is due, and returns whether any pool is busy."""
        self._wake.clear()
        return sum(pool.start_due() for pool in pools) > 0

    @contextmanager
    def _pools(self, schedule: Callable[[], Schedule]) -> Iterator[list[WorkerPool[Any]]]:
        pools = [
            pool
            for watch in self._watches
            for pool in watch.pools(schedule, self._counted.append, self._wake)
        ]
        with self._claims.kept_alive():
            try:
                yield pools
            finally:
                # Whatever is cut short is done again by the next watcher, as after a kill.
                ends = time.monotonic() + _LONGEST_WIND_DOWN
                for thread in [thread for pool in pools for thread in pool.stop()]:
                    thread.join(max(0, ends - time.monotonic()))

    def _take_tally(self) -> Counter[str]:
        return Counter(self._counted.pop().value for _ in range(len(self._counted)))


def describe(tally: Counter[str]) -> str:
    """Words a tally for the operator, as in "messages delivered: 1, patients rescored: 40"."""
    counts = (f"{what}: {count:,}" for what, count in sorted(tally.items()))
    return ", ".join(counts) or "nothing was due"


def has_failures(tally: Counter[str]) -> bool:
    return bool(tally.keys() - {Done.RESCORED, Done.DELIVERED})
