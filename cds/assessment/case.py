"""What the steps of one attempt share: the anchor, the inputs read so far, and the report."""

from functools import partial

from cds.assessment.donor import Donor, find_donor
from cds.assessment.findings import Found
from cds.assessment.inputs import Reading, any_of, read_input
from cds.assessment.result import Assessment
from cds.chart.chart import Chart
from cds.chart.entries import Episode
from cds.chart.timeline import Timeline
from cds.models.anchors.dating import Anchor
from cds.models.definition import Exclusion, TransplantAnchor
from cds.models.model import Model
from cds.models.verdict import Slot


def _timeline(model: Model, chart: Chart, anchor: Anchor) -> Timeline:
    calendar, spec = anchor.calendar, model.definition.anchor
    day_zero = anchor.day or anchor.since or calendar.today
    timeline = Timeline(chart, calendar, day_zero, model.definition.specimens)
    timeline.slack, timeline.episode_starts = anchor.slack, anchor.episode_starts
    timeline.anchor_date, timeline.anchor_events = anchor.when, anchor.events
    episode = Episode(
        spec.date, None if anchor.slack else anchor.day, tuple(anchor.sources), anchor.after
    )
    timeline.is_this_episode = partial(episode.is_same, within=spec.episode_within)
    return timeline


class Case:
    def __init__(
        self, model: Model, chart: Chart, anchor: Anchor, report: Assessment, *, looking_back: bool
    ) -> None:
        self.model = model
        self.anchor = anchor
        self.report = report
        self.looking_back = looking_back
        self.timeline = _timeline(model, chart, anchor)
        self.readings: dict[str, Reading] = {}
        self.doubts: list[str] = []
        """What must be known before it is sure that the model applies."""
        self.firm = model.definition.firm and anchor.firm
        self.withdrawn: set[str] = set()
        self.suggested: set[str] = set()
        """The actions that notices take away, and those that they or an outcome add."""
        self.donor: Donor | None = None
        """Looked for once an input has a result that says which relative it describes."""
        self.against_limits: list[tuple[str, Found]] = []

    def read(self, slot: Slot) -> Reading:
        if slot.name not in self.readings:
            source = self.model.inputs[slot.input]
            if self.anchor.day is None:
                implied = [finding for finding in source.implied if finding.of_anchor]
                source = source.model_copy(update={"implied": implied, "ruled_out": []})
            views = self._views_of(slot.input)
            readings = [read_input(view, slot, source, self.readings) for view in views]
            self.readings[slot.name] = any_of(readings) if len(readings) > 1 else readings[0]
        return self.readings[slot.name]

    def _views_of(self, name: str) -> list[Timeline]:
        """The chart as it is for each relative who may have been the donor."""
        spec, concepts = self.model.definition.anchor, self.model.donor_concepts
        if name not in concepts or not any(r.person for r in self.timeline.chart.results(name)):
            return [self.timeline]
        assert isinstance(spec, TransplantAnchor)
        self.donor = self.donor or find_donor(spec, self.timeline, concepts)
        return list(map(self.timeline.with_donor, self.donor.possible or [self.donor.person]))

    def as_known_then(self, exclusion: Exclusion) -> Exclusion | None:
        """Looking back, the predicted event excludes a patient only if it had come by day 0."""
        if not (exclusion.predicted and self.looking_back):
            return exclusion
        if exclusion.days[0] > 0:
            return None
        return exclusion.model_copy(update={"days": (exclusion.days[0], 0), "undated": "ignored"})

    def note_exclusion(self, exclusion: Exclusion, found: Found) -> None:
        """For one that does not hold: keeps what was too vaguely dated, or could not be read."""
        doubt = f"date@{exclusion.concept}"
        is_moot = exclusion.predicted and self.looking_back
        if found.unsure and not is_moot and doubt not in self.doubts:
            self.doubts.append(doubt)
        if exclusion.above or exclusion.below:
            self.against_limits.append((exclusion.concept, found))

    def recorded(self) -> set[str]:
        return {name for name, reading in self.readings.items() if reading.values}
