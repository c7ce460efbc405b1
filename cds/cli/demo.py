"""`cds demo`: the service and a mock EHR on loopback, with invented patients."""

import json
from tempfile import TemporaryDirectory
from typing import Any

import click

from cds.cli import options
from cds.demo.patients import FIRST_USER, PATIENTS
from cds.demo.sandbox import demo_settings, make_app
from cds.runtime import Runtime
from cds.web.server import listening_address, run


@click.command("demo")
@options.port
@options.site_options
def command(**flags: Any) -> None:
    """Run the service and a mock EHR, with invented patients for every model and status."""
    settings = options.settings_from(flags)
    base = f"http://127.0.0.1:{settings.port}"
    listening_address("127.0.0.1", settings.port)
    call = {
        "hook": "patient-view",
        "hookInstance": "d1577c69-dfbe-44ad-ba6d-3e05e953b2ea",
        "fhirServer": f"{base}/fhir",
        "context": {"userId": f"Practitioner/{FIRST_USER}", "patientId": next(iter(PATIENTS))},
    }
    click.echo(f"Open {base}/ for the mock EHR.\n\nInvented patients:\n")
    for name, patient in PATIENTS.items():
        click.echo(f"  {name:<26}{patient.about}")
    click.echo("\nOr call the service yourself, with any of them as patientId:\n")
    click.echo(f"curl -s {base}/cds-services/all-models -H 'Content-Type: application/json' \\")
    click.echo(f"  -d '{json.dumps(call)}'\n")
    with TemporaryDirectory() as folder:
        demo = demo_settings(settings, base, folder)
        Runtime(demo).store.close()  # A bad setting should stop the command, not its worker.
        run(make_app, demo)
