"""A real Chromium, found on PATH and driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import node_packages

PHONE = {"width": 360, "height": 740}
_QUIET = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip


@contextmanager
def browser():
    """A Playwright `Browser` that blocks third-party cookies."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if program is None:
        assert not os.environ.get("CI"), "CI needs Chromium"
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        arguments = [*_QUIET, "--test-third-party-cookie-phaseout"]
        chromium = playwright.chromium.launch(executable_path=program, args=arguments)
        try:
            yield chromium
        finally:
            chromium.close()


def serious_violations(page):
    """What axe-core finds serious or critical in a page and its frames, as lines of text."""
    script = (node_packages("axe") / "node_modules/axe-core/axe.min.js").read_text()
    found = []
    for frame in page.frames:
        frame.evaluate(script)
        for violation in frame.evaluate("axe.run({iframes: false})")["violations"]:
            if violation["impact"] in ("serious", "critical"):
                found += [f"{violation['id']}: {node['html']}" for node in violation["nodes"]]
    return found


def scrolls_sideways(page):
    return any(f.evaluate("document.documentElement.scrollWidth > innerWidth") for f in page.frames)
