"""Keeps a session's access token fresh. Oracle's last 570 seconds, less than a form may be open."""

import logging
import time

from msgspec.structs import replace
from werkzeug.exceptions import ServiceUnavailable

from cds.access.documents import Denied
from cds.fhir.http import FetchError
from cds.settings import Ehr
from cds.store import sessions
from cds.store.database import Store
from cds.store.sessions import Ticket
from cds.web.smart_app import smart
from cds.web.smart_app.smart import Grant, Renewal, Session

log = logging.getLogger(__name__)

_LONGEST_WITH_REFRESH = 4 * 3600
_LONGEST_WITHOUT = 3600
_ASSUMED_TOKEN_LIFE = 300
_RENEW_EARLY = 60  # so that a token outlasts the request that uses it
_CLAIM_LASTS = smart.PATIENCE + 5  # and then lapses, in case its worker has died
_LOOK_AGAIN_AFTER = 0.05
_NOT_RENEWED = "The EHR did not renew the sign-in, so nothing was read or saved. Try again shortly."


def session_seconds(grant: Grant) -> float:
    if grant.refresh_token:
        return _LONGEST_WITH_REFRESH
    return min(grant.expires_in or _LONGEST_WITHOUT, _LONGEST_WITHOUT)


def next_renewal(grant: Grant, refresh_token: str, endpoint: str) -> Renewal:
    life = grant.expires_in or _ASSUMED_TOKEN_LIFE
    expires = time.time() + life
    return Renewal(refresh_token, endpoint, expires - min(_RENEW_EARLY, life / 2), expires)


def with_fresh_token(store: Store, ticket: Ticket, session: Session, ehr: Ehr) -> Session | None:
    """None if the session has ended.

    A server that rotates refresh tokens takes a second use of one for theft. So one request, of
    those on any worker, claims the renewal in the store, and the others wait for its result.
    """
    current: Session | None = session
    has_waited = False
    while current and (renewal := current.renewal) and (now := time.time()) >= renewal.due:
        if now < renewal.claimed_until:
            has_waited = True
            time.sleep(_LOOK_AGAIN_AFTER)
        elif has_waited:
            return _unrenewed(current, renewal)
        else:
            claimed = replace(current, renewal=replace(renewal, claimed_until=now + _CLAIM_LASTS))
            if sessions.swap(store, ticket, current, claimed):
                return _renew(store, ticket, claimed, renewal, ehr)
        current = sessions.find(store, ticket, Session)
    return current


def _renew(
    store: Store, ticket: Ticket, claimed: Session, renewal: Renewal, ehr: Ehr
) -> Session | None:
    try:
        grant = smart.refresh(ehr, renewal)
    except Denied as denial:
        # Most often the user has signed out of the EHR.
        log.info("ended a session that the EHR would not renew: %s", denial)
        sessions.end(store, ticket)
        return None
    except FetchError as error:
        log.warning("could not renew a session: %s", error)
        sessions.swap(store, ticket, claimed, replace(claimed, renewal=renewal))
        return _unrenewed(claimed, renewal)
    if grant.patient and grant.patient.removeprefix("Patient/") != claimed.patient:
        log.warning("ended a session that the EHR renewed for another patient")
        sessions.end(store, ticket)
        return None
    # Oracle sends no new refresh token: the first one goes on working.
    following = next_renewal(grant, grant.refresh_token or renewal.refresh_token, renewal.endpoint)
    renewed = replace(claimed, token=grant.access_token, renewal=following)
    sessions.swap(store, ticket, claimed, renewed)
    return renewed


def _unrenewed(session: Session, renewal: Renewal) -> Session:
    """The old token serves while it lasts. The next request tries again."""
    if time.time() >= renewal.token_expires:
        raise ServiceUnavailable(_NOT_RENEWED)
    return session
