"""The cells that all classes share: how far a query is from each, and whether it lies outside the reference."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rarecut.arrays import Vectors
from rarecut.compiled import kernel, step
from rarecut.neighbors.centres import MAX_CENTRES, Bits, Centres, nearest_centre
from rarecut.neighbors.lanes import LANES, POSITION_MASK, write_cell_keys
from rarecut.neighbors.layout import flat
from rarecut.neighbors.partition import NO_CELL

# An estimated lower bound is at most √8 times a true distance, so from this probe radius on it moves no point.
EXACT = 3.0
EXTENT_QUANTILE = 0.99
FAR = 1.25  # times the extent; short of it lies the thin tail of rows like the reference, which keep their scores
EXTENT_POINTS = 4096  # of a part, evenly spaced, which are enough to measure it


class Cells(NamedTuple):
    """`tiles` and `slopes` are as in Centres. A cell's extent is the squared distance that holds 99% of its points."""

    tiles: Vectors
    slopes: Vectors
    extents: Vectors

    @classmethod
    def of(cls, centres: Vectors, extents: Vectors) -> "Cells":
        return cls(*Centres.of(centres), np.array(extents, np.float32))

    def lower_bounds(self, queries: Vectors, scales: Vectors) -> Bits:
        """(m, cells): the least distance, as bits, at which the search places any point of each cell."""
        keys = np.empty((len(queries), self.slopes.shape[1]), np.int32)
        _lower_bounds(self, queries, scales, np.empty(MAX_CENTRES, np.int32), keys)
        return keys[:, : len(self.slopes)] & ~POSITION_MASK


class PartExtent(NamedTuple):
    """The extent of one class's points in one cell, or in one piece of it."""

    cell: int
    kind: int
    points: int
    extent: float


def part_extents(buckets: pa.Table, centres: Vectors) -> list[PartExtent]:
    """For each class and cell in a table of buckets."""
    kinds, cells = (buckets[name].to_numpy() for name in ("kind", "cell"))
    first = np.flatnonzero(np.diff(kinds, prepend=-1) | np.diff(cells, prepend=NO_CELL - 1))
    parts = []
    for start, end in zip(first, [*first[1:], len(cells)], strict=True):
        if (cell := int(cells[start])) != NO_CELL:
            points = flat(buckets["vectors"][start:end]).reshape(-1, centres.shape[1])
            points = points[:: -(-len(points) // EXTENT_POINTS)]
            squares = np.square(points - centres[cell], dtype=np.float64).sum(axis=1)
            extent = float(np.quantile(squares, EXTENT_QUANTILE, method="higher"))
            parts.append(PartExtent(cell, int(kinds[start]), len(flat(buckets["weights"][start:end])), extent))
    return parts


def cell_extents(parts: Iterable[PartExtent], cells: int) -> Vectors:
    """Each cell takes the extent of its most numerous class, as a few rare points far out must not stretch it."""
    by_class: dict[tuple[int, int], tuple[int, float]] = defaultdict(lambda: (0, 0.0))
    for cell, kind, points, extent in parts:
        by_class[cell, kind] = by_class[cell, kind][0] + points, max(by_class[cell, kind][1], extent)
    extents = np.zeros(cells, np.float32)
    for (cell, _), (_, extent) in sorted(by_class.items(), key=lambda item: item[1]):
        extents[cell] = extent
    return extents


@step
def scale_for_distance(scale: float, distance: int, extent: float) -> np.float32:
    """A query's bound scale, given its distance, as bits, to the nearest cell.

    The probe radius was calibrated on rows inside the reference. Seen from outside it, all buckets are about equally
    far, so a FAR query's radius grows as its distance over the cell's to the power 1.5, until the search is exact.
    """
    squared = np.int32(distance).view(np.float32)
    if squared <= FAR * extent:
        return np.float32(scale)
    ratio = extent / squared
    return np.float32(max(scale * ratio * np.sqrt(ratio), min(scale, 1 / EXACT**2)))


@step
def cell_scale(scale: float) -> np.float32:
    """No point of a cell is nearer than its boundary, so even an exact search may trust almost all of that."""
    return np.float32(max(scale, 0.98))


@kernel
def _lower_bounds(cells: Cells, queries: Vectors, scales: Vectors, distances: Bits, out: Bits) -> None:
    padded = len(cells.tiles) * LANES
    for row in range(len(queries)):
        home = nearest_centre(cells.tiles, 0, len(cells.tiles), queries, row, distances)
        scale = cell_scale(scale_for_distance(scales[row], distances[home], cells.extents[home]))
        for at in range(0, padded, LANES):
            write_cell_keys(distances, at, home, cells.slopes, home * padded, scale, out, row * padded)
