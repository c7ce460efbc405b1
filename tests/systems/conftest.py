import pytest

from tests.systems.epic import Epic
from tests.systems.hapi import Hapi
from tests.systems.hospital import Hospital
from tests.systems.openmrs import OpenMrs
from tests.systems.oracle import Oracle

SYSTEMS = {system.name: system for system in (Epic, Oracle, Hapi, OpenMrs)}


@pytest.fixture(params=SYSTEMS)
def system(request):
    with SYSTEMS[request.param]() as running:
        yield running


@pytest.fixture
def hospital(system, tmp_path):
    return Hospital(system, tmp_path)
