"""Decodes one record of an export (a line, or a whole JSON file) and says what is wrong with it."""

from typing import NamedTuple

from cds.chart.documents import read_pieces
from cds.chart.omissions import withholds
from cds.chart.pages import NotFhir, Page
from cds.chart.paperwork import LISTS_ERRORS, Paper


class Flaw(NamedTuple):
    cause: str
    """It never quotes the record."""
    is_anyones: bool = False
    """Whether what was lost could belong to any patient."""


class Record(NamedTuple):
    pages: list[Page]
    """Only a Binary has several."""
    papers: list[Paper]
    flaws: list[Flaw]


def read_record(record: bytes, is_line: bool) -> Record:
    found = Record([], [], [])
    for piece in read_pieces(record, is_line):
        if isinstance(piece, NotFhir):
            found.flaws.append(Flaw(str(piece), is_anyones=True))
        elif isinstance(piece, Paper):
            found.papers.append(piece)
            found.flaws.extend([Flaw(LISTS_ERRORS)] if piece.lists_errors else [])
        else:
            found.pages.append(piece)
            found.flaws.extend(_flaws_of(piece))
    return found


def _flaws_of(page: Page) -> list[Flaw]:
    flaws = [Flaw(f"an entry was not used: {entry.fault}") for entry in page.damaged]
    flaws += [Flaw("a Patient has no id") for patient in page.patients() if not patient.id]
    if page.failed or (page.issues and page.resource_type != "Bundle"):
        is_loss = Page("Bundle", issues=page.issues).failed or any(map(withholds, page.issues))
        what = "error" if is_loss else "notice"
        flaws.append(Flaw(f"it holds a server's {what} (an OperationOutcome)", is_loss))
        page.issues = []
    return flaws
