"""Keeps a process's threads small where its address space is capped, as by `ulimit -v`."""

import ctypes
import platform
import threading

from cds.core.limits import MIB

_M_ARENA_MAX = -8


def fit_within_cap() -> None:
    """Call it before any thread starts.

    glibc reserves 8 MiB of stack for each thread, and a heap of 64 MiB for many: see mallopt(3).
    Little of that is ever used, but a few dozen threads would fill a cap of 1 GB.
    """
    if platform.system() != "Linux":
        return
    import resource  # Windows has none.

    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        threading.stack_size(MIB)
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
