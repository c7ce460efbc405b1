"""Finds which relative gave the graft, so that different people's results never mix.

The *candidates* are the relatives who have results in the patient's record, or whose RelatedPerson
marks them as the donor. With none, they are the blood relatives whose own record has an HLA typing.
The donor is, in order of preference:

1. the one whom an entry, or a statement in the record, calls the donor (but an entry for a planned
   transplant gives way if the record later names somebody else);
2. the one whom a donor's fact, such as the cell dose, is about;
3. the one whose RelatedPerson marks them as the donor;
4. the only one whose relation is the stated relation of the donor;
5. the only candidate.

From step 2 on, nobody is the donor whose own relation contradicts the stated one. From step 4 on,
nor is anybody whose sex does, or who declined.

The donor is *certain* by steps 1 to 3, or as the only candidate with a typing that is coded as a
donor's. Only then can what is derived from their details rule the patient out.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cds.assessment.inputs import read_fact
from cds.assessment.planned_donors import day_of_choice, is_outdated, under_own_code
from cds.chart.chart import Chart
from cds.chart.entries import Entered
from cds.chart.items import Result
from cds.chart.persons import names_of
from cds.chart.relatives import read_links, read_records, read_relatives
from cds.chart.timeline import Timeline
from cds.core.values import Values
from cds.models.anchors.anchor import DonorRule
from cds.models.derivations.donors.hla_results import is_typed, is_typed_as_donor
from cds.models.derivations.donors.kinship import (
    DONOR_SEX,
    details_of,
    has_declined,
    is_doubted,
    is_marked_as_donor,
    kinship_of,
)
from cds.models.findings import find, finding_of, latest
from cds.models.phrases import quote
from cds.terminology.index import DONOR, OTHER_RELATION

# Each costs a search, and nobody has more relatives than this worked up for a transplant.
_MOST_RELATIVES_FOLLOWED = 20


class Donor(NamedTuple):
    candidates: dict[str, str] = {}
    """By address, a description of each candidate."""
    person: str | None = None
    """The donor's address, if the record settles it."""
    is_named: bool = False
    """False if the donor is merely the only candidate."""
    is_certain: bool = False
    """Whether the record says that this very person donated, and not just a relative like them."""
    possible: tuple[str, ...] = ()
    """Otherwise, the candidates who may have been the donor. With none, it was somebody else."""
    unread: tuple[str, ...] = ()
    """The candidates whose relation was needed, and could not be read."""
    gaps: tuple[str, ...] = ()
    """What else could not be read, and might have told who the donor was or given their results."""
    unnamed_from: float = -math.inf
    """For one who was chosen for the plan: the day from which "the donor" can only mean them."""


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
    chart = timeline.chart
    results = {name: _of_relatives(timeline, name) for name in concepts}
    failed = read_relatives(chart)
    if not (failed or chart.family.relatives or any(results.values())):
        return Donor()
    recorded = {str(result.person) for found in results.values() for result in found}
    marked = _marked(timeline, recorded)
    if recorded or marked:
        people, unread = _one_address_each(chart, recorded | marked)
    else:
        people, unread = _typed_contacts(rule, timeline)
    donor = _choose(rule, timeline, results, people, marked) if people else Donor()

    in_question = [donor.person] if donor.person else donor.possible
    failed += unread + read_records(chart, in_question)
    descriptions = {person: _description(rule, timeline.with_donor(person)) for person in people}
    return donor._replace(candidates=descriptions, gaps=tuple(_gaps(chart, donor, failed)))


def _gaps(chart: Chart, donor: Donor, failed: Iterable[str]) -> Iterator[str]:
    for part in failed:
        yield f"A relative's record could not be read. {chart.failed[part]}"
    if donor.person and chart.could_not_read(donor.person):
        yield f"{donor.person} could not be read, to tell their relation and sex."
    for person in donor.possible or [donor.person]:
        for address in chart.family.addresses_of(person):
            if record := chart.family.records.get(address):
                yield from record.gaps


def _marked(timeline: Timeline, recorded: set[str]) -> set[str]:
    """A mark has no date. So after an earlier transplant it counts only beside a recent result."""
    chart = timeline.chart
    related = {address for address in recorded if address.startswith("RelatedPerson")}
    if timeline.episode_starts == -math.inf:
        related.update(chart.family.relatives or ())
    known = chart.look_up(related)
    return {address for address in known if is_marked_as_donor(chart.terminology, known[address])}


def _one_address_each(chart: Chart, addresses: set[str]) -> tuple[list[str], list[str]]:
    """The people at these addresses, and the parts that could not be read to tell who is who."""
    has_a_patient = any(address.startswith("Patient/") for address in addresses)
    others = (chart.family.relatives or ()) if has_a_patient else ()
    failed = read_links(chart, [*sorted(addresses), *others][:_MOST_RELATIVES_FOLLOWED])
    # A record that the patient's own is linked to is theirs too, and not a donor's.
    own = {chart.address_of(link.other) for link in chart.patient.link}
    return sorted(set(map(chart.family.known_as, addresses - own))), failed


def _typed_contacts(rule: DonorRule, timeline: Timeline) -> tuple[list[str], list[str]]:
    """Anyone may have a blood group on record, but a typing is done to find a donor."""
    chart = timeline.chart
    views = map(timeline.with_donor, (chart.family.relatives or ())[:_MOST_RELATIVES_FOLLOWED])
    kin = [str(view.donor) for view in views if kinship_of(view, rule.relation).is_by_blood]
    # Whoever could not be read may have been typed too, so the others do not become candidates.
    if failed := read_links(chart, kin) or read_records(chart, kin):
        return [], failed
    return [person for person in kin if is_typed(timeline.with_donor(person))], []


def _choose(
    rule: DonorRule,
    timeline: Timeline,
    results: Mapping[str, Sequence[Result]],
    people: list[str],
    marked: set[str],
) -> Donor:
    statements = [r for r in results[DONOR] if not is_outdated(rule, timeline, results, r)]
    if (declared := _declared(timeline, statements)) and declared in people:
        donor = Donor(person=declared, is_named=True, is_certain=True)
        day = day_of_choice(timeline, statements)
        if day is None:
            return donor
        charted = {**results, DONOR: [r for r in statements if not isinstance(r, Entered)]}
        is_the_records_too = _choose(rule, timeline, charted, people, marked).person == declared
        return donor if is_the_records_too else donor._replace(unnamed_from=day)
    own = {person: _own_relation(rule, timeline.with_donor(person)) for person in people}
    relations = _Relations(read_fact(timeline, rule.relation).values, own)
    named = _named(rule, timeline, results, relations)
    named = named or [p for p in people if p in marked and not relations.contradicts(p)]
    if len(named) == 1:
        is_certain = not has_declined(timeline.with_donor(named[0]))
        return Donor(person=named[0], is_named=True, is_certain=is_certain)
    donor = _by_relation(rule, timeline, named or people, relations)
    if donor.person and len(people) == 1:
        view = timeline.with_donor(donor.person)
        return donor._replace(is_certain=is_typed_as_donor(view) and not is_doubted(view))
    return donor


def _could_be_donor(rule: DonorRule, view: Timeline, stated_sex: Values) -> bool:
    sex = kinship_of(view, rule.relation).sex
    is_other_sex = stated_sex and sex and set(sex).isdisjoint(stated_sex)
    return not (is_other_sex or has_declined(view))


def _by_relation(
    rule: DonorRule, timeline: Timeline, people: list[str], relations: _Relations
) -> Donor:
    sex = read_fact(timeline, DONOR_SEX).values
    possible = [
        person
        for person in people
        if not relations.contradicts(person)
        and _could_be_donor(rule, timeline.with_donor(person), sex)
    ]
    matching = [person for person in possible if relations.can_compare(person)]
    unknown = [person for person in possible if relations.stated and not relations.of[person]]
    if unread := tuple(filter(timeline.chart.could_not_read, unknown)):
        return Donor(possible=tuple(possible) if matching else (), unread=unread)
    if len(matching) == 1:
        return Donor(person=matching[0], is_named=True)
    if len(people) == 1 and possible:
        return Donor(person=people[0])
    # Someone whose relation is merely unknown does not become the donor because the rest are not.
    return Donor(possible=tuple(people if len(possible) == 1 else possible))


def _of_relatives(timeline: Timeline, name: str) -> list[Result]:
    """This transplant's results of a concept that say which relative they describe."""
    return [r for r in timeline.chart.results(name) if r.person and _is_current(timeline, r)]


def _is_current(timeline: Timeline, result: Result) -> bool:
    if isinstance(result, Entered):
        return timeline.is_in_episode(result)
    return timeline.falls_in(result, (timeline.episode_starts, math.inf)) is not False


def _declared(timeline: Timeline, results: Sequence[Result]) -> str | None:
    """The person whom the latest entry, or else the latest statement, calls the donor."""
    known_as = timeline.chart.family.known_as
    if entries := [result for result in results if isinstance(result, Entered)]:
        return known_as(str(max(entries, key=lambda result: result.entry.made).person))
    is_donor = finding_of(DONOR, answer="yes", days=(timeline.episode_starts, math.inf))
    statements = [
        item
        for person in {result.person for result in results}
        for item in find(timeline.with_donor(person), is_donor).items
        if isinstance(item, Result) and item.person
    ]
    last = latest(timeline, statements).when if statements else None
    people = {known_as(str(statement.person)) for statement in statements if statement.when == last}
    return people.pop() if len(people) == 1 else None


def _named(
    rule: DonorRule,
    timeline: Timeline,
    results: Mapping[str, Sequence[Result]],
    relations: _Relations,
) -> list[str]:
    """Those whom the most telling donor's fact is about, as stated up to day 0 or else after it."""
    for name in rule.named_by:
        stated = under_own_code(timeline, results, name)
        by_day_zero = [r for r in stated if r.when is None or min(timeline.days(r.when)) <= 0]
        about = (str(result.person) for result in by_day_zero or stated)
        people = sorted(relations.of.keys() & map(timeline.chart.family.known_as, about))
        if credible := [person for person in people if not relations.contradicts(person)]:
            return credible
    return []


def _own_relation(rule: DonorRule, view: Timeline) -> Values:
    """Of `view.donor`: from their RelatedPerson, or else from a result that is about them."""
    kinship = kinship_of(view, rule.relation)
    if kinship.is_by_blood is not None:
        return kinship.relation or (OTHER_RELATION,)
    reading = read_fact(view, rule.relation)
    about_someone = {r.source for r in view.chart.results(rule.relation) if r.person}
    return () if about_someone.isdisjoint(reading.sources) else reading.values


def _description(rule: DonorRule, view: Timeline) -> str:
    """Such as `Ana Demo (mother)`, with the address in place of a name that is not recorded."""
    names = (name for person in details_of(view) for name in names_of(person))
    written = (name.text or " ".join([*name.given, name.family or ""]) for name in names)
    name = next(filter(None, map(quote, written)), quote(str(view.donor)))
    answers, relation = view.concept(rule.relation).answers, _own_relation(rule, view)
    kin = " or ".join(answers.get(str(answer), "another relation").lower() for answer in relation)
    return f"{name} ({kin})" if kin else name
