import gc
import os

import pytest
from hypothesis import settings

from cds.fhir.http import Connection
from cds.store.database import Store
from tests.support.browser import browser
from tests.support.databases import migrated_database, new_database, scratch
from tests.support.ehr import Ehr
from tests.support.hooks import TODAY, Service

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Keep the tests, and the commands that they run, away from the user's own settings and store.
for name in [name for name in os.environ if name.startswith("CDS_")]:
    del os.environ[name]
os.environ["XDG_DATA_HOME"] = str(scratch() / "data")

# Hundreds of commands are run, and each would otherwise compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# The matrices are small, so more threads only spin, on cores that other tests need.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


def pytest_collection_finish():
    """Spares each full garbage collection a walk through every library and test."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _with_connections_closed(monkeypatch):
    """Or thousands of sockets and files would stay open. One that is needed again is reopened."""
    made = []
    for kind in (Connection, Store):

        def noted(instance, *given, make=kind.__init__, **named):
            make(instance, *given, **named)
            made.append(instance)

        monkeypatch.setattr(kind, "__init__", noted)
    yield
    for instance in made:
        instance.close()


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    return migrated_database(request.param)


@pytest.fixture(params=["sqlite", "postgresql"])
def empty_database(request):
    return new_database(request.param)


@pytest.fixture
def ehr():
    with Ehr() as server:
        yield server


@pytest.fixture
def connected(ehr):
    """A service that may call the stand-in EHR."""
    return Service(as_of=TODAY, fhir_server=[ehr.url], deadline=60)


@pytest.fixture(scope="module")
def chromium():
    with browser() as running:
        yield running


@pytest.fixture(scope="session")
def service():
    """A service with no FHIR server, so that it has only what is prefetched."""
    return Service(as_of=TODAY)
