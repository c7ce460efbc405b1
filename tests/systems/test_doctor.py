"""`cds doctor --patient`, against each system."""

import re

import pytest

from tests.systems.hospital import on

PATIENT = "ebola-day-5-high"


def findings(hospital):
    """The exit status, and the subject of each failed check and of each note."""
    hospital.admit(PATIENT)
    done = hospital.run("doctor", "--patient", hospital.system.id_of(PATIENT))
    marked = re.findall(rf"^(FAIL|note) {hospital.system.name}: (.*?):", done.stdout, re.M)
    return done.returncode, {f"{mark} {subject}" for mark, subject in marked}


def test_the_manuals_settings_pass(system, hospital):
    absent = {"note Procedure", "note MedicationAdministration"}
    absent |= {"note DiagnosticReport", "note DocumentReference"}  # The stand-in models neither.
    assert findings(hospital) == (0, absent if system.name == "openmrs" else set())


@pytest.mark.parametrize(
    ("system", "subjects"),
    [
        ("epic", ["write_alerts", "write_entries"]),
        ("oracle", ["SMART issuer", "write_alerts", "write_entries"]),
        ("hapi", ["SMART app"]),
        ("openmrs", ["SMART issuer", "write_alerts"]),
    ],
    indirect=["system"],
)
def test_settings_that_cannot_work_are_each_named(hospital, subjects):
    hospital.set(write_alerts=True, write_entries=True, app_client_id="app", app_issuer=None)
    status, found = findings(hospital)
    failed = sorted(line.removeprefix("FAIL ") for line in found if line.startswith("FAIL"))
    assert (status, failed) == (1, subjects)


@on("openmrs")
def test_a_wrong_password_is_named_and_not_shown(hospital):
    hospital.set(password="not-the-password")
    done = hospital.run("doctor")
    assert "FAIL openmrs: our credentials: the server answered HTTP 401" in done.stdout
    assert "not-the-password" not in done.stdout + done.stderr
