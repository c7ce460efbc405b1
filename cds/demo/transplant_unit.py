"""What the mock EHR's transplant unit records: the infusion, the graft's doses and the ATG."""

from collections.abc import Mapping
from typing import NamedTuple
from uuid import uuid4

from cds.core.errors import UserError
from cds.demo.laboratory import Laboratory
from cds.demo.order_entry import MENU
from cds.demo.resource_store import AlreadyDone, ResourceStore, address, dig, each
from cds.fhir.stories import Json
from cds.models.phrases import inline
from cds.terminology.index import Concept, Terminology

_AWAITED = (("ServiceRequest", "active"), ("Procedure", "preparation"))


class UnitRecord(NamedTuple):
    """How far a patient's transplant has come."""

    planned: list[Json]
    """The orders and Procedures of one that is still to be performed."""
    is_done_today: bool


class TransplantUnit:
    """Each step is recorded once a day. A second attempt raises AlreadyDone."""

    def __init__(
        self, terminology: Terminology, resources: ResourceStore, laboratory: Laboratory
    ) -> None:
        self._resources, self._laboratory, self._systems = (
            resources,
            laboratory,
            terminology.systems,
        )
        self._codes = terminology.concepts[MENU.transplant.procedure].codes
        self.doses = [terminology.concepts[name] for name in MENU.transplant.doses]
        self.drug = MENU.transplant.drug

    def record_of(self, patient_id: str) -> UnitRecord:
        found = list(filter(self._is_transplant, self._resources.of_patient(patient_id)))
        today = self._resources.today().isoformat()
        done = (r for r in found if r.get("status") == "completed")
        return UnitRecord(
            [r for r in found if (r["resourceType"], r.get("status")) in _AWAITED],
            any(str(r.get("performedDateTime")).startswith(today) for r in done),
        )

    def _is_transplant(self, resource: Json) -> bool:
        return any(
            (self._systems.uri(str(coding.get("system"))), str(coding.get("code"))) in self._codes
            for coding in each(dig(resource, "code"), "coding")
        )

    def perform(self, patient_id: str) -> None:
        """Records the planned transplant as performed today, and completes its orders."""
        with self._resources.changing:
            planned, is_done_today = self.record_of(patient_id)
            if is_done_today:
                raise AlreadyDone("the transplant is already recorded for today")
            if not planned:
                raise UserError("no transplant is planned")
            self._laboratory.file(*self._as_performed(patient_id, planned))

    def _as_performed(self, patient_id: str, planned: list[Json]) -> list[Json]:
        orders = [plan for plan in planned if plan["resourceType"] == "ServiceRequest"]
        prepared = [plan for plan in planned if plan not in orders]
        new: Json = {"resourceType": "Procedure", "id": str(uuid4())}
        new |= {"subject": {"reference": f"Patient/{patient_id}"}, "code": planned[0]["code"]}
        done: Json = {"status": "completed", "performedDateTime": self._resources.now()}
        if orders:
            done["basedOn"] = [{"reference": address(order)} for order in orders]
        procedures = [_without_dates(procedure) | done for procedure in prepared or [new]]
        return [*procedures, *(order | {"status": "completed"} for order in orders)]

    def file_doses(self, patient_id: str, form: Mapping[str, str]) -> None:
        """Files each dose that the form gives, or none if one is mistyped or is filed otherwise."""
        today, laboratory = self._resources.today().isoformat(), self._laboratory
        typed = [
            (dose, laboratory.result(patient_id, dose, {"value": value, "day": today}))
            for dose in self.doses
            if (value := form.get(dose.id, "").strip())
        ]
        if not typed:
            raise UserError("give at least one dose")
        with self._resources.changing:
            new = [result for dose, result in typed if not self._is_filed(dose, result)]
            if not new:
                raise AlreadyDone("those doses are already filed")
            laboratory.file(*new)

    def _is_filed(self, dose: Concept, result: Json) -> bool:
        filed = self._laboratory.same_day_results(result)
        if any(other.get("valueQuantity") != result["valueQuantity"] for other in filed):
            title = inline(dose.entry.title)
            raise UserError(f"another {title} is already filed. To change it, withdraw it first")
        return bool(filed)

    def give_drug(self, patient_id: str) -> None:
        dose, today = self.drug.resource(patient_id), self._resources.today().isoformat()
        dose["status"] = "completed"
        with self._resources.changing:
            for other in self._resources.of_patient(patient_id):
                is_same = all(other.get(name) == value for name, value in dose.items())
                if is_same and str(other.get("effectiveDateTime")).startswith(today):
                    raise AlreadyDone(f"{inline(self.drug.title)} was already given today")
            given = {"id": str(uuid4()), "effectiveDateTime": self._resources.now()}
            self._laboratory.file(dose | given)


def _without_dates(procedure: Json) -> Json:
    return {name: value for name, value in procedure.items() if not name.startswith("performed")}
