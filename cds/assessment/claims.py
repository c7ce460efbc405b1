"""Claims: the values that a record suggests for missing inputs, before any is tried.

Most come from the text of a document. A few come from an event that cannot count as it stands,
such as a draft order. `proposals.py` turns those that would count into proposals.
"""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from cds.assessment.assessment import Assessment
from cds.chart.dates import iso, readable
from cds.chart.documents import Document
from cds.chart.items import Event, wording_of
from cds.chart.stated_values import Stated
from cds.chart.timeline import Timeline
from cds.core.values import Interval
from cds.models.definition import Implied
from cds.models.model import Model
from cds.models.phrases import quote
from cds.text.mentions import Mention, find_mentions, tumor_names
from cds.text.tumors import other_tumor

_CONTEXT = 300
_RECORD_NAMES = {"drug": "medication record", "procedure": "procedure record"}
_MOST_MEDICATIONS = 40
_PLANNED_FROM = -60
"""A drug is often ordered weeks ahead, so an order from this day on may be a plan for day 0."""


class Claim(NamedTuple):
    """One value that one document gives for an input."""

    input: str
    stated: Stated
    document: Document
    quote: str
    before: str = ""
    after: str = ""
    text: str = ""
    place: int = 0
    """The whole text, and where the value starts in it."""


def claim_of(model: Model, document: Document, text: str, mention: Mention) -> Claim:
    value, unit = mention.value, model.concept(mention.input).entry.unit
    if isinstance(value, Interval):
        stated = Stated(value.low, unit, up_to=value.high)
    else:
        stated = Stated(value, None if isinstance(value, str) else unit, mention.comparator or None)
    start, end = mention.quote
    around = text[max(start - _CONTEXT, 0) : start], text[end : end + _CONTEXT]
    quoted, before, after = map(_printable, (text[start:end], *around))
    return Claim(mention.input, stated, document, quoted, before, after, text, mention.place[0])


def caution_about(model: Model, claim: Claim) -> str:
    """A sentence for a value that may be of another tumor, which its quote need not show."""
    if not (tumors := tumor_names(model.terminology, claim.input)):
        return ""
    population, document = model.definition.population, claim.document
    diagnoses = [model.concept(d.concept) for d in (*population.diagnoses, *population.unconfirmed)]
    own = [name for each in diagnoses for name in (each.id, each.entry.title, *each.entry.names)]
    before, after = f"{document.title}. {claim.text[: claim.place]}", claim.text[claim.place :]
    if not (tumor := other_tumor(before, after, own, tumors)):
        return ""
    return (
        f'The {document.name} of {readable(document.date)} names "{tumor}", so its '
        f"{model.label(claim.input)} may be of another tumor."
    )


def _printable(text: str) -> str:
    """Control characters could move a terminal's cursor, or turn a line's direction round."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def claims_of_events(
    model: Model, timeline: Timeline, found: Assessment, lacking: Collection[str]
) -> list[Claim]:
    """May raise `Unread`."""
    return [
        *_date_of_latest_sign(model, timeline, lacking),
        *_planned_drugs(model, timeline, found, lacking),
        *_wording_of_day_zero(model, timeline, found, lacking),
    ]


def _as_document(timeline: Timeline, event: Event, name: str | None = None) -> Document | None:
    """None unless it is a drug or a procedure, dated to one day."""
    name = name or _RECORD_NAMES.get(timeline.concept(event.concepts[0]).entry.kind)
    if not (name and event.when):
        return None
    first, last = timeline.calendar.days(event.when)
    if first != last or first > timeline.calendar.today:
        return None
    return Document(event.source, name, "", first, is_of_known_kind=False)


def _words(timeline: Timeline, event: Event) -> str:
    return quote(next(wording_of(event.resource), timeline.concept(event.concepts[0]).entry.title))


def _date_of_latest_sign(model: Model, timeline: Timeline, lacking: Collection[str]) -> list[Claim]:
    """With no day 0, the latest record that hints at one suggests its own date."""
    anchor = model.definition.anchor
    if anchor.date not in lacking:
        return []
    claims = [
        Claim(anchor.date, Stated(iso(document.day)), document, _words(timeline, sign))
        for sign in anchor.signs_seen(timeline)
        if (document := _as_document(timeline, sign))
    ]
    latest = max((claim.document.day for claim in claims), default=0)
    return [claim for claim in claims if claim.document.day == latest]


def _planned_drugs(
    model: Model, timeline: Timeline, found: Assessment, lacking: Collection[str]
) -> Iterator[Claim]:
    """An order that would imply a value, were it signed and dated within the finding's window."""
    anchor, chart = found.anchor, timeline.limited_to((_PLANNED_FROM, math.inf)).chart
    implying = _implying_drugs(model, lacking)
    if not (implying and anchor and anchor.date):
        return

    def as_a_plan(order: Event) -> Document | None:
        is_a_plan = order.proposed or (anchor.planned and order.status == "active")
        document = _as_document(timeline, order, "planned order") if is_a_plan else None
        return document if document and document.day - timeline.day_zero >= _PLANNED_FROM else None

    unnamed = [name for name, uses in chart.unnamed_drugs.items() if any(map(as_a_plan, uses))]
    chart.look_up(sorted(unnamed)[:_MOST_MEDICATIONS])
    for name, finding in implying:
        for order in chart.events(finding.concept):
            document = as_a_plan(order)
            if document and document.day - timeline.day_zero <= max(finding.days):
                yield Claim(name, Stated(finding.value), document, _words(timeline, order))


def _implying_drugs(model: Model, lacking: Collection[str]) -> list[tuple[str, Implied]]:
    """Each lacking input that a drug can imply, with that finding."""
    return [
        (name, finding)
        for name in lacking
        if name in model.inputs
        for finding in model.inputs[name].implied
        if model.concept(finding.concept).entry.kind == "drug"
    ]


def _wording_of_day_zero(
    model: Model, timeline: Timeline, found: Assessment, lacking: Collection[str]
) -> Iterator[Claim]:
    """A Procedure's own name can say more than its code: "Haploidentical stem cell infusion"."""
    sources = found.anchor.sources if found.anchor else ()
    anchor = model.definition.anchor
    named = [*anchor.concepts(), *(anchor.plan_concepts() if found.provisional else ())]
    concepts = (name for name in named if not model.concept(name).is_result)
    for event in (event for concept in concepts for event in timeline.happened(concept)):
        name = "order" if found.provisional else None
        if event.source in sources and (document := _as_document(timeline, event, name)):
            for text in map(quote, wording_of(event.resource)):
                mentions = find_mentions(model.terminology, text, lacking)
                yield from (claim_of(model, document, text, mention) for mention in mentions)
