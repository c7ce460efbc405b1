"""Each server, each channel and notifications proceed whatever else hangs, and so do twins."""

import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial

import pytest

from cds.alerts.watcher import Watcher
from cds.demo.patients import PATIENTS
from cds.runtime import Runtime
from cds.settings import Settings
from cds.store import outbox
from cds.store.database import StoreError
from tests.alerts.killing import KILLED_AT
from tests.support.ehr import Ehr, outcome
from tests.support.hooks import TODAY, demo
from tests.support.list_manners import list_in
from tests.support.processes import CDS

EBOLA = [("alert", "ebola-mortality")]
TOKEN = "a-long-shared-secret"
PATIENCE = 30


@contextmanager
def watching(ward, **settings):
    """A running watcher. Gives its service, and a function that waits for the next message."""
    arrived, receive = threading.Semaphore(0), ward.receiver.intercept
    ward.receiver.intercept = lambda seen: (receive(seen), arrived.release())[0]
    ward.sync()
    service = ward.service(notification_token=TOKEN, deadline=60, **settings)
    watcher = Watcher(service.runtime)
    thread = threading.Thread(target=watcher.keep_watching)
    thread.start()
    try:
        yield service, partial(arrived.acquire, timeout=PATIENCE)
    finally:
        watcher.stopping.set()
        ward.ehr.closing.set()
        thread.join()


@pytest.mark.parametrize("read_alone_every", [0, 10**9], ids=["alone", "in a batch"])
@pytest.mark.parametrize("is_known", [True, False], ids=["watched", "never found"])
def test_a_notification_is_acted_on_while_every_other_record_and_the_search_hang(
    ward, is_known, read_alone_every
):
    others = [PATIENTS["ebola-low"].story(f"other{number}", TODAY) for number in range(8)]
    story = demo("ebola-incomplete")
    ward.admit(*others, *[story] * is_known)
    ward.watch()
    stuck = threading.Semaphore(0)

    def hang_unless_about_the_patient(seen):
        if story.id in seen.target and not list_in(seen.query)[1]:
            return None
        stuck.release()
        return ward.ehr.hang

    ward.ehr.intercept = hang_unless_about_the_patient
    settings = {"interval": 1, "read_alone_every": read_alone_every}
    # The search hangs, and so do a batch's first three searches or six patients' readings.
    hanging = 4 if read_alone_every else 7
    with watching(ward, **settings) as (service, message_arrives):
        assert all(stuck.acquire(timeout=PATIENCE) for _ in range(hanging))
        result = story.state("ebola-ct", 1, 12.0)
        ward.admit(*others, story)
        ward.sync()
        headers = {"Authorization": f"Bearer {TOKEN}"}
        service.http.post("/notifications/default", json=result, headers=headers)
        assert message_arrives()
    assert ward.taken[0]["assessment"]["patient"] == story.id


def test_a_server_that_hangs_holds_up_no_other(ward):
    with Ehr() as second:
        second.resources = demo("ebola-high").resources
        ward.admit()
        ward.ehr.intercept = lambda seen: ward.ehr.hang
        with watching(ward, fhir_server=[ward.ehr.url, second.url]) as (_, message_arrives):
            assert message_arrives()
        assert ward.taken[0]["server"] == second.url


def test_the_same_id_on_two_servers_is_alerted_on_each(ward):
    ward.admit(demo("ebola-high"))
    with Ehr() as second:
        second.resources = demo("ebola-high").resources
        assert ward.watch() + ward.watch(fhir_server=[second.url]) == EBOLA * 2
        assert ward.watch(fhir_server=[ward.ehr.url, second.url]) == []


def test_a_webhook_that_hangs_holds_up_neither_rescoring_nor_the_ehrs_flags(ward):
    ward.admit(*(PATIENTS["ebola-high"].story(f"p{number}", TODAY) for number in range(10)))
    flags = threading.Semaphore(0)

    def take_flags(seen):
        if (seen.method, seen.kind) == ("POST", "Flag"):
            flags.release()
        return (201, b"") if seen.method == "POST" else None

    ward.ehr.intercept, ward.receiver.intercept = take_flags, lambda seen: ward.ehr.hang
    with watching(ward, write_alerts=True):
        assert all(flags.acquire(timeout=PATIENCE) for _ in range(10))


def test_a_frozen_watcher_does_not_block_its_twin(ward, monkeypatch):
    monkeypatch.setattr("cds.store.work_queue.LAPSES_AFTER", 0.3)
    story, is_reading = demo("ebola-high"), threading.Event()
    ward.admit(story)

    def freeze_it(seen):
        if "patient" in seen.query and not is_reading.is_set():
            # Under the store's lock, so that it is not frozen while it holds that itself.
            with store.writing():
                frozen.send_signal(signal.SIGSTOP)
            is_reading.set()

    store, ward.ehr.intercept = ward.service().runtime.store, freeze_it
    with subprocess.Popen([CDS, *ward.arguments(), "--once"]) as frozen:
        try:
            assert is_reading.wait(60)
            assert ward.watch() == EBOLA
        finally:
            frozen.send_signal(signal.SIGCONT)
    assert len(ward.taken) == 1


def test_after_a_killed_baseline_a_newly_high_patient_is_alerted(ward, monkeypatch):
    monkeypatch.setattr("cds.store.work_queue.LAPSES_AFTER", 0.3)
    stories = [PATIENTS["ebola-incomplete"].story(f"p{number}", TODAY) for number in range(12)]
    ward.admit(*stories)
    step = "cds.alerts.rescorer:Rescorer.rescore:before"
    subprocess.run([sys.executable, "-c", KILLED_AT, step, *ward.arguments(), "--baseline"])
    for story in stories:
        story.state("ebola-ct", 1, 12.0)
    assert ward.watch(baseline=True) == EBOLA * 12


def test_a_message_whose_delivery_cannot_be_recorded_is_not_sent_again(ward, monkeypatch):
    refusals, settle = iter(range(2)), outbox.settle
    is_recorded = threading.Event()

    def refuse_at_first(*arguments):
        if next(refusals, None) is not None:
            raise StoreError("locked")
        settle(*arguments)
        is_recorded.set()

    monkeypatch.setattr("cds.store.outbox.settle", refuse_at_first)
    monkeypatch.setattr("cds.alerts.watcher._PAUSE_WHILE_THE_STORE_IS_DOWN", 0)
    ward.admit(demo("ebola-high"))
    with watching(ward):
        assert is_recorded.wait(PATIENCE)
    assert len(ward.taken) == 1


def test_with_no_search_across_patients_those_whom_hooks_found_are_watched(ward):
    story = demo("ebola-incomplete")
    ward.admit(story)
    ward.ehr.intercept = lambda seen: (
        (400, outcome()) if seen.kind != "Patient" and "patient" not in seen.query else None
    )
    assert (ward.watch(), ward.tally) == ([], {"searches failed": 1})
    assert ward.service().cards(story.id, fhirServer=ward.ehr.url)
    story.state("ebola-ct", 1, 12.0)
    assert ward.watch() == EBOLA
    assert "searches failed" not in ward.tally


def test_an_override_in_a_service_that_lists_no_server_reaches_a_running_watcher(ward, request):
    story = demo("ebola-high")
    ward.admit(story)
    ward.sync()
    runtime = Runtime(Settings(**ward.settings), only_watches=True)
    request.addfinalizer(runtime.store.close)
    watcher = Watcher(runtime)
    service = ward.service(fhir_server=[])
    service.dismiss(
        *service.cards(story.id, prefetch=service.prefetch(story), fhirServer=ward.ehr.url)
    )
    assert (watcher.make_pass(), ward.taken) == ({"patients rescored": 1}, [])
