"""The search kernel.

It places a point at the greater of its distance and its bucket's floor, which depends only on the query and the
model, and finds the nearest points under that rule exactly. So no order of work, early exit or split into shards can
change a score, and a search that finds too few points widens by itself.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from rarecut.arrays import Ints, Vectors
from rarecut.compiled import kernel, step
from rarecut.neighbors.centres import MAX_CENTRES, Bits, Centres, cell_scale, nearest_centre
from rarecut.neighbors.hits import Hits, radius_of
from rarecut.neighbors.lanes import (
    INFINITE,
    LANES,
    POSITION_MASK,
    first_lane,
    lanes_within,
    least,
    measure_tile,
    write_bucket_keys,
    write_cell_keys,
)
from rarecut.neighbors.layout import Layout
from rarecut.neighbors.leave_out import Exclusions, Members, excluded_units
from rarecut.neighbors.vectors import UNIT

TAKEN = 2**31 - 1

# The few rows among a crowd of rare points are the alerts, and often lie far from every bucket. So beyond the distance
# of that crowd the floors of common buckets are halved, and only those rows pay for the wider search.
CROWD = 4 * UNIT
DOUBLING = 1 << 23  # of a float32, in its bits

# A walk visits one class's buckets, nearest first. Its keys and place are kept, so that it can pause.
COMMON_WALK, RARE_WALK = 0, 1
CELL_KEYS, BUCKET_KEYS, WALK_SIZE = 0, MAX_CENTRES, 2 * MAX_CENTRES + LANES
PART, LAST_PART, CELL_FLOOR, CELL_TILES, BUCKET_TILES = range(2 * MAX_CENTRES, 2 * MAX_CENTRES + 5)


class Request(NamedTuple):
    """Gather at least the nearest `need` weight among the classes `kinds`, as far as each query's bound.

    `scales` (2, m) multiply the floors of the common class and of the rare ones. When `counting`, only what a kNN
    score depends on is kept: nothing beyond the farthest rare point that may still have a place.
    Counting also finds `crowded`, the distance that takes in a CROWD; other searches are told it, or ANYWHERE.
    """

    queries: Vectors
    scales: Vectors
    bounds: Bits
    crowded: Bits
    kinds: Ints
    need: int
    counting: bool


class Scratch(NamedTuple):
    cell_distances: Bits
    distances: Bits
    walks: Bits

    @classmethod
    def empty(cls) -> "Scratch":
        return cls(np.empty(MAX_CENTRES, np.int32), np.empty(MAX_CENTRES, np.int32), np.empty(2 * WALK_SIZE, np.int32))


@step
def _rounded_up(distance: int) -> int:
    """To the precision of a floor. ANYWHERE becomes INFINITE."""
    return (distance | POSITION_MASK) + 1


@step
def _eased(floor: int, crowded: int) -> int:
    return min(floor, max(floor - DOUBLING, crowded))


@step
def _start_walk(
    cells: Centres, layout: Layout, home: int, kind: int, scale: float, scratch: Scratch, walk: int
) -> None:
    state, first_part, padded = scratch.walks, layout.first_part, len(cells.tiles) * LANES
    state[walk + PART], state[walk + LAST_PART] = first_part[kind, 0] - 1, first_part[kind, 1]  # in no cell
    state[walk + CELL_FLOOR] = state[walk + BUCKET_TILES] = 0
    state[walk + CELL_TILES] = (
        len(cells.tiles) if first_part[kind, 1] < first_part[kind, first_part.shape[1] - 1] else 0
    )
    for at in range(0, state[walk + CELL_TILES] * LANES, LANES):
        write_cell_keys(scratch.cell_distances, at, home, cells.slopes, home * padded, cell_scale(scale), state, walk)


@step
def _next_bucket(
    layout: Layout,
    queries: Vectors,
    row: int,
    kind: int,
    scale: float,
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
        if key & ~POSITION_MASK <= bound:
            state[uint64(walk + BUCKET_KEYS + (key & POSITION_MASK))] = TAKEN
            return layout.parts[uint64(part), 0] + (key & POSITION_MASK), key & ~POSITION_MASK
        state[walk + BUCKET_TILES] = 0

        part += 1
        while part >= state[walk + LAST_PART]:
            key = least(state, walk + CELL_KEYS, state[walk + CELL_TILES])
            if _eased(key & ~POSITION_MASK, crowded) > bound:
                return -1, 0
            cell = key & POSITION_MASK
            state[uint64(walk + CELL_KEYS + cell)] = TAKEN
            state[walk + CELL_FLOOR] = key & ~POSITION_MASK
            part, state[walk + LAST_PART] = layout.first_part[kind, cell + 1], layout.first_part[kind, cell + 2]
        state[walk + PART] = part

        floor = np.int64(state[walk + CELL_FLOOR])
        if layout.parts[part + 1, 0] - layout.parts[part, 0] == 1:
            return layout.parts[part, 0], _eased(floor, crowded)
        first, count = layout.parts[part, 1], layout.parts[part + 1, 1] - layout.parts[part, 1]
        home = nearest_centre(layout.centres, first, count, queries, row, scratch.distances)
        spreads, padded = layout.parts[part, 2], count * LANES
        rows, scales = (spreads, spreads + padded, spreads + (home + 2) * padded), (cell_scale(scale), scale)
        for at in range(0, padded, LANES):
            write_bucket_keys(
                scratch.distances, at, home, layout.routing, rows, (floor, crowded), scales, state, walk + BUCKET_KEYS
            )
        state[walk + BUCKET_TILES] = count


@step
def _rare_within(hits: Hits, start: int, end: int, bound: int) -> tuple[int, int]:
    """The distance of the farthest rare hit within the bound, or -1; and the weight of them all."""
    farthest, limit, total = np.int32(-1), np.int32(bound), 0
    for at in range(uint64(start), uint64(end)):
        distance, weight = hits.distances[at], hits.weights[at]
        counts = (hits.tags[at] >= 0) & (distance <= limit)
        farthest = max(farthest, distance if counts else np.int32(-1))
        total += weight if counts else 0
    return farthest, total


@step
def _keep_within(hits: Hits, start: int, end: int, bound: int, only_rare: bool) -> tuple[int, int]:
    """Drop the hits beyond the bound. Returns their new end and their weight."""
    kept, total, least_tag = uint64(start), 0, 0 if only_rare else -(2**31)
    for at in range(uint64(start), uint64(end if bound >= 0 else start)):
        distance, weight, tag = hits.distances[at], hits.weights[at], hits.tags[at]
        hits.distances[kept], hits.weights[kept], hits.tags[kept] = distance, weight, tag
        stays = (distance <= bound) & (tag >= least_tag)
        kept += uint64(stays)
        total += weight * stays
    return np.int64(kept), total


@kernel
def gather(
    cells: Centres,
    layout: Layout,
    members: Members,
    request: Request,
    exclusions: Exclusions,
    first_row: int,
    room: int,
    scratch: Scratch,
    hits: Hits,
) -> int:
    """Answer queries from `first_row` on until there are `room` hits, and return how many were answered.

    `hits` must have space for `room` hits and then every slot.
    """
    queries, need, distances = request.queries, request.need, scratch.distances
    enough = need + (need >> 3)
    end = hits.offsets[0] = 0
    for row in range(first_row, len(queries)):
        start = common_end = end  # no hit before common_end is rare
        total, tighten_at, bound, crowded = 0, need, np.int64(request.bounds[row]), _rounded_up(request.crowded[row])
        home = nearest_centre(cells.tiles, 0, len(cells.tiles), queries, row, scratch.cell_distances)

        # Counting takes just enough common points for a first bound, then the rare ones inside it, then resumes.
        for turn in range(len(request.kinds) + request.counting):
            resuming = turn == len(request.kinds)
            kind = request.kinds[0 if resuming else turn]
            side = RARE_WALK if kind else COMMON_WALK
            walk, scale = side * WALK_SIZE, request.scales[side, row]
            if resuming:
                bound, rare_weight = _rare_within(hits, common_end, end, bound)
                restart = rare_weight >= CROWD
                end, total = _keep_within(hits, start, end, bound, restart)
                if restart:
                    crowded = _rounded_up(radius_of(hits, start, end, CROWD, CROWD))
                tighten_at = max(enough, total + 1)
            if not resuming or crowded < INFINITE:
                _start_walk(cells, layout, home, kind, scale, scratch, walk)

            while bound >= 0:
                bucket, floor = _next_bucket(layout, queries, row, kind, scale, bound, crowded, scratch, walk)
                if bucket < 0:
                    break
                before = end
                for tile in range(layout.first_tile[bucket], layout.first_tile[bucket + 1] if floor <= bound else 0):
                    measure_tile(layout.points, tile, queries, row, queries.shape[1], distances, 0)
                    near = lanes_within(distances, 0, bound)
                    while near:
                        lane = first_lane(near)
                        near &= near - 1
                        weight = layout.weights[uint64(tile * LANES + lane)]
                        hits.distances[uint64(end)] = max(distances[uint64(lane)], floor)
                        hits.weights[uint64(end)] = weight
                        hits.tags[uint64(end)] = tile * LANES + lane - layout.first_rare_slot
                        total += weight
                        end += 1
                if len(exclusions.kinds):
                    end, removed = _leave_out(hits, before, end, layout.first_rare_slot, kind, members, exclusions, row)
                    total -= removed

                if total >= tighten_at:
                    bound = radius_of(hits, start, end, need, enough)
                    if request.counting and turn == 0:
                        common_end, tighten_at = end, total + (need >> 2)
                        break
                    if resuming:
                        bound = _rare_within(hits, start, end, bound)[0]
                    end, total = _keep_within(hits, start, end, bound, False)
                    tighten_at, common_end = max(enough, total + (total >> 3)), start

        hits.offsets[row - first_row + 1] = end
        if end >= room:
            return row - first_row + 1
    return len(queries) - first_row


@step
def _leave_out(
    hits: Hits,
    start: int,
    end: int,
    first_rare_slot: int,
    kind: int,
    members: Members,
    exclusions: Exclusions,
    row: int,
) -> tuple[int, int]:
    """Take what a query leaves out off the new hits. Returns their new end and the weight taken."""
    group, earliest, latest = exclusions.groups[row], exclusions.earliest[row], exclusions.latest[row]
    own = exclusions.own_units[row] if kind == exclusions.kinds[row] else 0
    kept, removed = start, 0
    for at in range(start, end):
        distance, weight, tag = hits.distances[at], hits.weights[at], hits.tags[at]
        units = own if distance == 0 else 0
        if len(members.times):
            units += excluded_units(members, tag + first_rare_slot, group, earliest, latest)
        units = min(units, weight)
        hits.distances[kept], hits.weights[kept], hits.tags[kept] = distance, weight - units, tag
        kept += units < weight
        removed += units
    return kept, removed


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
