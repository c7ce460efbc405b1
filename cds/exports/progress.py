"""How a long read tells the user how far it has got."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, int, int], None]
"""Takes a step's name, how much of it is done, and how much there is (0 if that is unknown)."""


def no_progress(step: str, done: int, total: int) -> None:
    """Shows nothing."""


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Draws a bar for each step on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield no_progress
        return
    from rich import console, progress

    with progress.Progress(console=console.Console(stderr=True), transient=True) as bars:
        bar_for = cache(partial(bars.add_task, total=None))

        def show(step: str, done: int, total: int) -> None:
            bars.update(bar_for(step), completed=done, total=total or None)

        yield show
