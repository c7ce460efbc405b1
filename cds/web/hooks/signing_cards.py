"""How cards at signing differ from those that opening the chart gives."""

from cds.advice.cards import Card
from cds.fhir.fetch import AssessedRecord


def rests_on_drafts(results: AssessedRecord) -> bool:
    """If so, the app is not linked. It reads the record, and would show no plan or an old one."""
    drafts = results.chart.drafts if results.chart else frozenset()
    anchors = (found.anchor for found in results.assessments.values())
    return bool(drafts) and any(anchor and drafts.issuperset(anchor.sources) for anchor in anchors)


def suggest_each_once(card: Card) -> None:
    """Models that share a card may lack the same test."""
    by_label: dict[str, Card] = {}
    for suggestion in card.get("suggestions", ()):
        by_label.setdefault(suggestion["label"], suggestion)
    if by_label:
        card["suggestions"] = list(by_label.values())
