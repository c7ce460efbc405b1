"""Opens a patient's session for one request. Every route under `/patient/ID` starts here."""

import hmac
from functools import cached_property
from typing import Any

from flask import after_this_request, g, request
from werkzeug import Response
from werkzeug.exceptions import Forbidden, NotFound, ServiceUnavailable

from cds.fhir.answer_checks import refuses_the_patient
from cds.fhir.http import FetchError
from cds.fhir.searches import Plan
from cds.models.model import Model
from cds.store import sessions
from cds.store.sessions import Ticket
from cds.web.smart_app.app_pages import AppPages
from cds.web.smart_app.app_session import (
    ENDED,
    Session,
    WardPatient,
    WardSession,
    resume,
    ticket_from_cookie,
)
from cds.web.smart_app.consultation import Consultation
from cds.web.smart_app.saving.news import News, redirect_with


class PatientAccess:
    def __init__(self, pages: AppPages) -> None:
        self._pages, self._runtime = pages, pages.runtime
        self.public_url = pages.runtime.settings.public_url or ""

    @cached_property
    def _plan(self) -> Plan:
        if not self._pages.models:
            raise NotFound("No model is in use here yet.")
        return Plan(list(self._pages.models.values()))

    def back_to(self, model: Model, news: News) -> Response:
        """Sends the browser to the patient's page, which tells the news once."""
        return redirect_with(news, model, self.public_url)

    def open(self, session_id: str) -> Consultation:
        """Opens the session with this browser's key, and sets what the templates need in `g`."""
        consultation = self._consultation(session_id)

        @after_this_request
        def keep_replies(response: Response) -> Response:
            self._pages.recent_replies.keep(session_id, consultation.replies())
            return response

        return consultation

    def open_for_what_if(self, session_id: str) -> Consultation:
        """Uses the record that the page was shown with, if this process still has it."""
        consultation = self.open(session_id)
        shown = request.form.get("read_at", 0.0, type=float)
        if kept := self._pages.recent_replies.get(session_id, not_before=shown):
            consultation.reuse(kept)
        return consultation

    def _consultation(self, session_id: str) -> Consultation:
        runtime, ticket = self._runtime, ticket_from_cookie(session_id)
        kinds: Any = Session | WardPatient
        session = sessions.find(runtime.store, ticket, kinds) if ticket else None
        if not (ticket and session):
            raise Forbidden(ENDED)
        g.here, g.csrf = f"{self._pages.root}/patient/{session_id}", _csrf_token(ticket)
        given = request.form.get("csrf", "")
        if request.method == "POST" and not hmac.compare_digest(given.encode(), g.csrf.encode()):
            raise Forbidden("This form is not from this patient's page, so nothing was changed.")
        if isinstance(session, WardPatient):
            return self._open_from_ward(session)
        session, server = resume(runtime, ticket, session)
        return Consultation(runtime, self._plan, session, session.patient, server)

    def _open_from_ward(self, opened: WardPatient) -> Consultation:
        """No launch has vouched for this patient, so the EHR is asked on every request.

        Otherwise someone whom it refuses the record could still see and change our entries.
        """
        runtime, ticket = self._runtime, opened.ward_ticket
        session, server = resume(runtime, ticket, sessions.find(runtime.store, ticket, WardSession))
        g.ward_url = opened.list_url
        consultation = Consultation(runtime, self._plan, session, opened.patient, server)
        try:
            consultation.client().read("Patient", opened.patient)
        except FetchError as error:
            if error.status == 401:
                raise Forbidden(ENDED) from None
            if refuses_the_patient(error):
                raise Forbidden("The EHR does not let you see this patient.") from None
            raise ServiceUnavailable(f"The record could not be read: {error}.") from None
        return consultation

    def open_to_change(self, session_id: str) -> Consultation:
        consultation = self.open(session_id)
        if not consultation.may_save:
            raise Forbidden("Only a practitioner whom the EHR has identified can make changes.")
        consultation.follow_merges()
        return consultation


def _csrf_token(ticket: Ticket) -> str:
    """Each session has its own token, so a form cannot be posted to another patient's page."""
    return hmac.new(ticket.key.encode(), b"csrf", "sha256").hexdigest()
