"""A feature's value as a person reads it, and what is usual among normal rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from rarecut.arrays import Floats
from rarecut.columns.times import SECONDS_PER_DAY
from rarecut.features import FeatureSpace, input_name
from rarecut.features.axes import Axis
from rarecut.features.inputs import InputType, category_codes
from rarecut.lookalikes.plain_space import PlainAxis

USUAL_QUANTILES = (0.1, 0.9)
FREQUENT = 0.05
MISSING = "missing"


@dataclass(frozen=True)
class Feature:
    """A column, or one `element` of an array, with the `axes` of the space that come from it.

    `ends` hold the middle 80% of normal rows' values, and `shares` the part of those `rows` that has each category, or
    each frequent number.
    """

    column: str
    type: InputType
    input: int
    element: int | None
    axes: tuple[int, ...]
    rows: int = 0
    ends: tuple[float, float] | None = None
    is_whole: bool = False
    shares: dict[float, float] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.column if self.element is None else f"{self.column}[{self.element}]"

    def knowing(self, normal: Floats) -> Self:
        """With what is usual, from normal rows' `feature_values`."""
        values, counts = np.unique(known := normal[~np.isnan(normal)], return_counts=True)
        frequent = counts >= len(normal) * (0 if self.type == "text" else FREQUENT)
        shares = dict(zip(values[frequent], counts[frequent] / len(normal), strict=True))
        if self.type == "time":  # whole days, or else times of day
            is_whole = not (known % SECONDS_PER_DAY).any()
            ends = _ends(known if is_whole else known % SECONDS_PER_DAY)
            return replace(self, rows=len(normal), ends=ends, is_whole=is_whole)
        return replace(self, rows=len(normal), ends=_ends(known), is_whole=not (known % 1).any(), shares=shares)

    @property
    def ordinary(self) -> list[float]:
        """The value that most normal rows have, if there is one. As a reason it would tell a reader nothing."""
        return [value for value, share in self.shares.items() if share > 0.5]

    def value_text(self, value: float, cell: pa.Scalar) -> str:
        """`cell` is the row's own, which alone has a category's text."""
        if self.type == "text" or pa.types.is_boolean(cell.type):
            held = cell.as_py()
            return MISSING if held is None or held != held else _as_written(held)
        if math.isnan(value):
            return MISSING
        if self.type == "time":
            return _moment(value)[: 10 if self.is_whole else 16]
        whole = value % 1 == 0 and (self.is_whole or pa.types.is_integer(cell.type))
        return _written(value, 0 if whole else max(2, self._decimals, _decimals_for(abs(value))))

    def usual_text(self, value: float, cell: pa.Scalar) -> str:
        """What follows the word "usually"."""
        share = self.shares.get(value, 0)
        if self.type == "text" or (0 < share <= 0.5 and self.ends and self.ends[0] <= value <= self.ends[1]):
            return f"in {'' if share else 'under '}{_written(100 * max(share, 1 / self.rows), None)}% of rows"
        if self.ends is None:
            return MISSING
        if pa.types.is_boolean(cell.type):
            return " or ".join(dict.fromkeys(_as_written(bool(end)) for end in self.ends))
        if self.type == "time":
            ends = [_moment(end)[slice(10) if self.is_whole else slice(11, 16)] for end in self.ends]
        else:
            ends = [_written(end, 0 if self.is_whole or not end else self._decimals) for end in self.ends]
        return " to ".join(dict.fromkeys(ends))

    @property
    def _decimals(self) -> int:
        return _decimals_for(self.ends[1] - self.ends[0] or abs(self.ends[0])) if self.ends else 0


def features_of(space: FeatureSpace) -> list[Feature]:
    """Those that the space's distances depend on."""
    return features_on(space, space.axes)


def features_on(space: FeatureSpace, on: Sequence[Axis | PlainAxis]) -> list[Feature]:
    axes: dict[tuple[int, int | None], list[int]] = {}
    for place, axis in enumerate(on):
        element = axis.signal if space.inputs[axis.input].type == "array" else None
        axes.setdefault((axis.input, element), []).append(place)
    return [
        Feature(space.inputs[position].name, space.inputs[position].type, position, element, tuple(places))
        for (position, element), places in sorted(axes.items())
    ]


def feature_values(space: FeatureSpace, features: list[Feature], inputs: pa.Table) -> Floats:
    """(rows, features): a number, a time's seconds, or the bits of a category's hash that a float can hold."""
    signals = {}
    for position in {feature.input for feature in features}:
        known, values = space.inputs[position], inputs[input_name(position)].combine_chunks()
        is_text = known.type == "text"
        signals[position] = (
            [category_codes(values) >> 11] if is_text else known.signals(values, None, np.zeros(len(values), np.int8))
        )
    return np.column_stack([signals[each.input][each.element or 0] for each in features]).astype(np.float64)


def _ends(values: Floats) -> tuple[float, float] | None:
    return tuple(np.quantile(values, USUAL_QUANTILES, method="nearest").tolist()) if len(values) else None


def _decimals_for(size: float) -> int:
    """Enough to give two digits of a number this large."""
    return max(1 - math.floor(math.log10(size)), 0) if 0 < size < math.inf else 0


def _written(value: float, decimals: int | None) -> str:
    decimals = _decimals_for(abs(value)) if decimals is None else decimals
    return f"{value + 0.0:,.{decimals}f}" if decimals <= 8 and abs(value) < 1e15 else f"{value:.3g}"


def _as_written(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else f"{value:.0f}" if isinstance(value, float) else str(value)


def _moment(seconds: float) -> str:
    return str(np.datetime64(math.floor(seconds), "s")).replace("T", " ")
