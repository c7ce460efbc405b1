"""Gives a thickness to each plane on which a structure is outlined, which DICOM does not state.

A plane stands for a *slab* that reaches halfway to the next slice on each side, so a structure has
an *end cap* of half a slice beyond its first and last contours. Where it skips slices, as between
two lymph nodes, each part gets its own end caps and the space between them is not filled.
"""

import numpy as np

from cds.dosimetry.polygons import Numbers

SAME_PLANE = 0.05
"""In mm, as every length is. Systems round the position of a slice in different ways."""
_THICKEST_SLICE = 10 + SAME_PLANE
_SKIP = 1.9
"""A step that is this many times the steps beside it has skipped a slice."""


def slab_limits(planes: Numbers, scan: Numbers) -> Numbers | None:
    """Returns where each plane's slab starts and ends, or None if nothing shows a thickness.

    `scan` stands for the scan's slices: it is the planes of the structure that has the most.
    """
    nearest = np.abs(planes[:, None] - scan).argmin(axis=1)
    is_on_scan = np.abs(scan[nearest] - planes).max() <= SAME_PLANE
    has_steps = (np.diff(planes) <= _THICKEST_SLICE).any()
    # With no two planes on adjacent slices, it was outlined on a coarser scan or on every other.
    if has_steps and not (is_on_scan and (np.diff(nearest) == 1).any()):
        reach = _reach(planes)
    else:
        reach = None if (of_scan := _reach(scan)) is None else of_scan[nearest]
    return None if reach is None else planes[:, None] + reach


def _reach(planes: Numbers) -> Numbers | None:
    """How far each slab reaches down, as a negative number, and up."""
    steps = np.diff(planes)
    steps[steps > _THICKEST_SLICE] = np.nan
    if np.isnan(steps).all():
        return None
    padded = np.pad(steps, 1, constant_values=np.nan)
    steps[steps > _SKIP * np.fmax(padded[:-2], padded[2:])] = np.nan
    padded = np.pad(steps, 1, constant_values=np.nan)
    sides = np.column_stack([padded[:-1], padded[1:]])
    # An end cap mirrors the other side, and a plane that is alone takes the usual step.
    sides = np.where(np.isnan(sides), sides[:, ::-1], sides)
    reach: Numbers = np.nan_to_num(sides, nan=float(np.nanmedian(steps))) * (-0.5, 0.5)
    return reach
