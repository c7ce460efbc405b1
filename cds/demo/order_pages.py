"""The mock EHR's page for signing orders, which calls the service's `order-sign` hook."""

from flask import Blueprint, flash, render_template, session
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import BadRequest, NotFound

from cds.demo.cds_client import CallFailed
from cds.demo.chart_view import planned_days
from cds.demo.mock_ehr import MockEhr
from cds.demo.order_entry import Basket
from cds.demo.page_steps import absent_cards, back_to_chart, known_patient, say_already_done
from cds.demo.protection import current_user
from cds.demo.resource_store import AlreadyDone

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
            flash(f"Those orders were already {basket.outcome}.", "neutral")
            return back_to_chart(basket.patient)
        patient, calendar = known_patient(ehr, basket.patient), ehr.resources.calendar()
        hook, failure = None, None
        try:
            hook = ehr.client.review_orders(basket, prefetch=session.get("prefetch", True))
        except CallFailed as error:
            failure = str(error)
        page = render_template(
            "ehr/signing.html",
            patient=patient,
            basket=basket,
            drafts=[(ehr.view.words.name(d), planned_days(d, calendar)) for d in basket.drafts],
            hook=hook,
            failure=failure,
            **absent_cards(ehr, hook),
        )
        return page, 502 if failure else 200

    def close(self, basket_id: str, outcome: str) -> ResponseReturnValue:
        basket = own_basket(self._ehr, basket_id)
        try:
            left_out = self._ehr.orders.close(basket, outcome)
        except AlreadyDone as what:
            if outcome == basket.outcome:
                say_already_done(what)
            else:
                flash(f"Nothing was {outcome}: {what}.", "error")
            return back_to_chart(basket.patient)
        if count := len(basket.drafts) - len(left_out):
            flash(f"{'Order' if count == 1 else f'{count} orders'} {outcome}.")
        for draft in left_out:
            say_already_done(f"this is already on order: {self._ehr.view.words.name(draft)}")
        return back_to_chart(basket.patient)


def own_basket(ehr: MockEhr, basket_id: str) -> Basket:
    basket = ehr.orders.basket(basket_id)
    if basket is None:
        raise NotFound(_GONE)
    if basket.user != current_user():
        raise BadRequest("Those orders were written by the other user. Open the chart again.")
    return basket
