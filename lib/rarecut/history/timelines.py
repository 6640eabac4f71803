"""Events in order of key and time, and windows that slide along them."""

import math
from typing import NamedTuple

import numpy as np

from rarecut.arrays import Bools, Floats, Ints
from rarecut.compiled import kernel

LOG_UNIT = 1024  # logarithms are whole numbers of 1 / LOG_UNIT, so that their sums do not depend on where they began


class Timeline(NamedTuple):
    """Key number g has the ascending `times[starts[g]:starts[g + 1]]`."""

    starts: Ints
    times: Ints

    @classmethod
    def of(cls, groups: Ints, count: int, times: Ints) -> tuple["Timeline", Ints]:
        """Also gives the order that sorts the rows."""
        by_time = times.argsort()
        order, starts = group_order(groups.take(by_time), count)
        order = by_time.take(order)
        return cls(starts, times.take(order)), order

    @property
    def groups(self) -> Ints:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def where(self, kept: Bools) -> "Timeline":
        return self if np.count_nonzero(kept) == len(kept) else self.at(kept.nonzero()[0])

    def at(self, places: Ints) -> "Timeline":
        return Timeline(places.searchsorted(self.starts), self.times[places])

    def edges(self, rows: "Timeline", back: int) -> Ints:
        """For each of `rows`, where this timeline's times of the same key reach the row's time less `back`."""
        edges = np.empty(len(rows.times), np.int64)
        _find_edges(self.starts, self.times, rows.starts, rows.times, back, edges)
        return edges


class Tallies(NamedTuple):
    """Of the values in each row's window, which has an earlier part and a recent one.

    `same` equal the row's own. `new` of the `distinct` ones are only recent. `repeats` counts the pairs of an earlier
    and a recent value that are equal.
    """

    same: Ints
    distinct: Ints
    new: Ints
    repeats: Ints


def tallies(values: Ints, count: int, of_rows: Ints, first: Ints, split: Ints, end: Ints) -> Tallies:
    """Values are numbers below `count`, or -1 for none. No edge may ever fall."""
    out, counts = np.empty((4, len(first)), np.int64), np.zeros((count + 1, 2), np.int32)  # the last is for -1
    _slide_tallies(values, of_rows, first, split, end, counts, out)
    return Tallies(out[0], out[1], out[2], out[3])


def trailing_run(times: Ints, positive: Bools, first: Ints, end: Ints) -> Ints:
    """How many positives end each window. A run begins after the last negative's instant, whatever the order in it."""
    runs = np.empty(len(first), np.int64)
    _count_runs(times, positive, first, end, runs)
    return runs


def log_totals(values: Floats) -> Ints:
    """(n + 1, 3): before each place, the values that have a logarithm, and its sum and sum of squares."""
    totals = np.zeros((len(values) + 1, 3), np.int64)
    _add_logs(*np.frexp(values), totals)
    return totals


def log_zscores(usual: Ints, judged: Ints, deviation: float) -> Floats:
    """From differences of `log_totals`. The `deviation` counts as one more usual value's."""
    sums = np.empty(len(usual))
    _add_zscores(usual, judged, (deviation * LOG_UNIT) ** 2, sums)
    return sums


def totals_before(values: np.ndarray) -> Ints:
    totals = np.zeros(len(values) + 1, np.int64)
    values.cumsum(dtype=np.int64, out=totals[1:])
    return totals


def group_order(groups: Ints, count: int) -> tuple[Ints, Ints]:
    """The stable order that sorts numbers below `count`, and where each number starts in it."""
    order, starts = np.empty(len(groups), np.int64), np.zeros(count + 2, np.int64)
    _place_in_groups(groups, starts, order)
    return order, starts[:-1]


@kernel
def _place_in_groups(groups: Ints, starts: Ints, order: Ints) -> None:
    """Each group's next place is kept where the next group's start belongs, which it becomes."""
    for group in groups:
        starts[group + 2] += 1
    for group in range(2, len(starts)):
        starts[group] += starts[group - 1]
    for row in range(len(groups)):
        order[starts[groups[row] + 1]] = row
        starts[groups[row] + 1] += 1


@kernel
def _find_edges(starts: Ints, times: Ints, row_starts: Ints, row_times: Ints, back: int, edges: Ints) -> None:
    for group in range(len(starts) - 1):
        edge, end = starts[group], starts[group + 1]
        for row in range(row_starts[group], row_starts[group + 1]):
            while edge < end and times[edge] < row_times[row] - back:
                edge += 1
            edges[row] = edge


@kernel
def _slide_tallies(
    values: Ints, of_rows: Ints, first: Ints, split: Ints, end: Ints, counts: np.ndarray, out: Ints
) -> None:
    """`counts` has each value's earlier and recent rows."""
    dropped = moved = added = distinct = distinct_earlier = repeats = 0
    for row in range(len(first)):
        if first[row] >= added:
            for place in range(dropped, added):
                counts[values[place], 0] = counts[values[place], 1] = 0
            dropped = moved = added = first[row]
            distinct = distinct_earlier = repeats = 0
        for place in range(added, end[row]):
            value = values[place]
            if value >= 0:
                distinct += counts[value, 0] + counts[value, 1] == 0
                repeats += counts[value, 0]
                counts[value, 1] += 1
        for place in range(moved, split[row]):
            value = values[place]
            if value >= 0:
                counts[value, 1] -= 1
                distinct_earlier += counts[value, 0] == 0
                repeats += counts[value, 1] - counts[value, 0]
                counts[value, 0] += 1
        for place in range(dropped, first[row]):
            value = values[place]
            if value >= 0:
                counts[value, 0] -= 1
                distinct_earlier -= counts[value, 0] == 0
                distinct -= counts[value, 0] + counts[value, 1] == 0
                repeats -= counts[value, 1]
        dropped, moved, added = first[row], split[row], end[row]
        out[0, row] = counts[of_rows[row], 0] + counts[of_rows[row], 1]
        out[1, row], out[2, row], out[3, row] = distinct, distinct - distinct_earlier, repeats


@kernel
def _count_runs(times: Ints, positive: Bools, first: Ints, end: Ints, runs: Ints) -> None:
    seen = start = 0
    for row in range(len(first)):
        for place in range(max(seen, first[row]), end[row]):
            if not positive[place] or (start == place > first[row] and times[place] == times[place - 1]):
                start = place + 1
        seen, runs[row] = end[row], end[row] - max(start, first[row])


@kernel
def _add_zscores(usual: Ints, judged: Ints, square: float, sums: Floats) -> None:
    for row in range(len(sums)):
        mean = usual[row, 1] / usual[row, 0]
        variance = (usual[row, 2] - usual[row, 1] * mean + square) / usual[row, 0]
        sums[row] = (judged[row, 1] - judged[row, 0] * mean) / np.sqrt(variance)


@kernel
def _add_logs(fractions: Floats, exponents: np.ndarray, totals: Ints) -> None:
    count = total = squares = 0
    for row in range(len(fractions)):
        fraction = abs(fractions[row])
        if fraction > 0:
            # By arithmetic alone, as `log` differs in its last bit from one processor to another.
            ratio = (fraction - 0.5**0.5) / (fraction + 0.5**0.5)
            square = ratio * ratio
            log = (exponents[row] - 0.5) * 0.6931471805599453 + ratio * (2 + square * (2 / 3 + square * 0.4))
            units = math.floor(log * LOG_UNIT + 0.5)
            count, total, squares = count + 1, total + units, squares + units * units
        totals[row + 1, 0], totals[row + 1, 1], totals[row + 1, 2] = count, total, squares
