"""The routes that take a radiotherapy plan's files, and confirm the values that it proposes."""

from contextlib import nullcontext
from functools import partial

from flask import Blueprint, request
from werkzeug import Response
from werkzeug.datastructures import FileStorage
from werkzeug.exceptions import RequestEntityTooLarge

from cds.core.errors import UserError
from cds.core.limits import MIB
from cds.core.markdown import listed
from cds.dosimetry.plan_files import PlanFile
from cds.models.model import Model
from cds.models.phrases import quote
from cds.store import sessions
from cds.store.sessions import Ticket
from cds.web.smart_app.app_pages import AppPages
from cds.web.smart_app.app_session import ticket_from_cookie
from cds.web.smart_app.banner import read_banner
from cds.web.smart_app.consultation import Consultation
from cds.web.smart_app.patient_access import PatientAccess
from cds.web.smart_app.plan_review import PlanReview, PlanUpload, plan_inputs
from cds.web.smart_app.saving.entry_wording import shown_preview
from cds.web.smart_app.saving.saver import commit, until_decided

_LARGEST_UPLOAD = 64 * MIB
_MOST_PLANS = 20
_KEPT_SECONDS = 3600
_TOO_LARGE = (
    f"The files are too many, or larger than {_LARGEST_UPLOAD // MIB} MiB together. Go back, and "
    "choose only the DVH export, or only the structure set and the dose. They may be gzipped."
)
_EXPIRED = "Nothing was saved: the plan's figures are kept for only an hour. Choose it again."
_CHANGED = (
    "Nothing was saved: the record or its entries have changed since this was shown. Below is "
    "what confirming would do now."
)


class PlanRoutes:
    def __init__(self, pages: AppPages) -> None:
        self._pages, self._store = pages, pages.runtime.store
        self._access = PatientAccess(pages)

    def add_to(self, blueprint: Blueprint) -> None:
        blueprint.post("/patient/<session_id>/plan")(self.upload)
        blueprint.post("/patient/<session_id>/plan/confirm")(self.confirm_plan)
        blueprint.add_app_template_global(plan_inputs)

    def upload(self, session_id: str) -> Response:
        if ticket_from_cookie(session_id):
            request.max_content_length = _LARGEST_UPLOAD
        try:
            consultation = self._access.open(session_id)
        except RequestEntityTooLarge:
            raise RequestEntityTooLarge(_TOO_LARGE) from None
        page = _PlanPage(self._pages, consultation, self._requested_model())
        files = [_plan_file(each) for each in request.files.getlist("files") if each.filename]
        if not files:
            return page.show(422, "No file was chosen.")
        try:
            upload = page.review.read(files, session_id)
        except UserError as error:
            return page.show(422, f"Nothing was taken from these files. {error}")
        if len(upload.plans) > _MOST_PLANS:
            return page.show(422, f"The export compares more than {_MOST_PLANS} plans.")
        return page.show(200, "", upload, sessions.begin(self._store, upload, _KEPT_SECONDS))

    def confirm_plan(self, session_id: str) -> Response:
        """The form only says which plan is meant. Its values come from the store."""
        consultation, model = self._access.open_to_change(session_id), self._requested_model()
        form = request.form
        ticket = Ticket(form.get("upload", ""), form.get("key", ""))
        number = form.get("plan", -1, int)
        upload = sessions.find(self._store, ticket, PlanUpload) if ticket.id.isalnum() else None
        is_ours = upload and (upload.session_id, upload.model) == (session_id, model.id)
        if not (upload and is_ours and 0 <= number < len(upload.plans)):
            return _PlanPage(self._pages, consultation, model).show(410, _EXPIRED)

        def attempt() -> Response:
            page = _PlanPage(self._pages, consultation, model)
            _, what_if, _, basis = page.review.preview(upload.plans[number], _seed(ticket, number))
            preview = what_if.preview if what_if and not what_if.preview.obstacle else None
            if preview and (preview.changes_nothing or basis == form.get("basis")):
                return self._access.back_to(model, commit(consultation, preview))
            # A new ticket gives new ids, in case these values were confirmed and then withdrawn.
            anew = sessions.begin(self._store, upload, _KEPT_SECONDS)
            return page.show(409, _CHANGED, upload, anew)

        return until_decided(attempt)

    def _requested_model(self) -> Model:
        return self._pages.model(request.args.get("model", ""))


def _plan_file(upload: FileStorage) -> PlanFile:
    """Its stream is read more than once, so it is left open until the request ends."""
    return PlanFile(quote(upload.filename or ""), lambda: nullcontext(upload.stream))


def _seed(ticket: Ticket, number: int) -> str:
    return f"{ticket.id} {number}"


class _PlanPage:
    def __init__(self, pages: AppPages, consultation: Consultation, model: Model) -> None:
        self._pages, self._consultation, self._model = pages, consultation, model
        self.review = PlanReview(consultation, model)

    def show(
        self,
        status: int,
        refusal: str,
        upload: PlanUpload | None = None,
        ticket: Ticket | None = None,
    ) -> Response:
        """Records the view in the audit trail, and only then renders the page."""
        consultation, review = self._consultation, self.review
        previews = [
            review.preview(plan, _seed(ticket, number))
            for number, plan in enumerate(upload.plans if upload else ())
            if ticket
        ]
        consultation.record_view(review.results, is_what_if=True)
        return self._pages.render(
            "plan",
            status,
            banner=read_banner(consultation.client(), consultation.visit.patient),
            consultation=consultation,
            model=self._model,
            found=review.found,
            inputs=review.inputs,
            refusal=refusal,
            upload=upload,
            ticket=ticket,
            previews=previews,
            listed=listed,
            in_words=partial(shown_preview, name_of=consultation.names.of),
        )
