"""Just enough of a FHIR server for the mock EHR: read, search, create and update."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime

import msgspec
from flask import Blueprint, Response, g, request
from werkzeug.datastructures import MultiDict, WWWAuthenticate
from werkzeug.exceptions import (
    BadRequest,
    Forbidden,
    HTTPException,
    NotFound,
    Unauthorized,
    UnsupportedMediaType,
)

from cds.demo.date_parameters import matches_dates
from cds.demo.resource_store import ResourceStore, address, dig, each, owner
from cds.fhir.stories import Json
from cds.web.bodies import request_body

FHIR_ID = re.compile(r"[A-Za-z0-9.-]{1,64}")
_COMPARISONS = {"gt": operator.gt, "ge": operator.ge, "lt": operator.lt, "le": operator.le}
_ISSUES = {401: "login", 403: "forbidden", 404: "not-found", 415: "not-supported"}


def search(
    resources: Iterable[Json],
    resource_type: str,
    query: Mapping[str, str],
    system_uri: Callable[[str], str] = str,
) -> Json:
    """Returns a searchset Bundle of the resources that match `query`.

    It knows the parameters `patient`, `code`, `status` and `_id`, which each take a list, `link`,
    `_summary=count` and those in `date_parameters.py`. A `MultiDict` can give a date twice.
    `system_uri` gives the standard name of a code system that a resource spells another way.
    """
    subjects = {f"Patient/{x.rpartition('/')[2]}" for x in query.get("patient", "").split(",")}
    ids = query.get("_id", "").split(",")
    statuses, repeated = query.get("status", "").split(","), MultiDict(query)
    # Codes are separated by commas, and a backslash escapes a comma within one.
    codes = {re.sub(r"\\(.)", r"\1", x) for x in re.split(r"(?<!\\),", query.get("code", ""))}

    def is_wanted(coding: Json) -> bool:
        system, code = system_uri(str(coding.get("system", ""))), str(coding.get("code")).strip()
        return not codes.isdisjoint((f"{system}|{code}", code, f"{system}|"))

    def matches(resource: Json) -> bool:
        return (
            resource["resourceType"] == resource_type
            and ("patient" not in query or owner(resource) in subjects)
            and ("link" not in query or query["link"] in map(_linked, each(resource, "link")))
            and ("_id" not in query or resource.get("id") in ids)
            and ("status" not in query or resource.get("status") in statuses)
            and ("code" not in query or any(map(is_wanted, each(resource.get("code"), "coding"))))
            and matches_dates(resource, repeated)
        )

    entries = [{"resource": resource} for resource in resources if matches(resource)]
    bundle = {"resourceType": "Bundle", "type": "searchset", "total": len(entries)}
    return bundle | {"entry": entries} if entries and query.get("_summary") != "count" else bundle


def _linked(link: Json) -> object:
    return dig(link, "other", "reference")


def _updated(resources: Iterable[Json], condition: str) -> list[Json]:
    """Filters by one `_lastUpdated` condition, such as `ge2026-05-05T10:00:00Z`."""
    try:
        compare, moment = _COMPARISONS[condition[:2]], datetime.fromisoformat(condition[2:])
    except (KeyError, ValueError):
        raise BadRequest("_lastUpdated takes gt, ge, lt or le, and then a time.") from None
    moment = moment.astimezone()
    return [
        r for r in resources if compare(datetime.fromisoformat(r["meta"]["lastUpdated"]), moment)
    ]


def _reply(content: Json, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, content_type="application/fhir+json")


def _operation_outcome(error: HTTPException) -> Response:
    status = error.code or 500
    issue = {"severity": "error", "code": _ISSUES.get(status, "invalid")}
    issues = [issue | {"diagnostics": error.description}]
    reply = _reply({"resourceType": "OperationOutcome", "issue": issues}, status)
    reply.headers.extend((k, v) for k, v in error.get_headers() if k != "Content-Type")
    return reply


def _sent(resource_type: str) -> Json:
    # A browser lets another site send JSON only if CORS allows it, so this also stops CSRF.
    if not request.is_json:
        raise UnsupportedMediaType("Send the resource as application/fhir+json.")
    try:
        resource = msgspec.json.decode(request_body(), type=Json)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadRequest(f"The body is not a JSON object: {error}") from None
    if resource.get("resourceType") != resource_type:
        raise BadRequest(f"The body's resourceType is not {resource_type}.")
    return resource


def _permit(resource_type: str, interaction: str, *patients: str | None) -> None:
    """A caller with no token may do anything. One with a token may do only what it allows."""
    if g.access is None:
        return
    if not g.access.allows(resource_type, interaction):
        raise Forbidden("The token's scopes do not cover this.")
    if g.access.allows(resource_type, interaction, "user"):
        return  # The mock's users may see every patient.
    if resource_type == "List" or set(patients) - {None, f"Patient/{g.access.patient}"}:
        raise Forbidden("The token is for another patient.")


def _written(stored: Json, status: int) -> Response:
    reply, version = _reply(stored, status), stored["meta"]["versionId"]
    reply.location = f"{request.host_url}fhir/{address(stored)}/_history/{version}"
    reply.set_etag(version, weak=True)
    return reply


class MockFhirServer:
    """`access_of` returns what a bearer token allows, or None if the token is unknown."""

    def __init__(
        self,
        resources: ResourceStore,
        access_of: Callable[[str], object],
        system_uri: Callable[[str], str],
    ) -> None:
        self._resources, self._access_of, self._system_uri = resources, access_of, system_uri

    def blueprint(self) -> Blueprint:
        blueprint = Blueprint("mock_fhir", __name__, url_prefix="/fhir")
        blueprint.register_error_handler(HTTPException, _operation_outcome)
        blueprint.before_request(self.identify)
        blueprint.get("/<resource_type>")(self.searchset)
        blueprint.get("/<resource_type>/<resource_id>")(self.read)
        blueprint.post("/<resource_type>")(self.create)
        blueprint.put("/<resource_type>/<resource_id>")(self.update)
        return blueprint

    def identify(self) -> None:
        sent = request.authorization
        g.access = self._access_of(sent.token or "") if sent else None
        if sent and g.access is None:
            challenge = WWWAuthenticate("Bearer")
            raise Unauthorized("The token is unknown or has expired.", www_authenticate=challenge)

    def searchset(self, resource_type: str) -> Response:
        resources = self._resources.all()
        for condition in request.args.getlist("_lastUpdated"):
            resources = _updated(resources, condition)
        found = search(resources, resource_type, request.args, self._system_uri)
        _permit(resource_type, "s", *(owner(match["resource"]) for match in each(found, "entry")))
        return _reply(found)

    def read(self, resource_type: str, resource_id: str) -> Response:
        resource = self._resources.get(f"{resource_type}/{resource_id}")
        if resource is None:
            raise NotFound("There is no such resource.")
        is_own_user = g.access and address(resource) == f"Practitioner/{g.access.user}"
        if not is_own_user:
            _permit(resource_type, "r", owner(resource))
        return _reply(resource)

    def create(self, resource_type: str) -> Response:
        resource = _sent(resource_type)
        # The server chooses the id, so a new Patient is never the token's own patient.
        _permit(resource_type, "c", owner(resource | {"id": None}))
        return _written(self._resources.create(resource), 201)

    def update(self, resource_type: str, resource_id: str) -> Response:
        resource = _sent(resource_type)
        if resource.get("id") != resource_id or not FHIR_ID.fullmatch(resource_id):
            raise BadRequest("The body's id must be a FHIR id, and the same as the URL's.")
        previous = self._resources.get(address(resource))
        _permit(resource_type, "u", owner(resource), owner(previous or resource))
        (stored,) = self._resources.put(resource)
        return _written(stored, 200 if previous else 201)
