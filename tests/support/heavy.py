"""Documents that decode to far more than their size, and the peak memory of reading them."""

import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil

from tests.support.hooks import demo
from tests.support.processes import CDS

STORY = demo("lymphoma-high")
_SUBJECT = f'"subject":{{"reference":"Patient/{STORY.id}"}}'
_ALBUMIN = '"code":{"coding":[{"system":"http://loinc.org","code":"1751-7"}]}'
_RESULT = f'"resourceType":"Observation","status":"final",{_SUBJECT},{_ALBUMIN}'
_DATED = f'{_RESULT},"effectiveDateTime":"{STORY.day_zero}"'
_LDH = _DATED.replace("1751-7", "14804-9")
_CONDITION = f'"resourceType":"Condition",{_SUBJECT}'
_WORDS = "ab " * 300_000


def _items(item, count):
    if "#" not in item:
        return (f"{item}," * count)[:-1]
    return ",".join(item.replace("#", str(n)) for n in range(count))


def _inside(head, item, tail="]"):
    return lambda count: f'{{"resource":{{"id":"x",{head}{_items(item, count)}{tail}}}}}'


def _entries(fields):
    return lambda count: _items(f'{{"resource":{{"id":"x#",{fields}}}}}', count)


# For each: the resource type, and what makes a Bundle's entries with so many repeats.
SHAPES = {
    "empty components": ("Observation", _inside(f'{_DATED},"component":[', "{}")),
    "coded components": ("Observation", _inside(f'{_DATED},"component":[', f"{{{_ALBUMIN}}}")),
    "empty ranges": (
        "Observation",
        _inside(f'{_LDH},"valueQuantity":{{"value":400,"unit":"U/L"}},"referenceRange":[', "{}"),
    ),
    "empty contained": ("Observation", _inside(f'{_DATED},"contained":[', "{}")),
    "contained results": (
        "Observation",
        _inside(f'{_DATED},"contained":[', f'{{"resourceType":"Observation",{_ALBUMIN}}}'),
    ),
    "numbers as contained": ("Observation", _inside(f'{_DATED},"contained":[', "0")),
    "empty codings": ("Condition", _inside(f'{_CONDITION},"code":{{"coding":[', "{}", "]}")),
    "short strings": (
        "Observation",
        _inside(f'{_RESULT},"effectiveTiming":{{"event":[', '"ab"', "]}"),
    ),
    "a malformed field": ("Condition", _inside(f'{_CONDITION},"code":[', '{"a":0}')),
    "many fields": ("Condition", _inside(f'{_CONDITION},"code":0,', '"k#":0', "")),
    "one string": (
        "Condition",
        lambda count: _inside(f'{_CONDITION},"code":{{"text":"', "ab ", '"}')(1).replace(
            "ab ", "ab " * count
        ),
    ),
    "long strings": ("Condition", _entries(f'{_CONDITION},"code":{{"text":"{_WORDS}"}}')),
    "long wide strings": ("Observation", _entries(f'{_DATED},"valueString":"\U0001f600{_WORDS}"')),
    "tiny results": ("Observation", _entries(_DATED)),
    "empty entries": ("Condition", lambda count: _items("{}", count)),
    "issues": (
        "Condition",
        _inside('"resourceType":"OperationOutcome","issue":[', '{"code":"timeout"}'),
    ),
}


def heavy_bundle(shape, count, with_story=False):
    """A searchset, or with the demo patient's own resources a whole record."""
    own = [json.dumps({"resource": resource}) for resource in STORY.resources if with_story]
    entries = ",".join([*own, SHAPES[shape][1](count)])
    return f'{{"resourceType":"Bundle","entry":[{entries}]}}'.encode()


def worker_peak(service):
    """The most megabytes that any process of a running `cds serve` has had resident."""
    processes = psutil.Process(service.process.pid).children(recursive=True)
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in processes)
    return max(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses) * 1024 / 1e6


# A child starts with its parent's peak, so a small process stands between.
_MEASURE = """
import resource, subprocess, sys
resource.setrlimit(resource.RLIMIT_DATA, (2_000_000_000,) * 2)
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, used.ru_maxrss, used.ru_utime + used.ru_stime)
"""


def measured(*arguments):
    """Runs `cds`. Its `peak` is the megabytes of its largest process."""
    command = [sys.executable, "-c", _MEASURE, CDS, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    status, kilobytes, seconds = map(float, done.stdout.split())
    return SimpleNamespace(
        status=int(status), stderr=done.stderr, peak=kilobytes * 1024 / 1e6, cpu=seconds
    )
