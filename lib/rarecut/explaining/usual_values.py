"""A feature's value as a person reads it, and what is usual among normal rows."""

import math
from bisect import bisect_right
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
RANGES = 20  # of about as many normal rows each
MISSING = "missing"


@dataclass(frozen=True)
class Feature:
    """A column, or one `element` of an array, with the `axes` of the space that come from it.

    `ends` hold the middle 80% of normal rows' values, and `shares` the part of those `rows` that has each category, or
    each frequent number. `rare_shares` are the same of rare rows, and `lifts` say how many times as common those are in
    each range between `edges`.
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
    rare_shares: dict[float, float] = field(default_factory=dict)
    edges: tuple[float, ...] = ()
    lifts: tuple[float, ...] = (0.0,)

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

    def against(self, normal: Floats, rare: Floats) -> Self:
        """As `knowing`, and with where rare rows differ."""
        known = self.knowing(normal)
        counted = zip(*np.unique(rare, return_counts=True), strict=True)
        known = replace(known, rare_shares={one: count / len(rare) for one, count in counted if one in known.shares})
        if self.type in ("text", "time") or not known.ends:
            return known
        ascending = np.sort(normal[~np.isnan(normal)])
        edges = np.unique(ascending[len(ascending) * np.arange(1, RANGES) // RANGES])
        usual, of_rare = (
            np.bincount(edges.searchsorted(values[~np.isnan(values)], "right"), minlength=len(edges) + 1) / len(values)
            for values in (normal, rare)
        )
        lifts = of_rare / np.maximum(usual, 1 / len(normal))
        return replace(known, edges=tuple(edges.tolist()), lifts=tuple(lifts.tolist()))

    def is_usual(self, value: float) -> bool:
        """Whether it is within the `ends`. No category is."""
        value = value % SECONDS_PER_DAY if self.type == "time" and not self.is_whole else value
        return self.type != "text" and self.ends is not None and self.ends[0] <= value <= self.ends[1]

    def lift(self, value: float) -> float:
        return self.lifts[bisect_right(self.edges, value)]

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
        return self.range_text

    @property
    def range_text(self) -> str:
        if self.type == "time":
            ends = [_moment(end)[slice(10) if self.is_whole else slice(11, 16)] for end in self.ends or ()]
        else:
            ends = [_written(end, 0 if self.is_whole or not end else self._decimals) for end in self.ends or ()]
        return " to ".join(dict.fromkeys(ends))

    @property
    def _decimals(self) -> int:
        return _decimals_for(self.ends[1] - self.ends[0] or abs(self.ends[0])) if self.ends else 0


def features_of(space: FeatureSpace) -> list[Feature]:
    """Those that the space's distances depend on."""
    return features_on(space, space.axes)


def every_feature(space: FeatureSpace, inputs: pa.Table) -> list[Feature]:
    """Also those that only the trees or the second space read."""
    features = []
    for position, known in enumerate(space.inputs):
        elements: Sequence[int | None] = [None]
        if known.type == "array":
            values = inputs[input_name(position)].combine_chunks()
            elements = range(len(known.signals(values, None, np.zeros(len(values), np.int8))))
        features += [Feature(known.name, known.type, position, element, ()) for element in elements]
    return features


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


def rounded(value: float) -> str:
    """To two digits, or all those of its whole part."""
    text = _written(value, None)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def percent(share: float) -> str:
    """Only the whole is 100%."""
    return "over 99%" if 0.99 < share < 1 else f"{rounded(100 * share)}%"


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
