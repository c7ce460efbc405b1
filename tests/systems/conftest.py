import pytest

pytest.register_assert_rewrite("tests.systems.hospital")

from tests.systems.epic import Epic  # noqa: E402
from tests.systems.hapi import Hapi  # noqa: E402
from tests.systems.hospital import Hospital  # noqa: E402
from tests.systems.openmrs import OpenMrs  # noqa: E402
from tests.systems.oracle import Oracle  # noqa: E402

SYSTEMS = {system.name: system for system in (Epic, Oracle, Hapi, OpenMrs)}


@pytest.fixture(params=SYSTEMS)
def system(request):
    with SYSTEMS[request.param]() as running:
        yield running


@pytest.fixture
def hospital(system, tmp_path):
    return Hospital(system, tmp_path)
