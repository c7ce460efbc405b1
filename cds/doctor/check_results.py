"""What a check returns: what it looked at, what it found and, if need be, what to fix."""

from collections.abc import Callable
from typing import NamedTuple

from cds.core.errors import UserError
from cds.fhir.http import FetchError


class CheckResult(NamedTuple):
    subject: str
    text: str
    fix: str | None = None
    is_advice: bool = False
    """Whether the service works rightly as it is, so that this is only something to know."""

    @property
    def has_failed(self) -> bool:
        return bool(self.fix) and not self.is_advice


def check(subject: str, test: Callable[[], str], fix: str) -> CheckResult:
    """Runs a test, which returns what it found or else raises an error that `fix` would cure."""
    try:
        return CheckResult(subject, test())
    except (UserError, FetchError) as error:
        return CheckResult(subject, str(error), fix)
