"""What an uploaded radiotherapy plan proposes for a patient, and confirming it.

Only the figures are kept, until they are confirmed: the files last no longer than the request.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from werkzeug.exceptions import ServiceUnavailable

from cds.advice.proposal_wording import consequence
from cds.assessment.episodes import episode_of
from cds.chart.entries import SourceDocument
from cds.dosimetry.plan_files import PlanFile
from cds.dosimetry.plan_inputs import PlanInputs, PlanValue
from cds.dosimetry.plan_owner import KnownName, KnownPatient, check_owner, common_patient
from cds.dosimetry.plan_reader import identify, read_plans
from cds.dosimetry.treatment_plan import PlanError
from cds.fhir.http import FetchError
from cds.fhir.searches import Plan
from cds.models.model import Model
from cds.models.phrases import quote
from cds.web.smart_app.banner import read_patient
from cds.web.smart_app.consultation import NOT_READ, Consultation, WhatIf


class UploadedPlan(Struct):
    name: str
    values: list[PlanValue]
    notes: list[str]
    structures: list[str]
    """The name of each one that was outlined, to show what the mappings could be given."""

    @property
    def title(self) -> str:
        return f"radiotherapy plan \u201c{self.name}\u201d" if self.name else "radiotherapy plan"


class PlanUpload(Struct):
    session_id: str
    model: str
    checked: list[str]
    """The details of the patient that the plan and the EHR agree on."""
    plans: list[UploadedPlan]


class PlanPreview(NamedTuple):
    plan: UploadedPlan
    what_if: WhatIf | None = None
    """The entries that confirming saves, and the assessment with them. None if there are none."""
    outcome: str = ""
    basis: str = ""
    """It changes if confirming would give another tier, or replace other values, than was shown."""


def plan_inputs(model: Model) -> PlanInputs:
    """They include those that the model leaves out until the site has calibrated it."""
    return PlanInputs(model.terminology, model.unbound.inputs)


def _known_patient(consultation: Consultation) -> KnownPatient:
    """Former names and numbers count too, since a planning system may not have been told."""
    try:
        patient = read_patient(consultation.client(), consultation.visit.patient)
    except FetchError as error:
        raise PlanError("The EHR did not say who the patient is. Try again.") from error
    names = (
        KnownName(name.family or "", list(filter(None, name.given)), name.text or "")
        for name in patient.name
    )
    return KnownPatient(
        ids=[*consultation.visit.patients, *(each.value or "" for each in patient.identifier)],
        names=[name for name in names if any(name)],
        birth_date=(patient.birth_date or "")[: len("YYYY-MM-DD")],
    )


class PlanReview:
    def __init__(self, consultation: Consultation, model: Model) -> None:
        self._consultation, self._model, self._searches = consultation, model, Plan([model])
        self.inputs = plan_inputs(model)
        self.results = consultation.assess(self._searches)
        if model in self.results.unread:
            raise ServiceUnavailable(NOT_READ)
        self.found = self.results.assessments[model]

    def read(self, files: Sequence[PlanFile], session_id: str) -> PlanUpload:
        """Raises `UserError` unless the files are one export or plan, and this patient's."""
        identified = list(map(identify, files))
        owner = common_patient([(each.file, each.patient) for each in identified])
        checked = check_owner(owner, _known_patient(self._consultation))
        plans = [
            UploadedPlan(
                quote(plan.name),
                self.inputs.values(plan),
                plan.notes,
                [quote(structure.name) for structure in plan.structures],
            )
            for plan in read_plans(identified)
        ]
        return PlanUpload(session_id, self._model.id, checked, plans)

    def preview(self, plan: UploadedPlan, seed: str) -> PlanPreview:
        """Showing and saving both use this. The same `seed` gives the entries the same ids."""
        model, found = self._model, self.found
        given = {v.input: v for v in plan.values if v.value is not None and v.input in model.inputs}
        if not given or found.status == "not-applicable":
            return PlanPreview(plan)
        form = {name: f"{each.value:f}" for name, each in given.items()}
        what_if = self._consultation.what_if(self._searches, model, found, form, seed)
        if model not in what_if.results.assessments:
            raise ServiceUnavailable(NOT_READ)
        entries = what_if.typed.entries
        if what_if.typed.errors or not entries:
            return PlanPreview(plan)
        for name, entry in entries.items():
            source = f"structure {given[name].structure} of the {plan.title}"
            entries[name] = replace(entry, document=SourceDocument("", None, source, entry.id))
        after = what_if.results.assessments[model]
        outcome = consequence(model, after.tier or after.status)
        replaced = [found.inputs[name].sources for name in entries if name in found.inputs]
        basis = hashlib.sha256(repr((outcome, replaced, episode_of(model, found))).encode())
        still = "still " if after.tier and after.tier == found.tier else ""
        return PlanPreview(plan, what_if, still + outcome, basis.hexdigest())

    def is_saved(self, what_if: WhatIf) -> bool:
        """The second half of a double click finds the entries that the first half made."""
        in_force = {entry.id for entry in self._consultation.entries() if not entry.withdrawn}
        return all(entry.id in in_force for entry in what_if.typed.entries.values())
