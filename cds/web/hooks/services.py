"""The CDS services and their routes: discovery, the `patient-view` hook, and feedback.

Each model is a service of its own, and one more service answers for all of them in a single call.
"""

import logging
from collections.abc import Sequence
from typing import Any

from flask import Blueprint, Response
from werkzeug.exceptions import NotFound, ServiceUnavailable

from cds.chart.references import relative
from cds.core.errors import UserError
from cds.core.limits import TooLarge
from cds.fhir.fetch import AssessedRecord
from cds.fhir.http import Budget
from cds.fhir.searches import Plan
from cds.fhir.server_library import report_prefetch
from cds.models.loader import ALL_MODELS
from cds.models.model import Model
from cds.runtime import Runtime
from cds.settings import DEFAULT_EHR, Settings
from cds.site import Site
from cds.store.database import StoreError
from cds.store.issued_cards import respond
from cds.web.bodies import json_reply, report_too_large, request_body
from cds.web.hooks.answers import STORE_IS_DOWN, HookAnswers
from cds.web.hooks.calls import read_call, read_feedback
from cds.web.hooks.guard import current_caller, may_be_replayed
from cds.web.monitoring import ServiceMetrics

log = logging.getLogger(__name__)

_USERS_WITHOUT_CARDS = ("Patient/", "RelatedPerson/")


class Service:
    """One CDS service: the searches that its models need, and how discovery describes it."""

    def __init__(self, name: str, title: str, description: str, models: Sequence[Model]) -> None:
        self.id = name
        self.plan = Plan(models)
        self.listing: dict[str, Any] = {
            "hook": "patient-view",
            "id": name,
            "title": title,
            "description": description,
        }


def services_of(site: Site) -> dict[str, Service]:
    models = list(site.models.values())
    services = [Service(m.id, m.definition.title, m.definition.use, [m]) for m in models]
    about = "Every model in one call, with at most one card for each question."
    services.append(Service(ALL_MODELS, "All risk models", about, models))
    return {service.id: service for service in services}


def _discovery_document(services: dict[str, Service], settings: Settings) -> dict[str, Any]:
    """The `discovery` setting can narrow the list. A service that is left out still answers."""
    if unknown := [name for name in settings.discovery if name not in services]:
        raise UserError(f"discovery: there is no service '{unknown[0]}'")
    listed = [services[name] for name in dict.fromkeys(settings.discovery or services)]
    return {
        "services": [
            each.listing | {"prefetch": prefetch_of(each.plan, settings)} for each in listed
        ]
    }


def prefetch_of(plan: Plan, settings: Settings) -> dict[str, str]:
    """An EHR fills a template for every patient, so only one that we cannot call sends reports."""
    ehrs = settings.ehrs().values()
    can_call_all = ehrs and all(ehr.fhir_server for ehr in ehrs)
    return plan.prefetch() | ({} if can_call_all else report_prefetch(plan.models))


class HookRoutes:
    def __init__(self, runtime: Runtime, metrics: ServiceMetrics) -> None:
        self._runtime = runtime
        self._services = services_of(runtime.site)
        self._discovery = _discovery_document(self._services, runtime.settings)
        self._answers = HookAnswers(runtime, metrics)

    def blueprint(self) -> Blueprint:
        blueprint = Blueprint("hooks", __name__)
        blueprint.get("/cds-services")(self.discovery)
        blueprint.post("/cds-services/<name>")(self.patient_view)
        blueprint.post("/cds-services/<name>/feedback")(self.feedback)
        return blueprint

    def discovery(self) -> Response:
        return json_reply(self._discovery)

    def patient_view(self, name: str) -> Response:
        service = self._service(name)
        try:
            return self._assess(service)
        except TooLarge as error:
            cause = report_too_large(error)
            return self._answers.not_assessed(service.plan.models, cause, error_text=cause)

    def _assess(self, service: Service) -> Response:
        call, prefetch = read_call(request_body())
        if may_be_replayed():
            return self._answers.not_assessed(service.plan.models, STORE_IS_DOWN)

        runtime, caller = self._runtime, current_caller()
        if caller:
            ehr, issuer = runtime.ehrs.by_name[caller.ehr], caller.issuer
        else:
            ehr, issuer = runtime.ehrs.owner_of(call.fhir_server), None
        user = relative(call.context.user_id)
        visit = runtime.visit(ehr.name, call.fhir_server, call.context.patient_id, user, issuer)
        if user.startswith(_USERS_WITHOUT_CARDS):
            return self._answers.assessed(service.id, call, visit, AssessedRecord())

        budget = Budget(runtime.settings.deadline)
        client = ehr.client_for_call(
            call.fhir_server, call.access_token(), budget, authenticated=caller is not None
        )
        results = runtime.assess(
            service.plan,
            visit,
            client,
            prefetch,
            use_saved=runtime.knows_its_callers,
            reads="reports",
        )
        return self._answers.assessed(service.id, call, visit.of(results.person), results)

    def feedback(self, name: str) -> Response:
        self._service(name)
        if may_be_replayed():
            raise ServiceUnavailable("The token cannot be checked just now.")
        runtime, caller = self._runtime, current_caller()
        responses = read_feedback(request_body())
        if caller:
            ehrs, issuer = [caller.ehr], caller.issuer
        else:
            ehrs, issuer = [*runtime.ehrs.by_name, DEFAULT_EHR], None
        models, may_hide = runtime.site.models, runtime.knows_its_callers
        try:
            respond(runtime.store, ehrs, issuer, responses, models, hide=may_hide)
        except StoreError as error:
            log.error("could not record feedback: %s", error)
            raise ServiceUnavailable("The feedback could not be recorded.") from None
        return json_reply({})

    def _service(self, name: str) -> Service:
        if name not in self._services:
            raise NotFound("There is no such service.")
        return self._services[name]
