"""Assembles the WSGI application."""

from collections.abc import Iterable
from functools import partial
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import Flask, redirect

from cds.core.allowance import one_allowance
from cds.runtime import Runtime
from cds.settings import Settings
from cds.store.retention import keep_purging
from cds.web.bodies import MAX_BODY, WAIT_FOR_MEMORY, error_reply
from cds.web.hooks.endpoint import HookEndpoint, is_for_hooks
from cds.web.hooks.guard import Guard
from cds.web.hooks.services import HookRoutes
from cds.web.monitoring import Monitor, ServiceMetrics
from cds.web.notifications import NotificationRoutes
from cds.web.smart_app.app_pages import AppPages
from cds.web.smart_app.blueprint import app_blueprint


class _App(Flask):
    """Sends hook calls past Flask, and counts each request's memory against the process's limit."""

    def __init__(self, hooks: HookEndpoint) -> None:
        super().__init__(__name__, static_folder=None)
        self._hooks = hooks

    def wsgi_app(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        answer = self._hooks if is_for_hooks(environ) else super().wsgi_app
        with one_allowance():
            return answer(environ, start_response)


def create_app(runtime: Runtime) -> Flask:
    settings, store = runtime.settings, runtime.store
    metrics = ServiceMetrics(store, runtime.server_keys.unclaimed)
    monitor = Monitor(store, metrics)
    app = _App(HookEndpoint(HookRoutes(runtime, metrics), Guard(settings, store), monitor))
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY
    app.config[WAIT_FOR_MEMORY] = settings.deadline
    app.url_map.strict_slashes = False

    monitor.attach_to(app)
    app.register_blueprint(app_blueprint(runtime))
    app.register_blueprint(NotificationRoutes(runtime).blueprint())
    app.register_error_handler(Exception, error_reply)
    return app


def make_app(settings: Settings) -> Flask:
    """Builds what one worker process of `cds serve` runs."""
    runtime = Runtime(settings)
    if settings.retention_days:
        keep_purging(runtime.store, settings.retention_days)
    app = create_app(runtime)
    # The demo has its mock EHR at this address, so only a real service leads to the start page.
    app.add_url_rule("/", "home", partial(redirect, f"{AppPages(runtime).root}/"))
    return app
