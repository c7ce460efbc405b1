"""Tells the page that follows a change what was done, once.

The URL only names a cookie, which that page uses up. So Back, Reload and a made-up URL say nothing.
"""

import secrets

from flask import after_this_request, g, redirect, request
from msgspec import Struct
from werkzeug import Response

from cds.models.model import Model
from cds.web.smart_app.saving.sealed_cookie import SealedCookie

_LASTS = 120


class News(Struct, omit_defaults=True):
    """Entries are given by id, so that the page words them as they stand when it is shown."""

    text: str = ""
    is_refusal: bool = False
    saved: list[str] = []
    withdrawn: list[str] = []
    rejection: str = ""
    is_unsent: bool = False
    """True if the EHR's copies could not be brought up to date."""


def refusal(text: str) -> News:
    return News(text, is_refusal=True)


def redirect_with(news: News, model: Model, public_url: str) -> Response:
    name = secrets.token_hex(8)
    response = redirect(f"{g.here}?model={model.id}&news={name}", 303)
    _cookie(name, public_url).write(response, news)
    return response


def take_news(public_url: str) -> News | None:
    cookie = _cookie(request.args.get("news", ""), public_url)

    @after_this_request
    def use_up(response: Response) -> Response:
        cookie.remove(response)
        return response

    return cookie.read(News)


def _cookie(name: str, public_url: str) -> SealedCookie:
    return SealedCookie(f"news-{name}", g.csrf, g.here, _LASTS, public_url)
