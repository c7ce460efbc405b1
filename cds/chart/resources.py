"""The few FHIR fields that the models need, in the shapes that R4 and STU3 servers send.

A field typed `Raw` stays undecoded until something asks for it, and is `ABSENT` if it was not sent.
A resource calls its patient `subject` here, whatever the field's name in JSON.
"""

from typing import Annotated, TypeAlias

from msgspec import Meta, Raw, Struct, field

ABSENT = Raw(b"null")
Text: TypeAlias = Annotated[str, Meta(max_length=2**20)]
"""FHIR allows no longer a string (https://hl7.org/fhir/R4/datatypes.html#string)."""
Texts: TypeAlias = Annotated[tuple[Text, ...], Meta(max_length=10_000)]


class Element(Struct, rename="camel", gc=False):
    pass


class Coding(Element):
    system: Text | None = None
    code: Text | None = None
    display: Text | None = None


class CodeableConcept(Struct, frozen=True, gc=False):
    coding: tuple[Coding, ...] = ()
    text: Text | None = None

    def wording(self) -> list[str]:
        return [text for text in (self.text, *(c.display for c in self.coding)) if text]


UNCODED = CodeableConcept()


class Identifier(Element):
    system: Text | None = None
    value: Text | None = None


class Reference(Element):
    reference: Text | None = None
    type: Text | None = None
    identifier: Identifier | None = None
    display: Text | None = None


class Quantity(Element):
    value: float | Text | None = None
    comparator: Text | None = None
    unit: Text | None = None
    code: Text | None = None


class Range(Element):
    low: Quantity | None = None
    high: Quantity | None = None
    text: Text | None = None


class Period(Element):
    start: Text | None = None
    end: Text | None = None


class Repeat(Element):
    bounds_period: Period | None = None


class Timing(Element):
    event: Texts = ()
    repeat: Repeat | None = None

    def periods(self) -> list[Period]:
        """Each listed time, earliest first, or else the period within which it repeats."""
        if self.event:
            return [Period(time, time) for time in sorted(self.event)]
        return [self.repeat.bounds_period] if self.repeat and self.repeat.bounds_period else []


class Extension(Element):
    url: Text = ""
    value_codeable_concept: CodeableConcept | None = None
    value_date_time: Text | None = None
    extension: "tuple[Extension, ...]" = ()


class Modifiable(Element, kw_only=True):
    """A resource, or a part of one, whose meaning an extension may reverse."""

    modifier_extension: tuple[Extension, ...] = ()

    def is_modified(self) -> bool:
        """FHIR forbids using a resource with a modifier extension that is not understood.

        We understand none. https://hl7.org/fhir/R4/extensibility.html#modifierExtension
        """
        return bool(self.modifier_extension)


def _any_modified(parts: tuple[Modifiable, ...]) -> bool:
    return any(part.modifier_extension for part in parts)


class ReferenceRange(Range):
    type: CodeableConcept | None = None
    applies_to: tuple[CodeableConcept, ...] = ()
    age: Range | None = None
    modifier_extension: tuple[Extension, ...] = ()


class Valued(Modifiable):
    """An Observation or one of its components."""

    code: CodeableConcept = UNCODED
    value_quantity: Quantity | None = None
    value_codeable_concept: CodeableConcept | None = None
    value_string: Text | None = None
    value_boolean: bool | None = None
    value_integer: float | Text | None = None
    value_date_time: Text | None = None
    value_range: Range | None = None
    value_ratio: Raw = ABSENT
    value_time: Raw = ABSENT
    value_period: Raw = ABSENT
    value_sampled_data: Raw = ABSENT
    value_attachment: Raw = ABSENT
    data_absent_reason: Raw = ABSENT
    interpretation: Raw = ABSENT
    reference_range: Raw = ABSENT


class Observation(Valued, tag_field="resourceType", tag=True):
    id: Text | None = None
    status: Text | None = None
    subject: Reference | None = None
    effective_date_time: Text | None = None
    issued: Text | None = None
    effective_instant: Text | None = None
    effective_period: Period | None = None
    effective_timing: Timing | None = None
    focus: tuple[Reference, ...] = ()
    specimen: Reference | None = None
    identifier: Raw = ABSENT
    component: tuple[Valued, ...] = ()
    note: Raw = ABSENT
    contained: Raw = ABSENT
    meta: Raw = ABSENT

    def is_modified(self) -> bool:
        if self.modifier_extension:
            return True
        return _any_modified(self.component) if self.component else False


class ContainedObservation(Observation, tag="Observation"):
    container: Text = ""
    """The address of the resource that holds it."""


class _Versioned(Modifiable, kw_only=True):
    contained: Raw = ABSENT
    meta: Raw = ABSENT


class Resource(_Versioned, tag_field="resourceType", tag=True):
    id: Text | None = None


class Link(Modifiable):
    other: Reference | None = None
    type: Text | None = None


class Patient(Resource):
    gender: Text | None = None
    birth_date: Text | None = None
    deceased_boolean: bool | None = None
    deceased_date_time: Text | None = None
    identifier: tuple[Identifier, ...] = ()
    name: Raw = ABSENT
    """Left undecoded, since no model reads it."""
    active: bool | None = None
    link: tuple[Link, ...] = ()

    def is_modified(self) -> bool:
        return _any_modified((self, *self.link))


class Referenced(Resource):
    """A type that is not searched for, but is read when another resource refers to it."""


class HumanName(Element):
    text: Text | None = None
    family: Text | None = None
    given: Texts = ()


class RelatedPerson(Referenced):
    subject: Reference | None = field(default=None, name="patient")
    relationship: tuple[CodeableConcept, ...] | CodeableConcept = ()
    active: bool | None = None
    birth_date: Text | None = None
    name: tuple[HumanName, ...] = ()
    identifier: tuple[Identifier, ...] = ()
    gender: Text | None = None


class Specimen(Referenced):
    subject: Reference | None = None
    type: CodeableConcept = UNCODED


class Clinical(Resource):
    """Something that happened to a patient, or is planned."""

    subject: Reference | None = None
    status: Text | None = None


class Condition(Clinical):
    code: CodeableConcept = UNCODED
    clinical_status: CodeableConcept | Text | None = None
    verification_status: CodeableConcept | Text | None = None
    onset_date_time: Text | None = None
    onset_period: Period | None = None
    onset_string: Text | None = None
    recorded_date: Text | None = None
    asserted_date: Text | None = None
    encounter: Reference | None = None
    extension: tuple[Extension, ...] = ()


class DiagnosticReport(Clinical):
    """An assessment reads only the Observations that it contains. The rest is for proposals."""

    effective_date_time: Text | None = None
    effective_period: Period | None = None
    issued: Text | None = None
    specimen: tuple[Reference, ...] = ()
    code: Raw = ABSENT
    category: Raw = ABSENT
    conclusion: Raw = ABSENT
    presented_form: Raw = ABSENT
    result: Raw = ABSENT
    narrative: Raw = field(default=ABSENT, name="text")


TEXT_FIELDS = ("note", "conclusion", "presented_form", "result", "narrative")
"""The fields that only proposals read, and that may be long."""


class Attachment(Element):
    content_type: Text = ""
    data: str | None = None
    url: Text | None = None
    title: Text | None = None
    creation: Text | None = None


class NoteContent(Element):
    attachment: Attachment = field(default_factory=Attachment)


class NoteContext(Element):
    period: Period | None = None


class NoteRelation(Element):
    code: Text | None = None
    target: Reference | None = None


class DocumentReference(Clinical):
    """A clinical note. Like a Binary, it is decoded only when text is wanted."""

    doc_status: Text | None = None
    type: CodeableConcept = UNCODED
    category: tuple[CodeableConcept, ...] = ()
    description: Text | None = None
    date: Text | None = None
    created: Text | None = None
    indexed: Text | None = None
    context: NoteContext | None = None
    relates_to: tuple[NoteRelation, ...] = ()
    content: tuple[NoteContent, ...] = ()


class Binary(Resource):
    content_type: Text = ""
    data: str | None = None
    security_context: Reference | None = None


class Treatment(Clinical):
    code: CodeableConcept = UNCODED
    reason_code: tuple[CodeableConcept, ...] = ()
    reason_reference: tuple[Reference, ...] = ()
    body_site: tuple[CodeableConcept, ...] = ()
    extension: tuple[Extension, ...] = ()


class Procedure(Treatment):
    performed_date_time: Text | None = None
    performed_period: Period | None = None
    performed_string: Text | None = None
    not_done: bool | None = None
    based_on: tuple[Reference, ...] = ()


class ServiceRequest(Treatment):
    intent: Text | None = None
    do_not_perform: bool | None = None
    authored_on: Text | None = None
    occurrence_date_time: Text | None = None
    occurrence_period: Period | None = None
    occurrence_timing: Timing | None = None


class EncounterDiagnosis(Element):
    condition: Reference | None = None


class Encounter(Clinical):
    class_: Coding | None = field(default=None, name="class")
    type: tuple[CodeableConcept, ...] = ()
    period: Period | None = None
    part_of: Reference | None = None
    diagnosis: tuple[EncounterDiagnosis, ...] = ()


class DrugUse(Clinical):
    medication_codeable_concept: CodeableConcept | None = None
    medication_reference: Reference | None = None


class MedicationAdministration(DrugUse):
    effective_date_time: Text | None = None
    effective_period: Period | None = None
    not_given: bool | None = None


class Dosage(Modifiable):
    timing: Timing | None = None


class MedicationRequest(DrugUse):
    intent: Text | None = None
    do_not_perform: bool | None = None
    authored_on: Text | None = None
    dosage_instruction: tuple[Dosage, ...] = ()

    def is_modified(self) -> bool:
        return _any_modified((self, *self.dosage_instruction))


class Ingredient(Modifiable):
    item_codeable_concept: CodeableConcept = UNCODED
    item_reference: Reference | None = None


class Medication(Referenced):
    code: CodeableConcept = UNCODED
    ingredient: tuple[Ingredient, ...] = ()

    def is_modified(self) -> bool:
        return _any_modified((self, *self.ingredient))


class Substance(Referenced):
    code: CodeableConcept = UNCODED


class Issue(Element):
    severity: Text | None = None
    code: Text | None = None
    details: CodeableConcept = UNCODED
    diagnostics: Text | None = None


class OperationOutcome(Resource):
    issue: tuple[Issue, ...] = ()


Known: TypeAlias = Observation | Resource
"""A resource of any type that is read."""


def type_of(resource: Known) -> str:
    """Its `resourceType`, which a contained Observation shares with any other."""
    return "Observation" if isinstance(resource, Observation) else type(resource).__name__


def address(resource: Known) -> str:
    """`Type/id`, or `Type/id#inner` for an Observation inside another resource."""
    if type(resource) is ContainedObservation:
        return f"{resource.container}#{resource.id}"
    return f"{type(resource).__name__}/{resource.id or '(no id)'}"


def subject_of(resource: Known) -> Reference | None:
    """The reference to the patient, for the types that have one."""
    return getattr(resource, "subject", None)
