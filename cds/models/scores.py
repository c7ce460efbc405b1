"""Evaluators whose tier is a band of one number: logistic, relative odds, and staged logistic."""

import math
from collections.abc import Collection, Mapping, Sequence

from cds.core.values import Values, between
from cds.models.definition import Input
from cds.models.formulas import Band, Calibration, Logistic, Odds, Stage, Staged, bands_of
from cds.models.linear import Linear, Sum
from cds.models.verdict import Slot, StageResult, Verdict


def logistic(logit: float, calibration: Calibration | None = None) -> float:
    if calibration:
        logit = calibration.intercept + calibration.slope * logit
    return 1 / (1 + math.exp(min(-logit, 700)))


def _settled(low: float, high: float, bands: Sequence[Band]) -> str | None:
    tiers = bands_of(between(low, high), bands)
    return tiers[0] if len(tiers) == 1 else None


def typicals(inputs: Mapping[str, Input]) -> dict[str, str | float | None]:
    return {name: spec.typical for name, spec in inputs.items()}


class SingleScore:
    def __init__(self, formula: Logistic | Odds, inputs: Mapping[str, Input]) -> None:
        self._formula = formula
        self._linear = Linear(formula, typicals(inputs))
        self._typical_sum = self._linear.typical_sum
        self.slots = [Slot(name, name) for name in self._linear.inputs]

    def _score(self, total: float) -> float:
        if isinstance(self._formula, Odds):
            # The typical patient must come out at exactly 1, whatever the order of the additions.
            return math.exp(min(round(total - self._typical_sum, 12), 700))
        return logistic(total, self._formula.calibration)

    def _tier(self, low: float, high: float) -> str | None:
        low, high = self._score(low), self._score(high)
        if isinstance(self._formula, Logistic) and (decimals := self._formula.decimals):
            low, high = round(low, decimals), round(high, decimals)
        return _settled(low, high, self._formula.bands)

    def evaluate(self, values: Mapping[str, Values], recorded: Collection[str]) -> Verdict:
        total = self._linear.evaluate(values)
        tier = self._tier(total.low, total.high)
        other = self._formula.borderline if isinstance(self._formula, Logistic) else None
        return Verdict(
            tier,
            self._linear.inputs,
            (self._score(total.low), self._score(total.high)),
            total.influence,
            total.drivers(),
            borderline=bool(
                tier
                and other
                and self._tier(total.low + other.shift, total.high + other.shift) != tier
            ),
        )


class _Stage:
    def __init__(self, stage: Stage, inputs: Mapping[str, Input]) -> None:
        def slot(name: str) -> Slot:
            if inputs[name].pick in ("age", "fact"):
                return Slot(name, name)
            return Slot(f"{name}@{stage.id}", name, stage.days, stage.id)

        self.definition = stage
        self.linear = Linear(stage, typicals(inputs), lambda name: slot(name).name)
        self.slots = [slot(name) for name in self.linear.inputs]
        self.own_results = {slot(name).name for name in stage.needs_one_of}


class StagedScore:
    """Each stage updates the logit of the stage before with results from its own window."""

    def __init__(self, formula: Staged, inputs: Mapping[str, Input]) -> None:
        self._stages = [_Stage(stage, inputs) for stage in formula.stages]
        self.slots = list(dict.fromkeys(slot for stage in self._stages for slot in stage.slots))

    def sums(self, values: Mapping[str, Values], count: int) -> list[Sum]:
        """The logits of the first `count` stages."""
        sums: list[Sum] = []
        for stage in self._stages[:count]:
            total = stage.linear.evaluate(values)
            if sums:
                total.add_scaled(sums[-1], stage.definition.previous)
            sums.append(total)
        return sums

    def evaluate(self, values: Mapping[str, Values], recorded: Collection[str]) -> Verdict:
        begun = [i for i, s in enumerate(self._stages) if not s.own_results.isdisjoint(recorded)]
        latest = max(begun, default=0)
        sums = self.sums(values, latest + 1)
        course = {i: self._result(i, sums[i]) for i in begun}
        shown = max((i for i in begun if course[i].tier), default=latest)
        tier = course[shown].tier if begun else None
        if shown < latest and tier != self._stages[shown].definition.bands[-1].name:
            # Newer results could overturn good news. Bad news stands until they settle it.
            shown, tier = latest, None
        slots = [slot.name for stage in self._stages[: shown + 1] for slot in stage.slots]
        return Verdict(
            tier,
            list(dict.fromkeys(slots)),
            self._scores(shown, sums[shown]),
            sums[shown].influence,
            sums[shown].drivers(),
            stage=self._stages[shown].definition.id,
            course=list(course.values()),
            open_stage=self._stages[latest].definition.id if shown < latest else None,
        )

    def _scores(self, position: int, total: Sum) -> tuple[float, float]:
        calibration = self._stages[position].definition.calibration
        return logistic(total.low, calibration), logistic(total.high, calibration)

    def _result(self, position: int, total: Sum) -> StageResult:
        stage = self._stages[position].definition
        low, high = self._scores(position, total)
        return StageResult(
            stage.id, (round(low, 6), round(high, 6)), _settled(low, high, stage.bands)
        )
