"""Oracle Health Millennium, formerly Cerner.

Sources, as the comments name them:
- A page's name: that page of cerner/fhir.cerner.com, May 2024, under `content/`.
- Sandbox: its CapabilityStatement and answers of April 2026, kept in mock-health/the-map.
"""

import re
import zlib
from uuid import uuid4

from werkzeug import Response
from werkzeug.exceptions import abort

from tests.systems.oauth import AuthorizationServer
from tests.systems.server import (
    GROUP,
    LOINC,
    SNOMED,
    Loopback,
    StandIn,
    answer,
    coded,
    codings,
    condition_category,
    html_error,
    interaction,
    mark_in_error,
    ndjson,
    outcome,
    patient_of,
    plain_json,
)

TENANT = "ec2458f2-1e24-41c8-b71b-0e701af7583d"
EVENT_CODES = f"https://fhir.cerner.com/{TENANT}/codeSet/72"
ERROR = coded("http://terminology.hl7.org/CodeSystem/data-absent-reason", "error", "Error")
# Sandbox: Condition and Procedure have neither `code` nor `_count`.
PARAMETERS = {
    "Patient": "_id identifier _count",
    "Condition": "_id patient subject category clinical-status encounter",
    "Procedure": "_id patient subject date",
    "Observation": "_id patient subject category code date _count",
    "Encounter": "_id patient subject status date identifier _count",
    "ServiceRequest": "_id patient subject code _count",
    "MedicationRequest": "_id patient intent status _count",
    "MedicationAdministration": "_id patient status effective-time _count",
    "RelatedPerson": "_id identifier patient -relationship-level",
    "Specimen": "_id",
    "DiagnosticReport": "_id patient category code date _count",
    "DocumentReference": "_id patient type category date _count",
    "Binary": "",
}
# observation.md, and Sandbox. Types that are not here come in one page.
PAGES = {
    "Observation": 50,
    "Encounter": 10,
    "MedicationRequest": 25,
    "DiagnosticReport": 10,
    "DocumentReference": 10,
}
# group-export.md: those of its types that we read.
EXPORTED = ("Patient", "Condition", "Encounter", "MedicationRequest", "Observation", "Procedure")


def error(status, code, text):
    """Sandbox: the reason is in `details.text`."""
    return answer(outcome({"severity": "error", "code": code, "details": {"text": text}}), status)


class _Authorization(AuthorizationServer):
    def granted(self, scopes):
        # authorization.md: no wildcards, and the server may leave scopes out. Sandbox: a client
        # that is registered for SMART 2 gets no `.read` scope, and invalid_scope if none is left.
        resource_scope = re.compile(rf"(patient|user|system)/({'|'.join(PARAMETERS)})\.c?r?u?s?")
        others = ("launch", "openid", "fhirUser", "online_access", "offline_access")
        return [scope for scope in scopes if scope in others or resource_scope.fullmatch(scope)]


class _FileStore(Loopback):
    """group-export.md: a signed link on another host, which must not be sent the token."""

    def __init__(self):
        super().__init__()
        self.files = {}

    def respond(self, request):
        if "Authorization" in request.headers:
            return html_error(400)
        return ndjson(self.files[request.path.strip("/")])


class Oracle(StandIn):
    name, base_path = "oracle", f"/r4/{TENANT}"
    maker = {"publisher": "Oracle Health"}
    exports = {"Group": {"name": "export", "definition": "OperationDefinition/group-export"}}
    # Sandbox: no Medication, Substance, List, Flag, RiskAssessment or Subscription.
    # capability-statement.md: Group is there for $export alone.
    interactions = dict.fromkeys(PARAMETERS, "read search-type") | {
        "Observation": "read search-type create update",
        "Group": "",
    }
    parameters = PARAMETERS

    def __init__(self):
        super().__init__()
        # openid-connect.md, authorization.md: the addresses, and 570 seconds.
        profile = f"/tenants/{TENANT}/protocols/oauth2/profiles/smart-v1"
        self.oauth = _Authorization(
            self.origin,
            issuer=f"/tenants/{TENANT}/oidc/idsps/{TENANT}/",
            authorize=f"{profile}/personas/provider/authorize",
            token=f"{profile}/token",
            keys="/jwk",
            audience=self.url,
            lifetime=570,
            user=f"{self.url}/Practitioner/12742069",
        )
        self.file_store = _FileStore()
        self._later_pages, self._job, self._polls = {}, None, 0

    def __enter__(self):
        self.file_store.__enter__()
        return super().__enter__()

    def __exit__(self, *details):
        self.file_store.__exit__(*details)
        super().__exit__(*details)

    def id_of(self, name):
        return str(zlib.crc32(name.encode()))

    def store(self, resource):
        match resource["resourceType"]:
            case "Observation":
                # observation.md: the hospital's own code comes before LOINC.
                self.use_local_code(resource, EVENT_CODES)
                listed = resource["code"]["coding"]
                if listed[0]["system"] != EVENT_CODES:
                    own = {"system": EVENT_CODES, "code": self.id_of(listed[0]["code"])}
                    listed.insert(0, own | {"userSelected": True})
            case "Condition":
                # condition.md: a problem's onset has no time.
                resource["category"] = [condition_category("problem-list-item")]
                resource["recordedDate"] = resource["onsetDateTime"]
                resource["onsetDateTime"] = resource["onsetDateTime"][:10]
            case "Encounter":
                # encounter.md: a v2 class, where the hospital has mapped no v3 code.
                system = "http://terminology.hl7.org/CodeSystem/v2-0004"
                resource["class"] = {"system": system, "code": "I"}
        self.put(resource)

    def retract(self, name):
        """As in each type's example of "Entered in Error Status"."""
        resource = self.named(name)
        mark_in_error(resource)
        if resource["resourceType"] == "Observation":
            resource = {k: v for k, v in resource.items() if not k.startswith("value")}
            resource |= {"status": "entered-in-error ", "dataAbsentReason": ERROR}  # With a space.
        elif resource["resourceType"] == "Procedure":
            resource = {k: resource[k] for k in ("resourceType", "id", "status", "subject")}
            resource["code"] = ERROR
        self.put(resource)

    def hook_call(self, patient):
        # Unverified: CDS Hooks is described only in a draft of 2021, pull request 707.
        scopes = [f"patient/{kind}.rs" for kind in PARAMETERS]
        token = self.oauth.issue(scopes, self.id_of(patient)) | {"subject": "riskhooks"}
        return super().hook_call(patient) | {"fhirAuthorization": token}

    def smart_configuration(self):
        # capability-statement.md: there is no `issuer`. the-map: all hospitals list v1 and v2.
        capabilities = ["launch-ehr", "launch-standalone", "client-public", "sso-openid-connect"]
        capabilities += ["client-confidential-symmetric", "client-confidential-asymmetric"]
        capabilities += ["permission-online", "permission-offline"]
        capabilities += ["permission-v1", "permission-v2"]
        published = {"jwks_uri": self.oauth.keys_url, "capabilities": capabilities}
        published["scopes_supported"] = ["launch", "openid", "fhirUser", "online_access"] + [
            f"{level}/{kind}.read" for level in ("patient", "system") for kind in PARAMETERS
        ]
        return plain_json(self.oauth.endpoints() | published)

    def beside_fhir(self, request):
        return self.oauth.respond(request) or html_error(404)

    def fhir(self, request, kind, *rest):
        # r4.md, "Client Errors": 401, 403, 404 and 406.
        if not re.search(r"json|\*/\*", request.headers.get("Accept", "")):
            return Response("", 406)
        grant = self.oauth.grant_for(request) or abort(error(401, "login", "Unauthorized"))
        if kind == "bulk-export":
            return self._export_job(request, *rest)
        if (kind, *rest) == ("Group", GROUP, "$export"):
            return self._start_export(request, grant)
        asked = interaction(request, rest)
        if not self.allows(kind, asked) or "$export" in rest:
            return error(404, "not-found", "Not Found")
        if not _permits(grant, kind, asked):
            return error(403, "forbidden", "insufficient_scope")
        if asked == "search-type":
            return self._search(request, kind, grant)
        if asked == "read":
            return self.read(kind, *rest, error(404, "not-found", "Resource not found"))
        return self._write(request, *rest)

    def _search(self, request, kind, grant):
        if context := request.args.get("-pageContext"):
            return self._page(request, *self._later_pages[context])
        # Sandbox: a missing parameter is named. Unverified: that an unknown one is passed over.
        query = {k: v for k, v in request.args.items() if k in PARAMETERS[kind].split()}
        needed = ["_id", "identifier"] if kind == "Patient" else ["_id", "patient", "subject"]
        if query.keys().isdisjoint(needed):
            return error(400, "invalid", f"at least one of {', '.join(needed)} must be provided")
        # Each type's page: `_id` goes alone. related-person.md: `patient` does not.
        if "_id" in query and len(query) > 1:
            return error(400, "invalid", "_id may not be provided with other parameters")
        if kind == "RelatedPerson" and not (query.pop("-relationship-level", 0) or "_id" in query):
            return error(400, "invalid", "-relationship-level is required")
        found = self.matches(kind, query)
        if grant.patient and any(patient_of(resource) != grant.patient for resource in found):
            return error(403, "forbidden", "The patient is not the one in context")
        # observation.md: newest first, and 200 at most. Unverified: that more is cut, not refused.
        found.sort(key=lambda resource: resource.get("effectiveDateTime", ""), reverse=True)
        size = self.page_size(query, PAGES[kind], 200) if kind in PAGES else len(found)
        return self._page(request, found, size, request.args.get("patient"))

    def _page(self, request, found, size, patient):
        # Sandbox: there is no `total`.
        context = uuid4().hex
        self._later_pages[context] = found[size:], size, patient
        link = f"{request.base_url}?patient={patient}&-pageContext={context}&-pageDirection=NEXT"
        return answer(self.searchset(request, found[:size], link if found[size:] else None))

    def _write(self, request, resource_id=None):
        """observation.md, "Create" and "Update", and their tables of fields."""
        sent = request.get_json(force=True)
        current = self.resources.get(resource_id)
        if resource_id and not current:
            return error(404, "not-found", "Resource not found")
        if current and request.headers.get("If-Match") != f'W/"{current["meta"]["versionId"]}"':
            # r4.md gives 409 for a stale version. Unverified: the status when there is none.
            return error(409, "conflict", "If-Match must hold the current version")
        statuses = {"amended", "corrected"} if current else {"final", "amended", "corrected"}
        categories = [coding["code"] for coding in codings(sent.get("category"))]
        systems = {coding.get("system") for coding in codings(sent.get("code"))}
        values = {"valueQuantity", "valueCodeableConcept", "valueString", "valueDateTime"}
        performers = [performer["reference"] for performer in sent.get("performer", ())]
        is_right = {
            "status": sent.get("status") in statuses,
            "category": categories in (["laboratory"], ["vital-signs"]),
            "code": not systems.isdisjoint({LOINC, SNOMED, EVENT_CODES}),
            "effectiveDateTime": "effectiveDateTime" in sent,
            "value": not values.isdisjoint(sent),
            "performer": all("Practitioner/" in performer for performer in performers),
        }
        if wrong := [field for field, right in is_right.items() if not right]:
            return error(422, "business-rule", f"{wrong[0]} is missing or not supported")
        # Other fields are ignored, our identifier among them.
        fields = {*is_right, *values, "resourceType", "subject", "note", "referenceRange"}
        kept = {field: value for field, value in sent.items() if field in fields}
        kept = self.put(kept | {"id": resource_id or f"L-{len(self.resources)}"})
        headers = {"ETag": f'W/"{kept["meta"]["versionId"]}"'}
        headers |= {} if current else {"Location": f"{self.url}/Observation/{kept['id']}"}
        return Response("", 200 if current else 201, headers, content_type="text/html")

    def _start_export(self, request, grant):
        """group-export.md, "Kick Off Request"."""
        readable = [kind for kind in EXPORTED if _permits(grant, kind, "read")]
        kinds = request.args["_type"].split(",") if "_type" in request.args else readable
        if "handling=lenient" in request.headers.get("Prefer", ""):
            kinds = [kind for kind in kinds if kind in EXPORTED]
        if not set(kinds) <= set(EXPORTED):
            return error(400, "invalid", "_type contains invalid or unsupported values")
        if not set(kinds) <= set(readable):
            return error(403, "forbidden", "insufficient_scope")
        if self._job and not self._polls:
            return error(429, "throttled", "There is already an export job in progress")
        self._job, self._polls = request.url, 0
        self.file_store.files = {kind: self.all(kind) for kind in kinds if self.all(kind)}
        return answer(None, 202, {"Content-Location": f"{self.url}/bulk-export/jobs/{uuid4()}"})

    def _export_job(self, request, folder, name):
        if self._job is None:
            return error(404, "not-found", "Not Found")
        if folder == "files":
            return answer(None, 307, {"Location": f"{self.file_store.origin}/{name}?Signature=s"})
        if request.method == "DELETE":
            self._job = None
            return answer(None, 202)
        self._polls += 1
        if self._polls == 1:  # The real Retry-After is 600.
            return answer(None, 202, {"X-Progress": "in-progress", "Retry-After": "0"})
        files = [
            {"type": kind, "url": f"{self.url}/bulk-export/files/{kind}"}
            for kind in self.file_store.files
        ]
        manifest = {"transactionTime": "2026-06-15T17:42:25.000Z", "request": self._job}
        return plain_json(manifest | {"requiresAccessToken": True, "output": files, "error": []})


def _permits(grant, kind, asked):
    """SMART 2 names a permission by its interaction's first letter."""
    scopes = (scope.partition("/")[2].partition(".") for scope in grant.scopes)
    return any(name == kind and asked[0] in letters for name, _, letters in scopes)
