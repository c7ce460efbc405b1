"""Turns one patient's resources into facts, filed under the concepts that their codes mean."""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import cast

import msgspec

from cds.chart import resources as fhir
from cds.chart.bundles import MODIFIER, Page, contained
from cds.chart.conflicts import CONFLICT, agree, agreed_patient, either
from cds.chart.contained import contained_resource, contained_results
from cds.chart.drugs import drugs_in
from cds.chart.events import as_event, codings, is_void, result_time
from cds.chart.items import Event, Gap, Item, Result
from cds.chart.merges import Person
from cds.chart.references import aliases_of, resolve
from cds.chart.searchsets import gaps_in_search
from cds.chart.times import parse_when
from cds.chart.versions import CORRECTED, PRELIMINARY, step_of
from cds.terminology.index import ANY_ENCOUNTER, PATIENT, Terminology, plain_words

# With one of these malformed, there is no telling what a resource was about.
NAMING = {"code", "component", "class", "medicationCodeableConcept", "medicationReference"}


class Filing:
    def __init__(
        self, terminology: Terminology, person: Person, aliases: Mapping[str, str]
    ) -> None:
        self.facts: dict[str, list[Item]] = defaultdict(list)
        self.gaps: list[Gap] = []
        self.patient = fhir.Patient(person.id)
        self.referenced: dict[str, fhir.Known] = {}
        """By address, the resources that others refer to."""
        self.unnamed_drugs: dict[str, list[Event]] = defaultdict(list)
        """Drug uses, by the address of the Medication that would say which drug it is."""
        self.corrections: list[fhir.Observation] = []
        self.has_revisions = False
        """Whether any result may replace another, or be replaced."""
        own_names = {n: f"Patient/{id_}" for id_ in person.ids for n in (f"urn:uuid:{id_}", id_)}
        self.aliases = ChainMap({}, cast(dict[str, str], aliases), own_names)
        self._terminology = terminology
        self._person = person
        self._addresses = set(own_names.values())

    def add(self, page: Page, holds: frozenset[str] | None) -> None:
        """`holds` names the concepts that the page was searched for."""
        observations = [r for r in page.resources if isinstance(r, fhir.Observation)]
        for resource in page.resources if len(observations) < len(page.resources) else ():
            if isinstance(resource, fhir.Referenced):
                self._add_referenced(resource)
            elif isinstance(resource, fhir.Clinical):
                self._add_event(resource)
            elif isinstance(resource, fhir.Patient) and resource.id in (self._person.id, None):
                self._add_patient(resource)
        self._add_results(observations)
        for holder in [r for r in page.resources if r.contained is not fhir.ABSENT]:
            if isinstance(holder, fhir.Clinical) or type(holder) is fhir.Observation:
                self.add(contained_results(holder), holds)
        for damaged in page.damaged:
            self._add_damaged(damaged, holds)
        for gap in gaps_in_search(page, self._terminology):
            self.gaps.append(replace(gap, concepts=holds or frozenset(self._terminology.concepts)))

    def learn_aliases(self, page: Page) -> None:
        self.aliases.update(aliases_of(page))

    def add_rivals(self, copies: Sequence[fhir.Known]) -> None:
        """Files one resource's copies that cannot be put in order, trusting none over another."""
        first = copies[0]
        if isinstance(first, fhir.Referenced):
            if len({_what_it_is(copy) for copy in copies}) == 1:
                self._add_referenced(first)
            return
        conflict = f"{fhir.address(first)} {CONFLICT}."
        if isinstance(first, fhir.Patient):
            if first.id == self._person.id:
                patient, is_disputed = agreed_patient(cast(Sequence[fhir.Patient], copies))
                self._add_patient(patient)
                self.gaps += [Gap(conflict, frozenset([PATIENT]))] if is_disputed else []
            return
        apart = [self._filed_apart(copy) for copy in copies]
        disputed = set()
        for concept in sorted({concept for facts in apart for concept in facts}):
            said = [facts.get(concept, []) for facts in apart]
            if agree(said):
                self.facts[concept] += said[0]
                continue
            disputed.add(concept)
            if all(len(facts) == 1 for facts in said):
                self.facts[concept] += filter(None, [either([facts[0] for facts in said])])
        if disputed:
            self.gaps.append(Gap(conflict, frozenset(disputed)))

    def _filed_apart(self, resource: fhir.Known) -> dict[str, list[Item]]:
        others, self.facts = self.facts, defaultdict(list)
        self.add(Page("Bundle", [resource]), None)
        own, self.facts = self.facts, others
        return own

    def _add_patient(self, patient: fhir.Patient) -> None:
        self.patient = patient
        if patient.birth_date and not parse_when(patient.birth_date[:10]):
            text = f"Patient/{self._person.id} was read in part: its birthDate is not a FHIR date."
            self.gaps.append(Gap(text, frozenset([PATIENT])))

    def _counts(self, resource: fhir.Observation | fhir.Clinical, concepts: Iterable[str]) -> bool:
        subject = resolve(resource.subject, self.aliases)
        if (subject and subject not in self._addresses) or is_void(resource):
            return False
        if subject is None:
            self._add_gap(resource, "it does not say whose it is", concepts)
        return subject is not None

    def _add_gap(
        self, resource: fhir.Observation | fhir.Resource, fault: str, concepts: Iterable[str]
    ) -> None:
        text = f"{fhir.address(resource)} was not used: {fault}."
        self.gaps.append(Gap(text, frozenset(concepts)))

    def _add_results(self, observations: list[fhir.Observation]) -> None:
        """The hot loop: a record can hold many thousands."""
        facts, find_own = self.facts, self._terminology.tables["Observation"].find
        find_donors = self._terminology.donor_table.find
        # A server writes the same few statuses and subjects throughout, so each is judged once.
        sound: set[tuple[str | None, str | None]] = set()
        for result in observations:
            subject, find, person = result.subject, find_own, None
            heading = result.status, subject.reference if subject else None
            if heading not in sound or result.focus:
                mapped = self._concepts_of(result)
                if not mapped or not self._counts(result, mapped):
                    continue
                step = step_of(result.status)
                self.has_revisions |= step in (PRELIMINARY, CORRECTED)
                if step == CORRECTED:
                    self.corrections.append(result)
                elif heading[1]:
                    sound.add(heading)
                focus = {self._focus(result, reference) for reference in result.focus}
                people = [name for name in focus if name.startswith("RelatedPerson")]
                if "" in focus or len(people) > 1:
                    self._add_gap(result, "its focus does not say whom it describes", mapped)
                    continue
                if any(name.startswith("Patient") for name in focus - self._addresses):
                    continue
                if people:
                    find, person = find_donors, people[0]
            for concept in find(result.code.coding):
                facts[concept].append(Result(result, result, result_time(result), person))
            for part in result.component:
                for concept in find(part.code.coding):
                    facts[concept].append(Result(result, part, result_time(result), person))

    def _focus(self, result: fhir.Observation, reference: fhir.Reference) -> str:
        """A name for what an Observation is about, starting with its type; empty if unknown."""
        text = reference.reference or ""
        if text.startswith("#"):
            inside = contained_resource(result, text)
            if not isinstance(inside, fhir.RelatedPerson):
                return contained(result.contained).aliases.get(text, "").replace("/", "#")
            # Each result carries its own copy of the person, so they are known by what it says.
            name = f"RelatedPerson#{sha256(_what_it_is(inside)).hexdigest()[:8]}"
            self.referenced[name] = inside
            return name
        if target := resolve(reference, self.aliases):
            return target
        if "?" in text:
            return text
        named = reference.identifier
        if reference.type and named:
            return f"{reference.type}?identifier={named.system}|{named.value}"
        return f"{reference.type}?name={text or reference.display}" if reference.type else ""

    def _add_event(self, resource: fhir.Known) -> None:
        assert isinstance(resource, fhir.Clinical)
        concepts = self._concepts_of(resource)
        if isinstance(resource, fhir.Condition):
            self.referenced[fhir.address(resource)] = resource
        if isinstance(resource, fhir.DrugUse) and resource.medication_reference and not concepts:
            if self._counts(resource, self._terminology.concepts_in["MedicationRequest"]):
                self._name_drugs(as_event(resource, ()))
        elif concepts and self._counts(resource, concepts):
            event = as_event(resource, concepts)
            for concept in concepts:
                self.facts[concept].append(event)

    def _concepts_of(self, resource: fhir.Known) -> tuple[str, ...]:
        terminology, kind = self._terminology, fhir.type_of(resource)
        if isinstance(resource, fhir.DiagnosticReport):
            return ()
        coded = codings(resource)
        found = terminology.tables[kind].find(coded)
        if isinstance(resource, fhir.Observation):
            return found + terminology.donor_table.find(coded)
        if not isinstance(resource, fhir.Encounter):
            return found
        # Epic's codes for a type of encounter differ from site to site, but its names do not.
        names = [text for given in resource.type for text in given.wording()]
        names += [resource.class_.display or ""] if resource.class_ else []
        wording = set(map(plain_words, names))
        worded = (
            concept
            for concept in sorted(terminology.concepts_in[kind])
            if not wording.isdisjoint(map(plain_words, terminology.concepts[concept].entry.words))
        )
        return tuple(dict.fromkeys((*found, *worded, ANY_ENCOUNTER)))

    def _add_referenced(self, resource: fhir.Referenced) -> None:
        self.referenced[fhir.address(resource)] = resource
        for event in self.unnamed_drugs.pop(fhir.address(resource), ()):
            self._name_drugs(event)

    def _name_drugs(self, event: Event) -> None:
        """Files a drug use under each drug that it is now known to hold."""
        assert isinstance(event.resource, fhir.DrugUse)
        table = self._terminology.tables["MedicationRequest"]
        drugs = drugs_in(event.resource, table, self.referenced, self.aliases)
        for concept in drugs.concepts:
            if concept not in event.concepts:
                self.facts[concept].append(event)
        event.concepts = drugs.concepts
        for address in drugs.awaited:
            self.unnamed_drugs[address].append(event)

    def _add_damaged(self, damaged: Gap, holds: frozenset[str] | None) -> None:
        remains = damaged.remains
        if remains is None or isinstance(remains, fhir.OperationOutcome):
            concepts = holds or frozenset(self._terminology.concepts)
            self.gaps.append(Gap(f"An entry was not used: {damaged.text}.", concepts))
        elif isinstance(remains, fhir.Patient):
            if remains.id not in (self._person.id, None):
                return
            if MODIFIER in damaged.fields:
                self._add_gap(remains, damaged.text, [PATIENT])
            else:
                self.patient = remains
                text = f"Patient/{self._person.id} was read in part: {damaged.text}."
                # A link that cannot be read may lead to more of the record.
                others = self._terminology.concepts if "link" in damaged.fields else ()
                self.gaps.append(Gap(text, frozenset([PATIENT, *others])))
        elif isinstance(remains, fhir.Observation | fhir.Clinical):  # the rest stay unknown
            subject = resolve(remains.subject, self.aliases)
            is_ours = subject is None or subject in self._addresses
            if is_ours and not is_void(remains) and (lost := self._lost(damaged, holds)):
                self._add_gap(remains, damaged.text, lost)

    def _lost(self, damaged: Gap, holds: frozenset[str] | None) -> set[str]:
        """The concepts that a damaged result or event could have been filed under."""
        remains = damaged.remains
        assert isinstance(remains, fhir.Observation | fhir.Clinical)
        found = set(self._concepts_of(remains))
        by_reference = isinstance(remains, fhir.DrugUse) and remains.medication_reference
        # An extension can refine a code that we know into another.
        refined = found and "extension" in damaged.fields
        is_untyped = isinstance(remains, fhir.Encounter) and "type" in damaged.fields
        is_unnamed = is_untyped or not damaged.fields.isdisjoint(NAMING)
        if refined or (by_reference and not found) or is_unnamed:
            of_its_type = self._terminology.concepts_in.get(fhir.type_of(remains), frozenset())
            found = set((holds and holds & of_its_type) or of_its_type)
        if type(remains) is not fhir.ContainedObservation:
            found.update(*map(self._concepts_of, contained_results(remains).contents()))
        return found


def _what_it_is(resource: fhir.Known) -> bytes:
    """All that tells one drug, specimen or relative from another, apart from its id."""
    told: object = codings(resource)
    match resource:
        case fhir.RelatedPerson():
            told = resource.identifier or (resource.name, resource.relationship)
        case fhir.Specimen():
            told = resource.type
        case fhir.Medication():
            told = resource.code.coding, resource.ingredient
    return msgspec.json.encode(told)
