"""The mock EHR's pages: the patient list, a chart with its cards, and the calls and alerts."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlencode

from flask import Blueprint, flash, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from markdown_it import MarkdownIt
from markupsafe import Markup
from werkzeug.exceptions import BadRequest, NotFound

from cds.core.errors import UserError
from cds.demo.authorization import Access
from cds.demo.cds_client import MOST_EXCHANGES, CallFailed, Exchange
from cds.demo.chart_view import PatientSummary, patients_by_topic, summarise, unit_text
from cds.demo.mock_ehr import MockEhr
from cds.demo.order_entry import MENU
from cds.demo.order_pages import SigningRoutes
from cds.demo.patients import USERS
from cds.demo.protection import current_user, protect_pages
from cds.demo.resource_store import each
from cds.demo.uploads import MAX_BYTES, MAX_MEGABYTES, read_upload
from cds.fhir.stories import Json
from cds.models.loader import ALL_MODELS
from cds.web.bodies import json_reply

_GONE = "That call is no longer kept. Open the chart again."
_LONGEST_JSON_SHOWN = 300_000
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_MARKDOWN.disable("image")


def pages_blueprint(ehr: MockEhr) -> Blueprint:
    blueprint = Blueprint(
        "mock_ehr",
        __name__,
        template_folder="templates",
        static_folder="static",
        static_url_path="/ehr/static",
    )
    protect_pages(blueprint, ehr.base)
    blueprint.add_app_template_filter(card_markdown)
    blueprint.add_app_template_filter(indented_json)
    for routes in (_HomeRoutes, _ChartRoutes, SigningRoutes, _CardRoutes, _LogRoutes):
        routes(ehr).add_to(blueprint)
    return blueprint


def card_markdown(text: str) -> Markup:
    return Markup(_MARKDOWN.render(text))


def indented_json(message: object) -> str:
    text = json.dumps(message, indent=2, ensure_ascii=False)
    if len(text) <= _LONGEST_JSON_SHOWN:
        return text
    return f"{text[:_LONGEST_JSON_SHOWN]}\n… cut short here: open it as JSON for the rest."


class _HomeRoutes:
    """The patient list, and the controls that affect the whole demo."""

    def __init__(self, ehr: MockEhr) -> None:
        self._ehr = ehr

    def add_to(self, blueprint: Blueprint) -> None:
        blueprint.get("/")(self.home)
        blueprint.post("/ehr/upload")(self.upload)
        blueprint.post("/ehr/user")(self.switch_user)
        blueprint.post("/ehr/reset")(self.reset)

    def home(self, refusal: str | None = None) -> ResponseReturnValue:
        groups = patients_by_topic(self._ehr.resources.patients())
        page = render_template("ehr/home.html", groups=groups, limit=MAX_MEGABYTES, refusal=refusal)
        return page, 400 if refusal else 200

    def upload(self) -> ResponseReturnValue:
        file = request.files.get("bundle")
        if not file:
            return self.home("Choose a file first.")
        try:
            loaded = read_upload(file.read(MAX_BYTES + 1), self._ehr.resources.new_upload_prefix())
        except UserError as error:
            return self.home(f"{file.filename} was not loaded: {error}.")
        self._ehr.resources.put(*loaded.resources)
        flash(f"Loaded. Patients: {len(loaded.patients):,}. Resources: {len(loaded.resources):,}.")
        if loaded.strangers:
            left_out = "Resources left out, as their patient is not in the file"
            flash(f"{left_out}: {loaded.strangers:,}.", "error")
        if len(loaded.patients) == 1:
            return _back_to_chart(loaded.patients[0])
        return redirect(url_for(".home"), 303)

    def switch_user(self) -> ResponseReturnValue:
        if request.form["user"] not in USERS:
            raise BadRequest("There is no such user.")
        session["user"] = request.form["user"]
        page = request.form.get("page", "")
        is_ours = page.startswith("/") and page.isprintable()
        return redirect(self._ehr.base + (page if is_ours else "/"), 303)

    def reset(self) -> ResponseReturnValue:
        self._ehr.reset()
        session.pop("service", None)
        session.pop("prefetch", None)
        flash(
            "The demo is as it started: uploads, orders, results, entries and overrides are gone."
        )
        return redirect(url_for(".home"), 303)


class _ChartRoutes:
    """A patient's chart. Opening it calls the service, as a real EHR would."""

    def __init__(self, ehr: MockEhr) -> None:
        self._ehr = ehr

    def add_to(self, blueprint: Blueprint) -> None:
        blueprint.get("/ehr/patients/<patient_id>")(self.chart)
        blueprint.post("/ehr/patients/<patient_id>/call")(self.choose_call)
        blueprint.post("/ehr/patients/<patient_id>/results")(self.add_result)
        blueprint.post("/ehr/patients/<patient_id>/orders")(self.start_order)
        blueprint.post("/ehr/patients/<patient_id>/transplant")(self.perform)
        blueprint.post("/ehr/patients/<patient_id>/transplant/doses")(self.file_doses)
        blueprint.post("/ehr/patients/<patient_id>/transplant/drug")(self.give_drug)

    def chart(self, patient_id: str, refusal: str | None = None) -> ResponseReturnValue:
        ehr, patient = self._ehr, self._patient(patient_id)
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
        page = render_template(
            "ehr/chart.html",
            patient=patient,
            hook=hook,
            failure=failure,
            services=services,
            chosen=chosen,
            is_every_model=chosen == ALL_MODELS,
            prefetch=prefetch,
            sections=ehr.view.sections(ehr.resources.of_patient(patient_id)),
            tests=ehr.laboratory.tests.values(),
            menu=MENU.orders,
            unit=ehr.transplant_unit,
            transplant=ehr.transplant_unit.record_of(patient_id),
            unit_text=unit_text,
            today=ehr.resources.today(),
            refusal=refusal,
        )
        return page, status

    def choose_call(self, patient_id: str) -> ResponseReturnValue:
        session.update(service=request.form["service"][:200], prefetch="prefetch" in request.form)
        return _back_to_chart(patient_id)

    def add_result(self, patient_id: str) -> ResponseReturnValue:
        try:
            test = self._ehr.laboratory.report(self._patient(patient_id).id, request.form)
        except UserError as error:
            return self.chart(patient_id, f"The result was not added: {error}.")
        flash(f"Result added: {test.entry.title}.")
        return _back_to_chart(patient_id)

    def start_order(self, patient_id: str) -> ResponseReturnValue:
        patient = self._patient(patient_id)
        try:
            basket = self._ehr.orders.start(patient.id, current_user(), request.form)
        except UserError as error:
            return self.chart(patient_id, f"The order was not written: {error}.")
        return redirect(url_for(".review", basket_id=basket.id), 303)

    def perform(self, patient_id: str) -> ResponseReturnValue:
        unit = self._ehr.transplant_unit
        return self._record(patient_id, unit.perform, "The transplant is recorded for today.")

    def file_doses(self, patient_id: str) -> ResponseReturnValue:
        file = partial(self._ehr.transplant_unit.file_doses, form=request.form)
        return self._record(patient_id, file, "The cell doses are filed.")

    def give_drug(self, patient_id: str) -> ResponseReturnValue:
        unit = self._ehr.transplant_unit
        return self._record(patient_id, unit.give_drug, f"Given: {unit.drug.title}.")

    def _record(
        self, patient_id: str, change: Callable[[str], None], done: str
    ) -> ResponseReturnValue:
        try:
            change(self._patient(patient_id).id)
        except UserError as error:
            return self.chart(patient_id, f"Nothing was recorded: {error}.")
        flash(done)
        return _back_to_chart(patient_id)

    def _patient(self, patient_id: str) -> PatientSummary:
        patient = self._ehr.resources.get(f"Patient/{patient_id}")
        if patient is None:
            raise NotFound("There is no such patient. A reset or restart removes uploaded ones.")
        return summarise(patient)


class _CardRoutes:
    """What a clinician does with a card: accept a suggestion, override it, or follow its link.

    A form names only a logged call and the card's place in its answer. So an order that is signed
    is always one that the service suggested.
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
        suggestion = _nth(card, "suggestions", position)
        if hook.basket is None:
            self._ehr.orders.sign_suggestion(current_user(), suggestion)
            flash(f"Order signed: {suggestion['label']}.")
        elif hook.basket.outcome is None:
            self._ehr.orders.add(hook.basket, suggestion)
            flash(f"Added to the unsigned orders: {suggestion['label']}.")
        else:
            raise BadRequest(
                f"Those orders are already {hook.basket.outcome}. Open the chart again."
            )
        response = {"outcome": "accepted", "acceptedSuggestions": [{"id": suggestion["uuid"]}]}
        try:
            self._ehr.client.send_feedback(hook, card, response)
        except CallFailed as error:
            flash(f"The feedback about the order was not recorded: {error}.", "error")
        return _back_to_cards(hook)

    def override(self, call_id: str, place: int) -> ResponseReturnValue:
        hook, card = self._card(call_id, place)
        reasons = {reason["code"]: reason for reason in each(card, "overrideReasons")}
        reason = reasons.get(request.form.get("reason", ""))
        if reason is None:
            raise BadRequest("Choose one of the card's reasons.")
        given: Json = {"reason": reason}
        if comment := request.form.get("comment", "").strip():
            given["userComment"] = comment
        response = {"outcome": "overridden", "overrideReason": given}
        try:
            self._ehr.client.send_feedback(hook, card, response)
            flash(f"Card overridden. {reason['display']}.")
        except CallFailed as error:
            flash(f"The override was not recorded: {error}.", "error")
        return _back_to_cards(hook)

    def launch(self, call_id: str, place: int, position: int) -> ResponseReturnValue:
        hook, card = self._card(call_id, place)
        link = _nth(card, "links", position)
        patient = self._ehr.resources.get(f"Patient/{hook.patient}")
        if patient is None:
            raise NotFound(_GONE)
        server = self._ehr.authorization
        access = Access(current_user(), patient["id"], app_context=link.get("appContext"))
        query = urlencode({"iss": server.issuer, "launch": server.launches.add(access)})
        url = f"{link['url']}?{query}"
        if "tab" in request.args:
            return redirect(url)
        return render_template("ehr/app.html", patient=summarise(patient), url=url)

    def _card(self, call_id: str, place: int) -> tuple[Exchange, Json]:
        hook = _logged_call(self._ehr, call_id)
        card = _nth(hook.received, "cards", place)
        if hook.user != current_user():
            raise BadRequest("That card was shown to the other user. Open the chart again.")
        return hook, card


class _LogRoutes:
    """The alerts that the mock has received, and the calls that it has made."""

    def __init__(self, ehr: MockEhr) -> None:
        self._ehr = ehr

    def add_to(self, blueprint: Blueprint) -> None:
        blueprint.get("/ehr/alerts")(self.alerts)
        blueprint.get("/ehr/calls")(self.calls)
        blueprint.get("/ehr/calls/<call_id>")(self.call)
        blueprint.get("/ehr/calls/<call_id>/<any(request, response):side>.json")(self.message)

    def alerts(self) -> str:
        return render_template("ehr/alerts.html", alerts=self._ehr.inbox.newest_first())

    def calls(self) -> str:
        calls = self._ehr.client.exchanges()
        return render_template("ehr/calls.html", calls=calls, most=MOST_EXCHANGES)

    def call(self, call_id: str) -> str:
        return render_template("ehr/call.html", call=_logged_call(self._ehr, call_id))

    def message(self, call_id: str, side: str) -> ResponseReturnValue:
        exchange = _logged_call(self._ehr, call_id)
        return json_reply(exchange.sent if side == "request" else exchange.received)


def _back_to_chart(patient_id: str | None) -> ResponseReturnValue:
    return redirect(url_for(".chart", patient_id=patient_id), 303)


def _back_to_cards(hook: Exchange) -> ResponseReturnValue:
    if hook.basket:
        return redirect(url_for(".review", basket_id=hook.basket.id), 303)
    return _back_to_chart(hook.patient)


def _logged_call(ehr: MockEhr, call_id: str) -> Exchange:
    for exchange in ehr.client.exchanges():
        if exchange.id == call_id:
            return exchange
    raise NotFound(_GONE)


def _nth(holder: Any, name: str, position: int) -> Json:
    try:
        return each(holder, name)[position]
    except IndexError:
        raise NotFound("The service's answer has no such item.") from None
