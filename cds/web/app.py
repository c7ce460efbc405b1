"""Assembles the WSGI application."""

from collections.abc import Iterable
from typing import Any

from flask import Flask

from cds.core.allowance import one_allowance
from cds.models.loader import ALL_MODELS
from cds.runtime import Runtime
from cds.settings import Settings
from cds.store.retention import keep_purging
from cds.web.guard import allow_origins, require_tokens
from cds.web.hooks import hooks_blueprint
from cds.web.metrics import Metrics
from cds.web.notifications import notifications_blueprint
from cds.web.operations import add_operations
from cds.web.overload import answer_overloads
from cds.web.replies import PATIENCE, error_reply
from cds.web.smart_app.blueprint import app_blueprint

MAX_BODY = 64 * 2**20


class _App(Flask):
    def wsgi_app(self, *arguments: Any, **options: Any) -> Iterable[bytes]:
        with one_allowance():
            return super().wsgi_app(*arguments, **options)


def create_app(runtime: Runtime) -> Flask:
    app = _App(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY
    app.config[PATIENCE] = runtime.settings.deadline
    app.url_map.strict_slashes = False
    metrics = Metrics(runtime.store, runtime.homes.stranded)
    add_operations(app, runtime.store, metrics, {*runtime.site.models, ALL_MODELS})
    app.register_blueprint(hooks_blueprint(runtime, metrics))
    app.register_blueprint(app_blueprint(runtime))
    app.register_blueprint(notifications_blueprint(runtime))
    if not runtime.settings.no_auth:
        require_tokens(app, runtime.settings, runtime.store)
    if runtime.settings.cors_origin:
        allow_origins(app, runtime.settings.cors_origin)
    answer_overloads(app, runtime, metrics)
    app.register_error_handler(Exception, error_reply)
    return app


def make_app(settings: Settings) -> Flask:
    runtime = Runtime(settings)
    if settings.retention_days:
        keep_purging(runtime.store, settings.retention_days)
    return create_app(runtime)
