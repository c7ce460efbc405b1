"""Proposals that a clinician has rejected, and how a chart keeps them from being made again.

A proposal is known by a key, which is a digest of its input, its document and its value. So the
store holds none of the document's text, and a report that is amended to say something else gives
a new proposal.
"""

from collections.abc import Iterable
from hashlib import sha256

import msgspec
from msgspec import Struct

from cds.chart.chart import Chart
from cds.chart.entries import Episode, SourceDocument
from cds.chart.stated_values import Stated
from cds.chart.timeline import Timeline


class RejectedProposal(Struct, frozen=True):
    id: str
    input: str
    stated: Stated
    documents: tuple[SourceDocument, ...]
    """Every document that was shown as giving this value."""
    episode: Episode
    author: str
    made: float
    undone: float | None = None
    undone_by: str | None = None


def proposal_key(name: str, source: str, stated: Stated) -> str:
    """The key of the value that the document at the address `source` gives for an input."""
    value = stated.value if isinstance(stated.value, str) else float(stated.value)
    up_to = None if stated.up_to is None else float(stated.up_to)
    content = msgspec.json.encode([name, source, value, stated.comparator or None, up_to])
    return sha256(content).hexdigest()[:32]


def add_rejections(chart: Chart, rejections: Iterable[RejectedProposal]) -> None:
    for rejection in rejections:
        for document in () if rejection.undone else rejection.documents:
            chart.answered_proposals.append((document.proposal, rejection.episode))


def is_answered(timeline: Timeline, key: str) -> bool:
    """Whether a clinician has rejected or confirmed the proposal, for this episode.

    A confirmed interval or bound leaves its input missing, and yet must not be proposed again.
    """
    current, within = timeline.episode, timeline.episode_within
    return any(
        answered == key and (current is None or current.is_same(episode, within))
        for answered, episode in timeline.chart.answered_proposals
    )
