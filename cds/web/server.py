"""Runs an application on Granian, a production WSGI server."""

import gc
import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory

from flask import Flask
from granian import Granian
from granian.constants import Interfaces
from granian.http import HTTP1Settings
from granian.log import LogLevels

from cds.core.errors import UserError
from cds.core.logs import start_logging
from cds.core.process import limit_thread_memory, share_one_heap, stop_with_parent
from cds.fhir.client import CALLS_AT_ONCE
from cds.settings import Settings
from cds.web.monitoring import SHARED_FOLDER
from cds.web.smart_app.ward.ward_round import MOST_VIEWS

# A FHIR server that hangs can hold at most CALLS_AT_ONCE threads, and these spare ones go on
# serving calls that fetch nothing. They share one interpreter, so more would only add delay.
_SPARE_THREADS = 8
_OBJECTS_BETWEEN_COLLECTIONS = 10_000
_BYTES_READ_AT_ONCE = 2**16  # Each connection keeps such a buffer, which must hold all its headers.
_GRACE = 10  # seconds beyond a hook's deadline that a stopping worker gets to finish its calls


def _wake_main_thread_on_a_signal() -> None:
    """Makes sure that a worker notices SIGTERM, whichever of its threads receives it.

    Python runs signal handlers only in the main thread, which Granian keeps asleep. If the signal
    went to another thread, the worker would serve on until it was killed in the middle of calls.
    """
    signals, report = os.pipe()
    os.set_blocking(report, False)
    signal.set_wakeup_fd(report)
    signal.signal(signal.SIGURG, lambda *_: None)  # It does nothing but interrupt the sleep.
    main_thread = threading.get_ident()

    def wake() -> None:
        while caught := os.read(signals, 1):
            if caught[0] != signal.SIGURG:
                signal.pthread_kill(main_thread, signal.SIGURG)

    threading.Thread(target=wake, daemon=True).start()


def _load(make_app: Callable[[Settings], Flask], settings: Settings) -> Flask:
    """Prepares a new worker process, and builds its application."""
    limit_thread_memory()
    share_one_heap()
    start_logging()
    stop_with_parent()  # An orphaned worker would keep the port.
    if os.name == "posix":
        _wake_main_thread_on_a_signal()
    app = make_app(settings)
    # Without this, all calls would wait while each garbage collection walked the loaded libraries.
    gc.collect()
    gc.freeze()
    # A call frees its objects as it ends, so collecting in the middle of one finds nothing.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    return app


def listening_address(host: str, port: int) -> str:
    """Resolves `host`, and fails if the port is taken. Two Granians would silently share it."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port)[0]
        socket.create_server(address[:2], family=family).close()
    except OSError as error:
        raise UserError(f"cannot listen on {host}:{port}: {error.strerror}") from error
    return str(address[0])


def run(make_app: Callable[[Settings], Flask], settings: Settings) -> None:
    """Serves until stopped. Each worker process calls `make_app` for itself."""
    servers = sum(len(ehr.fhir_server) for ehr in settings.ehrs().values())
    # Spawned workers inherit neither this process's connections nor its imports.
    multiprocessing.set_start_method("spawn", force=True)
    server = Granian(
        "cds",
        address=listening_address(settings.host, settings.port),
        port=settings.port,
        interface=Interfaces.WSGI,
        workers=settings.workers,
        blocking_threads=_SPARE_THREADS + MOST_VIEWS + CALLS_AT_ONCE * servers,
        websockets=False,
        http1_settings=HTTP1Settings(max_buffer_size=_BYTES_READ_AT_ONCE),
        log_level=LogLevels.error,
        respawn_failed_workers=True,
        workers_kill_timeout=int(settings.deadline) + _GRACE,
    )
    with TemporaryDirectory(prefix="riskhooks-metrics-") as counters:
        os.environ[SHARED_FOLDER] = counters
        # Granian has its own allocator, jemalloc, which would keep memory for each thread too.
        os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1,tcache:false")
        server.serve(target_loader=partial(_load, make_app, settings), wrap_loader=False)
