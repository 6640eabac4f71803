"""How far a row is from every normal one, in a metric that has learned nothing from the known frauds.

Each plain axis is stretched to half the log-odds of a value's rank among normal rows, so that what is rare is far,
whatever its unit. The distance is that to the nearest of a thin sample of those rows.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from rarecut.arrays import Floats, Ints, Vectors
from rarecut.compiled import kernel
from rarecut.features import FeatureSpace
from rarecut.lookalikes.plain_space import APART, PlainAxis, PlainSpace
from rarecut.neighbors.lanes import INFINITE, LANES, least, measure_tile
from rarecut.record import Record

OTHER = -1  # in place of a category's code: any that has no axis
RANKS = 1 / (1 + np.exp(-np.linspace(-11, 11, 23)))  # at which an axis keeps a knot
CELLS = 512  # of the even grid on which a stretch is looked up
TAIL_ROWS = 50


class Stretch(Record):
    """A line through (places, scores), which goes on at a slope of 1 beyond its ends."""

    places: tuple[float, ...]
    scores: tuple[float, ...]

    @classmethod
    def fit(cls, coordinates: Vectors, missing: float | None) -> Self:
        """A value that no normal row has is as rare as if one did. A gap, if they have any, is just below them all."""
        known = np.sort(coordinates if missing is None else coordinates[coordinates != np.float32(missing)])
        if not len(known):
            return cls(places=(-APART, 0.0), scores=(0.0, APART))
        places = np.unique(known[(RANKS * len(known)).astype(np.int64)]).astype(np.float64)
        places = np.array([known[0] - 1.0, *places, known[-1] + 1.0])
        ranks = (known.searchsorted(places) + known.searchsorted(places, "right") + 1) / (2 * len(known) + 2)
        scores = np.log(ranks / (1 - ranks)) / 2
        if len(known) < len(coordinates):
            places[0], scores[0] = missing, scores[1] - 1
        return cls(places=tuple(places.round(5).tolist()), scores=tuple(scores.round(3).tolist()))


class NoveltySpace(Record):
    plain: PlainSpace
    stretches: tuple[Stretch, ...] = ()

    @classmethod
    def fit(cls, space: FeatureSpace, normal: pa.Table, skipped: Collection[str]) -> Self:
        """`normal` are the `space_inputs` of normal rows."""
        axes = [axis for axis in PlainSpace.fit(space, normal).axes if space.columns[axis.input] not in skipped]
        others = [PlainAxis(input=input, code=OTHER) for input in sorted({a.input for a in axes if a.code is not None})]
        plain = PlainSpace(axes=(*axes, *others))
        coordinates = cls(plain=plain)._coordinates(space, normal)
        gaps = (axis.missing if axis.code is None else None for axis in plain.axes)
        return cls(plain=plain, stretches=tuple(map(Stretch.fit, coordinates, gaps)))

    def points(self, space: FeatureSpace, inputs: pa.Table) -> Vectors:
        """(axes, rows)."""
        points = self._coordinates(space, inputs)
        _stretch(points, *self._grids.arrays)
        return points

    def _coordinates(self, space: FeatureSpace, inputs: pa.Table) -> Vectors:
        points, axes = self.plain.coordinates(space, inputs), self.plain.axes
        for place, axis in enumerate(axes):
            if axis.code == OTHER:
                points[place] = APART - points[[at for at in range(place) if axes[at].input == axis.input]].sum(axis=0)
        return points

    @cached_property
    def _grids(self) -> "_Grids":
        ends = np.array([(each.places[0], each.places[-1]) for each in self.stretches], np.float32).reshape(-1, 2)
        # One more knot, so that the last cell has an end.
        steps = np.arange(CELLS + 2) / CELLS
        grids = [
            np.interp(low + (high - low) * steps, s.places, s.scores)
            for (low, high), s in zip(ends, self.stretches, strict=True)
        ]
        return _Grids((ends, np.array(grids, np.float32).reshape(-1, CELLS + 2)))


@dataclass(frozen=True, eq=False)
class _Grids:
    arrays: tuple[Vectors, Vectors]


class Novelty(Record):
    """Of normal rows that were held out, each of the rising `shares` lay beyond that of the `distances`."""

    space: NoveltySpace
    shares: tuple[float, ...]
    distances: tuple[float, ...]

    @classmethod
    def of(cls, space: NoveltySpace, held_out: Floats) -> Self:
        farthest = np.sort(held_out)[::-1]
        counts = np.unique(np.geomspace(1, len(farthest), 40).round().astype(np.int64))
        shares, distances = counts / len(farthest), farthest[counts - 1].round(4)
        return cls(space=space, shares=tuple(shares.tolist()), distances=tuple(distances.tolist()))

    def reach(self, share: float) -> float:
        """The distance that this share of normal rows passes. Beyond the farthest, the tail falls as it did before."""
        logs, distances = np.log(self.shares), self.distances
        if share >= self.shares[0]:
            return float(np.interp(np.log(share), logs, distances)) if share < 1 else 0.0
        inner = min(TAIL_ROWS * self.shares[0], 0.99)
        slope = (distances[0] - self.reach(inner)) / np.log(TAIL_ROWS) if inner > self.shares[0] else 0.0
        return float(distances[0] + slope * (logs[0] - np.log(share)))


def in_blocks(normal: Vectors) -> Vectors:
    """(blocks, axes, LANES) from (rows, axes). The last block is filled up with the first rows."""
    padded = normal[np.arange(-(-len(normal) // LANES) * LANES) % len(normal)]
    return np.ascontiguousarray(padded.reshape(len(padded) // LANES, LANES, -1).transpose(0, 2, 1), np.float32)


def far_distances(points: Vectors, blocks: Vectors, floor: float, rows: Ints) -> Floats:
    """For these of the (axes, rows) points, the distance to the nearest normal row; NaN unless it is over `floor`.

    Most rows soon meet one that is nearer than that, and need see no other.
    """
    limit, squares = np.float32(floor * floor), np.empty(len(rows), np.float32)
    point, sums = np.empty(len(points), np.float32), np.empty(LANES, np.int32)
    _least_squares(points, rows, blocks, int(limit.view(np.int32)), point, sums, squares.view(np.int32))
    return np.where(squares > limit, np.sqrt(squares, dtype=np.float64), np.nan)


@kernel
def _stretch(points: Vectors, ends: Vectors, grids: Vectors) -> None:
    for axis in range(len(points)):
        values, grid, low, high = points[axis], grids[axis], ends[axis, 0], ends[axis, 1]
        scale = np.float32(CELLS) / (high - low)
        for row in range(len(values)):
            inside = min(max(values[row], low), high)
            place = (inside - low) * scale
            cell = np.uint32(place)
            below = grid[cell]
            values[row] = (
                below + (grid[cell + np.uint32(1)] - below) * (place - np.float32(cell)) + (values[row] - inside)
            )


@kernel
def _least_squares(
    points: Vectors, rows: Ints, blocks: Vectors, limit: int, point: Vectors, sums: np.ndarray, squares: np.ndarray
) -> None:
    """Squared distances are held as their bits."""
    for place in range(len(rows)):
        for axis in range(len(point)):
            point[axis] = points[axis, rows[place]]
        nearest = INFINITE
        for block in range(len(blocks)):
            measure_tile(blocks, block, point, 0, len(point), sums, 0)
            nearest = min(nearest, least(sums, 0, 1))
            if nearest <= limit:
                break
        squares[place] = nearest
