"""The `[anchor.plan]` table of a `transplant` anchor, and the day 0 of a transplant to come."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace
from pydantic import Field

from cds.chart.dates import When, readable
from cds.chart.entries import Entered
from cds.chart.items import Event, Item
from cds.chart.resource_types import codings
from cds.chart.timeline import Timeline
from cds.core.markdown import escape, listed
from cds.core.toml_files import Strict
from cds.models.anchors.anchor import DayZero
from cds.models.anchors.history import dates_of, is_in_advance, statements_of
from cds.models.anchors.plan_records import PlanRecord, last_word_on_the_date, plan_records
from cds.models.phrases import inline

if TYPE_CHECKING:
    from cds.models.anchors.transplant import TransplantAnchor
    from cds.models.model import Model

_MARKED_AS_DONE = "The order for a transplant is marked as completed. Give the transplant's date."
_GRAFT_IS_CHARTED = "A graft's cell dose is charted, but no transplant. Give the transplant's date."
_PAST_ITS_DATE = (
    "The transplant was planned for {}, and is not recorded as done. Give the day on which it took "
    "place, or its new date."
)


class PlanRule(Strict):
    order: str
    lasts: int = Field(gt=0)
    """For how many days a record counts, from the day that it names or else from when written."""
    done_by: list[str] = []
    """The results that suggest that it has taken place, unless it is planned for a later day."""
    not_yet_known: list[str] = []
    """The inputs that nobody can know before day 0, and that are therefore not asked for."""
    assumes: dict[str, str] = {}
    """For each input that is taken to be as the model needs it, the note that says so."""

    def page_text(self, model: "Model") -> str:
        later = listed([inline(model.label(name)) for name in self.not_yet_known])
        sentences = [
            "An active order, a Procedure in preparation or a future date is a plan, and today "
            "then counts as day 0. Its tier is provisional, and never firm.",
            f"The card does not yet ask for {later}." if later else "",
            *self.assumes.values(),
            f"A plan lapses {self.lasts} days after its date or, with none, after it was written.",
        ]
        return escape(" ".join(filter(None, sentences)))


class TransplantPlans:
    """What one patient's record says is planned. Without a `plan` table, nothing ever is."""

    def __init__(self, anchor: "TransplantAnchor", from_today: Timeline) -> None:
        self._anchor, self._from_today, self._calendar = anchor, from_today, from_today.calendar

    @cached_property
    def records(self) -> list[PlanRecord]:
        """Even those that have lapsed or been fulfilled."""
        anchor = self._anchor
        if anchor.plan is None:
            return []
        procedures = anchor.allogeneic, anchor.untyped
        found = plan_records(self._from_today, anchor.plan.order, procedures, anchor.date)
        return [record for record in found if not self._is_autologous(record.item)]

    def records_of_done(self) -> list[Event]:
        """What shows or suggests that a transplant, which may be allogeneic, has taken place."""
        anchor, from_today = self._anchor, self._from_today
        concepts = anchor.allogeneic, anchor.untyped, anchor.status
        coded = (event for concept in concepts for event in from_today.happened(concept))
        return [e for e in coded if not self._is_autologous(e)] or anchor.signs_seen(from_today)

    def day_zero(self) -> DayZero | None:
        """None unless some record has neither lapsed nor been fulfilled."""
        anchor, calendar = self._anchor, self._calendar
        lasts = anchor.plan.lasts if anchor.plan else 0
        recent = [record for record in self.records if not record.is_older_than(calendar, lasts)]
        if not recent:
            return None
        previous = self._last_day(self._dates_of_done())
        autograft = self._last_day(dates_of(self._from_today.happened(anchor.autologous)))

        def is_fulfilled(record: PlanRecord) -> bool:
            """An autograft does not fulfil an order for an allogeneic transplant."""
            is_allogeneic = anchor.allogeneic in self._procedures_named(record.item)
            days = filter(None, [previous] if is_allogeneic else [previous, autograft])
            return any(record.is_fulfilled_by(calendar, day + anchor.same_within) for day in days)

        if not (standing := [record for record in recent if not is_fulfilled(record)]):
            return None
        found = self._dated(standing)
        return anchor.as_second(found, previous) if previous or autograft else found

    def _dated(self, records: Sequence[PlanRecord]) -> DayZero:
        """Today, unless the transplant may have taken place unrecorded. Its date is then asked."""
        last, dated = records[-1], last_word_on_the_date(self._calendar, records)
        calendar = self._calendar.at(last.item.when)
        sources = sorted({record.item.source for record in records})
        found = DayZero(None, calendar, sources, events=_latest_events(records))
        due, due_by = (dated.due, dated.due_by) if dated else (None, None)
        days_late = calendar.today - calendar.days(due_by)[1] if due_by else 0
        if due_by and days_late > 0:
            found = replace(found, notes=(_PAST_ITS_DATE.format(readable(calendar.label(due_by))),))

        if last.is_carried_out:
            since = calendar.today - days_late if due else last.written
            return self._asking(replace(found, notes=(_MARKED_AS_DONE,)), since)
        if calendar.has_come(due) and (graft := self._graft_since(last)):
            return self._asking(replace(found, notes=(_GRAFT_IS_CHARTED,)), graft)
        if days_late > self._anchor.same_within and not last.is_in_preparation:
            return self._asking(found, calendar.today - days_late)
        return replace(
            found,
            day=calendar.today,
            planned=True,
            provisional=True,
            planned_for=calendar.label(due) if due else None,
            firm=False,
        )

    def _asking(self, found: DayZero, since: float) -> DayZero:
        qualified_on = int(since) if since > -math.inf else None
        return replace(found, asks=self._anchor.date, qualified_on=qualified_on)

    def _graft_since(self, record: PlanRecord) -> int | None:
        """The day of the latest result, since it was written, that shows a graft.

        A graft is often collected and counted the day before it is given.
        """
        anchor, chart = self._anchor, self._from_today.chart
        results = (r for name in anchor.graft_concepts() for r in chart.results(name))
        charted = (r.when for r in results if r.when and not isinstance(r, Entered))
        day = self._last_day(when for when in charted if self._calendar.has_come(when))
        return day if day and day >= record.written - 1 else None

    def _dates_of_done(self) -> list[When]:
        """A status code is repeated at every visit, so it counts only where nothing else does."""
        statements = statements_of(self._from_today, self._anchor.date)
        stated = [each.date for each in statements if not is_in_advance(self._calendar, each)]
        events = self.records_of_done()
        dated = [e.when for e in events if e.when and self._anchor.status not in e.concepts]
        return [*stated, *dated] or [event.when for event in events if event.when]

    def _last_day(self, dates: Iterable[When]) -> int | None:
        calendar = self._calendar
        return max((min(calendar.days(when)[1], calendar.today) for when in dates), default=None)

    def _procedures_named(self, item: Item) -> tuple[str, ...]:
        """The concepts that its codes would mean if it were a Procedure."""
        return self._from_today.chart.terminology.tables["procedure"].find(codings(item.resource))

    def _is_autologous(self, item: Item) -> bool:
        named = self._procedures_named(item)
        return self._anchor.autologous in named and self._anchor.allogeneic not in named


def _latest_events(records: Sequence[PlanRecord]) -> list[Event]:
    """A plan can change, as from an unrelated donor to a relative, so only the latest counts."""
    events = [(each.item, each.moment) for each in records if isinstance(each.item, Event)]
    return [event for event, moment in events if moment == events[-1][1]]
