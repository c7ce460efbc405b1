"""Runs the service, its watcher and the mock EHR in one process. They talk only over HTTP."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from functools import partial

from flask import Flask
from pydantic import SecretStr

from cds.alerts.channels import signing_secret
from cds.alerts.watcher import Watcher
from cds.demo.alert_inbox import WEBHOOK_PATH
from cds.demo.demo_ward import ward_blueprint
from cds.demo.ehr_pages import pages_blueprint
from cds.demo.mock_ehr import MockEhr
from cds.demo.protection import protect_app
from cds.fhir.http import Budget, Connection, FetchError
from cds.runtime import Runtime
from cds.settings import Settings
from cds.store.tables import metadata
from cds.web.app import create_app

# The demo takes only these from a site's settings, and never its store, EHRs or address.
_KEPT_SETTINGS = (
    *("port", "as_of", "timezone", "mappings", "models", "disable", "site", "show"),
    "full_prefetch",
)


def demo_settings(site_settings: Settings, base: str, folder: str) -> Settings:
    """Returns settings that connect the service to the mock EHR, with its store in `folder`."""
    secret = SecretStr(secrets.token_hex())
    # The ordinary constructor would read the site's `CDS_` environment variables again.
    return Settings.model_construct(
        **{name: getattr(site_settings, name) for name in _KEPT_SETTINGS},
        no_auth=True,
        public_url=base,
        app_client_id="riskhooks-demo",
        fhir_server=[f"{base}/fhir"],
        webhook=base + WEBHOOK_PATH,
        webhook_secret=secret,
        notification_token=secret,
        baseline=True,
        interval=30,
        database=SecretStr(f"sqlite:///{folder}/demo.db"),
    )


def make_app(settings: Settings) -> Flask:
    """Builds what the worker process of `cds demo` runs, and starts the watcher."""
    # A log line for each request would push the demo's address off the screen.
    logging.getLogger("cds").setLevel(logging.WARNING)
    runtime = Runtime(settings)
    watcher = Watcher(runtime)
    app, ehr = sandbox(runtime, partial(_empty_store, runtime, watcher))
    threading.Thread(target=_watch, args=(watcher, ehr), name="watcher", daemon=True).start()
    return app


def sandbox(runtime: Runtime, reset_service: Callable[[], None]) -> tuple[Flask, MockEhr]:
    """Returns the service's application with the mock EHR's routes added, and the mock."""
    app = create_app(runtime)
    ehr = MockEhr(runtime.site, signing_secret(runtime.settings, runtime.store), reset_service)
    protect_app(app, ehr.base)
    app.register_blueprint(pages_blueprint(ehr))
    app.register_blueprint(ward_blueprint(ehr.base, ehr.authorization))
    app.register_blueprint(ehr.fhir.blueprint())
    app.register_blueprint(ehr.inbox.blueprint())
    for blueprint in ehr.authorization.blueprints():
        app.register_blueprint(blueprint)
    return app, ehr


def _empty_store(runtime: Runtime, watcher: Watcher) -> None:
    """Reset goes to the demo's store directly, since no protocol can make a service forget."""
    with runtime.store.writing() as connection:
        # If the watcher is assessing a patient, it will find their row gone and store nothing.
        for table in reversed(metadata.sorted_tables):
            connection.execute(table.delete())
        watcher.register(connection)


def _watch(watcher: Watcher, ehr: MockEhr) -> None:
    while not _is_up(ehr.base):
        time.sleep(0.2)
    # The first pass alerts on nobody, so the only alerts are those from new results.
    watcher.make_pass()
    ehr.late_results.expect()
    watcher.keep_watching()


def _is_up(base: str) -> bool:
    try:
        Connection(base).send("GET", f"{base}/healthz", {}, Budget(5))
    except FetchError:
        return False
    return True
