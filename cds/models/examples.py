"""A definition's worked examples: patients' inputs, with the answers that the paper gives them.

This is their schema and its checks. `cds/assessment/example_runs.py` assesses them.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cds.core.toml_files import Strict
from cds.models.mistakes import unknown
from cds.models.spans import Span

if TYPE_CHECKING:
    from cds.models.model import Model


class ExampleValue(Strict):
    value: str | Annotated[float, Field(strict=True, allow_inf_nan=False)]
    """An answer's id, or a number in the input's own unit."""
    upper_limit: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, given: Any) -> Any:
        """`age = 57` is short for `age = { value = 57 }`, and `true` for the answer `yes`."""
        if isinstance(given, bool):
            return {"value": "yes" if given else "no"}
        return given if isinstance(given, dict | cls) else {"value": given}

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else f"{self.value:.10g}"


class Example(Strict):
    name: str
    source: str
    """Where the expected answer came from: a place in the paper, or a calculation."""
    inputs: dict[str, ExampleValue]
    """By slot. An input that is left out is missing."""
    tier: str | None = None
    status: Literal["incomplete", "not-applicable"] | None = None
    """Why no tier is expected."""
    stage: str | None = None
    score: Annotated[float, Field(allow_inf_nan=False)] | None = None
    score_range: Span | None = None
    tolerance: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.0001

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if (self.tier is None) == (self.status is None):
            raise ValueError("an example needs either a `tier`, or the `status` that has none")
        if self.score is not None and self.score_range:
            raise ValueError("an example has a `score` or a `score_range`, not both")
        if self.status and self.scores:
            raise ValueError("an example with no tier has no score")
        return self

    @property
    def scores(self) -> tuple[float, ...]:
        """The expected score, or the two ends of its range. Empty if it expects neither."""
        return (self.score,) if self.score is not None else self.score_range or ()

    def mistakes(self, model: "Model") -> Iterator[str]:
        """`model` is the definition as its file has it, with no site settings."""
        place = f"example '{self.name}'"
        yield from unknown(place, "tier", filter(None, [self.tier]), model.definition.tiers)
        yield from unknown(place, "stage", filter(None, [self.stage]), model.stages)
        for mistake in unknown(place, "input", self.inputs, model.slots):
            yield f"{mistake} (it has: {', '.join(model.slots)})"
        for name, given in self.inputs.items():
            slot = model.slots[name]
            concept = model.concept(slot.input)
            if isinstance(given.value, str) or concept.entry.plausible is None:
                yield from unknown(f"{place}, {name}", "answer", [given.text], concept.answers)
            elif model.inputs[slot.input].over_upper_limit and not given.upper_limit:
                yield f"{place}, {name}: give it as {{ value = ..., upper_limit = ... }}"


def answer_text(tier_or_status: str | None, stage: str | None, scores: tuple[float, ...]) -> str:
    """An answer in a few words, such as `high at stage admission, score 0.61 to 0.74`."""
    text = f"{tier_or_status} at stage {stage}" if stage else f"{tier_or_status}"
    return f"{text}, score {' to '.join(f'{x:.7g}' for x in scores)}" if scores else text
