"""Day 0 is the start of the latest allogeneic transplant."""

from cds.assessment.result import NotApplicable
from cds.chart.items import Event
from cds.models.anchors.dating import Anchor, Dated, Dating
from cds.models.definition import TransplantAnchor

_LATER = (
    "A later transplant of unstated type is also recorded. If it was allogeneic, this assessment "
    "describes the wrong one."
)


def recorded_transplants(spec: TransplantAnchor, dating: Dating) -> list[Event]:
    """The transplant Procedures. Raises NotApplicable without one, or at least a status code."""
    kinds = (spec.allogeneic, spec.autologous, spec.untyped)
    procedures = [event for kind in kinds for event in dating.happened(kind)]
    if not procedures and not dating.happened(spec.status):
        raise NotApplicable("No transplant is recorded.", (*kinds, spec.status))
    return procedures


def transplant(spec: TransplantAnchor, dating: Dating) -> Anchor:
    procedures, stated = recorded_transplants(spec, dating), dating.stated(spec.date)
    dated = dating.in_order(procedures)
    transplants = [run for run, _ in dating.runs(dated, spec.same_within)]

    def of_kind(run: list[Dated], kind: str) -> list[Dated]:
        return [i for i in run if isinstance(i.fact, Event) and kind in i.fact.concepts]

    allogeneic = [run for run in transplants if of_kind(run, spec.allogeneic)]
    possible = [run for run in transplants if not of_kind(run, spec.autologous)]
    autologous = [item for run in transplants if run not in possible + allogeneic for item in run]
    if stated and any(abs(item.day - stated.day) <= spec.same_within for item in autologous):
        stated = None
    undated = [event for event in procedures if event.when is None]
    if allogeneic:
        own = of_kind(allogeneic[-1], spec.autologous)
        current = [item for item in allogeneic[-1] if item not in own] or allogeneic[-1]
    elif stated:
        current = [stated]
    elif possible:
        current = possible[-1]
    elif leads := [event for event in undated if spec.autologous not in event.concepts]:
        return dating.unanchored(leads, spec.date)
    elif not procedures:
        return dating.unanchored(dating.happened(spec.status), spec.date)
    else:
        raise NotApplicable("Only an autologous transplant is recorded.", [spec.allogeneic])

    day_zero = current[0].day
    anchor = dating.anchor_at(current[0], current)
    if current[0] is stated:
        # What qualified the patient before the date was stated, so that the episode is the same.
        leads = undated or ([] if procedures else dating.happened(spec.status))
        anchor = dating.anchor_at(stated, [*leads, *(possible[-1] if possible else ())])
    if any(run[-1].day < day_zero - spec.same_within for run in transplants):
        anchor.episode_starts = spec.episode_starts
        anchor.notes.append(spec.second_note)
    later = [run[0] for run in possible] + ([stated] if stated else [])
    if any(item.day > current[-1].day + spec.same_within for item in later):
        anchor.notes.append(_LATER)
        anchor.firm = False
    return anchor
