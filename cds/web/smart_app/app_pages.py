"""Renders the app's pages, and serves the public ones, which need no EHR and no sign-in."""

from collections.abc import Iterator
from datetime import datetime
from urllib.parse import urlsplit

from flask import Blueprint, Response, current_app, g, redirect, render_template, request
from markupsafe import Markup
from werkzeug import Response as Redirect
from werkzeug.exceptions import NotFound

from cds.advice import wording
from cds.advice.model_page import DISCLAIMER, model_page
from cds.advice.plain_words import kinds_of, without_addresses
from cds.advice.proposal_wording import consequence
from cds.chart.dates import readable
from cds.models.model import Model
from cds.models.phrases import on_days, written_unit
from cds.runtime import Runtime
from cds.store import sessions
from cds.web.smart_app.answer import Answer
from cds.web.smart_app.app_session import set_ticket_cookie
from cds.web.smart_app.banner import Banner
from cds.web.smart_app.calculator import calculate, diagnosing_inputs
from cds.web.smart_app.form_view import FormView, calculator_sections, patient_sections
from cds.web.smart_app.recent_replies import RecentReplies
from cds.web.smart_app.typed_numbers import SIGNS


class AppPages:
    """What every page needs: the models that may be shown, our own path, and the templates."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        settings = runtime.settings
        self.models = {n: m for n, m in runtime.site.models.items() if n not in settings.silent}
        self.root = f"{urlsplit(settings.public_url or '').path}/app"
        """The app's path as the browser sees it, including any prefix that a proxy adds."""
        self.recent_replies = RecentReplies()

    def model(self, name: str) -> Model:
        if name not in self.models:
            raise NotFound("There is no such model.")
        return self.models[name]

    def render(self, template: str, status: int = 200, **context: object) -> Response:
        return Response(
            render_template(f"app/{template}.html", **self._shared(), **context), status
        )

    def describe(self, model: Model, banner: Banner | None = None) -> Response:
        """Renders the model's own page."""
        from markdown_it import MarkdownIt  # Imported here to keep the service's start quick.

        html = MarkdownIt("commonmark", {"html": False}).enable("table").render(model_page(model))
        # A wide table scrolls sideways, which a keyboard can do only if its box takes the focus.
        html = html.replace("<table>", '<div class="sideways" tabindex="0"><table>')
        html = html.replace("</table>", "</table></div>")
        return self.render("model", model=model, about=Markup(html), banner=banner)

    def stream(self, template: str, **context: object) -> Iterator[str]:
        """Renders a page piece by piece. It outlasts the request, and so cannot use that."""
        page = current_app.jinja_env.get_template(f"app/{template}.html")
        return page.generate(**self._shared(), **context)

    def _shared(self) -> dict[str, object]:
        return {
            "root": self.root,
            "ward_url": g.get("ward_url"),
            "standalone_server": g.get("standalone_server"),
            "disclaimer": DISCLAIMER,
            "wording": wording,
            "consequence": consequence,
            "readable": readable,
            "moment": self.moment,
            "kinds_of": kinds_of,
            "without_addresses": without_addresses,
            "on_days": on_days,
            "written_unit": written_unit,
            "signs": SIGNS,
            "form_view": FormView,
            "patient_sections": patient_sections,
        }

    def enter(self, kind: str, session: object, seconds: float, model: object = None) -> Redirect:
        """Stores a new session, and sends the browser to its page with the key that opens it."""
        ticket = sessions.begin(self.runtime.store, session, seconds)
        path = f"{self.root}/{kind}/{ticket.id}"
        is_model = isinstance(model, str) and model in self.models
        response = redirect(f"{path}?model={model}" if is_model else path, 303)
        set_ticket_cookie(response, ticket, path, seconds, self.runtime.settings.public_url or "")
        return response

    def moment(self, timestamp: float) -> str:
        """Words a Unix time in the site's zone, such as `5 May 2026, 14:30 CDT`."""
        zone = self.runtime.settings.timezone
        time = datetime.fromtimestamp(timestamp, zone).astimezone(zone)
        return f"{readable(time.date().isoformat())}, {time:%H:%M %Z}"


class PublicRoutes:
    def __init__(self, pages: AppPages) -> None:
        self._pages = pages

    def add_to(self, blueprint: Blueprint) -> None:
        blueprint.get("/")(self.start)
        blueprint.get("/calculator")(self.calculators)
        # Values come by POST, so that they reach no browser history or proxy log.
        blueprint.route("/calculator/<name>", methods=["GET", "POST"])(self.calculator)
        blueprint.get("/models/<name>")(self.about_model)

    def start(self) -> Response:
        runtime = self._pages.runtime
        servers = [
            (name, url)
            for name, ehr in runtime.ehrs.by_name.items()
            if runtime.app_url(name)
            for url in ehr.settings.fhir_server
        ]
        return self._pages.render("start", models=self._pages.models.values(), servers=servers)

    def calculators(self) -> Response:
        return self._pages.render("start", models=self._pages.models.values(), servers=[])

    def calculator(self, name: str) -> Response:
        model = self._pages.model(name)
        fields, typed, found, needs = calculate(model, request.form)
        sections = calculator_sections(model, fields, diagnosing_inputs(model))
        return self._pages.render(
            "calculator",
            422 if typed.errors else 200,
            model=model,
            view=FormView(sections, request.form),
            form=request.form,
            typed=typed,
            needs=needs,
            answer=Answer(model, found, typed.entries.values()) if found else None,
        )

    def about_model(self, name: str) -> Response:
        return self._pages.describe(self._pages.model(name))
