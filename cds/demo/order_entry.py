"""Order entry in the mock EHR: drafts wait in a basket until they are signed or cancelled."""

import threading
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from uuid import uuid4

from cds.core.errors import UserError
from cds.core.toml_files import Strict, read_toml
from cds.demo.patients import USERS
from cds.demo.resource_store import ResourceStore
from cds.fhir.stories import Code, Json, coded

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
    def __init__(self, resources: ResourceStore) -> None:
        self._resources = resources
        self._baskets: OrderedDict[str, Basket] = OrderedDict()
        self._changing = threading.Lock()

    def basket(self, basket_id: str) -> Basket | None:
        return self._baskets.get(basket_id)

    def forget(self) -> None:
        with self._changing:
            self._baskets.clear()

    def start(self, patient_id: str, user: str, form: Mapping[str, str]) -> Basket:
        """Returns a new basket with the order that the form describes."""
        item = MENU.orders.get(form.get("order", ""))
        if item is None:
            raise UserError("choose an order")
        basket = Basket(patient_id, user)
        draft = item.resource(patient_id) | {"id": basket.id, "status": "draft", "intent": "order"}
        if item.dated and (day := form.get("planned_for")):
            draft["occurrenceDateTime"] = self._planned_day(day)
        basket.drafts.append(draft)
        with self._changing:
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
        """Adds a suggestion's orders to the drafts. Accepting it twice adds nothing."""
        with self._changing:
            held = [draft.get("code") for draft in basket.drafts if "code" in draft]
            basket.drafts = basket.drafts + [
                order
                for order in _orders_in(suggestion)
                if order not in basket.drafts and order.get("code") not in held
            ]

    def close(self, basket: Basket, outcome: str) -> None:
        """Only the first call counts, so a double click signs once."""
        with self._changing:
            if basket.outcome is None:
                basket.outcome = outcome
                if outcome == "signed":
                    self._sign(basket.user, basket.drafts)

    def sign_suggestion(self, user: str, suggestion: Json) -> None:
        """Signs at once what a card on the chart suggested. Accepting it twice adds nothing."""
        self._sign(user, _orders_in(suggestion))

    def _sign(self, user: str, drafts: list[Json]) -> None:
        signed = {
            "status": "active",
            "intent": "order",
            "authoredOn": self._resources.now(),
            "requester": {"reference": f"Practitioner/{user}", "display": USERS[user]},
        }
        self._resources.put(*(draft | signed for draft in drafts))


def _orders_in(suggestion: Json) -> list[Json]:
    return [
        action["resource"] | {"id": f"{suggestion['uuid']}-{position}"}
        for position, action in enumerate(suggestion["actions"])
    ]


def typed_day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise UserError("write the date as YYYY-MM-DD") from None
