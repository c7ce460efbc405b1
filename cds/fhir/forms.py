"""The forms in which one patient's search can be put to a server, and which to try next.

A *whole* form finds all that the reader would accept. The others are for servers that refuse every
whole form. They are tried last on every call, and never remembered.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from cds.chart.export_types import NEVER_ABSENT
from cds.chart.omissions import Shortfall, withholds
from cds.chart.pages import NotFhir, Page, read_page
from cds.fhir.client import MAX_RESOURCES, Client
from cds.fhir.http import FetchError
from cds.fhir.searches import PAGE_SIZE, Search

REMEMBERED_SECONDS = 60

_REFUSED = (400, 422, 501)
# How servers answer a search of a type that they do not have. HAPI's answer is 404.
_TYPE_REFUSED = (*_REFUSED, 403, 404, 405, 410)


class TypeAbsent(FetchError):
    """The server refuses the search, and its CapabilityStatement lists other types but not this."""


class _Subdivision(NamedTuple):
    """A parameter without which some servers search no resource of a type."""

    parameter: str
    values: tuple[str, ...]
    """The first must be accepted."""
    covers_all: bool = False
    """Whether FHIR requires every resource to have one of the values."""


SUBDIVISIONS = {
    "Observation": _Subdivision(
        "category",
        (
            *("laboratory", "survey", "exam", "procedure"),
            *("therapy", "imaging", "social-history", "vital-signs"),
        ),
    ),
    "Condition": _Subdivision(
        "category", ("problem-list-item", "encounter-diagnosis", "health-concern")
    ),
    "MedicationRequest": _Subdivision(
        "intent",
        (
            *("order", "original-order", "instance-order", "reflex-order", "filler-order"),
            *("plan", "proposal", "option"),
        ),
        covers_all=True,
    ),
}


class _Form(NamedTuple):
    name: str
    run: Callable[[], list[Page]]
    is_whole: bool


def is_refusal(error: FetchError) -> bool:
    """Whether it is the form of the search that the server objects to."""
    # athenahealth answers 403 when a required parameter is missing.
    return error.status in _REFUSED or (error.status == 403 and b"parameter" in error.body)


def search_patient(client: Client, search: Search, patient_id: str) -> list[Page]:
    """Raises TypeAbsent if the server has no such resources at all, or else any FetchError."""
    kind = search.resource_type
    if kind == "Patient":
        return client.read(kind, patient_id)
    try:
        return _Attempts(client, search, patient_id).first_accepted()
    except FetchError as error:
        if error.status in _TYPE_REFUSED and _is_unlisted(client, kind):
            raise TypeAbsent(f"the server has no {kind} records") from None
        raise


def _is_unlisted(client: Client, kind: str) -> bool:
    try:
        return kind not in NEVER_ABSENT and client.capabilities().may_be_absent(kind)
    except FetchError:
        return False


class _Attempts:
    def __init__(self, client: Client, search: Search, patient_id: str) -> None:
        self._client, self._search, self._kind = client, search, search.resource_type
        self._patient = {"patient": patient_id}
        self._refusals: list[FetchError] = []

    def first_accepted(self) -> list[Page]:
        forms, memory = self._forms(), self._client.server.search_forms
        best = forms[0]
        remembered, expires = memory.get(self._kind, ("", 0))
        if time.monotonic() >= expires:
            remembered = ""
        for form in sorted(forms, key=lambda form: form.name != remembered):
            try:
                pages = form.run()
            except FetchError as error:
                if form.name == remembered:
                    memory.pop(self._kind, None)
                if error.status == 500 and form.name.startswith("code"):
                    # Some servers fail on a code with no system, rather than refuse it.
                    return next(f for f in forms if f.name == f"system and {form.name}").run()
                if not is_refusal(error):
                    raise
                self._refusals.append(error)
                continue
            if form.is_whole and form.name not in (best.name, remembered):
                memory[self._kind] = form.name, time.monotonic() + REMEMBERED_SECONDS
            return pages
        raise self._refusals[-1]

    def _forms(self) -> list[_Form]:
        client, search, kind = self._client, self._search, self._kind
        sizes = {"": self._patient}
        if search.is_counted:
            sizes = {" with _count": self._patient | {"_count": str(PAGE_SIZE)}} | sizes

        def in_each_size(
            name: str, way: Callable[[dict[str, str]], list[Page]], *, is_whole: bool
        ) -> list[_Form]:
            return [_Form(name + s, partial(way, given), is_whole) for s, given in sizes.items()]

        forms = in_each_size("plain", partial(client.query_once, kind), is_whole=True)
        if search.codes:
            by_code = partial(client.by_code, kind, codes=search.codes)
            forms = in_each_size("code", by_code, is_whole=True) + forms
            forms += in_each_size("system and code", self._by_system_and_code, is_whole=False)
        elif kind in SUBDIVISIONS:
            # The refusals so far may have been passing ones.
            forms.append(_Form("again", partial(client.query, kind, self._patient), is_whole=False))
        if kind in SUBDIVISIONS:
            forms += in_each_size("subdivided", self._subdivided, is_whole=False)
        return forms

    def _by_system_and_code(self, given: dict[str, str]) -> list[Page]:
        """For a server that takes no code without its system: each is asked under every alias."""
        lists = self._search.qualified_codes
        return [page for codes in lists for page in self._client.by_code(self._kind, given, codes)]

    def _subdivided(self, given: dict[str, str]) -> list[Page]:
        kind = self._kind
        parameter, (first, *others), covers_all = SUBDIVISIONS[kind]
        pages = self._client.query_once(kind, given | {parameter: first})
        for value in others:
            try:
                pages += self._client.query_once(kind, given | {parameter: value})
            except FetchError as error:
                if error.status not in _REFUSED:
                    raise
                pages.append(self._refused_value(error, parameter, value))
        if covers_all:
            return pages
        # A server that demands a category, and has filed this patient's records under some, is
        # believed when it shows no diagnosis. Otherwise every patient there would have a card.
        is_demanded = any(_names(error, "required", parameter) for error in self._refusals)
        shortfall = Shortfall(
            diagnostics=f"The EHR would search {kind} records only by {parameter}, "
            f"so any with no standard {parameter} were not read.",
            spares_screening=is_demanded and any(page.resources for page in pages),
        )
        return [*pages, Page("Bundle", issues=[shortfall])]

    def _refused_value(self, error: FetchError, parameter: str, value: str) -> Page:
        """A refusal that names the value says that there are no such records. Others may not."""
        issues = []
        with suppress(NotFhir):
            issues = list(filter(withholds, read_page(error.body, MAX_RESOURCES).issues))
        if not (issues or _names(error, parameter, value)):
            text = f"The EHR refused to search {self._kind} records of the {parameter} {value}."
            issues = [Shortfall(diagnostics=text)]
        return Page("Bundle", issues=issues)


def _names(error: FetchError, *words: str) -> bool:
    return any(word.encode() in error.body.lower() for word in words)
