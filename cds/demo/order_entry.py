"""Order entry in the mock EHR: drafts wait in a basket until they are signed or cancelled."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

from cds.core.errors import UserError
from cds.core.toml_files import Strict, read_toml
from cds.demo.laboratory import Laboratory, typed_day
from cds.demo.patients import USERS
from cds.demo.resource_store import AlreadyDone, ResourceStore, dig
from cds.fhir.stories import Code, Json, coded
from cds.models.phrases import inline

_MOST_BASKETS = 200


class MenuItem(Strict):
    title: str
    type: str
    code: Code
    dated: bool = False
    fhir: Json = {}

    def resource(self, patient_id: str) -> Json:
        named = "medicationCodeableConcept" if self.type.startswith("Medication") else "code"
        return {
            "resourceType": self.type,
            "subject": {"reference": f"Patient/{patient_id}"},
            named: coded(self.code) | {"text": self.title},
            **self.fhir,
        }


class TransplantMenu(Strict):
    procedure: str
    doses: list[str]
    drug: MenuItem


class _Menu(Strict):
    orders: dict[str, MenuItem]
    transplant: TransplantMenu


MENU = _Menu.model_validate(read_toml(Path(__file__).with_name("order_menu.toml")))


@dataclass
class Basket:
    """One user's unsigned orders for one patient."""

    patient: str
    user: str
    id: str = field(default_factory=lambda: str(uuid4()))
    drafts: list[Json] = field(default_factory=list)
    outcome: str | None = None
    """`signed` or `cancelled`, once it is closed."""

    def bundle(self) -> Json:
        entries = [{"resource": draft} for draft in self.drafts]
        return {"resourceType": "Bundle", "type": "collection", "entry": entries}


class OrderEntry:
    def __init__(self, resources: ResourceStore, laboratory: Laboratory) -> None:
        self._resources, self._laboratory = resources, laboratory
        self._baskets: OrderedDict[str, Basket] = OrderedDict()

    def basket(self, basket_id: str) -> Basket | None:
        return self._baskets.get(basket_id)

    def forget(self) -> None:
        with self._resources.changing:
            self._baskets.clear()

    def start(self, patient_id: str, user: str, form: Mapping[str, str]) -> Basket:
        """Returns a new basket with the order that the form describes."""
        item = MENU.orders.get(form.get("order", ""))
        if item is None:
            raise UserError("choose an order")
        basket = Basket(patient_id, user)
        draft = item.resource(patient_id) | {"id": basket.id, "status": "draft", "intent": "order"}
        if _what_is_ordered(draft) in self._on_order(patient_id):
            raise UserError(
                f"{inline(item.title)} is already on order. To change it, withdraw it first"
            )
        if day := form.get("planned_for"):
            if not item.dated:
                raise UserError(f"{inline(item.title)} takes no planned date")
            draft["occurrenceDateTime"] = self._planned_day(day)
        basket.drafts.append(draft)
        with self._resources.changing:
            self._baskets[basket.id] = basket
            if len(self._baskets) > _MOST_BASKETS:
                self._baskets.popitem(last=False)
        return basket

    def _planned_day(self, text: str) -> str:
        day = typed_day(text)
        if day < self._resources.today():
            raise UserError("the date is in the past")
        return day.isoformat()

    def add(self, basket: Basket, suggestion: Json) -> None:
        """Adds a suggestion's orders to the drafts. Raises AlreadyDone if they are there."""
        with self._resources.changing:
            _check_open(basket)
            held = list(map(_what_is_ordered, basket.drafts))
            new = [order for order in _orders_in(suggestion) if _what_is_ordered(order) not in held]
            if not new:
                raise AlreadyDone("that is already among the unsigned orders")
            basket.drafts = basket.drafts + new

    def close(self, basket: Basket, outcome: str) -> list[Json]:
        """Signs or cancels the drafts, and returns those that were left out as already on order.

        Raises AlreadyDone if the basket is closed.
        """
        with self._resources.changing:
            _check_open(basket)
            basket.outcome = outcome
            if outcome != "signed":
                return []
            signed = self._sign(basket.patient, basket.user, basket.drafts)
            return [draft for draft in basket.drafts if draft not in signed]

    def sign_suggestion(self, patient_id: str, user: str, suggestion: Json) -> None:
        """Signs at once what a chart's card suggested. Raises AlreadyDone if it is on order."""
        with self._resources.changing:
            if not self._sign(patient_id, user, _orders_in(suggestion)):
                raise AlreadyDone(f"this is already on order: {suggestion['label']}")

    def _sign(self, patient_id: str, user: str, drafts: list[Json]) -> list[Json]:
        """Signs the drafts that are not on order yet, and returns them."""
        signed = {
            "status": "active",
            "intent": "order",
            "authoredOn": self._resources.now(),
            "requester": {"reference": f"Practitioner/{user}", "display": USERS[user]},
        }
        on_order = self._on_order(patient_id)
        if new := [draft for draft in drafts if _what_is_ordered(draft) not in on_order]:
            self._laboratory.file(*(draft | signed for draft in new))
        return new

    def _on_order(self, patient_id: str) -> list[object]:
        """Only orders signed here count, since an uploaded record may leave old ones active."""
        users = [f"Practitioner/{user}" for user in USERS]
        return [
            _what_is_ordered(order)
            for order in self._resources.of_patient(patient_id)
            if order.get("status") == "active" and dig(order, "requester", "reference") in users
        ]


def _check_open(basket: Basket) -> None:
    if basket.outcome:
        raise AlreadyDone(f"those orders were already {basket.outcome}")


def _what_is_ordered(order: Json) -> object:
    """The same test is another order if it is for another window, or repeats at another rate."""
    return (
        order["resourceType"],
        dig(order, "code") or dig(order, "medicationCodeableConcept"),
        dig(order, "occurrencePeriod", "end"),
        dig(order, "occurrenceTiming", "repeat", "period"),
    )


def _orders_in(suggestion: Json) -> list[Json]:
    return [action["resource"] | {"id": str(uuid4())} for action in suggestion["actions"]]
