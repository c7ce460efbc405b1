"""What runs around every `/cds-services` route: the check of the caller's JWT, and CORS."""

import logging

from flask import Response, g, request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Unauthorized

from cds.auth.jwts import Caller, InvalidToken, TrustedCallers
from cds.store.database import StoreError

log = logging.getLogger(__name__)

_GUARDED = "/cds-services"


def authenticate(callers: TrustedCallers, public_url: str | None) -> None:
    """Runs before each request, and refuses a CDS call that has no valid token."""
    if request.method == "OPTIONS" or not request.path.startswith(_GUARDED):
        return
    # Behind a proxy, the URL that Flask sees is not the one that the client signed.
    url = f"{public_url}{request.path}"
    try:
        g.caller = callers.identify(request.headers.get("Authorization", ""), url)
    except InvalidToken as error:
        log.warning("refused a caller: %s", error)
        raise Unauthorized("Unauthorized", www_authenticate=WWWAuthenticate("Bearer")) from None
    except StoreError as error:
        log.error("replay protection is down: %s", error)
        g.may_be_replayed = True


def current_caller() -> Caller | None:
    """Returns who is calling, or None when the service runs without authentication."""
    caller: Caller | None = g.get("caller")
    return caller


def may_be_replayed() -> bool:
    """Whether the token is valid, but the store is down and cannot say if it was used before.

    Such a call has no `current_caller`, and must be told nothing about any patient.
    """
    return bool(g.get("may_be_replayed"))


def allow_origins(origins: list[str], response: Response) -> Response:
    """Runs after each request, and lets a browser client at one of `origins` read the reply."""
    if request.path.startswith(_GUARDED):
        response.vary.add("Origin")
        if request.origin in origins:
            response.access_control_allow_origin = request.origin
            response.headers["Access-Control-Allow-Methods"] = "GET, POST"
            response.headers["Access-Control-Allow-Headers"] = "Authorization, Content-Type"
            response.access_control_max_age = 600
    return response
