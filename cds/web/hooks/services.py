"""The CDS services and their routes: discovery, the hooks, and feedback.

For `patient-view`, each model is a service of its own, and one more answers for all of them in a
single call. For `order-sign`, one service answers for the models that the draft orders start.
"""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

from flask import Blueprint, Response
from werkzeug.exceptions import NotFound, ServiceUnavailable

from cds.chart.references import relative
from cds.core.errors import UserError
from cds.core.limits import TooLarge
from cds.fhir.client import Client
from cds.fhir.draft_review import started_by_drafts
from cds.fhir.fetch import AssessedRecord
from cds.fhir.http import Budget
from cds.fhir.searches import Plan
from cds.fhir.server_library import report_prefetch
from cds.fhir.viewer import VIEWER_KEYS, Viewer, read_viewer
from cds.models.loader import ALL_MODELS, ORDER_REVIEW
from cds.models.model import Model
from cds.runtime import Runtime
from cds.settings import DEFAULT_EHR, Settings
from cds.store.database import StoreError
from cds.store.issued_cards import respond
from cds.web.bodies import json_reply, report_too_large, request_body
from cds.web.hooks.answers import STORE_IS_DOWN, HookAnswers
from cds.web.hooks.audiences import viewer_prefetch
from cds.web.hooks.calls import ORDER_SIGN, PATIENT_VIEW, read_call, read_feedback
from cds.web.hooks.guard import current_caller, may_be_replayed
from cds.web.monitoring import ServiceMetrics

log = logging.getLogger(__name__)

_USERS_WITHOUT_CARDS = ("Patient/", "RelatedPerson/")
# The cards are ready by then, and are better shown to too many than late.
_SECONDS_FOR_THE_VIEWER = 1


class Service:
    """One CDS service: the searches that its models need, and how discovery describes it."""

    def __init__(
        self,
        name: str,
        title: str,
        description: str,
        models: Sequence[Model],
        hook: str = PATIENT_VIEW,
    ) -> None:
        self.id, self.hook = name, hook
        self.plan = Plan(models)
        self.listing: dict[str, Any] = {
            "hook": hook,
            "id": name,
            "title": title,
            "description": description,
        }


def services_of(enabled: Iterable[Model]) -> dict[str, Service]:
    models = list(enabled)
    services = [Service(m.id, m.definition.title, m.definition.use, [m]) for m in models]
    about = "Every model in one call, with at most one card for each question."
    services.append(Service(ALL_MODELS, "All risk models", about, models))
    if at_signing := [model for model in models if model.definition.started_by]:
        about = (
            "Risk, and the tests to order too, when a draft starts a treatment that a model covers."
        )
        services.append(Service(ORDER_REVIEW, "Order review", about, at_signing, ORDER_SIGN))
    return {service.id: service for service in services}


def discovery_document(services: dict[str, Service], settings: Settings) -> dict[str, Any]:
    """The `discovery` setting can narrow the list. A service that is left out still answers."""
    if unknown := [name for name in settings.discovery if name not in services]:
        raise UserError(f"discovery: there is no service '{unknown[0]}'")
    listed = [services[name] for name in dict.fromkeys(settings.discovery or services)]
    return {"services": [_entry(service, settings) for service in listed]}


def _entry(service: Service, settings: Settings) -> dict[str, Any]:
    prefetch = prefetch_of(service, settings)
    return service.listing | ({"prefetch": prefetch} if prefetch else {})


def prefetch_of(service: Service, settings: Settings) -> dict[str, str]:
    """An EHR fills the templates for every patient and every order, though few get a card.

    So only an EHR that we cannot call is asked for reports, for the user and encounter, or for
    any of the record at signing.
    """
    ehrs, plan = settings.ehrs().values(), service.plan
    if not (ehrs and all(ehr.fhir_server for ehr in ehrs)):
        viewer = viewer_prefetch(settings, plan.models)
        return plan.prefetch() | report_prefetch(plan.models) | viewer
    return {} if service.hook == ORDER_SIGN else plan.prefetch()


class HookRoutes:
    def __init__(self, runtime: Runtime, metrics: ServiceMetrics) -> None:
        self._runtime = runtime
        self._services = services_of(runtime.site.models.values())
        self._discovery = discovery_document(self._services, runtime.settings)
        self._answers = HookAnswers(runtime, metrics)

    def blueprint(self) -> Blueprint:
        blueprint = Blueprint("hooks", __name__)
        blueprint.get("/cds-services")(self.discovery)
        blueprint.post("/cds-services/<name>")(self.hook)
        blueprint.post("/cds-services/<name>/feedback")(self.feedback)
        return blueprint

    def discovery(self) -> Response:
        return json_reply(self._discovery)

    def hook(self, name: str) -> Response:
        service = self._service(name)
        try:
            return self._assess(service)
        except TooLarge as error:
            cause = report_too_large(error)
            return self._answers.not_assessed(service.plan.models, cause, error_text=cause)

    def _assess(self, service: Service) -> Response:
        call, prefetch, drafts = read_call(request_body(), service.hook)
        if may_be_replayed():
            models = service.plan.models
            if drafts is not None:
                chart = self._runtime.new_chart(call.context.patient_id, drafts)
                models = started_by_drafts(models, chart).models
            return self._answers.not_assessed(models, STORE_IS_DOWN)

        runtime, caller = self._runtime, current_caller()
        if caller:
            ehr, issuer = runtime.ehrs.by_name[caller.ehr], caller.issuer
        else:
            ehr, issuer = runtime.ehrs.owner_of(call.fhir_server), None
        user = relative(call.context.user_id)
        visit = runtime.visit(ehr.name, call.fhir_server, call.context.patient_id, user, issuer)

        def client_for(seconds: float) -> Client | str:
            server, token = call.fhir_server, call.access_token()
            return ehr.client_for_call(server, token, Budget(seconds), authenticated=bool(caller))

        def viewer(needs_user: bool, needs_encounter: bool) -> Viewer:
            encounter = call.context.encounter_id if needs_encounter else None
            client = client_for(min(runtime.settings.deadline, _SECONDS_FOR_THE_VIEWER))
            today = runtime.site.as_of()
            return read_viewer(user if needs_user else None, encounter, prefetch, client, today)

        if user.startswith(_USERS_WITHOUT_CARDS):
            return self._answers.assessed(service.id, call, visit, AssessedRecord(), viewer)
        results = runtime.assess(
            service.plan,
            visit,
            client_for(runtime.settings.deadline),
            {key: raw for key, raw in prefetch.items() if key not in VIEWER_KEYS},
            use_saved=runtime.knows_its_callers,
            reads="reports",
            drafts=drafts,
        )
        return self._answers.assessed(service.id, call, visit.of(results.person), results, viewer)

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
        zone = runtime.settings.timezone
        try:
            respond(runtime.store, ehrs, issuer, responses, models, hide=may_hide, zone=zone)
        except StoreError as error:
            log.error("could not record feedback: %s", error)
            raise ServiceUnavailable("The feedback could not be recorded.") from None
        return json_reply({})

    def _service(self, name: str) -> Service:
        if name not in self._services:
            raise NotFound("There is no such service.")
        return self._services[name]
