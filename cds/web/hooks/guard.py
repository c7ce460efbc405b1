"""What runs around every `/cds-services` route: the check of the caller's JWT, and CORS."""

import logging
from typing import NamedTuple
from wsgiref.types import WSGIEnvironment

from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Unauthorized
from werkzeug.wsgi import get_path_info

from cds.auth.jwts import Caller, InvalidToken, TrustedCallers
from cds.settings import Settings
from cds.store.database import Store, StoreError
from cds.store.sessions import UsedTokens
from cds.web.bodies import Headers

log = logging.getLogger(__name__)


class Sender(NamedTuple):
    """What is known of whoever sent a request."""

    caller: Caller | None = None
    """None when the service runs without authentication."""
    may_be_replayed: bool = False
    """Whether the token is valid, but the store is down and cannot say if it was used before.

    Such a call has no `caller`, and must be told nothing about any patient.
    """


class Guard:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._public_url, self._origins = settings.public_url, settings.cors_origin
        self._callers = (
            None if settings.no_auth else TrustedCallers(settings.ehrs(), UsedTokens(store))
        )

    def sender_of(self, environ: WSGIEnvironment) -> Sender:
        """Refuses a request that has no valid token."""
        if self._callers is None:
            return Sender()
        # Behind a proxy, the URL that we see is not the one that the client signed.
        url = f"{self._public_url}/{get_path_info(environ).lstrip('/')}"
        try:
            return Sender(self._callers.identify(environ.get("HTTP_AUTHORIZATION", ""), url))
        except InvalidToken as error:
            log.warning("refused a caller: %s", error)
            raise Unauthorized("Unauthorized", www_authenticate=WWWAuthenticate("Bearer")) from None
        except StoreError as error:
            log.error("replay protection is down: %s", error)
            return Sender(may_be_replayed=True)

    def cors_headers(self, environ: WSGIEnvironment) -> Headers:
        """They let a browser client at one of the site's listed origins read the reply."""
        if not self._origins:
            return []
        if (origin := environ.get("HTTP_ORIGIN")) not in self._origins:
            return [("Vary", "Origin")]
        return [
            ("Vary", "Origin"),
            ("Access-Control-Allow-Origin", str(origin)),
            ("Access-Control-Allow-Methods", "GET, POST"),
            ("Access-Control-Allow-Headers", "Authorization, Content-Type"),
            ("Access-Control-Max-Age", "600"),
        ]
