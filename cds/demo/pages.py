"""The mock EHR's pages: the patient list, a chart, and the calls that were made."""

from flask import Blueprint, flash, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import BadRequest, NotFound

from cds.core.errors import UserError
from cds.demo import rendering
from cds.demo.card_actions import add_card_actions, back_to_chart, find_exchange
from cds.demo.cds_client import MOST_EXCHANGES, CallFailed
from cds.demo.chart_view import Person, listing, person, unit_text
from cds.demo.guard import current_user, guard_pages
from cds.demo.mock_ehr import MockEhr
from cds.demo.uploads import MAX_BYTES, MAX_MEGABYTES, read_upload
from cds.demo.users import USERS
from cds.web.bodies import json_reply

_USUAL_SERVICE = "all-models"


def pages_blueprint(ehr: MockEhr) -> Blueprint:
    pages = Blueprint(
        "mock_ehr",
        __name__,
        template_folder="templates",
        static_folder="static",
        static_url_path="/ehr/static",
    )
    guard_pages(pages, ehr.base)
    pages.add_app_template_filter(rendering.markdown, "card_markdown")
    pages.add_app_template_filter(rendering.indented, "indented_json")
    for add in (_add_patient_list, _add_chart, add_card_actions, _add_exchanges):
        add(pages, ehr)
    return pages


def _add_patient_list(pages: Blueprint, ehr: MockEhr) -> None:
    @pages.get("/")
    def home(refusal: str | None = None) -> ResponseReturnValue:
        groups = listing(ehr.records.patients())
        page = render_template("ehr/home.html", groups=groups, limit=MAX_MEGABYTES, refusal=refusal)
        return page, 400 if refusal else 200

    @pages.post("/ehr/upload")
    def upload() -> ResponseReturnValue:
        file = request.files.get("bundle")
        if not file:
            return home("Choose a file first.")
        try:
            loaded = read_upload(file.read(MAX_BYTES + 1), ehr.records.upload_prefix())
        except UserError as error:
            return home(f"{file.filename} was not loaded: {error}.")
        ehr.records.put(*loaded.resources)
        flash(f"Loaded. Patients: {len(loaded.patients):,}. Resources: {len(loaded.resources):,}.")
        if loaded.strangers:
            left_out = "Resources left out, as their patient is not in the file"
            flash(f"{left_out}: {loaded.strangers:,}.", "error")
        if len(loaded.patients) == 1:
            return back_to_chart(loaded.patients[0])
        return redirect(url_for(".home"), 303)

    @pages.post("/ehr/user")
    def switch_user() -> ResponseReturnValue:
        if request.form["user"] not in USERS:
            raise BadRequest("There is no such user.")
        session["user"] = request.form["user"]
        page = request.form.get("page", "")
        is_ours = page.startswith("/") and page.isprintable()
        return redirect(ehr.base + (page if is_ours else "/"), 303)

    @pages.post("/ehr/reset")
    def reset() -> ResponseReturnValue:
        ehr.reset()
        session.pop("service", None)
        session.pop("prefetch", None)
        flash(
            "The demo is as it started: uploads, orders, results, entries and overrides are gone."
        )
        return redirect(url_for(".home"), 303)


def _add_chart(pages: Blueprint, ehr: MockEhr) -> None:
    def patient_named(patient_id: str) -> Person:
        patient = ehr.records.get(f"Patient/{patient_id}")
        if patient is None:
            raise NotFound("There is no such patient. A reset or restart removes uploaded ones.")
        return person(patient)

    @pages.get("/ehr/patients/<patient_id>")
    def chart(patient_id: str, refusal: str | None = None) -> ResponseReturnValue:
        patient, prefetch = patient_named(patient_id), session.get("prefetch", True)
        chosen, services, hook, failure = session.get("service", _USUAL_SERVICE), {}, None, None
        try:
            services = ehr.client.services()
            if chosen not in services:
                raise CallFailed(f"discovery does not list {chosen}")
            user = current_user()
            hook = ehr.client.open_chart(services[chosen], user, patient_id, prefetch=prefetch)
        except CallFailed as error:
            failure = str(error)
        page = render_template(
            "ehr/chart.html",
            patient=patient,
            hook=hook,
            failure=failure,
            services=services,
            chosen=chosen,
            is_every_model=chosen == _USUAL_SERVICE,
            prefetch=prefetch,
            sections=ehr.view.sections(ehr.records.of_patient(patient_id)),
            tests=ehr.laboratory.tests.values(),
            unit_text=unit_text,
            today=ehr.records.today(),
            refusal=refusal,
        )
        return page, 502 if failure else 400 if refusal else 200

    @pages.post("/ehr/patients/<patient_id>/call")
    def choose_call(patient_id: str) -> ResponseReturnValue:
        session.update(service=request.form["service"][:200], prefetch="prefetch" in request.form)
        return back_to_chart(patient_id)

    @pages.post("/ehr/patients/<patient_id>/results")
    def add_result(patient_id: str) -> ResponseReturnValue:
        try:
            test = ehr.laboratory.report(patient_named(patient_id).id, request.form)
        except UserError as error:
            return chart(patient_id, f"The result was not added: {error}.")
        flash(f"Result added: {test.entry.title}.")
        return back_to_chart(patient_id)


def _add_exchanges(pages: Blueprint, ehr: MockEhr) -> None:
    @pages.get("/ehr/alerts")
    def alerts() -> str:
        return render_template("ehr/alerts.html", alerts=ehr.pager.alerts())

    @pages.get("/ehr/calls")
    def calls() -> str:
        return render_template("ehr/calls.html", calls=ehr.client.exchanges(), most=MOST_EXCHANGES)

    @pages.get("/ehr/calls/<call_id>")
    def call(call_id: str) -> str:
        return render_template("ehr/call.html", call=find_exchange(ehr, call_id))

    @pages.get("/ehr/calls/<call_id>/<any(request, response):side>.json")
    def message(call_id: str, side: str) -> ResponseReturnValue:
        exchange = find_exchange(ehr, call_id)
        return json_reply(exchange.sent if side == "request" else exchange.received)
