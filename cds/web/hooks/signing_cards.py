"""How a card at signing differs from the one that opening the chart gives."""

from cds.advice.cards import Card, PatientCard
from cds.fhir.fetch import AssessedRecord


def fit_for_signing(written: PatientCard, results: AssessedRecord) -> None:
    """Changes the card that is sent, and leaves each model's own part as it is."""
    card, chart = written.card, results.chart
    assert chart
    anchors = [results.assessments[model].anchor for model in written.parts]
    if any(anchor and chart.drafts.issuperset(anchor.sources) for anchor in anchors):
        # The app reads the signed record, so it would show no treatment, or an earlier one.
        card.pop("links", None)
    if len(written.parts) > 1 and "suggestions" in card:
        # Models that share a card may lack the same test.
        by_label: dict[str, Card] = {}
        for suggestion in card["suggestions"]:
            by_label.setdefault(suggestion["label"], suggestion)
        card["suggestions"] = list(by_label.values())
