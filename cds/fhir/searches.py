"""The searches that a set of models needs. They are both our prefetch templates and our queries."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from urllib.parse import quote

from cds.models.model import Model
from cds.terminology.index import PATIENT, Code

PAGE_SIZE = 500
# Leaves room, under the 2,000 characters that any server takes, for its base and a long id.
_LONGEST_CODE_LIST = 1500
_KEYS = {
    "Patient": "patient",
    "Condition": "conditions",
    "Procedure": "procedures",
    "Encounter": "encounters",
    "ServiceRequest": "serviceRequests",
    "MedicationRequest": "medicationRequests",
    "MedicationAdministration": "medicationAdministrations",
}


@dataclass(frozen=True, slots=True)
class Search:
    key: str
    resource_type: str
    concepts: frozenset[str]
    codes: tuple[str, ...] = ()
    """Search tokens. For Observations only: some servers search nothing else by code."""
    qualified_codes: tuple[tuple[str, ...], ...] = ()
    """The same with no bare code, for a server that refuses those: lists that each fit a URL."""
    is_counted: bool = True
    """Whether `_count` is sent."""

    @property
    def template(self) -> str:
        if self.resource_type == "Patient":
            return "Patient/{{context.patientId}}"
        codes = f"&code={quote(','.join(self.codes), safe=':/|,')}" if self.codes else ""
        count = f"&_count={PAGE_SIZE}" if self.is_counted else ""
        return f"{self.resource_type}?patient={{{{context.patientId}}}}{codes}{count}"


RELATIVES = Search("relatedPersons", "RelatedPerson", frozenset())
"""Only ever prefetched. Some servers refuse this search, so we ourselves read each one by id."""


class Plan:
    def __init__(self, models: Sequence[Model]) -> None:
        self.models = models
        self.terminology = models[0].terminology
        self._left_out = self.terminology.file.searches.without
        self.searches = {search.key: self._fitted(search) for search in _searches(models)}
        self.screening_concepts = frozenset().union(*(m.screening_concepts for m in models))
        self.concepts = {key: search.concepts for key, search in self.searches.items()}
        self.screening = {model: self._keys(model.screening_concepts) for model in models}
        self.everything = {model: self._keys(model.all_concepts) for model in models}

    def _fitted(self, search: Search) -> Search:
        return replace(search, is_counted="_count" not in self._left_out)

    def _keys(self, concepts: frozenset[str]) -> frozenset[str]:
        return frozenset(
            key for key, held in self.concepts.items() if not held.isdisjoint(concepts)
        )

    def prefetch(self) -> dict[str, str]:
        has_donor = any(model.donor_concepts for model in self.models)
        relatives = [self._fitted(RELATIVES)] if has_donor else []
        return {s.key: s.template for s in (*self.searches.values(), *relatives)}


def _searches(models: Sequence[Model]) -> Iterable[Search]:
    by_type: dict[str, set[str]] = defaultdict(set, Patient={PATIENT})
    holders: dict[Code, set[str]] = defaultdict(set)
    users: dict[Code, set[str]] = defaultdict(set)
    screened: set[Code] = set()
    for model in models:
        for name in model.all_concepts - {PATIENT}:
            concept = model.concept(name)
            for resource_type in concept.resource_types:
                by_type[resource_type].add(name)
            for code in (*concept.codes, *concept.donor_codes) if concept.is_result else ():
                holders[code].add(name)
                if name in model.usual_concepts:
                    users[code].add(model.id)
                if name in model.screening_concepts:
                    screened.add(code)
    for resource_type, key in _KEYS.items():
        if resource_type in by_type:
            yield Search(key, resource_type, frozenset(by_type[resource_type]))

    terminology = models[0].terminology
    if "code" in terminology.file.searches.without:
        yield Search("observations", "Observation", frozenset(by_type["Observation"]))
        return

    # Codes that the same models need go together: nothing is sent twice, and one search's
    # failure costs no model that could have done without it.
    groups: dict[tuple[str, ...], list[Code]] = defaultdict(list)
    for code in sorted(holders):
        groups[() if code in screened else tuple(sorted(users[code] or [""]))].append(code)
    systems = terminology.systems
    for group, codes in sorted(groups.items()):
        for chunk in code_chunks(codes, systems.to_search):
            tokens = _tokens(form for code in chunk for form in systems.to_search(*code))
            aliased = [form for code in chunk for form in systems.under_each_alias(*code)]
            # The key changes with the codes, so that a hand-entered template that has gone
            # stale is ignored, rather than taken for the whole answer.
            key = (
                f"{'results' if group else 'screening'}{zlib.crc32(' '.join(tokens).encode()):08x}"
            )
            concepts = frozenset(name for code in chunk for name in holders[code])
            qualified = tuple(map(_tokens, code_chunks(aliased)))
            yield Search(key, "Observation", concepts, tokens, qualified)


def _tokens(codes: Iterable[Code]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(code_token, codes)))


def code_token(code: Code) -> str:
    escapes = str.maketrans({character: f"\\{character}" for character in "\\$,|"})
    return "|".join(part.translate(escapes) for part in code if part)


def code_chunks(
    codes: list[Code], forms: Callable[[str, str], Iterable[Code]] | None = None
) -> list[list[Code]]:
    """Lists that each fit in a URL. `forms` gives all that will be sent for one code."""
    chunks: list[list[Code]] = [[]]
    length = 0
    for code in codes:
        sent = _tokens(forms(*code) if forms else [code])
        size = len(quote(",".join(sent) + ",", safe=":/,"))
        if chunks[-1] and length + size > _LONGEST_CODE_LIST:
            chunks.append([])
            length = 0
        chunks[-1].append(code)
        length += size
    return chunks
