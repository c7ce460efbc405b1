"""From an EHR's launch, through its authorization server, to a session for one patient."""

import logging
import re
import secrets
from urllib.parse import urlencode

from flask import Blueprint, g, redirect, request
from msgspec.structs import replace
from werkzeug import Response
from werkzeug.exceptions import BadGateway, BadRequest, Forbidden

from cds.access.callers import Refused
from cds.access.documents import smart_configuration
from cds.fhir.http import Budget, FetchError
from cds.settings import Ehr
from cds.store import sessions
from cds.web.smart_app import smart
from cds.web.smart_app.id_tokens import SignedIn, signed_in
from cds.web.smart_app.pages import Pages
from cds.web.smart_app.renewing import next_renewal, session_seconds
from cds.web.smart_app.scopes import app_scopes
from cds.web.smart_app.smart import PATIENCE, Grant, Launch, Session
from cds.web.smart_app.tickets import hand_over, presented

log = logging.getLogger(__name__)

_TIME_TO_SIGN_IN = 600
_TRIAL = sessions.Ticket("0" * 40, "opens-nothing")
_PATIENT_ID = re.compile(r"(?!\.+$)[\w.-]{1,256}", re.ASCII)


def add_launch_routes(blueprint: Blueprint, pages: Pages) -> None:
    runtime = pages.runtime
    public_url, store = runtime.settings.public_url or "", runtime.store
    redirect_uri, callback_path = f"{public_url}/app/callback", f"{pages.root}/callback"

    @blueprint.get("/launch")
    def launch() -> Response:
        iss, context = request.args.get("iss"), request.args.get("launch")
        registered = (e for e in runtime.ehrs.by_name.values() if runtime.app_url(e.name))
        owners = [(ehr, server) for ehr in registered if (server := ehr.server(iss))]
        if len(owners) != 1:
            raise Forbidden("This app is not set up for the EHR that launched it.")
        ((ehr, server),) = owners
        g.app_ehr, base = ehr.name, server.connection.base
        if request.headers.get("Sec-Fetch-Dest") == "iframe" and not presented(_TRIAL.id):
            return try_a_cookie(urlencode({"iss": base, "launch": context or ""}))
        try:
            configuration = smart_configuration(ehr.settings, base, Budget(PATIENCE))
        except FetchError as error:
            raise BadGateway(f"The EHR's SMART settings could not be read: {error}.") from None
        if not ehr.settings.is_safe(configuration.authorization_endpoint or ""):
            raise BadGateway("The EHR names no HTTPS address at which to sign in.")
        scopes = app_scopes(ehr.settings, configuration, standalone=not context)
        begun = Launch(ehr.name, base, configuration, secrets.token_urlsafe(64), context, scopes)
        return to_sign_in(ehr.settings, begun)

    def try_a_cookie(query: str) -> Response:
        """Finds out whether a frame keeps cookies before the EHR's `launch` value is spent."""
        path = f"{pages.root}/launch"
        if "tried" in request.args:
            return pages.render("own_window", launch_url=f"{path}?{query}")
        response = redirect(f"{path}?{query}&tried")
        hand_over(response, _TRIAL, path, _TIME_TO_SIGN_IN, public_url)
        return response

    def to_sign_in(ehr: Ehr, begun: Launch) -> Response:
        ticket = sessions.begin(store, begun, _TIME_TO_SIGN_IN)
        response = redirect(smart.authorization_url(ehr, begun, redirect_uri, ticket.id))
        hand_over(response, ticket, callback_path, _TIME_TO_SIGN_IN, public_url)
        return response

    @blueprint.get("/callback")
    def callback() -> Response:
        state = presented(request.args.get("state", ""))
        begun = sessions.find(store, state, Launch) if state else None
        if not (state and begun and runtime.app_url(begun.ehr) and sessions.end(store, state)):
            raise BadRequest(
                "This sign-in has expired, or did not start in this browser. Launch the app again. "
                "If this keeps happening inside the EHR, open the app in a window of its own."
            )
        g.app_ehr, ehr = begun.ehr, runtime.ehrs.by_name[begun.ehr].settings
        if request.args.get("error") == "invalid_scope":
            if not begun.scopes[1:]:
                log.warning("the EHR %s refused the app's scopes: set app_scope", begun.ehr)
                raise Forbidden(
                    "The EHR refused the scopes that the app asked for. Whoever runs this service "
                    "must register them with the EHR, or set app_scope."
                )
            response = to_sign_in(ehr, replace(begun, scopes=begun.scopes[1:]))
            hand_over(response, state, callback_path, 0, public_url)
            return response
        if "error" in request.args or not (code := request.args.get("code")):
            raise Forbidden("The EHR did not grant access to the record.")
        try:
            grant = smart.redeem(ehr, begun, code, redirect_uri)
            session = _session_for(grant, ehr, begun)
        except FetchError as error:
            log.warning("a sign-in to the EHR %s failed: %s", begun.ehr, error)
            raise BadGateway(f"The EHR did not complete the sign-in: {error}.") from None
        seconds = session_seconds(grant)
        ticket = sessions.begin(store, session, seconds)
        path = f"{pages.root}/patient/{ticket.id}"
        is_model = isinstance(grant.appContext, str) and grant.appContext in pages.models
        response = redirect(f"{path}?model={grant.appContext}" if is_model else path, 303)
        hand_over(response, state, callback_path, 0, public_url)
        hand_over(response, ticket, path, seconds, public_url)
        return response


def _session_for(grant: Grant, ehr: Ehr, begun: Launch) -> Session:
    user, issuer = SignedIn()
    try:
        if grant.id_token:
            user, issuer = signed_in(grant.id_token, ehr, begun.configuration, Budget(PATIENCE))
    except Refused as refusal:
        log.warning("refused an id_token from the EHR %s: %s", begun.ehr, refusal)
        raise Forbidden(f"The EHR's proof of who you are was refused: {refusal}.") from None
    # Patients can sign in to a standalone launch, so there the user must be named.
    if not smart.is_clinician(user) and (user or not begun.context):
        raise Forbidden("This app is for clinicians. Please ask the care team about risks.")
    patient = (grant.patient or "").removeprefix("Patient/")
    if not _PATIENT_ID.fullmatch(patient):
        raise BadGateway("The EHR did not say which patient. Open a chart, and launch again.")
    session = Session(begun.ehr, begun.server, patient, grant.access_token, user, issuer)
    if grant.refresh_token:
        endpoint = begun.configuration.token_endpoint
        session.renewal = next_renewal(grant, grant.refresh_token, endpoint)
    return session
