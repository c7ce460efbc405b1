"""The page that compares a planned transplant's candidate donors."""

import secrets
import time

from flask import Blueprint, Response

from cds.fhir.searches import Plan
from cds.web.smart_app.app_pages import AppPages
from cds.web.smart_app.banner import read_banner
from cds.web.smart_app.donor_comparison import DonorComparison, entry_for, has_donors_to_compare
from cds.web.smart_app.patient_access import PatientAccess


class DonorRoutes:
    def __init__(self, pages: AppPages) -> None:
        self._pages, self._access = pages, PatientAccess(pages)
        models = [model for model in pages.models.values() if model.donor_concepts]
        self._plan = Plan(models) if models else None

    def add_to(self, blueprint: Blueprint) -> None:
        if self._plan:
            blueprint.get("/patient/<session_id>/donors")(self.compare)

    def compare(self, session_id: str) -> Response:
        consultation, plan = self._access.open(session_id), self._plan
        assert plan
        recorded = consultation.assess(plan)
        consultation.record_view(recorded, is_what_if=True)
        planned = {m: a for m, a in recorded.assessments.items() if has_donors_to_compare(a)}
        comparison = None
        model, found = next(iter(planned.items()), (plan.models[0], None))
        if found:
            author, compared = consultation.visit.user or "", Plan([*planned, *recorded.unread])
            results = {
                person: consultation.assess(
                    compared, [entry_for(model, found, person, author, time.time())]
                )
                for person in found.candidates
            }
            comparison = DonorComparison(compared.models, found.candidates, results)
        return self._pages.render(
            "donors",
            banner=read_banner(consultation.client(), consultation.visit.patient),
            may_save=consultation.may_save,
            comparison=comparison,
            model=model,
            found=found,
            is_unread=bool(recorded.unread),
            nonce=secrets.token_hex(16),
        )
