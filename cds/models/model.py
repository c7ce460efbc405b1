"""A model: a definition that is bound to the terminology and a site's settings, ready for use."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from cds.core.values import Values, between
from cds.models.definition import Definition, Exclusion
from cds.models.extension import ModelExtension
from cds.models.findings import Finding
from cds.models.scores.base import Calibration
from cds.models.scores.verdict import Slot
from cds.models.site_settings import bind
from cds.terminology.index import ANY_ENCOUNTER, DONOR, PATIENT, Concept, Terminology


def _version(definition: Definition) -> str:
    """The file's version and a digest of its rules, by which alerts tell that the rules changed.

    The digest must stay the same while a file does, so leave out any new key that it does not set.
    """
    rules = definition.model_dump_json(exclude={"examples"})
    return f"{definition.version}+{hashlib.sha256(rules.encode()).hexdigest()[:8]}"


class Model:
    def __init__(
        self,
        definition: Definition,
        unbound: Definition,
        terminology: Terminology,
        path: Path,
        extension: ModelExtension | None = None,
    ) -> None:
        self.definition = definition
        self.unbound = unbound
        """The definition as its file has it, before the site's settings were bound into it."""
        self.terminology = terminology
        self.path = path
        self.extension = extension
        """What the file changed, if it extends a built-in model."""
        self.id = definition.id
        self.version = _version(definition)
        self.inputs = definition.inputs
        self.top_tier = list(definition.tiers)[-1]
        self.stages = definition.score.stages_by_id()
        self.evaluator = definition.score.evaluator(self)
        self.scored = {slot.name for slot in self.evaluator.slots}
        """The slots that the score reads. The others only decide whether the model applies."""
        self.slots = self._slots()
        self.when_missing = {name: self._when_missing(name) for name in self.inputs}
        """For each input, every value that it could have when the record lacks it."""
        predicted = [exclusion for exclusion in definition.exclusions if exclusion.predicted]
        self.outcomes = [e for e in predicted if self.concept(e.concept).is_result]
        """The exclusions by which a result shows the event that the model predicts."""
        self.ending_diagnoses = [e for e in predicted if not self.concept(e.concept).is_result]
        """Those by which a diagnosis shows it, such as a relapse."""
        self.population_exclusions = [e for e in definition.exclusions if not e.predicted]
        self.limiting_slots = [s for s in self.slots.values() if self.inputs[s.input].outside]
        """The slots that have values which the model does not cover."""
        last_days = (source.days[1] for source in self.inputs.values() if source.has_window)
        self.last_input_day = max(last_days, default=0)
        population = definition.population
        self.diagnosis_concepts = [f.concept for f in population.diagnoses]
        self.diagnosis_signs = [f.concept for f in population.unconfirmed]
        has_donor = definition.anchor.donor_rule() is not None and any(
            self.concept(name).entry.about_donor for name in self.inputs
        )
        self.donor_concepts = [
            name for name, c in terminology.concepts.items() if has_donor and c.entry.about_donor
        ]
        """Every concept about a donor, whatever the model, so that all models find the same one."""

    def _slots(self) -> Mapping[str, Slot]:
        """Every slot by name: those of no stage and then each stage's, in the inputs' order."""
        scored_inputs = {slot.input for slot in self.evaluator.slots}
        slots = [Slot(name, name) for name in self.inputs if name not in scored_inputs]
        slots += self.evaluator.slots
        stages, inputs = [None, *self.stages], list(self.inputs)
        slots.sort(key=lambda slot: (stages.index(slot.stage), inputs.index(slot.input)))
        return {slot.name: slot for slot in slots}

    def _when_missing(self, name: str) -> Values:
        source, entry = self.inputs[name], self.concept(name).entry
        if entry.plausible is None:
            return tuple(source.levels(self.concept(name)))
        low, high = source.range or ((0, math.inf) if source.over_upper_limit else entry.plausible)
        if entry.kind == "count":
            return tuple(map(float, range(math.ceil(low), math.floor(high) + 1)))
        return between(low, high)

    @cached_property
    def as_written(self) -> "Model":
        """This model without the site's settings, which is what its worked examples describe."""
        definition = bind(self.unbound, {})
        if definition == self.definition:
            return self
        return Model(definition, self.unbound, self.terminology, self.path, self.extension)

    @cached_property
    def while_planned(self) -> "Model":
        """This model with the assumptions that its anchor makes before day 0."""
        assumed = {
            name: self.inputs[name].model_copy(update={"if_unknown": "assume", "assumption": note})
            for name, note in self.definition.anchor.assumed_while_planned().items()
            if name in self.inputs and self.inputs[name].if_unknown == "ask"
        }
        definition = self.definition.model_copy(update={"inputs": self.inputs | assumed})
        model = Model(definition, self.unbound, self.terminology, self.path, self.extension)
        model.version = self.version
        return model

    def calibration(self, stage: str | None) -> Calibration | None:
        """What makes the score, or that stage's, a local probability."""
        return self.definition.score.calibration_of(stage)

    def concept(self, name: str) -> Concept:
        return self.terminology.concepts[name]

    def label(self, name: str) -> str:
        """What to call an input, a slot, or anything else that an assessment says is missing."""
        name, _, place = name.partition("@")
        if name == "date":
            return f"{self.concept(place).entry.title}, its date"
        source = self.inputs.get(name)
        label = (source and source.label) or self.concept(name).entry.title
        return f"{label}, {self.stages[place].label}" if place else label

    def may_repeat(self, exclusion: Exclusion) -> bool:
        """Whether it looks for a new diagnosis, which an old one coded again could be taken for."""
        return self.concept(exclusion.concept).entry.kind == "condition" and exclusion.days[0] >= 0

    def with_relatives(self, names: Iterable[str]) -> frozenset[str]:
        """The concepts, with all those that their values can be worked out from or found in."""
        found = set(names)
        for name in found - {PATIENT}:
            found |= self.with_relatives(self.concept(name).relatives)
        return frozenset(found)

    @cached_property
    def tests_behind(self) -> dict[str, str]:
        """By input, the yes-no test of which it is a part, as a cycle threshold is of a PCR."""
        return {
            name: panel
            for name in self.inputs
            for panel in self.concept(name).entry.panels
            if self.concept(panel).entry.kind == "yes-no" and panel not in self.inputs
        }

    @cached_property
    def enterable(self) -> frozenset[str]:
        """What a clinician may enter: inputs, their tests, day 0, the donor and the diagnosis."""
        dates = self.definition.anchor.date_concepts()
        questions = self.definition.population.confirmed_by, DONOR if self.donor_concepts else None
        tests = self.tests_behind.values()
        return frozenset([*self.inputs, *tests, *dates, *filter(None, questions)])

    @cached_property
    def screening_concepts(self) -> frozenset[str]:
        """The few concepts that are read for every patient, and that rule most patients out."""
        definition = self.definition
        return self.with_relatives(
            [
                PATIENT,
                *self.diagnosis_concepts,
                *self.diagnosis_signs,
                *definition.anchor.concepts(),
                *(n for n, s in self.inputs.items() if s.outside and not s.has_window),
            ]
        )

    @cached_property
    def deciding_concepts(self) -> frozenset[str]:
        """Everything that the status, tier and notes can rest on."""
        return self._resting_on(self.definition.findings())

    @cached_property
    def tier_concepts(self) -> frozenset[str]:
        """What could change the status, the tier or its firmness, and not just add a note."""
        only_notes = [notice for notice in self.definition.notices if notice.firm]
        harmless = {id(finding) for notice in only_notes for finding in (notice, *notice.unless)}
        return self._resting_on([f for f in self.definition.findings() if id(f) not in harmless])

    def _resting_on(self, findings: list[Finding]) -> frozenset[str]:
        derived_from = [name for each in self.definition.derivations() for name in each.concepts()]
        return self.screening_concepts | self.with_relatives(
            [
                *self.inputs,
                *([DONOR] if self.donor_concepts else ()),
                *(finding.concept for finding in findings),
                *self.definition.anchor.later_concepts(),
                *self.definition.population.concepts_if_unconfirmed(),
                *derived_from,
                *map(self.terminology.built_in, derived_from),
            ]
        )

    @cached_property
    def usual_concepts(self) -> frozenset[str]:
        """What is read for every covered patient."""
        actions = self.definition.actions
        named = (name for action in actions for name in (action.order, *action.done_by))
        return self.deciding_concepts | self.with_relatives(named)

    @cached_property
    def all_concepts(self) -> frozenset[str]:
        """The usual concepts, and those that only some records call for, such as a relative's."""
        anchor, exclusions = self.definition.anchor, self.definition.exclusions
        others = [*self.donor_concepts, *anchor.signs, *anchor.advance_signs]
        others += anchor.plan_concepts()
        if anchor.reads_all_encounters or any(map(self.may_repeat, exclusions)):
            others.append(ANY_ENCOUNTER)
        return self.usual_concepts | self.with_relatives(others)
