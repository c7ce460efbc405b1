"""Opens a patient's session for one request. Every route under `/patient/ID` starts here."""

import hmac

from flask import g, request
from werkzeug.exceptions import Forbidden

from cds.store import sessions
from cds.store.sessions import Ticket
from cds.web.smart_app.app_pages import AppPages
from cds.web.smart_app.app_session import Session, keep_token_fresh, ticket_from_cookie
from cds.web.smart_app.consultation import Consultation

_ENDED = "This session has ended. Launch the app again from the EHR."


class PatientAccess:
    def __init__(self, pages: AppPages) -> None:
        self._pages, self._runtime = pages, pages.runtime

    def open(self, session_id: str) -> Consultation:
        """Opens the session with this browser's key, and sets what the templates need in `g`."""
        runtime, ticket = self._runtime, ticket_from_cookie(session_id)
        session = sessions.find(runtime.store, ticket, Session) if ticket else None
        if not (ticket and session and runtime.app_url(session.ehr)):
            raise Forbidden(_ENDED)
        ehr = runtime.ehrs.by_name[session.ehr]
        server = ehr.server(session.server)
        if server is None:
            raise Forbidden(_ENDED)
        g.app_ehr, g.here = session.ehr, f"{self._pages.root}/patient/{session_id}"
        g.csrf = _csrf_token(ticket)
        given = request.form.get("csrf", "")
        if request.method == "POST" and not hmac.compare_digest(given.encode(), g.csrf.encode()):
            raise Forbidden("This form is not from this patient's page, so nothing was changed.")
        session = keep_token_fresh(runtime.store, ticket, session, ehr.settings)
        if session is None:
            raise Forbidden(_ENDED)
        return Consultation(runtime, session, server)

    def open_to_change(self, session_id: str) -> Consultation:
        consultation = self.open(session_id)
        if not consultation.may_save:
            raise Forbidden("Only a practitioner whom the EHR has identified can make changes.")
        consultation.follow_merges()
        return consultation


def _csrf_token(ticket: Ticket) -> str:
    """Each session has its own token, so a form cannot be posted to another patient's page."""
    return hmac.new(ticket.key.encode(), b"csrf", "sha256").hexdigest()
