"""A covered patient's results and doses are searched for by date, and that changes no answer."""

import random
from copy import deepcopy
from urllib.parse import parse_qsl, urlsplit

import pytest
from werkzeug.datastructures import MultiDict

from cds.demo.fhir_server import search
from cds.fhir.stories import LOINC
from tests.support.ehr import Ehr, outcome
from tests.support.hooks import Service, assessments, is_unreadable
from tests.support.stories import (
    CISPLATIN,
    CYCLOPHOSPHAMIDE,
    EBV_LOAD,
    HIGH_RISK,
    LYMPHOMA,
    MCL,
    MEASURED,
    lymphoma,
    merged,
    record,
    record_all,
)

TODAY = lymphoma().date(12)
NEW_PARAMETERS = ("date", "effective-time", "status", "_summary")
LONG_AGO = -900
RECENT = TODAY.toordinal()
ROUNDS = 2


def as_specified(resources, kind, query):
    return search(resources, kind, query)


def ignoring(*names):
    def find(resources, kind, query):
        kept = [(n, v) for n, v in query.items(multi=True) if not n.startswith(names)]
        return search(resources, kind, MultiDict(kept))

    return find


def on_meeting(names, answer):
    def find(resources, kind, query):
        is_met = any(name.startswith(names) for name in query)
        return answer if is_met else search(resources, kind, query)

    return find


def refusing(*names):
    return on_meeting(names, outcome())


def finding_nothing_by(*names):
    return on_meeting(names, {"resourceType": "Bundle", "type": "searchset", "total": 0})


def with_no_total(resources, kind, query):
    return {name: held for name, held in search(resources, kind, query).items() if name != "total"}


def counting_as_a_limit(resources, kind, query):
    """Has no `_summary`, and its total is only that of the page."""
    found = ignoring("_summary")(resources, kind, query).get("entry", [])
    found = found[: int(query.get("_count", 10_000))]
    return {"resourceType": "Bundle", "type": "searchset", "total": len(found), "entry": found}


def with_vague_dates_as_their_first_day(resources, kind, query):
    def indexed(resource):
        text = resource.get("effectiveDateTime")
        return resource | {"effectiveDateTime": (text + "-01-01")[:10]} if text else resource

    found = search(map(indexed, resources), kind, query)
    originals = {resource.get("id"): resource for resource in resources}
    entries = [{"resource": originals[e["resource"]["id"]]} for e in found.get("entry", ())]
    return found | {"entry": entries}


SERVERS = {
    "as specified": as_specified,
    "ignores dates": ignoring("date", "effective-time"),
    "ignores status": ignoring("status"),
    "ignores missing": ignoring("date:missing", "effective-time:missing"),
    "ignores summary": ignoring("_summary"),
    "refuses dates": refusing("date", "effective-time"),
    "refuses missing": refusing("date:missing", "effective-time:missing"),
    "refuses summary": refusing("_summary"),
    "finds nothing by date": finding_nothing_by("date", "effective-time"),
    "finds nothing by status": finding_nothing_by("status"),
    "finds nothing by any of them": finding_nothing_by(*NEW_PARAMETERS),
    "gives no total": with_no_total,
    "takes the count as a limit": counting_as_a_limit,
    "indexes first days": with_vague_dates_as_their_first_day,
}


class Hospital:
    """A service with its FHIR server, and the ids of the resources that the server has sent."""

    def __init__(self, ehr):
        self.ehr, self.sent, self.find = ehr, set(), as_specified
        self.service = Service(as_of=TODAY, fhir_server=[ehr.url], deadline=60)
        ehr.intercept = self._answer

    def _answer(self, seen):
        if "patient" not in seen.query:
            return None
        query = MultiDict(parse_qsl(urlsplit(seen.target).query))
        found = self.find(self.ehr.resources, seen.kind, query)
        self.sent.update(entry["resource"]["id"] for entry in found.get("entry", ()))
        return 400 if found["resourceType"] == "OperationOutcome" else 200, found

    def forget(self):
        server = self.service.runtime.ehrs.by_name["default"].server(self.ehr.url)
        server.date_searches.clear()
        server.search_forms.clear()

    def cards(self, story, name):
        self.ehr.resources = story.resources
        self.ehr.seen.clear()
        self.sent.clear()
        return self.service.cards(story.id, name, fhirServer=self.ehr.url)

    def answer(self, story, name=MCL):
        """The assessments by date, once they are known to be those of the whole record."""
        found = assessments(self.cards(story, name))
        assert found == assessments(self.service.cards_for(story, name))
        return found

    def searches_by_date(self):
        return [seen for seen in self.ehr.seen if seen.query.keys() & {"date", "effective-time"}]


@pytest.fixture(scope="module")
def running():
    with Ehr() as ehr:
        yield Hospital(ehr)


@pytest.fixture
def hospital(running):
    running.find = as_specified
    running.forget()
    return running


def with_old_albumin():
    """Low risk. An albumin of 2.8 at the diagnosis would make it high."""
    story = lymphoma(albumin=None)
    record(story, "albumin", -5, 4.2, identifier=[{"system": "urn:lab", "value": "1"}])
    return story, record(story, "albumin", LONG_AGO, 2.8)


def test_results_and_doses_from_years_before_are_not_sent(hospital):
    story, result = with_old_albumin()
    dose = story.given(CISPLATIN, LONG_AGO)
    assert hospital.answer(story)[MCL]["tier"] == "low"
    assert hospital.sent.isdisjoint([result["id"], dose["id"]])


def test_nor_are_results_from_long_after_the_window(hospital):
    story = record_all(lymphoma(diagnosed=-100, **dict.fromkeys(LYMPHOMA)), -100, LYMPHOMA)
    late = record(story, "albumin", 0, 2.8)
    assert hospital.answer(story)[MCL]["inputs"]["albumin"]["value"] == 4.2
    assert late["id"] not in hospital.sent


@pytest.mark.parametrize("server", SERVERS)
def test_a_result_dated_only_by_issued_is_not_lost(hospital, server):
    story, _ = with_old_albumin()
    record(story, "albumin", None, 2.8, issued=story.time(0))
    hospital.find = SERVERS[server]
    assert hospital.answer(story)[MCL]["tier"] == "high"


def test_such_a_result_does_not_bring_the_old_ones_with_it(hospital):
    story, old = with_old_albumin()
    record(story, "albumin", None, 2.8, issued=story.time(0))
    hospital.answer(story)
    assert old["id"] not in hospital.sent


@pytest.mark.parametrize("server", SERVERS)
def test_a_correction_that_moves_a_result_out_of_the_window_is_not_lost(hospital, server):
    story, _ = with_old_albumin()
    same = [{"system": "urn:lab", "value": "1"}]
    record(story, "albumin", LONG_AGO, 4.2, status="corrected", identifier=same)
    hospital.find = SERVERS[server]
    assert "albumin" in hospital.answer(story)[MCL]["missing"]


def test_a_step_that_reads_other_days_gets_the_whole_search(hospital, monkeypatch):
    monkeypatch.setattr("cds.fhir.dated_record._days_to_fetch", lambda *_: (RECENT, RECENT))
    story, old = with_old_albumin()
    assert hospital.answer(story)[MCL]["tier"] == "low"
    assert hospital.searches_by_date()
    assert old["id"] in hospital.sent


def test_a_server_that_refuses_is_not_asked_by_date_again(hospital):
    story, _ = with_old_albumin()
    hospital.find = SERVERS["refuses dates"]
    hospital.answer(story)
    assert hospital.searches_by_date()
    hospital.answer(story)
    assert not hospital.searches_by_date()


def test_a_search_that_fails_either_way_is_reported(hospital):
    story, _ = with_old_albumin()
    hospital.find = refusing("code", "_count", "patient")
    assert any(map(is_unreadable, hospital.cards(story, MCL)))


def test_a_merged_record_is_searched_in_full(hospital):
    story, old = with_old_albumin()
    merged(story, [old], ["replaces"])
    assert assessments(hospital.cards(story, MCL))[MCL]["tier"] == "low"
    assert not hospital.searches_by_date()


def test_a_site_can_turn_it_off(ehr, tmp_path):
    (tmp_path / "site.toml").write_text('[searches]\nwithout = ["date"]\n')
    service = Service(as_of=TODAY, fhir_server=[ehr.url], deadline=60, mappings=[tmp_path])
    ehr.resources = lymphoma().resources
    assert assessments(service.cards("p", MCL, fhirServer=ehr.url))[MCL]["tier"] == "low"
    assert not any(seen.query.keys() & set(NEW_PARAMETERS) for seen in ehr.seen)


def redated(resource, story, rng):
    """Moves a result or dose to a random day, which is sometimes written in an odd way."""
    day = rng.choice([rng.randint(-70, 20), rng.randint(-500, 0), rng.randint(-3000, 0)])
    text = story.time(day)
    resource.pop("effectiveDateTime", None)
    odd = [
        {"effectiveDateTime": text[:4]},
        {"effectiveDateTime": text[:7]},
        {"effectiveDateTime": "0001-01-01T00:00:00Z"},
        {"effectivePeriod": {"start": text, "end": story.time(day + rng.randint(0, 20))}},
        {"issued": text},
        {},
    ]
    resource |= rng.choice(odd) if rng.random() < 0.08 else {"effectiveDateTime": text}


def scattered(model, rng):
    """The model's high-risk patient, whose results and doses recur over eight years."""
    story = HIGH_RISK[model]()
    story.given(CISPLATIN, -600)
    story.given(CYCLOPHOSPHAMIDE, -600)
    story.result(EBV_LOAD, -600, rng.choice([0, 50_000]), "{copies}/mL")
    story.result((LOINC, MEASURED["hemoglobin"][0]), -600, 90, "g/L")
    kinds = ("Observation", "MedicationAdministration")
    usual = [resource for resource in story.resources if resource["resourceType"] in kinds]
    for number, resource in enumerate(usual):
        resource["identifier"] = [{"system": "urn:lab", "value": str(number)}]
    for number in range(rng.randint(5, 40)):
        copy = deepcopy(rng.choice(usual)) | {"id": f"copy{number}"}
        if amount := copy.get("valueQuantity"):
            amount["value"] = round(amount["value"] * rng.uniform(0.5, 1.5), 1)
        if copy["resourceType"] == "Observation" and rng.random() < 0.05:
            copy["status"] = "corrected"
        else:
            copy["identifier"][0]["value"] = copy["id"]
        redated(copy, story, rng)
        story.resources.append(copy)
    for resource in usual:
        if rng.random() < 0.15:
            redated(resource, story, rng)
    return story


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("model", HIGH_RISK)
def test_any_history_gives_the_answer_of_the_whole_record(hospital, model, server):
    rng, hospital.find = random.Random(f"{model} {server}"), SERVERS[server]
    for _ in range(ROUNDS * 8 if server == "as specified" else ROUNDS):
        hospital.answer(scattered(model, rng), rng.choice([model, "all-models"]))
        if rng.random() < 0.5:
            hospital.forget()
