"""Laboratories often send a correction as a new Observation, with the old one's identifier."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import msgspec

from cds.chart import resources as fhir
from cds.chart.conflicts import agree, either
from cds.chart.events import result_time
from cds.chart.items import Item, Result
from cds.chart.pages import decoded
from cds.chart.times import parse_when
from cds.chart.versions import CORRECTED, FINAL, PRELIMINARY, Stamp, newest, stamp_of, step_of

_identifiers = msgspec.json.Decoder(list[fhir.Identifier] | None).decode


def _is_correction(result: Result) -> bool:
    return step_of(result.resource.status) == CORRECTED


def _issued(result: Result) -> Stamp:
    """Version numbers say nothing here, since each Observation has its own."""
    issued = parse_when(result.resource.issued)
    return Stamp(
        None, issued if isinstance(issued, datetime) else stamp_of(result.resource).updated
    )


def _versions(namesakes: list[Result]) -> list[list[Result]]:
    """Sorts the results that share an identifier into the versions of each single result.

    An order's number can be on a whole series of samples. A correction then replaces only the
    result of its own time.
    """
    if len({result.when for result in namesakes if not _is_correction(result)}) <= 1:
        return [namesakes]
    by_time = defaultdict(list)
    for result in namesakes:
        by_time[result.when].append(result)
    return list(by_time.values())


def _keys(observation: fhir.Observation) -> list[tuple[str | None, str]]:
    named = decoded(_identifiers, observation.identifier) or ()
    return [(identifier.system, identifier.value) for identifier in named if identifier.value]


def _is_same_test(first: fhir.Observation, second: fhir.Observation) -> bool:
    codes = {(coding.system, coding.code) for coding in first.code.coding}
    return first.focus == second.focus and any(
        (c.system, c.code) in codes for c in second.code.coding
    )


def _latest(versions: list[Result]) -> list[Result]:
    """The newest corrections or, with none, the final results that a preliminary one awaited."""
    if corrections := list(filter(_is_correction, versions)):
        return sorted(newest(corrections, _issued), key=_source)
    finals = {result.when for result in versions if step_of(result.resource.status) == FINAL}
    return [
        r for r in versions if step_of(r.resource.status) != PRELIMINARY or r.when not in finals
    ]


def with_corrections(
    results: Sequence[Result], corrections: Sequence[fhir.Observation]
) -> list[Item]:
    """One concept's results, without those that a later one has replaced.

    `corrections` are the whole chart's. One that drops a component replaces that too.
    """
    namesakes: dict[tuple[str | None, str], dict[str | None, list[Result]]] = {}
    for result in results:
        for key in _keys(result.resource):
            namesakes.setdefault(key, defaultdict(list))[result.person].append(result)
    own = set(map(_source, results))
    for correction in corrections:
        keys = _keys(correction) if fhir.address(correction) not in own else ()
        for group in (group for key in keys for group in namesakes.get(key, {}).values()):
            if _is_same_test(group[0].resource, correction):
                group.append(
                    Result(correction, fhir.Valued(), result_time(correction), group[0].person)
                )
    replaced: set[str] = set()
    disputed: list[Item] = []
    groups = (group for by_person in namesakes.values() for group in by_person.values())
    for versions in (found for group in groups for found in _versions(group)):
        last = _latest(versions)
        kept = set(map(_source, last))
        if len(kept) > 1 and _is_correction(last[0]) and not agree([[result] for result in last]):
            disputed += filter(None, [either(last)])
            kept = set()
        replaced |= set(map(_source, versions)) - kept
    return [*(result for result in results if result.source not in replaced), *disputed]


def _source(result: Result) -> str:
    return result.source
