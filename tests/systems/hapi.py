"""HAPI FHIR: its REST layer, which OpenMRS uses too, and the JPA server of its starter project.

Sources, as the comments name them:
- A Java class: that class in hapifhir/hapi-fhir.
- Starter: hapifhir/hapi-fhir-jpaserver-starter, July 2026.
- A number: that issue of hapifhir/hapi-fhir.
- A HAPI-nnnn code: error messages that users have published.
"""

from base64 import b64encode
from urllib.parse import parse_qsl
from uuid import uuid4

from tests.systems.server import (
    GROUP,
    StandIn,
    answer,
    export_operation,
    interaction,
    ndjson,
    outcome,
    patient_of,
    plain_json,
)

# FHIR R4's patient compartment: those of its types that we read or write.
OF_A_PATIENT = (
    "Patient", "Condition", "Procedure", "Observation", "Encounter", "ServiceRequest",
    "MedicationRequest", "MedicationAdministration", "RelatedPerson", "Specimen", "Flag",
    "RiskAssessment", "Group", "List", "DiagnosticReport", "DocumentReference",
)  # fmt: skip


def error(status, text, code="processing"):
    return answer(outcome({"severity": "error", "code": code, "diagnostics": text}), status)


class HapiRestServer(StandIn):
    maker = {"software": {"name": "HAPI FHIR Server"}}
    default_page = most_in_a_page = NotImplemented

    def __init__(self):
        super().__init__()
        self._searches = {}

    def smart_configuration(self):
        return self.unknown_type(".well-known")

    def unknown_type(self, kind):
        known = ", ".join(self.interactions)
        text = f"HAPI-0302: Unknown resource type '{kind}' - Server knows how to handle: [{known}]"
        return error(404, text)

    def cannot_handle(self, request):
        operation = f"{request.method} operation[{request.path.removeprefix(self.base_path)[1:]}]"
        text = f"The FHIR endpoint on this server does not know how to handle {operation}"
        return error(400, f"Invalid request: {text}", "not-supported")

    def fhir(self, request, kind, *rest):
        if search := request.args.get("_getpages"):
            offset, size = int(request.args["_getpagesoffset"]), int(request.args["_count"])
            return self._page(request, search, offset, size)
        if kind not in self.interactions:
            return self.unknown_type(kind)
        asked = interaction(request, rest)
        if not self.allows(kind, asked) or "$export" in rest:
            return self.cannot_handle(request)
        if asked == "search-type":
            if not request.args.keys() <= {*self.parameters.get(kind, "").split(), "_count"}:
                return self.cannot_handle(request)  # An unknown parameter is refused.
            search = str(uuid4())
            self._searches[search] = self.search(request, kind)
            size = self.page_size(request.args, self.default_page, self.most_in_a_page)
            return self._page(request, search, 0, size)
        if asked != "read":
            return self.write(request, kind, *rest)
        if rest[0] in self.deleted:
            return error(410, "Resource was deleted")
        if kind in ("Group", "List") and rest == (GROUP,):
            return answer(self.roster(kind))
        return self.read(kind, *rest, error(404, f"HAPI-2001: Resource {kind} is not known"))

    def search(self, request, kind):
        return self.matches(kind, request.args)

    def write(self, request, kind, resource_id=None):
        raise NotImplementedError

    def total(self, found, is_last_page):
        return {"total": len(found)}

    def _page(self, request, search, offset, size):
        # The next link addresses the base itself (opensrp/fhircore, issue 1714).
        found, end = self._searches[search], offset + size
        link = f"{self.url}?_getpages={search}&_getpagesoffset={end}&_count={size}"
        link = f"{link}&_bundletype=searchset" if found[end:] else None
        return answer(
            self.searchset(request, found[offset:end], link, **self.total(found, not link))
        )


class Hapi(HapiRestServer):
    """The starter, with bulk export and rest-hook Subscriptions turned on. It has no sign-in."""

    name, base_path = "hapi", "/fhir"
    exports = {"Group": export_operation("group"), "Patient": export_operation("patient")}
    interactions = dict.fromkeys(
        (*OF_A_PATIENT, "Medication", "Substance", "Subscription", "Binary"),
        "read search-type create update delete",
    )
    parameters = dict.fromkeys(OF_A_PATIENT, "_id identifier patient subject") | {
        "Patient": "_id identifier link",
        "Condition": "_id identifier patient subject code category",
        "Observation": "_id identifier patient subject code category status",
        "Procedure": "_id identifier patient subject code category status",
        "MedicationRequest": "_id identifier patient subject code intent status",
        "RelatedPerson": "_id identifier patient",
    }
    default_page, most_in_a_page = 20, 2**31 - 1  # Starter: AppProperties.

    def __init__(self):
        super().__init__()
        self._cache, self._files, self._polls = {}, {}, 0

    def retract(self, name):
        self.delete(name)

    def notification(self, name, token):
        """A rest-hook PUTs the resource below the endpoint (bonfhir/bonfhir, issue 266)."""
        resource = self.named(name)
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/fhir+json"}
        below = f"/{resource['resourceType']}/{resource['id']}"
        return below, {"method": "PUT", "headers": headers, "data": answer(resource).data}

    def fhir(self, request, kind, *rest):
        if (kind, *rest) in (("Patient", "$export"), ("Group", GROUP, "$export")):
            return self._start_export(request)
        if kind == "$export-poll-status":
            return self._export_status(request)
        if kind == "Binary" and not (rest and rest[0] in self.resources):
            return self._file(request, *rest)
        return super().fhir(request, kind, *rest)

    def search(self, request, kind):
        # 2277: the same search gets the same answer for a minute, unless the client says not to.
        if "no-cache" in request.headers.get("Cache-Control", "") or request.url not in self._cache:
            self._cache[request.url] = super().search(request, kind)
        return self._cache[request.url]

    def total(self, found, is_last_page):
        # Unverified: when exactly. It counts only a search that it has run to the end.
        return {"total": len(found)} if is_last_page else {}

    def write(self, request, kind, resource_id=None):
        sent = request.get_json(force=True)
        condition = dict(parse_qsl(request.headers.get("If-None-Exist", "")))
        if condition and (existing := self.matches(kind, condition)):
            return answer(existing[0])
        # SearchParamExtractorService: a reference that a search parameter indexes must resolve.
        # RiskAssessment.basis has no parameter, so it may name what has been deleted.
        if patient_of(sent) not in self.resources:
            return error(400, "HAPI-1094: Resource Patient not found, specified in path: subject")
        kept = self.put(sent | {"id": resource_id or str(len(self.resources))})
        location = f"{self.url}/{kind}/{kept['id']}/_history/{kept['meta']['versionId']}"
        return answer(kept, 200 if resource_id else 201, {"Location": location})

    def _start_export(self, request):
        """BulkDataExportProvider: only types that refer to a patient, so never a Medication."""
        if "respond-async" not in request.headers.get("Prefer", ""):
            return error(400, "HAPI-0513: Must request async processing for $export")
        kinds = request.args["_type"].split(",") if "_type" in request.args else OF_A_PATIENT
        if refused := ",".join(kind for kind in kinds if kind not in OF_A_PATIENT):
            return error(
                400,
                f"HAPI-0512: Resource types [{refused}] are invalid for this type of export, "
                "as they do not contain search parameters that refer to patients.",
            )
        self._files, self._polls = {kind: self.all(kind) for kind in kinds if self.all(kind)}, 0
        self._export_request = request.url
        status = f"{self.url}/$export-poll-status?_jobId={uuid4()}"
        return answer(None, 202, {"Content-Location": status})

    def _export_status(self, request):
        """BulkDataExportProvider: a finished job cannot be deleted, and files are Binaries."""
        if request.method == "DELETE":
            return error(404, "Job instance was already cancelled or has completed.")
        self._polls += 1
        if self._polls == 1:  # The real Retry-After is 120.
            return answer(None, 202, {"X-Progress": "Build in progress", "Retry-After": "0"})
        files = [{"type": kind, "url": f"{self.url}/Binary/{kind}"} for kind in self._files]
        manifest = {"transactionTime": "2026-06-15T08:00:00Z", "request": self._export_request}
        return plain_json(manifest | {"requiresAccessToken": True, "output": files, "error": []})

    def _file(self, request, kind):
        """FHIR R4, Binary: a client that asks for FHIR JSON gets the file wrapped."""
        lines = ndjson(self._files[kind])
        if "application/fhir+json" not in request.headers.get("Accept", ""):
            return lines
        binary = {"resourceType": "Binary", "contentType": lines.content_type}
        return answer(binary | {"data": b64encode(lines.data).decode()})
