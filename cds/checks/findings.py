"""The result of one check."""

from collections.abc import Callable
from typing import NamedTuple

from cds.core.errors import UserError
from cds.fhir.http import FetchError

PATIENCE = 30
"""Seconds for each check."""


class Finding(NamedTuple):
    subject: str
    text: str
    fix: str | None = None
    is_advice: bool = False
    """The service works rightly as it is, and `fix` only says what to know or consider."""


def check(subject: str, test: Callable[[], str], fix: str) -> Finding:
    try:
        return Finding(subject, test())
    except (UserError, FetchError) as error:
        return Finding(subject, str(error), fix)
