"""How a long command tells the user how far it has got."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import TypeAlias, TypeVar

T = TypeVar("T")

Progress: TypeAlias = Callable[[str, int, int], None]
"""Takes a step's name, how much of it is done, and how much there is (0 if that is unknown)."""

_SECONDS_BEFORE_A_BAR = 0.5
_SECONDS_BETWEEN_FRAMES = 0.1


def no_progress(step: str, done: int, total: int) -> None:
    """Shows nothing."""


def tracked(items: Iterable[T], step: str, total: int, progress: Progress) -> Iterator[T]:
    """Yields the items, and counts each as done when the next is asked for."""
    progress(step, 0, total)
    for done, item in enumerate(items, start=1):
        yield item
        progress(step, done, total)


@contextmanager
def progress_bars(*, while_printing: bool = False) -> Iterator[Progress]:
    """Draws a bar for the current step on standard error, if that is a terminal.

    `while_printing` says that the block writes to standard output. There is then a bar only if
    that goes to a file, since a pipe may lead back to the terminal through a pager.
    """
    if not sys.stderr.isatty() or (while_printing and not _prints_to_a_file()):
        yield no_progress
        return
    bar = _Bar()
    bar.start()
    try:
        yield bar.show
    finally:
        bar.ended.set()
        bar.join()


def _prints_to_a_file() -> bool:
    return sys.stdout.seekable() and not sys.stdout.isatty()


class _Bar(Thread):
    """Draws the latest report, so that reporting costs little. Quick work gets no bar at all."""

    def __init__(self) -> None:
        super().__init__(name="progress", daemon=True)
        self.ended = Event()
        self._latest = "Starting", 0, 0

    def show(self, step: str, done: int, total: int) -> None:
        self._latest = step, done, total

    def run(self) -> None:
        if self.ended.wait(_SECONDS_BEFORE_A_BAR):
            return
        from rich import console, progress

        with progress.Progress(
            console=console.Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        ) as bars:
            while not self.ended.is_set():
                step, done, total = self._latest
                if bars.tasks and bars.tasks[0].description != step:
                    bars.remove_task(bars.task_ids[0])
                task = bars.task_ids[0] if bars.tasks else bars.add_task(step, total=None)
                bars.update(task, completed=done, total=total or None, refresh=True)
                self.ended.wait(_SECONDS_BETWEEN_FRAMES)
