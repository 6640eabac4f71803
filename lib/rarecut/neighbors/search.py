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
from rarecut.neighbors.centres import Bits, Centres, nearest_centre
from rarecut.neighbors.hits import Hits, radius_of
from rarecut.neighbors.lanes import (
    INFINITE,
    LANES,
    first_lane,
    lanes_within,
    measure_tile,
)
from rarecut.neighbors.layout import Layout
from rarecut.neighbors.leave_out import Exclusions, Members, excluded_units
from rarecut.neighbors.vectors import UNIT
from rarecut.neighbors.walk import (
    COMMON_WALK,
    CROWD,
    RARE_WALK,
    WALK_SIZE,
    Scratch,
    next_bucket,
    rounded_up,
    start_walk,
)

EXACT_SCALE = 1 / 8  # a likely floor is at most 8 times a squared distance, so from this scale down it moves no point


class Request(NamedTuple):
    """Gather at least the nearest `need` weight among the classes `kinds`, as far as each query's bound.

    `scales` (2, m) multiply the floors of the common class and of the rare ones. When `counting`, only what a kNN
    score depends on is kept: nothing beyond the farthest rare point that may still have a place.
    Counting also finds `crowded`, the distance that takes in a CROWD; other searches of the common class are
    told it, or ANYWHERE.
    """

    queries: Vectors
    scales: Vectors
    bounds: Bits
    crowded: Bits
    kinds: Ints
    need: int
    counting: bool


@step
def _haste(need: int, scale: float) -> float:
    """How fast later buckets lose their turn. It fades past radius 1, or a longer one would find nothing new."""
    return UNIT / (need + 3 * UNIT) * min(scale, 1.0) ** 2 if scale > EXACT_SCALE else 0.0


@step
def _rare_within(hits: Hits, start: int, end: int, bound: int) -> tuple[int, int]:
    """The distance of the farthest rare hit within the bound, or -1; and the weight of them all."""
    farthest, limit, total = np.int32(-1), np.int32(bound), 0
    for at in range(uint64(start), uint64(end)):
        distance, weight = hits.distances[at], hits.weights[at]
        counts = (hits.tags[at] >= 0) & (distance <= limit)
        farthest = max(farthest, distance if counts else np.int32(-1))
        total += weight if counts else 0
    return int(farthest), total


@step
def _keep_within(hits: Hits, start: int, end: int, bound: int, only_rare: bool) -> tuple[int, int]:
    """Drop the hits beyond the bound. Returns their new end and their weight."""
    kept, total, least_tag = start, 0, 0 if only_rare else -(2**31)
    for at in range(uint64(start), uint64(end if bound >= 0 else start)):
        distance, weight, tag = hits.distances[at], hits.weights[at], hits.tags[at]
        to = uint64(kept)
        hits.distances[to], hits.weights[to], hits.tags[to] = distance, weight, tag
        stays = (distance <= bound) & (tag >= least_tag)
        kept += stays
        total += weight * stays
    return kept, total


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
        total, tighten_at, bound, crowded = 0, need, np.int64(request.bounds[row]), rounded_up(request.crowded[row])
        home = nearest_centre(cells.tiles, 0, len(cells.tiles), queries, row, scratch.cell_distances)

        # Counting takes just enough common points for a first bound, then the rare ones inside it, then resumes.
        for turn in range(len(request.kinds) + request.counting):
            resuming = turn == len(request.kinds)
            kind = request.kinds[0 if resuming else turn]
            side = RARE_WALK if kind else COMMON_WALK
            walk, scale = side * WALK_SIZE, request.scales[side, row]
            haste = _haste(need, scale)
            if resuming:
                bound, rare_weight = _rare_within(hits, common_end, end, bound)
                restart = rare_weight >= CROWD
                end, total = _keep_within(hits, start, end, bound, restart)
                if restart:
                    crowded = rounded_up(radius_of(hits, start, end, CROWD, CROWD))
                tighten_at = max(enough, total + 1)
            if not resuming or crowded < INFINITE:
                start_walk(cells, layout, home, kind, scale, scratch, walk)

            while bound >= 0:
                bucket, floor = next_bucket(layout, queries, row, kind, scale, haste, bound, crowded, scratch, walk)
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
