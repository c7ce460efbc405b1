"""Drives the real watcher and store through random histories, and checks all that was sent.

The model of what should be sent is `owed`. Other histories are seen by two watchers, of which only
one checks patients in batches, and the two must agree. `make simulate` runs thousands of histories.
"""

import json
import os
import random
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import pytest

from cds.alerts.watcher import Watcher
from cds.runtime import Runtime
from cds.settings import Settings
from cds.store.database import StoreError
from cds.store.tables import watched
from cds.terminology.mapping_files import load_terminology
from tests.simulation.people import MAPPINGS, EbolaPatient, TransplantPatient
from tests.simulation.ward import CLINICAL_TYPES, SERVER, WEBHOOK, Ward
from tests.support.databases import migrated_database
from tests.support.list_manners import MANNERS
from tests.support.stories import DAY_ZERO, EBOLA, EBV

WARDS = int(os.environ.get("SIMULATED_WARDS", "2"))
PATIENTS_A_WARD, STEPS = 25, 14
OTHER_MODELS = ["aml-relapse", "mcl-emipi", "mcl-mipi", "rt-lymphopenia"]
SEARCHED_TYPES = (*CLINICAL_TYPES, "Patient")
NEVER = 10**9
"""As `read_alone_every`, so that patients are checked in batches even when a day has passed."""

# With these, everything that is owed must be found in the same step.
HARMLESS = (
    "none",
    "none",
    "odd lists",
    "odd lists",
    "twins",
    "renamed EHR",
    "webhook down",
    "answer lost",
)
HARMFUL = (
    "outage",
    "empty replies",
    "patients not found",
    "kill",
    "fast clock",
    "slow clock",
    "old as-of",
    "mappings forgotten",
    "model disabled",
)
# Like a death, these can hide a result that was never seen, so that the record looks as it did.
HIDING = ("empty replies", "mappings forgotten", "fast clock", "slow clock")


class Step(NamedTuple):
    fault: str
    truths: dict
    changes: dict


def owed(truth, told):
    """Each standing claim that is untrue is corrected, and a present one is told if it is new."""
    corrections = {("correction", claim) for claim in told if claim not in truth.true}
    return corrections | {("told", truth.present) for _ in {truth.present} - {None, *told}}


class Run:
    def __init__(self, seed, mappings, monkeypatch):
        self.chance = chance = random.Random(seed)
        kinds = [EbolaPatient, TransplantPatient]
        self.people = [chance.choice(kinds)(f"p{n}", chance) for n in range(PATIENTS_A_WARD)]
        self.ward = ward = Ward(self.people, chance)
        self.steps, self._runtimes, self._mappings = {}, {}, mappings
        self._database = migrated_database("postgresql" if seed % 8 == 1 else "sqlite")
        monkeypatch.setattr("time.time", ward.time)
        monkeypatch.setattr("cds.site.Site.as_of", lambda site: site.settings.as_of or ward.now)
        monkeypatch.setattr("cds.site.load_terminology", lambda folders: terminology(*folders))
        monkeypatch.setattr("cds.fhir.http.Connection.send", lambda _, *call: ward.send(*call))
        monkeypatch.setattr("cds.alerts.watcher._LOOK_EVERY", 0.02)

    def play(self):
        day, has_known_rules = 1, True
        faults = ["none", *self.chance.choices(HARMLESS + HARMFUL, k=STEPS - 2), "none"]
        for fault in faults:
            day += self.chance.random() < 0.3
            changing = [person for person in self.people if self.chance.random() < 0.7]
            # A backdated result that comes just as the rules change cannot be told from them.
            changes = {p.name: p.change(day, may_supersede=has_known_rules) for p in changing}
            self.ward.begin_step(day)
            self.steps[self.ward.step] = Step(
                fault, {p.name: p.truth() for p in self.people}, changes
            )
            self._watch(fault)
            has_known_rules = fault in HARMLESS or (
                has_known_rules and fault != "mappings forgotten"
            )
        for runtime in self._runtimes.values():
            runtime.store.close()

    def _watch(self, fault):
        ward, settings = self.ward, self._bring_about(fault)
        watchers = [Watcher(self._runtime(settings)) for _ in range(1 + (fault == "twins"))]
        if fault == "kill":
            ward.actions_before_kill = self.chance.randrange(PATIENTS_A_WARD * 14)
        with ThreadPoolExecutor() as pool, suppress(*[StoreError] * (fault == "kill")):
            list(pool.map(Watcher.make_pass, watchers))

    def _bring_about(self, fault):
        """Gives the settings that the fault changes."""
        ward, chance, settings = self.ward, self.chance, {}
        match fault:
            case "webhook down" | "answer lost":
                ward.webhook = fault.removeprefix("webhook ")
            case "odd lists":
                ward.manners = {kind: chance.choice(MANNERS) for kind in SEARCHED_TYPES}
            case "access denied":
                ward.denied = {person.story.id for person in chance.sample(self.people, 3)}
            case "outage":
                ward.failing = set(chance.sample([*CLINICAL_TYPES, "Patient", "Flag"], 2))
            case "empty replies":
                ward.empty = set(chance.sample(CLINICAL_TYPES, chance.randint(1, 4)))
            case "patients not found":
                ward.has_lost_patients = True
            case "fast clock":
                ward.set_clock(ward.day + chance.choice([1, 100, 400]))
            case "slow clock":
                ward.set_clock(ward.day - chance.choice([1, 2, 30]))
            case "old as-of":
                settings["as_of"] = DAY_ZERO
            case "mappings forgotten":
                settings["mappings"] = []
            case "model disabled":
                settings["disable"] = [*OTHER_MODELS, chance.choice([EBOLA, EBV])]
            case "renamed EHR":
                table = {"fhir_server": [SERVER], "write_alerts": True}
                settings |= {"fhir_server": [], "write_alerts": False, "ehr": {"main": table}}
        return settings

    def _runtime(self, changed):
        if repr(changed) not in self._runtimes:
            usual = {"fhir_server": [SERVER], "webhook": WEBHOOK, "write_alerts": True}
            usual |= {"database": self._database, "timezone": "UTC", "disable": OTHER_MODELS}
            usual |= {"read_alone_every": NEVER}
            settings = Settings(**usual | {"mappings": [self._mappings]} | changed)
            runtime = self._runtimes[repr(changed)] = Runtime(settings, only_watches=True)
            runtime.store.writing = self.ward.mortal(runtime.store.writing)
        return self._runtimes[repr(changed)]


class Pass(NamedTuple):
    sent: Counter
    is_unreadable: dict
    """For each patient who is watched."""


class Comparison(Run):
    """Few records change at each step, so that most patients are passed over as unchanged."""

    FAULTS = (
        *("none", "none", "odd lists", "odd lists", "odd lists", "access denied", "outage"),
        *("patients not found", "mappings forgotten", "model disabled", "old as-of"),
    )

    def play(self):
        """Yields, for each step, its fault and what each of the two watchers made of it."""
        day, alone = 1, {"read_alone_every": 0, "database": migrated_database()}
        for person in self.people:
            person.change(day, may_supersede=True)
        for fault in ["none", *self.chance.choices(self.FAULTS, k=STEPS - 1)]:
            day += self.chance.random() < 0.3
            for person in self.people:
                if self.chance.random() < 0.3:
                    person.change(day, may_supersede=True)
            self.ward.begin_step(day)
            settings = self._bring_about(fault) | {"write_alerts": False}
            yield fault, self._result_of_a_pass(settings), self._result_of_a_pass(settings | alone)
        for runtime in self._runtimes.values():
            runtime.store.close()

    def _result_of_a_pass(self, settings):
        runtime = self._runtime(settings)
        self.ward.received.clear()
        Watcher(runtime).make_pass()
        messages = [json.loads(body) for _, body in self.ward.received]
        sent = Counter((m["type"], m["assessment"]["patient"], m["summary"]) for m in messages)
        with runtime.store.reading() as connection:
            rows = connection.execute(watched.select())
            return Pass(sent, {row.patient: row.error is not None for row in rows})


@cache
def terminology(*folders):
    return load_terminology(list(folders))


@pytest.fixture(scope="module")
def mappings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mappings")
    (folder / "local.csv").write_text(MAPPINGS)
    return folder


def messages_by_person_and_step(run):
    """Each key once, as `(kind, claim, key told)`. A repeat must be the very same message."""
    bodies, claims, messages = {}, {}, defaultdict(list)
    for key, body in run.ward.received:
        if key in bodies:
            assert body == bodies[key]
            continue
        bodies[key], message = body, json.loads(body)
        found = message["assessment"]
        if message["type"] == "correction":
            assert message["corrects"] in claims, "a correction overtook its alert"
            sent = "correction", claims[message["corrects"]], message["corrects"]
        else:
            claims[key] = "outcome" if message["type"] == "outcome" else found.get("stage", "tier")
            sent = "told", claims[key], key
        person = found["patient"].partition(".")[0]
        messages[person, run.ward.step_at[message["created"]]].append(sent)
    return messages


def check_history(run, name, messages):
    """Gives the key of each claim that stands at the end."""
    told, unseen, story = {}, [], []
    for number, step in run.steps.items():
        truth, sent = step.truths[name], messages[name, number]
        story.append((step.changes.get(name), step.fault, [message[:2] for message in sent]))
        unseen.append(truth)
        expected, said = owed(truth, told), Counter(message[:2] for message in sent)
        allowed = set(expected)
        is_partly_hidden = step.fault in HIDING or truth.has_died
        states = unseen if is_partly_hidden else [truth]
        allowed |= {m for state in states for m in owed(state, told) if m[0] == "correction"}
        if step.fault in HARMLESS:
            needed = {m for m in expected if m[0] == "told" or not truth.may_go_uncorrected}
            assert Counter(needed) <= said, f"{name} is owed {needed}: {story}"
            unseen = [truth]
        else:
            allowed |= {("told", claim) for state in states for claim in state.true - told.keys()}
        assert said <= Counter(allowed), f"{name} was sent something false: {story}"
        for kind, claim, key in sent:
            if kind == "correction":
                assert told.pop(claim) == key
            else:
                told[claim] = key
    return told


@pytest.mark.parametrize("seed", range(WARDS))
def test_nothing_is_lost_false_or_repeated(seed, mappings, monkeypatch):
    run = Run(seed, mappings, monkeypatch)
    run.play()
    messages = messages_by_person_and_step(run)
    sent = [message for some in messages.values() for message in some]
    assert {kind for kind, _, _ in sent} == {"told", "correction"}

    written = [r for r in run.ward.written.values() if r["resourceType"] == "Flag"]
    flags = {flag["identifier"][0]["value"]: flag["status"] for flag in written}
    assert (len(written), set(flags)) == (len(flags), {key for _, _, key in sent})
    for person in run.people:
        for claim, key in check_history(run, person.name, messages).items():
            status = "active" if claim == person.truth().present else "inactive"
            story = [(step.changes.get(person.name), step.fault) for step in run.steps.values()]
            assert flags.pop(key) == status, f"{person.name}'s Flag for {claim}: {story}"
    assert set(flags.values()) <= {"entered-in-error"}


@pytest.mark.parametrize("seed", range(max(WARDS // 2, 1)))
def test_batches_give_the_same_messages_and_failures_as_reading_alone(seed, mappings, monkeypatch):
    kinds = set()
    for fault, in_batches, alone in Comparison(seed, mappings, monkeypatch).play():
        assert in_batches.sent == alone.sent, fault
        # An id that no model covers is dropped by the next search, which runs beside the
        # rescoring. So either watcher may keep one for a pass longer than the other.
        for patient in in_batches.is_unreadable.keys() & alone.is_unreadable.keys():
            assert in_batches.is_unreadable[patient] == alone.is_unreadable[patient], fault
        kinds |= {kind for kind, _, _ in alone.sent}
    assert "alert" in kinds
