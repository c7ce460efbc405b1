"""Where the shards of an export are read: on this machine's cores, or on a Dask cluster."""

import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeAlias

from cds.core.errors import UserError
from cds.core.process import stop_with_parent

Map: TypeAlias = Callable[..., Iterator[Any]]
"""The built-in `map`, or an executor's."""

_MOST_PROCESSES = 8


def executor(scheduler: str | None) -> AbstractContextManager[Map]:
    """Gives a `map` that runs on the Dask cluster at `scheduler`, or else in local processes."""
    return _dask_cluster(scheduler) if scheduler else local_processes()


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    stop_with_parent()


@contextmanager
def local_processes() -> Iterator[Map]:
    """Gives a `map` that runs on up to eight of this machine's cores."""
    count = min(os.cpu_count() or 1, _MOST_PROCESSES)
    pool = ProcessPoolExecutor(count, initializer=_start_worker)
    try:
        # Where processes are forked, that happens now, before there is any thread or connection.
        pool.submit(int)
        yield pool.map
    except BrokenExecutor as error:
        raise UserError("a worker process was killed, perhaps for want of memory") from error
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _dask_cluster(address: str) -> Iterator[Map]:
    try:
        import distributed
    except ImportError as error:
        raise UserError("--scheduler needs Dask: install the extra 'cluster'") from error
    dask: Any = distributed  # It is only partly annotated.
    try:
        client = dask.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(f"{address}: no Dask scheduler answers there") from error
    with client:
        try:
            # Dask reuses the results of pure tasks, but a file may have changed since another run.
            yield client.get_executor(pure=False).map
        except (dask.KilledWorker, CancelledError) as error:
            raise UserError(f"{address}: the cluster lost its workers or scheduler") from error
