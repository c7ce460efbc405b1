"""Writes small plans whose volumes and doses can be worked out by hand. Lengths are in mm."""

import io

import numpy as np
import pydicom
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, RTDoseStorage, RTPlanStorage, RTStructureSetStorage

from cds.core.allowance import one_allowance
from cds.dosimetry.plan_files import PlanFile
from cds.dosimetry.plan_reader import identify, read_plans

FRAME, STRUCTURE_SET, PLAN, DOSE = (f"2.25.{n}" for n in range(1, 5))
PATIENT = {"PatientID": "0012345", "PatientName": "Demo^Plan", "PatientBirthDate": "19751201"}
SUPINE = (1, 0, 0, 0, 1, 0)


def item(**values):
    dataset = Dataset()
    for keyword, value in values.items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def encoded(kind, uid, syntax=ExplicitVRLittleEndian, **values):
    usual = {"SOPClassUID": kind, "SOPInstanceUID": uid, "SpecificCharacterSet": "ISO_IR 192"}
    dataset = item(**usual | PATIENT | values)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    pydicom.dcmwrite(stream := io.BytesIO(), dataset, enforce_file_format=True)
    return stream.getvalue()


def square(half, z, x=0, y=0):
    return [(x + a * half, y + b * half, z) for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1))]


def prism(half, planes, x=0, y=0):
    return [square(half, z, x, y) for z in planes]


def structure_set(structures, frame=FRAME, uid=STRUCTURE_SET, **values):
    """`structures` has each one's contours by its name. A contour of one corner is a point."""

    def contour(corners):
        return item(
            ContourGeometricType="POINT" if len(corners) == 1 else "CLOSED_PLANAR",
            NumberOfContourPoints=len(corners),
            ContourData=[f"{x:.4f}" for corner in corners for x in corner],
        )

    listed = [
        item(ROINumber=n, ROIName=name, ReferencedFrameOfReferenceUID=frame)
        for n, name in enumerate(structures, 1)
    ]
    drawn = [
        item(ReferencedROINumber=n, ContourSequence=list(map(contour, contours)) or None)
        for n, contours in enumerate(structures.values(), 1)
    ]
    usual = {"StructureSetROISequence": listed, "ROIContourSequence": drawn[::-1]}
    return encoded(RTStructureSetStorage, uid, Modality="RTSTRUCT", **usual | values)


def slope(x, y, z):
    """It rises differently along each axis, so that mixing up any two gives another maximum."""
    return 50 + 0.1 * x + 0.2 * y + 0.4 * z


def dose(grays=slope, orientation=SUPINE, offsets=range(0, 61, 3), is_absolute=False, **values):
    """A grid that reaches 30 mm each way from the origin, with a different spacing on each axis."""
    along_row, along_column = np.reshape(orientation, (2, 3))
    normal, offsets = np.cross(along_row, along_column), np.array(offsets)
    origin = -30 * (along_row + along_column + normal * np.sign(offsets[-1]))
    frame, row, column = np.meshgrid(offsets, np.arange(25) * 2.5, np.arange(31) * 2, indexing="ij")
    places = (
        origin[n] + frame * normal[n] + row * along_column[n] + column * along_row[n]
        for n in range(3)
    )
    stated = origin[2] + offsets * normal[2] if is_absolute else offsets
    usual = {
        "Modality": "RTDOSE",
        "FrameOfReferenceUID": FRAME,
        "DoseUnits": "GY",
        "DoseType": "PHYSICAL",
        "DoseSummationType": "PLAN",
        "ReferencedRTPlanSequence": [item(ReferencedSOPInstanceUID=PLAN)],
        "ImageOrientationPatient": [f"{x:.8f}" for x in orientation],
        "ImagePositionPatient": [f"{x:.4f}" for x in origin],
        "PixelSpacing": [2.5, 2],
        "GridFrameOffsetVector": [f"{x:.4f}" for x in stated],
        "NumberOfFrames": len(offsets),
        "Rows": 25,
        "Columns": 31,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 32,
        "BitsStored": 32,
        "HighBit": 31,
        "PixelRepresentation": 0,
        "DoseGridScaling": "1e-6",
        "PixelData": np.round(grays(*places) * 1e6).astype("<u4").tobytes(),
    }
    return encoded(RTDoseStorage, DOSE, **usual | values)


def rt_plan(groups=1, **values):
    return encoded(
        RTPlanStorage,
        PLAN,
        Modality="RTPLAN",
        RTPlanLabel="Pelvis",
        FractionGroupSequence=[item(FractionGroupNumber=n + 1) for n in range(groups)],
        ReferencedStructureSetSequence=[item(ReferencedSOPInstanceUID=STRUCTURE_SET)],
        **values,
    )


def pelvis(**patient):
    """The body is 200 x 200 x 30 mm, and the nodes 2 x 10 x 10 x 6. The boost's most is 54.4 Gy."""
    structures = {
        "BODY": prism(100, range(-12, 18, 3)),
        "GTVn": prism(5, (-9, -6)) + prism(5, (3, 6)),
        "PTV_5500": prism(4, (0, 3, 6), x=2),
    }
    return structure_set(structures, **patient), dose(**patient)


PELVIS = {"Body": (24310.5, "57.912"), "GTVn": (12.4, "57.100"), "PTV_5500": (61.0, "57.912")}


def export_header(patient="0012345", name="Demo, Plan"):
    return (
        f"Patient Name         : {name} ({patient})\nPatient ID           : {patient}\n"
        "Comment              : DVHs for one plan\nDate                 : 04.03.2026  09:15:00\n"
        "Type                 : Cumulative Dose Volume Histogram\n\n"
    )


def export_plan(
    name="Pelvis", prescribed="Prescribed dose [Gy]: 55.000", isodose="100.0", key="Plan"
):
    return f"{key}: {name}\nCourse: C1\n{prescribed}\n% for dose (%): {isodose}\n\n"


def export_structures(structures=PELVIS, unit="Gy", plan="Pelvis", cover="100.0"):
    return "".join(
        f"Structure: {name}\nApproval Status: Approved\nPlan: {plan}\nCourse: C1\n"
        f"Volume [cm³]: {volume}\nDose Cover.[%]: {cover}\nMin Dose [{unit}]: 0\n"
        f"Max Dose [{unit}]: {most}\nMean Dose [{unit}]: 1\n\n"
        f"  Dose [Gy]  Ratio of Total Structure Volume [%]\n  0  100\n  1  0\n\n"
        for name, (volume, most) in structures.items()
    )


def export(structures=PELVIS, **patient):
    return export_header(**patient) + export_plan() + export_structures(structures)


def comparison():
    """A plan sum, which has no prescription, beside the first of its plans."""
    undefined = "Total dose [Gy]: not defined", "not defined"
    return (
        export_header()
        + export_plan("Sum", *undefined, key="Plan sum")
        + export_plan()
        + export_structures(PELVIS | {"PTV_5500": (61.0, "66.200")}, plan="Sum")
        + export_structures()
    )


def plans_in(*contents):
    """Reads files that are named `file1`, `file2` and so on."""
    encoded_files = (each.encode() if isinstance(each, str) else each for each in contents)
    files = [
        PlanFile(f"file{n}", lambda content=content: io.BytesIO(content))
        for n, content in enumerate(encoded_files, 1)
    ]
    with one_allowance():
        return read_plans(list(map(identify, files)))


def figures(*contents):
    (plan,) = plans_in(*contents)
    return {each.name: (each.volume_cm3, each.dmax_gy) for each in plan.structures}
