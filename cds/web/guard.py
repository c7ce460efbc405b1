"""What stands before every CDS route: client authentication, and CORS for browser clients."""

import logging
from typing import NamedTuple

from flask import Flask, Response, g, request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Unauthorized

from cds.access.callers import Callers, Refused
from cds.settings import Settings
from cds.store.database import Store, StoreError
from cds.store.replay import UsedTokens

log = logging.getLogger(__name__)

_GUARDED = "/cds-services"


class Caller(NamedTuple):
    ehr: str
    issuer: str


def caller() -> Caller | None:
    """Who is calling; None when the service runs without authentication."""
    found: Caller | None = g.get("caller")
    return found


def may_be_replayed() -> bool:
    """Whether the token is sound, but the store cannot tell if it was used before.

    Such a call has no `caller`, and must be told nothing about any patient.
    """
    return bool(g.get("may_be_replayed"))


def require_tokens(app: Flask, settings: Settings, store: Store) -> None:
    callers = Callers(settings.ehrs(), UsedTokens(store))

    @app.before_request
    def authenticate() -> None:
        if request.method == "OPTIONS" or not request.path.startswith(_GUARDED):
            return
        # Behind a proxy, the URL that Flask sees is not the one that the client signed.
        url = f"{settings.public_url}{request.path}"
        try:
            g.caller = Caller(*callers.identify(request.headers.get("Authorization", ""), url))
        except Refused as refusal:
            log.warning("refused a caller: %s", refusal)
            raise Unauthorized("Unauthorized", www_authenticate=WWWAuthenticate("Bearer")) from None
        except StoreError as error:
            log.error("replay protection is down: %s", error)
            g.may_be_replayed = True


def allow_origins(app: Flask, origins: list[str]) -> None:
    @app.after_request
    def cors(response: Response) -> Response:
        if request.path.startswith(_GUARDED):
            response.vary.add("Origin")
            if request.origin in origins:
                response.access_control_allow_origin = request.origin
                response.headers["Access-Control-Allow-Methods"] = "GET, POST"
                response.headers["Access-Control-Allow-Headers"] = "Authorization, Content-Type"
                response.access_control_max_age = 600
        return response
