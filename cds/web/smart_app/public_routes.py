"""The pages that need no EHR: the start page, each model's facts, and the calculator."""

from flask import Blueprint, Response, request
from markupsafe import Markup

from cds.advice.model_page import model_page
from cds.web.smart_app.answer import Answer
from cds.web.smart_app.calculator import calculate
from cds.web.smart_app.pages import Pages


def add_public_routes(blueprint: Blueprint, pages: Pages) -> None:
    runtime = pages.runtime

    @blueprint.get("/")
    def start() -> Response:
        servers = [
            (name, url)
            for name, ehr in runtime.ehrs.by_name.items()
            if runtime.app_url(name)
            for url in ehr.settings.fhir_server
        ]
        return pages.render("start", models=pages.models.values(), servers=servers)

    @blueprint.get("/calculator")
    def calculators() -> Response:
        return pages.render("start", models=pages.models.values(), servers=[])

    # Values come by POST, so that they reach no browser history or proxy log.
    @blueprint.route("/calculator/<name>", methods=["GET", "POST"])
    def calculator(name: str) -> Response:
        model = pages.model(name)
        fields, typed, found, needs = calculate(model, request.form)
        return pages.render(
            "calculator",
            422 if typed.errors else 200,
            model=model,
            fields=fields,
            form=request.form,
            typed=typed,
            needs=needs,
            answer=found and Answer(model, found, typed.entries.values()),
        )

    @blueprint.get("/models/<name>")
    def facts(name: str) -> Response:
        from markdown_it import MarkdownIt  # Not at start-up, which hooks wait for.

        model = pages.model(name)
        html = MarkdownIt("commonmark", {"html": False}).enable("table").render(model_page(model))
        # An EHR's panel has no back button.
        came_from = request.args.get("from", "")
        session_id = came_from if came_from.isalnum() else None
        return pages.render("model", model=model, facts=Markup(html), session_id=session_id)
