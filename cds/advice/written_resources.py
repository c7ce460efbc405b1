"""The FHIR resources that an alert writes back, and the check of every resource that we write.

A firm high tier becomes a RiskAssessment, which lists what it rests on, and a Flag.
"""

from importlib import import_module
from typing import Any

from pydantic import ValidationError

from cds.advice import caveats, explanation_wording, wording
from cds.assessment.assessment import Assessment
from cds.assessment.explanation import Explanation
from cds.core.toml_files import explain
from cds.models.model import Model

ALERT_SYSTEM = "urn:riskhooks:alert"
TOPIC_SYSTEM = "urn:riskhooks:model"
_HIGH = {"system": "http://terminology.hl7.org/CodeSystem/risk-probability", "code": "high"}


class InvalidResource(ValueError):
    """The message gives the place and the cause, but not the value, which may be private."""


def check_resource(resource: dict[str, Any]) -> None:
    """Raises `InvalidResource`. A type's classes are slow to import, so each loads on first use."""
    kind = resource["resourceType"]
    try:
        getattr(import_module(f"fhir.resources.R4B.{kind.lower()}"), kind).model_validate(resource)
    except ValidationError as error:
        raise InvalidResource(f"not a valid {kind}: {explain(error)}") from None


def _about(model: Model, assessment: Assessment, key: str, text: str) -> dict[str, Any]:
    coding = {"system": TOPIC_SYSTEM, "version": model.version, "code": model.id.replace("-", "")}
    return {
        "identifier": [{"system": ALERT_SYSTEM, "value": key}],
        "subject": {"reference": f"Patient/{assessment.patient}"},
        "code": {"coding": [coding], "text": text},
    }


def risk_assessment(model: Model, assessment: Assessment, key: str, at: str) -> dict[str, Any]:
    """`key` identifies the alert. No probability is given, as several scores are not one."""
    definition = model.definition
    sources = [source for value in assessment.inputs.values() for source in value.sources]
    sources += assessment.anchor.sources if assessment.anchor else []
    basis = [
        {"display": "A clinician's entry in riskhooks"}
        if source.startswith("Entry/")
        else {"reference": source}
        for source in dict.fromkeys(sources)
    ]
    explanation = Explanation(model, assessment)
    rationale = [
        f"{wording.summary(model, assessment)}.",
        explanation_wording.reasons(explanation),
        explanation_wording.score_and_margin(explanation),
    ]
    prediction = {
        "outcome": {"text": definition.title},
        "qualitativeRisk": {"coding": [_HIGH]},
        "rationale": " ".join(filter(None, rationale)),
    }
    return {
        "resourceType": "RiskAssessment",
        **_about(model, assessment, key, definition.title),
        "status": "final",
        "method": {"text": definition.evidence.citation},
        "occurrenceDateTime": at,
        "basis": basis,
        "prediction": [prediction],
        "note": [
            {"text": text} for text in (*caveats.notes(model, assessment), definition.evidence.line)
        ],
    }


def flag(model: Model, assessment: Assessment, key: str, at: str) -> dict[str, Any]:
    about = _about(model, assessment, key, wording.summary(model, assessment))
    return {"resourceType": "Flag", **about, "status": "active", "period": {"start": at}}
