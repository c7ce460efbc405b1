"""Each kind of study report, in Chromium: on a phone, on a tablet and on paper."""

import base64
import re

import pytest
from click.testing import CliRunner

from cds.cli import main
from tests.study.fit import simulated
from tests.support.browser import PHONE, scrolls_sideways, serious_violations

LAYOUTS = [
    ("screen", PHONE),
    ("screen", {"width": 768, "height": 1024}),
    ("screen", {"width": 1024, "height": 768}),
    ("print", {"width": 688, "height": 1000}),  # A4, less its margins.
]
LEAST_PIXELS = {"screen": 11, "print": 9}
# Only the lymphoma cohort has follow-up time.
REPORTS = {
    "a ridge fit": ("fit", "ebv-reactivation", simulated.ebv(300)),
    "an elastic net": ("fit", "rt-lymphopenia", simulated.lymphopenia(200)),
    "a staged fit": ("fit", "ebola-mortality", simulated.ebola(250)),
    "a clustering": ("fit", "mcl-emipi", simulated.lymphoma(300)),
    "a validation with follow-up": ("validate", "mcl-emipi", simulated.lymphoma(100)),
    "a validation without": ("validate", "ebola-mortality", simulated.ebola(100)),
}


@pytest.fixture
def page(chromium):
    with chromium.new_context() as context:
        yield context.new_page()


def smallest_letters(page):
    """In pixels on the page, in any plot. Matplotlib scales a letter of 100 points to its size."""
    sizes = []
    for url, width in page.evaluate("[...document.images].map(i => [i.currentSrc, i.width])"):
        drawing = base64.b64decode(url.partition(",")[2]).decode()
        zoom = width / float(re.search(r'viewBox="0 0 ([\d.]+)', drawing)[1])
        sizes += [100 * float(scale) * zoom for scale in re.findall(r"scale\(([\d.]+) -", drawing)]
    return min(sizes)


@pytest.mark.parametrize("kind", REPORTS)
def test_a_report_fits_and_is_legible_on_a_phone_a_tablet_and_paper(page, tmp_path, kind):
    command, model, cohort = REPORTS[kind]
    quick = simulated.QUICK if command == "fit" else ()
    inputs, outcomes = simulated.save(tmp_path, cohort)
    arguments = [command, model, inputs, "--outcomes", outcomes, "--out", tmp_path, *quick]
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    for media, size in LAYOUTS:
        page.emulate_media(media=media)
        page.set_viewport_size(size)
        page.goto((tmp_path / "report.html").as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert not scrolls_sideways(page), size
        assert smallest_letters(page) >= LEAST_PIXELS[media], size
        if size is PHONE:
            assert serious_violations(page) == []
