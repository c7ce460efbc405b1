"""The routes of a session. The patient always comes from the session, never from the request."""

from functools import cache

from flask import Blueprint, g, redirect, request
from werkzeug import Response
from werkzeug.exceptions import BadRequest, NotFound, ServiceUnavailable

from cds.fhir.searches import Plan
from cds.models.model import Model
from cds.store import card_overrides
from cds.store.rejections import undo_rejection
from cds.web.smart_app.app_pages import AppPages
from cds.web.smart_app.consultation import NOT_READ
from cds.web.smart_app.patient_access import PatientAccess
from cds.web.smart_app.patient_page import PatientPage, most_pressing
from cds.web.smart_app.review import Decided, Review

# After a change, the browser is redirected to the page with one of these keys as `done`.
_NEWS = {
    "saved": "Saved. Cards and alerts now use it.",
    "withdrawn": "The entry was withdrawn.",
    "undone": "The override was undone.",
    "sent": "The EHR's copies are up to date.",
    "empty": "Nothing was typed, so nothing was saved.",
    "restored": "The rejection was undone.",
}
_REFUSALS = {
    "not-rejected": "Nothing was changed: that rejection had already been undone.",
    "filled": "Nothing was saved: that input has been given a value since the page was shown.",
    "gone": (
        "Nothing was saved: that value is no longer proposed. Its document has changed or could "
        "not be read, or someone has decided on it since the page was shown."
    ),
    "answered": "Nothing more was saved: that question had already been settled.",
}


class PatientRoutes:
    def __init__(self, pages: AppPages) -> None:
        self._pages, self._runtime = pages, pages.runtime
        self._access = PatientAccess(pages)
        self._models = tuple(pages.models.values())
        self._plan_for = cache(Plan)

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

    def view(self, session_id: str) -> Response:
        consultation = self._access.open(session_id)
        if not self._models:
            raise NotFound("No model is in use here yet.")
        results = consultation.assess(self._plan_for(self._models), reads_text=True)
        if request.args.get("model"):
            model = self._requested_model()
        else:
            model = most_pressing(self._models, results)
        return PatientPage(consultation, model, results).show(
            self._pages,
            {"corrects": request.args.get("corrects", "")},
            about=request.args.get("about", ""),
            news=_NEWS.get(request.args.get("done", "")),
            refusal=_REFUSALS.get(request.args.get("done", "")),
            unsent="unsent" in request.args,
        )

    def submit(self, session_id: str) -> Response:
        """Recalculates with the typed values, and saves them only if Save itself was pressed."""
        form, is_save = request.form, "save" in request.form
        consultation = (
            self._access.open_to_change(session_id) if is_save else self._access.open(session_id)
        )
        model = self._requested_model()
        # The page's script sends X-Live as values are typed, and then needs only this model.
        plan = self._plan_for((model,) if "X-Live" in request.headers else self._models)
        results, what_if = consultation.assess(plan), None
        if model in results.assessments:
            seed = f"{session_id} {form.get('nonce')}"
            what_if = consultation.what_if(plan, model, results.assessments[model], form, seed)
        if is_save:
            if what_if is None or model not in what_if.results.assessments:
                raise ServiceUnavailable(NOT_READ)
            if not what_if.typed.errors:
                is_copied = consultation.save(model, what_if, form.get("corrects"))
                return back_to(model, "saved" if what_if.typed.entries else "empty", is_copied)
        page = PatientPage(consultation, model, results, what_if)
        return page.show(self._pages, form, refused=is_save)

    def withdraw(self, session_id: str) -> Response:
        consultation, model = self._access.open_to_change(session_id), self._requested_model()
        entry_id = request.form.get("entry", "")
        if entry_id not in (entry.id for entry in consultation.entries()):
            raise NotFound("This patient has no such entry.")
        return back_to(model, "withdrawn", consultation.withdraw(entry_id))

    def confirm(self, session_id: str) -> Response:
        review, form = self._review(session_id), request.form
        return self._after(review.confirm(form.get("proposal", ""), form.get("input", "")))

    def reject(self, session_id: str) -> Response:
        review, form = self._review(session_id), request.form
        return self._after(review.reject(form.get("proposal", ""), form.get("input", "")))

    def answer(self, session_id: str) -> Response:
        return self._after(self._review(session_id).answer(request.form.get("answer", "")))

    def restore(self, session_id: str) -> Response:
        """Undoes the rejection of a proposal."""
        visit, model = self._access.open_to_change(session_id).visit, self._requested_model()
        is_undone = undo_rejection(self._runtime.store, visit, request.form.get("rejection", ""))
        return back_to(model, "restored" if is_undone else "not-rejected")

    def undo(self, session_id: str) -> Response:
        consultation, model = self._access.open_to_change(session_id), self._requested_model()
        number = request.form.get("override", 0, int)
        is_row_id = 0 < number < 2**63
        if not (is_row_id and card_overrides.undo(self._runtime.store, consultation.visit, number)):
            raise NotFound("This patient has no such override that you can undo.")
        return back_to(model, "undone")

    def send(self, session_id: str) -> Response:
        """Tries again to write the model's entries to the EHR."""
        consultation, model = self._access.open_to_change(session_id), self._requested_model()
        if not consultation.writes:
            raise BadRequest("Entries are not written to this EHR.")
        is_copied = consultation.copy_again(model)
        return back_to(model, "sent" if is_copied else "", is_copied)

    def _review(self, session_id: str) -> Review:
        consultation, model = self._access.open_to_change(session_id), self._requested_model()
        return Review(consultation, model, self._plan_for((model,)))

    def _after(self, decided: Decided) -> Response:
        return back_to(self._requested_model(), decided.refusal, decided.is_copied, decided.about)

    def _requested_model(self) -> Model:
        return self._pages.model(request.args.get("model", ""))


def back_to(model: Model, news: str, is_copied: bool = True, about: str = "") -> Response:
    """With `about`, the page reports on that entry or rejection, for as long as it stands."""
    done = f"about={about}" if about else f"done={news}"
    unsent = "" if is_copied else "&unsent"
    return redirect(f"{g.here}?model={model.id}&{done}{unsent}", 303)
