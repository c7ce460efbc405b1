"""What the patient's page asks a clinician to decide with one click, arranged for its template."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

from cds.assessment.assessment import Assessment
from cds.assessment.episodes import episode_of
from cds.assessment.proposals import Offer
from cds.chart.entries import Entry
from cds.models.model import Model

_NEARBY = 110
"""How many characters either side of a quote are shown at first."""


class Excerpt(NamedTuple):
    """A quote and the text around it. All three are chart text."""

    before: str
    quote: str
    after: str


class ShownOffer(NamedTuple):
    offer: Offer
    nearby: Excerpt
    whole: Excerpt


def choices_among(offers: Iterable[Offer], found: Assessment) -> dict[str, list[ShownOffer]]:
    """Groups the offers by slot, with the slots that could decide the tier first."""
    by_slot = defaultdict(list)
    for offer in offers:
        whole = Excerpt(offer.before, offer.proposal.quote, offer.after)
        by_slot[offer.proposal.input].append(ShownOffer(offer, _nearby(whole), whole))
    return {slot: by_slot[slot] for slot in (*found.deciding, *by_slot) if slot in by_slot}


def _nearby(whole: Excerpt) -> Excerpt:
    """Cuts between words, since half of `unremarkable` or of `145%` would say something else."""
    before, quote, after = whole
    if len(before) > _NEARBY:
        before = "… " + before[-_NEARBY:].partition(" ")[2]
    if len(after) > _NEARBY:
        after = after[:_NEARBY].rpartition(" ")[0] + " …"
    return Excerpt(before, quote, after)


def answer_entries(model: Model, found: Assessment) -> dict[str, Entry]:
    """By answer, the entry that would settle a diagnosis which the record has only in words.

    There is none unless the assessment asks. The entries have no author yet.
    """
    name, episode = model.definition.population.confirmed_by, episode_of(model, found)
    if name is None or episode is None or name not in found.missing:
        return {}
    day = date.fromordinal(episode.day).isoformat() if episode.day else found.as_of
    return {
        code: Entry("answer", name, code, day, episode, author="", made=0)
        for code in model.concept(name).answers
    }
