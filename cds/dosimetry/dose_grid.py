"""An RT Dose's grid, and the most dose that it gives to a slab of a structure.

Between the grid's nodes the dose is interpolated linearly along each axis. Such a dose has no peak
inside a cell, so within a slab it is greatest on a face or a plane of nodes, and there at a node or
on the border. Only those places are looked at.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset
from pydicom.pixels.utils import get_expected_length

from cds.dosimetry.dicom_files import numbers_of
from cds.dosimetry.plan_files import PlanFile
from cds.dosimetry.polygons import Numbers, Region
from cds.dosimetry.slabs import SAME_PLANE

_MOST_NODES = 2**25
_SAMPLES_PER_CELL = 4
_SQUARE = 1e-3


class Between(NamedTuple):
    """Where positions lie along an axis: the node before each, and the share of the next one."""

    node: NDArray[np.intp]
    share: Numbers


def _between(nodes: Numbers, positions: Numbers) -> Between:
    """A position beyond the last node takes that node's dose."""
    place = np.interp(positions, nodes, np.arange(len(nodes)))
    node = np.minimum(place.astype(np.intp), len(nodes) - 2)
    return Between(node, place - node)


@dataclass(frozen=True, slots=True)
class DoseGrid:
    axes: Numbers
    """The directions of its `x`, `y` and `z` in the patient."""
    nodes: tuple[Numbers, ...]
    """Along each of those, the nodes' positions in ascending order."""
    values: NDArray[Any]
    """By `z`, `y` and `x`, as they are stored."""
    grays_per_value: float

    def turned(self) -> "DoseGrid":
        """The same grid with its `x` as `z`, for contours that were drawn across that axis."""
        x, y, z = self.nodes
        axes, values = np.roll(self.axes, -1, axis=0), self.values.transpose(2, 0, 1)
        return DoseGrid(axes, (y, z, x), values, self.grays_per_value)

    def covers(self, axis: int, positions: Numbers) -> NDArray[np.bool_]:
        """A node stands for a voxel, which reaches half a step beyond it."""
        nodes = self.nodes[axis]
        low, high = 1.5 * nodes[0] - 0.5 * nodes[1], 1.5 * nodes[-1] - 0.5 * nodes[-2]
        covered: NDArray[np.bool_] = abs(positions - (low + high) / 2) <= (
            (high - low) / 2 + SAME_PLANE
        )
        return covered

    def maximum(self, region: Region, low: float, high: float) -> float | None:
        """The most Gy in the slab from `low` to `high`, or None if none of it is in the grid."""
        xs, ys, zs = self.nodes
        levels = np.concatenate([[low, high], zs[(zs > low) & (zs < high)]])
        levels = levels[self.covers(2, levels)]
        border = region.border(min(np.diff(xs).mean(), np.diff(ys).mean()) / _SAMPLES_PER_CELL)
        border = border[self.covers(0, border[:, 0]) & self.covers(1, border[:, 1])]
        columns, rows = (
            slice(*np.searchsorted(nodes, (corners.min(), corners.max())))
            for nodes, corners in zip((xs, ys), region.corners.T, strict=True)
        )
        inside = region.holds(xs[columns], ys[rows])
        if not len(levels) or not (len(border) or inside.any()):
            return None
        z = _between(zs, levels)
        frames = self.values[z.node.min() : z.node.max() + 2]
        at_border = _bilinear(frames, _between(xs, border[:, 0]), _between(ys, border[:, 1]))
        samples = np.hstack([frames[:, rows, columns][:, inside], at_border])
        below, share = z.node - z.node.min(), z.share[:, None]
        doses = samples[below] * (1 - share) + samples[below + 1] * share
        return float(doses.max()) * self.grays_per_value


def _bilinear(frames: NDArray[Any], x: Between, y: Between) -> Numbers:
    """Each frame's value at each point."""

    def along(row: NDArray[np.intp]) -> Numbers:
        left, right = frames[:, row, x.node], frames[:, row, x.node + 1]
        values: Numbers = left * (1 - x.share) + right * x.share
        return values

    return along(y.node) * (1 - y.share) + along(y.node + 1) * y.share


def read_grid(file: PlanFile, dataset: Dataset) -> DoseGrid:
    shape = [int(dataset.get(key) or 1) for key in ("NumberOfFrames", "Rows", "Columns")]
    if "PixelData" not in dataset or min(shape) < 2:
        raise file.error("it has no dose in three dimensions. Export the plan's dose grid")
    if shape[0] * shape[1] * shape[2] > _MOST_NODES:
        raise file.error(f"its dose grid has more than {_MOST_NODES:,} points")
    along_row, along_column = numbers_of(dataset, "ImageOrientationPatient").reshape(2, 3)
    axes = np.array([along_row, along_column, np.cross(along_row, along_column)])
    origin = numbers_of(dataset, "ImagePositionPatient")
    between_rows, between_columns = numbers_of(dataset, "PixelSpacing")
    (scaling,) = numbers_of(dataset, "DoseGridScaling")
    is_square = np.allclose(axes @ axes.T, np.eye(3), atol=_SQUARE)
    if not is_square or min(between_rows, between_columns, scaling) <= 0:
        raise file.error("the dose grid's orientation, spacing or scaling is impossible")
    x, y, z = axes @ origin
    zs = z + _frame_offsets(file, dataset, shape[0], axes[2], origin)
    values = _values(file, dataset).reshape(shape)
    if zs[0] > zs[-1]:
        zs, values = zs[::-1], values[::-1]
    xs, ys = x + between_columns * np.arange(shape[2]), y + between_rows * np.arange(shape[1])
    return DoseGrid(axes, (xs, ys, zs), values, float(scaling))


def _frame_offsets(
    file: PlanFile, dataset: Dataset, frames: int, normal: Numbers, origin: Numbers
) -> Numbers:
    """Each frame's distance from the first, along the `normal`.

    DICOM PS3.3 C.8.8.3.2 allows two forms: those distances, which start at 0, or the frames' `z`
    in the patient, which start at the first frame's.
    """
    offsets = numbers_of(dataset, "GridFrameOffsetVector")
    steps = np.diff(offsets)
    if len(offsets) == frames and ((steps > 0).all() or (steps < 0).all()):
        if abs(offsets[0]) <= SAME_PLANE:
            return offsets
        if abs(offsets[0] - origin[2]) <= SAME_PLANE and abs(normal[2]) > 1 - _SQUARE:
            distances: Numbers = (offsets - offsets[0]) / normal[2]
            return distances
    raise file.error("its GridFrameOffsetVector does not say where each plane of the dose is")


def _values(file: PlanFile, dataset: Dataset) -> NDArray[Any]:
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax.is_compressed:
        raise file.error(f"its dose is compressed ({syntax.name}). Export it uncompressed")
    # pydicom would drop what is left over, although it shows that the grid's shape is wrong.
    if len(dataset.PixelData) > get_expected_length(dataset) + 1:
        raise file.error("it has more doses than its grid has points")
    return dataset.pixel_array
