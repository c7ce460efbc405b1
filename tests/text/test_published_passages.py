"""The patterns are measured on passages of case reports and of scanned pathology reports."""

import json

import pytest

from tests.support import shared
from tests.text.labels import labels_found

PASSAGES = [
    json.loads(line)
    for line in shared("data", "passages", "passages.jsonl").read_text("utf-8").splitlines()
]


def is_exactly_right(passage):
    found = labels_found(passage["input"], passage["text"])
    return len(found) == len(passage["values"]) and all(v in passage["values"] for v in found)


@pytest.mark.parametrize(("is_ki67", "share"), [(True, 0.9), (False, 0.8)])
def test_most_passages_are_read_exactly(is_ki67, share):
    results = [is_exactly_right(p) for p in PASSAGES if (p["input"] == "ki67") == is_ki67]
    print(f"{sum(results)} of {len(results)} are exactly right")
    assert sum(results) / len(results) >= share
