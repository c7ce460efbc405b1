"""Files one patient's resources as items, under the concepts that their codes mean.

A resource that should have been filed but cannot be, such as one that names no patient, leaves a
gap. One that is void, is another patient's, or has no mapped code is passed over.
"""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import cast

import msgspec

from cds.chart import resources as fhir
from cds.chart.bundles import MODIFIER, Page, contained
from cds.chart.dates import parse_when
from cds.chart.gaps import Gap
from cds.chart.items import Event, Item, Result, wording_of
from cds.chart.persons import Person, agreed_patient
from cds.chart.readers import result_time
from cds.chart.references import (
    aliases_of,
    contained_resource,
    contained_results,
    drugs_in,
    resolve,
)
from cds.chart.resource_types import (
    NAMING_FIELDS,
    as_event,
    codings,
    concepts_in,
    is_void,
    resource_type,
)
from cds.chart.revisions import agree, either
from cds.chart.searchsets import gaps_in_search
from cds.chart.versions import CORRECTED, PRELIMINARY, content_of, step_of
from cds.terminology.index import ANY_ENCOUNTER, PATIENT, CodeTable, Terminology, plain_words

_CONFLICT = "has versions that disagree, and nothing shows which is the latest"


class Catalogue:
    """It only grows. When a resource changes, the chart starts a new one."""

    def __init__(
        self, terminology: Terminology, person: Person, aliases: Mapping[str, str]
    ) -> None:
        self.items: dict[str, list[Item]] = defaultdict(list)
        self.gaps: list[Gap] = []
        self.patient = fhir.Patient(person.id)
        self.referenced: dict[str, fhir.Known] = {}
        """The resources that others refer to, by address."""
        self.unnamed_drugs: dict[str, list[Event]] = defaultdict(list)
        """Orders and doses, by the address of the Medication that would say which drug it is."""
        self.corrections: list[fhir.Observation] = []
        self.has_revisions = False
        """Whether any result is preliminary or corrected, so that one may replace another."""
        own_names = {n: f"Patient/{id_}" for id_ in person.ids for n in (f"urn:uuid:{id_}", id_)}
        self.aliases = ChainMap({}, cast(dict[str, str], aliases), own_names)
        self._terminology = terminology
        self._person = person
        self._own_addresses = set(own_names.values())
        self._patient_copies: list[fhir.Patient] = []

    def learn_aliases(self, page: Page) -> None:
        self.aliases.update(aliases_of(page))

    def add(self, page: Page, holds: frozenset[str] | None) -> None:
        """`holds` names the concepts that the page was searched for, if it came from a search."""
        results = [r for r in page.resources if isinstance(r, fhir.Observation)]
        if len(results) < len(page.resources):
            for resource in page.resources:
                self._add_unless_result(resource)
        self._add_results(results)
        for holder in [r for r in page.resources if r.contained is not fhir.ABSENT]:
            self._add_contained(holder, holds)
        for gap in page.gaps:
            self._add_entry_gap(gap, holds)
        if page.issues or page.search_gaps:
            for gap in gaps_in_search(page, self._terminology):
                self.gaps.append(replace(gap, concepts=self._any_of(holds)))

    def add_rivals(self, copies: Sequence[fhir.Known]) -> None:
        """Files copies of a resource that cannot be put in order, trusting none over another."""
        first = copies[0]
        if isinstance(first, fhir.Referenced):
            if len(set(map(_identity, copies))) == 1:
                self._add_referenced(first)
        elif isinstance(first, fhir.Patient):
            self.add(Page("Bundle", list(copies)), None)
        else:
            self._add_rival_items(copies)

    def _add_rival_items(self, copies: Sequence[fhir.Known]) -> None:
        filed = [self._file_apart(copy) for copy in copies]
        disputed = set()
        for concept in sorted(set().union(*filed)):
            by_copy = [items.get(concept, []) for items in filed]
            if agree(by_copy):
                self.items[concept] += by_copy[0]
                continue
            disputed.add(concept)
            is_one_each = all(len(items) == 1 for items in by_copy)
            if is_one_each and (item := either([item for (item,) in by_copy])):
                self.items[concept].append(item)
        if disputed:
            self.gaps.append(Gap(f"{fhir.address(copies[0])} {_CONFLICT}.", frozenset(disputed)))

    def _file_apart(self, resource: fhir.Known) -> dict[str, list[Item]]:
        """Adds a resource as usual, except that its items are returned and not kept."""
        kept, self.items = self.items, defaultdict(list)
        self.add(Page("Bundle", [resource]), None)
        own, self.items = self.items, kept
        return own

    def _add_unless_result(self, resource: fhir.Known) -> None:
        if isinstance(resource, fhir.Referenced):
            self._add_referenced(resource)
        elif isinstance(resource, fhir.Clinical):
            self._add_event(resource)
        elif isinstance(resource, fhir.Patient) and resource.id in (self._person.id, None):
            self._add_patient(resource)

    def _add_contained(self, holder: fhir.Known, holds: frozenset[str] | None) -> None:
        # A ContainedObservation shares its holder's list, which has been read already.
        if isinstance(holder, fhir.Clinical) or type(holder) is fhir.Observation:
            self.add(contained_results(holder), holds)

    def _add_patient(self, patient: fhir.Patient) -> None:
        """Of several copies, only what all of them say is kept, whatever order they came in."""
        faults = []
        if patient.birth_date and not parse_when(patient.birth_date[:10]):
            faults.append("was read in part: its birthDate is not a FHIR date")
        self.patient = patient
        self._patient_copies.append(patient)
        if len(self._patient_copies) > 1:
            self.patient, is_disputed = agreed_patient(sorted(self._patient_copies, key=content_of))
            if is_disputed:
                faults.append(_CONFLICT)
        for fault in faults:
            gap = Gap(f"Patient/{self._person.id} {fault}.", frozenset([PATIENT]))
            if gap not in self.gaps:
                self.gaps.append(gap)

    def _admit(self, resource: fhir.Observation | fhir.Clinical, concepts: Iterable[str]) -> bool:
        """Returns whether it is this patient's and not void. One that names nobody leaves a gap."""
        subject = resolve(resource.subject, self.aliases)
        if (subject and subject not in self._own_addresses) or is_void(resource):
            return False
        if subject is None:
            self._leave_out(resource, "it does not say whose it is", concepts)
        return subject is not None

    def _leave_out(self, resource: fhir.Known, why: str, concepts: Iterable[str]) -> None:
        self.gaps.append(Gap(f"{fhir.address(resource)} was not used: {why}.", frozenset(concepts)))

    def _add_results(self, results: list[fhir.Observation]) -> None:
        """A record can hold many thousands, so each pair of status and subject is judged once."""
        admitted: set[tuple[str | None, str | None]] = set()
        own = []
        for result in results:
            reference = result.subject.reference if result.subject else None
            if (result.status, reference) not in admitted:
                if not self._admit_result(result):
                    continue
                if step_of(result.status) == CORRECTED:
                    self.corrections.append(result)
                elif reference:
                    admitted.add((result.status, reference))
            if result.focus:
                self._add_result_with_focus(result)
            else:
                own.append(result)
        self._file_results(own, self._terminology.tables["result"], None)

    def _admit_result(self, result: fhir.Observation) -> bool:
        concepts = self._concepts_of(result)
        if not (concepts and self._admit(result, concepts)):
            return False
        self.has_revisions |= step_of(result.status) in (PRELIMINARY, CORRECTED)
        return True

    def _file_results(
        self, results: Iterable[fhir.Observation], table: CodeTable, person: str | None
    ) -> None:
        items, find = self.items, table.find
        for result in results:
            for concept in find(result.code.coding):
                items[concept].append(Result(result, result, result_time(result), person))
            for part in result.component:
                for concept in find(part.code.coding):
                    items[concept].append(Result(result, part, result_time(result), person))

    def _add_result_with_focus(self, result: fhir.Observation) -> None:
        """`focus` says what a result describes, if not its subject: it may be their donor."""
        concepts = self._concepts_of(result)
        if not concepts:
            return
        focus = dict(self._focus(result, reference) for reference in result.focus)
        self.referenced |= {name: person for name, person in focus.items() if person}
        relatives = [name for name in focus if name.startswith("RelatedPerson")]
        patients = [name for name in focus if name.startswith("Patient")]
        others = [name for name in patients if name not in self._own_addresses]
        if "" in focus or len(relatives) > 1:
            self._leave_out(result, "its focus does not say whom it describes", concepts)
        elif others:
            # A Patient with no address, or among several people, might be this one.
            if others[0].startswith("Patient/") and len(patients + relatives) == 1:
                self._file_results([result], self._terminology.donor_table, others[0])
        elif relatives:
            self._file_results([result], self._terminology.donor_table, relatives[0])
        else:
            self._file_results([result], self._terminology.tables["result"], None)

    def _focus(
        self, result: fhir.Observation, reference: fhir.Reference
    ) -> tuple[str, fhir.RelatedPerson | None]:
        """A name for what the reference points to, and the relative if the result contains them.

        The name starts with a resource type. It is empty if not even the type is known.
        """
        text = reference.reference or ""
        if not text.startswith("#"):
            return resolve(reference, self.aliases) or _unresolved_name(reference), None
        inside = contained_resource(result, text)
        if isinstance(inside, fhir.RelatedPerson):
            # Each result has its own copy of the relative, so they are told apart by content.
            return f"RelatedPerson#{sha256(_identity(inside)).hexdigest()[:8]}", inside
        return contained(result.contained).aliases.get(text, "").replace("/", "#"), None

    def _add_event(self, resource: fhir.Clinical) -> None:
        concepts = self._concepts_of(resource)
        if isinstance(resource, fhir.Condition):
            self.referenced[fhir.address(resource)] = resource
        if isinstance(resource, fhir.DrugUse) and resource.medication_reference and not concepts:
            if self._admit(resource, self._terminology.concepts_in["drug"]):
                self._name_drugs(as_event(resource, ()))
        elif concepts and self._admit(resource, concepts):
            event = as_event(resource, concepts)
            for concept in concepts:
                self.items[concept].append(event)

    def _concepts_of(self, resource: fhir.Known) -> tuple[str, ...]:
        terminology, kind = self._terminology, resource_type(resource)
        if kind.holds is None:
            return ()
        coded = kind.codings(resource)
        found = terminology.tables[kind.holds].find(coded)
        if isinstance(resource, fhir.Observation):
            return found + terminology.donor_table.find(coded)
        if isinstance(resource, fhir.Encounter):
            named = _named_encounter_types(resource, terminology)
            return tuple(dict.fromkeys((*found, *named, ANY_ENCOUNTER)))
        return found or terminology.named(kind.holds, coded, wording_of(resource))

    def _add_referenced(self, resource: fhir.Referenced) -> None:
        self.referenced[fhir.address(resource)] = resource
        for event in self.unnamed_drugs.pop(fhir.address(resource), ()):
            self._name_drugs(event)

    def _name_drugs(self, event: Event) -> None:
        """Files an order or dose under each drug that it is now known to hold."""
        assert isinstance(event.resource, fhir.DrugUse)
        table = self._terminology.tables["drug"]
        drugs = drugs_in(event.resource, table, self.referenced, self.aliases)
        for concept in drugs.concepts:
            if concept not in event.concepts:
                self.items[concept].append(event)
        event.concepts = drugs.concepts
        for address in drugs.awaited:
            self.unnamed_drugs[address].append(event)

    def _any_of(self, holds: frozenset[str] | None) -> frozenset[str]:
        return holds or frozenset(self._terminology.concepts)

    def _add_entry_gap(self, gap: Gap, holds: frozenset[str] | None) -> None:
        """Works out what a Bundle entry that could not be decoded may have said of this patient.

        A `Referenced` resource needs no gap here: whatever refers to it will find it missing.
        """
        remains = gap.remains
        if remains is None or isinstance(remains, fhir.OperationOutcome):
            self.gaps.append(Gap(f"An entry was not used: {gap.text}.", self._any_of(holds)))
        elif isinstance(remains, fhir.Patient) and remains.id in (self._person.id, None):
            self._add_part_of_patient(remains, gap)
        elif isinstance(remains, fhir.Observation | fhir.Clinical):
            subject = resolve(remains.subject, self.aliases)
            may_count = (subject is None or subject in self._own_addresses) and not is_void(remains)
            if may_count and (lost := self._lost_concepts(remains, gap.fields, holds)):
                self._leave_out(remains, gap.text, lost)

    def _add_part_of_patient(self, remains: fhir.Patient, gap: Gap) -> None:
        if MODIFIER in gap.fields:
            self._leave_out(remains, gap.text, [PATIENT])
            return
        # A link that cannot be read may lead to more of the record.
        others = self._terminology.concepts if "link" in gap.fields else ()
        text = f"Patient/{self._person.id} was read in part: {gap.text}."
        self.gaps.append(Gap(text, frozenset([PATIENT, *others])))
        self._add_patient(remains)

    def _lost_concepts(
        self,
        remains: fhir.Observation | fhir.Clinical,
        malformed: frozenset[str],
        holds: frozenset[str] | None,
    ) -> set[str]:
        """The concepts under which a resource might have been filed, had it been read in full."""
        lost = set(self._concepts_of(remains))
        if _may_mean_more(remains, malformed, is_mapped=bool(lost)):
            of_its_type = concepts_in(self._terminology, fhir.type_of(remains))
            lost = set((holds and holds & of_its_type) or of_its_type)
        if type(remains) is not fhir.ContainedObservation:
            lost.update(*map(self._concepts_of, contained_results(remains).contents()))
        return lost


def _may_mean_more(remains: fhir.Known, malformed: frozenset[str], *, is_mapped: bool) -> bool:
    """Whether the codes that are left may not be all that the resource was about."""
    if not malformed.isdisjoint(NAMING_FIELDS):
        return True
    if isinstance(remains, fhir.Encounter) and "type" in malformed:
        return True
    if is_mapped:
        return "extension" in malformed  # An extension can refine a known code into another.
    return isinstance(remains, fhir.DrugUse) and remains.medication_reference is not None


def _named_encounter_types(encounter: fhir.Encounter, terminology: Terminology) -> list[str]:
    """Epic's codes for a type of encounter differ from site to site, but its names do not."""
    names = [text for given in encounter.type for text in given.wording()]
    if encounter.class_:
        names.append(encounter.class_.display or "")
    wording = set(map(plain_words, names))
    return [
        concept
        for concept in sorted(terminology.concepts_in["encounter"])
        if not wording.isdisjoint(map(plain_words, terminology.concepts[concept].entry.words))
    ]


def _unresolved_name(reference: fhir.Reference) -> str:
    """A search that stands for a reference with no address, or nothing if it has no type."""
    text, named = reference.reference or "", reference.identifier
    if "?" in text:
        return text
    if not reference.type:
        return ""
    if named:
        return f"{reference.type}?identifier={named.system}|{named.value}"
    return f"{reference.type}?name={text or reference.display}"


def _identity(resource: fhir.Known) -> bytes:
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
