"""Has a process's hook calls compute one at a time, in the order in which they came.

Its threads share one interpreter, so computing together gains nothing. It only makes every call
as slow as the whole batch, and some far slower, since Python does not share time fairly.

Turns are only for speed, and guard nothing. A call that is about to wait for another process ends
its turn early, and no call waits long for one.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

LONGEST_WAIT = 0.1
"""Seconds after which a call goes ahead, beside whichever has the turn."""

_joining = threading.Lock()
_latest = threading.Lock()
"""Each call holds a lock of its own until its turn is over, and the next call waits on that."""


class _Own(threading.local):
    lock: "threading.Lock | None" = None


_own = _Own()


@contextmanager
def in_turn() -> Iterator[None]:
    global _latest
    _own.lock = own = threading.Lock()
    own.acquire()
    try:
        with _joining:
            ahead, _latest = _latest, own
        ahead.acquire(timeout=LONGEST_WAIT)
        yield
    finally:
        end_turn()


def end_turn() -> None:
    """Lets the next call start. It does nothing on a thread that has no turn."""
    if own := _own.lock:
        _own.lock = None
        own.release()
