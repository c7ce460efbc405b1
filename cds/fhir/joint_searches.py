"""Searches for many patients at once, and believes only as much of the answer as is shown true.

A *joint* search lists its patients, as in `Condition?patient=a,b,c`. FHIR says that this finds the
resources of any of them (https://hl7.org/fhir/R4/search.html#combining), but not every server does
so, and one that does not may fail silently:

- It may read only the first patient, the last, or the first few, so that the others seem to have
  nothing. So an empty result counts only once the server has answered for both ends of a list that
  long. Where nobody at an end has anything, a *witness*, who is known to, is put there.
- It may stop at some number of results, with no link to the rest. No answer that is smaller than
  an earlier one can have met that limit. Any other is asked for again in two parts, to compare.
- It may ignore the list, and so answer about people who are not on it.

Each resource type is judged on its own, since a server may have separate code for each.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias
from urllib.parse import quote, urlencode

from cds.chart import resources as fhir
from cds.chart.bundles import Page
from cds.chart.references import resolve
from cds.chart.searchsets import withholds
from cds.fhir.client import Client, address_of
from cds.fhir.http import FetchError

MOST_PATIENTS = 25
REMEMBERED_SECONDS = 900
"""For how long what a server has shown is relied on. It may be upgraded, or have had an outage."""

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
        return f"{self.resource_type}?{urlencode(query, safe=':,', quote_via=quote)}"

    def references_in(self, resource: fhir.Known) -> list[fhir.Reference | None]:
        """Returns those by which this search could have found the resource."""
        if not isinstance(resource, fhir.Patient):
            return [fhir.subject_of(resource)]
        if self.parameter == "link":
            return [link.other for link in resource.link]
        return [fhir.Reference(fhir.address(resource))]


BY_ID = JointSearch("Patient", "_id")
BY_LINK = JointSearch("Patient", "link")


@dataclass(slots=True)
class _Shown:
    """What a server has shown of one resource type and parameter."""

    most_patients: int = MOST_PATIENTS
    """How many to list. It is halved by each failure."""
    answered_ends: dict[int, int] = field(default_factory=lambda: dict.fromkeys(_ENDS, 1))
    """For the first place and the last, the longest list in which it was answered for."""
    largest_answer: int = 0
    witness: tuple[JointSearch, str] | None = None
    """A search, and a patient for whom it finds something."""
    may_hold_none: bool = True
    """False once the server has failed to show that it holds no resource of the type at all."""

    @property
    def longest_list(self) -> int:
        return min(self.answered_ends.values())


class JointSearches:
    """One server's joint searches. Threads share it: a race between them only costs a request."""

    def __init__(self, new_client: Callable[[], Client]) -> None:
        """`new_client` is for the requests that only test the server."""
        self._new_client = new_client
        self._shown: dict[tuple[str, str], _Shown] = {}
        self._forgets = 0.0

    def _of(self, search: JointSearch) -> _Shown:
        if time.monotonic() >= self._forgets:
            self._shown, self._forgets = {}, time.monotonic() + REMEMBERED_SECONDS
        return self._shown.setdefault((search.resource_type, search.parameter), _Shown())

    def lists(self, search: JointSearch, patients: Sequence[str]) -> list[list[str]]:
        """Returns the lists to ask for. A patient who is on none must be asked for alone."""
        most = self._of(search).most_patients
        # An id with a comma, or anything else that FHIR does not allow, would spoil the list.
        listable = sorted(patient for patient in patients if address_of("Patient", patient))
        lists = (listable[start : start + most] for start in range(0, len(listable), most))
        return [listed for listed in lists if len(listed) > 1]

    def note_failure(self, search: JointSearch, patients: Sequence[str]) -> None:
        shown = self._of(search)
        shown.most_patients = min(shown.most_patients, len(patients) // 2)

    def note_witness(self, search: JointSearch, patient: str) -> None:
        """Notes that the search finds something for this patient."""
        self._of(search).witness = search, patient

    def answers(self, client: Client, search: JointSearch, patients: list[str]) -> PagesByPatient:
        """Returns each patient's whole answer. Those left out must be asked for alone.

        Raises FetchError if the search fails, or the server is found to have answered it wrongly.
        """
        found = _ask(client, search, patients)
        if found:
            self.note_witness(search, next(iter(found)))
        is_empty_believed = self._reads_whole_list(search, patients, found)
        if search.parameter == BY_ID.parameter:
            return found  # A read will tell why a Patient is missing.
        self._check_not_cut_short(search, patients, found)
        return dict.fromkeys(patients if is_empty_believed else (), Page("Bundle")) | found

    def _reads_whole_list(
        self, search: JointSearch, patients: list[str], found: PagesByPatient
    ) -> bool:
        """Returns False if that cannot be told yet. Raises FetchError if the server does not."""
        shown = self._of(search)
        for end in _ENDS:
            if shown.answered_ends[end] >= len(patients):
                continue
            if patients[end] not in found:
                if shown.witness is None:
                    return self._is_nothing_to_find(search, len(patients))
                self._ask_with_witness(*shown.witness, patients, end)
            shown.answered_ends[end] = len(patients)
        return True

    def _ask_with_witness(
        self, search: JointSearch, witness: str, patients: list[str], end: int
    ) -> None:
        listed = [patient for patient in patients if patient != witness][: len(patients) - 1]
        listed = [*listed, witness] if end else [witness, *listed]
        if witness not in _ask(self._new_client(), search, listed):
            raise FetchError("the server does not answer for every patient on a list")

    def _is_nothing_to_find(self, search: JointSearch, length: int) -> bool:
        """With no witness, an empty answer is judged by the server's lists of other types."""
        shown = self._of(search)
        proven = {name for (_, name), s in self._shown.copy().items() if s.longest_list >= length}
        if "patient" not in proven:
            return False
        if search.parameter == BY_LINK.parameter:
            # Merges are too rare to wait for a witness. The server reads lists of references, and
            # lists in a search of Patients, and this is both.
            return BY_ID.parameter in proven
        if shown.may_hold_none:
            try:
                sample = {"_count": "1", "_elements": "id"}
                page = self._new_client().first_page(search.resource_type, sample)
                shown.may_hold_none = page.is_empty and not (page.total or page.links.get("next"))
            except FetchError:
                shown.may_hold_none = False
        return shown.may_hold_none

    def _check_not_cut_short(
        self, search: JointSearch, patients: list[str], found: PagesByPatient
    ) -> None:
        """If a limit was met, one patient's results and the others' add up to more than it."""
        shown, size = self._of(search), _size(found)
        if not size or size < shown.largest_answer:
            return
        shown.largest_answer = size
        one = next(iter(found))
        parts = [one], [patient for patient in patients if patient != one]
        if sum(_size(_ask(self._new_client(), search, part)) for part in parts) > size:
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
