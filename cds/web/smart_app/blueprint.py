"""Joins the routes under `/app`, and sets the headers and the error page that they all share."""

import logging
from functools import partial

from flask import Blueprint, Response, g, request
from werkzeug.exceptions import HTTPException, NotFound

from cds.core.logs import log_fault
from cds.fhir.addresses import parse_address
from cds.runtime import Runtime
from cds.settings import Settings
from cds.store.database import StoreError
from cds.web.smart_app.about_routes import AboutRoutes
from cds.web.smart_app.app_pages import AppPages, PublicRoutes
from cds.web.smart_app.copies import check_write_entries
from cds.web.smart_app.donor_routes import DonorRoutes
from cds.web.smart_app.launch import LaunchRoutes
from cds.web.smart_app.patient_routes import PatientRoutes
from cds.web.smart_app.plan_routes import PlanRoutes
from cds.web.smart_app.ward.ward_routes import WardRoutes

log = logging.getLogger(__name__)

_MAX_FORM_BYTES = 64 * 2**10
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'self'"
)


def app_blueprint(runtime: Runtime) -> Blueprint:
    blueprint = Blueprint(
        "app", __name__, url_prefix="/app", static_folder="static", template_folder="templates"
    )
    pages = AppPages(runtime)
    PublicRoutes(pages).add_to(blueprint)
    LaunchRoutes(pages).add_to(blueprint)
    PatientRoutes(pages).add_to(blueprint)
    PlanRoutes(pages).add_to(blueprint)
    WardRoutes(pages).add_to(blueprint)
    DonorRoutes(pages).add_to(blueprint)
    AboutRoutes(pages).add_to(blueprint)
    blueprint.route("/<path:_>", methods=["GET", "POST"])(_unknown_page)
    blueprint.before_request(_limit_form)
    blueprint.after_request(partial(_add_security_headers, runtime.settings))
    blueprint.register_error_handler(Exception, partial(_error_page, pages))
    check_write_entries(runtime)
    return blueprint


def _unknown_page(_: str) -> Response:
    raise NotFound("There is no such page.")


def _limit_form() -> None:
    request.max_content_length = _MAX_FORM_BYTES


def _add_security_headers(settings: Settings, response: Response) -> Response:
    ancestors = _frame_ancestors(settings, g.get("app_ehr"))
    response.headers["Content-Security-Policy"] = " ".join([_POLICY, *ancestors])
    response.headers["Cache-Control"] = "no-store"
    response.headers["Referrer-Policy"] = "no-referrer"
    response.headers["X-Content-Type-Options"] = "nosniff"
    return response


def _frame_ancestors(settings: Settings, ehr_name: str | None) -> list[str]:
    """Returns the origins that may frame a page.

    A route sets `g.app_ehr` once it knows which EHR it serves, and then only that EHR's origins
    may. Any other page may be framed by every EHR that has the app.
    """
    origins = set(settings.cors_origin)
    for name, ehr in settings.ehrs().items():
        if ehr.app_client_id and ehr_name in (None, name):
            origins.update(ehr.frame_ancestor)
            origins.update(a.origin for a in map(parse_address, ehr.fhir_server) if a)
    return sorted(origins)


def _error_page(pages: AppPages, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.code or 500, error.description
    elif isinstance(error, StoreError):
        log.error("the app could not use the store: %s", error)
        status, message = 503, "The service's own store is down. Try again shortly."
    else:
        log_fault("making a page", error)
        status, message = 500, "The service failed."
    return pages.render("error", status, message=message)
