"""Boosted trees as plain arrays, run on one byte for each value and without a branch.

As in QuickScorer (Lucchese and others, 2015), a tree's leaves are the bits of one word. Each test that sends a row
to the right strikes out the leaves on its left, and the row ends in the first leaf that remains.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from rarecut.arrays import Bools, Floats, Ints
from rarecut.compiled import kernel, step
from rarecut.features.categories import FOLDS
from rarecut.features.space import Signals
from rarecut.record import Record

LEAVES, TESTS = 16, 15  # of each tree; a smaller one is filled up with tests that strike out nothing
QUICK_ROUNDS = 64  # trees that every row goes through; later ones mostly reorder the rows that pass
EVERY_LEAF = 0xFFFF
LEAF_UNIT = 2.0**-16  # leaves are whole numbers of this, so that their sum is the same in any order
BELOW_RANGE = 1  # the bin after that of gaps; the last one is above the range
ROWS_AT_ONCE = 1024
DE_BRUIJN = 0x09AF  # times a power of two, its top four bits differ for each of the sixteen


class Bins(Record):
    """A value's bin is 1 plus the number of `edges` that it reaches. The first and last enclose training's values."""

    input: int
    signal: int
    edges: tuple[float, ...]
    had_gaps: bool


class Binned(NamedTuple):
    """(columns, rows) bytes. Training rows have `folds`."""

    bins: np.ndarray
    folds: Ints | None


@dataclass(frozen=True, eq=False)
class _Arrays:
    """The last four are (models, trees, tests or leaves), with the leaves where DE_BRUIJN looks for them."""

    edges: list[Floats]
    all_edges: Floats  # (columns, most edges), filled up with NaN
    usual_bins: np.ndarray  # (2, columns, 1): the least and the greatest of training
    columns: np.ndarray
    last_left_bins: np.ndarray
    leaves_kept: np.ndarray
    leaves: np.ndarray


class Trees(Record):
    """A first model of all training rows, then one for each fold, fitted without it. Each has `rounds` trees.

    A test reads the bin of one of the `columns`. Beyond its `last_left_bins` it keeps only the `leaves_kept`. These
    three and the `leaves` are flat, by model and tree. `gains` has each input's share in what the trees learned.
    """

    bins: tuple[Bins, ...]
    rounds: int
    columns: tuple[int, ...]
    last_left_bins: tuple[int, ...]
    leaves_kept: tuple[int, ...]
    leaves: tuple[int, ...]
    gains: tuple[float, ...]

    def binned(self, signals: Signals) -> Binned:
        columns = [signals.by_input[bins.input][bins.signal] for bins in self.bins]
        return Binned(to_bins(columns, self._arrays.edges), signals.folds)

    def binned_row(self, values: Floats) -> Binned:
        """As `binned`, from one row's value for each of the `bins`."""
        reached = (self._arrays.all_edges <= values[:, None]).sum(axis=1, dtype=np.uint8)
        return Binned((reached + (values == values))[:, None].copy(), None)

    def quick_log_odds(self, rows: Binned) -> Floats:
        """By the first trees of one model: for a training row that which never saw it, and for a new row the first."""
        return self._log_odds(rows, slice(0, 1), QUICK_ROUNDS)

    def log_odds(self, rows: Binned) -> Floats:
        """The mean of every fold's model that never saw the row."""
        return self._log_odds(rows, slice(-FOLDS, None), self.rounds)

    def out_of_range(self, rows: Binned) -> Bools:
        """The rows with a value beyond all of training's, or with a gap where it had none."""
        least, greatest = self._arrays.usual_bins
        return ((rows.bins == BELOW_RANGE) | (rows.bins - least > greatest - least)).any(axis=0)  # bytes wrap round

    def _log_odds(self, rows: Binned, of_new_rows: slice, rounds: int) -> Floats:
        if rows.folds is None:
            return self._mean(rows.bins, of_new_rows, rounds)
        log_odds = np.empty(len(rows.folds))
        for fold, model in enumerate(range(len(self._arrays.leaves))[-FOLDS:]):
            members = np.flatnonzero(rows.folds == fold)
            log_odds[members] = self._mean(rows.bins.take(members, axis=1), slice(model, model + 1), rounds)
        return log_odds

    def _mean(self, bins: np.ndarray, models: slice, rounds: int) -> Floats:
        arrays, totals = self._arrays, np.zeros(bins.shape[1], np.int64)
        parts = arrays.columns, arrays.last_left_bins, arrays.leaves_kept, arrays.leaves
        trees = (part[models, :rounds].reshape(-1, part.shape[2]) for part in parts)
        _add_leaves(bins, *trees, np.empty(ROWS_AT_ONCE, np.uint16), totals)
        return totals * LEAF_UNIT / len(arrays.leaves[models])

    @cached_property
    def _arrays(self) -> _Arrays:
        def by_tree(values: tuple[int, ...], dtype: type, width: int = TESTS) -> np.ndarray:
            return np.array(values, dtype).reshape(-1, self.rounds, width)

        places = [(DE_BRUIJN << leaf & EVERY_LEAF) >> 12 for leaf in range(LEAVES)]
        return _Arrays(
            [np.array(bins.edges) for bins in self.bins],
            np.array(list(zip_longest(*(bins.edges for bins in self.bins), fillvalue=np.nan))).T.copy(),
            np.array([(not bins.had_gaps, len(bins.edges)) for bins in self.bins], np.uint8).T[:, :, None],
            by_tree(self.columns, np.uint32),
            by_tree(self.last_left_bins, np.uint8),
            by_tree(self.leaves_kept, np.uint16),
            by_tree(self.leaves, np.int64, LEAVES).take(np.argsort(places), axis=2),
        )


def to_bins(columns: list[Floats], edges: list[Floats]) -> np.ndarray:
    """(columns, rows)."""
    bins, reached = np.empty((len(columns), len(columns[0])), np.uint8), np.empty(ROWS_AT_ONCE, np.uint32)
    for values, of_column, out in zip(columns, edges, bins, strict=True):
        values = np.ascontiguousarray(values).view()
        values.flags.writeable = False  # as Arrow's are; numba would compile again for the others
        _bin(values, of_column, reached, out)
    return bins


@kernel
def _bin(values: Floats, edges: Floats, lefts: np.ndarray, out: np.ndarray) -> None:
    for start in range(0, len(values), ROWS_AT_ONCE):
        part, bins = values[start : start + ROWS_AT_ONCE], out[start : start + ROWS_AT_ONCE]
        lefts[:], span = 0, len(edges)
        while span > 1:  # All rows take each step of the binary search together, so that none waits for its last.
            half = np.uint32(span >> 1)
            for row in range(len(part)):
                lefts[row] += half * np.uint32(edges[lefts[row] + half] <= part[row])
            span -= span >> 1
        for row in range(len(part)):
            bins[row] = lefts[row] + np.uint32(edges[0] <= part[row]) + np.uint32(part[row] == part[row])


@kernel
def _add_leaves(
    bins: np.ndarray,
    columns: np.ndarray,
    last_left_bins: np.ndarray,
    leaves_kept: np.ndarray,
    leaves: np.ndarray,
    words: np.ndarray,
    totals: np.ndarray,
) -> None:
    for start in range(0, len(totals), ROWS_AT_ONCE):
        end = min(start + ROWS_AT_ONCE, len(totals))
        part, remaining = totals[start:end], words[: end - start]
        for tree in range(len(leaves)):
            at, lefts, kept, values = columns[tree], last_left_bins[tree], leaves_kept[tree], leaves[tree]
            remaining[:] = EVERY_LEAF
            for test in range(0, TESTS, 3):  # three at a time, to store each word less often
                a, b, c = bins[at[test], start:end], bins[at[test + 1], start:end], bins[at[test + 2], start:end]
                left_a, left_b, left_c = lefts[test], lefts[test + 1], lefts[test + 2]
                kept_a, kept_b, kept_c = kept[test], kept[test + 1], kept[test + 2]
                for row in range(len(remaining)):
                    remaining[row] &= (
                        _kept(a[row], left_a, kept_a) & _kept(b[row], left_b, kept_b) & _kept(c[row], left_c, kept_c)
                    )
            for row in range(len(remaining)):
                word = remaining[row]
                remaining[row] = np.uint16((word & np.uint16(-word)) * np.uint16(DE_BRUIJN)) >> np.uint16(12)
            for row in range(len(remaining)):
                part[row] += values[remaining[row]]


@step
def _kept(bin: int, last_left_bin: int, leaves_kept: int) -> np.uint16:
    return np.uint16(leaves_kept) if bin > last_left_bin else np.uint16(EVERY_LEAF)
