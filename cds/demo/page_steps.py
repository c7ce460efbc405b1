"""Steps that several of the mock EHR's pages take."""

from urllib.parse import urlencode

from flask import flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import NotFound

from cds.demo.authorization import Access
from cds.demo.cds_client import Exchange
from cds.demo.missing_cards import possible_causes
from cds.demo.mock_ehr import MockEhr
from cds.demo.patient_summaries import PatientSummary
from cds.demo.protection import current_user
from cds.fhir.stories import Json


def known_patient(ehr: MockEhr, patient_id: str | None) -> PatientSummary:
    if patient := ehr.patient(patient_id):
        return patient
    raise NotFound("There is no such patient. A reset or restart removes uploaded ones.")


def logged_call(ehr: MockEhr, call_id: str) -> Exchange:
    for exchange in ehr.client.exchanges():
        if exchange.id == call_id:
            return exchange
    raise NotFound("That call is no longer kept. Open the chart again.")


def back_to_chart(patient_id: str | None) -> ResponseReturnValue:
    return redirect(url_for(".chart", patient_id=patient_id), 303)


def say_already_done(what: object) -> None:
    flash(f"Not done twice: {what}.", "neutral")


def launch_app(
    ehr: MockEhr, patient_id: str | None, launch_url: str, app_context: str | None
) -> ResponseReturnValue:
    """Launches the SMART app in a frame or, with `?tab`, by itself."""
    patient, server = known_patient(ehr, patient_id), ehr.authorization
    access = Access(current_user(), patient.id, app_context=app_context)
    query = urlencode({"iss": server.issuer, "launch": server.launches.add(access)})
    if "tab" in request.args:
        return redirect(f"{launch_url}?{query}")
    return render_template("ehr/app.html", patient=patient, url=f"{launch_url}?{query}")


def absent_cards(ehr: MockEhr, hook: Exchange | None, only_model: str | None = None) -> Json:
    """Returns what `cards.html` needs in order to say why a call's answer lacks a card."""
    if hook is None:
        return {}
    hidden, causes = ehr.overrides.hiding(hook), None
    if only_model:
        hidden = [sent for sent in hidden if only_model in sent.models()]
    if not hook.received["cards"]:
        models = [model for model in ehr.models.values() if only_model in (None, model.id)]
        record, calendar = ehr.resources.of_patient(str(hook.patient)), ehr.resources.calendar()
        causes = possible_causes(models, ehr.card_limits, current_user(), record, calendar)
    return {"hidden": hidden, "causes": causes}
