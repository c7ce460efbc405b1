"""Withdraws an order, a result or a treatment from a record, as entered in error."""

from cds.core.errors import UserError
from cds.demo.laboratory import Laboratory
from cds.demo.resource_store import (
    IN_ERROR,
    WITHDRAWABLE,
    AlreadyDone,
    ResourceStore,
    each,
    owner,
)
from cds.fhir.stories import Json


def withdraw(
    resources: ResourceStore, laboratory: Laboratory, patient_id: str, reference: str
) -> Json:
    """Marks the resource, tells the service so that alerts follow, and returns it as it was."""
    with resources.changing:
        found = resources.get(reference)
        if not (found and found["resourceType"] in WITHDRAWABLE) or (
            owner(found) != f"Patient/{patient_id}"
        ):
            raise UserError("choose something in this record")
        if found.get("status") == IN_ERROR:
            raise AlreadyDone("that was already withdrawn")
        laboratory.file(found | {"status": IN_ERROR}, *_reopened_orders(resources, found))
    return found


def _reopened_orders(resources: ResourceStore, withdrawn: Json) -> list[Json]:
    """A procedure that never took place leaves its order still to be carried out."""
    if withdrawn["resourceType"] != "Procedure":
        return []
    orders = (resources.get(str(order.get("reference"))) for order in each(withdrawn, "basedOn"))
    return [
        order | {"status": "active"}
        for order in orders
        if order and order.get("status") == "completed" and owner(order) == owner(withdrawn)
    ]
