"""Puts a search to a server in one form after another, until the server accepts one.

A *form* is one way to ask, such as by code with `_count`, or by patient alone. A *complete* form
finds everything that a model could read. The others, such as one search for each category, are for
servers that refuse every complete form. They are tried last, and are never remembered.
"""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias

from cds.chart.bundles import NotFhir, Page, read_page
from cds.chart.gaps import Gap
from cds.chart.persons import Person
from cds.chart.resource_types import REQUIRED_TYPES, TEXT_TYPES
from cds.chart.searchsets import withholds
from cds.fhir.client import MAX_RESOURCES, Client, unless_gone
from cds.fhir.http import FetchError
from cds.fhir.searches import PAGE_SIZE, Search, code_lists
from cds.terminology.index import Code

REMEMBERED_SECONDS = 60
"""For how long the complete form that a server last accepted is tried first."""

_DOCUMENTS_ON_A_PAGE = 100  # The most that Oracle allows.
_REFUSED = (400, 422, 501)
# How servers answer a search of a type that they do not have. HAPI's answer is 404.
_TYPE_REFUSED = (*_REFUSED, 403, 404, 405, 410)

_Ask: TypeAlias = Callable[[Mapping[str, str]], list[Page]]
"""Makes a search, given the parameters that all forms share."""


class TypeAbsent(FetchError):
    """The server refuses the search, and its CapabilityStatement lists other types but not this."""


class NoSearchAcrossPatients(FetchError):
    """The server refuses every form of a search that names no patient."""


class _Subdivision(NamedTuple):
    """A parameter that some servers demand, so that a search must be made once for each value."""

    parameter: str
    values: tuple[str, ...]
    """The server must accept the first value. It may refuse the others."""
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
    "DocumentReference": _Subdivision("category", ("clinical-note",)),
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
    is_complete: bool = True
    after_server_error: "_Form | None" = None
    """The form to use instead if the server answers this one with HTTP 500."""
    misses_any_without: str | None = None
    """A parameter such as `category`, if this form misses resources that have no usual value."""


class _Accepted(NamedTuple):
    form: _Form
    pages: list[Page]
    refusals: list[FetchError]
    """How the server refused the forms that were tried before."""


def is_refusal(error: FetchError) -> bool:
    """Whether the server objects to the form of one patient's search, so that another may work."""
    # athenahealth answers 403 when a required parameter is missing.
    return error.status in _REFUSED or (error.status == 403 and b"parameter" in error.body)


def search_person(client: Client, search: Search, person: Person) -> list[Page]:
    """Searches the record in use, and each record that was merged into it."""
    pages = search_patient(client, search, person.id)
    for retired in person.retired:
        pages += unless_gone(partial(search_patient, client, search, retired))
    return pages


def search_patient(client: Client, search: Search, patient_id: str) -> list[Page]:
    """Searches one record. Raises TypeAbsent if the server has no resources of the type at all."""
    kind = search.resource_type
    if kind == "Patient":
        return client.read(kind, patient_id)
    try:
        accepted = _remembered_form_first(client, kind, _patient_forms(client, search, patient_id))
    except FetchError as error:
        if error.status in _TYPE_REFUSED and _is_unlisted(client, kind):
            raise TypeAbsent(f"the server has no {kind} records") from None
        raise
    if parameter := accepted.form.misses_any_without:
        return [*accepted.pages, _gap_from_subdividing(kind, parameter, accepted)]
    return accepted.pages


def search_across_patients(
    client: Client, kind: str, codes: list[Code], without: Collection[str]
) -> list[Page]:
    """Finds every patient's resources with these codes, and perhaps others too.

    `without` names the parameters that the site's mappings say not to send.
    """

    def is_refused(error: FetchError) -> bool:
        return error.status in (*_REFUSED, 403)

    bases = _base_parameters({}, is_counted="_count" not in without)
    forms = _forms("plain", partial(client.search, kind), bases)
    if "code" not in without:
        forms = _forms("code", partial(_by_code, client, kind, code_lists(codes)), bases) + forms
    try:
        return _first_accepted(forms, is_refused).pages
    except FetchError as error:
        if not is_refused(error):
            raise
    cause = f"the server refuses to search every patient's {kind}: use a Group or List"
    raise NoSearchAcrossPatients(cause)


def _first_accepted(forms: Iterable[_Form], is_refused: Callable[[FetchError], bool]) -> _Accepted:
    """Tries the forms in order. Raises the last refusal, or the first error of any other kind."""
    refusals: list[FetchError] = []
    for form in forms:
        try:
            return _Accepted(form, form.run(), refusals)
        except FetchError as error:
            if error.status == 500 and (substitute := form.after_server_error):
                return _Accepted(substitute, substitute.run(), refusals)
            if not is_refused(error):
                raise
            refusals.append(error)
    raise refusals[-1]


def _remembered_form_first(client: Client, kind: str, forms: list[_Form]) -> _Accepted:
    """Saves a server from refusing the same forms on every call. `forms` has the best first."""
    memory = client.server.search_forms
    remembered, expires = memory.get(kind, ("", 0))
    if time.monotonic() >= expires:
        remembered = ""
    try:
        accepted = _first_accepted(sorted(forms, key=lambda f: f.name != remembered), is_refusal)
    except FetchError:
        if remembered:
            memory.pop(kind, None)
        raise
    form = accepted.form
    if form.name == remembered:
        return accepted
    if form.is_complete and form is not forms[0]:
        memory[kind] = form.name, time.monotonic() + REMEMBERED_SECONDS
    elif remembered:
        memory.pop(kind, None)
    return accepted


def _patient_forms(client: Client, search: Search, patient_id: str) -> list[_Form]:
    """Lists the forms of one patient's search, with the best first."""
    kind, patient = search.resource_type, {"patient": patient_id}
    size = _DOCUMENTS_ON_A_PAGE if kind in TEXT_TYPES else PAGE_SIZE
    bases = _base_parameters(patient, is_counted=search.is_counted, size=size)
    forms = _forms("plain", partial(client.shared_search, kind), bases)
    if search.codes:
        by_code = _forms("code", partial(_by_code, client, kind, [search.codes]), bases)
        ask = partial(_by_code, client, kind, search.qualified_codes)
        qualified = _forms("system and code", ask, bases, is_complete=False)
        # Some servers fail on a code that has no system, rather than refuse it.
        pairs = zip(by_code, qualified, strict=True)
        by_code = [form._replace(after_server_error=other) for form, other in pairs]
        forms = by_code + forms + qualified
    elif kind in SUBDIVISIONS:
        # The refusals so far may have been passing ones, so ask once more before subdividing.
        forms.append(_Form("again", partial(client.search, kind, patient), is_complete=False))
    if subdivision := SUBDIVISIONS.get(kind):
        subdivided = _forms(
            "subdivided", partial(_by_value, client, kind), bases, is_complete=False
        )
        parameter = None if subdivision.covers_all else subdivision.parameter
        forms += [form._replace(misses_any_without=parameter) for form in subdivided]
    return forms


def _base_parameters(
    given: dict[str, str], *, is_counted: bool, size: int = PAGE_SIZE
) -> list[dict[str, str]]:
    """Each form is tried with `_count`, if the site allows that, and then without."""
    return [given | {"_count": str(size)}, given] if is_counted else [given]


def _forms(
    name: str, ask: _Ask, bases: list[dict[str, str]], *, is_complete: bool = True
) -> list[_Form]:
    return [_Form(f"{name} by {list(base)}", partial(ask, base), is_complete) for base in bases]


def _by_code(
    client: Client, kind: str, lists: Sequence[tuple[str, ...]], base: Mapping[str, str]
) -> list[Page]:
    return [page for codes in lists for page in client.search_by_code(kind, base, codes)]


def _by_value(client: Client, kind: str, base: Mapping[str, str]) -> list[Page]:
    """Searches once for each value of the parameter that subdivides this type."""
    parameter, (first, *others), _ = SUBDIVISIONS[kind]
    pages = client.shared_search(kind, {**base, parameter: first})
    for value in others:
        try:
            pages += client.shared_search(kind, {**base, parameter: value})
        except FetchError as error:
            if error.status not in _REFUSED:
                raise
            pages.append(_page_for_refused_value(error, kind, parameter, value))
    return pages


def _page_for_refused_value(error: FetchError, kind: str, parameter: str, value: str) -> Page:
    """A refusal that names the parameter or value means "no such records". Any other is a gap."""
    issues = []
    with suppress(NotFhir):
        issues = list(filter(withholds, read_page(error.body, MAX_RESOURCES).issues))
    if issues or _mentions(error, parameter, value):
        return Page("Bundle", issues=issues)
    text = f"The EHR refused to search {kind} records of the {parameter} {value}."
    return Page("Bundle", search_gaps=[Gap(text)])


def _gap_from_subdividing(kind: str, parameter: str, accepted: _Accepted) -> Page:
    # A server that demands a category, and has filed this patient's records under some, is
    # believed when it shows no diagnosis. Otherwise every patient there would have a card.
    is_demanded = any(_mentions(error, "required", parameter) for error in accepted.refusals)
    gap = Gap(
        f"The EHR would search {kind} records only by {parameter}, "
        f"so any with no standard {parameter} were not read.",
        spares_screening=is_demanded and any(page.resources for page in accepted.pages),
    )
    return Page("Bundle", search_gaps=[gap])


def _is_unlisted(client: Client, kind: str) -> bool:
    try:
        return kind not in REQUIRED_TYPES and client.capabilities().may_be_absent(kind)
    except FetchError:
        return False


def _mentions(error: FetchError, *words: str) -> bool:
    """Whether the server's own explanation of a refusal has any of these words."""
    return any(word.encode() in error.body.lower() for word in words)
