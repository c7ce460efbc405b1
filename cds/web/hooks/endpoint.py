"""Takes each request under `/cds-services` from the WSGI server to its route, and back.

These calls do not go through Flask, whose contexts and URL matching would take a tenth of their
time. Every reply is JSON.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from http import HTTPStatus
from typing import NamedTuple
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec
from werkzeug.exceptions import MethodNotAllowed, NotFound

from cds.web.bodies import Headers, error_parts
from cds.web.hooks.guard import Guard, Sender
from cds.web.hooks.services import HookRoutes
from cds.web.monitoring import REQUEST_ID, Monitor, begin_request

_ROOT = "cds-services"
_UNKNOWN_SERVICE = f"/{_ROOT}/<name>"  # The path itself is not logged, as it could be private.
_STATUS_LINES = {status.value: f"{status.value} {status.phrase}" for status in HTTPStatus}
_encode = msgspec.json.Encoder().encode


class _Route(NamedTuple):
    name: str
    """Its path, for the log and the metrics."""
    methods: Sequence[str]
    answer: Callable[[WSGIEnvironment, Sender], object]


def is_for_hooks(environ: WSGIEnvironment) -> bool:
    return _segments(environ)[:1] == (_ROOT,)


def _segments(environ: WSGIEnvironment) -> tuple[str, ...]:
    """An EHR may add a slash to the base URL or to the end, and that makes no difference."""
    return tuple(filter(None, environ.get("PATH_INFO", "").split("/")))


class HookEndpoint:
    """A WSGI application."""

    def __init__(self, routes: HookRoutes, guard: Guard, monitor: Monitor) -> None:
        self._guard, self._monitor = guard, monitor
        self._routes: dict[tuple[str, ...], _Route] = {}
        self._add((), ("GET", "HEAD"), lambda *_: routes.discovery)
        for name, service in routes.services.items():
            self._add((name,), ("POST",), partial(routes.hook, service))
            self._add((name, "feedback"), ("POST",), routes.feedback)

    def _add(
        self,
        below: tuple[str, ...],
        methods: Sequence[str],
        answer: Callable[[WSGIEnvironment, Sender], object],
    ) -> None:
        path = _ROOT, *below
        self._routes[path] = _Route("/" + "/".join(path), (*methods, "OPTIONS"), answer)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request_id, started = begin_request(environ)
        route = self._routes.get(_segments(environ))
        try:
            status, (body, headers) = 200, self._answer(route, environ)
        except Exception as error:
            status, content, headers = error_parts(error)
            body = _encode(content)
        headers += self._guard.cors_headers(environ)
        headers += [
            ("Content-Type", "application/json"),
            ("Content-Length", str(len(body))),
            (REQUEST_ID, request_id),
        ]
        self._monitor.request_done(route.name if route else _UNKNOWN_SERVICE, status, started)
        start_response(_STATUS_LINES[status], headers)
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]

    def _answer(self, route: _Route | None, environ: WSGIEnvironment) -> tuple[bytes, Headers]:
        method = environ["REQUEST_METHOD"]
        # A browser asks with OPTIONS whether it may send a token, so that request has none.
        sender = None if method == "OPTIONS" else self._guard.sender_of(environ)
        if route is None:
            raise NotFound("There is no such service.")
        if method not in route.methods:
            raise MethodNotAllowed(route.methods)
        if sender is None:
            return b"", [("Allow", ", ".join(route.methods))]
        return _encode(route.answer(environ, sender)), []
