"""`cds doctor` against servers that lack something, or get a form of search wrong."""

import pytest

from cds.auth.ehrs import LinkedEhr
from cds.doctor.server_checks import check_server
from cds.fhir.stories import LOINC, coded
from cds.settings import Settings
from cds.site import Site
from tests.support import default_site
from tests.support.ehr import outcome
from tests.support.stories import lymphoma
from tests.vendors.test_absent_types import TYPES, lack
from tests.vendors.test_capabilities import statement

READABLE = {kind: ["read", "search-type"] for kind in TYPES}
WRITABLE = ["read", "search-type", "create", "update"]


@pytest.fixture
def examine(ehr):
    ehr.resources = lymphoma().resources
    ehr.intercept = lambda seen: seen.kind == "metadata" and (200, statement(**READABLE))

    def results(patient="p", **given):
        """By subject, those that call for something."""
        settings = Settings(fhir_server=[ehr.url], patient=patient, **given)
        linked = LinkedEhr("main", settings)
        site = Site(settings) if settings.mappings else default_site()
        found = check_server(linked, linked.server(ehr.url), settings, site)
        return {result.subject: result for result in found if result.fix}

    return results


def without(query, name):
    return {key: value for key, value in query.items() if key != name}


def cut(reply, size):
    return 200, {"resourceType": "Bundle", "entry": reply[1].get("entry", [])[:size]}


def count_is_a_limit(answer, path, query):
    return cut(answer(path, query), int(query["_count"])) if "_count" in query else None


def count_gives_nothing(answer, path, query):
    return cut(answer(path, query), 0) if "_count" in query else None


def count_repeats_the_first_page(answer, path, query):
    if query.get("_count", "500") == "500":
        return None
    status, bundle = answer(path, query)
    link = [] if "again" in query else [{"relation": "next", "url": f"{path}?_count=1&again=1"}]
    return status, bundle | {"entry": bundle.get("entry", [])[:1], "link": link}


def system_gives_nothing(answer, path, query):
    bare = [token for token in query.get("code", "").split(",") if "|" not in token]
    return answer(path, query | {"code": ",".join(bare)}) if "code" in query else None


def only_the_first_code(answer, path, query):
    return answer(path, query | {"code": query["code"].split(",")[0]}) if "code" in query else None


def code_is_ignored(answer, path, query):
    return answer(path, without(query, "code"))


@pytest.mark.parametrize(
    ("fault", "parameter"),
    [
        (count_is_a_limit, "_count"),
        (count_gives_nothing, "_count"),
        (count_repeats_the_first_page, "_count"),
        (system_gives_nothing, "code"),
        (only_the_first_code, "code"),
        (code_is_ignored, "code"),
    ],
)
def test_a_mishandled_parameter_is_named_and_the_remedy_works(
    examine, ehr, tmp_path, fault, parameter
):
    answer = ehr.answer
    ehr.answer = lambda path, query: fault(answer, path, query) or answer(path, query)
    finding = examine()["Observation search forms"]
    remedy = f'without = ["{parameter}"]'
    assert remedy in finding.fix
    assert not finding.is_advice
    (tmp_path / "server.toml").write_text(f"[searches]\n{remedy}")
    assert examine(mappings=[tmp_path]) == {}


def test_a_server_that_pages_in_its_own_size_or_needs_a_code_passes(examine, ehr):
    ehr.page_size, metadata = 2, ehr.intercept
    assert examine() == {}
    ehr.intercept = lambda seen: (
        (400, outcome(code="required"))
        if seen.kind == "Observation" and not seen.query.keys() & {"code", "category"}
        else metadata(seen)
    )
    assert examine() == {}


def test_a_server_that_silently_stops_at_a_few_results(examine, ehr):
    answer = ehr.answer
    ehr.answer = lambda path, query: cut(answer(path, query), 3) if query else answer(path, query)
    assert "total or a next link" in examine()["Observation search forms"].fix


def test_a_result_that_only_a_plain_search_finds(examine, ehr):
    panel = {"code": coded(("https://lab.example", "panel"))}
    ehr.resources[2] |= panel | {"component": [{"code": coded((LOINC, "1751-7"))}]}
    assert "miss 1 that a model would read" in examine()["Observation search forms"].text


def test_a_server_that_ignores_the_patient(examine, ehr):
    answer = ehr.answer
    ehr.resources.append(ehr.resources[1] | {"id": "x", "subject": {"reference": "Patient/q"}})
    ehr.answer = lambda path, query: answer(path, without(query, "patient"))
    assert "must filter by patient" in examine()["conditions"].fix


def test_an_unknown_patient(examine):
    assert "FHIR id" in examine("nobody")["patient"].fix


@pytest.mark.parametrize("patient", ["p", None])
def test_an_absent_type_is_advice_that_names_the_models_it_weakens(examine, ehr, patient):
    lack(ehr, "Procedure")
    (finding,) = examine(patient).values()
    assert finding.is_advice
    assert "aml-relapse" in finding.fix
    assert "ebola" not in finding.fix
    lack(ehr, "Condition")
    (finding,) = examine(patient).values()
    assert not finding.is_advice


@pytest.mark.parametrize("kind", ["DiagnosticReport", "DocumentReference", "Binary"])
def test_an_unlisted_type_of_text_is_only_advice(examine, ehr, kind):
    lack(ehr, kind)
    (finding,) = examine(None).values()
    assert finding.is_advice
    assert kind in finding.subject


def test_settings_that_the_server_cannot_honour(examine, ehr):
    asked = {"write_alerts": True, "write_entries": True, "group": "g", "patient_list": "l"}
    assert examine(None, **asked).keys() == asked.keys()
    offered = statement(
        **READABLE | dict.fromkeys(["Observation", "Flag", "RiskAssessment"], WRITABLE)
    )
    ehr.intercept = lambda seen: seen.kind == "metadata" and (200, offered)
    ehr.resources += [{"resourceType": "Group", "id": "g"}, {"resourceType": "List", "id": "l"}]
    assert examine(None, **asked) == {}
    assert all(seen.method == "GET" for seen in ehr.seen)


def test_a_server_with_no_search_across_patients_and_groups_only_for_export(examine, ehr):
    offered = statement(**READABLE, Group=[])
    offered["rest"][0]["resource"][-1]["operation"] = [{"name": "export"}]
    ehr.intercept = lambda seen: (200, offered) if seen.kind == "metadata" else (400, outcome())
    pager = f"{ehr.origin}/pager"
    assert "Set group" in examine(None, webhook=pager)["search across patients"].fix
    assert examine(None, webhook=pager, group="g") == {}


def test_a_smart_configuration_with_no_issuer(examine, ehr):
    metadata = ehr.intercept
    endpoints = dict.fromkeys(["authorization_endpoint", "token_endpoint"], f"{ehr.origin}/auth")
    ehr.intercept = lambda seen: metadata(seen) or (200, endpoints)
    assert "app_issuer" in examine(None, app_client_id="app")["SMART issuer"].fix
    assert examine(None, app_client_id="app", app_issuer=[ehr.origin]) == {}


@pytest.mark.parametrize(
    ("offset", "zone", "fits"),
    [
        # On 10 March 2026 Chicago is on summer time, and London is not.
        ("-05:00", "America/Chicago", True),
        ("Z", "America/Chicago", True),
        ("-05:00", "Europe/London", False),
        ("+02:00", "America/Chicago", False),
    ],
)
def test_the_time_zone_against_the_records_offsets(examine, ehr, offset, zone, fits):
    for result in ehr.resources[2:]:
        result["effectiveDateTime"] = f"2026-03-10T09:00:00{offset}"
    fixes = [finding.fix for finding in examine(timezone=zone).values()]
    assert [f"UTC{offset}" in fix for fix in fixes] == ([] if fits else [True])
