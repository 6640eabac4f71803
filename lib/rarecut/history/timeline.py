"""Times sorted within each key, and the linear passes that find windows in them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarecut.arrays import Bools, Ints
from rarecut.compiled import kernel
from rarecut.history.keys import NULL


class Timeline(NamedTuple):
    """Key number g has the ascending `times[starts[g]:starts[g + 1]]`."""

    starts: Ints
    times: Ints

    @classmethod
    def of(cls, groups: Ints, count: int, times: Ints) -> tuple["Timeline", Ints]:
        """Also gives the order that sorts the rows."""
        by_time = np.argsort(times)
        order, starts = group_order(groups[by_time], count)
        order = by_time[order]
        return cls(starts, times[order]), order

    @property
    def groups(self) -> Ints:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def where(self, kept: Bools) -> "Timeline":
        if kept.all():
            return self
        places = np.flatnonzero(kept)
        return Timeline(np.searchsorted(places, self.starts), self.times[places])

    def edges(self, rows: "Timeline", back: int) -> Ints:
        """For each of `rows`, where this timeline's times of the same key reach the row's time less `back`."""
        edges = np.empty(len(rows.times), np.int64)
        _find_edges(self.starts, self.times, rows.starts, rows.times, back, edges)
        return edges

    def last_met(self, partners: Ints) -> Ints:
        """For each row, the latest earlier time at which its key had the same partner, or NULL."""
        numbered, count = numbered_from_zero(partners)
        met = np.empty(len(partners), np.int64)
        _find_last_met(self.starts, self.times, numbered, np.full(count, -1), met)
        return met


def numbered_from_zero(codes: Ints) -> tuple[Ints, int]:
    """A small number for each distinct code, and how many there are."""
    encoded = pc.dictionary_encode(pa.array(codes))
    return encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary)


def group_order(groups: Ints, count: int) -> tuple[Ints, Ints]:
    """The stable order that sorts numbers below `count`, and where each number starts in it."""
    starts = np.append(0, np.bincount(groups, minlength=count).cumsum())
    order = np.empty(len(groups), np.int64)
    _place_in_groups(groups, starts.copy(), order)
    return order, starts


@kernel
def _place_in_groups(groups: Ints, next_place: Ints, order: Ints) -> None:
    for row in range(len(groups)):
        order[next_place[groups[row]]] = row
        next_place[groups[row]] += 1


@kernel
def _find_edges(starts: Ints, times: Ints, row_starts: Ints, row_times: Ints, back: int, edges: Ints) -> None:
    for group in range(len(starts) - 1):
        edge, end = starts[group], starts[group + 1]
        for row in range(row_starts[group], row_starts[group + 1]):
            while edge < end and times[edge] < row_times[row] - back:
                edge += 1
            edges[row] = edge


@kernel
def _find_last_met(starts: Ints, times: Ints, partners: Ints, latest_row: Ints, met: Ints) -> None:
    for group in range(len(starts) - 1):
        for row in range(starts[group], starts[group + 1]):
            before = latest_row[partners[row]]
            if before < starts[group]:
                met[row] = NULL
            else:
                met[row] = times[before] if times[before] < times[row] else met[before]
            latest_row[partners[row]] = row
