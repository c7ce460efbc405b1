"""A signed-in user's session: what it holds, the cookie that opens it, and renewing its token.

The store keeps a session encrypted. A `Ticket` is its id, which is part of the page's URL, together
with its key, which only the browser has. Renewal matters because an access token can be short:
Oracle Health's last 570 seconds, and a form may stay open for longer.
"""

import logging
import re
import time
from typing import TypeVar

from flask import g
from msgspec import Struct
from msgspec.structs import replace
from werkzeug import Response
from werkzeug.exceptions import Forbidden, ServiceUnavailable

from cds.auth.app_launch import SIGN_IN_TIMEOUT, AppTokens, WardChoice, refresh_tokens
from cds.auth.oauth import Denied
from cds.fhir.client import FhirServer
from cds.fhir.http import FetchError
from cds.runtime import Runtime
from cds.settings import Ehr
from cds.store import sessions
from cds.store.database import Store
from cds.store.sessions import Ticket
from cds.web.smart_app.private_cookies import private_cookie, set_private_cookie

log = logging.getLogger(__name__)

# All times are in seconds.
LONGEST_SESSION = 4 * 3600
_LONGEST_WITHOUT_REFRESH = 3600
_RENEWAL_MARGIN = 60  # so that a token outlasts the request that uses it
_CLAIM_LASTS = SIGN_IN_TIMEOUT + 5  # A claim lapses, in case the worker that made it has died.
_POLL_EVERY = 0.05
_TICKET_ID = re.compile(r"[0-9a-f]{40}")
ENDED = "This session has ended. Launch the app again from the EHR."
_NOT_RENEWED = "The EHR did not renew the sign-in, so nothing was read or saved. Try again shortly."


class Renewal(Struct):
    """How and when a session gets its next access token."""

    refresh_token: str
    endpoint: str
    due: float
    token_expires: float
    claimed_until: float = 0
    """Until this time one request is renewing the token, and no other may."""


class SignIn(Struct, tag=True, kw_only=True):
    """One user's access to one server. Each kind is tagged, so none can be opened as another."""

    ehr: str
    server: str
    token: str
    user: str | None
    """None if the EHR did not say who the user is."""
    issuer: str | None
    renewal: Renewal | None = None


class Session(SignIn):
    """One user's access to one patient's record."""

    patient: str
    is_standalone: bool = False
    """Whether the user chose the patient while signing in, and so can choose another."""


class WardSession(SignIn):
    """A clinician's access to a ward list, and so to each patient on it whom they may read."""

    ward: WardChoice


class WardPatient(Struct, tag=True):
    """A patient's page that was opened from a ward list. It uses that session's token."""

    ward_ticket: Ticket
    patient: str
    list_url: str
    """The list as the user left it."""


S = TypeVar("S", bound=SignIn)


def is_clinician(user: str | None) -> bool:
    return (user or "").startswith(("Practitioner/", "PractitionerRole/"))


def session_seconds(tokens: AppTokens) -> float:
    """Returns how long a session that starts with these tokens may last."""
    if tokens.refresh_token:
        return LONGEST_SESSION
    return min(tokens.expires_in or _LONGEST_WITHOUT_REFRESH, _LONGEST_WITHOUT_REFRESH)


def set_ticket_cookie(
    response: Response, ticket: Ticket, path: str, seconds: float, public_url: str
) -> None:
    """Gives the browser a ticket's key, for pages under `path`. With 0 `seconds`, removes it."""
    set_private_cookie(
        response, ticket.id, ticket.key if seconds else "", path, seconds, public_url
    )


def ticket_from_cookie(ticket_id: str) -> Ticket | None:
    key = private_cookie(ticket_id)
    return Ticket(ticket_id, key) if key and _TICKET_ID.fullmatch(ticket_id) else None


def resume(runtime: Runtime, ticket: Ticket, session: S | None) -> tuple[S, FhirServer]:
    """Returns a stored session with a token that is fit to use, and its server."""
    if not (session and runtime.app_url(session.ehr)):
        raise Forbidden(ENDED)
    ehr, g.app_ehr = runtime.ehrs.by_name[session.ehr], session.ehr
    if isinstance(session, Session) and session.is_standalone:
        g.standalone_server = session.server
    server = ehr.server(session.server)
    fresh = server and keep_token_fresh(runtime.store, ticket, session, ehr.settings)
    if not (server and fresh):
        raise Forbidden(ENDED)
    return fresh, server


def next_renewal(tokens: AppTokens, refresh_token: str, endpoint: str) -> Renewal:
    now = time.time()
    due = now + tokens.seconds_until_renewal(_RENEWAL_MARGIN)
    return Renewal(refresh_token, endpoint, due, now + tokens.lifetime)


def keep_token_fresh(store: Store, ticket: Ticket, session: S, ehr: Ehr) -> S | None:
    """Renews the access token if it is due, and returns the session, or None if that has ended.

    A server that rotates refresh tokens treats a second use of one as theft. So one request claims
    the renewal in the store, and the others, on whichever worker, wait for its result.
    """
    current: S | None = session
    has_waited = False
    while current and current.renewal:
        renewal, now = current.renewal, time.time()
        if now < renewal.due:
            break
        if now < renewal.claimed_until:
            has_waited = True
            time.sleep(_POLL_EVERY)
        elif has_waited:
            return _with_old_token(current, renewal)  # The request that we waited for has failed.
        else:
            claimed = replace(current, renewal=replace(renewal, claimed_until=now + _CLAIM_LASTS))
            if sessions.swap(store, ticket, current, claimed):
                return _renew(store, ticket, claimed, renewal, ehr)
        current = sessions.find(store, ticket, type(session))
    return current


def _renew(store: Store, ticket: Ticket, claimed: S, renewal: Renewal, ehr: Ehr) -> S | None:
    try:
        tokens = refresh_tokens(ehr, renewal.endpoint, renewal.refresh_token)
    except Denied as denial:
        # Most often the user has signed out of the EHR.
        log.info("ended a session that the EHR would not renew: %s", denial)
        sessions.end(store, ticket)
        return None
    except FetchError as error:
        log.warning("could not renew a session: %s", error)
        sessions.swap(store, ticket, claimed, replace(claimed, renewal=renewal))
        return _with_old_token(claimed, renewal)
    if isinstance(claimed, Session) and tokens.patient and tokens.patient_id != claimed.patient:
        log.warning("ended a session that the EHR renewed for another patient")
        sessions.end(store, ticket)
        return None
    # Oracle Health sends no new refresh token, and the first one goes on working.
    refresh_token = tokens.refresh_token or renewal.refresh_token
    following = next_renewal(tokens, refresh_token, renewal.endpoint)
    renewed = replace(claimed, token=tokens.access_token, renewal=following)
    sessions.swap(store, ticket, claimed, renewed)
    return renewed


def _with_old_token(session: S, renewal: Renewal) -> S:
    """After a failed renewal the old token is used while it lasts. The next request tries again."""
    if time.time() >= renewal.token_expires:
        raise ServiceUnavailable(_NOT_RENEWED)
    return session
