"""A definition, bound to the terminology and a site's settings, ready to assess with."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property

from cds.core.values import Values, between
from cds.models import definition as spec
from cds.models.definition import Definition, Input
from cds.models.formulas import Calibration, Formula, Logistic, Rules, Stage, Staged
from cds.models.rules import RuleTable
from cds.models.scores import SingleScore, StagedScore
from cds.models.verdict import Evaluator, Slot
from cds.terminology.index import ANY_ENCOUNTER, DONOR, PATIENT, Concept, Terminology


def formulas_of(definition: Definition) -> list[Formula]:
    score = definition.score
    if isinstance(score, Staged):
        return list(score.stages)
    if isinstance(score, Rules):
        return [score.index] if score.index else []
    return [score]


def levels_of(source: Input, concept: Concept) -> list[str]:
    """The categories that the score sees an input as; none when it sees the number itself."""
    if source.bands:
        return list(dict.fromkeys(band.name for band in source.bands))
    if concept.entry.kind in ("choice", "yes-no"):
        return [answer for answer in concept.answers if answer in (source.covers or [answer])]
    return []


class Model:
    def __init__(
        self,
        definition: Definition,
        terminology: Terminology,
        version: str,
        unbound: Definition | None = None,
    ) -> None:
        self.unbound = unbound or definition
        """The definition as its file has it, before the site's settings."""
        self.id = definition.id
        self.version = version
        self.definition = definition
        self.terminology = terminology
        self.inputs = definition.inputs
        self.top_tier = list(definition.tiers)[-1]
        self.evaluator = self._evaluator()
        score = definition.score
        self.stages: dict[str, Stage] = (
            {stage.id: stage for stage in score.stages} if isinstance(score, Staged) else {}
        )
        self.scored = {slot.name for slot in self.evaluator.slots}
        scored_inputs = {slot.input for slot in self.evaluator.slots}
        others = [Slot(name, name) for name in self.inputs if name not in scored_inputs]
        order = {name: position for position, name in enumerate(self.inputs)}
        self.slots: Mapping[str, Slot] = {
            slot.name: slot
            for slot in sorted(
                others + self.evaluator.slots,
                key=lambda s: (list(self.stages).index(s.stage) if s.stage else -1, order[s.input]),
            )
        }
        self.when_missing = {name: self._when_missing(name) for name in self.inputs}
        predicted = [exclusion for exclusion in definition.exclusions if exclusion.predicted]
        self.outcomes = [e for e in predicted if self.concept(e.concept).is_result]
        """The exclusions by which a result shows the event that the model predicts."""
        has_donor = definition.anchor.donor_rule() is not None and any(
            self.concept(name).entry.about_donor for name in self.inputs
        )
        self.donor_concepts = [
            name for name, c in terminology.concepts.items() if has_donor and c.entry.about_donor
        ]
        """All that can be recorded of a relative, so that every model finds the same donor."""

    def _evaluator(self) -> Evaluator:
        score = self.definition.score
        if isinstance(score, Staged):
            return StagedScore(score, self.inputs)
        if not isinstance(score, Rules):
            return SingleScore(score, self.inputs)
        levels = {name: levels_of(s, self.concept(name)) for name, s in self.inputs.items()}
        if score.index:
            levels[score.index.id] = [band.name for band in score.index.bands]
        return RuleTable(score, self.inputs, levels, list(self.definition.tiers))

    def _when_missing(self, name: str) -> Values:
        source, entry = self.inputs[name], self.concept(name).entry
        if entry.plausible is None:
            return tuple(levels_of(source, self.concept(name)))
        low, high = source.range or ((0, math.inf) if source.over_upper_limit else entry.plausible)
        if entry.kind == "count":
            return tuple(map(float, range(math.ceil(low), math.floor(high) + 1)))
        return between(low, high)

    def calibration(self, stage: str | None) -> Calibration | None:
        """What makes the score, or that stage's, a local probability."""
        formula = self.stages[stage] if stage else self.definition.score
        return formula.calibration if isinstance(formula, Logistic | Stage) else None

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

    def may_repeat(self, exclusion: spec.Exclusion) -> bool:
        """Whether it looks for a new diagnosis, for which an old one's billing code could pass."""
        return self.concept(exclusion.concept).entry.kind == "condition" and exclusion.days[0] >= 0

    def with_relatives(self, names: Iterable[str]) -> frozenset[str]:
        found = set(names)
        for name in found - {PATIENT}:
            found |= self.with_relatives(self.concept(name).relatives)
        return frozenset(found)

    @cached_property
    def enterable(self) -> frozenset[str]:
        """What a clinician may enter: the inputs, the dates that give day 0, and the donor."""
        dates = self.definition.anchor.date_concepts()
        return frozenset([*self.inputs, *dates, *([DONOR] if self.donor_concepts else ())])

    @cached_property
    def screening_concepts(self) -> frozenset[str]:
        """What is cheap to ask of every patient, and rules most of them out."""
        definition = self.definition
        return self.with_relatives(
            [
                PATIENT,
                *(finding.concept for finding in definition.population.diagnoses),
                *definition.anchor.concepts(),
                *(n for n, s in self.inputs.items() if s.outside and s.pick in ("fact", "age")),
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

    def _resting_on(self, findings: list[spec.Finding]) -> frozenset[str]:
        return self.screening_concepts | self.with_relatives(
            [
                *self.inputs,
                *([DONOR] if self.donor_concepts else ()),
                *(finding.concept for finding in findings),
                *self.definition.anchor.later_concepts(),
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
        """Also what is read only to tell relatives apart, or to place a record in its Encounter."""
        anchor, exclusions = self.definition.anchor, self.definition.exclusions
        has_encounters = anchor.reads_all_encounters or any(map(self.may_repeat, exclusions))
        others = [*self.donor_concepts, *[ANY_ENCOUNTER] * has_encounters]
        return self.usual_concepts | self.with_relatives(others)
