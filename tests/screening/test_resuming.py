"""An export that was not used is kept for the next run."""

import re
import signal
import subprocess
import threading

import psutil
import pytest

from tests.screening import screen
from tests.screening.bulk import LINES
from tests.support.processes import CDS, survivors


def test_a_failed_download_is_resumed(bulk):
    bulk.answers["1"].insert(0, (500, b""))
    assert "the same command will resume it" in bulk.run(keeps_job=True).stderr
    found = bulk.run()
    assert (found.status, found.rows[0]["tier"], len(bulk.kick_offs())) == (0, "high", 1)
    assert "Resuming the export" in found.stderr


@pytest.mark.parametrize("loss", ["job", "1", "age"])
def test_a_job_that_has_expired_is_replaced(bulk, loss):
    bulk.answers["1"] = [(500, b"")]
    bulk.run(keeps_job=True)
    bulk.answers["1"] = [(200, LINES)]
    if loss == "age":
        (kept,) = bulk.job_files()
        kept.write_text(re.sub(r'"\d{4}-', '"2020-', kept.read_text()))
    else:
        bulk.answers[loss].insert(0, (404, b""))
    found = bulk.run()
    assert (found.status, found.rows[0]["tier"], len(bulk.kick_offs())) == (0, "high", 2)


def test_another_groups_job_is_not_taken(bulk):
    bulk.answers["1"].insert(0, (500, b""))
    bulk.run("--group", "a", keeps_job=True)
    bulk.answers["1"].insert(0, (500, b""))
    screen(bulk.folder, "--fhir-server", bulk.ehr.url, "--group", "b")
    assert [target.split("/")[3] for target in bulk.kick_offs()] == ["a", "b"]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stop_keeps_the_job_and_leaves_no_worker(bulk, stop):
    downloading = threading.Event()
    bulk.answers["1"].insert(0, lambda _: downloading.set() or bulk.ehr.hang(_))
    source = ["--fhir-server", bulk.ehr.url]
    with subprocess.Popen([CDS, "screen", *source, "--out", bulk.folder / "out.csv"]) as process:
        assert downloading.wait(60)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(stop)
    assert workers
    assert not survivors(workers)
    found = screen(bulk.folder, *source)
    assert (found.status, found.rows[0]["tier"], len(bulk.kick_offs())) == (0, "high", 1)
