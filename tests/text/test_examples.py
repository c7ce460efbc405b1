"""Each line of examples.txt is `input | values | text`, where the text may start `title >> `.

The sentences are invented, and model-labelled. A line with no values is one that must give no
proposal, because it states none or is too unclear to read.
"""

import json
from pathlib import Path

import pytest

from cds.text.mentions import readable_inputs
from tests.text.labels import TERMINOLOGY, labels_found

LINES = Path(__file__).with_name("examples.txt").read_text("utf-8").splitlines()
INPUTS = sorted(readable_inputs(TERMINOLOGY))


def examples(concept):
    for name, values, written in (line.split(" | ", 2) for line in LINES):
        if name == concept:
            title, _, text = written.rpartition(" >> ")
            yield title, text.replace("\\n", "\n").replace("\\t", "\t"), json.loads(values)


@pytest.mark.parametrize("concept", INPUTS)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_each_example_gives_its_values(concept, line_end):
    wrong = [
        (text, found)
        for title, text, values in examples(concept)
        if (found := labels_found(concept, text.replace("\n", line_end), title)) != values
    ]
    assert wrong == []
    assert any(values for _, _, values in examples(concept))
