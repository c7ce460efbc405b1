"""Runs a command to its end, and says what it took."""

import os
import subprocess
import time
from contextlib import suppress
from tempfile import TemporaryFile
from threading import Thread
from typing import NamedTuple

import psutil


class Run(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    """The peak sum of all its processes' resident sets, sampled every 0.1 s."""


def measure(command, environment=None, output=subprocess.DEVNULL):
    before, start, peak = os.times(), time.perf_counter(), 0
    with TemporaryFile() as errors:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=errors, env=environment
        )
        watched = psutil.Process(process.pid)
        # `Popen.wait` with a timeout polls, and would see the end up to 50 ms late.
        waiter = Thread(target=process.wait)
        waiter.start()
        while waiter.is_alive():
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in [watched, *watched.children()]))
            waiter.join(0.1)
        wall = time.perf_counter() - start
        errors.seek(0)
        assert process.returncode == 0, errors.read().decode()
    return Run(wall, sum(os.times()[2:4]) - sum(before[2:4]), peak / 1e6)
