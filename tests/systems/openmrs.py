"""OpenMRS, with its FHIR2 module of July 2026.

Sources, as the comments name them:
- A Java class: that class in openmrs/openmrs-module-fhir2, openmrs-module-smartonfhir or
  openmrs-core.
- Dictionary: the CIEL concepts in openmrs/openmrs-content-referenceapplication-demo.
"""

from uuid import NAMESPACE_URL, uuid5

from tests.systems.hapi import HapiRestServer, error
from tests.systems.oauth import AuthorizationServer
from tests.systems.server import (
    LOINC,
    SNOMED,
    STATED,
    answer,
    coded,
    codings,
    condition_category,
    html_error,
    plain_json,
    tokens,
)

USERNAME, PASSWORD = "riskhooks", "a-long-random-password"
CIEL = "CIEL"
# The module's liquibase.xml gives only these sources a URL, and others are left out of codings.
MODULE_SOURCES = {CIEL: "https://openconceptlab.org/orgs/CIEL/sources/CIEL", LOINC: LOINC}
# From answers that users of the OpenMRS 3 distribution have published.
OPENMRS_3_SOURCES = {CIEL: "https://cielterminology.org", LOINC: LOINC, SNOMED: f"{SNOMED}/"}
# Dictionary: for a code in the cases, the CIEL concept, its sole LOINC mapping, its unit, and
# what turns the cases' unit into that. AST's mapping is to macro-AST.
RESULTS = {
    "ebola-ct": ("162826", None, None, 1),
    "41636-2": ("162599", "41636-2", None, 1),
    "3094-0": ("857", "14937-7", "mmol/L", 0.357),
    "1742-6": ("654", "1742-6", "IU/L", 1),
    "1920-8": ("653", "48136-6", "IU/L", 1),
    "2157-6": ("1011", "2157-6", "IU/L", 1),
    "1751-7": ("848", "1751-7", "g/dL", 1),
    "2823-3": ("1133", "2823-3", "mmol/L", 1),
    "1988-5": ("161500", "1988-5", "mg/L", 1),
}
# For a SNOMED CT code in the cases, the CIEL concept. "Positive" is in Dictionary, and Ebola virus
# disease in the copy of CIEL in projectbuendia/db-snapshot.
FINDINGS = {"10828004": "703", "37109004": "141564"}
# Each resource provider's search method.
PARAMETERS = {
    "Patient": "_id identifier",
    "Condition": "_id patient subject code category clinical-status",
    "Observation": "_id patient subject code category date encounter",
    "Encounter": "_id patient subject date type _tag",
    "ServiceRequest": "_id patient subject code",
    "MedicationRequest": "_id patient subject code status",
    "Medication": "_id code",
    "RelatedPerson": "_id name",
    "Group": "managing-entity",
}


class _Keycloak(AuthorizationServer):
    scopes = {"openid", "profile", "launch", "launch/patient", "patient/*.*"}
    """SmartConfigServlet: the scopes that the module expects of its realm."""

    def granted(self, scopes):
        # Keycloak refuses a request that names any scope that the client has not been given.
        return scopes if self.scopes.issuperset(scopes) else None


class OpenMrs(HapiRestServer):
    name, base_path = "openmrs", "/openmrs/ws/fhir2/R4"
    # providers/r4: no Procedure, MedicationAdministration, Specimen, Substance, List, Flag,
    # RiskAssessment or Subscription, and no $export.
    interactions = dict.fromkeys(PARAMETERS, "read search-type") | dict.fromkeys(
        ("Patient", "Condition", "Observation", "Encounter", "Group"),
        "read search-type create update delete",
    )
    parameters = PARAMETERS
    default_page, most_in_a_page = 10, 100  # FhirRestServlet

    def __init__(self):
        super().__init__()
        # The site has added a source of its own, for the inputs that CIEL has no concept for.
        self.sources = OPENMRS_3_SOURCES | {STATED: STATED}
        self.has_smart_module = True
        # Unverified: the lifetime, which is Keycloak's default, and a mapper for fhirUser.
        connect = "/realms/openmrs/protocol/openid-connect"
        self.oauth = _Keycloak(
            self.origin,
            issuer="/realms/openmrs",
            authorize=f"{connect}/auth",
            token=f"{connect}/token",
            keys=f"{connect}/certs",
            audience=self.url,
            lifetime=300,
            user=f"Practitioner/{self.id_of('clinician')}",
        )

    def _concept(self, mappings):
        """ConceptTranslatorImpl: the UUID with no system, then each mapping whose source has a URL.

        Dictionary: a CIEL concept's UUID is its id, padded with the letter A.
        """
        made_up = str(uuid5(NAMESPACE_URL, str(mappings)))
        uuid = mappings[CIEL].ljust(36, "A") if CIEL in mappings else made_up
        mapped = [
            {"system": self.sources[source], "code": code}
            for source, code in mappings.items()
            if code and source in self.sources
        ]
        return {"coding": [{"code": uuid}, *mapped]}

    def _as_concept(self, concept):
        mappings = {coding["system"]: coding["code"] for coding in codings(concept)}
        ciel = FINDINGS.get(mappings.get(SNOMED))
        return self._concept(({CIEL: ciel} if ciel else {}) | mappings)

    def store(self, resource):
        match resource["resourceType"]:
            case "Patient":  # PatientTranslatorImpl
                alive = {} if "deceasedDateTime" in resource else {"deceasedBoolean": False}
                self.put(resource | {"active": True} | alive)
            case "Observation":
                self._store_result(resource)
            case "Condition":
                # DiagnosisTranslatorImpl: no onset, and a clinicalStatus that FHIR does not have.
                system = "http://terminology.hl7.org/CodeSystem/condition-clinical"
                resource["clinicalStatus"] = coded(system, "unknown")
                resource["category"] = [condition_category("encounter-diagnosis")]
                resource["recordedDate"] = resource.pop("onsetDateTime")
                self.put(resource | {"code": self._as_concept(resource["code"])})
            case "Encounter":
                # VisitTranslatorImpl, EncounterTranslatorImpl: a stay is a visit, and each form
                # filled in is an Encounter that never ends. All are `unknown` and ambulatory.
                resource["status"], resource["class"]["code"] = "unknown", "AMB"
                self.put(resource | _tagged("visit"))
                form = {"id": self.id_of(f"form in {resource['id']}"), **_tagged("encounter")}
                form["period"] = {"start": resource["period"]["start"]}
                self.put(resource | form | {"partOf": {"reference": f"Encounter/{resource['id']}"}})

    def _store_result(self, result):
        if known := RESULTS.get(result["code"]["coding"][0]["code"]):
            ciel, loinc, unit, factor = known
            result["code"] = self._concept({CIEL: ciel, LOINC: loinc})
            if quantity := result.get("valueQuantity"):
                # ObservationValueTranslatorImpl: the concept's unit, if it has one.
                result["valueQuantity"] = {"value": quantity["value"] * factor}
                result["valueQuantity"] |= {"unit": unit} if unit else {}
            else:
                result["valueCodeableConcept"] = self._as_concept(result["valueCodeableConcept"])
        else:
            result["code"] = self._as_concept(result["code"])
        self.put(result)

    def retract(self, name):
        self.delete(name)  # BaseFhirService: what is voided leaves searches, and reads as 410.

    def correct(self, name, value):
        # ObsServiceImpl: an edit voids the result and saves an amended one, with a new id.
        result = self.named(name) | {"id": self.id_of(f"{name}, amended"), "status": "amended"}
        self.put(result | {"valueQuantity": result["valueQuantity"] | {"value": value}})
        self.delete(name)

    def fits(self, resource, name, value):
        if name != "code":
            return super().fits(resource, name, value)
        # handleCodeableConcept: with no system, a token is the concept's UUID and never a mapping.
        held = {(coding.get("system"), coding["code"]) for coding in codings(resource["code"])}
        return any((system or None, code) in held for system, code in tokens(value))

    def smart_configuration(self):
        if not self.has_smart_module:
            return super().smart_configuration()
        # SmartConfigServlet: no issuer, no keys, no SMART 2 and no backend services.
        capabilities = ["launch-standalone", "launch-ehr", "client-public", "sso-openid-connect"]
        capabilities += ["client-confidential-symmetric", "context-ehr-patient"]
        published = {"capabilities": capabilities, "scopes_supported": sorted(_Keycloak.scopes)}
        published["token_endpoint_auth_methods_supported"] = ["client_secret_basic"]
        return plain_json(self.oauth.endpoints() | published)

    def beside_fhir(self, request):
        return self.oauth.respond(request) or html_error(404)

    def fhir(self, request, kind, *rest):
        # AuthenticationFilter, RequireAuthenticationInterceptor: Basic, or the module's token.
        given = request.authorization
        is_user = given and (given.get("username"), given.get("password")) == (USERNAME, PASSWORD)
        if not (is_user or self.oauth.grant_for(request)):
            return html_error(401)
        return super().fhir(request, kind, *rest)

    def write(self, request, kind, resource_id=None):
        """ObservationTranslatorImpl: the code must be a concept, and an identifier is dropped."""
        sent = request.get_json(force=True)
        concepts = [c for result in self.all("Observation") for c in codings(result["code"])]
        is_known = any(coding in concepts for coding in codings(sent["code"]))
        # Unverified: how an update fails. OpenMRS does not change a saved result in place.
        if kind != "Observation" or resource_id or not is_known:
            return error(422, "The Obs failed to validate")
        sent.pop("identifier", None)
        kept = self.put(sent | {"id": self.id_of(str(len(self.resources)))})
        return answer(kept, 201, {"Location": f"{self.url}/{kind}/{kept['id']}"})


def _tagged(code):
    return {
        "meta": {"tag": [{"system": "http://fhir.openmrs.org/ext/encounter-tag", "code": code}]}
    }
