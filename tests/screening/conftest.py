import tempfile

import pytest

from tests.screening.bulk import Bulk
from tests.support.ehr import Ehr


@pytest.fixture
def bulk(ehr, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    tempfile.gettempdir()  # This process keeps its own.
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    with Ehr() as host:
        yield Bulk(ehr, host, tmp_path)
