"""Fetches the records of a batch of patients together, and only as much as their models need.

Each round asks for what the models stopped at in the last: first what shows a diagnosis, then what
shows day 0, and then the inputs. A search is made for the whole batch where the server allows
(see `joint_searches.py`), and for each patient where it does not.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, wait
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

from cds.chart.bundles import Page
from cds.chart.chart import Chart, Unread
from cds.chart.relatives import RELATIVES_PART
from cds.core.allowance import Allowance
from cds.core.limits import MIB, MOST_MEMORY, TooLarge
from cds.core.turns import in_turn
from cds.fhir.client import Client
from cds.fhir.family_reader import fetcher
from cds.fhir.fetch import Assess
from cds.fhir.http import FetchError
from cds.fhir.identity import linking_to
from cds.fhir.joint_searches import BY_ID, BY_LINK, JointAnswer, JointSearch, JointSearches
from cds.fhir.record import PATIENT_PART, Record
from cds.fhir.search_forms import TypeAbsent, search_patient
from cds.fhir.searches import RELATIVES, Plan
from cds.models.model import Model

T = TypeVar("T")
Answers: TypeAlias = dict[str, list[Page] | TypeAbsent]
"""One patient's answers, by the part of the record that each is."""

BATCH_MEMORY = 64 * MIB
REQUESTS_AT_ONCE = 32
"""For all of one server's batches together."""
_LINKS = "links"
"""Stands among the parts for the search for Patients that link to this one."""


class Wanted(NamedTuple):
    """What to fetch for a patient, beside what their record turns out to call for."""

    parts: Collection[str]
    """These go in the first round."""
    models: Collection[Model]
    """These models' searches are made even if they no longer apply."""


class BatchTooLarge(Exception):
    """The batch's records would take more than `BATCH_MEMORY`."""


class _BatchAllowance(Allowance):
    """A batch never waits for memory, nor makes one patient's reading wait. It gives up instead."""

    def __init__(self) -> None:
        self.held, self.was_exceeded = 0, False
        self._changing = threading.Lock()

    def take(self, size: int, may_wait: Callable[[], bool]) -> None:
        with self._changing:
            self.held += size
            self.was_exceeded |= self.held > BATCH_MEMORY
        if self.was_exceeded:
            raise TooLarge("the records are too large to be read together")

    def give_back(self, size: int = MOST_MEMORY) -> None:
        with self._changing:
            self.held = max(self.held - size, 0)


class AnsweredRecord(Record):
    """A record whose parts were fetched with its batch. Any others are fetched as usual."""

    def __init__(self, plan: Plan, chart: Chart, answers: Answers, client: Client) -> None:
        super().__init__(plan, chart, {}, client)
        self._answers = answers

    def is_prefetched(self, part: str) -> bool:
        # The answers are for one id, and a merged person has several.
        return part in self._answers and not self.chart.person.retired

    def _submit(self, part: str, fetch: Callable[[Client], list[Page]]) -> None:
        if not self.is_prefetched(part):
            super()._submit(part, fetch)
        elif isinstance(answer := self._answers[part], TypeAbsent):
            self.chart.absent_types.add(self._resource_type(part))
            self.chart.complete(part)
        else:
            self._file(part, answer)


class _BatchMember:
    """One patient of a batch."""

    def __init__(self, plan: Plan, patient: str, client: Client) -> None:
        self.id, self.client = patient, client
        self.answers: Answers = {}
        self.is_left_out = False
        """Whether a search of theirs has failed, or has shown a merge."""
        self.chart = Chart(plan.terminology, patient)
        """Only for finding out what to fetch."""
        self._plan, self._undecided = plan, list(plan.models)
        for part, concepts in plan.concepts.items():
            self.chart.expect(part, concepts)

    def next_parts(self, assess: Assess, needed: Collection[Model]) -> set[str]:
        """Tries the models that may yet cover the patient, and returns what they need next."""
        plan, chart = self._plan, self.chart
        parts: set[str] = set()
        trying, self._undecided = self._undecided, []
        deciding = plan.all_screening.union(*plan.planning.values())
        for part in deciding.intersection(self.answers, chart.outstanding) if trying else ():
            answer = self.answers[part]
            if not isinstance(answer, TypeAbsent):
                chart.add([(page, plan.concepts[part]) for page in answer])
            chart.complete(part)
        for model in trying:
            awaited = _awaited(model, chart, assess)
            if awaited and awaited <= plan.screening[model] | plan.planning[model]:
                self._undecided.append(model)
                parts |= awaited | plan.screening[model]
            elif awaited or model in needed:
                parts |= awaited.intersection(plan.searches) | plan.everything[model]
                parts.update([RELATIVES_PART] if model.donor_concepts else ())
                parts.update(plan.planning[model] if model.definition.anchor.takes_plans() else ())
        return parts - self.answers.keys()


def _awaited(model: Model, chart: Chart, assess: Assess) -> frozenset[str]:
    try:
        assess(model, chart)
    except Unread as unread:
        return unread.parts
    except Exception:  # The patient's own assessment will meet this fault too, and report it.
        return frozenset()
    return frozenset()


class BatchReader:
    """Reads batches from one server. `new_client` gives a client with the time for one search."""

    def __init__(self, plan: Plan, assess: Assess, new_client: Callable[[], Client]) -> None:
        self._plan, self._assess, self._new_client = plan, assess, new_client
        self._joint = JointSearches(lambda: self._client(_BatchAllowance()))
        self._slots = threading.Semaphore(REQUESTS_AT_ONCE)
        self._for_everyone = frozenset.intersection(*plan.screening.values())

    def read(
        self, patients: Mapping[str, Wanted], is_enough: Callable[[str, Answers], bool]
    ) -> tuple[dict[str, Answers], int]:
        """Returns each patient's answers, and the memory that they take. Raises BatchTooLarge.

        After the first round, `is_enough` is asked whether a patient's models need be tried at all.
        A patient who is merged, or for whom a search fails, is left out.
        """
        memory = _BatchAllowance()
        members = [_BatchMember(self._plan, patient, self._client(memory)) for patient in patients]
        known = {*self._plan.searches, RELATIVES_PART}
        wanted = {
            member: known.intersection(patients[member.id].parts) | {_LINKS, *self._for_everyone}
            for member in members
        }
        self._fetch(wanted, memory)
        going_on = [m for m in members if not (m.is_left_out or is_enough(m.id, m.answers))]
        while going_on:
            with in_turn():
                wanted = {m: m.next_parts(self._assess, patients[m.id].models) for m in going_on}
            self._fetch(wanted, memory)
            going_on = [member for member in going_on if wanted[member] and not member.is_left_out]
        return {m.id: m.answers for m in members if not m.is_left_out}, memory.held

    def _client(self, memory: Allowance) -> Client:
        client = self._new_client()
        client.budget.allowance = memory
        return client

    def _submit(self, client: Client, fetch: Callable[[Client], T]) -> Future[T]:
        """Waits for a slot, so that the server's threads are never all taken by batches."""
        self._slots.acquire()
        # Its time starts now. A patient keeps their client, which repeats no search of theirs.
        client.budget = self._client(client.budget.allowance).budget
        future = client.server.pool.submit(fetch, client)
        future.add_done_callback(lambda _: self._slots.release())
        return future

    def _fetch(self, wanted: Mapping[_BatchMember, set[str]], memory: _BatchAllowance) -> None:
        """Makes one round of searches: the joint ones, and then each patient's that are left."""
        by_part: dict[str, dict[str, _BatchMember]] = defaultdict(dict)
        for member, parts in wanted.items():
            for part in parts:
                by_part[part][member.id] = member
        asked: list[tuple[str, Future[JointAnswer | None]]] = []
        for part, members in by_part.items():
            search = self._joint_form(part)
            for listed in self._joint.lists(search, list(members)):
                ask = partial(self._joint.ask, search, listed, lambda: memory.was_exceeded)
                asked.append((part, self._submit(self._client(memory), ask)))
        answers = [(part, answer) for part, future in asked if (answer := future.result())]
        if memory.was_exceeded:
            raise BatchTooLarge
        # Any answer may give the others a witness, and the largest vouches for their sizes.
        for part, answer in sorted(answers, key=lambda each: -each[1].size):
            for patient, page in self._joint.believed(answer).items():
                # Not every link is a merge, so a patient who has any is asked about alone.
                if part != _LINKS or page.is_empty:
                    by_part[part][patient].answers[part] = [page]
        singly = [
            self._submit(member.client, partial(self._singly, member, part))
            for member, parts in wanted.items()
            for part in sorted(parts - member.answers.keys())
            if not (memory.was_exceeded or member.is_left_out)
        ]
        wait(singly)
        if memory.was_exceeded:
            raise BatchTooLarge
        for each in singly:
            each.result()

    def _joint_form(self, part: str) -> JointSearch:
        is_counted = self._plan.searches[PATIENT_PART].is_counted
        if part in (PATIENT_PART, _LINKS):
            return (BY_LINK if part == _LINKS else BY_ID)._replace(is_counted=is_counted)
        search = self._plan.searches.get(part, RELATIVES)
        return JointSearch(search.resource_type, "patient", search.codes, is_counted)

    def _singly(self, member: _BatchMember, part: str, client: Client) -> None:
        try:
            member.answers[part] = self._one_part(member, part, client)
        except TypeAbsent as absent:
            member.answers[part] = absent
        except FetchError:
            member.is_left_out = True

    def _one_part(self, member: _BatchMember, part: str, client: Client) -> list[Page]:
        pages: list[Page] = []
        if part == _LINKS:
            if has_found := bool(linking_to(client, member.id)):
                member.is_left_out = True
        else:
            if part == RELATIVES_PART:
                pages = fetcher(member.chart, part)(client)
            else:
                pages = search_patient(client, self._plan.searches[part], member.id)
            has_found = any(page.resources for page in pages)
        if has_found:
            self._joint.note_witness(self._joint_form(part), member.id)
        return pages
