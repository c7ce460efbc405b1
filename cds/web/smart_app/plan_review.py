"""What an uploaded radiotherapy plan proposes for a patient, and confirming it.

Only the figures are kept, until they are confirmed: the files last no longer than the request.
"""

from collections.abc import Sequence
from typing import NamedTuple
from uuid import NAMESPACE_URL, uuid5

from msgspec import Struct
from msgspec.structs import replace

from cds.chart.entries import SourceDocument
from cds.dosimetry.plan_files import PlanFile
from cds.dosimetry.plan_inputs import PlanInputs, PlanValue
from cds.dosimetry.plan_owner import KnownName, KnownPatient, check_owner, common_patient
from cds.dosimetry.plan_reader import identify, read_plans
from cds.dosimetry.treatment_plan import PlanError
from cds.fhir.http import FetchError
from cds.models.model import Model
from cds.models.phrases import quote
from cds.web.smart_app.banner import read_patient
from cds.web.smart_app.consultation import Consultation, WhatIf, not_read
from cds.web.smart_app.saving.entry_wording import what_follows
from cds.web.smart_app.saving.preview import Wish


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
    """What confirming does. None if the plan has nothing to save."""
    outcome: str = ""
    basis: str = ""
    """The preview's token."""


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
        self._consultation, self._model = consultation, model
        self.inputs = plan_inputs(model)
        self.results = consultation.assess(model)
        if model in self.results.unread:
            raise not_read(self.results, model)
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
        consultation = self._consultation
        what_if = consultation.what_if(model, found, form, seed)
        if what_if.typed.errors or not what_if.typed.entries:
            return PlanPreview(plan)
        entries = []
        for name, entry in what_if.typed.entries.items():
            source = f"structure {given[name].structure} of the {plan.title}"
            document = SourceDocument("", None, source, seed)
            entry_id = str(uuid5(NAMESPACE_URL, f"{seed} {name}"))
            entries.append(replace(entry, id=entry_id, document=document, copy=None))
        preview = consultation.preview(model, Wish(entries))
        outcome = what_follows(preview.consequences)
        return PlanPreview(plan, what_if._replace(preview=preview), outcome, preview.token)
