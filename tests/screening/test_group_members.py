"""A Group's members, from an export of its Patients."""

import tempfile
import threading

import pytest

from cds.auth.ehrs import LinkedEhr
from cds.exports.bulk.group_members import exported_members
from cds.fhir.http import FetchError
from cds.settings import Ehr
from tests.screening import ndjson
from tests.support.ehr import outcome

PATIENTS = ndjson({"resourceType": "Patient", "id": name} for name in ("ann", "bo"))


@pytest.fixture
def members(bulk, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    bulk.answers["1"] = [(200, PATIENTS)]
    ehr = LinkedEhr("main", Ehr(fhir_server=[bulk.ehr.url]))

    def run(stopping=None):
        try:
            server = ehr.server(bulk.ehr.url)
            return exported_members(ehr, server, "g", stopping or threading.Event())
        finally:
            assert (bulk.ehr.seen[-1].method, bulk.ehr.seen[-1].target) == ("DELETE", "/job")
            assert not list((tmp_path / "tmp").iterdir())

    return run


def test_only_patients_are_asked_for(bulk, members):
    bulk.manifest["error"] = [{"url": "/files/2"}]
    bulk.answers["2"] = [(200, ndjson([outcome("information", "informational")]))]
    assert members() == {"ann", "bo"}
    assert bulk.ehr.seen[0].target == "/fhir/Group/g/$export?_type=Patient"


def test_other_types_are_not_downloaded_from_a_server_that_refuses_to_choose(bulk, members):
    bulk.answers["$export"].insert(0, (400, outcome()))
    bulk.manifest["output"].append({"type": "Observation", "url": "/files/2"})
    assert members() == {"ann", "bo"}
    assert not bulk.tokens("/files/2")


def test_an_empty_group(bulk, members):
    bulk.manifest["output"] = []
    assert members() == set()


@pytest.mark.parametrize(
    ("role", "answer"),
    [
        ("error", (200, ndjson([outcome(diagnostics="ann")]))),
        ("outcome", (200, ndjson([outcome("warning", "incomplete")]))),
        ("output", (200, PATIENTS[:-9])),
        ("output", (200, ndjson([{"resourceType": "Patient"}]))),
        ("output", (404, b"")),
        ("output", None),
    ],
)
def test_part_of_a_group_is_never_returned(bulk, members, role, answer):
    bulk.manifest.setdefault(role, []).append({"url": "/files/2"})
    bulk.answers["2"] = [answer or (307, b"", {"Location": f"{bulk.host.origin}/ann"})]
    with pytest.raises(FetchError) as caught:
        members()
    assert "ann" not in str(caught.value)
    assert "://" not in str(caught.value)


@pytest.mark.parametrize("hangs", [False, True])
def test_a_stop_ends_the_wait_and_cancels_the_job(bulk, members, hangs):
    stopping = threading.Event()

    def answer(seen):
        if (seen.method, seen.target) != ("GET", "/job"):
            return bulk.answer(seen)
        stopping.set()
        return bulk.ehr.hang if hangs else (202, b"", {"Retry-After": "600"})

    bulk.ehr.intercept = answer
    with pytest.raises(FetchError, match="stopped"):
        members(stopping)
