"""A patient's chart, and the forms on it that change the record."""

from collections.abc import Callable

from flask import Blueprint, flash, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue

from cds.chart.dates import Calendar, readable
from cds.core.errors import UserError
from cds.demo.cds_client import CallFailed, Exchange, assessments_on
from cds.demo.chart_view import time_of
from cds.demo.laboratory import UnusualResult
from cds.demo.mock_ehr import MockEhr
from cds.demo.order_entry import MENU
from cds.demo.page_steps import (
    absent_cards,
    back_to_chart,
    known_patient,
    launch_app,
    say_already_done,
)
from cds.demo.protection import current_user
from cds.demo.record_words import joined, unit_text
from cds.demo.resource_store import AlreadyDone, dig, each
from cds.demo.withdrawals import withdraw
from cds.fhir.stories import Json
from cds.models.loader import ALL_MODELS
from cds.models.phrases import quote


class ChartRoutes:
    """Opening a chart calls the service, as a real EHR would."""

    def __init__(self, ehr: MockEhr) -> None:
        self._ehr = ehr

    def add_to(self, blueprint: Blueprint) -> None:
        chart = "/ehr/patients/<patient_id>"
        blueprint.get(chart)(self.chart)
        blueprint.get(f"{chart}/app")(self.open_app)
        blueprint.post(f"{chart}/call")(self.choose_call)
        blueprint.post(f"{chart}/results")(self.add_result)
        blueprint.post(f"{chart}/withdrawals")(self.withdraw)
        blueprint.post(f"{chart}/orders")(self.start_order)
        blueprint.post(f"{chart}/transplant")(self.perform)
        blueprint.post(f"{chart}/transplant/doses")(self.file_doses)
        blueprint.post(f"{chart}/transplant/drug")(self.give_drug)

    def chart(
        self, patient_id: str, refusal: str | None = None, *, can_confirm: bool = False
    ) -> ResponseReturnValue:
        """A `refusal` is shown in the form that was sent, which keeps what was typed."""
        ehr, patient = self._ehr, known_patient(self._ehr, patient_id)
        chosen, prefetch = session.get("service", ALL_MODELS), session.get("prefetch", True)
        services, hook, failure, status = {}, None, None, 400 if refusal else 200
        try:
            services = ehr.client.services()
            if chosen not in services:
                raise CallFailed(f"discovery does not list {chosen}")
            user = current_user()
            hook = ehr.client.open_chart(services[chosen], user, patient_id, prefetch=prefetch)
        except CallFailed as error:
            failure, status = str(error), 502
        record = ehr.resources.with_mentioned(patient_id)
        only_model = None if chosen == ALL_MODELS else chosen
        page = render_template(
            "ehr/chart.html",
            patient=patient,
            hook=hook,
            failure=failure,
            services=services,
            chosen=chosen,
            only_model=only_model,
            prefetch=prefetch,
            sections=ehr.view.sections(record, self._calendar_of(hook)),
            tests=ehr.laboratory.tests.values(),
            menu=MENU.orders,
            unit=ehr.transplant_unit,
            transplant=ehr.transplant_unit.record_of(patient_id),
            unit_text=unit_text,
            today=ehr.resources.today().isoformat(),
            readable=readable,
            form_refusal=refusal,
            can_confirm=can_confirm,
            **absent_cards(ehr, hook, only_model),
        )
        return page, status

    def _calendar_of(self, hook: Exchange | None) -> Calendar:
        """With no time zone set, a card counts days in its day 0's offset. So must the chart."""
        resources = self._ehr.resources
        for card in each(hook and hook.received, "cards"):
            for found in assessments_on(card):
                if day_zero := resources.get(str(dig(found, "anchor", "sources"))):
                    return resources.calendar().at(time_of(day_zero))
        return resources.calendar()

    def open_app(self, patient_id: str) -> ResponseReturnValue:
        """Launches the registered app without a card's link, on the `model` if one is named."""
        ehr = self._ehr
        return launch_app(ehr, patient_id, f"{ehr.base}/app/launch", request.args.get("model"))

    def choose_call(self, patient_id: str) -> ResponseReturnValue:
        session.update(service=request.form["service"][:200], prefetch="prefetch" in request.form)
        return back_to_chart(patient_id)

    def start_order(self, patient_id: str) -> ResponseReturnValue:
        patient = known_patient(self._ehr, patient_id)
        try:
            basket = self._ehr.orders.start(patient.id, current_user(), request.form)
        except UserError as error:
            return self.chart(patient_id, f"The order was not written: {error}.")
        return redirect(url_for(".review", basket_id=basket.id), 303)

    def add_result(self, patient_id: str) -> ResponseReturnValue:
        def add() -> str:
            result = self._ehr.laboratory.report(patient_id, request.form)
            return f"Result added: {self._describe(result)}."

        return self._change(patient_id, add, "The result was not added")

    def withdraw(self, patient_id: str) -> ResponseReturnValue:
        def mark() -> str:
            ehr, reference = self._ehr, request.form.get("item", "")
            withdrawn = withdraw(ehr.resources, ehr.laboratory, patient_id, reference)
            return f"Withdrawn as entered in error: {self._describe(withdrawn)}."

        return self._change(patient_id, mark, "Nothing was withdrawn")

    def perform(self, patient_id: str) -> ResponseReturnValue:
        def record() -> str:
            self._ehr.transplant_unit.perform(patient_id)
            return "The transplant is recorded for today."

        return self._change(patient_id, record)

    def file_doses(self, patient_id: str) -> ResponseReturnValue:
        def file() -> str:
            self._ehr.transplant_unit.file_doses(patient_id, request.form)
            return "The cell doses are filed."

        return self._change(patient_id, file)

    def give_drug(self, patient_id: str) -> ResponseReturnValue:
        def give() -> str:
            self._ehr.transplant_unit.give_drug(patient_id)
            return f"Given: {self._ehr.transplant_unit.drug.title}."

        return self._change(patient_id, give)

    def _change(
        self, patient_id: str, change: Callable[[], str], refused: str = "Nothing was recorded"
    ) -> ResponseReturnValue:
        """Makes a `change`, which returns what to tell the user."""
        known_patient(self._ehr, patient_id)
        try:
            flash(change())
        except AlreadyDone as what:
            say_already_done(what)
        except UserError as error:
            can_confirm = isinstance(error, UnusualResult)
            return self.chart(patient_id, f"{refused}: {error}.", can_confirm=can_confirm)
        return back_to_chart(patient_id)

    def _describe(self, resource: Json) -> str:
        """It is short, since a message travels in a cookie."""
        ehr = self._ehr
        name = ehr.view.words.name(resource)
        is_result = resource["resourceType"] == "Observation"
        value = ehr.view.words.value(resource, ehr.resources.calendar()) if is_result else ""
        return quote(joined(name, value))
