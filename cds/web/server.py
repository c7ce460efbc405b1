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
from granian.log import LogLevels

from cds.core.address_space import fit_within_cap
from cds.core.errors import UserError
from cds.core.logs import start_logging
from cds.core.orphans import stop_with_parent
from cds.fhir.client import CALLS_AT_ONCE
from cds.settings import Settings
from cds.web.metrics import SHARED_FOLDER

# These stay free for calls that need no fetch, however many FHIR servers hang. Such calls
# compete for one interpreter, so more threads would only lengthen the slowest of them.
_SPARE_THREADS = 8
_GRACE = 10  # seconds, beyond a hook's deadline, for calls under way at a stop


def _wake_main_thread_on_a_signal() -> None:
    """Only the main thread runs Python's signal handlers, and Granian's sleeps until it is stopped.

    A thread that is starting another can catch the SIGTERM in its place. The worker would then
    serve on until it was killed, with calls under way.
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
    fit_within_cap()
    start_logging()
    stop_with_parent()  # Or it would keep the port, unsupervised.
    if os.name == "posix":
        _wake_main_thread_on_a_signal()
    app = make_app(settings)
    # Otherwise each full collection walks every library and model, while all calls wait.
    gc.collect()
    gc.freeze()
    return app


def listening_address(host: str, port: int) -> str:
    """Fails now if the port is taken: Granian would quietly share it with another Granian."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port)[0]
        socket.create_server(address[:2], family=family).close()
    except OSError as error:
        raise UserError(f"cannot listen on {host}:{port}: {error.strerror}") from error
    return str(address[0])


def run(make_app: Callable[[Settings], Flask], settings: Settings) -> None:
    servers = sum(len(ehr.fhir_server) for ehr in settings.ehrs().values())
    # Workers start clean, without the connections and start-up-only imports of this process.
    multiprocessing.set_start_method("spawn", force=True)
    server = Granian(
        "cds",
        address=listening_address(settings.host, settings.port),
        port=settings.port,
        interface=Interfaces.WSGI,
        workers=settings.workers,
        blocking_threads=_SPARE_THREADS + CALLS_AT_ONCE * servers,
        websockets=False,
        log_level=LogLevels.error,
        respawn_failed_workers=True,
        workers_kill_timeout=int(settings.deadline) + _GRACE,
    )
    with TemporaryDirectory(prefix="riskhooks-metrics-") as counters:
        os.environ[SHARED_FOLDER] = counters
        server.serve(target_loader=partial(_load, make_app, settings), wrap_loader=False)
