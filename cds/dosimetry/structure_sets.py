"""Reads the contours in an RT Structure Set, and stacks each structure's into planes."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydicom.dataset import Dataset

from cds.core.limits import TooLarge
from cds.dosimetry.dicom_files import numbers_of, text_of
from cds.dosimetry.polygons import Numbers, Region
from cds.dosimetry.slabs import SAME_PLANE
from cds.dosimetry.treatment_plan import MOST_STRUCTURES

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_MOST_PLANES = 3000
_MOST_CORNERS = 3_000_000
_LONGEST_CONTOUR_BYTES = 4 * 2**20


class Outline(NamedTuple):
    """One structure as it was drawn. Each contour has a row of `x, y, z` for each corner."""

    name: str
    frame_of_reference: str
    contours: list[Numbers]


@dataclass(frozen=True, slots=True)
class Stack:
    """A structure's contours, plane by plane."""

    axes: Numbers
    """The directions of `x` and `y` within the planes, and then the direction across them."""
    planes: Numbers
    """The position of each plane, from the lowest."""
    contours: list[list[Numbers]]

    def region(self, plane: int) -> Region:
        # A contour that is listed twice would otherwise be a hole in itself.
        once = {contour.tobytes(): contour for contour in self.contours[plane]}
        return Region([contour @ self.axes[:2].T for contour in once.values()])


def read_outlines(dataset: Dataset) -> list[Outline]:
    """A point of interest or a line has no closed contour, and so has none here."""
    listed = dataset.StructureSetROISequence
    if len(listed) > MOST_STRUCTURES:
        raise TooLarge(f"it has more than {MOST_STRUCTURES:,} structures")
    contours, count = defaultdict(list), 0
    for drawn in dataset.ROIContourSequence:
        for item in drawn.get("ContourSequence") or ():
            if text_of(item, "ContourGeometricType") in _CLOSED and len(corners := _corners(item)):
                contours[int(drawn.ReferencedROINumber)].append(corners)
                if (count := count + len(corners)) > _MOST_CORNERS:
                    raise TooLarge(f"its contours have more than {_MOST_CORNERS:,} points")
    if len({int(roi.ROINumber) for roi in listed}) < len(listed):
        raise ValueError("two structures have one number")
    return [
        Outline(
            text_of(roi, "ROIName") or f"ROI {roi.ROINumber}",
            text_of(roi, "ReferencedFrameOfReferenceUID"),
            contours[int(roi.ROINumber)],
        )
        for roi in listed
    ]


def _corners(item: Dataset) -> Numbers:
    if getattr(item.get_item("ContourData"), "length", 0) > _LONGEST_CONTOUR_BYTES:
        raise TooLarge("one of its contours is larger than 4 MiB")
    corners = numbers_of(item, "ContourData").reshape(-1, 3)
    if len(corners) < int(item.get("NumberOfContourPoints") or 0):
        raise EOFError
    return corners


def stack_along(contours: list[Numbers], axes: Numbers) -> Stack | None:
    """Returns None unless every contour is flat across the last of the `axes`."""
    heights = np.concatenate(contours) @ axes[2]
    starts = np.cumsum([0, *map(len, contours[:-1])])
    lowest, highest = np.minimum.reduceat(heights, starts), np.maximum.reduceat(heights, starts)
    if (highest - lowest).max() > 2 * SAME_PLANE:
        return None
    middles = (lowest + highest) / 2
    order = middles.argsort()
    groups = np.split(order, np.flatnonzero(np.diff(middles[order]) > SAME_PLANE) + 1)
    if len(groups) > _MOST_PLANES:
        raise TooLarge(f"one of its structures is on more than {_MOST_PLANES:,} planes")
    planes = np.array([middles[group[0]] for group in groups])
    return Stack(axes, planes, [[contours[n] for n in group] for group in groups])


def own_axes(contours: list[Numbers]) -> Numbers:
    """Axes whose last is across the plane of the contour that has the most corners."""
    corners = max(contours, key=len)
    offsets = corners - corners.mean(axis=0)
    return np.linalg.svd(offsets.T @ offsets)[2]
