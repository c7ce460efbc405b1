"""A donor whom a clinician chose while the transplant was only planned.

Such a *choice* is less final than one that is entered afterwards. Somebody else may have been meant
before it, and somebody else may donate in the end.
"""

from collections.abc import Mapping, Sequence

from cds.assessment.picks import day_entered_for_plan
from cds.chart.entries import Entered
from cds.chart.items import Result
from cds.chart.timeline import Timeline
from cds.models.anchors.anchor import DonorRule
from cds.models.findings import find, finding_of
from cds.terminology.index import DONOR

_GRAFT_COLLECTED = -1


def day_of_choice(timeline: Timeline, statements: Sequence[Result]) -> int | None:
    """The first day that is surely after the choice. None unless the latest entry is a choice."""
    entries = [result for result in statements if isinstance(result, Entered)]
    last = max(entries, key=lambda result: result.entry.made, default=None)
    day = day_entered_for_plan(timeline, last) if last else None
    if day is None:
        return None
    return day + 1 if timeline.is_of_a_plan else min(day + 1, _GRAFT_COLLECTED)


def is_outdated(
    rule: DonorRule, timeline: Timeline, results: Mapping[str, Sequence[Result]], choice: Result
) -> bool:
    """Whether it is a choice, and the record went on to name somebody else."""
    entered_on = day_entered_for_plan(timeline, choice)
    if entered_on is None:
        return False
    known_as = timeline.chart.family.known_as

    def names_another(result: Result, from_day: float) -> bool:
        is_later = result.when is not None and min(timeline.days(result.when)) >= from_day
        return is_later and known_as(str(result.person)) != known_as(str(choice.person))

    is_donor = finding_of(DONOR, answer="yes")
    views = map(timeline.with_donor, {result.person for result in results[DONOR]})
    stated = [item for view in views for item in find(view, is_donor).items]
    if any(type(r) is Result and r.person and names_another(r, entered_on + 1) for r in stated):
        return True
    # Any candidate's facts may be charted during the work-up, so only the graft's count.
    facts = (r for name in rule.named_by for r in under_own_code(timeline, results, name))
    return not timeline.is_of_a_plan and any(names_another(r, _GRAFT_COLLECTED) for r in facts)


def under_own_code(
    timeline: Timeline, results: Mapping[str, Sequence[Result]], name: str
) -> list[Result]:
    """Only a fact's own codes name a donor: any relative can have a sex recorded."""
    table = timeline.chart.terminology.tables["result"]
    return [r for r in results.get(name, ()) if name in table.find(r.part.code.coding)]
