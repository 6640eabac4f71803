"""Routing: the nearest of a set of centres."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarecut.arrays import Ints, Vectors
from rarecut.compiled import kernel, step
from rarecut.neighbors.lanes import (
    LANES,
    POSITION_MASK,
    first_lane,
    lanes_within,
    least,
    measure_tile,
    measure_two_tiles,
)

MAX_CENTRES = POSITION_MASK + 1
Bits = NDArray[np.int32]


def empty_tiles(count: int, width: int) -> Vectors:
    """Feature-major tiles (count, width, LANES), aligned to cache lines. An unused lane is infinitely far away."""
    size = count * width * LANES
    memory = np.full(size + 16, np.inf, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + size].reshape(count, width, LANES)


def fill_tiles(tiles: Vectors, slots: Ints, vectors: Vectors) -> None:
    tiles[slots // LANES, :, slots % LANES] = vectors


def tiled(vectors: Vectors) -> Vectors:
    tiles = empty_tiles(-(-len(vectors) // LANES), vectors.shape[1])
    fill_tiles(tiles, np.arange(len(vectors)), vectors)
    return tiles


@step
def nearest_centre(tiles: Vectors, first: int, count: int, queries: Vectors, row: int, distances: Bits) -> int:
    """Measure `count` tiles of centres into `distances`, and return the position of the first nearest."""
    for tile in range(0, count - 1, 2):
        measure_two_tiles(tiles, first + tile, queries, row, queries.shape[1], distances, tile * LANES)
    if count % 2:
        measure_tile(tiles, first + count - 1, queries, row, queries.shape[1], distances, (count - 1) * LANES)
    nearest = least(distances, 0, count)
    at = 0
    while not lanes_within(distances, at, nearest):
        at += LANES
    return at + first_lane(lanes_within(distances, at, nearest))


@kernel
def _assign(tiles: Vectors, queries: Vectors, distances: Bits, out: Ints) -> None:
    for row in range(len(queries)):
        out[row] = nearest_centre(tiles, 0, len(tiles), queries, row, distances)


@kernel
def _measure(tiles: Vectors, queries: Vectors, out: Bits) -> None:
    for row in range(len(queries)):
        for tile in range(len(tiles)):
            measure_tile(tiles, tile, queries, row, queries.shape[1], out, (row * len(tiles) + tile) * LANES)


def assign(vectors: Vectors, tiles: Vectors) -> Ints:
    """The position of each vector's nearest centre."""
    nearest = np.empty(len(vectors), np.int64)
    _assign(tiles, vectors, np.empty(MAX_CENTRES, np.int32), nearest)
    return nearest


class Centres(NamedTuple):
    """Centres as the kernels read them. `slopes[i, j]` is 1 / (2 * distance) between two of them."""

    tiles: Vectors
    slopes: Vectors

    @classmethod
    def of(cls, points: Vectors) -> "Centres":
        tiles = tiled(points)
        squares = np.empty((len(points), len(tiles) * LANES), np.int32)
        _measure(tiles, np.array(points), squares)
        gaps = np.sqrt(squares.view(np.float32))
        slopes = np.divide(np.float32(0.5), gaps, out=np.zeros_like(gaps), where=gaps > 0)
        slopes[:, len(points) :] = 1  # an unused lane's lower bound stays infinite
        return cls(tiles, slopes)
