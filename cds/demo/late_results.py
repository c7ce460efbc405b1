"""The results that arrive by themselves soon after the demo starts or is reset, to raise alerts."""

import threading
from contextlib import suppress

import click

from cds.demo.laboratory import Laboratory
from cds.demo.patients import PATIENTS
from cds.demo.resource_store import AlreadyDone, ResourceStore

_SECONDS_TO_WAIT = 3


class LateResults:
    def __init__(self, resources: ResourceStore, laboratory: Laboratory) -> None:
        self._resources, self._laboratory = resources, laboratory
        self._timer: threading.Timer | None = None
        # The laboratory lacks the test if the site has disabled every model that uses it.
        self.awaited = {
            patient_id: patient.late_result
            for patient_id, patient in PATIENTS.items()
            if patient.late_result and patient.late_result.test in laboratory.tests
        }

    def expect(self) -> None:
        """Starts the wait afresh."""
        self.cancel()
        self._timer = timer = threading.Timer(_SECONDS_TO_WAIT, self._report)
        timer.daemon = True
        timer.start()

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _report(self) -> None:
        today = self._resources.today().isoformat()
        for patient_id, late in self.awaited.items():
            title, value = self._laboratory.tests[late.test].entry.title, f"{late.value:g}"
            click.echo(f"A new result arrives for {patient_id}: {title} {value}.")
            form = {"test": late.test, "value": value, "day": today}
            with suppress(AlreadyDone):
                self._laboratory.report(patient_id, form)
