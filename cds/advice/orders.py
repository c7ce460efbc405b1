"""A model's actions as draft FHIR orders."""

import re
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Any

from cds.advice.written_resources import InvalidResource, check_resource
from cds.assessment.assessment import AnchorDate, Assessment, Diagnosis, Due
from cds.core.errors import UserError
from cds.models.definition import Action
from cds.models.model import Model
from cds.terminology.index import ORDER_SYSTEM

# A repeating order whose last day is a century away, or `inf`, is given no end.
_OPEN_ENDED = 36_500
_REFERABLE = re.compile(r"(Condition|Observation)/[^\s#/]+")


class Orders:
    """One model's orders. What is the same for every patient is built once."""

    def __init__(self, model: Model) -> None:
        self.actions = {action.id: action for action in model.definition.actions}
        self._templates = {name: _template(model, action) for name, action in self.actions.items()}

    def draft(self, assessment: Assessment, due: Due, context: dict[str, Any]) -> dict[str, Any]:
        """`context` holds the order's references: its subject, and encounter if there is one."""
        order = self._templates[due.action] | context | _reason(assessment.diagnosis)
        action, anchor = self.actions[due.action], assessment.anchor
        if order["resourceType"] != "ServiceRequest":
            return order
        if due.period:
            order["occurrencePeriod"] = {"start": due.period[0], "end": due.period[1]}
        elif action.every_days:
            repeat: dict[str, Any] = {
                "frequency": 1,
                "period": action.every_days,
                "periodUnit": "d",
            }
            if anchor and anchor.day is not None and action.days[1] < _OPEN_ENDED:
                left = timedelta(action.days[1] - anchor.day)
                end = date.fromisoformat(assessment.as_of) + left
                repeat["boundsPeriod"] = {"start": assessment.as_of, "end": end.isoformat()}
            order["occurrenceTiming"] = {"repeat": repeat}
        return order


def _reason(diagnosis: Diagnosis | None) -> dict[str, Any]:
    """Why the order is placed: the patient's Condition, or the result that showed the disease."""
    reason: dict[str, Any] = {}
    if diagnosis and diagnosis.title:
        reason["reasonCode"] = [{"text": diagnosis.title}]
    if diagnosis and _REFERABLE.fullmatch(diagnosis.source):
        reason["reasonReference"] = [{"reference": diagnosis.source}]
    return reason


def order_coding(model: Model, action: Action) -> dict[str, str]:
    concept, terminology = model.concept(action.order), model.terminology
    assert concept.entry.order_as
    system, code = concept.entry.order_as
    coding = {"system": terminology.systems.uri(system), "code": code}
    if display := terminology.display(system, code):
        coding["display"] = display
    return coding


def _template(model: Model, action: Action) -> dict[str, Any]:
    concept, coding = model.concept(action.order), order_coding(model, action)
    order = {
        "status": "draft",
        "intent": "proposal",
        "note": [{"text": action.basis}],
    }
    if concept.entry.kind == "drug":
        drug = {"coding": [coding], "text": concept.entry.title}
        return {"resourceType": "MedicationRequest", **order, "medicationCodeableConcept": drug}
    # Our own code lets a later call recognise the order even where the standard one is generic.
    codings = [coding, {"system": ORDER_SYSTEM, "code": concept.id}]
    service = {"coding": codings, "text": concept.entry.title}
    return {"resourceType": "ServiceRequest", **order, "code": service}


def check_orders(models: Iterable[Model]) -> None:
    """Validates a sample of every order at start-up, as validating is too slow for each call."""
    for model in models:
        orders = Orders(model)
        sample = Assessment(model.id, "p", "scored", "2000-01-01", "", "", anchor=AnchorDate(0))
        sample.diagnosis = Diagnosis("Condition/c", "A disease")
        for name in orders.actions:
            order = orders.draft(sample, Due(name), {"subject": {"reference": "Patient/p"}})
            try:
                check_resource(order)
            except InvalidResource as error:
                raise UserError(f"{model.id}: action '{name}': {error}") from error
