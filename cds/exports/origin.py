"""Tells which FHIR server a saved export came from, by its manifest or its tool's log."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cds.chart.paperwork import Paper
from cds.chart.streams import UNREADABLE, opened
from cds.core.errors import UserError
from cds.exports.records import read_record
from cds.exports.sources import Export, blocks
from cds.fhir.addresses import parse_address, repaired

_KICK_OFF = re.compile(r"([^?#]+?)(?:/Group/[^/?]+|/Patient(?:/[^/?]+)?)?/(?:\$|%24)export\b")
_PAPERS_FIELD = re.compile(rb'"(?:transactionTime|requiresAccessToken|output|exportId|eventId)"')
_OPENING_BYTES = 4096


def exporting_server(path: Path) -> str | None:
    """The base URL in the request that made the export at `path`; None if nothing there tells.

    Raises UserError if several servers are named, since an id may then mean two people.
    """
    found = (_KICK_OFF.match(repaired(paper.kick_off_url or "")) for paper in _papers(path))
    bases = {parse_address(match[1]): match[1] for match in found if match}
    bases.pop(None, None)
    if len(bases) > 1:
        names = " and ".join(sorted(bases.values()))
        raise UserError(f"{path}: it holds exports of {names}; give each a folder of its own")
    return next(iter(bases.values()), None)


def _papers(path: Path) -> Iterator[Paper]:
    for shard in Export(path).shards:
        # A file that cannot be read is reported when the export is.
        with suppress(*UNREADABLE):
            with opened(shard.path) as file:
                opening = file.read(_OPENING_BYTES)
            if _PAPERS_FIELD.search(opening.partition(b'"resourceType"')[0]):
                for record in (record for block in blocks(shard) for record in block):
                    yield from read_record(record, shard.by_line).papers
