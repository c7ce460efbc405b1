"""Counts, for each model, the patients that it can score and what blocks the rest."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from cds.assessment.result import Status
from cds.chart.chart import Chart
from cds.site import Site


@dataclass(slots=True)
class Coverage:
    statuses: Counter[Status] = field(default_factory=Counter)
    blockers: Counter[str] = field(default_factory=Counter)
    """For each input, the patients who have no tier for want of it."""


def coverage(site: Site, charts: Iterable[Chart], patients: int) -> dict[str, Coverage]:
    """Of the export's `patients`, those with no chart have no qualifying record."""
    found = {name: Coverage() for name in site.models}
    for chart in charts:
        for name, model in site.models.items():
            assessment = site.assess(model, chart)
            found[name].statuses[assessment.status] += 1
            if assessment.status == "incomplete":
                found[name].blockers.update(assessment.deciding)
    for counts in found.values():
        counts.statuses["not-applicable"] += patients - counts.statuses.total()
    return found
