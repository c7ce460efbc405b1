"""An assessment, arranged for the template that shows it in the app and the calculator."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from cds.advice import caveats, explanation_wording, wording
from cds.advice.cards import is_warning
from cds.advice.plain_words import addresses_in, title_of, without_addresses
from cds.assessment.assessment import Assessment, InputValue
from cds.assessment.episodes import is_in_episode
from cds.assessment.explanation import Explanation
from cds.chart.dates import readable
from cds.chart.entries import Entry
from cds.models.definition import Action
from cds.models.model import Model
from cds.terminology.index import DONOR
from cds.web.smart_app import pictures


class InputRow(NamedTuple):
    """A row of the table of inputs."""

    label: str
    text: str
    remark: str = ""
    date: str | None = None
    sources: tuple[str, ...] = ()
    is_typed: bool = False
    working: str = ""
    """How a derived input was worked out."""
    name: str = ""


class DecidingRow(NamedTuple):
    """A row of the table of what would change the tier."""

    label: str
    text: str
    """Empty if the input is missing."""
    tiers: str


class StageRow(NamedTuple):
    label: str
    tier: str | None
    figure: str
    gauge: pictures.Gauge


class Answer:
    """`typed` are the what-if entries: typed on the page and assessed, but not saved."""

    def __init__(self, model: Model, found: Assessment, typed: Iterable[Entry] = ()) -> None:
        self.model = model
        self.found = found
        self._typed = {f"Entry/{entry.id}" for entry in typed}
        self._values = found.inputs | found.narrowed | found.later_inputs

    @property
    def applies(self) -> bool:
        """Whether there is an answer to show. After the outcome there is: the outcome itself."""
        return self.found.status != "not-applicable" or bool(self.found.outcome)

    @property
    def warns(self) -> bool:
        return is_warning(self.found)

    @property
    def summary(self) -> str:
        if not self.applies:
            return f"Does not apply. {without_addresses(self.found.reason or '')}"
        return wording.summary(self.model, self.found)

    @property
    def reason_sources(self) -> list[str]:
        """The records that show why the model does not apply."""
        return addresses_in(self.found.reason or "")

    @cached_property
    def explanation(self) -> Explanation:
        return Explanation(self.model, self.found)

    @property
    def reasons(self) -> str:
        return explanation_wording.reasons(self.explanation)

    @property
    def reference_patient(self) -> str:
        return explanation_wording.reference_patient(self.explanation)

    @property
    def score_line(self) -> str:
        return explanation_wording.score_and_margin(self.explanation)

    @property
    def notes(self) -> list[str]:
        return caveats.notes(self.model, self.found)

    @property
    def deciding(self) -> list[DecidingRow]:
        return [
            DecidingRow(title_of(self.model, name), self.text_of(name) or "", tiers)
            for name, tiers in explanation_wording.explained_inputs(self.explanation)
        ]

    @property
    def gauge(self) -> pictures.Gauge | None:
        scores = self.explanation.scores
        return pictures.gauge(self.model, scores, self.found.stage) if scores else None

    @property
    def bars(self) -> list[pictures.Bar]:
        return pictures.contributions(self.found)

    def typical_text(self, names: Iterable[str]) -> str:
        """The reference patient's values, against which a bar is drawn."""
        return " with ".join(explanation_wording.typical_text(self.model, name) for name in names)

    @property
    def course(self) -> Iterator[StageRow]:
        for result in self.found.course:
            stage, scores = self.model.stages[result.stage], result.score_range
            figure = " to ".join(dict.fromkeys(f"{score:.4f}" for score in scores))
            gauge = pictures.gauge(self.model, scores, result.stage)
            yield StageRow(stage.label, result.tier, figure, gauge)

    @property
    def rule(self) -> list[str]:
        """The conditions of the rule that gave the tier."""
        return self.model.definition.score.conditions(self.model, self.found.rule)

    @property
    def actions(self) -> list[Action]:
        due = {due.action for due in self.found.actions}
        return [action for action in self.model.definition.actions if action.id in due]

    @property
    def rows(self) -> Iterator[InputRow]:
        model, found = self.model, self.found
        if (anchor := found.anchor) and anchor.date:
            is_typed = not self._typed.isdisjoint(anchor.sources)
            named = ("an entry" if s.startswith("Entry/") else s for s in anchor.sources)
            label, day = "Day 0", readable(anchor.date)
            if anchor.planned:
                planned_for = anchor.planned_for and readable(anchor.planned_for)
                label, day = "Planned for", planned_for or "A day to come"
            yield InputRow(label, day, sources=tuple(named), is_typed=is_typed)
        if event := found.outcome:
            text = wording.value_text(model, event.input, event)
            yield InputRow(model.label(event.input), text, "", event.date, tuple(event.sources))
        for name in dict.fromkeys([*model.slots, *found.missing]):
            if value := self._values.get(name):
                yield self._row(name, value)
            elif name in found.not_yet_known:
                yield InputRow(model.label(name), "", "not yet known")
            elif name in found.missing or name in found.later_missing:
                window = wording.window(model, found, name)
                counts = window and f"(a result counts if dated {window})"
                yield InputRow(model.label(name), counts, "missing")

    def _row(self, name: str, value: InputValue) -> InputRow:
        model, is_typed = self.model, not self._typed.isdisjoint(value.sources)
        # An entry is known by its author, whom the text names, and not by its id.
        sources = tuple(s for s in value.sources if not s.startswith("Entry/"))
        is_entered = len(sources) < len(value.sources)
        is_derivable = model.inputs[model.slots[name].input].derived is not None
        working = (value.derived or "") if is_derivable and not is_entered else ""
        shown = replace(value, derived=None) if is_typed or working else value
        remark = "still possible:" if working else "not exact"
        return InputRow(
            model.label(name),
            wording.value_text(model, name, shown),
            remark if name in self.found.narrowed or name in self.found.later_missing else "",
            value.date,
            sources,
            is_typed,
            working,
            name,
        )

    def text_of(self, name: str) -> str | None:
        if name == DONOR:
            return self.found.candidates.get(self.found.donor or "")
        return self._values[name].text if name in self._values else None

    def lacks(self, entry: Entry) -> bool:
        """Whether the entry's input is missing in the episode that it was made for."""
        missing = (name.partition("@")[0] for name in self.found.missing)
        return entry.input in missing and is_in_episode(self.model, self.found, entry.episode)
