"""Proposals: what a patient's documents say about the inputs that an assessment lacks.

This is a second step, after `assess`, and as pure. It changes no status, tier or score. Each value
is tried as the entry that confirming it would save, and is proposed only if that entry would count.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, tzinfo
from math import inf
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from cds.assessment.assessment import Assessment, Proposal
from cds.assessment.claims import Claim, caution_about
from cds.assessment.episodes import episode_of
from cds.assessment.input_values import describe_result
from cds.chart.chart import Chart
from cds.chart.dates import Calendar, iso, readable
from cds.chart.documents import Document
from cds.chart.entries import Entry, Episode, SourceDocument, add_entries
from cds.chart.rejected_proposals import is_answered, proposal_key
from cds.chart.stated_values import Stated
from cds.chart.timeline import Timeline
from cds.chart.values.measurements import Rejected, read_result
from cds.models.model import Model
from cds.models.phrases import number_text, with_unit
from cds.text.mentions import readable_inputs
from cds.text.quotes import on_one_line

MOST_VALUES = 5
"""How many different values are proposed for one input."""
_MOST_TRIED = 4 * MOST_VALUES
_AFTER_ANY_ENTRY = 2.0**32  # In seconds since 1970. Of two entries, the later counts.

Trial: TypeAlias = Callable[[Sequence[Entry]], Assessment]
"""Assesses the patient as if these entries had been saved."""


class Offer(NamedTuple):
    """A proposal, with what the app needs to show, confirm or reject it."""

    proposal: Proposal
    entry: Entry
    """What confirming it saves, once that has its own id, author and time."""
    documents: tuple[SourceDocument, ...]
    """Every document that gives this value, starting with the one that is quoted."""
    before: str
    after: str
    """The text on each side of the quote."""
    caution: str = ""
    """A reason to doubt it that the quote may not show."""

    @property
    def key(self) -> str:
        return self.documents[0].proposal


class Wants:
    """What one assessment lacks, and which documents could supply it."""

    def __init__(self, model: Model, chart: Chart, found: Assessment, zone: tzinfo | None) -> None:
        self.model, self.found, self._chart = model, found, chart
        anchor = model.definition.anchor
        calendar = Calendar(date.fromisoformat(found.as_of), zone)
        self._episode = episode_of(model, found) or Episode(anchor.date, None, ())
        self.timeline = Timeline(
            chart,
            calendar,
            calendar.today - ((found.anchor and found.anchor.day) or 0),
            model.definition.specimens,
            episode=self._episode,
            episode_within=anchor.episode_within,
        )
        self.lacking = list(dict.fromkeys([*found.deciding, *found.missing, *found.narrowed]))
        in_text = readable_inputs(model.terminology)
        slots = (model.slots[name] for name in self.lacking if name in model.slots)
        self.inputs = {slot.name: slot.input for slot in slots if slot.input in in_text}
        """By slot, the lacking inputs that text can give."""

    def inputs_for(self, document: Document) -> set[str]:
        """The inputs that a document of this date can speak for."""
        return {self.inputs[name] for name in self.inputs if self._is_in_window(name, document)}

    def is_too_vague(self, document: Document) -> bool:
        """Whether it is left unread only because its date may be inside a window or outside it."""
        may_be_inside = any(
            opens <= document.last_day and document.day <= closes
            for opens, closes in map(self._window, self.inputs)
        )
        return may_be_inside and not self.inputs_for(document)

    def _is_in_window(self, name: str, document: Document) -> bool:
        opens, closes = self._window(name)
        return max(opens, 1) <= document.day and document.last_day <= closes

    def _window(self, name: str) -> tuple[float, float]:
        """Its first and last day, as ordinals."""
        slot, anchor = self.model.slots.get(name), self.found.anchor
        if slot is None:
            return -inf, inf
        source = self.model.inputs[slot.input]
        opens, closes = slot.days or source.days
        if anchor and anchor.episode_starts is not None and not source.has_window:
            opens = max(opens, anchor.episode_starts)
        return opens + self.timeline.day_zero, closes + self.timeline.day_zero

    def distance(self, document: Document) -> int:
        return abs(document.day - self.timeline.day_zero)

    def _rank(self, name: str, document: Document) -> tuple[object, ...]:
        """Best first: the document whose value the input's `pick` would take, were it coded."""
        slot, day = self.model.slots.get(name), document.day - self.timeline.day_zero
        pick = self.model.inputs[slot.input].pick if slot else "latest"
        by_day = {"latest": (-day,), "fact": (day > 0, abs(day))}.get(pick, (abs(day), day > 0))
        is_report = document.address.startswith("DiagnosticReport/")
        return *by_day, not is_report, document.address

    def offers(self, claims: Sequence[Claim], trial: Trial) -> Iterator[list[Offer]]:
        """For each lacking input, its different values, best first. One past the cap shows it."""
        for name in self.lacking:
            offers: list[Offer] = []
            for copies in list(self._by_value(name, claims))[:_MOST_TRIED]:
                if len(offers) <= MOST_VALUES and (offer := self._offer(name, copies, trial)):
                    offers.append(offer)
            yield offers

    def _by_value(self, name: str, claims: Sequence[Claim]) -> Iterable[list[Claim]]:
        """Groups the claims that agree, so that a sentence and its copies are one proposal."""
        own = (s for s in claims if s.input == self.inputs.get(name, name))
        groups: dict[Stated, dict[str, Claim]] = {}
        for claim in sorted(own, key=lambda each: self._rank(name, each.document)):
            document, key = claim.document, _source_document(claim).proposal
            if self._is_in_window(name, document) and not is_answered(self.timeline, key):
                groups.setdefault(claim.stated, {}).setdefault(document.address, claim)
        return (list(copies.values()) for copies in groups.values())

    def _offer(self, name: str, copies: Sequence[Claim], trial: Trial) -> Offer | None:
        best, documents = copies[0], tuple(map(_source_document, copies))
        entry = Entry(
            id=documents[0].proposal,
            input=best.input,
            refers_to=self._date_of_entry(name, best.document),
            episode=self._episode,
            author="",
            made=_AFTER_ANY_ENTRY,
            document=documents[0],
            **best.stated._asdict(),
        )
        after = trial([entry])
        if not self._counts(name, entry, after):
            return None
        proposal = Proposal(
            input=name,
            text="",
            quote=on_one_line(best.quote),
            source=best.document.address,
            date=best.document.date,
            document=best.document.name,
            if_confirmed=after.tier or after.status,
        )
        try:
            proposal = self._with_value(proposal, entry)
        except Rejected:
            return None
        caution = caution_about(self.model, best)
        return Offer(proposal, entry, documents, best.before, best.after, caution)

    def _date_of_entry(self, name: str, document: Document) -> str:
        """A result is of its document's day. A fact describes day 0, as one that is typed does."""
        slot = self.model.slots.get(name)
        if slot and self.model.inputs[slot.input].has_window:
            return document.date
        return iso((slot and self._episode.day) or self.timeline.calendar.today)

    def _counts(self, name: str, entry: Entry, after: Assessment) -> bool:
        """Whether the entry would be used, and would add to what is known."""
        value, before = after.inputs.get(name) or after.narrowed.get(name), self.found.narrowed
        if value is None:
            return name not in after.missing
        is_news = name in after.inputs or name not in before or before[name].text != value.text
        return is_news and entry.source in value.sources

    def _with_value(self, proposal: Proposal, entry: Entry) -> Proposal:
        """Gives the value as an input would show it. Raises `Rejected` if it is not usable."""
        concept = self.model.concept(entry.input)
        if concept.entry.kind == "date":
            return replace(proposal, value=entry.value, text=readable(str(entry.value)))
        result = with_entries(self._chart, [entry]).stated_results(entry.input)[-1]
        if not (values := read_result(concept, result)):
            raise Rejected("it has no value")
        if entry.up_to is not None:
            ends = float(entry.value), entry.up_to
            text = with_unit(" to ".join(map(number_text, ends)), concept)
            return replace(proposal, range=ends, unit=concept.entry.unit, text=text)
        shown = describe_result(self.timeline, concept, result, values)
        value = entry.value if entry.comparator else shown.value
        comparator = entry.comparator or shown.comparator
        text = with_unit(f"{comparator}{value:g}", concept) if entry.comparator else shown.text
        return replace(proposal, value=value, comparator=comparator, unit=shown.unit, text=text)


def _source_document(claim: Claim) -> SourceDocument:
    document = claim.document
    key = proposal_key(claim.input, document.address, claim.stated)
    return SourceDocument(document.address, document.date, document.name, key)


def with_entries(chart: Chart, entries: Sequence[Entry]) -> Chart:
    """A copy of the chart, as it would be with these entries saved."""
    copy = chart.for_trial()
    add_entries(copy, entries)
    return copy


def propose(wants: Wants, claims: Sequence[Claim], trial: Trial) -> tuple[Assessment, list[Offer]]:
    """The assessment with its proposals, those that decide the tier first, and their offers."""
    by_input = [offers for offers in wants.offers(claims, trial) if offers]
    offers = [offer for values in by_input for offer in values[:MOST_VALUES]]
    notes = [
        f"{wants.model.label(values[0].proposal.input)} has more than {MOST_VALUES} different "
        f"values in the text. Only the first {MOST_VALUES} are proposed."
        for values in by_input
        if len(values) > MOST_VALUES
    ]
    notes += dict.fromkeys(offer.caution for offer in offers if offer.caution)
    are_compatible = 1 < len(offers) == len(by_input)
    answer = replace(
        wants.found,
        proposed=[offer.proposal for offer in offers],
        if_all_confirmed=trial([offer.entry for offer in offers]).tier if are_compatible else None,
        notes=[*wants.found.notes, *notes],
    )
    return answer, offers
