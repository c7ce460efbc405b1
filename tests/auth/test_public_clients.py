"""What the CDS Hooks Sandbox (3b7e255) and SMART's launcher (6437425) were seen to do."""

from urllib.parse import parse_qsl

import pytest

from cds.core.errors import UserError
from cds.demo.patients import practitioners
from tests.support.hooks import TODAY, Service, assessments, call, demo
from tests.support.tokens import PUBLIC_URL, Issuer

STORY = demo("radiotherapy-high")
SANDBOX = Issuer("https://sandbox.cds-hooks.org")
SANDBOX_KEYS = f"{SANDBOX.name}/.well-known/jwks.json"


def listed(service):
    services = service.http.get("/cds-services").json["services"]
    return [entry["id"] for entry in services if entry["hook"] == "patient-view"]


@pytest.mark.parametrize(("discovery", "shown"), [([], 2), (["all-models"], 1)])
def test_a_client_that_calls_every_listed_service_can_get_each_card_once(discovery, shown):
    service = Service(as_of=TODAY, discovery=discovery)
    cards = [card for name in listed(service) for card in service.cards_for(STORY, name)]
    assert [list(assessments([card])) for card in cards] == [["rt-lymphopenia"]] * shown


def test_an_unlisted_service_still_answers(ehr):
    ehr.resources = STORY.resources
    service = Service(as_of=TODAY, fhir_server=ehr.url, discovery="mcl-mipi,mcl-emipi,mcl-mipi")
    assert listed(service) == ["mcl-mipi", "mcl-emipi"]
    assert assessments(service.cards(STORY.id, "rt-lymphopenia", fhirServer=ehr.url))


def test_discovery_cannot_list_a_service_that_does_not_exist():
    with pytest.raises(UserError, match="discovery: there is no service 'all'"):
        Service(discovery="all")


def test_the_sandbox_signs_each_call_from_a_browser_and_overrides_with_a_bare_code(ehr, tmp_path):
    ehr.resources = STORY.resources
    service = Service(
        as_of=TODAY, fhir_server=ehr.url, no_auth=False, public_url=PUBLIC_URL, jku=SANDBOX_KEYS,
        trust={SANDBOX.name: SANDBOX.key_file(tmp_path)}, cors_origin=SANDBOX.name,
    )  # fmt: skip

    def post(path, body):
        token = SANDBOX.token(path, {"jku": SANDBOX_KEYS, "typ": "JWT"})
        headers = {"Authorization": f"Bearer {token}", "Origin": SANDBOX.name}
        reply = service.http.post(path, json=body, headers=headers)
        assert (reply.status_code, reply.access_control_allow_origin) == (200, SANDBOX.name)
        return reply.json

    path = "/cds-services/all-models"
    (card,) = post(path, call(STORY.id, fhirServer=ehr.url))["cards"]
    reason = {name: card["overrideReasons"][0][name] for name in ("code", "system")}
    said = {"card": card["uuid"], "outcome": "overridden", "overrideReason": {"reason": reason}}
    post(
        f"{path}/feedback", {"feedback": [said | {"outcomeTimestamp": "2026-01-04T14:21:05.734Z"}]}
    )
    assert post(path, call(STORY.id, fhirServer=ehr.url))["cards"] == []


def test_the_launchers_login_has_a_name_to_show_for_each_demo_practitioner():
    shown = [(*p["name"][0]["given"], p["name"][0]["family"]) for p in practitioners()]
    assert len(set(shown)) == 2


def test_results_are_found_through_a_proxy_that_joins_double_slashes(ehr):
    """The launcher does so in the query too, where `http://loinc.org` would match nothing."""
    ehr.resources = STORY.resources

    def join_slashes(seen):
        path, _, query = seen.target.removeprefix("/fhir/").replace("//", "/").partition("?")
        return ehr.answer(path, dict(parse_qsl(query)))

    ehr.intercept = join_slashes
    cards = Service(as_of=TODAY, fhir_server=ehr.url).cards(STORY.id, fhirServer=ehr.url)
    assert assessments(cards)["rt-lymphopenia"].get("tier") == "high"
