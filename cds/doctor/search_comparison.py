"""Puts one patient's search to a server in several forms, to find those that it gets wrong.

A server may accept `_count` or `code`, and then silently leave results out. No single answer shows
that, but comparing the answers to several forms does.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from cds.chart.bundles import Page
from cds.chart.resource_types import codings
from cds.chart.resources import Known, Observation, type_of
from cds.fhir.client import Client
from cds.fhir.http import FetchError
from cds.fhir.search_forms import SUBDIVISIONS, is_refusal
from cds.fhir.searches import PAGE_SIZE, Plan, code_token
from cds.terminology.index import Code

_CODES_TO_TRY = 3
_PAGES_TO_TRY = 3

ById: TypeAlias = dict[str | None, Known]


class Discrepancy(NamedTuple):
    text: str
    parameter: Literal["code", "_count"] | None
    """The parameter to do without, or None if even a search by patient alone is wrong."""


def _by_id(pages: Iterable[Page], kind: str) -> ById:
    return {r.id: r for page in pages for r in page.contents() if type_of(r) == kind}


class Comparison:
    """Compares the forms of search for one resource type."""

    def __init__(
        self, client: Client, plan: Plan, kind: str, patient_id: str, usual: Sequence[Page] | None
    ) -> None:
        """`usual` is what the service's own searches found, or None if they failed."""
        self._client, self._plan, self._kind = client, plan, kind
        self._patient = {"patient": patient_id}
        self._left_out = plan.terminology.file.searches.without
        self._usual = None if usual is None else _by_id(usual, kind)
        self.seen: ById = dict(self._usual or {})
        """All that any form has found."""

    def run(self) -> list[Discrepancy]:
        """Tries each form. Raises FetchError if a plain search fails, and is not just refused."""
        plain = self._ask({})
        subdivided = list(self._subdivided())
        # A server that refuses the plain search is compared within its first category or intent.
        narrowing, reference = subdivided[0] if plain is None and subdivided else ({}, plain or {})
        found = [] if "_count" in self._left_out else [*self._counted(narrowing, reference)]
        if self._kind == "Observation" and "code" not in self._left_out:
            found += self._coded()
            # A discrepancy that has been found already would explain these too.
            found = found or list(self._missed_by_code())
        if plain is not None and (missed := self.seen.keys() - plain.keys()):
            text = f"a search by patient alone misses {self._share(missed)}, with no sign of it"
            found.append(Discrepancy(text, None))
        return found

    def _share(self, missed: set[str | None]) -> str:
        return f"{len(missed)} of the {len(self.seen)} that other forms find"

    def _ask(self, parameters: dict[str, str]) -> ById | None:
        """Returns None if the server refuses this form. That is harmless, as the service adapts."""
        try:
            pages = self._client.search_as_given(self._kind, self._patient | parameters)
        except FetchError as error:
            if is_refusal(error):
                return None
            raise
        found = _by_id(pages, self._kind)
        self.seen |= found
        return found

    def _subdivided(self) -> Iterator[tuple[dict[str, str], ById]]:
        if subdivision := SUBDIVISIONS.get(self._kind):
            for value in subdivision.values:
                narrowing = {subdivision.parameter: value}
                try:
                    if (found := self._ask(narrowing)) is not None:
                        yield narrowing, found
                except FetchError:
                    continue  # A client need not be allowed every category.

    def _counted(self, narrowing: dict[str, str], reference: ById) -> Iterator[Discrepancy]:
        """Tries the service's own page size, and one small enough to need several pages."""
        for size in (PAGE_SIZE, max(len(reference) // _PAGES_TO_TRY, 1)):
            try:
                found = self._ask(narrowing | {"_count": str(size)})
            except FetchError as error:
                yield Discrepancy(f"with _count={size}, {error}", "_count")
                return
            if found is not None and (missed := reference.keys() - found.keys()):
                text = f"with _count={size} it misses {self._share(missed)}"
                yield Discrepancy(text, "_count")
                return

    def _coded(self) -> Iterator[Discrepancy]:
        """Asks for a few of the patient's own codes together, so that the answer is known."""
        holders: dict[Code, set[str | None]] = {}
        for name, result in sorted(self.seen.items(), key=lambda item: not self._is_read(item[1])):
            assert isinstance(result, Observation)
            for coding in result.code.coding:
                if coding.system and coding.code:
                    holders.setdefault((coding.system, coding.code), set()).add(name)
        if not (codes := list(holders)[:_CODES_TO_TRY]):
            return
        expected = set().union(*(holders[code] for code in codes))
        try:
            found = self._ask({"code": ",".join(map(code_token, codes))})
        except FetchError as error:
            yield Discrepancy(f"with a list of system|code, {error}", "code")
            return
        if found is None:
            return
        if missed := expected - found.keys():
            text = (
                f"a list of system|code misses {len(missed)} of the {len(expected)} that have them"
            )
            yield Discrepancy(text, "code")
        elif found.keys() == self.seen.keys() != expected:
            yield Discrepancy("it ignores code, so each search downloads every result", "code")

    def _missed_by_code(self) -> Iterator[Discrepancy]:
        """Looks for results that a model would read, but that the usual searches do not find."""
        if self._usual is None:
            return
        unfound = [result for name, result in self.seen.items() if name not in self._usual]
        if missed := sum(map(self._is_read, unfound)):
            text = (
                f"the service's searches by code miss {missed} that a model would read, as happens "
                "when a result is a component of an unlisted panel or its system is spelt oddly"
            )
            yield Discrepancy(text, "code")

    def _is_read(self, result: Known) -> bool:
        concepts = self._plan.terminology.tables["result"].find(codings(result))
        return any(not held.isdisjoint(concepts) for held in self._plan.concepts.values())
