"""The error for a problem that the user can put right."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class UserError(Exception):
    """Bad input or settings. The message names the file or option, and the cause."""


@contextmanager
def file_errors(path: Path) -> Iterator[None]:
    """Turns the operating system's errors in the block into a `UserError` about `path`."""
    try:
        yield
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}") from error
