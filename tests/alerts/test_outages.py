"""A failure of one search, record or message stays with it, and is never read as news."""

import hashlib
import json
import threading

import pytest

from cds.demo.patients import PATIENTS
from cds.store import tables
from cds.store.watchlist import failures
from tests.support.ehr import outcome
from tests.support.hooks import TODAY, demo

EBOLA = [("alert", "ebola-mortality")]


def is_for_everyone(seen):
    return seen.kind != "Patient" and "patient" not in seen.query


def change(ward, statement):
    service = ward.service()
    with service.runtime.store.writing() as connection:
        connection.execute(statement)


def listed(ward):
    service = ward.service()
    return [failure.patient for failure in failures(service.runtime.store)]


@pytest.mark.parametrize("parameter", ["code", "_count"])
def test_patients_are_found_where_a_parameter_is_refused(ward, parameter):
    ward.admit(demo("ebola-high"), demo("not-covered"))
    ward.ehr.page_size = 10
    ward.ehr.intercept = lambda seen: (400, outcome()) if parameter in seen.query else None
    assert ward.watch() == EBOLA
    assert ward.tally == {"patients rescored": 1, "messages delivered": 1}


@pytest.mark.parametrize(
    "answer",
    [
        (400, outcome()),
        (500, b""),
        (
            200,
            {"resourceType": "Bundle", "entry": [{"resource": outcome("warning", "suppressed")}]},
        ),
    ],
    ids=["refused", "failed", "withheld"],
)
def test_one_search_that_fails_is_listed_and_hides_nobody_whom_another_finds(ward, answer):
    ward.ehr.intercept = lambda seen: (
        answer if seen.kind == "Observation" and is_for_everyone(seen) else None
    )
    ward.admit(demo("ebola-high"))
    assert ward.watch(baseline=True) == []
    ward.admit(demo("ebola-high"), demo("ebola-settled"))
    assert ward.watch(baseline=True) == EBOLA
    assert listed(ward) == [None]


def test_an_id_too_long_to_store_stops_nobody_elses_alert(ward):
    name = "".join(hashlib.sha256(bytes([n])).hexdigest() for n in range(60))
    ward.admit(PATIENTS["ebola-high"].story(name, TODAY), demo("ebola-high"))
    assert ward.watch() == EBOLA
    assert listed(ward) == [None]


def test_a_patient_with_entries_is_watched_without_a_coded_diagnosis(ward):
    ward.admit(demo("not-covered"))
    row = {"id": "e", "ehr": "default", "patient": "not-covered", "made": 0, "content": "{}"}
    row["server"] = ward.ehr.url
    change(ward, tables.entries.insert().values(row))
    ward.watch()
    assert any("not-covered" in seen.target for seen in ward.ehr.seen)


def test_a_high_patient_dropped_by_another_watcher_still_gets_a_correction(ward):
    story = demo("ebola-high")
    ward.admit(story)
    assert ward.watch() == EBOLA
    change(ward, tables.watched.delete())
    del story.resources[1]
    assert ward.watch() == [("correction", "ebola-mortality")]


def test_a_damaged_row_is_listed_and_not_retried_at_once(ward):
    ward.admit(demo("ebola-high"))
    ward.watch()
    change(ward, tables.highs.update().values(content="{"))
    ward.admit(demo("ebola-high"), demo("ebola-settled"))
    assert ward.watch() == EBOLA
    assert listed(ward) == ["ebola-high"]
    ward.watch(only_due=True)
    assert not ward.tally


def test_a_fault_in_sending_backs_off_like_any_failure(ward, monkeypatch):
    monkeypatch.setattr("cds.store.outbox._FIRST_RETRY", 600)
    monkeypatch.setattr("cds.alerts.channels.Webhook.deliver", lambda *_: 1 / 0)
    ward.admit(demo("ebola-high"))
    ward.watch()
    assert ward.tally["deliveries failed"] == 1
    ward.watch(only_due=True)
    assert not ward.tally


def test_an_owed_alert_does_not_wait_for_a_fhir_server_that_hangs(ward):
    ward.admit(demo("ebola-high"))
    ward.is_up = False
    ward.watch()
    ward.is_up, receive, arrived, waits = True, ward.receiver.intercept, threading.Event(), []
    ward.receiver.intercept = lambda seen: (receive(seen), arrived.set())[0]
    ward.ehr.intercept = lambda seen: waits.append(arrived.wait(20))
    assert ward.watch() == EBOLA
    assert all(waits)


def test_retries_that_hang_do_not_hold_up_a_new_alert(ward):
    owed = [PATIENTS["ebola-high"].story(f"p{number}", TODAY) for number in range(8)]
    ward.admit(*owed)
    ward.is_up = False
    ward.watch()
    ward.is_up, receive, arrived = True, ward.receiver.intercept, threading.Event()

    def only_news_is_taken_at_first(seen):
        if b"ebola-settled" in seen.body:
            arrived.set()
        arrived.wait(60)
        return receive(seen)

    ward.receiver.intercept = only_news_is_taken_at_first
    ward.admit(*owed, demo("ebola-settled"))
    assert len(ward.watch()) == 9
    assert "deliveries failed" not in ward.tally


def test_a_stage_that_was_unreadable_for_a_while_is_not_alerted_again(ward):
    story = demo("ebola-high")
    ward.admit(story)
    assert ward.watch() == EBOLA
    whole = story.resources
    story.resources = whole[:-4] + [r | {"valueQuantity": ["?"]} for r in whole[-4:]]
    assert ward.watch() == []
    story.resources = whole
    assert ward.watch() == []


@pytest.mark.parametrize("was_alerted", [False, True])
def test_an_unreadable_result_that_may_hold_back_a_message_is_listed(ward, was_alerted):
    story = demo("lymphoma-high")
    ward.settings["disable"] = ["mcl-mipi"]
    ward.admit(story)
    if was_alerted:
        assert ward.watch() == [("alert", "mcl-emipi")]
    ki67 = next(r for r in story.resources if "29593-1" in json.dumps(r))
    value, ki67["valueQuantity"] = ki67["valueQuantity"], ["45 %"]
    assert ward.watch() == []
    service = ward.service()
    ((*_, patient, cause),) = failures(service.runtime.store)
    assert patient == story.id
    assert f"Observation/{ki67['id']}" in cause
    ki67["valueQuantity"] = value
    ward.watch()
    assert listed(ward) == []


def test_an_acknowledgement_outlasts_a_result_that_was_unreadable_for_a_while(ward):
    story, service = demo("lymphoma-high"), ward.service()
    ward.settings["disable"] = ["mcl-mipi"]
    ward.admit(story)
    (card,) = service.cards_for(story, "mcl-emipi")
    service.dismiss(card)
    ki67 = next(r for r in story.resources if "29593-1" in json.dumps(r))
    value, ki67["valueQuantity"] = ki67["valueQuantity"], ["45 %"]
    assert ward.watch() == []
    ki67["valueQuantity"] = value
    assert ward.watch() == []
