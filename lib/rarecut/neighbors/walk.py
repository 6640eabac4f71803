"""The order in which a query visits one class's buckets: by cell, then by bucket, lowest floor first."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from rarecut.arrays import Vectors
from rarecut.compiled import kernel, step
from rarecut.neighbors.centres import MAX_CENTRES, Bits, Centres, cell_scale, nearest_centre
from rarecut.neighbors.lanes import (
    INFINITE,
    LANES,
    POSITION_MASK,
    least,
    times,
    write_bucket_keys,
    write_cell_keys,
)
from rarecut.neighbors.layout import Layout
from rarecut.neighbors.vectors import UNIT

TAKEN = 2**31 - 1

# The few rows among a crowd of rare points are the alerts, and often lie far from every bucket. So beyond the distance
# of that crowd the floors of common buckets are halved, and only those rows pay for the wider search.
CROWD = 4 * UNIT
DOUBLING = 1 << 23  # of a float32, in its bits

# A walk visits one class's buckets, nearest first. Its keys and place are kept, so that it can pause.
COMMON_WALK, RARE_WALK = 0, 1
CELL_KEYS, BUCKET_KEYS, WALK_SIZE = 0, MAX_CENTRES, 2 * MAX_CENTRES + LANES
PART, LAST_PART, CELL_FLOOR, CELL_TILES, BUCKET_TILES, CELL_RANK, BUCKET_RANK = range(
    2 * MAX_CENTRES, 2 * MAX_CENTRES + 7
)


class Scratch(NamedTuple):
    cell_distances: Bits
    distances: Bits
    walks: Bits

    @classmethod
    def empty(cls) -> "Scratch":
        return cls(np.empty(MAX_CENTRES, np.int32), np.empty(MAX_CENTRES, np.int32), np.empty(2 * WALK_SIZE, np.int32))


@step
def rounded_up(distance: int) -> int:
    """To the precision of a floor. ANYWHERE becomes INFINITE."""
    return (distance | POSITION_MASK) + 1


@step
def _eased(floor: int, crowded: int) -> int:
    # The key of an unused or taken lane must stay beyond every bound.
    return floor if floor >= INFINITE else min(floor, max(floor - DOUBLING, crowded))


@step
def _hastened(floor: int, haste: float, crowded: int, cell_rank: int, bucket_rank: int) -> int:
    """A floor, raised the more the later its cell and bucket come, but not past the crowd.

    In many dimensions the floors of many buckets are alike, and the later ones rarely change a score.
    """
    factor = np.float32((1 + 4 * haste * max(cell_rank, 0)) * (1 + haste * bucket_rank))
    return min(times(min(floor, INFINITE), factor), max(floor, crowded))


@step
def start_walk(cells: Centres, layout: Layout, home: int, kind: int, scale: float, scratch: Scratch, walk: int) -> None:
    state, first_part, padded = scratch.walks, layout.first_part, len(cells.tiles) * LANES
    state[walk + PART], state[walk + LAST_PART] = first_part[kind, 0] - 1, first_part[kind, 1]  # in no cell
    state[walk + CELL_FLOOR] = state[walk + BUCKET_TILES] = state[walk + BUCKET_RANK] = 0
    state[walk + CELL_RANK] = -1
    state[walk + CELL_TILES] = (
        len(cells.tiles) if first_part[kind, 1] < first_part[kind, first_part.shape[1] - 1] else 0
    )
    for at in range(0, state[walk + CELL_TILES] * LANES, LANES):
        write_cell_keys(scratch.cell_distances, at, home, cells.slopes, home * padded, cell_scale(scale), state, walk)


@step
def next_bucket(
    layout: Layout,
    queries: Vectors,
    row: int,
    kind: int,
    scale: float,
    haste: float,
    bound: int,
    crowded: int,
    scratch: Scratch,
    walk: int,
) -> tuple[int, int]:
    """The walk's next bucket whose floor is within the bound, and that floor; or -1."""
    state = scratch.walks
    while True:
        part = state[walk + PART]
        key = least(state, walk + BUCKET_KEYS, state[walk + BUCKET_TILES])
        floor = _hastened(key & ~POSITION_MASK, haste, crowded, state[walk + CELL_RANK], state[walk + BUCKET_RANK])
        if floor <= bound:
            state[walk + BUCKET_RANK] += 1
            state[uint64(walk + BUCKET_KEYS + (key & POSITION_MASK))] = TAKEN
            return layout.parts[uint64(part), 0] + (key & POSITION_MASK), floor
        state[walk + BUCKET_TILES] = state[walk + BUCKET_RANK] = 0

        part += 1
        while part >= state[walk + LAST_PART]:
            key = least(state, walk + CELL_KEYS, state[walk + CELL_TILES])
            state[walk + CELL_RANK] += 1
            if _hastened(_eased(key & ~POSITION_MASK, crowded), haste, crowded, state[walk + CELL_RANK], 0) > bound:
                return -1, 0
            cell = key & POSITION_MASK
            state[uint64(walk + CELL_KEYS + cell)] = TAKEN
            state[walk + CELL_FLOOR] = key & ~POSITION_MASK
            part, state[walk + LAST_PART] = layout.first_part[kind, cell + 1], layout.first_part[kind, cell + 2]
        state[walk + PART] = part

        floor = np.int64(state[walk + CELL_FLOOR])
        if layout.parts[part + 1, 0] - layout.parts[part, 0] == 1:
            return layout.parts[part, 0], _hastened(_eased(floor, crowded), haste, crowded, state[walk + CELL_RANK], 0)
        first, count = layout.parts[part, 1], layout.parts[part + 1, 1] - layout.parts[part, 1]
        home = nearest_centre(layout.centres, first, count, queries, row, scratch.distances)
        spreads, padded = layout.parts[part, 2], count * LANES
        rows, scales = (spreads, spreads + padded, spreads + (home + 2) * padded), (cell_scale(scale), scale)
        for at in range(0, padded, LANES):
            write_bucket_keys(
                scratch.distances, at, home, layout.routing, rows, (floor, crowded), scales, state, walk + BUCKET_KEYS
            )
        state[walk + BUCKET_TILES] = count


@kernel
def home_buckets(cells: Centres, layout: Layout, queries: Vectors, distances: Bits, out: Bits) -> None:
    """Each query's nearest common bucket in its own cell."""
    for row in range(len(queries)):
        cell = nearest_centre(cells.tiles, 0, len(cells.tiles), queries, row, distances)
        part = layout.first_part[0, cell + 1]
        out[row] = layout.parts[part, 0]
        if part < layout.first_part[0, cell + 2]:
            first, end = layout.parts[part, 1], layout.parts[part + 1, 1]
            out[row] += nearest_centre(layout.centres, first, end - first, queries, row, distances)
