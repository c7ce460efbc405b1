"""Searches for many patients at once, and believes only as much of the answer as is shown true.

A *joint* search lists its patients, as in `Condition?patient=a,b,c`. FHIR says that this finds the
resources of any of them (https://hl7.org/fhir/R4/search.html#combining), but not every server does
so, and one that does not may fail silently:

- It may read only the first patient, the last, the first few or none, so that the others seem to
  have nothing. So an empty result counts only once the server has answered for both ends of a list
  that long. Where nobody at an end has anything, a *witness*, who is known to, is put there. With
  no witness, an empty result shows nothing.
- It may stop at some number of results, with no link to the rest. No answer that is smaller than
  an earlier one can have met that limit. Any other is asked for again in two parts, to compare.
- It may ignore the list, and so answer about people who are not on it.

Each resource type and parameter is judged on its own, since a server may have code for each.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from cds.chart import resources as fhir
from cds.chart.bundles import Page
from cds.chart.references import resolve
from cds.chart.searchsets import withholds
from cds.fhir.client import Client, address_of, search_path
from cds.fhir.http import FetchError

MOST_PATIENTS = 25
PROOF_SECONDS = 60
"""For how long it is relied on that a server answers lists in full, so that each pass tests it."""
FAILURE_SECONDS = 900
"""For how long lists are kept shorter after one has failed. The cause may have been an outage."""

_PAGE_SIZE = 1000  # The most that Azure and Medplum allow.
_ENDS = (0, -1)

PagesByPatient: TypeAlias = dict[str, Page]


class JointSearch(NamedTuple):
    resource_type: str
    parameter: str
    """The one that takes the list: `patient` or, for a Patient, `_id` or `link`."""
    codes: tuple[str, ...] = ()
    is_counted: bool = True

    def path(self, patients: Sequence[str]) -> str:
        prefix = "Patient/" if self.parameter == "link" else ""
        query = {self.parameter: ",".join(prefix + patient for patient in patients)}
        if self.codes:
            query["code"] = ",".join(self.codes)
        if self.is_counted:
            query["_count"] = str(_PAGE_SIZE)
        return search_path(self.resource_type, query)

    def references_in(self, resource: fhir.Known) -> list[fhir.Reference | None]:
        """Returns those by which this search could have found the resource."""
        if not isinstance(resource, fhir.Patient):
            return [fhir.subject_of(resource)]
        if self.parameter == "link":
            return [link.other for link in resource.link]
        return [fhir.Reference(fhir.address(resource))]


class JointAnswer(NamedTuple):
    search: JointSearch
    patients: list[str]
    found: PagesByPatient
    """A page for each of them who has any results."""

    @property
    def size(self) -> int:
        return _size(self.found)


BY_ID = JointSearch("Patient", "_id")
BY_LINK = JointSearch("Patient", "link")


@dataclass(slots=True)
class _Proof:
    """How much a server has lately been seen to answer for."""

    longest_lists: dict[int, int] = field(default_factory=lambda: dict.fromkeys(_ENDS, 1))
    """For the first place and the last, the longest list in which it was answered for."""
    largest_answer: int = 0
    lapses: float = field(default_factory=lambda: time.monotonic() + PROOF_SECONDS)


@dataclass(slots=True)
class _Known:
    """What is known of a server's searches by one resource type and parameter."""

    proof: _Proof = field(default_factory=_Proof)
    witness: tuple[JointSearch, str] | None = None
    """A search, and a patient for whom it finds something."""
    most_patients: int = MOST_PATIENTS
    """How many to list. Each failure halves it, until `recovers`."""
    recovers: float = 0


class JointSearches:
    """One server's joint searches. Threads share it: a race between them only costs a request."""

    def __init__(self, new_client: Callable[[], Client]) -> None:
        """`new_client` is for the requests that only test the server."""
        self._new_client = new_client
        self._known: dict[tuple[str, str], _Known] = {}

    def _of(self, search: JointSearch) -> _Known:
        known = self._known.setdefault((search.resource_type, search.parameter), _Known())
        now = time.monotonic()
        if now >= known.proof.lapses:
            known.proof = _Proof()
        if now >= known.recovers:
            known.most_patients = MOST_PATIENTS
        return known

    def lists(self, search: JointSearch, patients: Sequence[str]) -> list[list[str]]:
        """Returns the lists to ask for. A patient who is on none must be asked for alone."""
        most = self._of(search).most_patients
        # An id with a comma, or anything else that FHIR does not allow, would spoil the list.
        listable = sorted(patient for patient in patients if address_of("Patient", patient))
        lists = (listable[start : start + most] for start in range(0, len(listable), most))
        return [listed for listed in lists if len(listed) > 1]

    def note_witness(self, search: JointSearch, patient: str) -> None:
        """Notes that the search finds something for this patient."""
        if address_of("Patient", patient):
            self._of(search).witness = search, patient

    def ask(
        self,
        search: JointSearch,
        patients: list[str],
        is_our_doing: Callable[[], bool],
        client: Client,
    ) -> JointAnswer | None:
        """Nothing in the answer counts until it is `believed`. Returns None if the search fails.

        `is_our_doing` is then asked, so that our own lack of memory is not held against the server.
        """
        try:
            found = _ask(client, search, patients)
        except FetchError:
            if not is_our_doing():
                self._note_failure(search, patients)
            return None
        if found:
            # The patient with the fewest results makes the cheapest witness.
            self.note_witness(search, min(found, key=lambda patient: found[patient].size))
        return JointAnswer(search, patients, found)

    def believed(self, answer: JointAnswer) -> PagesByPatient:
        """Returns each patient's whole answer. Those left out must be asked for alone."""
        search, patients, found = answer
        if search.parameter == BY_ID.parameter:
            return found  # A read will tell why a Patient is missing.
        known = self._of(search)
        proof, witness = known.proof, known.witness
        if witness is None or len(patients) > known.most_patients:
            return {}
        try:
            for end in _ENDS:
                if proof.longest_lists[end] < len(patients):
                    if patients[end] not in found:
                        self._check_with_witness(*witness, patients, end)
                    proof.longest_lists[end] = len(patients)
            if found and answer.size >= proof.largest_answer:
                self._check_not_cut_short(answer)
                proof.largest_answer = answer.size
        except FetchError:
            self._note_failure(search, patients)
            return {}
        return dict.fromkeys(patients, Page("Bundle")) | found

    def _note_failure(self, search: JointSearch, patients: Sequence[str]) -> None:
        known = self._of(search)
        known.recovers = time.monotonic() + FAILURE_SECONDS
        known.most_patients = min(known.most_patients, len(patients) // 2)
        known.proof = _Proof()

    def _check_with_witness(
        self, search: JointSearch, witness: str, patients: list[str], end: int
    ) -> None:
        others = [patient for patient in patients if patient != witness][: len(patients) - 1]
        listed = [*others, witness] if end else [witness, *others]
        if witness not in _ask(self._new_client(), search, listed):
            raise FetchError("the server does not answer for every patient on a list")

    def _check_not_cut_short(self, answer: JointAnswer) -> None:
        """If a limit was met, one patient's results and the others' add up to more than it."""
        search, patients, found = answer
        one = next(iter(found))
        parts = [one], [patient for patient in patients if patient != one]
        if sum(_size(_ask(self._new_client(), search, part)) for part in parts) > answer.size:
            raise FetchError("the server cut its answer short")


def _size(found: Mapping[str, Page]) -> int:
    return sum(page.size for page in found.values())


def _ask(client: Client, search: JointSearch, patients: list[str]) -> PagesByPatient:
    """Returns a page for each patient who has any results."""
    first, url = client.get(search.path(patients))
    found: PagesByPatient = defaultdict(lambda: Page("Bundle"))
    # The first page is checked at once. If the list was ignored, the rest is the whole hospital's.
    _share_out(first, search, patients, found)
    for page in client.all_pages(first, search.resource_type, url)[1:]:
        _share_out(page, search, patients, found)
    return dict(found)


def _share_out(page: Page, search: JointSearch, patients: list[str], found: PagesByPatient) -> None:
    """Adds the page's contents to `found`. Raises FetchError if it is unclear whose any part is."""
    is_plain = page.resource_type == "Bundle" and not (page.deletions or page.included)
    if not is_plain or any(map(withholds, page.issues)):
        raise FetchError("the answer may lack some patient's records")
    by_address = {f"Patient/{patient}": patient for patient in patients}

    def pages_for(resource: fhir.Known | None) -> list[Page]:
        if resource and type(resource).__name__ == search.resource_type:
            addresses = {resolve(each, page.aliases) for each in search.references_in(resource)}
            if pages := [found[by_address[a]] for a in addresses if a in by_address]:
                return pages
        raise FetchError("the answer holds something that is of no patient on the list")

    # Thousands of results share a few subjects, so each way of writing one is resolved once.
    by_subject: dict[tuple[type, str | None], list[Page]] = {}
    for resource in page.resources:
        subject = fhir.subject_of(resource)
        key = type(resource), subject.reference if subject else None
        if key[1] is None or key not in by_subject:
            by_subject[key] = pages_for(resource)
        for own in by_subject[key]:
            own.resources.append(resource)
    for gap in page.gaps:
        for own in pages_for(gap.remains):
            own.gaps.append(gap)
    for own in found.values():
        own.size = len(own.resources) + len(own.gaps)
        own.aliases |= page.aliases
