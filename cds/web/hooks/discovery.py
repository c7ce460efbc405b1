"""The CDS services, and what discovery says of them.

For `patient-view`, each model is a service of its own, and one more answers for all of them in a
single call. For `order-sign`, one service answers for the models that the draft orders start.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from cds.core.errors import UserError
from cds.fhir.searches import Plan
from cds.fhir.server_library import report_prefetch
from cds.models.loader import ALL_MODELS, ORDER_REVIEW
from cds.models.model import Model
from cds.settings import Settings
from cds.web.hooks.audiences import viewer_prefetch
from cds.web.hooks.calls import ORDER_SIGN, PATIENT_VIEW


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

    So an EHR that we can call is asked only for what decides eligibility, and for nothing at
    signing. Only one that we cannot call is asked for reports, or for the user and encounter.
    """
    plan = service.plan
    if not can_call_every_ehr(settings):
        viewer = viewer_prefetch(settings, plan.models)
        return plan.prefetch() | report_prefetch(plan.models) | viewer
    if service.hook == ORDER_SIGN:
        return {}
    return plan.prefetch() if settings.full_prefetch else plan.eligibility_prefetch()


def can_call_every_ehr(settings: Settings) -> bool:
    return all(ehr.fhir_server for ehr in settings.ehrs().values())
