"""Keeps other web sites out of the mock EHR.

It listens only on loopback and has no login. But it may hold uploaded records, and any page in the
visitor's browser can send requests to loopback.
"""

import secrets
from functools import partial
from urllib.parse import urlsplit

from flask import Blueprint, Flask, Response, redirect, render_template, request, session
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import Forbidden, HTTPException, RequestEntityTooLarge

from cds.demo.patients import FIRST_USER, USERS
from cds.demo.uploads import TOO_LARGE
from cds.fhir.stories import Json

_POLICY = (
    "default-src 'none'; style-src 'self'; img-src 'self'; frame-src 'self'; "
    "form-action 'self'; frame-ancestors 'self'; base-uri 'none'"
)


def protect_app(app: Flask, base: str) -> None:
    """Covers every route, since the service's own would show the mock's records too."""
    app.config.update(
        # A request under any other host name could be DNS rebinding.
        TRUSTED_HOSTS=["127.0.0.1", "localhost"],
        SECRET_KEY=secrets.token_bytes(),
        # Browsers share cookies between ports, and two demos may run at once.
        SESSION_COOKIE_NAME=f"mock-ehr-{urlsplit(base).port}",
        SESSION_COOKIE_SAMESITE="Lax",
    )
    app.after_request(_keep_private)


def protect_pages(blueprint: Blueprint, base: str) -> None:
    """Gives a blueprint of HTML pages its form checks, security headers and error page."""
    blueprint.before_request(partial(_check_request, base))
    blueprint.after_request(_add_policy)
    blueprint.context_processor(_template_values)
    blueprint.register_error_handler(HTTPException, _error_page)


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


def _keep_private(response: Response) -> Response:
    response.headers.setdefault("Cache-Control", "no-store")
    response.headers.setdefault("X-Content-Type-Options", "nosniff")
    return response


def _add_policy(response: Response) -> Response:
    response.headers["Content-Security-Policy"] = _POLICY
    response.headers["Referrer-Policy"] = "same-origin"
    return response


def _error_page(error: HTTPException) -> ResponseReturnValue:
    is_large = isinstance(error, RequestEntityTooLarge)
    message = f"Nothing was loaded: {TOO_LARGE}." if is_large else error.description
    return render_template("ehr/error.html", name=error.name, message=message), error.code or 500
