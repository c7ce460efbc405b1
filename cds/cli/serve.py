"""`cds serve`: the production server."""

import logging
from typing import Any

import click

from cds.advice.orders import check_orders
from cds.cli import options
from cds.core.logs import start_logging
from cds.runtime import Runtime
from cds.web.app import create_app, make_app
from cds.web.server import listening_address, run

log = logging.getLogger(__name__)


@click.command("serve")
@click.option("--host", help="The address to listen on (127.0.0.1).")
@options.port
@click.option("--workers", type=int, help="How many processes to run (1).")
@options.access_options
@click.option("--cors-origin", multiple=True, metavar="ORIGIN", help="A browser client's origin.")
@click.option("--discovery", multiple=True, metavar="ID", help="List only this service (all).")
@options.full_prefetch
@options.silent
@options.database
@options.as_of
@options.site_options
def command(**flags: Any) -> None:
    """Run the CDS Hooks service."""
    settings = options.settings_from(flags)
    settings.check_authentication()
    if any(ehr.trust for ehr in settings.ehrs().values()):
        settings.require_timezone()
    listening_address(settings.host, settings.port)
    # Build everything once here, so that a bad setting gives one message, not one per worker.
    runtime = Runtime(settings)
    create_app(runtime)
    check_orders(runtime.site.models.values())
    runtime.store.close()
    start_logging()
    runtime.log_store()
    if settings.as_of:
        log.warning("every call is assessed as of %s, not today", settings.as_of)
    log.info("serving on %s:%s", settings.host, settings.port)
    run(make_app, settings)
