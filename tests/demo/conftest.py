import pytest

from tests.demo.clinician import Clinician
from tests.support.hooks import TODAY
from tests.support.processes import running


@pytest.fixture(scope="session")
def sandbox():
    with running("demo", env={"CDS_AS_OF": str(TODAY)}) as service:
        yield service


@pytest.fixture
def doctor(sandbox):
    """The first user, on a demo that has just been reset."""
    clinician = Clinician(sandbox.url)
    with clinician.http:
        yield clinician.open().press("Reset")


@pytest.fixture
def colleague(doctor):
    """The second user, in a browser of their own."""
    clinician = Clinician(doctor.url)
    with clinician.http:
        yield clinician.open().press("Clinical pharmacist")
