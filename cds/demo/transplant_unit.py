"""What the mock EHR's transplant unit records: the infusion, the graft's doses and the ATG."""

from collections.abc import Mapping
from typing import NamedTuple

from cds.core.errors import UserError
from cds.demo.laboratory import Laboratory
from cds.demo.order_entry import MENU
from cds.demo.resource_store import ResourceStore, address, dig, each
from cds.fhir.stories import Json
from cds.terminology.index import Terminology

_AWAITED = (("ServiceRequest", "active"), ("Procedure", "preparation"))


class UnitRecord(NamedTuple):
    """How far a patient's transplant has come."""

    planned: list[Json]
    """The orders and Procedures of one that is still to be performed."""
    is_done_today: bool


class TransplantUnit:
    """Each record has an id of the patient and the day, so a double click files it once."""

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
        planned, is_done_today = self.record_of(patient_id)
        if not planned:
            if is_done_today:
                return
            raise UserError("no transplant is planned")
        orders = [plan for plan in planned if plan["resourceType"] == "ServiceRequest"]
        prepared = [plan for plan in planned if plan not in orders]
        new: Json = {"resourceType": "Procedure", "id": self._id(patient_id, "transplant")}
        new |= {"subject": {"reference": f"Patient/{patient_id}"}, "code": planned[0]["code"]}
        done: Json = {"status": "completed", "performedDateTime": self._resources.now()}
        if orders:
            done["basedOn"] = [{"reference": address(order)} for order in orders]
        procedures = [_without_dates(procedure) | done for procedure in prepared or [new]]
        self._laboratory.file(*procedures, *(order | {"status": "completed"} for order in orders))

    def file_doses(self, patient_id: str, form: Mapping[str, str]) -> None:
        """Files each dose that the form gives, or none if one is mistyped."""
        today = self._resources.today().isoformat()
        results = [
            self._laboratory.result(patient_id, dose, {"value": value, "day": today})
            | {"id": self._id(patient_id, dose.id)}
            for dose in self.doses
            if (value := form.get(dose.id, "").strip())
        ]
        if not results:
            raise UserError("give at least one dose")
        self._laboratory.file(*results)

    def give_drug(self, patient_id: str) -> None:
        given = {"status": "completed", "effectiveDateTime": self._resources.now()}
        given["id"] = self._id(patient_id, "drug")
        self._laboratory.file(self.drug.resource(patient_id) | given)

    def _id(self, patient_id: str, what: str) -> str:
        return f"{patient_id}-{what}-{self._resources.today()}"


def _without_dates(procedure: Json) -> Json:
    return {name: value for name, value in procedure.items() if not name.startswith("performed")}
