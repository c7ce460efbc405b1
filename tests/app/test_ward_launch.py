"""Who gets a ward list, with which scopes, and how it leads to one patient at a time."""

import time

import pytest

from tests.app.smart import NO_PATIENT, tier, words
from tests.app.ward import LIST, Ward, named, patient_list
from tests.support.ehr import outcome
from tests.support.stories import lymphoma


@pytest.fixture
def ward(authority):
    return Ward(authority, named(lymphoma(ki67=None), "a"), named(lymphoma(ki67=None), "b"))


def scopes(authority):
    return set(authority.asked[-1]["scope"].split())


@pytest.mark.parametrize("launch", [NO_PATIENT, None])
def test_a_ward_launch_asks_for_the_users_scopes_type_by_type(ward, authority, launch):
    ward.launch(launch=launch)
    asked = scopes(authority)
    assert {"user/Patient.rs", "user/Observation.rs", "user/List.rs", "user/Location.rs"} <= asked
    assert not [scope for scope in asked if "*" in scope or "patient" in scope or "Group" in scope]
    assert ("launch" in asked) == bool(launch)
    assert ward.sheet().names == ["A", "B"]


def test_a_sites_own_scopes_become_the_users(authority):
    authority.refused_scopes = {"user/Location.rs"}
    Ward(authority, app_scope="openid fhirUser patient/*.rs").launch(launch=None)
    assert scopes(authority) == {"openid", "fhirUser", "user/*.rs", "user/List.rs"}


def test_the_ordinary_launch_with_no_chart_open_gives_the_list(ward, authority):
    ward.launch("/app/launch")
    assert len(authority.asked) == 1
    assert ward.sheet().names == ["A", "B"]


def test_scopes_for_a_patient_who_is_not_there_are_asked_for_again_as_the_users(ward, authority):
    authority.grant["scope"] = "launch openid fhirUser patient/Patient.rs"

    def works_once(seen):
        if "/authorize" in seen.target and authority.asked and "launch" in seen.query:
            back = f"{seen.query['redirect_uri']}?error=invalid_request&state={seen.query['state']}"
            return 302, b"", {"Location": back}
        return None

    authority.intercept = works_once
    ward.launch("/app/launch")
    assert "user/Patient.rs" in scopes(authority)
    assert "launch" not in authority.asked[-1]
    assert ward.sheet().names == ["A", "B"]


@pytest.mark.parametrize("user", [None, "Patient/a", "RelatedPerson/r"])
@pytest.mark.parametrize("path", ["/app/launch", "/app/ward/launch"])
def test_only_an_identified_clinician_gets_a_list(ward, authority, user, path):
    authority.claims = {"fhirUser": user}
    assert ward.launch(path).status_code == 403


def test_a_grant_for_one_patient_opens_only_that_patient(ward, authority):
    authority.grant["scope"] = "launch patient/Patient.rs"
    ward.launch(launch="a")
    assert "/app/patient/" in ward.url
    assert "Ward list" not in ward.http.get(ward.url).text


def test_no_session_opens_as_another_kind(ward):
    ward.launch("/app/launch", "a")
    of_patient = ward.url
    ward.launch()
    from_list = ward.http.get(ward.sheet().rows["A"].link).location
    for url, kind in ((of_patient, "ward"), (from_list, "ward"), (ward.url, "patient")):
        name = url.partition("?")[0].rpartition("/")[2]
        key = ward.http.get_cookie(f"key-{name}", path=url.partition("?")[0]).value
        ward.http.set_cookie(f"key-{name}", key, path="/app")
        assert ward.http.get(f"/app/{kind}/{name}").status_code == 403


def test_the_launch_url_can_name_a_wards_own_list(ward):
    ward.ehr.resources.append(patient_list("b", id="east", title="2 East"))
    ward.launch(list="east")
    sheet = ward.sheet()
    assert sheet.names == ["B"]
    assert "2 East" in sheet.text
    assert LIST not in "".join(seen.target for seen in ward.ehr.seen)


def test_two_patients_open_at_once_never_mix(ward):
    rows = ward.sheet().rows
    first, second = ward.follow(rows["A"]), ward.follow(rows["B"])
    first.save({"ki67": "50"})
    assert (tier(first.reply), tier(second.reload())) == ("high", "incomplete")
    assert "MRN A-77" in words(first.reply)
    assert "MRN B-77" in words(second.reply)
    second.hidden = first.hidden
    assert second.save({"ki67": "50"}).status_code == 403


def test_a_patients_page_leads_back_to_the_list_as_it_was_filtered(ward):
    tab = ward.follow(ward.sheet("?model=mcl-emipi").rows["A"])
    assert f'href="{ward.url}?model=mcl-emipi"' in tab.reply.text


def test_a_rows_link_names_no_patient_and_works_only_in_its_own_session(ward):
    link, first_url = ward.sheet().rows["A"].link, ward.url
    ward.launch()
    assert ward.http.get(link.replace(first_url, ward.url)).status_code == 404
    assert ward.http.get(f"{ward.url}/open/a").status_code == 404
    assert ward.service.app.test_client().get(link).status_code == 403


@pytest.mark.parametrize(("answer", "status"), [(401, 403), (403, 403), (404, 403), (500, 503)])
def test_entries_are_neither_shown_nor_saved_without_the_ehrs_consent(ward, answer, status):
    tab = ward.follow(ward.sheet().rows["A"])
    tab.save({"ki67": "47"})
    ward.answer({"Patient/a": (answer, outcome())})
    assert tab.post({"ki67": "5", "save": "yes"}).status_code == status
    assert tab.reload().status_code == status
    assert "47" not in words(tab.reply)


def test_the_list_and_its_patients_share_one_rotating_refresh_token(ward, authority, monkeypatch):
    authority.refresh = "rotating"
    tab, now = ward.follow(ward.sheet().rows["A"]), time.time
    for hours, step in enumerate((tab.reload, lambda: ward.sheet().reply, tab.reload), 1):
        monkeypatch.setattr(time, "time", lambda hours=hours: now() + 3600 * hours)
        authority.tokens.clear()
        assert "Ki-67" in step().text
    assert len(authority.refreshes) == 3


def test_a_patients_page_ends_with_the_lists_session(ward, monkeypatch):
    tab, now = ward.follow(ward.sheet().rows["A"]), time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3601)
    assert "session has ended" in words(tab.reload())
