"""Finds which relative gave the graft, so that different people's results never mix.

The *candidates* are the relatives who have results. The donor is, in order of preference:

1. the one whom an entry, or a statement in the record, calls the donor;
2. the one whom a donor's fact, such as the cell dose, is about;
3. the only one whose relation is the stated relation of the donor;
4. the only candidate.

From step 2 on, nobody is the donor whose own relation contradicts the stated one.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from cds.assessment.inputs import read_input
from cds.assessment.readings import Reading
from cds.chart import resources as fhir
from cds.chart.entries import Entered
from cds.chart.items import Result
from cds.chart.measurements import answers_in
from cds.chart.timeline import Timeline
from cds.core.values import Values, union
from cds.models.anchors.anchor import DonorRule
from cds.models.definition import Input
from cds.models.findings import find, finding_of, latest
from cds.models.phrases import quote
from cds.models.scores.verdict import Slot
from cds.terminology.index import DONOR, OTHER_RELATION

_AS_A_FACT = Input(pick="fact")


class Donor(NamedTuple):
    candidates: dict[str, str]
    """By address, a description of each candidate."""
    person: str | None = None
    """The donor's address, if the record settles it."""
    possible: tuple[str, ...] = ()
    """Otherwise, the candidates who may have been the donor. With none, it was somebody else."""
    unread: tuple[str, ...] = ()
    """The candidates whose relation was needed, and could not be read."""


class _Relations(NamedTuple):
    stated: Values
    """The donor's relation to the patient, as recorded without saying who the donor is."""
    of: Mapping[str, Values]
    """By address, each candidate's own relation. It is empty where that is unknown."""

    def can_compare(self, person: str) -> bool:
        return bool(self.stated and self.of[person])

    def contradicts(self, person: str) -> bool:
        return self.can_compare(person) and set(self.stated).isdisjoint(self.of[person])


def find_donor(rule: DonorRule, timeline: Timeline, concepts: Iterable[str]) -> Donor:
    """`concepts` are all that can be recorded of a relative."""
    results = {name: _of_relatives(timeline, name) for name in concepts}
    people = sorted({str(result.person) for found in results.values() for result in found})
    if not people:
        return Donor({})
    stated = _relation(rule, timeline, None).values
    # A lone candidate's RelatedPerson is worth fetching only to check it against a stated relation.
    known = timeline.chart.look_up(people) if stated or len(people) > 1 else {}
    own = {person: _own_relation(rule, timeline, person, known.get(person)) for person in people}
    candidates = {p: _description(rule, timeline, p, known.get(p), own[p]) for p in people}

    if declared := _declared(timeline, results[DONOR]):
        return Donor(candidates, declared)
    relations = _Relations(stated, own)
    named = _named(rule, timeline, results, relations)
    if len(named) == 1:
        return Donor(candidates, named[0])
    return _by_relation(timeline, candidates, named or people, relations)


def _by_relation(
    timeline: Timeline, candidates: dict[str, str], people: list[str], relations: _Relations
) -> Donor:
    possible = [person for person in people if not relations.contradicts(person)]
    matching = [person for person in possible if relations.can_compare(person)]
    unknown = [person for person in possible if relations.stated and not relations.of[person]]
    if unread := tuple(filter(timeline.chart.could_not_read, unknown)):
        return Donor(candidates, possible=tuple(possible) if matching else (), unread=unread)
    if len(matching) == 1:
        return Donor(candidates, matching[0])
    if len(people) == 1 and possible:
        return Donor(candidates, people[0])
    # Someone whose relation is merely unknown does not become the donor because the rest are not.
    return Donor(candidates, possible=tuple(people if len(possible) == 1 else possible))


def _of_relatives(timeline: Timeline, name: str) -> list[Result]:
    """This transplant's results of a concept that say which relative they describe."""

    def is_current(result: Result) -> bool:
        if isinstance(result, Entered):
            return timeline.is_in_episode(result)
        return timeline.falls_in(result, (timeline.episode_starts, math.inf)) is not False

    return [r for r in timeline.chart.results(name) if r.person and is_current(r)]


def _declared(timeline: Timeline, results: list[Result]) -> str | None:
    """The person whom the latest entry, or else the latest statement, calls the donor."""
    if entries := [result for result in results if isinstance(result, Entered)]:
        return max(entries, key=lambda result: result.entry.made).person
    is_donor = finding_of(DONOR, answer="yes", days=(timeline.episode_starts, math.inf))
    statements = [
        item
        for person in {result.person for result in results}
        for item in find(timeline.with_donor(person), is_donor).items
        if isinstance(item, Result) and item.person
    ]
    last = latest(timeline, statements).when if statements else None
    people = {statement.person for statement in statements if statement.when == last}
    return people.pop() if len(people) == 1 else None


def _named(
    rule: DonorRule,
    timeline: Timeline,
    results: Mapping[str, Sequence[Result]],
    relations: _Relations,
) -> list[str]:
    """Those whom the most telling donor's fact is about, as stated up to day 0 or else after it."""
    table = timeline.chart.terminology.tables["result"]
    for name in rule.named_by:
        # Only the fact's own codes name a donor: any relative can have a sex recorded.
        stated = [r for r in results.get(name, ()) if name in table.find(r.part.code.coding)]
        by_day_zero = [r for r in stated if r.when is None or min(timeline.days(r.when)) <= 0]
        people = sorted({str(result.person) for result in by_day_zero or stated})
        if credible := [person for person in people if not relations.contradicts(person)]:
            return credible
    return []


def _relation(rule: DonorRule, timeline: Timeline, person: str | None) -> Reading:
    return read_input(timeline.with_donor(person), Slot(rule.relation, rule.relation), _AS_A_FACT)


def _own_relation(
    rule: DonorRule, timeline: Timeline, address: str, person: fhir.Known | None
) -> Values:
    """From the candidate's RelatedPerson, or else from a result that is about them."""
    roles, lists = _relationships(person), timeline.chart.terminology.tables["list"]
    if any(OTHER_RELATION in lists.find(role.coding) for role in roles):
        return (OTHER_RELATION,)
    if recorded := union(answers_in(timeline.concept(rule.relation), role) for role in roles):
        return recorded
    reading = _relation(rule, timeline, address)
    about_someone = {r.source for r in timeline.chart.results(rule.relation) if r.person}
    return () if about_someone.isdisjoint(reading.sources) else reading.values


def _relationships(person: fhir.Known | None) -> tuple[fhir.CodeableConcept, ...]:
    if not isinstance(person, fhir.RelatedPerson):
        return ()
    # FHIR STU3 has a single relationship where R4 has a list.
    given = person.relationship
    return given if isinstance(given, tuple) else (given,)


def _description(
    rule: DonorRule, timeline: Timeline, address: str, person: fhir.Known | None, relation: Values
) -> str:
    """Such as `Ana Demo (mother)`, with the address in place of a name that is not recorded."""
    names = person.name if isinstance(person, fhir.RelatedPerson) else ()
    written = (name.text or " ".join([*name.given, name.family or ""]) for name in names)
    name = next(filter(None, map(quote, written)), quote(address))
    answers = timeline.concept(rule.relation).answers
    kin = " or ".join(answers.get(str(answer), "another relation").lower() for answer in relation)
    return f"{name} ({kin})" if kin else name
