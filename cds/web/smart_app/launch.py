"""The routes that take a user from a SMART launch, through the EHR's sign-in, to a session.

`/launch` stores what it knows under a ticket, and sends the browser to the EHR with the ticket's id
as OAuth's `state`. The EHR sends it back to `/callback`, which exchanges the code for tokens.

`/ward/launch` does the same for the ward list. So does any launch for which the EHR names no
patient.
"""

import logging
import re
from typing import Any
from urllib.parse import urlencode

from flask import Blueprint, g, redirect, request
from msgspec.structs import replace
from werkzeug import Response
from werkzeug.exceptions import BadGateway, BadRequest, Forbidden

from cds.auth.app_launch import (
    SIGN_IN_TIMEOUT,
    AppTokens,
    Launch,
    WardChoice,
    authorization_url,
    begin_launch,
    redeem_code,
)
from cds.auth.ehrs import LinkedEhr
from cds.auth.jwts import AppUser, InvalidToken, identify_user
from cds.fhir.http import Budget, FetchError
from cds.models.phrases import quote
from cds.settings import Ehr
from cds.store import sessions
from cds.store.sessions import Ticket
from cds.store.user_names import remember_name
from cds.web.smart_app.app_pages import AppPages
from cds.web.smart_app.app_session import (
    Session,
    WardSession,
    is_clinician,
    next_renewal,
    session_seconds,
    set_ticket_cookie,
    ticket_from_cookie,
)

log = logging.getLogger(__name__)

_SECONDS_TO_SIGN_IN = 600
_TRIAL_TICKET = Ticket("0" * 40, "opens-nothing")
_PATIENT_ID = re.compile(r"(?!\.+$)[\w.-]{1,256}", re.ASCII)


class LaunchRoutes:
    def __init__(self, pages: AppPages) -> None:
        self._pages, self._runtime, self._store = pages, pages.runtime, pages.runtime.store
        self._public_url = pages.runtime.settings.public_url or ""
        self._redirect_uri = f"{self._public_url}/app/callback"
        self._callback_path = f"{pages.root}/callback"

    def add_to(self, blueprint: Blueprint) -> None:
        blueprint.get("/launch")(self.launch)
        blueprint.get("/ward/launch")(self.launch_ward)
        blueprint.get("/callback")(self.callback)

    def launch(self) -> Response:
        return self._launch(*self._launching_ehr(request.args.get("iss")), None)

    def launch_ward(self) -> Response:
        """The URL may name the ward's own roster. It is read with the user's token, as any is."""
        ehr, server = self._launching_ehr(request.args.get("iss"))
        named = WardChoice(request.args.get("list"), request.args.get("group"))
        ward = named if named.rosters() else WardChoice.usual(ehr.settings)
        return self._launch(ehr, server, ward)

    def _launch(self, ehr: LinkedEhr, server: str, ward: WardChoice | None) -> Response:
        g.app_ehr, context = ehr.name, request.args.get("launch")
        is_framed = request.headers.get("Sec-Fetch-Dest") == "iframe"
        if is_framed and not ticket_from_cookie(_TRIAL_TICKET.id):
            named = {name: request.args[name] for name in ("list", "group") if name in request.args}
            query = urlencode({"iss": server, "launch": context or "", **named})
            return self._try_a_cookie(f"{self._pages.root}{'/ward' if ward else ''}/launch", query)
        return self._begin(ehr.name, ehr.settings, server, context, ward)

    def _begin(
        self, name: str, ehr: Ehr, server: str, context: str | None, ward: WardChoice | None
    ) -> Response:
        try:
            launch = begin_launch(name, ehr, server, context, ward)
        except FetchError as error:
            raise BadGateway(f"The EHR's SMART settings could not be read: {error}.") from None
        if not ehr.is_safe(launch.configuration.authorization_endpoint or ""):
            raise BadGateway("The EHR names no HTTPS address at which to sign in.")
        return self._send_to_sign_in(ehr, launch)

    def _launching_ehr(self, iss: str | None) -> tuple[LinkedEhr, str]:
        """Returns the one EHR with the app that lists the FHIR server `iss`, and its base URL."""
        owners = [
            (ehr, server.connection.base)
            for ehr in self._runtime.ehrs.by_name.values()
            if self._runtime.app_url(ehr.name) and (server := ehr.server(iss))
        ]
        if len(owners) != 1:
            raise Forbidden("This app is not set up for the EHR that launched it.")
        return owners[0]

    def _try_a_cookie(self, path: str, query: str) -> Response:
        """Checks that this frame keeps cookies, before using a `launch` value that works once.

        We set a cookie and redirect to ourselves. If it does not come back, we offer a new window.
        """
        if "tried" in request.args:
            return self._pages.render("own_window", launch_url=f"{path}?{query}")
        response = redirect(f"{path}?{query}&tried")
        set_ticket_cookie(response, _TRIAL_TICKET, path, _SECONDS_TO_SIGN_IN, self._public_url)
        return response

    def _send_to_sign_in(self, ehr: Ehr, launch: Launch) -> Response:
        ticket, path = sessions.begin(self._store, launch, _SECONDS_TO_SIGN_IN), self._callback_path
        response = redirect(authorization_url(ehr, launch, self._redirect_uri, ticket.id))
        set_ticket_cookie(response, ticket, path, _SECONDS_TO_SIGN_IN, self._public_url)
        return response

    def callback(self) -> Response:
        ticket, launch = self._take_launch(request.args.get("state", ""))
        g.app_ehr, ehr = launch.ehr, self._runtime.ehrs.by_name[launch.ehr].settings
        error, code = request.args.get("error"), request.args.get("code")
        if error == "invalid_scope":
            response = self._ask_for_less(ehr, launch)
        elif error is None and code:
            response = self._start_session(ehr, launch, code)
        elif error and error != "access_denied" and launch.ward and launch.context:
            # Some EHRs take a `launch` value only once, and this may have been its second use.
            response = self._begin(launch.ehr, ehr, launch.server, None, launch.ward)
        else:
            raise Forbidden("The EHR did not grant access to the record.")
        set_ticket_cookie(response, ticket, self._callback_path, 0, self._public_url)
        return response

    def _take_launch(self, state: str) -> tuple[Ticket, Launch]:
        """Removes this browser's launch from the store, so that its callback works only once."""
        ticket, store = ticket_from_cookie(state), self._store
        launch = sessions.find(store, ticket, Launch) if ticket else None
        if ticket and launch and self._runtime.app_url(launch.ehr) and sessions.end(store, ticket):
            return ticket, launch
        raise BadRequest(
            "This sign-in has expired, or did not start in this browser. Launch the app again. "
            "If this keeps happening inside the EHR, open the app in a window of its own."
        )

    def _ask_for_less(self, ehr: Ehr, launch: Launch) -> Response:
        narrower = launch.scopes[1:]
        if not narrower:
            log.warning("the EHR %s refused the app's scopes: set app_scope", launch.ehr)
            raise Forbidden(
                "The EHR refused the scopes that the app asked for. Whoever runs this service "
                "must register them with the EHR, or set app_scope."
            )
        return self._send_to_sign_in(ehr, replace(launch, scopes=narrower))

    def _start_session(self, ehr: Ehr, launch: Launch, code: str) -> Response:
        try:
            tokens = redeem_code(ehr, launch, code, self._redirect_uri)
            user = _permitted_user(tokens, ehr, launch)
        except FetchError as error:
            log.warning("a sign-in to the EHR %s failed: %s", launch.ehr, error)
            raise BadGateway(f"The EHR did not complete the sign-in: {error}.") from None
        if user.reference and user.name:
            server = self._runtime.server_keys.of(launch.ehr, launch.server)
            remember_name(self._store, server, user.reference, quote(user.name))
        has_user_scopes = tokens.has_scopes_of("user", launch)
        # A grant for one patient opens that patient, even if the ward list was asked for.
        if tokens.patient and not (launch.ward and has_user_scopes):
            return self._open_patient(tokens, user, launch)
        if not is_clinician(user.reference):
            raise Forbidden(
                "The EHR did not say which patient, or who you are. The ward list is only for "
                "clinicians whom it has identified. Open a chart, and launch again."
            )
        ward = launch.ward or WardChoice.usual(ehr)
        is_for_a_patient = tokens.scope and tokens.has_scopes_of("patient", launch)
        if is_for_a_patient and not (launch.ward or has_user_scopes):
            # With no patient, these scopes allow nothing.
            return self._begin(launch.ehr, ehr, launch.server, launch.context, ward)
        session = WardSession(ward=ward, **_sign_in(tokens, user, launch))
        return self._pages.enter("ward", session, session_seconds(tokens))

    def _open_patient(self, tokens: AppTokens, user: AppUser, launch: Launch) -> Response:
        if not _PATIENT_ID.fullmatch(tokens.patient_id):
            raise BadGateway("The EHR did not say which patient. Open a chart, and launch again.")
        signed_in = _sign_in(tokens, user, launch)
        session = Session(patient=tokens.patient_id, is_standalone=not launch.context, **signed_in)
        # A card's link passes its model's id through the EHR, as `appContext`.
        return self._pages.enter("patient", session, session_seconds(tokens), tokens.appContext)


def _permitted_user(tokens: AppTokens, ehr: Ehr, launch: Launch) -> AppUser:
    """Returns who has signed in, and refuses anyone who may not be a clinician."""
    user, budget = AppUser(), Budget(SIGN_IN_TIMEOUT)
    try:
        if tokens.id_token:
            user = identify_user(tokens.id_token, ehr, launch.configuration, budget)
    except InvalidToken as error:
        log.warning("refused an id_token from the EHR %s: %s", launch.ehr, error)
        raise Forbidden(f"The EHR's proof of who you are was refused: {error}.") from None
    # Patients can sign in to a standalone launch, so only an EHR launch may leave the user unnamed.
    is_unnamed_in_ehr = user.reference is None and launch.context
    if not (is_clinician(user.reference) or is_unnamed_in_ehr):
        raise Forbidden("This app is for clinicians. Please ask the care team about risks.")
    return user


def _sign_in(tokens: AppTokens, user: AppUser, launch: Launch) -> dict[str, Any]:
    """Returns the fields that every kind of session has."""
    endpoint, refresh_token = launch.configuration.token_endpoint, tokens.refresh_token
    return {
        "ehr": launch.ehr,
        "server": launch.server,
        "token": tokens.access_token,
        "user": user.reference,
        "issuer": user.issuer,
        "renewal": next_renewal(tokens, refresh_token, endpoint) if refresh_token else None,
    }
