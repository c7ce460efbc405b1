"""`kind = "staged"`: a logistic score that is updated as the days pass and results come in.

Each *stage* has its own window of days and its own formula, to which it adds a multiple of the
logit of the stage before. A stage has *begun* once the record has one of the results that it
`needs_one_of`. The tier is that of the latest stage that has begun and is settled.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from cds.core.markdown import blocks, bullets
from cds.core.values import Values, is_exact
from cds.models.mistakes import unknown
from cds.models.phrases import on_days
from cds.models.scores.bands import Band, bands_in_full, settled_band
from cds.models.scores.base import Calibration, FitMethod, Recalibration
from cds.models.scores.linear import Linear, Total
from cds.models.scores.logistic import LogitScore, logistic, logistic_in_words
from cds.models.scores.terms import HOW_TO_SUM, Formula
from cds.models.scores.verdict import Evaluator, Slot, StageResult, Verdict
from cds.models.scores.what_if import BandedSum, Changes, Hypothetical, Names
from cds.models.spans import Span
from cds.terminology.index import Terminology

if TYPE_CHECKING:
    from cds.models.definition import Definition, Input
    from cds.models.model import Model


class Stage(Formula):
    id: str
    label: str
    days: Span
    previous: float = 0
    """The coefficient of the logit of the stage before."""
    needs_one_of: Annotated[list[str], Field(min_length=1)]
    meaning: dict[str, str]
    """By tier, what became of the study's patients at this stage."""
    calibration: Calibration | None = None
    """It changes only this stage's score. The next stage takes the logit as it was before."""

    @property
    def stage_id(self) -> str:
        return self.id


class Staged(LogitScore):
    kind: Literal["staged"]
    stages: Annotated[list[Stage], Field(min_length=1)]

    def formulas(self) -> Sequence[Formula]:
        return self.stages

    def stages_by_id(self) -> dict[str, Stage]:
        return {stage.id: stage for stage in self.stages}

    def evaluator(self, model: "Model") -> Evaluator:
        return _StagedEvaluator(self, model)

    def mistakes(self, definition: "Definition", terminology: Terminology) -> Iterator[str]:
        yield from super().mistakes(definition, terminology)
        for stage in self.stages:
            place = f"score, stage {stage.id}"
            yield from unknown(place, "term of", stage.needs_one_of, stage.term_inputs())
            yield from unknown(place, "meaning of", [b.name for b in stage.bands], stage.meaning)

    def page_section(self, model: "Model") -> str:
        parts = [
            HOW_TO_SUM,
            "Each stage has its own sum and score. The card reports the latest stage with a "
            "settled tier and a result of its own. If a later stage has results but no settled "
            "tier, a high tier stands, and a low one becomes incomplete.",
        ]
        for position, stage in enumerate(self.stages):
            parts += [
                f"### Stage `{stage.id}`: results{on_days(stage.days)}",
                stage.term_table(model, stage.previous if position else 0),
                logistic_in_words(stage.calibration),
                f"Bands: {bands_in_full(stage.bands)}.",
                bullets(f"{tier}: {text}." for tier, text in stage.meaning.items() if text),
            ]
        return blocks(*parts)

    def score_bands(self, stage: str | None) -> Sequence[Band]:
        return self.stages_by_id()[stage].bands if stage else ()

    def usual_method(self) -> FitMethod:
        return "staged"

    def calibration_of(self, stage: str | None) -> Calibration | None:
        return self.stages_by_id()[stage].calibration if stage else None

    def calibrated(
        self, definition: "Definition", found: Mapping[str | None, Recalibration]
    ) -> dict[str, Any]:
        stages = [
            stage.model_copy(update=found[stage.id]._asdict()) if stage.id in found else stage
            for stage in self.stages
        ]
        return {"score": self.model_copy(update={"stages": stages}), "examples": []}


class _SlottedStage:
    """A stage that reads its results from slots of its own, such as `bun@days-3-4`."""

    def __init__(self, stage: Stage, inputs: Mapping[str, "Input"]) -> None:
        def slot(name: str) -> Slot:
            if not inputs[name].has_window:
                return Slot(name, name)
            return Slot(f"{name}@{stage.id}", name, stage.days, stage.id)

        self.definition = stage
        self.linear = Linear(stage.terms, inputs, lambda name: slot(name).name, stage.intercept)
        self.slots = [slot(name) for name in self.linear.inputs]
        self.begun_by = {slot(name).name for name in stage.needs_one_of}

    def scores(self, total: Total) -> tuple[float, float]:
        calibration = self.definition.calibration
        return logistic(total.low, calibration), logistic(total.high, calibration)

    def result(self, total: Total) -> StageResult:
        low, high = self.scores(total)
        tier = settled_band(low, high, self.definition.bands)
        return StageResult(self.definition.id, (round(low, 6), round(high, 6)), tier)


class _StagedEvaluator:
    def __init__(self, score: Staged, model: "Model") -> None:
        self._stages = [_SlottedStage(stage, model.inputs) for stage in score.stages]
        self.slots = list(dict.fromkeys(slot for stage in self._stages for slot in stage.slots))
        self._sums: list[BandedSum] = []
        formulas: list[tuple[Linear, float]] = []
        for stage in self._stages:
            previous, calibration = stage.definition.previous, stage.definition.calibration
            formulas = [*((each, x * previous) for each, x in formulas), (stage.linear, 1)]
            score_of = partial(logistic, calibration=calibration)
            self._sums.append(BandedSum(formulas, stage.definition.bands, score_of))

    def sums(self, values: Mapping[str, Values], count: int) -> list[Total]:
        """The logits of the first `count` stages."""
        totals: list[Total] = []
        for stage in self._stages[:count]:
            total = stage.linear.evaluate(values)
            if totals:
                total.add_scaled(totals[-1], stage.definition.previous)
            totals.append(total)
        return totals

    def evaluate(self, values: Mapping[str, Values], recorded: Collection[str]) -> Verdict:
        stages, begun = self._stages, self._begun(recorded)
        latest = max(begun, default=0)
        totals = self.sums(values, latest + 1)
        course = {i: stages[i].result(totals[i]) for i in begun}
        shown = self._reported({i: result.tier for i, result in course.items()})
        slots, later_slots, notes = self._slots_up_to(shown), [], []
        if shown < latest:
            later_slots = [slot for slot in self._slots_up_to(latest) if slot not in slots]
            later_slots.sort(key=lambda slot: -totals[latest].influence.get(slot, 0))
            later = stages[latest].definition.label
            notes.append(f"Results from {later} do not yet settle a tier, so this one stands.")
        return Verdict(
            course[shown].tier if begun else None,
            slots,
            stages[shown].scores(totals[shown]),
            totals[shown].influence,
            totals[shown].drivers(),
            stage=stages[shown].definition.id,
            course=list(course.values()),
            later_slots=later_slots,
            notes=notes,
        )

    def what_if(self, values: Mapping[str, Values], recorded: Collection[str]) -> Hypothetical:
        latest = max(self._begun(recorded), default=0)
        slots = self._slots_up_to(latest)
        # With every value known, the latest stage is settled, and so the earlier ones have no say.
        first = latest if all(is_exact(values[slot]) for slot in slots) else 0

        def decide(sums: Sequence[Names], changes: Changes) -> Names:
            begun = self._begun({*recorded, *changes})
            bands = {i: names for i, names in enumerate(sums, first) if i in begun}
            if not bands:
                return tuple(band.name for band in self._stages[0].definition.bands)
            tiers = {i: names[0] if len(names) == 1 else None for i, names in bands.items()}
            return bands[self._reported(tiers)]

        unrecorded = (slot for slot in slots if slot not in recorded)
        return Hypothetical(self._sums[first : latest + 1], values, decide, unrecorded)

    def _begun(self, recorded: Collection[str]) -> list[int]:
        stages = enumerate(self._stages)
        return [i for i, stage in stages if not stage.begun_by.isdisjoint(recorded)]

    def _slots_up_to(self, last: int) -> list[str]:
        slots = (slot.name for stage in self._stages[: last + 1] for slot in stage.slots)
        return list(dict.fromkeys(slots))

    def _reported(self, tiers: Mapping[int, str | None]) -> int:
        """Which stage gives the answer, from the tier of each one that has begun.

        Unsettled newer results could overturn good news. Bad news stands until they settle.
        """
        settled = max((i for i, tier in tiers.items() if tier), default=None)
        if (
            settled is not None
            and tiers[settled] == self._stages[settled].definition.bands[-1].name
        ):
            return settled
        return max(tiers, default=0)
