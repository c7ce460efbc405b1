"""Words what is new in one model's answer since this time yesterday."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cds.advice.cards import is_shown
from cds.advice.plain_words import named
from cds.assessment.assessment import Assessment
from cds.chart import resources as fhir
from cds.chart.resource_types import code_table, codings
from cds.models.model import Model
from cds.models.phrases import inline
from cds.store.audit import Told

_MOST_NAMED = 3
_HAD_NO_TIER = "Had no tier"


class LastDay(NamedTuple):
    """What is known of one patient's last 24 hours."""

    before: Mapping[Model, Assessment]
    """The assessments of the record as it stood. A model is left out if that could not be read."""
    revised: Sequence[fhir.Known]
    """What has been corrected or retracted."""
    told: Sequence[Told]
    """The answers in the audit trail."""


class Change(NamedTuple):
    headline: str = ""
    """How the answer itself has changed, such as `Up from low risk`."""
    details: Sequence[str] = ()
    is_worse: bool = False
    shown_at: float | None = None
    """When the earlier answer was given, if it is known from the audit trail and not the record."""
    has_left: bool = False
    """Whether the model covered the patient yesterday, and no longer does."""


def is_covered(found: Assessment) -> bool:
    return found.status != "not-applicable" or is_shown(found)


def change_in(model: Model, now: Assessment, last_day: LastDay) -> Change:
    before = last_day.before.get(model)
    if not is_covered(now):
        # An outcome that has merely grown old is no news.
        has_left = bool(before and is_covered(before) and not now.outcome)
        return Change(_was(before), has_left=True) if before and has_left else Change()
    revised = _revised_titles(model, last_day.revised)
    details = list(_details(model, before, now)) if before and is_covered(before) else []
    if revised:
        details.insert(0, f"Corrected or retracted: {some_of(revised)}")
    if before is None:
        details.append("Could not be compared with yesterday")
    change = _between(model, before, now) if before and not revised else Change()
    # An overwritten or deleted value is gone from the record. Only our trail says what it gave.
    if not change.headline:
        change = _since_told(model, now, last_day.told)
    return change._replace(details=details)


def _between(model: Model, before: Assessment, now: Assessment) -> Change:
    if not is_covered(before):
        return Change("New on the list")
    if now.outcome:
        if before.outcome is None:
            return Change(f"New result. {_was(before)}", is_worse=True)
        return Change("New result" if before.outcome.sources != now.outcome.sources else "")
    if before.tier and before.tier != now.tier:
        return _from_tier(model, before.tier, now)
    if before.tier != now.tier or before.outcome:
        return Change(_was(before))
    if _is_planned(before) and not _is_planned(now):
        return Change("Was only planned")
    if before.firm != now.firm:
        return Change("Now a warning" if now.firm else "No longer a warning", is_worse=now.firm)
    return Change()


def _is_planned(found: Assessment) -> bool:
    return bool(found.anchor and found.anchor.planned)


def _was(before: Assessment) -> str:
    if before.outcome:
        return f"Was: {inline(before.outcome.event.rstrip('.'))}"
    return f"Was {before.tier} risk" if before.tier else _HAD_NO_TIER


def _from_tier(model: Model, tier: str, now: Assessment) -> Change:
    if now.tier is None:
        return Change(f"Was {tier} risk")
    tiers = list(model.definition.tiers)
    has_risen = tiers.index(now.tier) > tiers.index(tier)
    return Change(f"{'Up' if has_risen else 'Down'} from {tier} risk", is_worse=has_risen)


def _since_told(model: Model, now: Assessment, told: Sequence[Told]) -> Change:
    """Compares with the latest other answer that a card, a page or an alert has given."""
    for at, name, status, tier in reversed(told):
        if name != model.id:
            continue
        if tier and tier != now.tier and tier in model.definition.tiers:
            return _from_tier(model, tier, now)._replace(shown_at=at)
        if status == "incomplete" and now.status != status:
            return Change(_HAD_NO_TIER, shown_at=at)
        if status == "not-applicable" and now.status != status:
            return Change("Did not apply", shown_at=at)
    return Change()


def _details(model: Model, before: Assessment, now: Assessment) -> Iterator[str]:
    if now.lead and (not before.lead or before.lead_sources != now.lead_sources):
        yield f"New: {inline(now.lead)}"
    if now.outcome or before.outcome:
        return
    old, new = before.narrowed | before.inputs, now.narrowed | now.inputs
    values = [
        f"{named(model, name)} {value.text}"
        for name, value in new.items()
        if name not in old or (old[name].text, old[name].sources) != (value.text, value.sources)
    ]
    if values:
        yield f"New: {some_of(values)}"
    if lost := [named(model, n) for n in before.inputs if n in now.missing and n not in new]:
        yield f"No longer known: {some_of(lost)}"


def _revised_titles(model: Model, revised: Sequence[fhir.Known]) -> list[str]:
    """Names those of the revised results and events that could bear on the model's answer."""
    concepts = (
        concept
        for resource in revised
        if isinstance(resource, fhir.Observation | fhir.Condition | fhir.Procedure)
        for concept in code_table(model.terminology, fhir.type_of(resource)).find(codings(resource))
        if concept in model.deciding_concepts
    )
    return list(dict.fromkeys(inline(model.concept(name).entry.title) for name in concepts))


def some_of(names: Sequence[str]) -> str:
    rest = [f"{len(names) - _MOST_NAMED} more"] if len(names) > _MOST_NAMED else []
    return "; ".join([*names[:_MOST_NAMED], *rest])
