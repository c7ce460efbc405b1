"""Runs the real watcher beside the demo, and gives it one new result to alert on."""

import threading
import time

import click

from cds.alerts.watcher import Watcher
from cds.demo.mock_ehr import MockEhr
from cds.demo.patients import AWAITING_RESULT
from cds.fhir.http import Budget, Connection, FetchError
from cds.runtime import Runtime
from cds.store.tables import metadata

_PAUSE = 3


class DemoWatch:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._watcher = runtime, Watcher(runtime)

    def start(self, ehr: MockEhr) -> None:
        threading.Thread(target=self._run, args=(ehr,), name="watcher", daemon=True).start()

    def forget(self) -> None:
        """For Reset. No protocol can make a service forget, and this store is the demo's own."""
        store = self._runtime.store
        with store.writing() as connection:
            for table in reversed(metadata.sorted_tables):
                # A rescoring that is under way finds its patient's row gone, and stores nothing.
                connection.execute(table.delete())
            self._watcher.register(connection)

    def _run(self, ehr: MockEhr) -> None:
        while not _is_up(ehr.base):
            time.sleep(0.2)
        # Whoever is high already becomes the baseline, so that only news is alerted.
        self._watcher.make_pass()
        time.sleep(_PAUSE)
        if "ebola-ct" in ehr.laboratory.tests:
            click.echo(f"A new result arrives for {AWAITING_RESULT}: Ebola Ct 15.")
            today = ehr.records.today().isoformat()
            ehr.laboratory.report(
                AWAITING_RESULT, {"test": "ebola-ct", "value": "15", "day": today}
            )
        self._watcher.keep_watching()


def _is_up(base: str) -> bool:
    try:
        Connection(base).send("GET", f"{base}/healthz", {}, Budget(5))
    except FetchError:
        return False
    return True
