"""The CDS Hooks routes: discovery, and one `patient-view` service per model plus one for all."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from flask import Blueprint, Response
from werkzeug.exceptions import NotFound, PreconditionFailed, ServiceUnavailable

from cds.advice.cards import Card, unreadable_card
from cds.chart.references import relative
from cds.core.errors import UserError
from cds.fhir.gathering import Outcome
from cds.fhir.http import Budget
from cds.fhir.searches import Plan
from cds.models.loader import ALL_MODELS
from cds.models.model import Model
from cds.runtime import Runtime
from cds.settings import DEFAULT_EHR, Settings
from cds.site import Site
from cds.store.cards import respond
from cds.store.database import StoreError
from cds.web.answering import STORE_IS_DOWN, Answers
from cds.web.envelope import read_call
from cds.web.feedback import read_feedback
from cds.web.guard import caller, may_be_replayed
from cds.web.metrics import Metrics
from cds.web.replies import json_reply, request_body

log = logging.getLogger(__name__)


class Service:
    def __init__(self, name: str, title: str, description: str, models: Sequence[Model]) -> None:
        self.id = name
        self.plan = Plan(models)
        self.entry: dict[str, Any] = {
            "hook": "patient-view",
            "id": name,
            "title": title,
            "description": description,
            "prefetch": self.plan.prefetch(),
        }


def services_of(site: Site) -> dict[str, Service]:
    models = list(site.models.values())
    services = [Service(m.id, m.definition.title, m.definition.use, [m]) for m in models]
    about = "Every model in one call, with at most one card for each question."
    services.append(Service(ALL_MODELS, "All risk models", about, models))
    return {service.id: service for service in services}


def listed_services(services: dict[str, Service], settings: Settings) -> list[Service]:
    """Those that discovery names. The others still answer a client that was set up by hand."""
    if unknown := [name for name in settings.discovery if name not in services]:
        raise UserError(f"discovery: there is no service '{unknown[0]}'")
    return [services[name] for name in dict.fromkeys(settings.discovery or services)]


def hooks_blueprint(runtime: Runtime, metrics: Metrics) -> Blueprint:
    blueprint, settings = Blueprint("hooks", __name__), runtime.settings
    services, answers = services_of(runtime.site), Answers(runtime)
    listed = {"services": [service.entry for service in listed_services(services, settings)]}

    def service_named(name: str) -> Service:
        if name not in services:
            raise NotFound("There is no such service.")
        return services[name]

    @blueprint.get("/cds-services")
    def discovery() -> Response:
        return json_reply(listed)

    @blueprint.post("/cds-services/<name>")
    def patient_view(name: str) -> Response:
        plan = service_named(name).plan
        call, prefetch = read_call(request_body())
        if may_be_replayed():
            # Nothing may be read for such a caller, but EHRs show an error as all clear.
            unread = {model: [STORE_IS_DOWN] for model in plan.models}
            metrics.answered(Outcome(), unread)
            return reply([], unread)
        who, context, user = caller(), call.context, relative(call.context.user_id)
        ehr = runtime.ehrs.by_name[who.ehr] if who else runtime.ehrs.owner_of(call.fhir_server)
        issuer = who.issuer if who else None
        visit = runtime.visit(ehr.name, call.fhir_server, context.patient_id, user, issuer)
        outcome = Outcome()
        if not user.startswith(("Patient/", "RelatedPerson/")):
            grant = call.fhir_authorization
            token = grant.access_token.get_secret_value() if grant else None
            budget = Budget(settings.deadline)
            client = ehr.client_for_call(call.fhir_server, token, budget, authenticated=bool(who))
            outcome = runtime.assess(
                plan, visit, client, prefetch, use_saved=runtime.knows_its_callers
            )
            visit = visit.of(outcome.person)
        about = {"service": name, "hook_instance": call.hook_instance}
        cards, unread = answers.give(visit, outcome, about, context.encounter_id)
        metrics.answered(outcome, unread)
        return reply(cards, unread)

    def reply(cards: list[Card], unread: Mapping[Model, list[str]]) -> Response:
        unread = {model: why for model, why in unread.items() if model.id not in settings.silent}
        if unread and settings.unreadable == "412" and not cards:
            raise PreconditionFailed("The patient's record could not be read.")
        return json_reply({"cards": [*cards, unreadable_card(unread)] if unread else cards})

    @blueprint.post("/cds-services/<name>/feedback")
    def feedback(name: str) -> Response:
        service_named(name)
        if may_be_replayed():
            raise ServiceUnavailable("The token cannot be checked just now.")
        responses, who = read_feedback(request_body()), caller()
        ehrs = [who.ehr] if who else [*runtime.ehrs.by_name, DEFAULT_EHR]
        try:
            issuer = who.issuer if who else None
            respond(
                runtime.store,
                ehrs,
                issuer,
                responses,
                runtime.site.models,
                hide=runtime.knows_its_callers,
            )
        except StoreError as error:
            log.error("could not record feedback: %s", error)
            raise ServiceUnavailable("The feedback could not be recorded.") from None
        return json_reply({})

    return blueprint
