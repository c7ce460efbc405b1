"""Makes one answer of those that a partial date, such as `2026-05`, allows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from cds.assessment.result import AnchorDate, Assessment
from cds.models.anchors.dating import Anchor
from cds.models.model import Model

_VAGUE = "The record dates day 0 only to a month or year."
_A_MONTH = 31


class Readings:
    """Gathers each day 0 that the record allows. A tier stands only if all of them give it.

    Those that differ only in their day are assessed together, as one that spans those days.
    """

    def __init__(self, model: Model, answer_from: Callable[[Anchor], Assessment]) -> None:
        self.outside: list[Assessment] = []
        """The answer of a reading by which the model does not apply, if there is one."""
        self._model, self._answer_from = model, answer_from
        self._anchors: list[Anchor] = []
        self._answers: list[tuple[Anchor, Assessment]] = []
        self._kinds_tried = 1

    def add(self, new: Anchor) -> None:
        for position, old in enumerate(self._anchors):
            if _is_alike(old, new):
                self._anchors[position] = _spanning(old, new)
                return
        self._anchors.append(new)

    def is_undecided(self) -> bool:
        """Assesses each new kind of reading at once. It mostly differs, and so spares the rest."""
        kinds = len(self.outside) + len(self._anchors)
        if kinds < 2 or kinds == self._kinds_tried:
            return False
        self._kinds_tried = kinds
        return self._differ(self._so_far())

    def answer(self) -> Assessment:
        answers, is_vague = self._so_far(), any(anchor.slack for anchor in self._anchors)
        if len(answers) == 1 and not is_vague:
            return answers[0]
        if self._differ(answers):
            return _undecided(self._model, answers)
        return _agreed(self._model, answers, is_vague)

    def _differ(self, answers: list[Assessment]) -> bool:
        """Records months apart are different episodes, even if they happen to share a tier."""
        if len(set(map(_verdict, answers))) > 1:
            return True
        days = [anchor.day for anchor in self._anchors if anchor.day]
        applies = answers[0].status != "not-applicable"
        return applies and len(days) > 1 and max(days) - min(days) > _A_MONTH

    def _so_far(self) -> list[Assessment]:
        known = {id(anchor): answer for anchor, answer in self._answers}
        self._answers = [(a, known.get(id(a)) or self._answer_from(a)) for a in self._anchors]
        return [*self.outside, *(answer for _, answer in self._answers)]


def _day(answer: Assessment) -> str | None:
    return answer.anchor.date if answer.anchor else None


def _spanning(old: Anchor, new: Anchor) -> Anchor:
    if old.day and new.day and not old.day - old.slack <= new.day <= old.day:
        last = max(old.day, new.day)
        slack = last - min(old.day - old.slack, new.day)
        return replace(old, day=last, slack=slack, when=old.when if old.when is new.when else None)
    if old.since and new.since and new.since > old.since:
        return replace(old, since=new.since)
    return old


def _is_alike(first: Anchor, second: Anchor) -> bool:
    """Whether they were found in the same way, from the same records, on whichever day."""

    def way(anchor: Anchor) -> tuple[object, ...]:
        flags = (
            anchor.day is None,
            anchor.is_past,
            anchor.planned,
            anchor.firm,
            anchor.episode_starts,
        )
        events = {event.source for event in anchor.events}
        return set(anchor.sources), events, anchor.asks, anchor.label, anchor.notes, flags

    return way(first) == way(second)


def _verdict(answer: Assessment) -> tuple[bool, str | None, str | None]:
    return answer.status == "not-applicable", answer.tier, answer.tier and answer.stage


def _undecided(model: Model, answers: Sequence[Assessment]) -> Assessment:
    """The date decides: keep only what holds whichever day it was."""
    sample = next(a for a in reversed(answers) if a.status != "not-applicable")
    assert sample.anchor
    spec = model.definition.anchor
    asks = [
        spec.date,
        *(
            name
            for name in spec.also_ask
            if name in sample.deciding and name not in sample.narrowed
        ),
    ]
    always = {action.id for action in model.definition.actions if action.always}
    return Assessment(
        *(sample.model, sample.patient, "incomplete", sample.as_of),
        *(sample.model_version, sample.mappings_version),
        missing=asks,
        deciding=asks,
        anchor=AnchorDate(
            sample.anchor.day, sources=sample.anchor.sources, after=sample.anchor.after
        ),
        diagnosis=sample.diagnosis,
        merged=sample.merged,
        lead=sample.lead,
        lead_sources=sample.lead_sources,
        notes=[_VAGUE],
        gaps=sample.gaps,
        actions=[due for due in sample.actions if due.action in always],
    )


def _agreed(model: Model, answers: Sequence[Assessment], is_vague: bool) -> Assessment:
    """For answers with one verdict. `is_vague` says that day 0 spans several days in one."""
    answer = answers[-1]
    if answer.anchor is None or answer.status == "not-applicable":
        return next((other for other in answers if other.outcome), answer)
    is_vague |= len(set(map(_day, answers))) > 1
    if is_vague and answer.tier is None:
        return _undecided(model, answers)
    if is_vague:
        answer.anchor.date = None
        answer.notes.append(f"{_VAGUE} Every day that it can mean gives this answer.")
    answer.firm = all(other.firm for other in answers)
    answer.borderline = any(other.borderline for other in answers)
    leading = next((other for other in answers if other.lead), answer)
    answer.lead, answer.lead_sources = leading.lead, leading.lead_sources
    scores_differ = len({(a.score, a.score_range, *a.missing) for a in answers}) > 1
    if answer.tier and (scores_differ or (is_vague and answer.missing)):
        scores = [x for a in answers for x in a.score_range or (a.score,) if x is not None]
        answer.status, answer.score = "bounded", None
        answer.score_range = (min(scores), max(scores)) if scores else None
        answer.missing = sorted({model.definition.anchor.date, *answer.missing})
    return answer
