"""Keeps what was typed when a request fails, and gives it back, even to a later session.

It stays in the browser, in an encrypted cookie. The key belongs to one user, patient and model, and
comes with the form, so that sealing needs neither the session nor the store.
"""

import hashlib
import hmac
import secrets
from collections.abc import Mapping
from functools import cached_property

from flask import after_this_request, g, request
from werkzeug import Response

from cds.models.model import Model
from cds.store.audit import Visit
from cds.store.outbox import shared_secret
from cds.web.smart_app.app_pages import AppPages
from cds.web.smart_app.saving.sealed_cookie import SealedCookie

_LASTS = 4 * 3600
_PREFIX = "typed-"
_MOST_BYTES = 4000
"""For all such cookies together, since servers refuse a header of twice that."""
_NOT_TYPED = ("csrf", "nonce", "previewed", "draft", "save")
_SHOWS_THE_FORM = (409, 422)


def typed_in(form: Mapping[str, str]) -> dict[str, str]:
    """Leaves out the units and dates of empty fields, and is empty if nothing was typed."""
    given = {name: text for name, text in form.items() if text and name not in _NOT_TYPED}
    values = {name for name in given if "." not in name} - {"corrects"}
    empty = form.keys() - given.keys()
    used = {name: text for name, text in given.items() if name.partition(".")[0] not in empty}
    return used if values else {}


class KeptValues:
    def __init__(self, pages: AppPages) -> None:
        self._store, self._path = pages.runtime.store, f"{pages.root}/patient"
        self._public_url = pages.runtime.settings.public_url or ""

    @cached_property
    def _secret(self) -> bytes:
        return shared_secret(self._store, "typed values", secrets.token_hex(32)).encode()

    def key(self, visit: Visit, model: Model) -> str:
        """It is empty for a user whom the EHR has not identified, who could be anyone next time."""
        owner = repr((visit.server, visit.patient, visit.user, model.id)).encode()
        return hmac.new(self._secret, owner, "sha256").hexdigest() if visit.user else ""

    def keep_if_this_fails(self) -> None:
        """Call it before anything that can fail. The error page finds the values in `g.typed`."""
        if request.headers.get("Sec-Fetch-Site") == "cross-site":
            return
        key = request.form.get("draft", "")
        g.typed = typed = typed_in(request.form)

        @after_this_request
        def keep(response: Response) -> Response:
            has_failed = response.status_code >= 400 and response.status_code not in _SHOWS_THE_FORM
            if key and typed and has_failed:
                self._make_room(response, self._cookie(key))
                self._cookie(key).write(response, typed)
            else:
                self._cookie(key).remove(response)
            return response

    def peek(self, visit: Visit, model: Model) -> dict[str, str]:
        key = self.key(visit, model)
        return (self._cookie(key).read(dict[str, str]) if key else None) or {}

    def forget(self, key: str, response: Response) -> None:
        self._cookie(key).remove(response)

    def _make_room(self, response: Response, new: SealedCookie) -> None:
        """Drops the oldest, which a browser sends first."""
        size = 0
        for full_name, value in reversed(list(request.cookies.items())):
            name = full_name.partition("-")[2]
            if name.startswith(_PREFIX) and name != new.name:
                size += len(full_name) + len(value)
                if size > _MOST_BYTES:
                    new._replace(name=name).remove(response)

    def _cookie(self, key: str) -> SealedCookie:
        name = hashlib.sha256(f"name {key}".encode()).hexdigest()[:16]
        return SealedCookie(_PREFIX + name, key, self._path, _LASTS, self._public_url)
