"""Tells what each file is, and reads a plan from an Eclipse export or from DICOM."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from cds.core.errors import UserError
from cds.core.markdown import listed
from cds.dosimetry import eclipse
from cds.dosimetry.plan_files import PlanFile, is_dicom
from cds.dosimetry.plan_owner import common_patient
from cds.dosimetry.treatment_plan import (
    PlanError,
    PlanPatient,
    TreatmentPlan,
    Wanted,
    every_structure,
)
from cds.models.phrases import quote

if TYPE_CHECKING:
    from cds.dosimetry.dicom_files import DicomFile

_NO_EXTRA = "reading DICOM needs the extra `dicom`. In a clone: pip install '.[dicom]'"
_OTHER_FORMATS = {
    b"PK\x03\x04": "it is a zip archive or a workbook. Give the plan's own files, unzipped",
    b"\xff\xfe": "it is UTF-16 text. Save it as UTF-8",
    b"\xfe\xff": "it is UTF-16 text. Save it as UTF-8",
}


class NotAPlanFile(PlanError):
    """A file is in neither format, as a report that lies beside a plan would be."""


class Identified(NamedTuple):
    file: PlanFile
    patient: PlanPatient
    dicom: "DicomFile | None" = None
    """It is None for an Eclipse export."""

    @property
    def is_needed(self) -> bool:
        """A plan's figures do not need its images."""
        return self.dicom is None or self.dicom.modality in ("RTSTRUCT", "RTDOSE", "RTPLAN")


def identify(file: PlanFile) -> Identified:
    """Reads only the start of the file."""
    if not (head := file.head()):
        raise file.error("the file is empty")
    if is_dicom(head):
        if not (find_spec("pydicom") and find_spec("numpy")):
            raise UserError(f"{file.name}: {_NO_EXTRA}")
        from cds.dosimetry import dicom_files

        dicom = dicom_files.identify(file, head)
        return Identified(file, dicom.patient, dicom)
    for start, cause in _OTHER_FORMATS.items():
        if head.startswith(start):
            raise file.error(cause)
    if not eclipse.is_export(head):
        raise NotAPlanFile(f"{file.name}: it is neither an Eclipse DVH export nor DICOM")
    return Identified(file, eclipse.export_patient(file, head))


def read_plans(
    files: Sequence[Identified], wanted: Wanted = every_structure
) -> list[TreatmentPlan]:
    """Returns one plan, unless the file is an Eclipse comparison of several.

    Structures that are not `wanted` may be left out, to save measuring them. Call this inside
    `one_allowance`, so that the files count together against the limit on memory.
    """
    export = next((each for each in files if each.dicom is None), None)
    if export is None:
        from cds.dosimetry.dicom_plan import read_dicom_plan

        return [read_dicom_plan([each.dicom for each in files if each.dicom], wanted)]
    if other := next((each for each in files if each is not export), None):
        common_patient([(each.file, each.patient) for each in files])
        raise PlanError(
            f"{export.file.name} and {other.file.name}: an Eclipse export is a whole plan, so give "
            "it alone"
        )
    return eclipse.read_export(export.file)


def plans_named(plans: list[TreatmentPlan], name: str | None, place: str) -> list[TreatmentPlan]:
    """Returns the plan with this name, in any case, or all of them if there is no name."""
    found = [plan for plan in plans if name is None or plan.name.casefold() == name.casefold()]
    if not found:
        raise PlanError(f"{place}: no plan is named {name!r}. It has {plan_names(plans)}")
    return found


def plan_names(plans: list[TreatmentPlan]) -> str:
    return listed([repr(quote(plan.name)) if plan.name else "one with no name" for plan in plans])
