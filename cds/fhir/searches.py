"""The searches that a set of models needs. They are both our prefetch templates and our queries.

The *screening* searches show whether a model covers a patient at all. Most patients are not
covered, so the other searches are sent only for those who are. The few screening searches that
hold a diagnosis are enough to rule out nearly everyone, so an EHR need prefetch no others.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias
from urllib.parse import quote

from cds.chart.resource_types import RESOURCE_TYPES, types_holding
from cds.chart.timeline import Window
from cds.models.model import Model
from cds.models.reach import reach_of, spanning_all
from cds.models.spans import ALWAYS
from cds.terminology.index import PATIENT, Code, Terminology

PAGE_SIZE = 500
# Leaves room, under the 2,000 characters that any server takes, for its base and a long id.
_LONGEST_CODE_LIST = 1500
_SCREENING_GROUP: tuple[str, ...] = ()
_SELDOM_NEEDED_GROUP = ("",)
_Groups: TypeAlias = dict[tuple[str, ...], list[Code]]


@dataclass(frozen=True, slots=True)
class Search:
    key: str
    """Its name in a hook's `prefetch`."""
    resource_type: str
    concepts: frozenset[str]
    codes: tuple[str, ...] = ()
    """Its search tokens. Only Observations have any: some servers search nothing else by code."""
    qualified_codes: tuple[tuple[str, ...], ...] = ()
    """The codes again, each with a system, for a server that demands one. Each list fits a URL."""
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
"""Some servers refuse this search. It then finds nobody, and each relative is read by id."""


class Plan:
    """The searches for a set of models, and which of them each model needs."""

    def __init__(self, models: Sequence[Model], *, splits_by_reach: bool = False) -> None:
        self.models = models
        self.terminology = models[0].terminology
        self._is_counted = "_count" not in self.terminology.file.searches.without
        searches = _searches(models, splits_by_reach=splits_by_reach)
        self.searches = {s.key: replace(s, is_counted=self._is_counted) for s in searches}
        self.concepts = {key: search.concepts for key, search in self.searches.items()}
        """The concepts that each search holds, by its key."""
        self.all_concepts = frozenset().union(*self.concepts.values())
        self.screening_concepts = frozenset().union(*(m.screening_concepts for m in models))
        self.screening = {model: self._keys(model.screening_concepts) for model in models}
        """The keys of the searches that show whether each model covers a patient."""
        self.all_screening = frozenset().union(*self.screening.values())
        self.beyond_screening = frozenset(self.searches) - self.all_screening
        self.planning = {model: self._keys(_plans_and_signs(model)) for model in models}
        """The keys of those that show whether a patient with no coded day 0 may be covered."""
        self.everything = {model: self._keys(model.all_concepts) for model in models}
        """The keys of all the searches that each model may need."""

    @cached_property
    def split_by_reach(self) -> "Plan":
        """This plan with its results regrouped, so that no blood count is searched for together
        with a fact, which counts whenever it was charted. Its keys are not those of the prefetch.
        """
        return Plan(self.models, splits_by_reach=True)

    @cached_property
    def reach(self) -> dict[Model, dict[str, Window]]:
        """For each model and search, the days that the model usually reads, counted from day 0."""
        return {model: dict(self._reach_by_key(model)) for model in self.models}

    def _reach_by_key(self, model: Model) -> Iterator[tuple[str, Window]]:
        reach = reach_of(model)
        for key, held in self.concepts.items():
            if windows := [reach[name] for name in held & reach.keys()]:
                yield key, spanning_all(windows)

    def only(self, models: Collection[Model]) -> "Plan":
        """The same searches, so that prefetch still answers them, for some of the models."""
        narrowed = copy(self)
        narrowed.models = [model for model in self.models if model in models]
        narrowed.all_screening = frozenset().union(*(self.screening[model] for model in models))
        return narrowed

    def _keys(self, concepts: frozenset[str]) -> frozenset[str]:
        return frozenset(
            key for key, held in self.concepts.items() if not held.isdisjoint(concepts)
        )

    def prefetch(self) -> dict[str, str]:
        """Returns the prefetch templates for a CDS Hooks service that answers for these models."""
        searches = list(self.searches.values())
        if any(model.donor_concepts for model in self.models):
            searches.append(replace(RELATIVES, is_counted=self._is_counted))
        return {search.key: search.template for search in searches}

    def eligibility_prefetch(self) -> dict[str, str]:
        """Returns only the templates that rule out a patient who has no qualifying diagnosis."""
        keys = self._keys(frozenset().union(*map(_qualifying_concepts, self.models)))
        return {key: search.template for key, search in self.searches.items() if key in keys}


def _qualifying_concepts(model: Model) -> frozenset[str]:
    population = model.definition.population
    findings = *population.diagnoses, *population.unconfirmed
    return model.with_relatives([PATIENT, *(finding.concept for finding in findings)])


def _plans_and_signs(model: Model) -> frozenset[str]:
    anchor = model.definition.anchor
    return frozenset([*anchor.plan_concepts(), *anchor.signs, *anchor.advance_signs])


def _searches(models: Sequence[Model], *, splits_by_reach: bool) -> Iterator[Search]:
    """Yields one search for each resource type, except that Observations are searched by code."""
    by_type = _concepts_by_type(models)
    for name, kind in RESOURCE_TYPES.items():
        if kind.search_key and name in by_type:
            yield Search(kind.search_key, name, frozenset(by_type[name]))
    terminology = models[0].terminology
    if "code" in terminology.file.searches.without:
        yield Search("observations", "Observation", frozenset(by_type["Observation"]))
        return
    uses = _uses_by_code(models)
    groups: _Groups = defaultdict(list)
    dated: _Groups = defaultdict(list)
    reach = {model: reach_of(model) if splits_by_reach else {} for model in models}
    for code in sorted(uses):
        group = _group_of(uses[code])
        first_day = min(reach[model].get(concept, ALWAYS)[0] for model, concept in uses[code])
        is_dated = group != _SCREENING_GROUP and first_day > -math.inf
        (dated if is_dated else groups)[group].append(code)
    for group, codes in [*sorted(groups.items()), *_joined(dated, terminology).items()]:
        for chunk in _url_sized_chunks(codes, terminology.systems.to_search):
            concepts = frozenset(concept for code in chunk for _, concept in uses[code])
            prefix = "screening" if group == _SCREENING_GROUP else "results"
            yield _coded_search(prefix, chunk, concepts, terminology)


def _joined(groups: _Groups, terminology: Terminology) -> _Groups:
    """Joins groups that share a model and fit in one URL, as a search by date takes several."""
    joined: _Groups = {}
    for group, codes in sorted(groups.items(), reverse=True):
        for earlier in [each for each in joined if not set(each).isdisjoint(group)]:
            both = [*joined[earlier], *codes]
            if len(list(_url_sized_chunks(both, terminology.systems.to_search))) == 1:
                del joined[earlier]
                group, codes = (*earlier, *group), both
        joined[group] = codes
    return joined


def _concepts_by_type(models: Sequence[Model]) -> dict[str, set[str]]:
    by_type: dict[str, set[str]] = defaultdict(set, Patient={PATIENT})
    for model in models:
        for name in model.all_concepts - {PATIENT}:
            for resource_type in types_holding(model.concept(name)):
                by_type[resource_type].add(name)
    return by_type


def _uses_by_code(models: Sequence[Model]) -> dict[Code, list[tuple[Model, str]]]:
    """For each code of a result, lists the models that read it and the concept that it means."""
    uses: dict[Code, list[tuple[Model, str]]] = defaultdict(list)
    for model in models:
        for name in model.all_concepts - {PATIENT}:
            concept = model.concept(name)
            if concept.is_result:
                for code in (*concept.codes, *concept.donor_codes):
                    uses[code].append((model, name))
    return uses


def _group_of(uses: list[tuple[Model, str]]) -> tuple[str, ...]:
    """Names the group in which a code is searched for: usually the ids of the models that need it.

    Codes that the same models need go together. So nothing is sent twice, and the failure of one
    search costs no model that could have done without it.
    """
    if any(concept in model.screening_concepts for model, concept in uses):
        return _SCREENING_GROUP
    needed_by = {model.id for model, concept in uses if concept in model.usual_concepts}
    return tuple(sorted(needed_by)) or _SELDOM_NEEDED_GROUP


def _coded_search(
    prefix: str, codes: list[Code], concepts: frozenset[str], terminology: Terminology
) -> Search:
    systems = terminology.systems
    tokens = _tokens(form for code in codes for form in systems.to_search(*code))
    aliased = [form for code in codes for form in systems.under_each_alias(*code)]
    # The key changes with the codes. So a template that was entered in the EHR by hand, and has
    # gone stale, is ignored rather than taken for the whole answer.
    key = f"{prefix}{zlib.crc32(' '.join(tokens).encode()):08x}"
    return Search(key, "Observation", concepts, tokens, code_lists(aliased))


def code_token(code: Code) -> str:
    """Writes a code as a search takes it: `system|code`, or just `code` if it has no system."""
    escapes = str.maketrans({character: f"\\{character}" for character in "\\$,|"})
    return "|".join(part.translate(escapes) for part in code if part)


def code_lists(codes: list[Code]) -> tuple[tuple[str, ...], ...]:
    """Returns the codes' search tokens, in lists that each fit in a URL."""
    return tuple(map(_tokens, _url_sized_chunks(codes)))


def _tokens(codes: Iterable[Code]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(code_token, codes)))


def _url_sized_chunks(
    codes: list[Code], forms: Callable[[str, str], Iterable[Code]] | None = None
) -> list[list[Code]]:
    """Splits codes into lists that each fit in a URL. `forms` gives all that is sent for a code."""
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
