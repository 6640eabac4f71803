"""Columns that should probably not be features."""

import re
from collections.abc import Iterator

import numpy as np

from rarecut.arrays import Floats
from rarecut.features.inputs import Input, category_codes, input_name
from rarecut.features.precision import average_precision
from rarecut.features.rows import LabelledSample
from rarecut.features.space import FeatureSpace, read_signals

ID_NAME = re.compile(r"(^|[\W_])(?i:id|key|uuid|index)$|[a-z](Id|ID)$")
ENOUGH_ROWS, ENOUGH_RARE = 100, 20  # with fewer, either pattern arises by chance
GIVES_AWAY = 0.9  # of the way from the base rate to perfect average precision


def leak_warnings(space: FeatureSpace, rows: LabelledSample) -> Iterator[str]:
    """A warning's text for each column that looks like an id or gives the label away."""
    if len(rows) < ENOUGH_ROWS:
        return
    signals, _ = read_signals(space.inputs, rows.table, space.folds.of(rows.keys, rows.groups, rows.times))
    rare, mass = rows.rare, rows.mass
    base_rate = np.average(rare, weights=mass)
    for position, (column, own) in enumerate(zip(space.inputs, signals, strict=True)):
        if _looks_like_id(column, position, own[0], rows):
            yield (
                f"{column.name!r} looks like an id: nearly every row has its own value, which says nothing of new "
                "rows. Name it with --id, or leave it out with --exclude."
            )
        elif rare.sum() >= ENOUGH_RARE:
            best = max(average_precision(order, rare, mass) for values in own for order in _orders(values))
            if best >= base_rate + GIVES_AWAY * (1 - base_rate):
                yield (
                    f"{column.name!r} gives the label away: alone, it reaches an average precision of {best:.3f}. "
                    "If it is filled in after the label is known, leave it out with --exclude."
                )


def _looks_like_id(column: Input, position: int, numbers: Floats, rows: LabelledSample) -> bool:
    if column.type == "text":
        return len(np.unique(category_codes(rows.table[input_name(position)]))) >= 0.95 * len(rows)
    if column.type != "number" or not np.array_equal(numbers, numbers.round()):
        return False
    counts_rows = numbers.max() <= numbers.min() + 2 * rows.stands_for.sum()
    return bool(counts_rows or ID_NAME.search(column.name)) and len(np.unique(numbers)) >= 0.95 * len(rows)


def _orders(values: Floats) -> list[Floats]:
    """Rankings by a signal: either way up, with missing values last and, where there are any, first."""
    gaps = np.isnan(values)
    ends = (-np.inf, np.inf) if gaps.any() else (-np.inf,)
    return [np.where(gaps, end, sign * values) for sign in (1, -1) for end in ends]
