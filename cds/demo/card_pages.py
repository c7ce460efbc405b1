"""What a clinician does with a card: accept a suggestion, override it, or follow its link."""

from typing import Any

from flask import Blueprint, flash, redirect, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import BadRequest, NotFound

from cds.demo.cds_client import CallFailed, Exchange
from cds.demo.mock_ehr import MockEhr
from cds.demo.page_steps import back_to_chart, launch_app, logged_call, say_already_done
from cds.demo.protection import current_user
from cds.demo.resource_store import AlreadyDone, each
from cds.fhir.stories import Json


class CardRoutes:
    """A form names only a logged call and the card's place in its answer.

    So an order that is signed is always one that the service suggested.
    """

    def __init__(self, ehr: MockEhr) -> None:
        self._ehr = ehr

    def add_to(self, blueprint: Blueprint) -> None:
        card = "/ehr/calls/<call_id>/cards/<int:place>"
        blueprint.post(f"{card}/suggestions/<int:position>")(self.accept)
        blueprint.post(f"{card}/override")(self.override)
        blueprint.get(f"{card}/links/<int:position>")(self.launch)

    def accept(self, call_id: str, place: int, position: int) -> ResponseReturnValue:
        hook, card = self._card(call_id, place)
        suggestion, orders = _nth(card, "suggestions", position), self._ehr.orders
        response = {"outcome": "accepted", "acceptedSuggestions": [{"id": suggestion["uuid"]}]}
        try:
            if hook.basket is None:
                orders.sign_suggestion(str(hook.patient), current_user(), suggestion)
                flash(f"Order signed: {suggestion['label']}.")
            else:
                orders.add(hook.basket, suggestion)
                flash(f"Added to the unsigned orders: {suggestion['label']}.")
            self._ehr.client.send_feedback(hook, card, response)
        except AlreadyDone as what:
            if hook.basket and hook.basket.outcome:
                flash(f"Nothing was added: {what}.", "error")
            else:
                say_already_done(what)
        except CallFailed as error:
            flash(f"The feedback about the order was not recorded: {error}.", "error")
        return _back_to_cards(hook)

    def override(self, call_id: str, place: int) -> ResponseReturnValue:
        hook, card = self._card(call_id, place)
        reasons = {reason["code"]: reason for reason in each(card, "overrideReasons")}
        reason = reasons.get(request.form.get("reason", ""))
        if reason is None:
            raise BadRequest("Choose one of the card's reasons.")
        comment = request.form.get("comment", "").strip()
        try:
            self._ehr.overrides.send(hook, card, reason, comment)
            flash(f"Card overridden. {reason['display']}.")
        except AlreadyDone as what:
            say_already_done(what)
        except CallFailed as error:
            typed = f" Your comment was: {comment[:1000]}" if comment else ""
            flash(f"The override was not recorded: {error}.{typed}", "error")
        return _back_to_cards(hook)

    def launch(self, call_id: str, place: int, position: int) -> ResponseReturnValue:
        hook, card = self._card(call_id, place)
        link = _nth(card, "links", position)
        return launch_app(self._ehr, hook.patient, link["url"], link.get("appContext"))

    def _card(self, call_id: str, place: int) -> tuple[Exchange, Json]:
        hook = logged_call(self._ehr, call_id)
        card = _nth(hook.received, "cards", place)
        if hook.user != current_user():
            raise BadRequest("That card was shown to the other user. Open the chart again.")
        return hook, card


def _back_to_cards(hook: Exchange) -> ResponseReturnValue:
    if hook.basket and not hook.basket.outcome:
        return redirect(url_for(".review", basket_id=hook.basket.id), 303)
    return back_to_chart(hook.patient)


def _nth(holder: Any, name: str, position: int) -> Json:
    try:
        return each(holder, name)[position]
    except IndexError:
        raise NotFound("The service's answer has no such item.") from None
