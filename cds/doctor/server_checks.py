"""Checks that a FHIR server offers what the settings ask of it."""

from collections.abc import Callable, Iterator
from functools import partial

from cds.alerts.channels import WRITTEN_TYPES
from cds.alerts.patient_lists import roster_members
from cds.auth.ehrs import LinkedEhr
from cds.auth.oauth import smart_configuration
from cds.chart.resource_types import REQUIRED_TYPES, TEXT_TYPES
from cds.doctor.check_results import CheckResult, check
from cds.doctor.patient_checks import absent_type_advice, check_patient, text_advice
from cds.fhir.capabilities import Capabilities, parse_capabilities
from cds.fhir.client import Client, FhirServer
from cds.fhir.http import Budget, FetchError
from cds.fhir.searches import Plan
from cds.settings import Ehr, Settings
from cds.site import Site
from cds.web.smart_app.copies import obstacle_to_writing

_CHECK_SECONDS = 30


def check_server(
    linked: LinkedEhr, server: FhirServer, settings: Settings, site: Site | None
) -> Iterator[CheckResult]:
    ehr, base = linked.settings, server.connection.base

    def new_client() -> Client:
        return linked.own_client(server, Budget(_CHECK_SECONDS))

    try:
        # Our token has a check of its own, below. But a proxy may want a password even for this.
        client = (
            new_client() if ehr.username else Client(server, lambda _: None, Budget(_CHECK_SECONDS))
        )
        statement = client.send("GET", "metadata").body
        offered = parse_capabilities(statement)
        if not offered.fhir_version.startswith(("3.", "4.")):
            raise FetchError(f"it speaks FHIR {offered.fhir_version}, where R4 is needed")
    except FetchError as error:
        fix = "Check the base URL, the network path, and REQUESTS_CA_BUNDLE for a private CA."
        yield CheckResult(base, str(error), fix)
        return
    yield CheckResult(base, f"FHIR {offered.fhir_version}")

    if ehr.app_client_id:
        yield from _smart_app(ehr, base)
    if ehr.client_id:
        fix = "Register client_id, its public key and its system/ scopes with the EHR."
        yield check("our credentials", partial(_token, new_client()), fix)
    if ehr.username:
        fix = "Check username and password, and that this user may read patients."
        yield check("our credentials", partial(_password, new_client()), fix)
    if ehr.write_entries:
        fix = "Set write_entries = false: entries are kept and scored here without it."
        yield check("write_entries", partial(_write_entries, statement), fix)
    if ehr.write_alerts:
        fix = "Set write_alerts = false, and give a webhook for alerts."
        yield check("write_alerts", partial(_write_alerts, offered), fix)
    yield from _ways_to_list_patients(ehr, settings, offered, new_client)
    if site:
        plan = Plan(list(site.models.values()))
        if settings.patient:
            yield from check_patient(new_client, plan, settings.patient, settings.timezone)
        else:
            yield from _listed_types(offered, plan)


def _smart_app(ehr: Ehr, base: str) -> Iterator[CheckResult]:
    try:
        configuration = smart_configuration(ehr, base, Budget(_CHECK_SECONDS))
        if not configuration.authorization_endpoint:
            raise FetchError("it names no authorization endpoint")
    except FetchError as error:
        fix = "The server must publish .well-known/smart-configuration, or unset app_client_id."
        yield CheckResult("SMART app", str(error), fix)
        return
    yield CheckResult("SMART app", "its authorization server is published")
    if issuers := [*filter(None, [configuration.issuer]), *ehr.app_issuer]:
        yield CheckResult("SMART issuer", f"sign-ins are accepted from {', '.join(issuers)}")
    else:
        fix = "Set app_issuer to the iss of the EHR's id_tokens. A refused launch shows it."
        yield CheckResult("SMART issuer", "its SMART configuration names no issuer", fix)


def _token(client: Client) -> str:
    client.headers()
    return "a token was granted"


def _password(client: Client) -> str:
    """Searches for an id that nobody has, since OpenMRS gives its /metadata to anyone."""
    client.get("Patient?_id=0")
    return "the password was accepted"


def _write_entries(statement: bytes) -> str:
    if obstacle := obstacle_to_writing(statement):
        raise FetchError(obstacle)
    return "its CapabilityStatement does not rule out writing Observations"


def _write_alerts(offered: Capabilities) -> str:
    for kind in WRITTEN_TYPES:
        for interaction in ("create", "search-type", "update"):
            if offered.supports(kind, interaction) is False:
                raise FetchError(f"its CapabilityStatement lists no `{interaction}` for {kind}")
    return "its CapabilityStatement does not rule out writing RiskAssessments and Flags"


def _ways_to_list_patients(
    ehr: Ehr, settings: Settings, offered: Capabilities, new_client: Callable[[], Client]
) -> Iterator[CheckResult]:
    if ehr.group:
        fix = "Set group to the id of a Group that this client may read or export, or unset it."
        yield check("group", partial(_group, new_client(), ehr.group, offered), fix)
    if ehr.patient_list:
        fix = "Set patient_list to the id of a List that this client may read, or use group."
        yield check("patient_list", partial(_roster, new_client(), "List", ehr.patient_list), fix)
    if (settings.webhook or ehr.write_alerts) and not (ehr.group or ehr.patient_list):
        fix = "Set group or patient_list, so that `cds watch` knows whom to watch."
        yield check("search across patients", partial(_across_patients, new_client()), fix)


def _roster(client: Client, kind: str, name: str) -> str:
    roster_members(client, kind, name)
    return f"the {kind} can be read"


def _group(client: Client, name: str, offered: Capabilities) -> str:
    try:
        return _roster(client, "Group", name)
    except FetchError:
        if offered.supports("Group", "read") or not offered.exports_groups:
            raise
    return "Groups are offered only by $export, which was not started"


def _across_patients(client: Client) -> str:
    """Searches for a code that nobody has, which costs the server little."""
    client.get("Condition?code=0")
    return "the server allows it"


def _listed_types(offered: Capabilities, plan: Plan) -> Iterator[CheckResult]:
    """Checks the types against the CapabilityStatement, when there is no patient to try."""
    for kind in dict.fromkeys(search.resource_type for search in plan.searches.values()):
        if offered.may_be_absent(kind):
            yield absent_type_advice(kind, "its CapabilityStatement does not list it", plan)
        elif kind in REQUIRED_TYPES and offered.omits(kind):
            fix = "Every model needs it. Check fhir_server, and try the search with --patient."
            yield CheckResult(kind, "its CapabilityStatement does not list it", fix)
    for kind in filter(offered.may_be_absent, TEXT_TYPES):
        yield text_advice(kind, "its CapabilityStatement does not list it")
