"""The mock EHR's page for signing orders, which calls the service's `order-sign` hook."""

from flask import Blueprint, flash, redirect, render_template, session, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import BadRequest, NotFound

from cds.demo.cds_client import CallFailed
from cds.demo.chart_view import summarise
from cds.demo.mock_ehr import MockEhr
from cds.demo.order_entry import Basket
from cds.demo.protection import current_user

_GONE = "Those orders are no longer kept. Open the chart again."


class SigningRoutes:
    def __init__(self, ehr: MockEhr) -> None:
        self._ehr = ehr

    def add_to(self, blueprint: Blueprint) -> None:
        blueprint.get("/ehr/orders/<basket_id>")(self.review)
        blueprint.post("/ehr/orders/<basket_id>/<any(signed, cancelled):outcome>")(self.close)

    def review(self, basket_id: str) -> ResponseReturnValue:
        """The orders can be signed even if the call fails: advice never blocks care."""
        ehr, basket = self._ehr, own_basket(self._ehr, basket_id)
        if basket.outcome:
            return _closed(basket)
        patient = ehr.resources.get(f"Patient/{basket.patient}")
        if patient is None:
            raise NotFound(_GONE)
        hook, failure = None, None
        try:
            hook = ehr.client.review_orders(basket, prefetch=session.get("prefetch", True))
        except CallFailed as error:
            failure = str(error)
        page = render_template(
            "ehr/signing.html",
            patient=summarise(patient),
            basket=basket,
            drafts=[(ehr.view.row(d, {}).name, d.get("occurrenceDateTime")) for d in basket.drafts],
            hook=hook,
            failure=failure,
        )
        return page, 502 if failure else 200

    def close(self, basket_id: str, outcome: str) -> ResponseReturnValue:
        basket = own_basket(self._ehr, basket_id)
        self._ehr.orders.close(basket, outcome)
        return _closed(basket)


def own_basket(ehr: MockEhr, basket_id: str) -> Basket:
    basket = ehr.orders.basket(basket_id)
    if basket is None:
        raise NotFound(_GONE)
    if basket.user != current_user():
        raise BadRequest("Those orders were written by the other user. Open the chart again.")
    return basket


def _closed(basket: Basket) -> ResponseReturnValue:
    count = len(basket.drafts)
    flash(f"{'Order' if count == 1 else f'{count} orders'} {basket.outcome}.")
    return redirect(url_for(".chart", patient_id=basket.patient), 303)
