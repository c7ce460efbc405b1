"""The page that compares a planned transplant's candidate donors."""

from flask import Blueprint, Response, request

from cds.models.model import Model
from cds.terminology.index import DONOR
from cds.web.smart_app.app_pages import AppPages
from cds.web.smart_app.banner import read_banner
from cds.web.smart_app.donor_comparison import DonorComparison, has_donors_to_compare
from cds.web.smart_app.patient_access import PatientAccess
from cds.web.smart_app.saving.entry_wording import shown_preview
from cds.web.smart_app.saving.form_stamp import FormStamp


class DonorRoutes:
    def __init__(self, pages: AppPages) -> None:
        self._pages, self._access = pages, PatientAccess(pages)
        self._models = [model for model in pages.models.values() if model.donor_concepts]

    def add_to(self, blueprint: Blueprint) -> None:
        if self._models:
            blueprint.get("/patient/<session_id>/donors")(self.compare)

    def compare(self, session_id: str) -> Response:
        consultation = self._access.open(session_id)
        recorded = consultation.assess(*self._models)
        consultation.record_view(recorded, is_what_if=True)
        planned = {m: a for m, a in recorded.assessments.items() if has_donors_to_compare(a)}
        comparison, previews = None, {}
        model = _to_return_to(list(planned) or self._models)
        found = planned.get(model)
        stamp = FormStamp.of_page(model, found, consultation.entries())
        if found:
            previews = {
                person: consultation.what_if(model, found, {DONOR: person}, stamp.seed).preview
                for person in found.candidates
            }
            results = {person: preview.results for person, preview in previews.items()}
            comparison = DonorComparison([*planned, *recorded.unread], found.candidates, results)
        return self._pages.render(
            "donors",
            banner=read_banner(consultation.client(), consultation.visit.patient),
            may_save=consultation.may_save,
            comparison=comparison,
            model=model,
            found=found,
            is_unread=bool(recorded.unread),
            nonce=stamp.nonce,
            previews={
                p: shown_preview(each, consultation.names.of) for p, each in previews.items()
            },
        )


def _to_return_to(models: list[Model]) -> Model:
    """The model whose page the user came from, if it is one of these."""
    return next((model for model in models if model.id == request.args.get("model")), models[0])
