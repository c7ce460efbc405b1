"""Entries that also go to the EHR."""

import json
import re
import time

import pytest

from cds.store.clinician_entries import saved_entries
from cds.web.smart_app.copies import obstacle_to_writing
from tests.app.smart import USER, Clinic, tier, words
from tests.support.stories import MCL, lymphoma


class Writes:
    """Keeps what is written. With `fault`, it refuses, or keeps it and loses the answer."""

    def __init__(self, ehr):
        self.ehr, self.kept, self.fault = ehr, [], None

    def __call__(self, seen):
        if "identifier" in seen.query:
            return 200, {"resourceType": "Bundle", "entry": [{"resource": r} for r in self.kept]}
        if seen.kind != "Observation" or seen.method == "GET":
            return None
        if self.fault == "refuses":
            return 403, {}
        resource = json.loads(seen.body)
        if seen.method == "PUT":
            next(r for r in self.kept if r["id"] == resource["id"]).update(resource)
        else:
            resource["id"] = f"w{len(self.kept)}"
            self.kept.append(resource)
            self.ehr.resources.append(resource)
        location = {"Location": f"{self.ehr.url}/Observation/{resource['id']}/_history/1"}
        return (504, {}) if self.fault else (201, b"", location)


@pytest.fixture
def writes(authority):
    authority.intercept = Writes(authority.ehr)
    return authority.intercept


@pytest.fixture
def clinic(authority):
    return Clinic(authority, lymphoma(ki67=None), write_entries=True)


def withdraw(clinic, tab):
    return tab.post({"entry": saved_entries(clinic.store, [clinic.ehr.url], "p")[0].id}, "withdraw")


def test_nothing_is_written_unless_the_site_says_so(authority, writes):
    Clinic(authority, lymphoma()).open(MCL).save({"ki67": "45"})
    assert writes.kept == []


def test_an_entry_is_written_once_and_its_withdrawal_too(clinic, writes):
    tab = clinic.open(MCL)
    for _ in range(2):
        tab.post({"ki67": "45", "save": "yes"})
    (copy,) = writes.kept
    assert copy["code"]["coding"] == [{"system": "urn:riskhooks:input", "code": "ki67"}]
    assert copy["valueQuantity"] == {"value": 45, "unit": "%"}
    assert (copy["status"], copy["performer"]) == ("final", [{"reference": USER}])
    assert tier(withdraw(clinic, tab)) == "incomplete"
    assert copy["status"] == "entered-in-error"


@pytest.mark.parametrize("fault", ["refuses", "loses the answer"])
def test_a_failed_write_is_shown_loses_nothing_and_can_be_repeated(clinic, writes, fault):
    tab, writes.fault = clinic.open(MCL), fault
    reply = tab.save({"ki67": "45"})
    assert "The EHR could not be updated" in words(reply)
    assert tier(reply) == "high"
    assert "Not in the EHR" in words(tab.reply)
    writes.fault = None
    assert "Copied to the EHR." in words(tab.post({}, "send"))
    assert len(writes.kept) == 1


def test_a_copy_that_cannot_be_withdrawn_no_longer_counts(clinic, writes):
    tab, writes.fault = clinic.open(MCL), "loses the answer"
    tab.save({"ki67": "45"})
    writes.fault = "refuses"
    reply = withdraw(clinic, tab)
    assert "The EHR could not be updated" in words(reply)
    assert (writes.kept[0]["status"], tier(reply)) == ("final", "incomplete")


class StrictWrites(Writes):
    """Demands what Oracle's page on Observation does, except for its choice of codes."""

    def __call__(self, seen):
        if seen.kind != "Observation" or seen.method == "GET":
            return super().__call__(seen)
        resource = json.loads(seen.body)
        categories = [c["code"] for each in resource.get("category", ()) for c in each["coding"]]
        if categories != ["laboratory"] or not any(key.startswith("value") for key in resource):
            return 422, {}
        if seen.method == "PUT":
            if seen.headers.get("If-Match") != 'W/"7"':
                return 412, {}
            if resource["status"] not in ("amended", "corrected"):
                return 422, {}
            self.kept[0].clear()
            self.kept[0]["id"] = resource["id"]
        return super().__call__(seen)


@pytest.mark.parametrize("version_in", ["meta", "ETag"])
def test_a_server_may_demand_a_category_a_version_and_a_correction(authority, version_in):
    writes = authority.intercept = StrictWrites(authority.ehr)
    clinic = Clinic(authority, lymphoma(ki67=None), write_entries=True)
    tab = clinic.open(MCL)
    assert "Copied to the EHR." in words(tab.save({"ki67": "45"}))
    (copy,) = writes.kept
    if version_in == "meta":
        copy["meta"] = {"versionId": "7"}
    else:
        authority.intercept = lambda seen: (
            writes(seen) or (seen.target.endswith("/w0") and (200, copy, {"ETag": 'W/"7"'}))
        )
    reply = withdraw(clinic, tab)
    assert "could not be updated" not in words(reply)
    assert (copy["status"], "valueQuantity" in copy) == ("corrected", False)
    assert tier(reply) == "incomplete"


def test_a_copy_deleted_in_the_ehr_is_not_put_back(clinic, writes, ehr):
    tab = clinic.open(MCL)
    tab.save({"ki67": "45"})
    ehr.resources.remove(writes.kept[0])
    assert "could not be updated" not in words(withdraw(clinic, tab))
    assert "PUT" not in [seen.method for seen in ehr.seen]


def statement(*interactions, **fields):
    observation = {"type": "Observation", "interaction": [{"code": code} for code in interactions]}
    rest = [{"mode": "server", "resource": [observation]}]
    return {"resourceType": "CapabilityStatement", "fhirVersion": "4.0.1", "rest": rest} | fields


ALL = "read", "search-type", "create", "update"


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ((200, statement(*ALL, publisher="Cerner")), "cannot work .* Oracle Health takes only"),
        ((200, statement(*ALL, software={"name": "Epic"})), "cannot work .* flowsheet"),
        ((200, statement("read", "search-type")), "cannot work .* no `create`"),
        ((200, statement("read", "create")), "cannot work .* no `update`"),
        ((503, {}), "could not check"),
    ],
)
def test_start_up_says_when_entries_cannot_be_written(authority, caplog, answer, expected):
    authority.intercept = lambda seen: seen.kind == "metadata" and answer
    Clinic(authority, write_entries=True)
    for _ in range(1000):
        if re.search(expected, caplog.text):
            break
        time.sleep(0.01)
    assert re.search(expected, caplog.text)


def test_a_server_that_takes_any_observation_is_no_obstacle():
    hapi = statement(*ALL, publisher="Not provided", software={"name": "HAPI FHIR Server"})
    assert obstacle_to_writing(json.dumps(hapi).encode()) is None


def test_start_up_does_not_wait_for_an_ehr_that_hangs(authority, ehr, caplog):
    authority.intercept = lambda seen: ehr.hang
    clinic = Clinic(authority, write_entries=True)
    assert clinic.http.get("/healthz").status_code == 200
    assert "did not answer in time" not in caplog.text


def test_a_copy_on_a_later_page_of_the_search_is_not_written_again(authority, clinic, writes):
    tab, writes.fault = clinic.open(MCL), "loses the answer"
    tab.save({"ki67": "45"})
    link = [{"relation": "next", "url": "Observation?identifier=ignored&page=2"}]

    def with_an_empty_first_page(seen):
        if "identifier" in seen.query and "page" not in seen.query:
            return 200, {"resourceType": "Bundle", "link": link}
        return writes(seen)

    authority.intercept, writes.fault = with_an_empty_first_page, None
    assert "Copied to the EHR." in words(tab.post({}, "send"))
    assert len(writes.kept) == 1


def test_a_search_that_is_cut_short_does_not_lead_to_a_second_copy(authority, clinic, writes):
    tab, writes.fault = clinic.open(MCL), "loses the answer"
    tab.save({"ki67": "45"})
    short, writes.fault = (200, {"resourceType": "Bundle", "total": 1}), None
    authority.intercept = lambda seen: short if "identifier" in seen.query else writes(seen)
    assert "The EHR could not be updated" in words(tab.post({}, "send"))
    assert len(writes.kept) == 1


def test_a_server_that_cannot_search_by_identifier_still_gets_its_copy(authority, clinic, writes):
    def refusing(seen):
        is_refused = "identifier" in seen.query or "If-None-Exist" in seen.headers
        return (400, {}) if is_refused else writes(seen)

    authority.intercept = refusing
    assert "Copied to the EHR." in words(clinic.open(MCL).save({"ki67": "45"}))
