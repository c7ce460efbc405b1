"""Laboratories often send a correction as a new Observation, with the old one's identifier."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import msgspec

from cds.chart import resources as fhir
from cds.chart.conflicts import agree, either
from cds.chart.facts import Fact, Result
from cds.chart.pages import decoded
from cds.chart.times import parse_when
from cds.chart.versions import CORRECTED, Stamp, newest, stamp_of, step_of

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


def with_corrections(results: Sequence[Result]) -> list[Fact]:
    """One concept's results, without those that a correction has replaced."""
    namesakes: dict[tuple[str | None, ...], list[Result]] = defaultdict(list)
    for result in results:
        for named in decoded(_identifiers, result.resource.identifier) or ():
            if named.value:
                namesakes[named.system, named.value, result.person].append(result)
    replaced: set[str] = set()
    disputed: list[Fact] = []
    for versions in (found for group in namesakes.values() for found in _versions(group)):
        last = sorted(newest(list(filter(_is_correction, versions)), _issued), key=_source)
        kept = set(map(_source, last))
        if len(kept) > 1 and not agree([[result] for result in last]):
            disputed += filter(None, [either(last)])
            kept = set()
        if last:
            replaced |= set(map(_source, versions)) - kept
    return [*(result for result in results if result.source not in replaced), *disputed]


def _source(result: Result) -> str:
    return result.source
