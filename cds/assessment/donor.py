"""Finds which relative gave the graft, so that different people's results never mix.

The *candidates* are the relatives who have results. A relative with none is only a contact.
"""

from collections.abc import Iterable
from typing import NamedTuple

from cds.assessment.describing import quote
from cds.assessment.findings import find, latest
from cds.assessment.inputs import read_input
from cds.chart import resources as fhir
from cds.chart.entries import Entered
from cds.chart.items import Result
from cds.chart.results import answers_in
from cds.chart.timeline import Timeline
from cds.core.values import Values, union
from cds.models.definition import Finding, Input, TransplantAnchor
from cds.models.verdict import Slot
from cds.terminology.index import DONOR, OTHER_RELATION

_AS_A_FACT = Input(pick="fact")


class Donor(NamedTuple):
    candidates: dict[str, str]
    """A description of each, by address."""
    person: str | None = None
    """None where the record does not settle it."""
    possible: tuple[str, ...] = ()
    """Then, the candidates who may have been the donor. With none, it was somebody else."""
    unread: tuple[str, ...] = ()
    """The candidates whose relation was needed, and could not be read."""


def find_donor(spec: TransplantAnchor, timeline: Timeline, concepts: Iterable[str]) -> Donor:
    """`concepts` are all that can be recorded of a relative."""
    results = {name: _of_relatives(timeline, name) for name in concepts}
    people = sorted({str(result.person) for found in results.values() for result in found})
    if not people:
        return Donor({})
    stated = _relation(spec, timeline, None)
    known = timeline.chart.look_up(people) if stated or len(people) > 1 else {}
    relations = {
        person: _recorded_relation(spec, timeline, known.get(person))
        or _relation(spec, timeline, person, own_only=True)
        for person in people
    }
    candidates = {p: _description(spec, timeline, p, known.get(p), relations[p]) for p in people}

    def contradicts(person: str) -> bool:
        return bool(stated and relations[person]) and set(stated).isdisjoint(relations[person])

    if chosen := _declared(timeline, results[DONOR]):
        return Donor(candidates, chosen)
    namings = (_named_by(timeline, name, results.get(name, [])) for name in spec.donor_named_by)
    credible = ([person for person in found if not contradicts(person)] for found in namings)
    named = next(filter(None, credible), [])
    if len(named) == 1:
        return Donor(candidates, named[0])
    pool = named or people
    possible = [person for person in pool if not contradicts(person)]
    matching = [person for person in possible if stated and relations[person]]
    chart = timeline.chart
    unread = tuple(p for p in possible if stated and not relations[p] and chart.could_not_read(p))
    if unread:
        return Donor(candidates, possible=tuple(possible) if matching else (), unread=unread)
    if len(matching) == 1:
        return Donor(candidates, matching[0])
    if len(pool) == 1 and possible:
        return Donor(candidates, pool[0])
    # One whose relation is merely unknown is not the donor by default.
    return Donor(candidates, possible=tuple(pool if len(possible) == 1 else possible))


def _of_relatives(timeline: Timeline, name: str) -> list[Result]:
    """This transplant's results of a concept that say which relative they describe."""

    def is_current(result: Result) -> bool:
        if isinstance(result, Entered):
            return timeline.is_this_episode(result.entry.episode)
        return timeline.falls_in(result, (timeline.episode_starts, float("inf"))) is not False

    return [
        result for result in timeline.chart.results(name) if result.person and is_current(result)
    ]


def _declared(timeline: Timeline, results: list[Result]) -> str | None:
    """The person whom the latest entry, or else the latest statement, calls the donor."""
    if entries := [result for result in results if isinstance(result, Entered)]:
        return max(entries, key=lambda result: result.entry.made).person
    said = Finding(concept=DONOR, answer="yes", days=(timeline.episode_starts, float("inf")))
    facts = [
        fact
        for person in {result.person for result in results}
        for fact in find(timeline.with_donor(person), said).facts
        if isinstance(fact, Result) and fact.person
    ]
    last = latest(timeline, list(facts)).when if facts else None
    people = {fact.person for fact in facts if fact.when == last}
    return people.pop() if len(people) == 1 else None


def _named_by(timeline: Timeline, name: str, results: list[Result]) -> list[str]:
    """Those whom a donor fact is about, as stated up to day 0, or else after it.

    Only the fact's own codes name a donor: any relative can have a sex recorded.
    """
    table = timeline.chart.terminology.tables["Observation"]
    facts = [result for result in results if name in table.find(result.part.code.coding)]
    by_day_zero = [f for f in facts if f.when is None or timeline.days(f.when)[0] <= 0]
    return sorted({str(fact.person) for fact in by_day_zero or facts})


def _relation(
    spec: TransplantAnchor, timeline: Timeline, person: str | None, *, own_only: bool = False
) -> Values:
    """As stated of this person, or with no person, of the donor whoever that is."""
    name = spec.donor_relation
    reading = read_input(timeline.with_donor(person), Slot(name, name), _AS_A_FACT, {})
    own = {result.source for result in timeline.chart.results(name) if result.person}
    return () if own_only and own.isdisjoint(reading.sources) else reading.values


def _relationships(person: fhir.Known | None) -> tuple[fhir.CodeableConcept, ...]:
    if not isinstance(person, fhir.RelatedPerson):
        return ()
    # STU3 has a single one.
    given = person.relationship
    return given if isinstance(given, tuple) else (given,)


def _recorded_relation(
    spec: TransplantAnchor, timeline: Timeline, person: fhir.Known | None
) -> Values:
    concept = timeline.concept(spec.donor_relation)
    roles, lists = _relationships(person), timeline.chart.terminology.tables["list"]
    if any(OTHER_RELATION in lists.find(role.coding) for role in roles):
        return (OTHER_RELATION,)
    return union(answers_in(concept, role) for role in roles)


def _description(
    spec: TransplantAnchor,
    timeline: Timeline,
    address: str,
    person: fhir.Known | None,
    relation: Values,
) -> str:
    """`Ana Demo (mother)`, with the address in place of a name that is not recorded."""
    names = person.name if isinstance(person, fhir.RelatedPerson) else ()
    written = (name.text or " ".join([*name.given, name.family or ""]) for name in names)
    name = next(filter(None, map(quote, written)), quote(address))
    answers = timeline.concept(spec.donor_relation).answers
    kin = " or ".join(answers.get(str(answer), "another relation").lower() for answer in relation)
    return f"{name} ({kin})" if kin else name
