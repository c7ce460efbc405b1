"""Settings of the running process: how it uses memory, and when a worker must stop."""

import ctypes
import os
import platform
import threading
from functools import cache

from cds.core.limits import MIB

# The parameters of mallopt(3), from glibc's <malloc.h>.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def limit_thread_memory() -> None:
    """Keeps threads small if the address space is capped, as by `ulimit -v`.

    glibc reserves 8 MiB of stack for each thread, and a heap of 64 MiB for many of them. Little
    of that is ever used, but a few dozen threads would fill a cap of 1 GB. Call this before any
    thread starts.
    """
    if platform.system() != "Linux":
        return
    import resource  # Windows does not have this module.

    soft_limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if soft_limit != resource.RLIM_INFINITY:
        threading.stack_size(MIB)
        share_one_heap()


def share_one_heap() -> None:
    """Memory that one thread frees can then serve another. Call this before any thread starts."""
    _tune_allocator(_M_ARENA_MAX, 1)


@cache
def return_freed_memory() -> None:
    """From now on, large blocks of memory go back to the operating system when they are freed.

    By default glibc keeps the blocks that a thread frees for that thread to use again. That is
    faster, so call this only once memory has been short.
    """
    _tune_allocator(_M_MMAP_THRESHOLD, MIB)
    _tune_allocator(_M_TRIM_THRESHOLD, 2 * MIB)


def _tune_allocator(parameter: int, value: int) -> None:
    library, _ = platform.libc_ver()
    if library == "glibc":
        ctypes.CDLL(None).mallopt(parameter, value)


def stop_with_parent() -> None:
    """Makes this worker process exit as soon as the process that started it has ended.

    A parent that is killed outright has no chance to stop its workers itself.
    """
    import multiprocessing  # Every command imports this module, and few of them have workers.

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
