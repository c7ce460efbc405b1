"""The routes of a session. The patient always comes from the session, never from the request."""

from collections.abc import Callable

from flask import Blueprint, g, request
from werkzeug import Response
from werkzeug.exceptions import BadRequest, ServiceUnavailable

from cds.fhir.fetch import AssessedRecord
from cds.models.model import Model
from cds.store.rejections import undo_rejection
from cds.web.smart_app.app_pages import AppPages
from cds.web.smart_app.app_session import ENDED
from cds.web.smart_app.consultation import Consultation
from cds.web.smart_app.overridden_cards import OverriddenCards, undo_overrides
from cds.web.smart_app.patient_access import PatientAccess
from cds.web.smart_app.patient_page import PatientPage, most_pressing
from cds.web.smart_app.review import Review
from cds.web.smart_app.saving import withdrawal
from cds.web.smart_app.saving.form_stamp import FormStamp
from cds.web.smart_app.saving.form_submission import Submitted, save_form, try_form
from cds.web.smart_app.saving.kept_values import KeptValues
from cds.web.smart_app.saving.news import News, refusal, take_news
from cds.web.smart_app.saving.saver import until_decided

_RESTORED = "What you typed before the interruption is back in the form. Check it, then save it."


class PatientRoutes:
    def __init__(self, pages: AppPages) -> None:
        self._pages, self._runtime = pages, pages.runtime
        self._access, self._kept = PatientAccess(pages), KeptValues(pages)
        self._models = tuple(pages.models.values())

    def add_to(self, blueprint: Blueprint) -> None:
        blueprint.get("/patient/<session_id>")(self.view)
        blueprint.post("/patient/<session_id>")(self.submit)
        blueprint.post("/patient/<session_id>/withdraw")(self.withdraw)
        blueprint.post("/patient/<session_id>/undo")(self.undo)
        blueprint.post("/patient/<session_id>/send")(self.send)
        blueprint.post("/patient/<session_id>/confirm")(self.confirm)
        blueprint.post("/patient/<session_id>/reject")(self.reject)
        blueprint.post("/patient/<session_id>/restore")(self.restore)
        blueprint.post("/patient/<session_id>/answer")(self.answer)
        blueprint.after_request(self._kept.keep_pending_if_ended)
        blueprint.add_app_template_global(lambda: ENDED, "session_ended")

    def view(self, session_id: str) -> Response:
        consultation = self._access.open(session_id)
        results = consultation.assess(reads_text=True)
        consultation.names.own()  # Colleagues may not be allowed to read it later.
        model = self._model_to_open(consultation, results)
        key, corrects = self._kept.key(consultation.visit, model), request.args.get("corrects", "")
        news = take_news(self._access.public_url)
        if not (news or corrects) and (restored := self._restored(consultation, model, results)):
            response = self._page(consultation, model, restored, News(_RESTORED))
            self._kept.back_in_form(key, restored.form, response)
            return response
        return PatientPage(consultation, model, results, corrects).show(self._pages, key, news)

    def _model_to_open(self, consultation: Consultation, results: AssessedRecord) -> Model:
        if request.args.get("model"):
            return self._requested_model()
        interrupted = (m for m in self._models if self._kept.peek(consultation.visit, m))
        overridden = OverriddenCards(consultation, results)
        return next(interrupted, None) or most_pressing(self._models, results, overridden)

    def _restored(
        self, consultation: Consultation, model: Model, results: AssessedRecord
    ) -> Submitted | None:
        """While the record cannot be read there is no form, and the values stay where they are."""
        if not (typed := self._kept.peek(consultation.visit, model)):
            return None
        stamp = FormStamp.of_page(model, results.assessments.get(model), consultation.entries())
        form = typed | {"nonce": stamp.nonce, "csrf": g.csrf}
        try:
            return try_form(consultation, model, results, form)
        except ServiceUnavailable:
            return None

    def submit(self, session_id: str) -> Response:
        """Previews the typed values, and saves them only if Save itself was pressed."""
        self._kept.keep_if_this_fails()
        form, is_pressed = request.form, "pressed" in request.args
        if "save" not in form:
            consultation, model = self._access.open_for_what_if(session_id), self._requested_model()
            # The page's script sends X-Live as values are typed, and then needs only this model.
            results = consultation.assess(*([model] if "X-Live" in request.headers else []))
            return self._page(consultation, model, try_form(consultation, model, results, form))
        consultation, model = self._access.open_to_change(session_id), self._requested_model()
        done = until_decided(lambda: save_form(consultation, model, form, needs_preview=is_pressed))
        if isinstance(done, News):
            return self._access.back_to(model, done)
        return self._page(consultation, model, done)

    def _page(
        self, consultation: Consultation, model: Model, sent: Submitted, news: News | None = None
    ) -> Response:
        page = PatientPage(consultation, model, sent.results, sent.form.get("corrects", ""), sent)
        return page.show(self._pages, self._kept.key(consultation.visit, model), news)

    def withdraw(self, session_id: str) -> Response:
        consultation, model = self._access.open_to_change(session_id), self._requested_model()
        entry_id, token = request.form.get("entry", ""), request.form.get("previewed")
        news = until_decided(lambda: withdrawal.withdraw(consultation, model, entry_id, token))
        return self._access.back_to(model, news)

    def confirm(self, session_id: str) -> Response:
        key, slot = request.form.get("proposal", ""), request.form.get("input", "")
        return self._decide(session_id, lambda review: review.confirm(key, slot))

    def reject(self, session_id: str) -> Response:
        key, slot = request.form.get("proposal", ""), request.form.get("input", "")
        return self._decide(session_id, lambda review: review.reject(key, slot))

    def answer(self, session_id: str) -> Response:
        code = request.form.get("answer", "")
        return self._decide(session_id, lambda review: review.answer(code))

    def _decide(self, session_id: str, decide: Callable[[Review], News]) -> Response:
        consultation, model = self._access.open_to_change(session_id), self._requested_model()
        token = request.form.get("previewed")
        news = until_decided(lambda: decide(Review(consultation, model, token)))
        return self._access.back_to(model, news)

    def restore(self, session_id: str) -> Response:
        """Undoes the rejection of a proposal."""
        visit, model = self._access.open_to_change(session_id).visit, self._requested_model()
        if undo_rejection(self._runtime.store, visit, request.form.get("rejection", "")):
            return self._access.back_to(model, News("The rejection was undone."))
        news = refusal("Nothing was changed: that rejection had already been undone.")
        return self._access.back_to(model, news)

    def undo(self, session_id: str) -> Response:
        consultation, model = self._access.open_to_change(session_id), self._requested_model()
        news = undo_overrides(consultation, model, request.form.getlist("override", int))
        return self._access.back_to(model, news)

    def send(self, session_id: str) -> Response:
        """Tries again to write the model's entries, and any withdrawal, to the EHR."""
        consultation, model = self._access.open_to_change(session_id), self._requested_model()
        if not consultation.writes:
            raise BadRequest("Entries are not written to this EHR.")
        if consultation.copy_again(model):
            return self._access.back_to(model, News("The EHR's copies are up to date."))
        return self._access.back_to(model, News(is_unsent=True))

    def _requested_model(self) -> Model:
        return self._pages.model(request.args.get("model", ""))
