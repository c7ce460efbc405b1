"""The answer to a request whose body there is no memory for."""

import logging

from flask import Flask, Response, request
from werkzeug.exceptions import PreconditionFailed, RequestEntityTooLarge, ServiceUnavailable

from cds.advice.cards import unreadable_card
from cds.core.allowance import Busy
from cds.core.limits import TooLarge
from cds.fhir.gathering import Outcome
from cds.models.loader import ALL_MODELS
from cds.runtime import Runtime
from cds.web.metrics import Metrics
from cds.web.replies import error_reply, json_reply

log = logging.getLogger(__name__)


def answer_overloads(app: Flask, runtime: Runtime, metrics: Metrics) -> None:
    settings = runtime.settings

    @app.errorhandler(TooLarge)
    def refuse(error: TooLarge) -> Response:
        log.warning("could not read a request: %s", error)
        cause = f"The request was not read: {error}."
        if request.endpoint != "hooks.patient_view":
            refusal = ServiceUnavailable if isinstance(error, Busy) else RequestEntityTooLarge
            return error_reply(refusal(cause))
        # EHRs show an HTTP error as all clear, so a hook gets a card.
        service = (request.view_args or {})["name"]
        unread = {
            model: [cause]
            for name, model in runtime.site.models.items()
            if service in (name, ALL_MODELS) and name not in settings.silent
        }
        metrics.answered(Outcome(), unread)
        if unread and settings.unreadable == "412":
            return error_reply(PreconditionFailed(cause))
        return json_reply({"cards": [unreadable_card(unread)] if unread else []})
