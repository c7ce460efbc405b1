"""Picks the structure set and the dose that make one plan, checks them, and measures it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydicom.dataset import Dataset

from cds.dosimetry.dicom_files import DicomFile, reading, text_of
from cds.dosimetry.dose_grid import DoseGrid, read_grid
from cds.dosimetry.plan_files import PlanFile
from cds.dosimetry.plan_owner import common_patient, difference
from cds.dosimetry.polygons import Numbers
from cds.dosimetry.slabs import slab_limits
from cds.dosimetry.structure_sets import Outline, Stack, own_axes, read_outlines, stack_along
from cds.dosimetry.treatment_plan import PlanError, PlanPatient, Structure, TreatmentPlan, Wanted
from cds.models.phrases import quote

# The values of DoseSummationType, in DICOM PS3.3 C.8.8.3. FRACTION is not one fraction's dose: it
# is that of every fraction in a fraction group, and most plans have only one group.
_WHOLE_DOSES = ("PLAN", "MULTI_PLAN", "PLAN_OVERVIEW", "FRACTION")
_PARTIAL_DOSES = {
    "BEAM": "a single beam's dose",
    "BEAM_SESSION": "a single beam's dose, in a single fraction",
    "CONTROL_POINT": "part of a single beam's dose",
    "FRACTION_SESSION": "a single fraction's dose",
    "BRACHY": "the dose of a brachytherapy application",
    "BRACHY_SESSION": "a single fraction's dose of brachytherapy",
    "RECORD": "the dose of a treatment record",
}
_ONE_GROUP = (
    "The dose is that of one fraction group. It is the whole plan's unless the plan has several; "
    "add the RTPLAN file to have that checked."
)


class _Parsed(NamedTuple):
    file: PlanFile
    patient: PlanPatient
    dataset: Dataset

    def text(self, keyword: str) -> str:
        with reading(self.file):
            return text_of(self.dataset, keyword)

    def refers_to(self, sequence: str, by: str = "ReferencedSOPInstanceUID") -> set[str]:
        with reading(self.file):
            items = self.dataset.get(sequence) or ()
            return {text_of(item, by) for item in items}


def read_dicom_plan(files: Sequence[DicomFile], wanted: Wanted) -> TreatmentPlan:
    """Files that a plan's figures do not need, such as CT images, are passed over."""
    dose = _whole_dose(files)
    plan = _plan_of(dose, files)
    notes = _check_dose(dose, plan)
    used = (plan or dose).refers_to("ReferencedStructureSetSequence")
    structure_set = _structure_set(files, used)
    if used and structure_set.text("SOPInstanceUID") not in used:
        notes.append("The dose was calculated with another structure set, on the same scan.")
    with reading(structure_set.file):
        outlines = read_outlines(structure_set.dataset)
    drawn = [outline for outline in outlines if outline.contours]
    _check_frames(structure_set, drawn, dose)
    patient = common_patient([(each.file, each.patient) for each in files])
    with reading(dose.file):
        grid = read_grid(dose.file, dose.dataset)
    with reading(structure_set.file):
        structures = _measure_all(drawn, grid, wanted)
    empty = [outline.name for outline in outlines if not outline.contours]
    name = plan.text("RTPlanLabel") if plan else ""
    return TreatmentPlan(name, patient, structures, empty, notes)


# Choosing and checking


def _parse(found: DicomFile) -> _Parsed:
    return _Parsed(found.file, found.patient, found.dataset())


def _parsed(files: Sequence[DicomFile], modality: str) -> list[_Parsed]:
    return [_parse(each) for each in files if each.modality == modality]


def _only(found: list[_Parsed], what: str) -> _Parsed:
    """The same object in two files, such as one that is gzipped and one that is not, is one."""
    first, *others = found
    with reading(first.file):
        others = [other for other in others if other.dataset != first.dataset]
    if others:
        names = f"{first.file.name} and {others[0].file.name}"
        raise PlanError(f"{names}: each is {what}. Give one plan's files, or a plan sum's")
    return first


def _lacking(files: Sequence[DicomFile], what: str) -> PlanError:
    others = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
    return PlanError(
        f"{files[0].file.name}{others}: there is no {what}. A DICOM plan needs both its structure "
        "set and its dose"
    )


def _whole_dose(files: Sequence[DicomFile]) -> _Parsed:
    """An export may have each beam's dose beside the plan's, and only the plan's is kept."""
    whole, refusal = [], _lacking(files, "dose (RTDOSE)")
    for each in (each for each in files if each.modality == "RTDOSE"):
        if (kind := each.summation) in _WHOLE_DOSES:
            whole.append(_parse(each))
            continue
        what = _PARTIAL_DOSES.get(kind, "a dose of an unknown kind")
        refusal = each.file.error(
            f"it is {what} (DoseSummationType {quote(kind) or 'is empty'}), and not the whole "
            "plan's. Export the plan's total dose"
        )
    if not whole:
        raise refusal
    return _only(whole, "a whole plan's dose")


def _plan_of(dose: _Parsed, files: Sequence[DicomFile]) -> _Parsed | None:
    """The RT Plan that the dose belongs to, if it is among the files and there is only one."""
    used = dose.refers_to("ReferencedRTPlanSequence")
    plans = _parsed(files, "RTPLAN") if len(used) == 1 else []
    return next((plan for plan in plans if plan.text("SOPInstanceUID") in used), None)


def _structure_set(files: Sequence[DicomFile], used: set[str]) -> _Parsed:
    if not (found := _parsed(files, "RTSTRUCT")):
        raise _lacking(files, "structure set (RTSTRUCT)")
    named = [each for each in found if each.text("SOPInstanceUID") in used]
    return _only(named or found, "a structure set")


def _check_dose(dose: _Parsed, plan: _Parsed | None) -> list[str]:
    """Refuses a dose that is not a whole plan's in Gy. Returns what else to say about it."""
    notes, units = [], dose.text("DoseUnits").upper()
    if units == "RELATIVE":
        raise dose.file.error(
            "its dose is relative, and DICOM gives no prescription that it is relative to. "
            "Export it again with absolute dose"
        )
    if units != "GY":
        raise dose.file.error(f"its DoseUnits are {quote(units) or 'empty'}, and not GY")
    if (kind := dose.text("DoseType").upper()) == "ERROR":
        raise dose.file.error("it is a difference between two doses (DoseType ERROR)")
    if kind == "EFFECTIVE":
        notes.append("The dose is biologically weighted (DoseType EFFECTIVE), and not physical.")
    summation = dose.text("DoseSummationType").upper()
    if summation == "MULTI_PLAN":
        notes.append("The dose is the sum of several plans.")
    if summation == "FRACTION" and plan is None:
        notes.append(_ONE_GROUP)
    elif summation == "FRACTION" and plan:
        with reading(plan.file):
            groups = len(plan.dataset.get("FractionGroupSequence") or ())
        if groups > 1:
            raise dose.file.error(
                f"it is the dose of one of the plan's {groups} fraction groups. Export the plan's "
                "total dose"
            )
    return notes


def _check_frames(structure_set: _Parsed, drawn: list[Outline], dose: _Parsed) -> None:
    """Coordinates can be compared only within one frame of reference.

    A structure set lists its frames, and each structure also names its own.
    """
    own = dose.text("FrameOfReferenceUID")
    listed = structure_set.refers_to("ReferencedFrameOfReferenceSequence", "FrameOfReferenceUID")
    frames = {outline.frame_of_reference for outline in drawn}
    if "" in frames and listed:
        frames = (frames - {""}) | listed
    if not own or "" in frames:
        raise (structure_set if own else dose).file.error("it does not give its frame of reference")
    if frames - {own} or (listed and own not in listed):
        are_two_people = difference(structure_set.patient, dose.patient)
        whose = " and of different patients" if are_two_people else ""
        raise PlanError(
            f"{structure_set.file.name} and {dose.file.name}: they are in different frames of "
            f"reference{whose}, so the structures cannot be placed in the dose. Export both from "
            "the same plan"
        )


# Measuring


class _StackInGrid(NamedTuple):
    stack: Stack
    grid: DoseGrid | None
    """The grid, turned so that its planes are parallel to the stack's. None if they never are."""


def _place(outline: Outline, grid: DoseGrid) -> _StackInGrid | None:
    for _ in range(3):
        if stack := stack_along(outline.contours, grid.axes):
            return _StackInGrid(stack, grid)
        grid = grid.turned()
    stack = stack_along(outline.contours, own_axes(outline.contours))
    return _StackInGrid(stack, None) if stack else None


def _measure_all(drawn: list[Outline], grid: DoseGrid, wanted: Wanted) -> list[Structure]:
    places = [_place(outline, grid) for outline in drawn]
    stacks = [placed.stack for placed in places if placed]
    structures = []
    for outline, placed in zip(drawn, places, strict=True):
        if not wanted(outline.name):
            continue
        if placed is None:
            note = "its contours are not on parallel planes"
            structures.append(Structure(outline.name, None, None, note=note))
            continue
        parallel = (s.planes for s in stacks if np.array_equal(s.axes, placed.stack.axes))
        structures.append(_measure(outline.name, placed, max(parallel, key=len)))
    return structures


def _measure(name: str, placed: _StackInGrid, scan: Numbers) -> Structure:
    stack, grid = placed
    limits = slab_limits(stack.planes, scan)
    if limits is None:
        return Structure(name, None, None, note="nothing shows how thick its slices are")
    volume, doses, is_covered = 0.0, [], True
    for plane, (low, high) in enumerate(limits):
        region = stack.region(plane)
        volume += region.area() * (high - low) / 1000
        if grid:
            doses.append(grid.maximum(region, low, high))
            places = *region.corners.T, stack.planes[plane : plane + 1]
            is_covered &= all(grid.covers(axis, each).all() for axis, each in enumerate(places))
    volume = _rounded(volume)
    most = max((_rounded(dose) for dose in doses if dose is not None), default=None)
    if grid is None:
        return Structure(name, volume, None, note="its planes are tilted against the dose grid's")
    if most is None:
        return Structure(name, volume, None, note="it is outside the dose grid")
    if not is_covered:
        return Structure(name, volume, None, most, "part of it is outside the dose grid")
    return Structure(name, volume, most)


def _rounded(figure: float) -> float:
    """At most six digits and three decimals, which is about what a planning system shows."""
    return round(float(f"{figure:.6g}"), 3)
