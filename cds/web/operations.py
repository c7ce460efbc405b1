"""What an operator watches: liveness, readiness, metrics, and a log line for each request."""

import logging
import os
import re
import time
from collections.abc import Collection

from flask import Flask, Response, g, request
from prometheus_client import CONTENT_TYPE_LATEST
from werkzeug.exceptions import ServiceUnavailable

from cds.core.logs import request_id
from cds.store.database import Store, StoreError
from cds.web.metrics import Metrics
from cds.web.replies import json_reply

log = logging.getLogger(__name__)

# A proxy's id is kept only if it is plainly just an id.
_OPAQUE = re.compile(r"[0-9a-fA-F-]{16,64}")
_PROBES = ("/healthz", "/readyz", "/metrics")


def add_operations(app: Flask, store: Store, metrics: Metrics, services: Collection[str]) -> None:
    @app.before_request
    def begin() -> None:
        given = request.environ.get("HTTP_X_REQUEST_ID", "")
        request_id.set(given if _OPAQUE.fullmatch(given) else os.urandom(16).hex())
        g.started = time.perf_counter()

    @app.after_request
    def end(response: Response) -> Response:
        # The route's pattern, not its path, which could name a patient.
        route = request.url_rule.rule if request.url_rule else "other"
        if (name := (request.view_args or {}).get("name")) in services:
            route = route.replace("<name>", str(name))
        response.headers["X-Request-Id"] = request_id.get() or ""
        if route not in _PROBES:
            seconds, status = time.perf_counter() - g.started, response.status_code
            metrics.request_done(route, status, seconds)
            fields = {"route": route, "status": status, "ms": round(seconds * 1000, 1)}
            log.info("request", extra={"fields": fields})
        return response

    @app.get("/healthz")
    def alive() -> Response:
        return json_reply({"status": "ok"})

    @app.get("/readyz")
    def ready() -> Response:
        try:
            store.ping()
        except StoreError as error:
            log.error("not ready: %s", error)
            raise ServiceUnavailable("The store cannot be written.") from None
        return json_reply({"status": "ok"})

    @app.get("/metrics")
    def metrics_page() -> Response:
        return Response(metrics.page(), content_type=CONTENT_TYPE_LATEST)
