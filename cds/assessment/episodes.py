"""Says when two assessments, made at different times, are about the same episode and state."""

from datetime import date
from zlib import crc32

from cds.assessment.assessment import Assessment
from cds.chart.entries import Episode
from cds.models.model import Model


def episode_of(model: Model, assessment: Assessment) -> Episode | None:
    anchor = assessment.anchor
    if anchor is None:
        return None
    return Episode(
        model.definition.anchor.date,
        _ordinal(anchor.date),
        tuple(anchor.sources),
        anchor.after,
        is_plan=assessment.provisional,
        previous=_ordinal(anchor.previous),
        donor=assessment.donor if assessment.provisional else None,
    )


def _ordinal(iso_date: str | None) -> int | None:
    return date.fromisoformat(iso_date).toordinal() if iso_date else None


def is_in_episode(model: Model, assessment: Assessment, episode: Episode) -> bool:
    current = episode_of(model, assessment)
    return bool(current and current.is_same(episode, model.definition.anchor.episode_within))


def state_of(assessment: Assessment) -> str:
    """What a clinician who dismissed a card had seen, such as `high days-3-4 firm event:9c1f`.

    It is stored with the override. When the state changes, the card is news again.
    """
    words = [assessment.tier or assessment.status]
    if assessment.tier and assessment.stage:
        words.append(assessment.stage)
    if assessment.firm:
        words.append("firm")
    if assessment.provisional:
        words.append("provisional")
    if news := assessment.outcome.sources if assessment.outcome else assessment.lead_sources:
        words.append(f"event:{crc32(repr(news).encode()):x}")
    return " ".join(words)


def is_old_news(assessment: Assessment, seen: str) -> bool:
    """Whether a clinician who saw the state `seen` already knows what the assessment says.

    A tier that was firm and no longer is has not become news.
    """
    state = state_of(assessment)
    if seen.endswith(" event") and not assessment.outcome:
        # Stores from before revision 0005 say that a card had a lead, but not which.
        state = state.partition(":")[0]
    return state in (seen, seen.replace(" firm", ""))


def has_another_tier(assessment: Assessment, seen: str) -> bool:
    """Whether the stage in the state `seen` now has another tier. Having no tier is not another."""
    tier, *marks = seen.split()
    is_same_stage = assessment.stage is None or assessment.stage in marks or tier == "incomplete"
    return assessment.tier not in (None, tier) and is_same_stage


def rules_of(assessment: Assessment) -> str:
    """Changes whenever the model, its site settings or the mappings do."""
    return f"{assessment.model_version} {assessment.mappings_version}"


def sources_of(assessment: Assessment) -> set[str]:
    """The addresses of the resources and entries that it rests on."""
    if assessment.outcome:
        return set(assessment.outcome.sources)
    sources = {source for value in assessment.inputs.values() for source in value.sources}
    sources.update(assessment.anchor.sources if assessment.anchor else ())
    return sources | {assessment.diagnosis.source} if assessment.diagnosis else sources
