"""The demo's ward: a List of its patients, their record numbers and beds, and the page for it."""

from collections import Counter
from collections.abc import Iterator
from datetime import date
from urllib.parse import urlencode

from flask import Blueprint, redirect, render_template, request
from flask.typing import ResponseReturnValue

from cds.demo.authorization import Access, SmartServer
from cds.demo.protection import current_user, protect_pages
from cds.demo.resource_store import address, owner
from cds.fhir.stories import Json, coded

WARD_LIST = "demo-ward"
_HL7 = "http://terminology.hl7.org/CodeSystem"
_RECORD_NUMBER = {"type": coded((f"{_HL7}/v2-0203", "MR")), "system": "urn:riskhooks:demo:mrn"}
_FIRST_NUMBER = 4_100_201


def on_the_ward(resources: list[Json], today: date) -> list[Json]:
    """Returns the resources with a List of the patients, who each gain a number and a place.

    Those with an open stay get a bed. The others have come to the day unit.
    """
    patients = [address(r) for r in resources if r["resourceType"] == "Patient"]
    stays = [r for r in resources if r["resourceType"] == "Encounter"]
    admitted = {owner(stay) for stay in stays if stay["status"] == "in-progress"}
    visits = [_day_visit(patient, today) for patient in patients if patient not in admitted]
    listed = {
        "resourceType": "List",
        "id": WARD_LIST,
        "status": "current",
        "mode": "working",
        "title": "Demo ward",
        "entry": [{"item": {"reference": patient}} for patient in patients],
    }
    return [*_numbered([*resources, *visits]), listed]


def _day_visit(patient: str, today: date) -> Json:
    return {
        "resourceType": "Encounter",
        "id": f"{patient.removeprefix('Patient/')}-visit",
        "status": "in-progress",
        "class": {"system": f"{_HL7}/v3-ActCode", "code": "AMB"},
        "type": [{"text": "Day unit visit"}],
        "subject": {"reference": patient},
        "period": {"start": today.isoformat()},
    }


def _numbered(resources: list[Json]) -> Iterator[Json]:
    given: Counter[str] = Counter()
    for resource in resources:
        if resource["resourceType"] == "Patient":
            number = _RECORD_NUMBER | {"value": str(_FIRST_NUMBER + given["number"])}
            given["number"] += 1
            yield resource | {"identifier": [*resource.get("identifier", ()), number]}
        elif resource["resourceType"] == "Encounter" and resource["status"] == "in-progress":
            place = "Day unit, chair" if resource["class"]["code"] == "AMB" else "Ward 4, bed"
            given[place] += 1
            location = {"location": {"display": f"{place} {given[place]}"}, "status": "active"}
            yield resource | {"location": [location]}
        else:
            yield resource


def ward_blueprint(base: str, server: SmartServer) -> Blueprint:
    """The page that launches the app with no patient, in a frame or, with `?tab`, by itself."""
    blueprint = Blueprint("mock_ward", __name__)
    protect_pages(blueprint, base)

    @blueprint.get("/ehr/ward")
    def ward() -> ResponseReturnValue:
        launch = server.launches.add(Access(current_user()))
        query = urlencode({"list": WARD_LIST, "iss": server.issuer, "launch": launch})
        url = f"{base}/app/ward/launch?{query}"
        return redirect(url) if "tab" in request.args else render_template("ehr/ward.html", url=url)

    return blueprint
