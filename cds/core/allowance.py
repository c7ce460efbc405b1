"""Shares one process's memory among the calls that are reading documents at the same time.

An *allowance* is the memory that one call holds. The call that holds the most may grow to the
limit for one call. All the others share a smaller amount, and wait when it is used up. So one call
can always finish, and two calls never wait for each other.
"""

import gc
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from weakref import WeakKeyDictionary

from cds.core.limits import MIB, MOST_MEMORY, TooHeavy, TooLarge
from cds.core.process import return_freed_memory

SHARED = 40 * MIB
"""What all the calls but the largest may hold between them."""
SMALL_CALL = 2 * MIB
KEPT_FOR_SMALL_CALLS = 24 * MIB
"""Further room for calls up to `SMALL_CALL`, so that large records do not hold them up."""
_LOOK_EVERY_SECONDS = 0.05
_COLLECT_EVERY_SECONDS = 0.5

_changed = threading.Condition()
_next_collection = 0.0
# Weak, so that an allowance that is dropped without being given back frees its share too.
_held: "WeakKeyDictionary[Allowance, int]" = WeakKeyDictionary()
_of_this_request: "ContextVar[Allowance | None]" = ContextVar("allowance", default=None)


class Busy(TooLarge):
    """Other calls held the memory for as long as this one could wait."""

    def __init__(self) -> None:
        super().__init__("the service's memory was taken up by other large records")


class Allowance:
    """The memory that one call holds."""

    def take(self, size: int, may_wait: Callable[[], bool]) -> None:
        """Adds `size` bytes, waiting for room for as long as `may_wait` returns true.

        Raises `TooHeavy` if the call would hold too much, and `Busy` if no room came in time.
        """
        with _changed:
            while not self._fits(after := _held.get(self, 0) + size):
                if not may_wait():
                    raise Busy
                return_freed_memory()
                if not _changed.wait(_LOOK_EVERY_SECONDS):
                    _collect_now_and_then()
            _held[self] = after
        if after - size <= SHARED < after:
            gc.collect()  # The last large call's pages may linger in a reference cycle.
        if after > MOST_MEMORY // 2:
            return_freed_memory()

    def _fits(self, wanted: int) -> bool:
        if wanted > MOST_MEMORY:
            raise TooHeavy
        others = [size for holder, size in _held.items() if holder is not self]
        largest = max(others, default=0)
        if _held.get(self, 0) >= largest:
            return True
        room = SHARED + (KEPT_FOR_SMALL_CALLS if wanted <= SMALL_CALL else 0)
        return sum(others) + wanted - max(largest, wanted) <= room

    def give_back(self, size: int = MOST_MEMORY) -> None:
        """Frees `size` bytes for other calls, or by default all that this call holds."""
        with _changed:
            if (left := _held.pop(self, 0) - size) > 0:
                _held[self] = left
            _changed.notify_all()


def _collect_now_and_then() -> None:
    """Collects garbage, because a reference cycle can keep a dropped allowance alive."""
    global _next_collection
    if time.monotonic() >= _next_collection:
        gc.collect()
        _next_collection = time.monotonic() + _COLLECT_EVERY_SECONDS


@contextmanager
def one_allowance() -> Iterator[None]:
    """All that is read in the block, such as a hook's body and its searches, counts as one call."""
    allowance = Allowance()
    token = _of_this_request.set(allowance)
    try:
        yield
    finally:
        _of_this_request.reset(token)
        allowance.give_back()


def current_allowance() -> Allowance:
    """Returns the allowance of the enclosing `one_allowance` block, or else a new one."""
    return _of_this_request.get() or Allowance()
