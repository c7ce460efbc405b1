"""Runs the real `cds` command, and the independent FHIR server."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from types import SimpleNamespace

import psutil
import pytest
import requests

from tests.support import ROOT

CDS = Path(sys.executable).with_name("cds")


def cds(*arguments, env=None, program=CDS, cwd=None):
    command = [program, *map(str, arguments)]
    environment = os.environ | (env or {})
    return subprocess.run(
        command, capture_output=True, text=True, env=environment, cwd=cwd, timeout=120
    )


def free_port():
    """A port that a parallel test will not be given before a server has had time to take it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
        # The side that closes first stays in TIME_WAIT. For that minute the system hands the
        # port to nobody, but a server may still ask for it by number.
        with socket.create_connection(address):
            probe.accept()[0].close()
    return address[1]


@contextmanager
def running(*arguments, port=None, env=None, program=CDS, cwd=None):
    """`cds serve` or `cds demo`, once it answers."""
    port = port or free_port()
    command = [program, *map(str, arguments), "--port", str(port)]
    with TemporaryFile("a+") as log:
        process = subprocess.Popen(
            command,
            stdout=log,
            stderr=log,
            env=os.environ | (env or {}),
            cwd=cwd,
            start_new_session=True,
        )

        def output():
            log.seek(0)
            return log.read()

        service = SimpleNamespace(url=f"http://127.0.0.1:{port}", process=process, output=output)
        service.kill = lambda: os.killpg(process.pid, signal.SIGKILL)
        try:
            wait_until_up(service.url, process, output)
            yield service
        finally:
            process.terminate()
            process.wait(30)


def wait_until_up(url, process, output=str):
    for _ in range(600):
        assert process.poll() is None, output()
        try:
            return requests.get(f"{url}/healthz", timeout=30).raise_for_status()
        except requests.ConnectionError:
            time.sleep(0.05)
    raise TimeoutError(output())


def node_packages(name):
    """The folder of that name under tests, once what its package.json lists is installed."""
    if not shutil.which("npm"):
        assert not os.environ.get("CI"), "CI needs Node"
        pytest.skip(f"needs Node 20 or later, for {name}")
    folder = ROOT / "tests" / name
    with (folder / "package.json").open() as manifest:
        fcntl.flock(manifest, fcntl.LOCK_EX)  # A parallel test may be installing.
        if not (folder / "node_modules").exists():
            install = ["npm", "install", "--no-package-lock", "--no-audit", "--no-fund"]
            subprocess.run(install, cwd=folder, check=True, capture_output=True)
    return folder


@contextmanager
def medplum():
    folder = node_packages("medplum")
    command = ["node", "--experimental-websocket", "--no-warnings", "server.js"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


def survivors(processes, seconds=20):
    """Those of these psutil processes that do not end in time, which are then killed."""

    def is_running(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    ends = time.monotonic() + seconds
    while (left := list(filter(is_running, processes))) and time.monotonic() < ends:
        time.sleep(0.05)
    for process in left:
        process.kill()
    return left
