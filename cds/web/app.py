"""Assembles the WSGI application."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from flask import Flask, redirect

from cds.auth.jwts import TrustedCallers
from cds.core.allowance import one_allowance
from cds.models.loader import ALL_MODELS, ORDER_REVIEW
from cds.runtime import Runtime
from cds.settings import Settings
from cds.store.retention import keep_purging
from cds.store.sessions import UsedTokens
from cds.web.bodies import WAIT_FOR_MEMORY, error_reply
from cds.web.hooks.guard import allow_origins, authenticate
from cds.web.hooks.services import HookRoutes
from cds.web.monitoring import Monitor, ServiceMetrics
from cds.web.notifications import NotificationRoutes
from cds.web.smart_app.app_pages import AppPages
from cds.web.smart_app.blueprint import app_blueprint

MAX_BODY = 64 * 2**20


class _App(Flask):
    """Counts each request's memory against the process's limit, until the request ends."""

    def wsgi_app(self, *arguments: Any, **options: Any) -> Iterable[bytes]:
        with one_allowance():
            return super().wsgi_app(*arguments, **options)


def create_app(runtime: Runtime) -> Flask:
    settings, store = runtime.settings, runtime.store
    app = _App(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY
    app.config[WAIT_FOR_MEMORY] = settings.deadline
    app.url_map.strict_slashes = False

    metrics = ServiceMetrics(store, runtime.server_keys.unclaimed)
    Monitor(store, metrics, {*runtime.site.models, ALL_MODELS, ORDER_REVIEW}).attach_to(app)
    app.register_blueprint(HookRoutes(runtime, metrics).blueprint())
    app.register_blueprint(app_blueprint(runtime))
    app.register_blueprint(NotificationRoutes(runtime).blueprint())
    if not settings.no_auth:
        callers = TrustedCallers(settings.ehrs(), UsedTokens(store))
        app.before_request(partial(authenticate, callers, settings.public_url))
    if settings.cors_origin:
        app.after_request(partial(allow_origins, settings.cors_origin))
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
