"""Assembles the pages under `/app`, with the headers and error pages that all of them share."""

import logging

from flask import Blueprint, Response, g, request
from werkzeug.exceptions import HTTPException, NotFound

from cds.core.logs import log_fault
from cds.fhir.addresses import parse_address
from cds.runtime import Runtime
from cds.settings import Settings
from cds.store.database import StoreError
from cds.web.smart_app.launch_routes import add_launch_routes
from cds.web.smart_app.pages import Pages
from cds.web.smart_app.patient_routes import add_patient_routes
from cds.web.smart_app.public_routes import add_public_routes
from cds.web.smart_app.writability import check_write_entries

log = logging.getLogger(__name__)

_MAX_FORM = 64 * 2**10
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'self'"
)


def _ancestors(settings: Settings, only: str | None) -> list[str]:
    """Who may frame a page: one EHR's origins once it is known which, and until then any's."""
    origins = set(settings.cors_origin)
    for name, ehr in settings.ehrs().items():
        if ehr.app_client_id and only in (None, name):
            origins.update(ehr.frame_ancestor)
            origins.update(a.origin for a in map(parse_address, ehr.fhir_server) if a)
    return sorted(origins)


def app_blueprint(runtime: Runtime) -> Blueprint:
    blueprint = Blueprint(
        "app", __name__, url_prefix="/app", static_folder="static", template_folder="templates"
    )
    pages = Pages(runtime)
    add_public_routes(blueprint, pages)
    add_launch_routes(blueprint, pages)
    add_patient_routes(blueprint, pages)
    check_write_entries(runtime)

    @blueprint.route("/<path:_>", methods=["GET", "POST"])
    def unknown(_: str) -> Response:
        raise NotFound("There is no such page.")

    @blueprint.before_request
    def limit() -> None:
        request.max_content_length = _MAX_FORM

    @blueprint.after_request
    def protect(response: Response) -> Response:
        ancestors = _ancestors(runtime.settings, g.get("app_ehr"))
        response.headers["Content-Security-Policy"] = " ".join([_POLICY, *ancestors])
        response.headers["Cache-Control"] = "no-store"
        response.headers["Referrer-Policy"] = "no-referrer"
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    @blueprint.errorhandler(Exception)
    def explain(error: Exception) -> Response:
        if isinstance(error, HTTPException):
            status, message = error.code or 500, error.description
        elif isinstance(error, StoreError):
            log.error("the app could not use the store: %s", error)
            status, message = 503, "The service's own store is down. Try again shortly."
        else:
            log_fault("making a page", error)
            status, message = 500, "The service failed."
        return pages.render("error", status, message=message)

    return blueprint
