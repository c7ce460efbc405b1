"""A session's routes. The patient always comes from the session, never from the request."""

import hmac
from functools import cache

from flask import Blueprint, g, redirect, request
from werkzeug import Response
from werkzeug.exceptions import BadRequest, Forbidden, NotFound, ServiceUnavailable

from cds.fhir.searches import Plan
from cds.models.model import Model
from cds.store import overrides, sessions
from cds.web.smart_app import saving
from cds.web.smart_app.consultation import Consultation
from cds.web.smart_app.pages import Pages
from cds.web.smart_app.patient_page import most_pressing, patient_page
from cds.web.smart_app.renewing import with_fresh_token
from cds.web.smart_app.smart import Session
from cds.web.smart_app.tickets import presented

_ENDED = "This session has ended. Launch the app again from the EHR."
_NEWS = {
    "saved": "Saved. Cards and alerts now use it.",
    "withdrawn": "The entry was withdrawn.",
    "undone": "The override was undone.",
    "sent": "The EHR's copies are up to date.",
    "empty": "Nothing was typed, so nothing was saved.",
}


def add_patient_routes(blueprint: Blueprint, pages: Pages) -> None:
    runtime, models = pages.runtime, list(pages.models.values())

    @cache
    def plan_for(model: Model | None) -> Plan:
        return Plan([model] if model else models)

    def consult(session_id: str, *, to_change: bool = False) -> Consultation:
        ticket = presented(session_id)
        session = sessions.find(runtime.store, ticket, Session) if ticket else None
        ehr = (
            runtime.ehrs.by_name[session.ehr] if session and runtime.app_url(session.ehr) else None
        )
        if not (ticket and session and ehr and (server := ehr.server(session.server))):
            raise Forbidden(_ENDED)
        g.app_ehr, g.here = session.ehr, f"{pages.root}/patient/{session_id}"
        g.csrf = hmac.new(ticket.key.encode(), b"csrf", "sha256").hexdigest()
        given = request.form.get("csrf", "")
        if request.method == "POST" and not hmac.compare_digest(given.encode(), g.csrf.encode()):
            raise Forbidden("This form is not from this patient's page, so nothing was changed.")
        if not (session := with_fresh_token(runtime.store, ticket, session, ehr.settings)):
            raise Forbidden(_ENDED)
        consultation = Consultation(runtime, session, server)
        if to_change and not consultation.may_save:
            raise Forbidden("Only a practitioner whom the EHR has identified can make changes.")
        if to_change:
            consultation.follow_merges()
        return consultation

    def back(model: Model, news: str, in_step: bool = True) -> Response:
        return redirect(f"{g.here}?model={model.id}&done={news}{'' if in_step else '&unsent'}", 303)

    @blueprint.get("/patient/<session_id>")
    def view(session_id: str) -> Response:
        consultation, asked = consult(session_id), request.args.get("model")
        if not models:
            raise NotFound("No model is in use here yet.")
        outcome = consultation.assess(plan_for(None))
        model = pages.model(asked) if asked else most_pressing(models, outcome)
        form = {"corrects": request.args.get("corrects", "")}
        news, unsent = _NEWS.get(request.args.get("done", "")), "unsent" in request.args
        return patient_page(
            pages, consultation, model, outcome, None, form, news=news, unsent=unsent
        )

    @blueprint.post("/patient/<session_id>")
    def submit(session_id: str) -> Response:
        """Recalculates, and saves only if the save button itself was pressed."""
        form, is_save = request.form, "save" in request.form
        consultation = consult(session_id, to_change=is_save)
        model = pages.model(request.args.get("model", ""))
        # As values are typed, the page takes nothing about the other models from the reply.
        plan = plan_for(model if "X-Live" in request.headers else None)
        outcome, what_if = consultation.assess(plan), None
        if found := outcome.assessments.get(model):
            seed = f"{session_id} {form.get('nonce')}"
            what_if = consultation.what_if(plan, model, found, form, seed)
        if is_save:
            if what_if is None or model not in what_if.outcome.assessments:
                raise ServiceUnavailable("The record could not be read, so nothing was saved.")
            if not what_if.typed.errors:
                in_step = saving.save(consultation, model, what_if, form.get("corrects"))
                return back(model, "saved" if what_if.typed.entries else "empty", in_step)
        return patient_page(pages, consultation, model, outcome, what_if, form, refused=is_save)

    @blueprint.post("/patient/<session_id>/withdraw")
    def withdraw(session_id: str) -> Response:
        consultation = consult(session_id, to_change=True)
        model, entry_id = pages.model(request.args.get("model", "")), request.form.get("entry", "")
        if entry_id not in (entry.id for entry in consultation.entries()):
            raise NotFound("This patient has no such entry.")
        return back(model, "withdrawn", saving.withdraw(consultation, entry_id))

    @blueprint.post("/patient/<session_id>/undo")
    def undo(session_id: str) -> Response:
        consultation = consult(session_id, to_change=True)
        model, number = (
            pages.model(request.args.get("model", "")),
            request.form.get("override", 0, int),
        )
        if not (0 < number < 2**63 and overrides.undo(runtime.store, consultation.visit, number)):
            raise NotFound("This patient has no such override that you can undo.")
        return back(model, "undone")

    @blueprint.post("/patient/<session_id>/send")
    def send(session_id: str) -> Response:
        consultation = consult(session_id, to_change=True)
        model = pages.model(request.args.get("model", ""))
        if not consultation.writes:
            raise BadRequest("Entries are not written to this EHR.")
        in_step = saving.send_again(consultation, model)
        return back(model, "sent" if in_step else "", in_step)
