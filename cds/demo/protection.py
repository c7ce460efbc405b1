"""Keeps other web sites out of the mock EHR.

It listens only on loopback and has no login. But it may hold uploaded records, and any page in the
visitor's browser can send requests to loopback.
"""

import secrets
from collections.abc import Iterable
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Blueprint, Flask, Response, redirect, render_template, request, session
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import Forbidden, RequestEntityTooLarge
from werkzeug.sansio.utils import host_is_trusted

from cds.demo.patients import FIRST_USER, USERS
from cds.demo.uploads import TOO_LARGE
from cds.fhir.stories import Json
from cds.web.bodies import error_reply

_ONLY_FOR_PROGRAMS = ("/fhir/", "/auth/token", "/auth/jwks")
_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_POLICY = (
    "default-src 'none'; style-src 'self'; img-src 'self'; frame-src 'self'; "
    "form-action 'self'; frame-ancestors 'self'; base-uri 'none'"
)


def protect_app(app: Flask, base: str) -> None:
    """Covers every route, since the service's own would show the mock's records too."""
    app.config.update(
        SECRET_KEY=secrets.token_bytes(),
        # Browsers share cookies between ports, and two demos may run at once.
        SESSION_COOKIE_NAME=f"mock-ehr-{urlsplit(base).port}",
        SESSION_COOKIE_SAMESITE="Lax",
    )
    app.wsgi_app = partial(_keep_private, app.wsgi_app)  # type: ignore[method-assign]
    app.register_error_handler(Exception, _error_for_whoever_asks)


def protect_pages(blueprint: Blueprint, base: str) -> None:
    """Gives a blueprint of HTML pages its form checks, security headers and error page."""
    blueprint.before_request(partial(_check_request, base))
    blueprint.after_request(_add_policy)
    blueprint.context_processor(_template_values)
    blueprint.register_error_handler(Exception, _error_page)


def current_user() -> str:
    return str(session.get("user", FIRST_USER))


def _form_token() -> str:
    return str(session.setdefault("form_token", secrets.token_urlsafe()))


def _template_values() -> Json:
    return {"form_token": _form_token(), "users": USERS, "user": current_user()}


def _check_request(base: str) -> ResponseReturnValue | None:
    if request.method == "POST":
        given = request.form.get("form_token", "")
        is_ours = secrets.compare_digest(given.encode(), _form_token().encode())
        if not is_ours or request.origin not in (None, base):
            raise Forbidden("This form is out of date, or came from another site. Reload it.")
    elif request.host.startswith("localhost"):
        # The app is registered at 127.0.0.1, and only that origin may frame it.
        return redirect(base + request.full_path.removesuffix("?"))
    return None


def _keep_private(
    app: WSGIApplication, environ: WSGIEnvironment, start_response: StartResponse
) -> Iterable[bytes]:
    """It wraps the whole application, since hook calls do not pass through Flask."""

    def start_privately(status: str, headers: list[tuple[str, str]], *failure: Any) -> Any:
        return start_response(status, [*headers, *_lacking_from(headers)], *failure)

    # A request under any other host name could be DNS rebinding, and gets nothing of ours.
    if not host_is_trusted(environ.get("HTTP_HOST"), ["127.0.0.1", "localhost"]):
        advice = "Open the demo at 127.0.0.1, as its terminal says."
        app = Response(advice, 400, mimetype="text/plain")
    return app(environ, start_privately)


def _lacking_from(headers: list[tuple[str, str]]) -> list[tuple[str, str]]:
    names = {name for name, _ in headers}
    return [(name, value) for name, value in _PRIVATE.items() if name not in names]


def _add_policy(response: Response) -> Response:
    response.headers["Content-Security-Policy"] = _POLICY
    response.headers["Referrer-Policy"] = "same-origin"
    return response


def _error_for_whoever_asks(error: Exception) -> ResponseReturnValue:
    """For an error outside the mock's pages, such as an unknown address. Programs get JSON."""
    is_browser = "text/html" in request.accept_mimetypes.values()
    if not is_browser or request.path.startswith(_ONLY_FOR_PROGRAMS):
        return error_reply(error)
    return _add_policy(_error_page(error))


def _error_page(error: Exception) -> Response:
    """Says in a page what the service would say in JSON."""
    reply = error_reply(error)
    if isinstance(error, RequestEntityTooLarge):
        message = f"Nothing was loaded: {TOO_LARGE}."
    elif reply.status_code == 405:
        message = "This address is not a page that can be opened by itself. Nothing was changed."
    else:
        message = reply.get_json()["error"]
    name = HTTPStatus(reply.status_code).phrase
    reply.set_data(
        render_template(
            "ehr/error.html", name=name, message=message, is_error=True, **_template_values()
        )
    )
    reply.mimetype = "text/html"
    return reply
