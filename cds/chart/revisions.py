"""Settles what counts when one result or event was recorded more than once.

A laboratory often sends a correction as a new Observation that has the old one's identifier. The
correction then replaces it. Where nothing shows which of several copies is the latest, they are
joined into one item that allows the value and date of each.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec
from msgspec.structs import replace

from cds.chart import resources as fhir
from cds.chart.bundles import decoded
from cds.chart.dates import parse_when, spanning
from cds.chart.items import Disputed, Event, Item, Result
from cds.chart.readers import result_time
from cds.chart.values.measurements import as_recorded
from cds.chart.versions import CORRECTED, FINAL, PRELIMINARY, Stamp, newest, stamp_of, step_of

_identifiers = msgspec.json.Decoder(list[fhir.Identifier] | None).decode


def agree(copies: Sequence[Sequence[Item]]) -> bool:
    """Whether the copies all say the same. Each is given as its items under one concept."""
    meanings = [list(map(_meaning, items)) for items in copies]
    return all(meaning == meanings[0] for meaning in meanings)


def _meaning(item: Item) -> object:
    if isinstance(item, Event):
        return item.status, item.when, item.end, item.dated_by, item.schedule, item.proposed
    return item.when, item.person, [as_recorded(part) for part in item.parts]


def either(copies: Sequence[Item]) -> Item | None:
    """An item that allows every copy's value and date. None if they differ in more than those."""
    first, when = copies[0], spanning([copy.when for copy in copies])
    if isinstance(first, Result):
        results = [copy for copy in copies if isinstance(copy, Result)]
        if any(result.person != first.person for result in results):
            return None
        versions = tuple(part for result in results for part in result.parts)
        return Disputed(first.resource, first.part, when, first.person, versions=versions)
    events = [replace(copy, when=when) for copy in copies if isinstance(copy, Event)]
    return events[0] if agree([[event] for event in events]) else None


def with_corrections(
    results: Sequence[Result], corrections: Sequence[fhir.Observation]
) -> list[Item]:
    """One concept's results, without those that a later one has replaced.

    `corrections` are those of the whole chart, whatever concepts they are filed under.
    """
    replaced: set[str] = set()
    disputed: list[Item] = []
    for group in _by_identifier(results, corrections):
        for versions in _by_sample(group):
            latest = _latest(versions)
            replaced |= _sources(versions) - _sources(latest)
            if _are_rival_corrections(latest):
                replaced |= _sources(latest)
                disputed += filter(None, [either(latest)])
    return [*(result for result in results if result.source not in replaced), *disputed]


def _by_identifier(
    results: Sequence[Result], corrections: Sequence[fhir.Observation]
) -> list[list[Result]]:
    """Groups the results that share an identifier and describe the same person.

    A panel's correction may drop this concept's component. It then joins the group with no value,
    so that it replaces the old one.
    """
    groups: dict[tuple[str | None, str], dict[str | None, list[Result]]] = {}
    for result in results:
        for key in identifiers_of(result.resource):
            groups.setdefault(key, defaultdict(list))[result.person].append(result)
    filed = _sources(results)
    for correction in corrections:
        if fhir.address(correction) in filed:
            continue
        for key in identifiers_of(correction):
            for person, group in groups.get(key, {}).items():
                if _is_same_test(group[0].resource, correction):
                    group.append(Result(correction, fhir.Valued(), result_time(correction), person))
    return [group for by_person in groups.values() for group in by_person.values()]


def _by_sample(group: list[Result]) -> Iterator[list[Result]]:
    """Splits results that share an identifier into the versions of each single result.

    An order's number can be on a whole series of samples. A correction then replaces only the
    result of its own time.
    """
    if len({result.when for result in group if _step(result) != CORRECTED}) <= 1:
        yield group
        return
    by_time = defaultdict(list)
    for result in group:
        by_time[result.when].append(result)
    yield from by_time.values()


def _latest(versions: list[Result]) -> list[Result]:
    """The newest corrections. With none, all but the preliminary results that have become final."""
    if corrections := [result for result in versions if _step(result) == CORRECTED]:
        return sorted(newest(corrections, _issued), key=lambda result: result.source)
    final_times = {result.when for result in versions if _step(result) == FINAL}
    return [r for r in versions if _step(r) != PRELIMINARY or r.when not in final_times]


def _are_rival_corrections(latest: list[Result]) -> bool:
    are_several = len(_sources(latest)) > 1 and _step(latest[0]) == CORRECTED
    return are_several and not agree([[result] for result in latest])


def _issued(result: Result) -> Stamp:
    """Version numbers say nothing here, since each Observation has its own."""
    issued = parse_when(result.resource.issued)
    moment = issued if isinstance(issued, datetime) else stamp_of(result.resource).updated
    return Stamp(None, moment)


def identifiers_of(observation: fhir.Observation) -> list[tuple[str | None, str]]:
    named = decoded(_identifiers, observation.identifier) or ()
    return [(identifier.system, identifier.value) for identifier in named if identifier.value]


def _is_same_test(first: fhir.Observation, second: fhir.Observation) -> bool:
    codes = {(coding.system, coding.code) for coding in first.code.coding}
    shares_a_code = any((coding.system, coding.code) in codes for coding in second.code.coding)
    return shares_a_code and first.focus == second.focus


def _step(result: Result) -> int | None:
    return step_of(result.resource.status)


def _sources(results: Sequence[Result]) -> set[str]:
    return {result.source for result in results}
