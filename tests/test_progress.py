"""Long commands show progress on a terminal, and write none anywhere else."""

import os
import pty
import subprocess
import sys
from contextlib import nullcontext
from multiprocessing.connection import wait

import pytest
from click.testing import CliRunner

from cds.cli import main
from cds.study.simulation import simulate
from tests.support.hooks import TODAY, Service, demo

# It prints a line, and then stays at 3 of 4 until its input ends.
WAITING = """
import sys
from cds.exports import progress
progress._SECONDS_BEFORE_A_BAR = 0
with progress.progress_bars(while_printing=True) as show:
    show("Weighing", 3, 4)
    print("the output", flush=True)
    sys.stdin.read()
    print("the rest")
"""


@pytest.fixture
def terminal():
    """Its two ends: the one that a screen would read, and the one that a program writes to."""
    ends = pty.openpty()
    yield ends
    for end in ends:
        os.close(end)


def waiting(**streams):
    command, environment = [sys.executable, "-c", WAITING], os.environ | {"TERM": "xterm"}
    return subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, **streams)


def test_a_bar_is_drawn_on_a_terminal_and_the_output_still_goes_to_its_file(terminal, tmp_path):
    (screen, device), drawn = terminal, b""
    with (tmp_path / "out").open("wb") as out, waiting(stdout=out, stderr=device):
        while b"75%" not in drawn:
            assert wait([screen], timeout=60)
            drawn += os.read(screen, 4096)
    assert b"Weighing" in drawn
    assert (tmp_path / "out").read_text() == "the output\nthe rest\n"


def test_no_bar_is_drawn_over_output_that_may_be_paged(terminal):
    screen, device = terminal
    with waiting(stdout=subprocess.PIPE, stderr=device) as process:
        assert process.stdout.readline() == b"the output\n"
        assert not wait([screen], timeout=0.5)
        assert process.communicate()[0] == b"the rest\n"


STUDY = "rt-lymphopenia simulated-records.ndjson --outcomes simulated-outcomes.csv --out out"


@pytest.mark.parametrize(
    ("line", "steps"),
    [
        ("audit --database sqlite:///store.db", {"Writing"}),
        ("score simulated-records.ndjson", {"Writing"}),
        ("screen simulated-records.ndjson --out out.csv", {"Reading", "Assessing"}),
        ("mappings gaps simulated-records.ndjson", {"Reading", "Looking at every code"}),
        (f"validate {STUDY}", {"Reading", "Assessing"}),
        (f"calibrate {STUDY}", {"Reading", "Assessing"}),
        (f"fit {STUDY} --folds 3 --repeats 1", {"Reading", "Assessing", "Cross-validating"}),
    ],
)
def test_a_command_counts_its_steps_to_their_end(line, steps, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulate(tmp_path, 200, seed=1)
    Service(database=f"sqlite:///{tmp_path}/store.db", as_of=TODAY).cards_for(demo("ebola-high"))
    redirected = CliRunner().invoke(main, line.split())
    assert (redirected.exit_code, redirected.stderr) == (0, "")

    finished = set()

    def note(step, done, total):
        if done == total > 0:
            finished.add(step)

    monkeypatch.setattr(f"cds.cli.{line.split()[0]}.progress_bars", lambda **_: nullcontext(note))
    assert CliRunner().invoke(main, line.split()).stdout == redirected.stdout
    assert finished >= steps
