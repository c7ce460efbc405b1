"""Shares one process's memory among the calls that are reading something at the same time.

The call that holds most may grow to the limit for one call. All the others share a smaller amount,
and wait when it is used up. So one call can always finish, and none waits for another that waits.
"""

import ctypes
import gc
import platform
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from weakref import WeakKeyDictionary

from cds.core.limits import MIB, MOST_MEMORY, TooHeavy, TooLarge

SHARED = 40 * MIB
SMALL_CALL = 2 * MIB
KEPT_FOR_SMALL_CALLS = 24 * MIB
_LOOK_EVERY_SECONDS = 0.05
_COLLECT_EVERY_SECONDS = 0.5
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

_changed = threading.Condition()
_next_collection = 0.0
# Weak, so that an allowance that is dropped without being given back frees its share too.
_held: "WeakKeyDictionary[Allowance, int]" = WeakKeyDictionary()
_of_this_request: "ContextVar[Allowance | None]" = ContextVar("allowance", default=None)


class Busy(TooLarge):
    def __init__(self) -> None:
        super().__init__("the service's memory was taken up by other large records")


class Allowance:
    """The memory that one call holds."""

    def take(self, size: int, may_wait: Callable[[], bool]) -> None:
        """Raises TooHeavy if the call would hold too much, and Busy if there is no room in time."""
        with _changed:
            while not self._fits(after := _held.get(self, 0) + size):
                if not may_wait():
                    raise Busy
                _return_freed_memory()
                if not _changed.wait(_LOOK_EVERY_SECONDS):
                    _collect_now_and_then()
            _held[self] = after
        if after - size <= SHARED < after:
            gc.collect()  # The last large call's pages may linger in a reference cycle.
        if after > MOST_MEMORY // 2:
            _return_freed_memory()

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
        """By default, everything."""
        with _changed:
            if (left := _held.pop(self, 0) - size) > 0:
                _held[self] = left
            _changed.notify_all()


@cache
def _return_freed_memory() -> None:
    """glibc keeps the large blocks that a thread frees for that thread alone: see mallopt(3).

    That is faster, so it is changed only once memory has been short.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, MIB)
        mallopt(_M_TRIM_THRESHOLD, 2 * MIB)


def _collect_now_and_then() -> None:
    """An allowance that was dropped may linger in a reference cycle, as may its pages."""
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
    """That of the enclosing `one_allowance`, or else a new one."""
    return _of_this_request.get() or Allowance()
