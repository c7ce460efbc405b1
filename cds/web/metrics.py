"""Prometheus metrics. Workers share a folder of counters, so any of them reports for all."""

import logging
import os
import time
from collections.abc import Collection, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from cds.fhir.gathering import Outcome
from cds.models.model import Model
from cds.store.alerts import backlog
from cds.store.database import Store, StoreError

log = logging.getLogger(__name__)

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 3, 5)


class _FromStore(Collector):
    """The watcher is another process, so its figures are read from the store."""

    def __init__(self, store: Store, dropped: Collection[str]) -> None:
        self._store, self._dropped = store, dropped

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            self._store.ping()
            figures = backlog(self._store, self._dropped)
        except StoreError:
            figures = None
        about = "Whether the store can be read and written."
        yield GaugeMetricFamily("cds_store_up", about, figures is not None)
        if figures is None:
            return
        now = time.time()
        yield GaugeMetricFamily(
            "cds_alert_backlog", "Messages not yet delivered.", figures.messages
        )
        # A time in the future was stamped by a wrong clock. It must not pass for a recent one.
        oldest = abs(now - (figures.oldest or now))
        yield GaugeMetricFamily("cds_alert_backlog_seconds", "The oldest one's age.", oldest)
        about = "Searches and records that the watcher last failed to read."
        yield GaugeMetricFamily("cds_watch_failing", about, figures.failing)
        if figures.last_search is not None:
            about = "Time since the watcher last searched."
            idle = abs(now - figures.last_search)
            yield GaugeMetricFamily("cds_watch_idle_seconds", about, idle)


class Metrics:
    def __init__(self, store: Store, dropped_servers: Collection[str]) -> None:
        self._shown = own = CollectorRegistry()
        if SHARED_FOLDER in os.environ:
            self._shown = CollectorRegistry()
            multiprocess.MultiProcessCollector(self._shown)  # type: ignore[no-untyped-call]
        self._shown.register(_FromStore(store, dropped_servers))
        self._latency = Histogram(
            "cds_request_seconds",
            "Time to answer.",
            ["route", "status"],
            registry=own,
            buckets=_SECONDS,
        )
        self._assessments = Counter(
            "cds_assessments", "Hooks' assessments.", ["model", "status", "tier"], registry=own
        )
        self._failures = Counter(
            "cds_fhir_failures",
            "Parts of a record that a hook could not read.",
            ["type"],
            registry=own,
        )

    def request_done(self, route: str, status: int, seconds: float) -> None:
        self._latency.labels(route, status).observe(seconds)

    def answered(self, outcome: Outcome, unread: Collection[Model]) -> None:
        """`unread` are the models that got the could-not-read card, whatever was assessed."""
        for model, assessment in outcome.assessments.items():
            if model not in unread:
                self._assessments.labels(model.id, assessment.status, assessment.tier or "").inc()
        for model in unread:
            self._assessments.labels(model.id, "unread", "").inc()
        for resource_type in outcome.failed_types:
            self._failures.labels(resource_type).inc()

    def page(self) -> bytes:
        return generate_latest(self._shown)
