"""Reads the text file in which Varian's Eclipse exports dose-volume histograms (DVHs).

It has a header about the patient, a block for each plan, and then a block for each structure in
each plan. Every block is lines of `Key [unit]: value`. The figures are taken from those lines, as
Eclipse worked them out, and the histogram below each structure is not read.
"""

import re
from codecs import BOM_UTF8
from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from cds.dosimetry.plan_files import PlanFile
from cds.dosimetry.treatment_plan import (
    MOST_STRUCTURES,
    PlanPatient,
    Structure,
    TreatmentPlan,
)
from cds.models.phrases import quote

_DOSE_UNIT = re.compile(rb"\[(c?Gy|%)\] *:", re.IGNORECASE)
_NUMBER = re.compile(r"\d{1,9}(?:([.,])\d{1,20})?")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_NO_NUMBER = ("", "n/a", "-", "not defined", "nan")
_GRAYS = {"gy": Decimal(1), "cgy": Decimal("0.01")}
# The `³` of `cm³` turns into other characters when the file is saved in another code page.
_CUBIC_CENTIMETRES = re.compile(r"cc|ml|cm\^?3|cm[^\x00-\x7f]{1,3}|cm\?{0,2}")
_ISODOSE = "% for dose (%)"
_PLAN_KEYS = ("plan", "plan sum", "uncertainty plan")
_READ_KEYS = (
    *_PLAN_KEYS, "structure", "course", "patient name", "patient id", "prescribed dose",
    "total dose", _ISODOSE, "plan status", "volume", "dose cover.", "max dose",
)  # fmt: skip
_KEY = "|".join(map(re.escape, _READ_KEYS)).encode()
# Starting at a line break, and not at `^`, lets the search skip through the histograms.
_LINE = re.compile(
    rb"\n[ \t]{0,40}+(%b)[ \t]*+(?:\[([^\]\n]{0,20})\][ \t]*+)?:(.{0,1000})" % _KEY, re.IGNORECASE
)
_MOST_LINES = MOST_STRUCTURES * len(_READ_KEYS)
_UNKNOWN_LANGUAGE = (
    "its headers are in an unknown language, or it is cut short: no 'Structure' has a 'Volume' and "
    "a 'Max Dose'. Export it again, with Eclipse set to English"
)


class _Line(NamedTuple):
    key: str
    unit: str
    value: str


@dataclass(slots=True)
class _Block:
    """The lines from one that names a plan or a structure, up to the next such line."""

    name: str
    lines: dict[str, _Line] = field(default_factory=dict)

    def text(self, *keys: str) -> str:
        return next((self.lines[key].value for key in keys if key in self.lines), "")


def is_export(head: bytes) -> bool:
    """Units are the same in every language, so this knows an export that it cannot read."""
    return bool(_DOSE_UNIT.search(head))


def export_patient(file: PlanFile, head: bytes) -> PlanPatient:
    return _Export(file, head).patient


def read_export(file: PlanFile) -> list[TreatmentPlan]:
    """A comparison has several plans. A plan sum is one plan."""
    content = file.whole()
    file.reserve(len(content) // 2)  # Its line endings are changed in a copy.
    return _Export(file, content).plans()


def _text(content: bytes) -> str:
    """Eclipse writes UTF-8, and its older versions wrote Latin-1."""
    try:
        return content.decode("utf-8")
    except UnicodeDecodeError:
        return content.decode("latin-1")


class _Export:
    def __init__(self, file: PlanFile, content: bytes) -> None:
        self._file = file
        self._header = _Block("")
        self._plans: list[_Block] = []
        self._structures: list[_Block] = []
        self._decimal_marks: set[str] = set()
        """Those in numbers that can be read in only one way."""
        self._split(b"\n" + content.removeprefix(BOM_UTF8).replace(b"\r", b"\n"))
        if not any({"volume", "max dose"} <= block.lines.keys() for block in self._structures):
            raise file.error(_UNKNOWN_LANGUAGE)

    def _split(self, text: bytes) -> None:
        block = self._header
        for count, match in enumerate(_LINE.finditer(text)):
            key, unit, value = (_text(part).strip() for part in match.groups(b""))
            line = _Line(key := key.lower(), unit.lower(), value)
            if match.end() == len(text) and key in ("volume", "max dose"):
                break  # The line has no end, so its number may have lost digits.
            if key == "structure":
                self._structures.append(block := _Block(line.value))
            elif key in _PLAN_KEYS and not self._structures:
                self._plans.append(block := _Block(line.value))
            elif key == "patient id" and block is not self._header:
                raise self._file.error("it holds more than one export; give each its own file")
            if len(self._structures) + len(self._plans) > MOST_STRUCTURES or count > _MOST_LINES:
                raise self._file.error(f"it has more than {MOST_STRUCTURES:,} structures")
            block.lines.setdefault(key, line)
            if (number := _NUMBER.fullmatch(value)) and not _MAYBE_THOUSANDS.fullmatch(value):
                self._decimal_marks.update(number[1] or "")

    @property
    def patient(self) -> PlanPatient:
        """The name may be followed by ids in brackets, as in `Doe, Jane (1111)`."""
        name = self._header.text("patient name").partition("(")[0].strip(" ,")
        return PlanPatient(self._header.text("patient id"), name)

    def plans(self) -> list[TreatmentPlan]:
        last = self._structures[-1]
        is_point = "volume" in last.lines and not self._volume(last)
        if "max dose" not in last.lines and not is_point:
            raise self._file.error(f"it is cut short, in the structure {quote(last.name)}")
        by_plan: dict[tuple[str, str], list[_Block]] = defaultdict(list)
        for block in self._structures:
            by_plan[block.text(*_PLAN_KEYS), block.text("course")].append(block)
        names = [name for name, _ in by_plan]
        plans = []
        for (name, course), blocks in by_plan.items():
            heading = self._heading(name, course)
            title = f"{name} ({course})" if names.count(name) > 1 else name or heading.name
            plans.append(self._plan(title, heading, blocks))
        return plans

    def _heading(self, name: str, course: str) -> _Block:
        """The block at the top about this plan, which has its prescription. It may be empty."""
        named = [plan for plan in self._plans if name in (plan.name, "")]
        found = [plan for plan in named if plan.text("course") in (course, "") or not course]
        return found[0] if len(found) == 1 else _Block(name)

    def _plan(self, name: str, heading: _Block, blocks: list[_Block]) -> TreatmentPlan:
        structures, empty, notes = [], [], []
        for block in blocks:
            if volume := self._volume(block):
                structures.append(self._structure(block, volume, heading))
            else:
                empty.append(block.name)
        if "plan sum" in heading.lines:
            notes.append("It is a plan sum, so each dose is that of all the plans in it.")
        if status := re.match("unapproved|rejected|retired", heading.text("plan status").lower()):
            notes.append(f"Eclipse gives the plan's status as {status[0]}.")
        return TreatmentPlan(name, self.patient, structures, empty, notes)

    def _structure(self, block: _Block, volume: Decimal, heading: _Block) -> Structure:
        dose, cover = self._maximum(block, heading), self._number(block, "dose cover.")
        if dose is None or cover == 0:
            return Structure(block.name, float(volume), None, note="Eclipse gives no dose for it")
        if cover is not None and cover < 100:
            note = f"only {cover}% of it is inside the dose grid"
            return Structure(block.name, float(volume), float(dose), float(dose), note)
        return Structure(block.name, float(volume), float(dose))

    def _volume(self, block: _Block) -> Decimal | None:
        volume = self._number(block, "volume")
        if volume and not _CUBIC_CENTIMETRES.fullmatch(unit := block.lines["volume"].unit):
            raise self._file.error(f"{quote(block.name)}: the volume is in [{unit}], and not cm³")
        return volume

    def _maximum(self, block: _Block, heading: _Block) -> Decimal | None:
        if "max dose" not in block.lines or block.lines["max dose"].unit != "%":
            return self._grays(block, "max dose")
        if (percent := self._number(block, "max dose")) is None:
            return None
        prescribed = self._grays(heading, "prescribed dose") or self._grays(heading, "total dose")
        # The prescription is the dose on this isodose line, which is not always the 100% one.
        isodose = self._number(heading, _ISODOSE) if _ISODOSE in heading.lines else Decimal(100)
        if not (prescribed and isodose):
            plan = f"the plan {quote(heading.name)}" if heading.name else "the plan"
            raise self._file.error(
                f"its doses are relative, in percent, and {plan} has no prescription to turn them "
                "into Gy. Export it again with absolute dose"
            )
        return round(percent * prescribed / isodose, 6)

    def _grays(self, block: _Block, key: str) -> Decimal | None:
        if (dose := self._number(block, key)) is None:
            return None
        if (unit := block.lines[key].unit) not in _GRAYS:
            raise self._file.error(f"{quote(block.name)}: {key} is in [{unit}], and not Gy or cGy")
        return dose * _GRAYS[unit]

    def _number(self, block: _Block, key: str) -> Decimal | None:
        """Eclipse uses the computer's decimal mark, and never groups thousands."""
        text = block.text(key)
        if text.lower() in _NO_NUMBER:
            return None
        place = f"{quote(block.name)}: {key} {quote(text)!r}"
        if not (number := _NUMBER.fullmatch(text)):
            raise self._file.error(f"{place} is not a plain number")
        marks = self._decimal_marks
        if _MAYBE_THOUSANDS.fullmatch(text) and marks and number[1] not in marks:
            raise self._file.error(f"{place} is ambiguous, as the file has both decimal marks")
        return Decimal(text.replace(",", "."))
