"""Where the shards of an export are read: on this machine's cores, or on a Dask cluster."""

import os
import signal
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, CancelledError, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from cds.core.errors import UserError
from cds.core.orphans import stop_with_parent
from cds.exports.index import Map

_MOST_PROCESSES = 8


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    stop_with_parent()


@contextmanager
def local_workers() -> Iterator[Map]:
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
def dask_workers(address: str) -> Iterator[Map]:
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
            # Not pure: another run's result for the same file may be out of date.
            yield client.get_executor(pure=False).map
        except (dask.KilledWorker, CancelledError) as error:
            raise UserError(f"{address}: the cluster lost its workers or scheduler") from error
