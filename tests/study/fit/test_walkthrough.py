"""The walkthrough in the manual runs as it is printed, and prints what the page says."""

import re
import shlex
import sys

from markdown_it import MarkdownIt

from tests.demo.clinician import Clinician
from tests.support import ROOT
from tests.support.processes import CDS, cds, running

PROGRAMS = {"cds": CDS, "python": sys.executable}
NUMBER = re.compile(r"\d+\.\d+")


def blocks(kind):
    """The lines of the walkthrough's commands, which are indented, or of its fenced output."""
    section = (ROOT / "docs/fitting.md").read_text().split("\n## A walkthrough")[1]
    tokens = MarkdownIt().parse(section.split("\n## ")[0])
    return [line for token in tokens if token.type == kind for line in token.content.splitlines()]


def is_alike(promised, printed):
    """Other versions of the libraries may move a figure in its last digit."""
    pairs = zip(NUMBER.findall(promised), NUMBER.findall(printed), strict=False)
    is_close = all(abs(float(one) - float(other)) < 0.015 for one, other in pairs)
    return is_close and NUMBER.sub("#", promised) == NUMBER.sub("#", printed)


def test_a_stranger_can_fit_check_and_serve_a_model(tmp_path):
    install, *commands, demo = (shlex.split(line, comments=True) for line in blocks("code_block"))
    assert install == ["pip", "install", ".[study]"]
    printed = []
    for program, *arguments in commands:
        done = cds(*arguments, program=PROGRAMS[program], cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        printed += done.stdout.splitlines()
    for promised in blocks("fence"):
        assert any(is_alike(promised, line) for line in printed), (promised, printed)
    assert "Nomogram" in (tmp_path / "fitted/report.html").read_text()

    with running(*demo[1:], program=PROGRAMS[demo[0]], cwd=tmp_path) as sandbox:
        doctor = Clinician(sandbox.url)
        with doctor.http:
            assert "(local fit)" in doctor.chart("radiotherapy-high").texts("article")[0]
