"""What an operator watches: the health probes, Prometheus metrics, and the request log.

Worker processes keep their counters in one shared folder, so any of them can report for all.
"""

import logging
import os
import re
import time
from collections.abc import Collection, Iterator
from functools import cache
from wsgiref.types import WSGIEnvironment

from flask import Flask, Response, g, request
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Histogram,
    generate_latest,
    multiprocess,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from werkzeug.exceptions import ServiceUnavailable

from cds.core.logs import request_id
from cds.fhir.fetch import AssessedRecord
from cds.models.model import Model
from cds.store.database import Store, StoreError
from cds.store.outbox import backlog
from cds.web.bodies import json_reply

log = logging.getLogger(__name__)

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
REQUEST_ID = "X-Request-Id"
_PROBES = ("/healthz", "/readyz", "/metrics")
# We log a proxy's request id only if it is hexadecimal, and so cannot carry other text.
_OPAQUE_ID = re.compile(r"[0-9a-fA-F-]{16,64}")
_LATENCY_BUCKETS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 3, 5)


class _StoreGauges(Collector):
    """The watcher runs in another process, so its figures are read from the store."""

    def __init__(self, store: Store, unclaimed_keys: Collection[str]) -> None:
        self._store, self._unclaimed_keys = store, unclaimed_keys

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            self._store.ping()
            figures = backlog(self._store, self._unclaimed_keys)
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
        # A time in the future comes from a wrong clock, and `abs` stops it from looking recent.
        oldest = abs(now - (figures.oldest or now))
        yield GaugeMetricFamily("cds_alert_backlog_seconds", "The oldest one's age.", oldest)
        about = "Searches and records that the watcher last failed to read."
        yield GaugeMetricFamily("cds_watch_failing", about, figures.failing)
        if figures.last_search is not None:
            about = "Time since the watcher last searched."
            idle = abs(now - figures.last_search)
            yield GaugeMetricFamily("cds_watch_idle_seconds", about, idle)


class ServiceMetrics:
    """Alerts under `unclaimed_keys`, which belong to no listed server, are not counted."""

    def __init__(self, store: Store, unclaimed_keys: Collection[str]) -> None:
        self._shown = own = CollectorRegistry()
        if SHARED_FOLDER in os.environ:
            self._shown = CollectorRegistry()
            multiprocess.MultiProcessCollector(self._shown)  # type: ignore[no-untyped-call]
        self._shown.register(_StoreGauges(store, unclaimed_keys))
        self._latency = Histogram(
            "cds_request_seconds",
            "Time to answer.",
            ["route", "status"],
            registry=own,
            buckets=_LATENCY_BUCKETS,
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
        # Finding the series for some labels takes longer than counting in it.
        self._latency_of = cache(self._latency.labels)
        self._assessments_of = cache(self._assessments.labels)

    def request_done(self, route: str, status: int, seconds: float) -> None:
        self._latency_of(route, status).observe(seconds)

    def answered(self, results: AssessedRecord, unread: Collection[Model]) -> None:
        """Counts a hook's answers. A model in `unread` counts as that, even if it was assessed."""
        for model, assessment in results.assessments.items():
            if model not in unread:
                self._assessments_of(model.id, assessment.status, assessment.tier or "").inc()
        for model in unread:
            self._assessments_of(model.id, "unread", "").inc()
        for resource_type in results.failed_types:
            self._failures.labels(resource_type).inc()

    def page(self) -> bytes:
        return generate_latest(self._shown)


def begin_request(environ: WSGIEnvironment) -> tuple[str, float]:
    """Returns the id that the request has in the log, and the time on the performance counter."""
    given = environ.get("HTTP_X_REQUEST_ID", "")
    request_id.set(own := given if _OPAQUE_ID.fullmatch(given) else os.urandom(16).hex())
    return own, time.perf_counter()


class Monitor:
    """Serves the probes and the metrics, and times and logs every other request."""

    def __init__(self, store: Store, metrics: ServiceMetrics) -> None:
        self._store, self._metrics = store, metrics

    def request_done(self, route: str, status: int, started: float) -> None:
        seconds = time.perf_counter() - started
        self._metrics.request_done(route, status, seconds)
        fields = {"route": route, "status": status, "ms": round(seconds * 1000, 1)}
        log.info("request", extra={"fields": fields})

    def attach_to(self, app: Flask) -> None:
        app.before_request(self._begin_page)
        app.after_request(self._end_page)
        app.get("/healthz")(self.alive)
        app.get("/readyz")(self.ready)
        app.get("/metrics")(self.metrics_page)

    def _begin_page(self) -> None:
        g.request_id, g.started = begin_request(request.environ)

    def _end_page(self, response: Response) -> Response:
        response.headers[REQUEST_ID] = g.request_id
        # The route's pattern is logged, since a path could be private.
        route = request.url_rule.rule if request.url_rule else "other"
        if route not in _PROBES:
            self.request_done(route, response.status_code, g.started)
        return response

    def alive(self) -> Response:
        return json_reply({"status": "ok"})

    def ready(self) -> Response:
        try:
            self._store.ping()
        except StoreError as error:
            log.error("not ready: %s", error)
            raise ServiceUnavailable("The store cannot be written.") from None
        return json_reply({"status": "ok"})

    def metrics_page(self) -> Response:
        return Response(self._metrics.page(), content_type=CONTENT_TYPE_LATEST)
