"""Keeps what was typed when a request fails, and gives it back, even to a later session.

It stays in the browser, in an encrypted cookie. The key belongs to one user, patient and model, and
comes with the form, so that sealing needs neither the session nor the store.

Values that were previewed without a failure are *pending*. Their cookie has the session's own path,
so another launch does not get trial values that were left behind. They are kept for one only if the
user comes back to their page and finds that the session has ended.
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
from cds.web.smart_app.private_cookies import private_cookie, private_cookie_names
from cds.web.smart_app.saving.sealed_cookie import SealedCookie

_LASTS = 4 * 3600
_PREFIX, _PENDING = "typed-", "pending-"
_MOST_BYTES = 2500
"""For all such cookies together. Over plain HTTP each is sent twice, and a header has 8 KB."""
_NOT_TYPED = ("csrf", "nonce", "read_at", "previewed", "draft", "save")
_REDIRECT, _ENDED, _SHOWS_THE_FORM = 303, 403, (409, 422)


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
            is_saved = response.status_code == _REDIRECT
            self._forget(key, response)
            if key and typed and has_failed:
                self._make_room(response, self._cookie(key))
                self._cookie(key).write(response, typed)
            elif key and typed and not is_saved:
                self._pending(self._cookie(key)).write(response, typed)
            return response

    def keep_pending_if_ended(self, response: Response) -> Response:
        """The key has gone with the session, so the values are moved while still sealed."""
        is_of_a_session = "session_id" in (request.view_args or {})
        if response.status_code == _ENDED and is_of_a_session and "typed" not in g:
            for name in private_cookie_names(_PENDING):
                kept = self._cookie("")._replace(name=_PREFIX + name.removeprefix(_PENDING))
                self._make_room(response, kept)
                kept.write_sealed(response, private_cookie(name))
                self._pending(kept).remove(response)
        return response

    def peek(self, visit: Visit, model: Model) -> dict[str, str]:
        key = self.key(visit, model)
        return (self._cookie(key).read(dict[str, str]) if key else None) or {}

    def back_in_form(self, key: str, form: Mapping[str, str], response: Response) -> None:
        self._cookie(key).remove(response)
        self._pending(self._cookie(key)).write(response, typed_in(form))

    def _forget(self, key: str, response: Response) -> None:
        self._cookie(key).remove(response)
        self._pending(self._cookie(key)).remove(response)

    def _pending(self, kept: SealedCookie) -> SealedCookie:
        path = f"{self._path}/{(request.view_args or {})['session_id']}"
        return kept._replace(name=_PENDING + kept.name.removeprefix(_PREFIX), path=path)

    def _make_room(self, response: Response, new: SealedCookie) -> None:
        """Drops the oldest, which a browser sends first."""
        size = 0
        for name in reversed(private_cookie_names(_PREFIX)):
            size += len(name) + len(private_cookie(name)) if name != new.name else 0
            if size > _MOST_BYTES:
                new._replace(name=name).remove(response)

    def _cookie(self, key: str) -> SealedCookie:
        name = hashlib.sha256(f"name {key}".encode()).hexdigest()[:16]
        return SealedCookie(_PREFIX + name, key, self._path, _LASTS, self._public_url)
