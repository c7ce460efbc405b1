"""The model's page as it is opened from a patient's, under that patient's banner."""

from flask import Blueprint, Response, request

from cds.store import audit
from cds.web.smart_app.app_pages import AppPages
from cds.web.smart_app.banner import read_banner
from cds.web.smart_app.patient_access import PatientAccess


class AboutRoutes:
    def __init__(self, pages: AppPages) -> None:
        self._pages, self._access = pages, PatientAccess(pages)

    def add_to(self, blueprint: Blueprint) -> None:
        blueprint.get("/patient/<session_id>/about")(self.about)

    def about(self, session_id: str) -> Response:
        consultation = self._access.open(session_id)
        model = self._pages.model(request.args.get("model", ""))
        with self._pages.runtime.store.writing() as connection:
            audit.record(connection, consultation.visit, "view", {"assessments": [], "unread": []})
        banner = read_banner(consultation.client(), consultation.visit.patient)
        return self._pages.describe(model, banner=banner)
