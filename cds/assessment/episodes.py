"""Says when two assessments, made at different times, are about the same episode and state."""

from datetime import date
from zlib import crc32

from cds.assessment.result import Assessment
from cds.chart.entries import Episode
from cds.models.model import Model


def episode_of(model: Model, assessment: Assessment) -> Episode | None:
    anchor = assessment.anchor
    if anchor is None:
        return None
    day = date.fromisoformat(anchor.date).toordinal() if anchor.date else None
    return Episode(model.definition.anchor.date, day, tuple(anchor.sources), anchor.after)


def is_in_episode(model: Model, assessment: Assessment, episode: Episode) -> bool:
    current = episode_of(model, assessment)
    return bool(current and current.is_same(episode, model.definition.anchor.episode_within))


def state_of(assessment: Assessment) -> str:
    """What a clinician who dismissed a card had seen. When this changes, the card is news again."""
    news = assessment.outcome.sources if assessment.outcome else assessment.lead_sources
    marks = ["firm"] * assessment.firm + [f"event:{crc32(repr(news).encode()):x}"] * bool(news)
    stage = [assessment.stage] if assessment.tier and assessment.stage else []
    return " ".join([assessment.tier or assessment.status, *stage, *marks])


def is_old_news(assessment: Assessment, seen: str) -> bool:
    """Whether a clinician who saw the state `seen` knows this. That a warning lapsed is no news."""
    state = state_of(assessment)
    if seen.endswith(" event") and not assessment.outcome:
        # Stores from before revision 0005 say that a card had a lead, but not which.
        state = state.partition(":")[0]
    return state in (seen, seen.replace(" firm", ""))


def has_another_tier(assessment: Assessment, seen: str) -> bool:
    """Whether the stage that was seen now has a different tier. Having none is not different."""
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
