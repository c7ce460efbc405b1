"""How far from day 0 a model usually reads each concept, so that a search can be bounded.

This is only a forecast. A step that reads further than what was fetched raises `Unread`, as it
does for a search that has not been made, so a wrong forecast costs a search and never an answer.
"""

import math
from collections.abc import Iterable, Iterator

from cds.chart.timeline import Window
from cds.models.model import Model
from cds.models.spans import ALWAYS


def reach_of(model: Model) -> dict[str, Window]:
    """A concept that is read only for a few patients, such as a sign of day 0, is left out."""
    reach: dict[str, Window] = {}
    for name, window in _windows(model):
        for concept in model.with_relatives([name]):
            reach[concept] = spanning_all([window, reach.get(concept, window)])
    return reach


def spanning_all(windows: Iterable[Window]) -> Window:
    firsts, lasts = zip(*windows, strict=True)
    return min(firsts), max(lasts)


def _windows(model: Model) -> Iterator[tuple[str, Window]]:
    definition, anchor = model.definition, model.definition.anchor
    for slot in model.slots.values():
        source = model.inputs[slot.input]
        first, last = (slot.days or source.days) if source.has_window else ALWAYS
        # A result from after the last stage is news.
        yield slot.input, (first, math.inf if slot.stage else last)
    for finding in definition.findings():
        if finding not in anchor.findings():
            yield finding.concept, finding.days
    for action in definition.actions:
        for name in (action.order, *action.done_by):
            yield name, (action.counts_from, math.inf)
    # An anchor reads its results before day 0 is known, and its treatments from day 0 on.
    for name in anchor.later_concepts():
        yield name, ALWAYS if model.concept(name).is_result else (0, math.inf)
    derived_from = (name for each in definition.derivations() for name in each.concepts())
    for name in (*model.screening_concepts, *model.donor_concepts, *derived_from):
        yield name, ALWAYS
