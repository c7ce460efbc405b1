"""Keeps a worker process from outliving the command that started it."""

import multiprocessing
import os
import threading


def stop_with_parent() -> None:
    """Call it in a worker. A parent that is killed outright cannot stop its workers itself."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
