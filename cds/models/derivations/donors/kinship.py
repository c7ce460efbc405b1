"""Reads how a relative is related to the patient, from the words and codes of their RelatedPerson.

A *role* is one of a RelatedPerson's `relationship` values, such as "son" or "donor".
"""

import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from cds.chart import resources as fhir
from cds.chart.timeline import Timeline
from cds.chart.values.measurements import answers_in
from cds.core.values import Values, union
from cds.models.derivations.derivation import Clues
from cds.terminology.index import Concept, Terminology, plain_words

_NOT_BY_BLOOD, _IDENTICAL_TWIN = "relation-not-by-blood", "identical-twin"
_TWO_GENERATIONS, _DONOR_ROLE, _SEX_OF_ROLE = "grandparent-or-child", "donor-role", "sex-of-role"
_DECLINED = "declined-to-donate"
DONOR_SEX = "donor-sex"
_CLAUSE = re.compile(r"[,;:()]| - ")
_LONGEST_ROLE = 200


class Kinship(NamedTuple):
    relation: Values = ()
    """The answers that their roles give for the donor's relation."""
    is_by_blood: bool | None = None
    is_identical_twin: bool = False
    sex: Values = ()
    """Every sex that their gender or a role gives."""
    sources: Sequence[str] = ()


def kinship_of(timeline: Timeline, relation: str) -> Kinship:
    """Of `timeline.donor`. `relation` is the concept whose answers are the donor's relations."""
    if timeline.donor is None:
        return Kinship()
    people = details_of(timeline)
    roles = [role for person in people for role in _roles_of(person)]
    genders = [fhir.CodeableConcept(text=person.gender) for person in people]
    # A relative who is only contained in a result has no address of their own.
    sources = [a for a in map(fhir.address, people) if a in timeline.donor_addresses]
    return _from_roles(timeline, relation, roles + genders)._replace(sources=sources)


def stated_kinship(clues: Clues, relation: str) -> Kinship:
    """From the statement of the donor's relation, whose wording may say more than its answer."""
    return clues.once((Kinship, relation), partial(_stated_kinship, clues, relation))


def _stated_kinship(clues: Clues, relation: str) -> Kinship:
    timeline, stated = clues.timeline, clues.stated(relation)
    roles = [
        part.value_codeable_concept or fhir.CodeableConcept(text=part.value_string)
        for result in timeline.all_of(relation)
        if result.source in stated.sources
        for part in result.parts
    ]
    kinship = _from_roles(timeline, relation, roles)
    return kinship._replace(relation=stated.values, sources=stated.sources)


def _from_roles(
    timeline: Timeline, relation: str, roles: Sequence[fhir.CodeableConcept]
) -> Kinship:
    terminology = timeline.chart.terminology
    sexes = _list(terminology, _SEX_OF_ROLE)
    sex = union(answers_in(sexes, role) for role in roles)
    if _has_word(terminology, _NOT_BY_BLOOD, roles):
        return Kinship(is_by_blood=False, sex=sex)
    if _has_word(terminology, _TWO_GENERATIONS, roles):
        return Kinship(is_by_blood=True, sex=sex)
    answers = union(answers_in(timeline.concept(relation), role) for role in roles)
    if len(answers) > 1 and len(sex) == 1:
        # A parent who is female is the mother.
        answers = tuple(a for a in answers if sexes.answer_words.get(str(a), sex) == sex)
    is_twin = _has_word(terminology, _IDENTICAL_TWIN, roles)
    return Kinship(answers, bool(answers) or None, is_twin, sex)


def details_of(timeline: Timeline) -> list[fhir.RelatedPerson | fhir.Patient]:
    """The donor's RelatedPerson and Patient, so far as they have them."""
    chart, addresses = timeline.chart, timeline.donor_addresses
    known = chart.look_up([a for a in addresses if a.startswith("RelatedPerson")]).values()
    # A RelatedPerson in another patient's record does not say how they are related to this one.
    own = {None, *(f"Patient/{patient_id}" for patient_id in chart.person.ids)}
    related = [r for r in known if isinstance(r, fhir.RelatedPerson)]
    records = filter(None, map(chart.family.records.get, addresses))
    return [
        *(person for person in related if chart.address_of(person.subject) in own),
        *(record.patient for record in records),
    ]


def _roles_of(person: fhir.Known | None) -> list[fhir.CodeableConcept]:
    """A text such as "Son (donor)" is taken apart, so that each part can be looked up."""
    if not isinstance(person, fhir.RelatedPerson):
        return []
    # FHIR STU3 has a single relationship where R4 has a list.
    given = person.relationship
    roles = []
    for role in given if isinstance(given, tuple) else (given,):
        clauses = _CLAUSE.split((role.text or "")[:_LONGEST_ROLE])
        roles += [role, *(fhir.CodeableConcept(text=text) for text in clauses if len(clauses) > 1)]
    return roles


def is_marked_as_donor(terminology: Terminology, person: fhir.Known | None) -> bool:
    """The whole of a role must say so: a "potential donor" is not the donor."""
    if not isinstance(person, fhir.RelatedPerson) or person.active is False:
        return False
    marks, roles = _list(terminology, _DONOR_ROLE), _roles_of(person)
    said = {answer for role in roles for answer in answers_in(marks, role)}
    return bool(said) and not any(
        _has_word(terminology, x, roles) for x in (_DONOR_ROLE, _DECLINED)
    )


def has_declined(timeline: Timeline) -> bool:
    """Whether a role of `timeline.donor` says that they did not donate."""
    roles = [role for person in details_of(timeline) for role in _roles_of(person)]
    return _has_word(timeline.chart.terminology, _DECLINED, roles)


def is_doubted(timeline: Timeline) -> bool:
    """Whether `timeline.donor` is inactive, or has a role such as "potential donor"."""
    people = [person for person in details_of(timeline) if isinstance(person, fhir.RelatedPerson)]
    terminology = timeline.chart.terminology
    return any(
        person.active is False or _has_word(terminology, _DONOR_ROLE, _roles_of(person))
        for person in people
    )


def _list(terminology: Terminology, name: str) -> Concept:
    return terminology.concepts[terminology.built_in(name)]


def _has_word(terminology: Terminology, name: str, roles: Sequence[fhir.CodeableConcept]) -> bool:
    """Whether a role has one of the list's codes, or one of its `words` anywhere in its wording."""
    concept, lists = _list(terminology, name), terminology.tables["list"]
    for role in roles:
        if concept.id in lists.find(role.coding):
            return True
        for text in role.wording():
            spaced = f" {plain_words(text[:_LONGEST_ROLE])} "
            if any(f" {word} " in spaced for word in concept.entry.words if word in spaced):
                return True
    return False
