"""Epic, February 2026.

Sources, as the comments name them:
- OAuth, Hooks, Bulk: the tutorials at fhir.epic.com/Documentation, read in others' copies.
- Statement: the sandbox's CapabilityStatement, kept in mock-health/the-map.
- Sandbox: the sandbox's answers, kept there and in fastenhealth/fasten-sources.
- Cumulus: the notes on Epic in smart-on-fhir/cumulus.
- Clients' code: public programs that call the sandbox.
"""

import hashlib
import time
from base64 import b64encode
from uuid import uuid4

from werkzeug import Response
from werkzeug.exceptions import abort

from tests.support.tokens import Issuer
from tests.systems.oauth import AuthorizationServer
from tests.systems.server import (
    GROUP,
    StandIn,
    answer,
    coded,
    condition_category,
    export_operation,
    html_error,
    interaction,
    mark_in_error,
    ndjson,
    outcome,
    plain_json,
)

ROOT = "/interconnect"
OID = "urn:oid:1.2.840.114350.1.13.0.1.7"
HOOK_KEYS = f"{ROOT}/api/epic/2019/Security/Open/PublicKeys/530013/530013"
PATIENT_LIST = f"{OID}.2.806567|5332"
JOBS = f"{ROOT}/api/FHIR/BulkRequest"
# Statement: it lists more, but describes only these, which Epic calls native.
PARAMETERS = {
    "Patient": "_id _count identifier",
    "Condition": "_id _count patient subject category code clinical-status encounter",
    "Encounter": "_id _count patient subject class date identifier",
    "Observation": "_id _count patient subject category code date",
    "Procedure": "_id _count patient subject category code date identifier",
    "ServiceRequest": "_id _count patient subject category code status identifier",
    "MedicationRequest": "_id _count patient subject category intent status",
    "MedicationAdministration": "_id _count patient subject status effective-time",
    "Flag": "_id _count patient subject category status",
    "List": "_id _count patient subject code identifier",
    "DiagnosticReport": "_id _count patient subject category code date",
    "DocumentReference": "_id _count patient subject category type date",
} | dict.fromkeys(
    ("Medication", "Substance", "Specimen", "RelatedPerson", "Group", "Binary"), "_id _count"
)
# Statement: listed without a description. They only narrow what a native parameter has found.
POST_FILTERS = {"Patient": "link", "Observation": "identifier status", "Flag": "identifier"}


def issue(severity, kind, code, diagnostics=None):
    """Sandbox: Epic's own code is in `details`."""
    fields = {"severity": severity, "code": kind, "details": coded(f"{OID}.2.657369", code)}
    return fields | ({"diagnostics": diagnostics} if diagnostics else {})


def fatal(status, kind, code, diagnostics):
    return answer(outcome(issue("fatal", kind, code, diagnostics)), status)


class _Authorization(AuthorizationServer):
    def granted(self, scopes):
        # OAuth: access follows the APIs that the client is registered for, not what it asks.
        return scopes or ["system/Patient.read"]

    def gives_refresh_token(self, scopes, client_has_secret):
        return client_has_secret  # OAuth: only a confidential client gets one.


class Epic(StandIn):
    name, base_path = "epic", f"{ROOT}/api/FHIR/R4"
    maker = {"software": {"name": "Epic", "version": "February 2026"}}
    exports = {"Group": export_operation("group") | {"name": "group-export"}}
    # Statement: no RiskAssessment or Subscription, and Flag cannot be written.
    interactions = dict.fromkeys(PARAMETERS, "read search-type") | {
        "Observation": "create read search-type update"
    }
    parameters = {kind: f"{own} {POST_FILTERS.get(kind, '')}" for kind, own in PARAMETERS.items()}

    def __init__(self):
        super().__init__()
        # OAuth: the addresses, an hour's token, and a fhirUser below the issuer.
        self.oauth = _Authorization(
            self.origin,
            issuer=f"{ROOT}/oauth2",
            authorize=f"{ROOT}/oauth2/authorize",
            token=f"{ROOT}/oauth2/token",
            keys=f"{ROOT}/api/epic/2019/Security/Open/PublicKeys/530005/OIDC",
            audience=self.url,
            lifetime=3600,
            user=f"{self.origin}{ROOT}/oauth2/api/FHIR/R4/Practitioner/{self.id_of('clinician')}",
        )
        # Hooks: the issuer is the FHIR base, and keys are RSA.
        self.hook_keys = Issuer(self.url, "RS384", "d3bmo5Hz+A8Tx4UOXz2iOs4=")
        self.hook_audience = None
        self.unauthorized = {"Condition": ["Dental Finding", "Genomics"]}
        """Sub-types that the client is not registered for."""
        self._later_pages, self._job, self.has_exported = {}, None, False

    def id_of(self, name):
        # Sandbox: opaque, with dots and hyphens, and often longer than FHIR's 64 characters.
        return f"e{b64encode(hashlib.sha512(name.encode()).digest(), b'.-').decode()[:-2]}3"

    def put(self, resource):
        self.resources[resource["id"]] = resource  # Sandbox, Cumulus: there is no `meta`.
        return resource

    def store(self, resource):
        match resource["resourceType"]:
            case "Observation":
                self.use_local_code(resource, f"{OID}.2.768282")
                # Sandbox: a second category, and a Specimen of its own.
                resource["category"].append(coded(f"{OID}.10.798268.30", "Lab", "Lab"))
                specimen = self.id_of(f"specimen of {resource['id']}")
                resource["specimen"] = {"reference": f"Specimen/{specimen}", "display": "Specimen"}
                self.put(
                    {"resourceType": "Specimen", "id": specimen, "subject": resource["subject"]}
                )
            case "Condition":
                # Sandbox: a problem's dates have no time.
                resource["category"] = [condition_category("problem-list-item")]
                resource["onsetDateTime"] = resource["recordedDate"] = resource["onsetDateTime"][
                    :10
                ]
            case "Encounter":
                # Sandbox: the class is Epic's own, and the patient's class is a `type`.
                # Unverified: the code for "Inpatient", which each site chooses.
                system = "urn:oid:1.2.840.114350.1.72.1.7.7.10.696784.13260"
                resource["class"] = {"system": system, "code": "3", "display": "Admission"}
                resource["type"] = [
                    coded(f"{OID}.10.698084.10110", "101", "Inpatient"),
                    coded(f"{OID}.10.698084.30", "3", "Hospital Encounter"),
                ]
            case "MedicationAdministration" | "MedicationRequest":
                # Sandbox: a drug is always a reference. Unverified for administrations.
                drug = resource.pop("medicationCodeableConcept")
                drug_id = self.id_of(str(drug))
                self.put({"resourceType": "Medication", "id": drug_id, "code": drug})
                resource["medicationReference"] = {"reference": f"Medication/{drug_id}"}
        self.put(resource)

    def retract(self, name):
        mark_in_error(self.named(name))  # Unverified: no published answer shows one.

    def hook_call(self, patient):
        # Hooks: a PractitionerRole, a five-minute token, and API names in place of scopes.
        call = super().hook_call(patient, f"PractitionerRole/{self.id_of('role')}")
        token = self.oauth.issue(["Patient.Read (R4)", "Observation.Search (Labs) (R4)"], None, 300)
        return call | {
            "fhirAuthorization": token | {"subject": "riskhooks"},
            "extension": {"com.epic.cdshooks.request.bpa-trigger-action": "60"},
        }

    def hook_headers(self, url):
        # Hooks: analysts type one `aud`, the service's endpoint, which feedback is sent with too.
        self.hook_audience = self.hook_audience or url
        now = int(time.time())
        claims = {"aud": self.hook_audience, "sub": "riskhooks", "nbf": now - 300, "exp": now + 900}
        token = self.hook_keys.token("", {"jku": self.origin + HOOK_KEYS}, **claims)
        return {"Authorization": f"Bearer {token}"}

    def override(self, card):
        """Hooks: feedback says `overrideReasons`, where the specification has the singular."""
        reasons = {"reason": card["overrideReasons"][0], "userComment": "Seen by the team"}
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        item = {"card": card["uuid"], "outcome": "overridden", "outcomeTimestamp": when}
        return {"feedback": [item | {"overrideReasons": reasons}]}

    def smart_configuration(self):
        # the-map: what 551 of 558 hospitals publish. There is no permission-online.
        capabilities = ["launch-ehr", "launch-standalone", "client-public", "sso-openid-connect"]
        capabilities += ["client-confidential-symmetric", "client-confidential-asymmetric"]
        capabilities += ["permission-offline", "permission-v1", "permission-v2"]
        identity = {"issuer": self.oauth.issuer, "jwks_uri": self.oauth.keys_url}
        return plain_json(self.oauth.endpoints() | identity | {"capabilities": capabilities})

    def beside_fhir(self, request):
        if request.path == HOOK_KEYS:
            return plain_json({"keys": [self.hook_keys.jwk()]})
        if request.path.startswith(JOBS):  # Bulk: jobs are not under the R4 base.
            self._check_token(request)
            return self._export_job(request)
        return self.oauth.respond(request) or html_error(404)

    def _check_token(self, request):
        if not self.oauth.grant_for(request):
            abort(Response("", 401, {"WWW-Authenticate": 'Bearer error="invalid_token"'}))

    def fhir(self, request, kind, *rest):
        self._check_token(request)
        if kind == "Group" and rest[1:] == ("$export",):
            return self._start_export(request, rest[0])
        asked = interaction(request, rest)
        if kind not in self.interactions or "$export" in rest:
            return html_error(404)  # Sandbox: the web server's page, not an OperationOutcome.
        if not self.allows(kind, asked):
            return html_error(405)  # Unverified: the status.
        if (kind, asked) == ("List", "search-type") and request.args.get("code") == "patients":
            # Clients' code: how a system list or a user's list is asked for. Unverified: the rest.
            found = [self.roster(kind)] if request.args.get("identifier") == PATIENT_LIST else []
            return self._page(request, found, 1, [])
        if asked == "search-type":
            return self._search(request, kind)
        if asked != "read":
            # Observation.Create files only to a flowsheet row, in an encounter, and none of our
            # inputs has a row. Unverified: the status and the code.
            return fatal(400, "required", "59108", "No flowsheet row or encounter was found.")
        if (kind, *rest) == ("List", GROUP):  # Statement: List has a "Patient List" sub-type.
            return answer(self.roster(kind))
        if (kind, *rest) == ("Group", GROUP):  # Unverified: so assume that it lists nobody.
            return answer({k: v for k, v in self.roster(kind).items() if k != "member"})
        return self.read(kind, *rest, fatal(404, "not-found", "59008", "Invalid FHIR ID provided"))

    def _search(self, request, kind):
        if session := request.args.get("sessionID"):
            return self._page(request, *self._later_pages[session])
        known = self.parameters[kind].split()
        query = {name: value for name, value in request.args.items() if name in known}
        # Sandbox: an unknown parameter is ignored, with a note.
        notes = [
            issue("information", "invalid", "59100", f"Unknown parameter: {name.upper()}.")
            for name in request.args.keys() - query.keys()
        ]
        # Sandbox: what Patient and Observation require. Unverified: the code for other types.
        if kind == "Patient" and query.keys().isdisjoint({"_id", "identifier"}):
            text = "This resource requires demographics or _id parameter for searching."
            return fatal(400, "business-rule", "59159", text)
        if kind != "Patient" and query.keys().isdisjoint({"_id", "patient", "subject"}):
            return fatal(400, "required", "59108", "A patient is required.")
        if kind == "Observation" and query.keys().isdisjoint({"_id", "code", "category"}):
            return fatal(400, "required", "59108", "Must have either code or category.")
        found = self.matches(kind, query)
        if not found:
            notes.append(issue("warning", "processing", "4101"))
        # Sandbox: pages hold 1,000. Unverified: that this is also the most.
        size = self.page_size(query, 1000, 1000)
        return self._page(request, found, size, self._withheld(kind) + notes)

    def _withheld(self, kind):
        """Sandbox: every search names each sub-type that the client may not read."""
        return [
            issue(
                "warning",
                "suppressed",
                "59204",
                f"Client not authorized for {kind} - {name}. "
                "Search results of this type have not been included.",
            )
            for name in self.unauthorized.get(kind, ())
        ]

    def _page(self, request, found, size, notes):
        # Sandbox: the next link holds only a session, and `total` counts this page alone.
        session = f"16-{uuid4().hex.upper()}"
        self._later_pages[session] = found[size:], size, notes
        following = f"{request.base_url}?sessionID={session}" if found[size:] else None
        bundle = self.searchset(request, found[:size], following, total=len(found[:size]))
        for entry in bundle.get("entry", ()):
            entry["search"] = {"mode": "match"}
        if notes:
            note = {"fullUrl": f"urn:uuid:{uuid4()}", "resource": outcome(*notes)}
            bundle.setdefault("entry", []).append(note | {"search": {"mode": "outcome"}})
        return answer(bundle)

    def _start_export(self, request, group):
        if group != GROUP:
            return fatal(404, "not-found", "59008", "Invalid FHIR ID provided")
        if self.has_exported:
            # Bulk, Cumulus: once in 24 hours. Unverified: the status and the code.
            text = "Request not allowed: The Client requested this Group too recently."
            return fatal(429, "throttled", "59159", text)
        # Unverified: which types can be exported. Here, all that can be searched.
        kinds = request.args.get("_type", ",".join(PARAMETERS)).split(",")
        self._job = {kind: self.all(kind) for kind in kinds if self.all(kind)}
        # Cumulus: the export reports sub-types that the client never asked for as errors.
        if withheld := [note for kind in kinds for note in self._withheld(kind)]:
            self._job["OperationOutcome"] = [outcome(note) for note in withheld]
        self.has_exported = True
        return answer(None, 202, {"Content-Location": f"{self.origin}{JOBS}/0000000000176E6D"})

    def _export_job(self, request):
        _, *file = request.path.removeprefix(f"{JOBS}/").split("/")
        if request.method == "DELETE":
            self._job = None
            return answer(None, 202)
        if self._job is None:
            return fatal(404, "not-found", "59008", "Invalid FHIR ID provided")
        if file:
            return ndjson(self._job[file[0]])
        files = [{"type": kind, "url": f"{request.base_url}/{kind}"} for kind in self._job]
        return plain_json(
            {
                "transactionTime": "2026-06-15T09:54:22Z",
                "request": f"{self.url}/Group/{GROUP}/$export",
                "requiresAccessToken": "true",  # A string, in two sandbox manifests of 2024.
                "output": [file for file in files if file["type"] != "OperationOutcome"],
                "error": [file for file in files if file["type"] == "OperationOutcome"],
            }
        )
