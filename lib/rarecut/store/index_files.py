"""An index as Parquet files: its cell centres, and for each block its buckets and the rows behind them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from rarecut.arrays import Vectors
from rarecut.batching import from_binary, numbers, to_lists
from rarecut.filesystem import files
from rarecut.model.stored_scorer import StoredScorer
from rarecut.neighbors import Block, Index
from rarecut.neighbors.blocks import BlockPlan, point_bytes
from rarecut.neighbors.layout import flat, starts
from rarecut.neighbors.partition import hash_rows
from rarecut.neighbors.vectors import UNIT, to_units

CELLS = "cells.parquet"


class WrittenBlock(NamedTuple):
    block: Block
    files: dict[str, str]
    weight: float


class Loaded(NamedTuple):
    """Some blocks as an index and, where its members were read, their ids in the order of their slots."""

    search: Index
    ids: pa.ChunkedArray | None = None


def buckets_name(block: Block) -> str:
    return f"buckets-{block.number:05}.parquet"


def members_name(block: Block) -> str:
    return f"members-{block.number:05}.parquet"


def write_cells(folder: str, cells: Vectors) -> dict[str, str]:
    return {CELLS: files.write_table(folder, CELLS, pa.table({"centre": to_lists(cells)}))}


def write_block(
    folder: str, plan: BlockPlan, number: int, rows: pa.Table, family: str, seed: int, all_members: bool
) -> WrittenBlock:
    """Hash one block's rows (vector, kind, cell, weight, group, time, id) and write them.

    The files do not depend on the order of the rows, so a task that runs twice writes the same bytes.
    """
    width = plan.cells.shape[1]
    vectors = np.concatenate(
        [from_binary(chunk, np.dtype((np.float32, (width,))))[0] for chunk in rows["vector"].chunks]
    )
    kinds, cells = numbers(rows, "kind", np.int64), numbers(rows, "cell", np.int64)
    units = to_units(numbers(rows, "weight", np.float64), len(rows))
    piece = number - plan.first_block[kinds[0], cells[0]]
    buckets, points = hash_rows(vectors, units, kinds, cells, family, seed, piece)

    size = (points.max() + 1) * point_bytes(width)
    block = Block(number=number, kind=kinds[0], first_cell=cells.min(), last_cell=cells.max(), size=size)
    tables = {buckets_name(block): buckets.combine_chunks()}
    if block.kind or all_members:
        members = pa.table({"point": points, **{name: rows[name] for name in ("id", "group", "time")}, "weight": units})
        tables[members_name(block)] = members.sort_by([(name, "ascending") for name in members.column_names])
    checksums = {name: files.write_table(folder, name, table) for name, table in tables.items()}
    return WrittenBlock(block, checksums, units.sum() / UNIT)


@dataclass(frozen=True)
class StoredIndex:
    """Where an index is. It is small enough for a closure; each worker process reads the files once."""

    folder: str
    files: Mapping[str, str]
    blocks: tuple[Block, ...]
    classes: int

    @classmethod
    def of(cls, scorer: StoredScorer) -> Self:
        return cls(scorer.folder, scorer.files, scorer.blocks, len(scorer.kinds) + 1)

    def cells(self) -> Vectors:
        centres = self._read(CELLS)["centre"]
        return flat(centres).reshape(len(centres), -1)

    def read(self, blocks: Sequence[Block], members: bool = False) -> Loaded:
        """Read some blocks from their files, with the rows behind each point if `members`."""
        points: list[int] = []

        def buckets_of(block: Block) -> pa.Table:
            table = self._read(buckets_name(block))
            points.append(len(flat(table["weights"])))
            return table

        index, slots = Index.of(self.cells(), map(buckets_of, blocks), self.classes)
        if not members:
            return Loaded(index)
        first_points = starts(points)
        parts = [self._read(members_name(block)) for block in blocks]
        rows = pa.concat_tables(parts)
        slots = slots[numbers(rows, "point", np.int64) + np.repeat(first_points[:-1], [len(part) for part in parts])]
        times = numbers(rows, "time", np.float64, np.nan)
        index = index.with_members(slots, numbers(rows, "weight", np.int64), numbers(rows, "group", np.int64), times)
        return Loaded(index, rows["id"])

    def _read(self, name: str) -> pa.Table:
        return files.read_table(self.folder, name, self.files[name])
