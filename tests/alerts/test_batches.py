"""Patients are checked in batches, which must hide no alert and no unreadable record."""

from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from cds.alerts.rescorer import Rescorer
from cds.alerts.watcher import Watcher
from cds.assessment.episodes import episode_of
from cds.chart.entries import Entry
from cds.demo.fhir_server import search
from cds.fhir.stories import Story
from cds.site import Site
from cds.store import tables
from cds.store.clinician_entries import save_entries
from cds.store.watchlist import failures
from tests.rules.test_derived_donor import with_second_patient
from tests.support import assessment
from tests.support.databases import migrated_database
from tests.support.ehr import outcome
from tests.support.list_manners import MANNERS, answer_list, list_in
from tests.support.stories import (
    AML,
    DAY_ZERO,
    EBOLA,
    EBOLA_DISEASE,
    EBV,
    MCL,
    merged,
    record,
)

ALERT = [("alert", EBOLA)]
HIGH_CT, LOW_CT = 15.0, 32.0
"""The cycle thresholds that give a high and a low tier. See `tests/simulation/people.py`."""
NEVER = 10**9
LOCAL = ("https://lab.example/codes", "CT")


@pytest.fixture
def database():
    """The simulation runs batches on both stores."""
    return migrated_database()


@pytest.fixture(autouse=True)
def _with_services_kept(ward):
    """Each pass still has a new watcher. Loading the models again would take most of the time."""
    services, new_service = {}, ward.service

    def service(**settings):
        key = repr(ward.settings | settings)
        return services.get(key) or services.setdefault(key, new_service(**settings))

    ward.service = service


@pytest.fixture
def alone(monkeypatch):
    """The patients who have been rescored alone."""
    patients, rescore = [], Rescorer.rescore

    def noting(rescorer, visit, *others):
        patients.append(visit.patient)
        return rescore(rescorer, visit, *others)

    monkeypatch.setattr(Rescorer, "rescore", noting)
    return patients


def admitted(name):
    story = Story(name, DAY_ZERO, 40)
    story.condition(EBOLA_DISEASE, 0)
    story.stay(0)
    return story


@pytest.fixture
def stories(ward, alone):
    """Eight patients with Ebola and no results, who have been read alone and then checked."""
    stories = [admitted(f"p{number}") for number in range(8)]
    ward.settings |= {"as_of": stories[0].date(1), "read_alone_every": NEVER}
    ward.admit(*stories)
    assert ward.watch() == []
    assert sorted(alone) == [story.id for story in stories]
    alone.clear()
    assert (ward.watch(), alone) == ([], [])
    ward.ehr.seen.clear()
    return stories


def answer_lists(ward, manner, kind=None, hidden=()):
    """Only the lists of this `kind` are answered in the manner. The `hidden` are left off them."""

    def intercept(seen):
        name, listed = list_in(seen.query)
        if not listed:
            return None

        def one(query):
            is_hidden = query.get(name, "").removeprefix("Patient/") in hidden
            return search([] if is_hidden else ward.ehr.resources, seen.kind, query)

        return answer_list(manner if kind in (None, seen.kind) else "honest", seen.query, one)

    ward.ehr.intercept = intercept
    return intercept


def unreadable(ward):
    service = ward.service()
    return [failure.patient for failure in failures(service.runtime.store)]


def test_only_the_patient_with_news_is_read_alone(ward, stories, alone):
    record(stories[3], "ebola-ct", 1, HIGH_CT)
    record(stories[4], "ebola-ct", 1, LOW_CT)
    assert (ward.watch(), alone) == (ALERT, ["p3"])
    assert ward.tally == {"patients rescored": 8, "messages delivered": 1}
    assert (ward.watch(), alone) == ([], ["p3"])


def test_no_order_is_read_until_there_is_an_alert(ward, stories):
    record(stories[0], "ebola-ct", 1, LOW_CT)
    ward.watch()
    assert {seen.kind for seen in ward.ehr.seen} == {
        "Patient",
        "Condition",
        "Encounter",
        "Observation",
    }
    record(stories[1], "ebola-ct", 1, HIGH_CT)
    assert ward.watch() == ALERT
    assert {s.query["patient"] for s in ward.ehr.seen if s.kind == "ServiceRequest"} == {"p1"}
    assert ward.taken[0]["assessment"]["actions"]


def test_an_unchanged_patient_costs_under_three_requests_and_no_assessment(ward, monkeypatch):
    stories = [admitted(f"p{number:02}") for number in range(25)]
    for story in stories:
        record(story, "ebola-ct", 1, HIGH_CT if story is stories[7] else LOW_CT)
    ward.settings |= {"as_of": stories[0].date(1), "read_alone_every": NEVER}
    ward.admit(*stories)
    assert ward.watch() + ward.watch() == ALERT
    ward.ehr.seen.clear()
    assessed = []
    monkeypatch.setattr(Site, "assess", lambda *given, **_: assessed.append(given))
    assert (ward.watch(), ward.tally, assessed) == ([], {"patients rescored": 25}, [])
    assert len(ward.ehr.seen) < 3 * 25


@pytest.mark.parametrize("kind", [None, "Observation"], ids=["every type", "results only"])
@pytest.mark.parametrize("manner", MANNERS)
def test_a_first_result_is_found_however_lists_are_answered(ward, stories, manner, kind):
    answer_lists(ward, manner, kind)
    record(stories[4], "ebola-ct", 1, HIGH_CT)
    assert (ward.watch(), unreadable(ward)) == (ALERT, [])


@pytest.mark.parametrize("manner", MANNERS)
def test_results_for_both_ends_of_a_list_hide_none_between(ward, stories, manner):
    answer_lists(ward, manner, "Observation")
    for story in stories[:3] + stories[7:]:
        record(story, "ebola-ct", 1, LOW_CT)
    record(stories[5], "ebola-ct", 1, HIGH_CT)
    assert (ward.watch(), unreadable(ward)) == (ALERT, [])


def test_a_running_watcher_tests_the_server_again(ward, stories, monkeypatch):
    monkeypatch.setattr("cds.fhir.joint_searches.PROOF_SECONDS", 0)
    record(stories[0], "ebola-ct", 1, LOW_CT)
    ward.sync()
    watcher = Watcher(ward.service().runtime)
    watcher.make_pass()
    answer_lists(ward, "first only", "Observation")
    record(stories[4], "ebola-ct", 1, HIGH_CT)
    ward.sync()
    assert watcher.make_pass()["messages delivered"] == 1


def test_a_server_that_refuses_lists_is_soon_sent_no_more(ward, stories):
    answer_lists(ward, "refused")
    watcher = Watcher(ward.service().runtime)
    for _ in range(4):
        ward.ehr.seen.clear()
        assert watcher.make_pass() == {"patients rescored": 8}
    assert not any(list_in(seen.query)[1] for seen in ward.ehr.seen)


@pytest.mark.parametrize("is_lost", [False, True], ids=["whole", "later pages lost"])
def test_a_result_on_a_later_page_is_found(ward, stories, is_lost):
    for story in stories:
        record(story, "ebola-ct", 1, HIGH_CT if story is stories[-1] else LOW_CT)
    ward.ehr.page_size = 3
    ward.ehr.intercept = lambda seen: (
        (500, b"") if is_lost and "page" in seen.query and "patient" in seen.query else None
    )
    assert (ward.watch(), unreadable(ward)) == (ALERT, [])


def test_a_list_that_loses_a_known_resource_is_believed_for_nobody(ward, stories):
    answer_lists(ward, "honest")
    for story in stories[::3] + stories[7:]:
        record(story, "ebola-ct", 1, LOW_CT)
    ward.watch()
    record(stories[4], "ebola-ct", 1, HIGH_CT)
    skipping = answer_lists(ward, "honest", hidden=["p3", "p4"])
    ward.ehr.intercept = lambda seen: skipping(seen) if seen.kind == "Observation" else None
    assert ward.watch() == ALERT


@pytest.mark.parametrize("kind", [None, "Patient", "Condition", "Encounter"])
@pytest.mark.parametrize("on_a_list", ["refused", "left out", "left out, with a notice"])
def test_a_patient_who_may_not_be_read_is_listed_and_hides_no_other(ward, stories, on_a_list, kind):
    without_them = answer_lists(ward, "honest", hidden=["p2"])

    def deny(seen):
        if "p2" not in seen.target or kind not in (None, seen.kind):
            return None
        if on_a_list == "refused" or not list_in(seen.query)[1]:
            return 403, outcome(code="forbidden")
        status, bundle = without_them(seen)
        if on_a_list.endswith("notice"):
            bundle["entry"].append({"resource": outcome("warning", "suppressed")})
        return status, bundle

    ward.ehr.intercept = deny
    record(stories[5], "ebola-ct", 1, HIGH_CT)
    assert (ward.watch(), unreadable(ward)) == (ALERT, ["p2"])
    ward.ehr.intercept = lambda seen: None
    assert (ward.watch(), unreadable(ward)) == ([], [])


def test_a_malformed_result_is_listed_for_its_own_patient(ward, stories):
    record(stories[3], "ebola-ct", 1, HIGH_CT)["valueQuantity"] = "15"
    ward.watch(read_alone_every=0)
    assert unreadable(ward) == ["p3"]
    record(stories[6], "ebola-ct", 1, HIGH_CT)["valueQuantity"] = "15"
    assert (ward.watch(), sorted(unreadable(ward))) == ([], ["p3", "p6"])


@pytest.mark.parametrize("manner", ["honest", "nobody", "first only", "everyone", "refused"])
@pytest.mark.parametrize("link", ["replaces", "replaced-by"])
def test_a_result_in_a_newly_merged_record_is_found(ward, stories, link, manner):
    answer_lists(ward, manner, "Patient")
    merged(stories[3], [record(stories[3], "ebola-ct", 1, HIGH_CT)], [link])
    assert ward.watch() == ALERT
    assert ward.taken[0]["assessment"]["merged"] == ["old"]


def test_a_change_in_a_donors_own_record_is_found(ward):
    story = with_second_patient("link")
    ward.settings |= {"as_of": story.date(10), "read_alone_every": NEVER}
    ward.admit(story, admitted("other"))
    assert sorted(ward.watch() + ward.watch() + ward.watch()) == [("alert", AML), ("alert", EBV)]
    for resource in story.resources:
        if resource.get("subject") == {"reference": "Patient/two"} and "valueString" in resource:
            resource["status"] = "entered-in-error"
    assert ward.watch() == [("correction", EBV)]


def test_a_new_entry_is_found_and_so_is_its_withdrawal(ward, stories):
    story, service = stories[3], ward.service()
    store, visit = service.runtime.store, service.visit(story.id)
    episode = episode_of(service.site.models[EBOLA], assessment(story, EBOLA, 1))
    save_entries(
        store, visit, [Entry("e", "ebola-ct", HIGH_CT, str(story.date(1)), episode, "u", 0)]
    )
    assert ward.watch() + ward.watch() == ALERT
    save_entries(store, visit, [], ["e"])
    assert ward.watch() == [("correction", EBOLA)]


def test_a_result_that_new_mappings_explain_is_found(ward, stories, tmp_path):
    # With no search by code, the server's answers are the same under both mappings.
    ward.ehr.intercept = lambda seen: (400, outcome()) if "code" in seen.query else None
    stories[3].result(LOCAL, 1, None, valueQuantity={"value": HIGH_CT})
    assert ward.watch() + ward.watch() == []
    (tmp_path / "site.csv").write_text(f"concept,system,code\nebola-ct,{LOCAL[0]},{LOCAL[1]}\n")
    assert ward.watch(mappings=[tmp_path]) == ALERT


@pytest.mark.parametrize("held_back_by", ["silent", "disable"])
def test_a_model_that_is_switched_on_alerts(ward, stories, held_back_by):
    record(stories[3], "ebola-ct", 1, HIGH_CT)
    for _ in range(3):
        assert ward.watch(**{held_back_by: [EBOLA]}) == []
    assert ward.watch(**{held_back_by: [MCL]}) == ALERT


def test_a_day_that_passes_brings_its_result(ward, stories, monkeypatch):
    record(stories[3], "ebola-ct", 1, HIGH_CT)
    ward.settings["database"] = migrated_database()
    ward.settings |= {"as_of": None, "timezone": ZoneInfo("UTC")}
    for day, messages in ((0, []), (0, []), (0, []), (1, ALERT)):
        monkeypatch.setattr(Site, "as_of", lambda _, day=day: stories[3].date(day))
        assert ward.watch() == messages


def test_with_no_time_zone_a_records_own_midnight_brings_its_result(ward, stories, monkeypatch):
    story = stories[3]
    story.resources[2]["period"]["start"] = f"{story.date(0)}T09:00:00+10:00"
    record(story, "ebola-ct", str(story.date(1)), HIGH_CT)
    ward.settings["database"] = migrated_database()
    for hour, messages in ((11, []), (12, []), (13, []), (15, ALERT)):
        now = datetime.fromisoformat(f"{story.date(0)}T{hour}:00:00Z")
        monkeypatch.setattr(Site, "as_of", lambda _, now=now: now)
        assert ward.watch(as_of=None) == messages


def test_everyone_is_read_alone_once_in_each_period(ward, stories, alone):
    service = ward.service()
    with service.runtime.store.writing() as connection:
        connection.execute(tables.watched.update().values(tried=tables.watched.c.tried - 86_400))
    ward.watch(read_alone_every=86_400)
    assert Counter(alone) == Counter(story.id for story in stories)


def test_batches_can_be_turned_off(ward, stories, alone):
    ward.watch(read_alone_every=0)
    assert len(alone) == 8
    assert not any(list_in(seen.query)[1] for seen in ward.ehr.seen)


@pytest.mark.parametrize("memory", [100, 20_000])
def test_records_too_large_for_one_batch_are_all_read(ward, stories, monkeypatch, memory):
    monkeypatch.setattr("cds.fhir.batches.BATCH_MEMORY", memory)
    record(stories[6], "ebola-ct", 1, HIGH_CT)
    assert (ward.watch(), ward.tally["patients rescored"]) == (ALERT, 8)


def test_a_fault_in_a_check_leaves_each_patient_to_be_read_alone(ward, stories, monkeypatch):
    monkeypatch.setattr("cds.alerts.batch_check.has_news", lambda *_: 1 / 0)
    record(stories[6], "ebola-ct", 1, HIGH_CT)
    assert (ward.watch(), ward.tally["patients rescored"]) == (ALERT, 8)


def test_a_pass_reports_its_progress(ward, stories, monkeypatch):
    monkeypatch.setattr("cds.alerts.watcher._SHOW_EVERY", 0)
    shown = []
    Watcher(ward.service().runtime).make_pass(progress=lambda *report: shown.append(report))
    assert shown[0] == ("Rescoring", 0, 8)
