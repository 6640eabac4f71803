"""Blocks, the files of a stored index, and shards, the runs of blocks that a worker holds at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rarecut.arrays import Bools, Ints, Vectors
from rarecut.neighbors.centres import assign, tiled
from rarecut.neighbors.index import vector_hashes
from rarecut.neighbors.partition import NO_CELL, small_classes
from rarecut.neighbors.vectors import distinct
from rarecut.record import Record

BLOCK_BYTES = 256 << 10
HOT = 4  # a cell this many times the usual size is split into pieces


class Block(Record):
    """One class's buckets in a run of cells. `size` is the bytes that they take in a worker."""

    number: int
    kind: int
    first_cell: int
    last_cell: int
    size: int


def point_bytes(width: int) -> int:
    """About what one stored vector takes in a worker, with its weight, padding and routing."""
    return (4 * width + 8) * 5 // 4 + 8


@dataclass(frozen=True)
class BlockPlan:
    """Where reference rows go: `first_block` and `pieces` are (classes, cells). Each piece of a hot cell is a block."""

    cells: Vectors
    first_block: Ints
    pieces: Ints
    small: Bools

    @classmethod
    def of(cls, cells: Vectors, sample: Vectors, kinds: Ints, counts: Sequence[float]) -> "BlockPlan":
        """Plan blocks of even size from a sample, given each class's number of rows."""
        sizes = np.zeros((len(counts), len(cells)))
        for kind in np.unique(kinds):
            points, position = distinct(sample[kinds == kind])
            per_cell = np.bincount(assign(points, tiled(cells)), minlength=len(cells))
            sizes[kind] = per_cell * (counts[kind] / len(position) * point_bytes(cells.shape[1]))
        small = small_classes(counts)
        sizes[small] = 0
        usual = max(sizes.sum() / len(cells), BLOCK_BYTES)
        pieces = np.where(sizes > HOT * usual, np.ceil(sizes / (2 * usual)), 1).astype(np.int64)

        first_block, number = np.zeros(sizes.shape, np.int64), -1
        for kind, cell in np.ndindex(sizes.shape):
            if cell == 0:
                room = -1.0
            if sizes[kind, cell] > room:
                number, room = number + 1, max(BLOCK_BYTES, usual / 2)
            first_block[kind, cell] = number
            number, room = number + pieces[kind, cell] - 1, room - sizes[kind, cell]
        return cls(cells, first_block, pieces, small)

    def place(self, vectors: Vectors, kinds: Ints) -> tuple[Ints, Ints]:
        """Each row's cell and block. Equal vectors of a class share both."""
        cells = np.where(self.small[kinds], NO_CELL, assign(vectors, tiled(self.cells)))
        blocks, pieces = self.first_block[kinds, cells], self.pieces[kinds, cells]
        hot = pieces > 1
        blocks[hot] += vector_hashes(vectors[hot]) % pieces[hot]
        return cells, blocks


def pack_shards(blocks: Sequence[Block], memory: int) -> list[tuple[Block, ...]]:
    """Consecutive blocks of one class, up to `memory` bytes a shard; a larger block is a shard by itself."""
    shards: list[list[Block]] = []
    room = 0
    for block in blocks:
        if block.size > room or block.kind != shards[-1][0].kind:
            shards.append([])
            room = memory
        shards[-1].append(block)
        room -= block.size
    return [tuple(shard) for shard in shards]
