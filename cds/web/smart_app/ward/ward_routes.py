"""The routes of a ward session: the list, and the way from a row to that patient's page."""

import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain
from urllib.parse import urlencode

from cryptography.fernet import Fernet, InvalidToken
from flask import Blueprint, request
from werkzeug import Response
from werkzeug.exceptions import Forbidden, NotFound, ServiceUnavailable
from werkzeug.wsgi import ClosingIterator

from cds.advice.questions import by_question
from cds.fhir.http import FetchError
from cds.fhir.searches import Plan
from cds.models.model import Model
from cds.store import sessions
from cds.store.sessions import Ticket
from cds.web.smart_app.app_pages import AppPages
from cds.web.smart_app.app_session import (
    ENDED,
    LONGEST_SESSION,
    WardPatient,
    WardSession,
    keep_token_fresh,
    resume,
    ticket_from_cookie,
)
from cds.web.smart_app.ward.bedside import NoRecord
from cds.web.smart_app.ward.ward_round import MOST_VIEWS, SIGNED_OUT, WardLane, WardRound
from cds.web.smart_app.ward.ward_rows import Urgency, WardRow, topic_of


class _Links:
    """The addresses within one ward session. Each keeps what the user has chosen to see.

    A row's link holds the patient's id encrypted with the session's key. So no id reaches a proxy's
    log, and a link opens only a patient whom this list has shown.
    """

    def __init__(self, root: str, ticket: Ticket) -> None:
        self._here, self._cipher = f"{root}/ward/{ticket.id}", Fernet(ticket.key)
        self.choices = {key: value for key in ("model", "all") if (value := request.args.get(key))}
        """One `model`, and `all` of the watcher's patients."""

    def to_list(self, **changed: str | None) -> str:
        return self._with_choices(self._here, changed)

    def to_patient(self, row: WardRow, model: Model | None) -> str:
        sealed = self._cipher.encrypt(row.visit.patient.encode()).decode()
        path = f"{self._here}/open/{sealed}"
        return self._with_choices(path, {"open": model.id if model else None})

    def patient_in(self, sealed: str) -> str:
        try:
            return self._cipher.decrypt(sealed.encode()).decode()
        except InvalidToken:
            raise NotFound("There is no such patient on this list.") from None

    def _with_choices(self, path: str, more: dict[str, str | None]) -> str:
        query = {key: value for key, value in (self.choices | more).items() if value}
        return f"{path}?{urlencode(query)}" if query else path


class WardRoutes:
    def __init__(self, pages: AppPages) -> None:
        self._pages, self._runtime, self._store = pages, pages.runtime, pages.runtime.store
        self._groups = by_question(pages.models.values())
        self._plan_for = cache(Plan)
        self._lanes = {
            server: WardLane(server.connection.base)
            for name, ehr in self._runtime.ehrs.by_name.items()
            for url in ehr.settings.fhir_server
            if self._runtime.app_url(name) and (server := ehr.server(url))
        }
        self._views = threading.BoundedSemaphore(MOST_VIEWS)

    def add_to(self, blueprint: Blueprint) -> None:
        blueprint.get("/ward/<session_id>")(self.ward_list)
        blueprint.get("/ward/<session_id>/open/<sealed>")(self.open_patient)

    def ward_list(self, session_id: str) -> Response:
        """The page is sent as it is made, so that the first rows need not wait for the last."""
        pieces = self._page(session_id)
        first = next(pieces)  # Until now, a failure can still have an error page.
        body = ClosingIterator(map(str.encode, chain([first], pieces)), pieces.close)
        # Without this header, nginx would hold the rows back.
        return Response(body, headers={"X-Accel-Buffering": "no"}, mimetype="text/html")

    def _page(self, session_id: str) -> Generator[str, None, None]:
        ticket, session, lane = self._open(session_id)
        links, models = _Links(self._pages.root, ticket), tuple(self._chosen_models())
        ehr = self._runtime.ehrs.by_name[session.ehr].settings
        renewed = partial(keep_token_fresh, self._store, ticket, ehr=ehr)
        ward_round = WardRound(self._runtime, self._plan_for(models), lane, session, renewed)
        with self._one_view():
            started = time.time()
            try:
                ward_round.begin(wants_all="all" in links.choices)
            except FetchError:
                raise Forbidden(SIGNED_OUT) from None
            yield from self._pages.stream(
                "ward",
                round=ward_round,
                links=links,
                started=started,
                fixed_day=self._runtime.settings.as_of,
                filters={group[0]: topic_of(group[0]) for group in self._groups},
                chosen=models[0] if "model" in links.choices else None,
                Urgency=Urgency,
                NoRecord=NoRecord,
            )

    @contextmanager
    def _one_view(self) -> Iterator[None]:
        if not self._views.acquire(blocking=False):
            raise ServiceUnavailable("Too many ward lists are being read. Try again shortly.")
        try:
            yield
        finally:
            self._views.release()

    def open_patient(self, session_id: str, sealed: str) -> Response:
        """Each patient's page gets a session of its own, so that two tabs can never mix."""
        ticket, _, _ = self._open(session_id)
        links = _Links(self._pages.root, ticket)
        opened = WardPatient(ticket, links.patient_in(sealed), links.to_list())
        return self._pages.enter("patient", opened, LONGEST_SESSION, request.args.get("open"))

    def _open(self, session_id: str) -> tuple[Ticket, WardSession, WardLane]:
        ticket = ticket_from_cookie(session_id)
        if ticket is None:
            raise Forbidden(ENDED)
        stored = sessions.find(self._store, ticket, WardSession)
        session, server = resume(self._runtime, ticket, stored)
        return ticket, session, self._lanes[server]

    def _chosen_models(self) -> Sequence[Model]:
        """A model brings those that answer the same question, since one may mute another."""
        if not self._groups:
            raise NotFound("No model is in use here yet.")
        if name := request.args.get("model"):
            model = self._pages.model(name)
            return next(group for group in self._groups if model in group)
        return list(self._pages.models.values())
