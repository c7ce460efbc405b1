"""What every stand-in shares: a loopback server, a table of resources, and FHIR's own rules."""

import json
import re
import threading
from copy import deepcopy
from http import HTTPStatus
from uuid import NAMESPACE_URL, uuid4, uuid5

from werkzeug import Request, Response
from werkzeug.exceptions import abort
from werkzeug.serving import WSGIRequestHandler, make_server

from tests.support.tokens import Issuer

LOINC, SNOMED = "http://loinc.org", "http://snomed.info/sct"
STATED = "urn:riskhooks:input"
"""The acceptance cases' system for inputs with no standard code. A hospital has its own."""
GROUP = "covered"
"""The id of the Group, and of the List, that holds every patient."""


def answer(body=None, status=200, headers=None, content_type="application/fhir+json"):
    text = "" if body is None else json.dumps(body)
    return Response(text, status, headers, content_type=content_type)


def plain_json(body, status=200):
    return answer(body, status, content_type="application/json")


def ndjson(resources):
    lines = "".join(json.dumps(resource) + "\n" for resource in resources)
    return Response(lines, content_type="application/fhir+ndjson")


def html_error(status):
    """From the web server in front, which knows nothing of FHIR."""
    page = f"<html><body><h1>{status} {HTTPStatus(status).phrase}</h1></body></html>"
    return Response(page, status, content_type="text/html")


def outcome(*issues):
    return {"resourceType": "OperationOutcome", "issue": list(issues)}


def coded(system, code, text=None):
    named = {"display": text} if text else {}
    return {"coding": [{"system": system, "code": code, **named}]} | (
        {"text": text} if text else {}
    )


def condition_category(code):
    return coded("http://terminology.hl7.org/CodeSystem/condition-category", code)


def mark_in_error(resource):
    """As FHIR R4 has it: a Condition says so in verificationStatus, and loses clinicalStatus."""
    if resource["resourceType"] == "Condition":
        resource.pop("clinicalStatus", None)
        system = "http://terminology.hl7.org/CodeSystem/condition-ver-status"
        resource["verificationStatus"] = coded(system, "entered-in-error")
    else:
        resource["status"] = "entered-in-error"


def patient_of(resource):
    if resource["resourceType"] == "Patient":
        return resource["id"]
    reference = resource.get("subject") or resource.get("patient") or {}
    return reference.get("reference", "").removeprefix("Patient/")


def codings(concepts):
    listed = concepts if isinstance(concepts, list) else [concepts or {}]
    return [coding for concept in listed for coding in concept.get("coding", ())]


def tokens(parameter):
    """The alternatives in a token parameter, as (system, code). The system is None if unstated."""
    for token in re.split(r"(?<!\\),", parameter):
        *system, code = (re.sub(r"\\(.)", r"\1", part) for part in re.split(r"(?<!\\)\|", token))
        yield (system[0] if system else None), code


def has_token(held, parameter, field="code"):
    return any(
        one.get(field) == code and system in (None, one.get("system", ""))
        for system, code in tokens(parameter)
        for one in held
    )


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class Loopback:
    """Serves `respond` on a free port."""

    def __init__(self):
        self.seen = []
        self._server = make_server("127.0.0.1", 0, self._serve, True, request_handler=_Quiet)
        self.origin = f"http://127.0.0.1:{self._server.port}"
        self._one_at_a_time = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, environ, start_response):
        @Request.application
        def application(request):
            request.get_data()
            with self._one_at_a_time:
                self.seen.append(request)
                return self.respond(request)

        return application(environ, start_response)

    def respond(self, request):
        raise NotImplementedError


class StandIn(Loopback):
    """A FHIR server. A subclass says how its system differs from the specification."""

    name = base_path = NotImplemented
    maker = {}
    """How the CapabilityStatement names the system."""
    exports = {}
    """For each resource type that has one, its bulk export operation."""
    interactions = {}
    """For each resource type, what the CapabilityStatement lists."""
    parameters = {}
    """For each resource type, the search parameters that it lists."""
    mapping = ""
    """Rows of a mapping file for the local codes that `store` has made up."""

    def __init__(self):
        super().__init__()
        self.url = self.origin + self.base_path
        self.resources, self.deleted = {}, set()
        self.largest_page = None
        """Set it to make even a short record take several pages."""
        self.hook_keys = Issuer(self.origin, "ES384")

    # What the hospital's staff do. They name a resource by the id that it was given to us under.

    def id_of(self, name):
        return str(uuid5(NAMESPACE_URL, name))

    def chart(self, resources):
        for resource in map(deepcopy, resources):
            resource["id"] = self.id_of(resource["id"])
            if "subject" in resource:
                resource["subject"] = {"reference": f"Patient/{self.id_of(patient_of(resource))}"}
            self.store(resource)

    def store(self, resource):
        """Keeps a plain FHIR resource in the shape in which this system would give it out."""
        self.put(resource)

    def retract(self, name):
        """Takes back what was charted by mistake."""
        raise NotImplementedError

    def correct(self, name, value):
        """Changes a result's number."""
        result = self.named(name)
        result["valueQuantity"]["value"] = value
        self.put(result | {"status": "corrected"})

    def named(self, name):
        return self.resources[self.id_of(name)]

    def put(self, resource):
        version = int(self.resources.get(resource["id"], {}).get("meta", {}).get("versionId", 0))
        stamp = {"versionId": str(version + 1), "lastUpdated": "2026-06-15T00:00:00.000Z"}
        self.resources[resource["id"]] = resource | {"meta": resource.get("meta", {}) | stamp}
        return self.resources[resource["id"]]

    def delete(self, name):
        self.deleted.add(self.resources.pop(self.id_of(name))["id"])

    def all(self, kind):
        return [r for r in self.resources.values() if r["resourceType"] == kind]

    def use_local_code(self, observation, system):
        for coding in codings(observation["code"]):
            if coding["system"] == STATED:
                concept, code = coding["code"], str(uuid5(NAMESPACE_URL, coding["code"]).time_low)
                coding.update(system=system, code=code)
                if (row := f"{concept},{system},{code}\n") not in self.mapping:
                    self.mapping += row

    def roster(self, kind):
        patients = [{"reference": f"Patient/{patient['id']}"} for patient in self.all("Patient")]
        if kind == "List":
            held = {"status": "current", "mode": "working"}
            held["entry"] = [{"item": patient} for patient in patients]
        else:
            held = {"type": "person", "actual": True}
            held["member"] = [{"entity": patient} for patient in patients]
        return {"resourceType": kind, "id": GROUP, **held}

    # The CDS client. By default it is one that the site has added, and follows CDS Hooks 2.0.

    def hook_call(self, patient, user="Practitioner/u1"):
        context = {"userId": user, "patientId": self.id_of(patient)}
        call = {"hook": "patient-view", "hookInstance": str(uuid4()), "fhirServer": self.url}
        return call | {"context": context}

    def hook_headers(self, url):
        return {"Authorization": f"Bearer {self.hook_keys.token('', aud=url)}"}

    # HTTP

    def respond(self, request):
        if request.path == "/jwks":
            return plain_json({"keys": [self.hook_keys.jwk()]})
        if not (request.path + "/").startswith(self.base_path + "/"):
            return self.beside_fhir(request)
        path = request.path.removeprefix(self.base_path).strip("/")
        if path == "metadata":
            return answer(self.capability_statement())
        if path == ".well-known/smart-configuration":
            return self.smart_configuration()
        return self.fhir(request, *path.split("/"))

    def beside_fhir(self, request):
        return html_error(404)

    def smart_configuration(self):
        raise NotImplementedError

    def fhir(self, request, kind, *rest):
        raise NotImplementedError

    def capability_statement(self):
        types = [
            {
                "type": kind,
                "interaction": [{"code": code} for code in interactions.split()],
                "searchParam": [{"name": name} for name in self.parameters.get(kind, "").split()],
                "operation": [self.exports[kind]] if kind in self.exports else [],
            }
            for kind, interactions in self.interactions.items()
        ]
        return {
            "resourceType": "CapabilityStatement",
            "status": "active",
            "kind": "instance",
            **self.maker,
            "fhirVersion": "4.0.1",
            "format": ["json"],
            "rest": [{"mode": "server", "resource": [_without_empty(t) for t in types]}],
        }

    def allows(self, kind, interaction):
        return interaction in self.interactions.get(kind, "").split()

    def read(self, kind, resource_id, missing):
        resource = self.resources.get(resource_id)
        if not resource or resource["resourceType"] != kind:
            abort(missing)
        version = resource.get("meta", {}).get("versionId")
        return answer(resource, headers={"ETag": f'W/"{version}"'} if version else {})

    def matches(self, kind, query):
        """Those that fit every parameter in `query`, by FHIR's definition of it."""
        return [
            resource
            for resource in self.all(kind)
            if all(self.fits(resource, name, value) for name, value in query.items())
        ]

    def fits(self, resource, name, value):
        match name:
            case "patient" | "subject":
                return patient_of(resource) == value.removeprefix("Patient/")
            case "_id":
                return resource["id"] in value.split(",")
            case "code" | "category":
                return has_token(codings(resource.get(name)), value)
            case "identifier":
                return has_token(resource.get(name, ()), value, "value")
            case "status" | "intent":
                return resource.get(name) in value.split(",")
            case "link":
                others = [link["other"]["reference"] for link in resource.get("link", ())]
                return f"Patient/{value.removeprefix('Patient/')}" in others
            case "_count":
                return True
        raise NotImplementedError(f"the stand-in does not model the search parameter {name}")

    def page_size(self, query, default, most):
        return min(int(query.get("_count", default)), most, self.largest_page or most)

    def searchset(self, request, found, next_url=None, **fields):
        links = {"self": request.url, "next": next_url}
        bundle = {"resourceType": "Bundle", "type": "searchset", **fields}
        bundle["link"] = [{"relation": name, "url": url} for name, url in links.items() if url]
        bundle["entry"] = [
            {"fullUrl": f"{self.url}/{r['resourceType']}/{r['id']}", "resource": r} for r in found
        ]
        return _without_empty(bundle)


def interaction(request, rest):
    """FHIR's name for what a request to a type's endpoint asks."""
    names = {("GET", 0): "search-type", ("GET", 1): "read", ("POST", 0): "create"}
    names |= {("PUT", 1): "update", ("DELETE", 1): "delete"}
    return names.get((request.method, len(rest)))


def export_operation(level):
    definition = f"http://hl7.org/fhir/uv/bulkdata/OperationDefinition/{level}-export"
    return {"name": "export", "definition": definition}


def _without_empty(fields):
    return {name: value for name, value in fields.items() if value != []}
