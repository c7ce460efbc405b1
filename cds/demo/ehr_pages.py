"""The mock EHR's pages as a whole, with the patient list, and the calls and alerts."""

import json

from flask import Blueprint, flash, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from markdown_it import MarkdownIt
from markupsafe import Markup
from werkzeug.exceptions import BadRequest

from cds.advice.plain_words import counted
from cds.core.errors import UserError
from cds.demo.card_pages import CardRoutes
from cds.demo.cds_client import MOST_EXCHANGES
from cds.demo.chart_pages import ChartRoutes
from cds.demo.mock_ehr import MockEhr
from cds.demo.order_pages import SigningRoutes
from cds.demo.page_steps import back_to_chart, logged_call, say_already_done
from cds.demo.patient_summaries import patients_by_topic
from cds.demo.patients import USERS
from cds.demo.protection import protect_pages
from cds.demo.uploads import MAX_BYTES, MAX_MEGABYTES
from cds.models.phrases import quote
from cds.web.bodies import json_reply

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
    blueprint.add_app_template_filter(ehr.resources.moment, "mock_time")
    for routes in (_HomeRoutes, ChartRoutes, SigningRoutes, CardRoutes, _LogRoutes):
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
        groups = patients_by_topic(self._ehr.resources.patients(), self._ehr.resources.calendar())
        page = render_template("ehr/home.html", groups=groups, limit=MAX_MEGABYTES, refusal=refusal)
        return page, 400 if refusal else 200

    def upload(self) -> ResponseReturnValue:
        file = request.files.get("bundle")
        if not file:
            return self.home("Choose a file first.")
        try:
            loaded = self._ehr.upload(file.read(MAX_BYTES + 1))
        except UserError as error:
            return self.home(f"{file.filename} was not loaded: {error}.")
        if loaded.resources:
            patients = counted(len(loaded.patients), "patient")
            flash(f"Loaded {patients}, in {counted(len(loaded.resources), 'resource')}.")
        else:
            say_already_done(f"{quote(file.filename or 'that file')} is already loaded")
        if loaded.strangers:
            left_out = "Resources left out, as their patient is not in the file"
            flash(f"{left_out}: {loaded.strangers:,}.", "error")
        if len(loaded.patients) == 1:
            return back_to_chart(loaded.patients[0])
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
        ehr = self._ehr
        return render_template(
            "ehr/alerts.html",
            alerts=ehr.inbox.newest_first(),
            summary_of=ehr.patient,
            models=ehr.models.values(),
            awaited=ehr.late_results.awaited,
        )

    def calls(self) -> str:
        calls = self._ehr.client.exchanges()
        return render_template(
            "ehr/calls.html", calls=calls, summary_of=self._ehr.patient, most=MOST_EXCHANGES
        )

    def call(self, call_id: str) -> str:
        return render_template("ehr/call.html", call=logged_call(self._ehr, call_id))

    def message(self, call_id: str, side: str) -> ResponseReturnValue:
        exchange = logged_call(self._ehr, call_id)
        return json_reply(exchange.sent if side == "request" else exchange.received)
